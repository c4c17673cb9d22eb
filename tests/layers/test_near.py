import random
from itertools import combinations
from zlib import crc32

import numpy as np
import pytest

from hf_dedup import clean
from hf_dedup.layers import near

CHARACTERS = "山水风云雨雪花草树木鸟鱼虫石河海湖江田村城桥路门窗桌椅书笔纸灯茶米面果菜牛羊马车船"
MESSAGE = (
    "Write a short friendly message that reminds my family about the community garden meeting on the weekend, mentions "
    "that volunteers should bring gloves and water, and thanks everybody who helped with the tomatoes and with "
    "repairing the wooden fence during the previous afternoon."
)
OPENINGS, CLOSINGS = ("", "Please ", "Hi, "), ("", " Thanks!", " Thank you.")


def make_edited_texts(seed, original_count=150):
    """Return six edited copies of each original, with similarities on both sides of any threshold."""
    generator, texts = random.Random(seed), set()
    for _ in range(original_count):
        original = generator.choices(CHARACTERS, k=generator.randrange(20, 90))
        for _ in range(6):
            copy = list(original)
            for _ in range(generator.randrange(5)):
                copy[generator.randrange(len(copy))] = generator.choice(CHARACTERS)
            texts.add("".join(copy))
    return sorted(texts)


def encode_randomly(texts):
    return np.array([np.random.default_rng(crc32(text.encode())).normal(size=8) for text in texts])


def get_best_similarities(similarities):
    best = {}
    for (_, row), similarity in similarities.items():
        best[row] = max(best.get(row, 0), similarity)
    return best


def find_pairs(texts, **options):
    pairs = clean(texts, layers="exact,near", **options).run.pairs
    return set(zip(pairs["match"].to_pylist(), pairs["row"].to_pylist(), strict=True))


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.8, 0.9])
def test_long_row_is_paired_with_its_most_similar_earlier_row(threshold, monkeypatch):
    texts = make_edited_texts(seed=1)
    bigrams = [set(zip(f"^{text}", f"{text}$", strict=True)) for text in texts]
    similarities = {
        (a, b): similarity
        for a, b in combinations(range(len(texts)), 2)
        if (similarity := len(bigrams[a] & bigrams[b]) / len(bigrams[a] | bigrams[b])) >= threshold
    }
    assert len(find_pairs(texts, near_threshold=threshold, guards="facts")) >= 0.99 * len(similarities)
    monkeypatch.setattr(near, "ALIGNED_BYTES_PER_ROW", 0)
    pairs = find_pairs(texts, near_threshold=threshold)
    assert pairs <= similarities.keys()
    expected, actual = get_best_similarities(similarities), get_best_similarities({p: similarities[p] for p in pairs})
    assert len(expected) > 100
    assert len(pairs) < 1.5 * len(expected)
    assert len(actual) >= 0.99 * len(expected)
    assert sum(actual.get(row) == similarity for row, similarity in expected.items()) >= 0.95 * len(expected)


def test_threshold_one_finds_equal_ngram_sets():
    texts = [*make_edited_texts(seed=2, original_count=40), "山水山水山", "山水山水山水山"]
    assert find_pairs(texts, near_threshold=1) == {(len(texts) - 2, len(texts) - 1)}


def test_copy_with_a_typo_is_found_among_rows_that_differ_in_one_number():
    passage = " ".join(f"w{''.join(random.Random(n).choices('abcdefgh', k=6))}" for n in range(1500))
    texts = [f"{passage} telescope {number}" for number in range(30)]
    result = clean([*texts, texts[17].replace("telescope", "telesccope")], layers="exact,near")
    assert result.removed["match_row"][:] == [17]


def test_copy_is_found_among_equal_texts_with_other_system_prompts():
    rows = [{"system": f"You are guide {number}.", "prompt": f"{MESSAGE} telescope"} for number in range(10)]
    result = clean([*rows, rows[8] | {"prompt": f"{MESSAGE} telesccope"}], layers="exact,near")
    assert result.removed["match_row"][:] == [8]


@pytest.mark.parametrize("layers", ["exact,near", "exact,near,semantic"])
@pytest.mark.parametrize("other_row_count", [0, 600])
def test_many_near_copies_leave_one_row(layers, other_row_count):
    words = [word for word in MESSAGE.split() if len(word) > 7]
    typos = [MESSAGE.replace(word, word[:cut] + word[cut - 1 :]) for word in words for cut in (3, 5)]
    copies = [f"{opening}{text}{closing}" for text in typos for opening in OPENINGS for closing in CLOSINGS]
    random.Random(0).shuffle(copies)
    others = [f"Order number {number}" for number in range(other_row_count)]
    assert len(copies) > 100
    run = clean([MESSAGE, *copies, *others], layers=layers, model=encode_randomly, semantic_threshold=1).run
    assert run.scores["match_row"][1 : len(copies) + 1].to_pylist() == [0] * len(copies)
    assert run.scores["verdict"][: len(copies) + 1].to_pylist() == ["keep"] + ["drop"] * len(copies)


def test_shared_preamble_causes_no_missed_or_false_duplicate():
    generator = random.Random(3)
    preamble = "".join(generator.choices(CHARACTERS, k=600))
    questions = [" ".join(f"w{''.join(generator.choices('abcdefgh', k=6))}" for _ in range(30)) for _ in range(300)]
    texts = [f"{preamble}。{question} telescope" for question in questions]
    result = clean([*texts, texts[150].replace("telescope", "telesccope")], layers="exact,near")
    assert result.scored["verdict"][:] == ["keep"] * 300 + ["drop"]
    assert result.scored[-1]["match_row"] == 150
