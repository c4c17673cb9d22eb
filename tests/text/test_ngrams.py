import numpy as np
import pyarrow as pa
import pytest
from datasketch import MinHash
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from hf_dedup import DedupError
from hf_dedup.kernels import alignment
from hf_dedup.settings import Settings
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.minhash import compute_signatures
from hf_dedup.text.ngrams import compute_jaccard, count_overlaps, extract_ngrams

words = st.lists(st.sampled_from(["red", "fox", "ran", "好", "7"]), max_size=12)


def list_plain_ngrams(tokens, n):
    padded = [None] * (n - 1) + tokens + [None] * (n - 1)
    return {tuple(padded[index : index + n]) for index in range(len(padded) - n + 1)} if tokens else set()


def compute_similarity(a, b, **options):
    return compute_jaccard(
        count_overlaps(*(extract_ngrams([text], Settings.from_options(**options)) for text in (a, b)))
    )[0]


@given(words, words, st.integers(1, 4))
def test_overlaps_equal_those_of_plain_sets(a, b, n):
    counts = count_overlaps(*(extract_ngrams([" ".join(text)], Settings(ngram=n)) for text in (a, b)))
    first, second = list_plain_ngrams(a, n), list_plain_ngrams(b, n)
    assert counts.tolist() == [[len(first & second), len(first), len(second)]]


def test_the_unit_decides_what_an_ngram_is_made_of():
    assert compute_similarity("abc", "abd", ngram=1) == 0
    assert compute_similarity("abc", "abd", ngram=1, unit="char") == 0.5
    assert compute_similarity("北京大学", "南京大学", ngram=1) == pytest.approx(3 / 5)
    assert compute_similarity("喜欢北京。", "喜欢南京", ngram=1, unit="word") == pytest.approx(1 / 3)
    assert compute_similarity(
        "a/b c", "a/d", ngram=1, unit="word", tokenizer=lambda text: text.split("/")
    ) == pytest.approx(1 / 3)


@given(st.lists(st.lists(st.integers(0, 2**32 - 1), max_size=30), min_size=1, max_size=4))
def test_signatures_equal_datasketchs(sets):
    signatures = compute_signatures(np.array(sum(sets, []), np.uint32), np.cumsum([0, *map(len, sets)]))  # noqa: RUF017
    for values, signature in zip(sets, signatures, strict=True):
        expected = MinHash(hashfunc=int)
        for value in values:
            expected.update(value)
        assert signature.tolist() == expected.hashvalues.tolist()


@given(st.lists(st.integers(0, 4), max_size=40), st.lists(st.integers(0, 4), max_size=40))
def test_the_alignment_is_a_longest_common_subsequence(a, b):
    terms, states = [np.array(text, np.uint64) for text in (a, b)], [np.empty(len(text), np.uint8) for text in (a, b)]
    alignment.align_terms(*terms, *states, np.empty((alignment.MAX_EDITS,) * 2, np.int32))
    left, right = (text[state == alignment.ALIGNED].tolist() for text, state in zip(terms, states, strict=True))
    assert left == right
    assert len(left) == LCSseq.similarity(a, b)


@pytest.mark.parametrize("pattern", ["(", "x*"])
def test_a_bad_mask_is_refused_by_name(pattern):
    with pytest.raises(DedupError, match="the mask"):
        apply_masks(pa.array(["text"]), [pattern])
