"""Find pairs of rows whose difference in case or punctuation changes the meaning."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.kernels import spelling
from hf_dedup.kernels.lexicon import CONTENT, NEGATION
from hf_dedup.kernels.spelling import ALWAYS_SIGNIFICANT, ORDINARY, SIGNIFICANT
from hf_dedup.text.arrays import from_buffers, to_buffers
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.languages import get_pattern, list_words
from hf_dedup.text.lexicon import build_terms
from hf_dedup.text.tokens import normalise_texts
from hf_dedup.typing import BoolArray, IntArray


def find_significant_respellings(a: TokenizedBatch, b: TokenizedBatch, pairs: IntArray) -> BoolArray:
    """Return whether row i of `a` and row i of `b` differ in significant case or punctuation, for i in `pairs`."""
    cases, apostrophes, signs = (np.zeros((a.row_count, width), np.int64) for width in (2, 2, 3))
    one_letter_words = np.frombuffer("".join(list_words("one_letter_words")).encode(), np.uint8)
    for side in a.texts.keys() - {"media"}:
        left, right = _build_side(a, side), _build_side(b, side)
        unequal = pairs[pc.not_equal(a.texts[side], b.texts[side]).to_numpy(False)[pairs]]
        matches = spelling.match_tokens(left.hashes, left.token_offsets, right.hashes, right.token_offsets, unequal)
        word_changes, gap_changes = (spelling.find_changes(left, right, matches, in_gaps) for in_gaps in (False, True))
        if not len(word_changes) + len(gap_changes):
            continue
        terms = build_terms(a.get_tokens(side))
        word_roles, gap_roles = (
            terms.roles[np.searchsorted(terms.first_tokens, changes[:, 1], "right") - 1]
            for changes in (word_changes, gap_changes)
        )
        cases += spelling.count_case_changes(left, right, word_changes, word_roles < CONTENT)
        gaps, is_response = to_buffers(_normalise_changes(left, right, gap_changes)), side in ("response", "rejected")
        signs += spelling.count_punctuation_changes(
            left, gap_changes, *gaps, gap_roles == NEGATION, is_response, one_letter_words
        )
        words = _normalise_changes(left, right, word_changes)
        apostrophes += _count_apostrophe_changes(words, word_changes[:, 0], a.row_count)
    is_significant: BoolArray = signs[:, ALWAYS_SIGNIFICANT] > 0
    for counts in (cases, apostrophes, signs):
        is_significant |= (counts[:, SIGNIFICANT] > 0) & (counts[:, ORDINARY] == 0)
    return is_significant


def _build_side(batch: TokenizedBatch, side: str) -> spelling.Side:
    return spelling.Side._make((*to_buffers(batch.texts[side]), *batch.get_tokens(side)))


def _normalise_changes(a: spelling.Side, b: spelling.Side, changes: IntArray) -> pa.Array:
    """Return the normalised byte ranges of `changes` in the first texts, followed by those in the second texts."""
    ranges = [
        from_buffers(side.data, np.append(bounds, side.offsets[-1])).take(np.arange(0, bounds.size, 2))
        for side, bounds in ((a, changes[:, 3:5]), (b, changes[:, 5:7]))
    ]
    return normalise_texts(pa.concat_arrays(ranges))


def _count_apostrophe_changes(words: pa.Array, pairs: IntArray, pair_count: int) -> IntArray:
    """Return int64[pair_count, 2]: the omitted apostrophes that produce another word, and the other omitted ones."""
    has_apostrophe, needs_apostrophe = (
        pc.match_substring_regex(words, pattern).to_numpy(False).reshape(2, -1)
        for pattern in ("'", get_pattern("significant_apostrophe"))
    )
    is_omitted, is_significant = has_apostrophe[0] != has_apostrophe[1], needs_apostrophe.any(axis=0)
    columns = [
        np.bincount(pairs[is_omitted & mask], minlength=pair_count) for mask in (is_significant, ~is_significant)
    ]
    return np.stack(columns, axis=1)
