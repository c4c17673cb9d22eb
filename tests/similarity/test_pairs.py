import math

import numpy as np
import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from hf_dedup import DedupError, compare
from hf_dedup.encoders import MULTILINGUAL, load_encoder

letters = st.text("abc天地", min_size=3, max_size=14)


def approximate_measure(measure, a, b, **options):
    return pytest.approx(compare(a, b, measures=measure, **options)[measure], abs=2e-6)


@given(letters, letters, st.integers(1, 3))
def test_the_measures_follow_their_definitions(a, b, n):
    left, right = ([text[index : index + n] for index in range(len(text) - n + 1)] for text in (a, b))
    left_set, right_set = set(left), set(right)

    def compute_dot(x, y):
        return sum(map(y.count, x))

    distances = list(range(len(b) + 1))
    for letter in a:
        previous, distances = distances, [distances[0] + 1]
        for index, other in enumerate(b):
            distances.append(min(previous[index] + (letter != other), previous[index + 1] + 1, distances[index] + 1))
    expected = {
        "jaccard": len(left_set & right_set) / len(left_set | right_set),
        "dice": 2 * len(left_set & right_set) / (len(left_set) + len(right_set)),
        "containment": len(left_set & right_set) / len(left_set),
        "cosine": compute_dot(left, right) / math.sqrt(compute_dot(left, left) * compute_dot(right, right)),
        "edit_distance": distances[-1],
        "edit": 1 - distances[-1] / max(len(a), len(b)),
    }
    assert compare(a, b, measures=list(expected), ngram=n, unit="char") == pytest.approx(expected, abs=1e-6)


def test_weights_from_a_corpus_are_scikit_learns():
    corpus = ["the cat sat", "the dog sat down", "the cat and the dog", "an owl"]
    a, b = "the cat the cat sat", "the dog sat"
    vectorizer = TfidfVectorizer().fit(corpus)
    vectors = vectorizer.transform([a, b]).toarray()
    assert approximate_measure("cosine", a, b, ngram=1, corpus=corpus) == vectors[0] @ vectors[1]
    the, cat, sat, dog = (vectorizer.idf_[vectorizer.vocabulary_[word]] for word in ("the", "cat", "sat", "dog"))
    assert approximate_measure("jaccard", a, b, ngram=1, corpus=corpus) == (the + sat) / (the + cat + sat + dog)


def test_several_sizes_are_averaged_and_auto_chooses_for_each_pair():
    # Of letters they share n, h, t among 7; of pairs of letters, ht among 7.
    assert approximate_measure("jaccard", "night", "nacht", unit="char", ngram=[1, 2]) == (3 / 7 + 1 / 7) / 2
    assert approximate_measure("jaccard", "night", "nacht", unit="char", ngram={1: 3, 2: 1}) == (9 / 7 + 1 / 7) / 4
    long = "".join(map(chr, range(0x5C71, 0x5C71 + 51)))
    a, b = ["night", "nights", long[:50]], ["nacht", "nachts", long[1:]]
    assert approximate_measure("jaccard", a, b, unit="char", ngram="auto") == [3 / 7, 2 / 8, 47 / 49]


def test_units_padding_and_masks_decide_what_is_shared():
    assert approximate_measure("jaccard", "我喜欢北京", "我喜欢上海", ngram=1) == 3 / 7
    assert approximate_measure("jaccard", "我喜欢北京", "我喜欢上海", ngram=1, unit="word") == 2 / 4
    assert approximate_measure("jaccard", "night", "nacht", unit="char", pad=True) == 3 / 9
    assert approximate_measure("jaccard", "Order 12 is LATE!", "order 345 is late", masks=r"\d+") == 1
    assert approximate_measure("skeleton", "The 3 cats were running.", "A cat runs home") == 2 / 3


def test_simhash_bits_agree_as_the_angle_between_the_texts_predicts():
    a, b = ([" ".join(str(100 * row + n) for n in range(start, start + 41)) for row in range(200)] for start in (0, 20))
    agreement = compare(a, b, measures="simhash", ngram=1)["simhash"]
    assert agreement.mean() == pytest.approx(1 - math.acos(21 / 41) / math.pi, abs=0.02)
    assert approximate_measure("simhash", "red green blue", "blue red green", ngram=1) == 1


def test_embedding_is_the_models_cosine_and_runs_only_when_asked():
    vectors = load_encoder(MULTILINGUAL).encode(["Good soup", "汤很好喝"])
    assert approximate_measure("embedding", "Good soup", "汤很好喝") == vectors[0] @ vectors[1]
    assert "embedding" not in compare("a", "b")
    assert "embedding" in compare("a", "b", model=MULTILINGUAL)


def test_equal_texts_score_one_and_an_empty_text_scores_zero():
    for name, values in compare(["", "?!", "好", None], ["", "?!", "好", "owl"]).items():
        assert values.tolist() == ([0, 0, 0, 3] if name == "edit_distance" else [1, 1, 1, 0])
    assert len(compare([], [])["jaccard"]) == 0


@pytest.mark.parametrize(
    "column", [list, np.array, pa.array, lambda texts: Dataset.from_dict({"text": texts})["text"], iter]
)
def test_a_single_text_is_compared_with_each_row_of_any_column(column):
    assert approximate_measure("dice", "night", column(["nacht", "night"]), unit="char") == [0.25, 1]


def test_values_are_independent_of_the_batch_size(monkeypatch):
    a, b = ([f"row {n % size} of the table {n}" for n in range(50)] for size in (3, 4))
    expected = compare(a, b, corpus=a)
    monkeypatch.setattr("hf_dedup.similarity.pairs.BATCH_BYTES", 1000)
    np.testing.assert_equal(compare(a, b, corpus=a), expected)


def test_edit_distance_is_exact_for_a_few_edits_in_a_long_text():
    text = "abcdefghij" * 20_000
    assert approximate_measure("edit_distance", text, f"x{text[:70_000]}y{text[70_001:]}") == 2


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (["x", "y"], {}, "a has 2 texts and b has 1"),
        ([7], {}, "a must be a text"),
        (None, {}, "a must be a text"),
        ("\ud800", {}, "valid Unicode"),
        ("x", {"measures": "bleu"}, "one of jaccard"),
        ("x", {"measures": []}, "one of jaccard"),
        ("x", {"ngram": 0}, "ngram"),
        ("x", {"ngram": {1: 0}}, "not all 0"),
        ("x", {"keep": "first"}, "an option must be"),
    ],
)
def test_an_invalid_argument_raises_with_its_name(a, options, message):
    with pytest.raises(DedupError, match=message):
        compare(a, ["z"], **options)
