import random

import pytest

from hf_dedup.explain.marks import Segment, diff_texts, truncate_segments


def list_texts_of_kind(segments, kind):
    return [segment.text for segment in truncate_segments(segments, 1000) if segment.kind == kind]


@pytest.mark.parametrize(
    ("a", "b", "only_a", "only_b"),
    [
        ("What is 240 divided by 8?", "What is 240 divided by 6?", ["8"], ["6"]),
        ("我下个月要去西安出差。", "我下个月要去成都出差。", ["西安"], ["成都"]),
        ("The soup is not very hot.", "The soup is hot.", ["not very"], []),
        ("", "all new", [], ["all new"]),
        ("word " * 900 + "interest", "word " * 900 + "internet", ["interest"], ["internet"]),
    ],
    ids=["number", "chinese", "added", "empty", "far in"],
)
def test_whole_words_that_the_other_text_lacks_are_marked(a, b, only_a, only_b):
    left, right = diff_texts(a, b, 1000)
    assert (list_texts_of_kind(left, "differs"), list_texts_of_kind(right, "differs")) == (only_a, only_b)


def test_case_script_and_punctuation_are_form_and_no_difference():
    left, _ = diff_texts("HELLO, 開門 now", "hello 开门 now", 1000)
    assert list_texts_of_kind(left, "differs") == []
    assert "".join(list_texts_of_kind(left, "form")) == "HELLO, 開門"


def test_segments_join_to_the_original_text():
    rng = random.Random(0)
    alphabet = [*"ab A1.,好嗎吗ﬁ½㎏ß²İ😀\n\r\t\x1e\u200b\u0301<", "👩‍👩‍👧", "don't", "1,000"]
    for _ in range(500):
        texts = ["".join(rng.choices(alphabet, k=rng.randrange(150))) for _ in range(2)]
        texts[1] = texts[0][: rng.randrange(150)] + texts[1]
        joined = [
            "".join(segment.text for segment in segments) for segments in diff_texts(*texts, rng.choice([5, 1000]))
        ]
        assert joined == texts


def test_a_difference_deep_in_a_huge_text_is_shown_within_the_length():
    filler = "The tide comes in and goes out. " * 50_000
    segments = truncate_segments(diff_texts(f"{filler}red {filler}", f"{filler}blue {filler}", 400)[0], 400)
    assert Segment("red", "differs") in segments
    assert sum(len(segment.text) for segment in segments) < 400


def test_truncation_reports_the_omitted_length():
    assert truncate_segments([Segment("x" * 1500, "differs")], 400) == [
        ("x" * 400, "differs"),
        ("… 1,100 more …", "skipped"),
    ]
