import random

import pyarrow as pa
import pytest

from hf_dedup.settings import Settings
from hf_dedup.text import skeleton
from hf_dedup.text.skeleton import compute_skeleton_similarity, compute_skeletons

EXAMPLES = {
    "The 3 cats were running, twice!": "cat run",
    "ＴＨＥ ｃａｔ’s well-known Café": "cat well known café",
    "I do not like it, and I don’t care": "not like don't care",
    "老师，我的数学成绩是第三十，有 32 了": "老师 数学 成绩",
    "這個牛肉麵不好吃": "牛肉面 不 好吃",
    "我在 running 的时候听 podcasts": "run 时候 听 podcast",
    "मुझे चाय, 안녕 и Поезд": "मुझे चाय 안녕 и поезд",
    "first\x1esecond\u2028\tlast": "first second last",
    "12 + 7 = ? 👍": "",
    "": "",
}


def list_skeletons(texts, **options):
    return compute_skeletons(texts, Settings.from_options(**options)).to_pylist()


@pytest.mark.parametrize(("text", "expected"), EXAMPLES.items())
def test_a_skeleton_is_the_folded_content_words(text, expected):
    assert list_skeletons([text]) == [expected]


def test_batches_chunks_slices_and_nulls_change_nothing(monkeypatch):
    texts = pa.array(["cut off", *EXAMPLES, None])
    monkeypatch.setattr(skeleton, "BATCH_BYTES", 200)
    assert list_skeletons(pa.chunked_array([texts[1:4], texts[4:4], texts[4:]])) == [*EXAMPLES.values(), ""]
    assert list_skeletons([]) == []


def test_stop_words_added_words_masks_and_tokenizers_apply():
    assert list_skeletons(["Dear Sirs, 老師 says hello"], stop_words=["DEAR", "老師"]) == ["sir say hello"]
    assert list_skeletons(["Learning C++ in New York"], words=["C++", "New York"]) == ["learn c++ new_york"]
    assert list_skeletons(["数学成绩"], tokenizer=list) == ["数 学 成 绩"]
    first, second = list_skeletons(["买iPhone15手机", "买Pixel9手机"], masks=[r"iPhone\d+|Pixel\d+"])
    assert first == second
    assert len(first.split()) == 3


def compute_edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, word_a in enumerate(a, 1):
        above, row = row, [i]
        for j, word_b in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (word_a != word_b)))
    return row[-1]


def test_similarity_follows_the_word_edit_distance():
    rng = random.Random(0)
    a, b = ([rng.choices(["猫", "cat", "cats", "dog"], k=rng.randint(1, 90)) for _ in range(60)] for _ in "ab")
    expected = [1 - compute_edit_distance(x, y) / max(len(x), len(y)) for x, y in zip(a, b, strict=True)]
    assert compute_skeleton_similarity([" ".join(x) for x in a], [" ".join(y) for y in b]) == pytest.approx(
        expected, abs=1e-6
    )


def test_an_empty_skeleton_resembles_nothing():
    assert compute_skeleton_similarity(["", "cat", "cat"], ["", "", "cat"]).tolist() == [0, 0, 1]
    assert len(compute_skeleton_similarity([], [])) == 0


def test_long_skeletons_are_exact_for_few_edits_and_bounded_for_many():
    words = [f"w{number}" for number in range(30_000)]
    shifted = ["new", *words[:-1]]
    replaced = [word if number % 4 else "new" for number, word in enumerate(words)]
    similarities = compute_skeleton_similarity([" ".join(words)] * 2, [" ".join(shifted), " ".join(replaced)])
    assert similarities == pytest.approx([1 - 2 / 30_000, 0.75], abs=1e-6)
