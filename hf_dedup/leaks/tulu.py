"""Tulu 3's measure: an item overlaps if more than half of its tokens are in 8-grams that it shares with one row."""

from collections.abc import Sequence

import numpy as np

from hf_dedup.kernels import containment as kernels
from hf_dedup.text.tokens import Tokens, tokenize_texts

NGRAM_LENGTH = 8
MAX_POSTINGS = 16


class Tulu3:
    """Record in `overlaps` which items overlap any row added so far. Items and rows need the same tokenizer."""

    def __init__(self, items: Sequence[str] | Tokens) -> None:
        tokens = items if isinstance(items, Tokens) else tokenize_texts(items)
        lengths = np.diff(tokens.offsets)
        token_items = np.repeat(np.arange(len(lengths)), lengths)
        ends = np.flatnonzero(np.arange(len(token_items)) - tokens.offsets[token_items] >= NGRAM_LENGTH - 1)
        keys = kernels.compute_ngram_keys(tokens.hashes, NGRAM_LENGTH)[0, ends]
        terms, ngrams, counts = np.unique(keys, return_inverse=True, return_counts=True)
        token_ngrams = np.full(len(token_items), -1)
        token_ngrams[ends] = ngrams

        # Prefix filter: if an item's common 8-grams, such as those of a preamble, cover at most half of it, then an
        # overlapping row also has one of its rare 8-grams. Only those need postings, which keeps the time linear.
        is_common = counts[ngrams] > MAX_POSTINGS
        covered = np.minimum(np.diff(ends[is_common], prepend=-NGRAM_LENGTH), NGRAM_LENGTH)
        is_mostly_common = 2 * np.bincount(token_items[ends[is_common]], covered, len(lengths)) > lengths
        posted = np.flatnonzero(~is_common | is_mostly_common[token_items[ends]])
        posted = posted[np.argsort(ngrams[posted], kind="stable")]
        posting_offsets = np.searchsorted(ngrams[posted], np.arange(len(terms) + 1))
        self._index = (
            kernels.build_lookup(terms),
            (terms, posting_offsets, token_items[ends[posted]]),
            (token_ngrams, tokens.offsets),
        )
        self.overlaps = np.zeros(len(lengths), bool)

    def add_rows(self, rows: Tokens) -> None:
        """Mark the items that `rows` overlap."""
        keys = kernels.compute_ngram_keys(rows.hashes, NGRAM_LENGTH)
        kernels.mark_overlaps(keys, rows.offsets, NGRAM_LENGTH, *self._index, self.overlaps)
