"""Each kernel, tested against a plain implementation of its rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup.kernels.containment import MASKED_TRIGRAM, TRIGRAM
from hf_dedup.leaks.bags import ExactIndex, SeedIndex, build_bags
from hf_dedup.leaks.features import UNIGRAMS
from hf_dedup.leaks.terms import Terms
from hf_dedup.leaks.tulu import Tulu3
from hf_dedup.text.tokens import tokenize_texts

WORDS = ["zorp", "quib", "flen", "drax", "mulk", "vosh"]  # unlisted, so each weighs 1
ZERO = np.zeros(1, np.int64)


def draw_words(words, min_size, max_size):
    return st.lists(st.sampled_from(words), min_size=min_size, max_size=max_size)


def build_bag(words):
    terms = Terms([" ".join(words)])
    return build_bags(terms, ZERO, terms.weights, UNIGRAMS)


@given(
    st.lists(draw_words(WORDS[:2], 0, 20), min_size=1, max_size=4),
    st.lists(draw_words(WORDS[:2], 0, 60), max_size=4),
    st.sampled_from([0, 20]),
)
def test_tulu3_counts_tokens_in_8_grams_shared_with_one_row(items, rows, repeat_count):
    def has_overlap(item, row):
        ngrams = {tuple(row[start : start + 8]) for start in range(len(row) - 7)}
        starts = [start for start in range(len(item) - 7) if tuple(item[start : start + 8]) in ngrams]
        return 2 * len({start + step for start in starts for step in range(8)}) > len(item)

    items, rows = items + [items[0][:9]] * repeat_count, [*rows, items[0][:12]]  # repeats make n-grams common
    measure = Tulu3([" ".join(item) for item in items])
    measure.add_rows(tokenize_texts([" ".join(row) for row in rows]))
    assert measure.overlaps.tolist() == [any(has_overlap(item, row) for row in rows) for item in items]


def test_seven_shared_tokens_are_never_an_8_gram():
    suffix = " ".join([*WORDS, "end"])
    measure = Tulu3([f"first {suffix}"])
    measure.add_rows(tokenize_texts([f"{prefix} {suffix}" for n in range(3000) for prefix in (n, f"word{n}x")]))
    assert not measure.overlaps.any()


@given(draw_words([*WORDS[:2], "1", "2"], 3, 12))
def test_trigrams_have_equal_keys_exactly_if_they_are_equal(words):
    keys, masked = Terms([" ; ".join(words)]).keys, ["#" if word.isdigit() else word for word in words]
    for key_row, tokens in ((TRIGRAM, words), (MASKED_TRIGRAM, masked)):
        trigrams = [tuple(tokens[max(end - 2, 0) : end + 1]) for end in range(len(tokens))]
        assert len(set(trigrams)) == len(set(keys[key_row])) == len(set(zip(trigrams, keys[key_row], strict=True)))


@given(draw_words(WORDS, 1, 6), draw_words(WORDS, 1, 12))
def test_a_word_fills_its_slot_once_and_other_words_are_unmatched(item, row):
    terms = Terms([" ".join(row)])
    share, unmatched = build_bag(item).compare_ranges(terms, ZERO, np.array([[0, *[len(row)] * 3]]), terms.weights)
    assert share[0] == pytest.approx(len(set(item) & set(row)) / len(set(item)))
    assert unmatched[0] == sum(word not in item for word in row)


@given(st.permutations(WORDS), st.integers(0, 50), st.integers(0, 50))
def test_a_planted_item_is_seeded_and_located(planted, before, after):
    bags, rows = build_bag(WORDS), Terms([" ".join(["blip"] * before + planted + ["blip"] * after)])
    index = SeedIndex([bags], np.ones(1, bool), min_share=0.5, min_weight=1, max_postings=8)
    _, items, positions = index.find_seeds(rows, ZERO + 1)
    assert (items.tolist(), positions.tolist()) == ([0], [before + len(WORDS) - 1])
    assert bags.locate_spans(rows, ZERO, ZERO, rows.lengths).ravel().tolist() == [before, before + len(WORDS)]


@given(
    st.lists(draw_words(WORDS[:2], 1, 6), min_size=1, max_size=4), st.lists(draw_words(WORDS[:2], 0, 20), max_size=4)
)
def test_the_exact_index_finds_every_occurrence_of_three_or_more_tokens(items, rows):
    index = ExactIndex(Terms(list(map(" ".join, items))), np.ones(len(items), bool))
    found = zip(*(column.tolist() for column in index.find_copies(Terms(list(map(" ".join, rows))))), strict=True)
    assert set(found) == {
        (row_id, item_id, start)
        for row_id, row in enumerate(rows)
        for item_id, item in enumerate(items)
        for start in range(len(row))
        if len(item) >= 3 and row[start : start + len(item)] == item
    }
