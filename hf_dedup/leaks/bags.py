"""Weighted bags of terms, and the indexes that find them in rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import containment as kernels
from hf_dedup.kernels.containment import KEY_BITS, TRIGRAM, BagArrays
from hf_dedup.leaks.terms import MIN_WEIGHT, Equivalents, Terms, concatenate_ranges, count_occurrences
from hf_dedup.typing import BoolArray, DoubleArray, IntArray

KEY_MASK = (1 << KEY_BITS) - 1
MAX_DISCOUNT = 0.85
# The share of a bag's weight that a span loses over the length of its item. Translations fill fewer slots per token.
DECAY, SYNONYM_DECAY = 0.3, 0.1
STRENGTH_PRIOR = 8.0  # added to a bag's weight when seeds are ranked, since light bags are filled by chance
MAX_IDENTICAL_ITEMS = 4  # reported for one exact copy; items with one question are told apart by their context
NO_WEIGHTS = np.empty(0)


class TermStream(Protocol):
    """Concatenated texts with a matrix of term keys, of shape [key rows, tokens]."""

    keys: IntArray
    offsets: IntArray
    lengths: IntArray

    @property
    def text_ids(self) -> IntArray: ...


@dataclass(frozen=True)
class Bags:
    """One bag of terms per item."""

    arrays: BagArrays
    key_rows: slice  # the rows of a key matrix that can hold the terms
    totals: DoubleArray  # the weight of each bag
    decays: DoubleArray  # per token, as a share of the total

    def locate_spans(self, rows: TermStream, items: IntArray, starts: IntArray, ends: IntArray) -> IntArray:
        """Return [starts, ends] of the span that best matches each item within its token range."""
        spans = np.stack([starts, ends])
        kernels.locate_spans(
            rows.keys[self.key_rows], self.arrays, items, spans, self.totals[items] * self.decays[items]
        )
        return spans

    def compare_ranges(
        self, rows: TermStream, items: IntArray, ranges: IntArray, token_weights: NDArray[Any] = NO_WEIGHTS
    ) -> tuple[DoubleArray, DoubleArray]:
        """Return the share of each item's bag that its range fills, and the `token_weights` of the other tokens.

        A range is (start, gap start, gap end, end).
        """
        filled, unmatched = kernels.measure_coverage(
            rows.keys[self.key_rows], self.arrays, items, ranges, token_weights
        )
        # Rounding makes a full bag exactly 1, whatever the order of the sum.
        return np.round(filled / np.maximum(self.totals[items], 1e-9), 9), unmatched

    def measure_coverage(self, rows: TermStream, items: IntArray, ranges: IntArray) -> DoubleArray:
        """Return the share of each item's bag that its range fills."""
        return self.compare_ranges(rows, items, ranges)[0]


def build_bags(
    items: TermStream,
    reference_ids: IntArray,
    token_weights: NDArray[Any],
    key_rows: slice,
    keys: IntArray | None = None,
    equivalents: Equivalents | None = None,
    discount: float = MAX_DISCOUNT,
) -> Bags:
    """Build a bag per item, with a slot for each distinct key. A slot weighs less if other items have its key.

    Args:
        items: The tokenized items.
        reference_ids: The reference of each item. Keys are counted within a reference.
        token_weights: The weight of each token's slot. Tokens of weight 0 get none.
        key_rows: The rows of a key matrix in which to look for the terms.
        keys: The key of each token. Default: the first of `key_rows`.
        equivalents: Other terms that fill the slots of the tokens that they are equivalent to.
        discount: The share of its weight that a slot loses if every item of the reference has its key.
    """
    tokens, text_ids = np.flatnonzero(token_weights), items.text_ids
    keys = items.keys[key_rows.start] if keys is None else keys
    codes, slots = np.unique(text_ids[tokens] << KEY_BITS | keys[tokens], return_inverse=True)
    slot_items, slot_weights = codes >> KEY_BITS, np.zeros(len(codes))
    np.maximum.at(slot_weights, slots, token_weights[tokens])
    slot_references = reference_ids[slot_items]
    item_counts = count_occurrences(slot_references << KEY_BITS | codes & KEY_MASK)
    slot_weights *= 1 - discount * np.log(item_counts) / np.log1p(np.bincount(reference_ids))[slot_references]

    all_codes, all_slots = [codes], [np.arange(len(codes))]
    if equivalents:
        token_slots = np.full(len(token_weights), -1)
        token_slots[tokens] = np.where(token_weights[tokens] > 2 * MIN_WEIGHT, slots, -1)
        for key_row in range(TRIGRAM + 1):
            last_tokens, other_keys = equivalents.expand_keys(items.keys[key_row])
            for distance in range(key_row + 1):
                token = last_tokens - distance
                is_valid = (token >= items.offsets[text_ids[last_tokens]]) & (token_slots[np.maximum(token, 0)] >= 0)
                all_codes.append(text_ids[token[is_valid]] << KEY_BITS | other_keys[is_valid])
                all_slots.append(token_slots[token[is_valid]])
    order = np.argsort(codes := np.concatenate(all_codes), kind="stable")
    offsets = np.searchsorted(codes[order], np.arange(len(reference_ids) + 1) << KEY_BITS)
    arrays = codes[order] & KEY_MASK, np.concatenate(all_slots)[order], offsets, slot_weights
    totals = np.bincount(slot_items, slot_weights, len(reference_ids)).astype(float)
    return Bags(arrays, key_rows, totals, (SYNONYM_DECAY if equivalents else DECAY) / (items.lengths + 4))


class SeedIndex:
    """An inverted index over several kinds of bag, which proposes the positions in rows where an item may be.

    Args:
        bag_kinds: The bags to index.
        is_indexed: Which items to index.
        min_share: The share of a bag that a span must fill.
        min_weight: The weight that a span must fill, unless the bag is lighter.
        max_postings: Terms of more items are omitted, which bounds the work per token. For the items that have no
            other term, each term keeps this many postings.
    """

    def __init__(
        self, bag_kinds: Sequence[Bags], is_indexed: BoolArray, min_share: float, min_weight: float, max_postings: int
    ) -> None:
        self.item_count = len(is_indexed)
        postings, slot_count, totals = [], 0, np.empty(0)
        for kind, bags in enumerate(bag_kinds):
            terms, slots, offsets, weights = bags.arrays
            items, is_rare = (
                np.repeat(np.arange(self.item_count), np.diff(offsets)),
                count_occurrences(terms) <= max_postings,
            )
            kept = np.flatnonzero(is_indexed[items] & (is_rare | (np.bincount(items, is_rare)[items] == 0)))
            kept = kept[np.argsort(terms[kept], kind="stable")]
            kept = kept[np.arange(len(kept)) - np.searchsorted(terms[kept], terms[kept]) < max_postings]
            terms, slots, items = terms[kept], slots[kept], items[kept]
            _, first = np.unique(slots, return_index=True)
            totals = np.r_[totals, np.bincount(items[first], weights[slots[first]], self.item_count)]
            postings.append((terms, items + kind * self.item_count, slots + slot_count, weights[slots]))
            slot_count += len(weights)
        terms, bag_ids, slots, weights = map(np.concatenate, zip(*postings, strict=True))
        order = np.argsort(terms, kind="stable")
        self.key_rows = slice(min(b.key_rows.start for b in bag_kinds), max(b.key_rows.stop for b in bag_kinds))
        min_weights = np.maximum(min_share * totals, np.minimum(min_weight, 0.6 * totals))
        self.kernel_arguments = (
            kernels.build_lookup(terms[order]),
            (terms[order], bag_ids[order], slots[order], weights[order]),
            (totals * np.concatenate([bags.decays for bags in bag_kinds]), min_weights, totals + STRENGTH_PRIOR),
            slot_count,
        )

    def find_seeds(self, rows: TermStream, max_seeds: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Return (row, item, position in the row of the span's last token) for each row's `max_seeds` best spans."""
        seeds = kernels.find_seeds(rows.keys[self.key_rows], rows.offsets, *self.kernel_arguments, max_seeds)
        row, bag, last_token = np.array(seeds).reshape(-1, 4)[:, :3].T.astype(np.int64)
        # Seeds come strongest first, so this keeps the best span of an item that several of its bags found.
        _, first = np.unique(row * self.item_count + bag % self.item_count, return_index=True)
        return row[first], bag[first] % self.item_count, (last_token - rows.offsets[row])[first]


class ExactIndex:
    """An index of whole items of three or more tokens. It finds every copy, however common the item's words are."""

    def __init__(self, items: Terms, is_indexed: BoolArray) -> None:
        indexed = np.flatnonzero(is_indexed & (items.lengths >= 3))
        sequences = kernels.hash_sequences(items.tokens.hashes, items.offsets)[indexed]
        order = np.argsort(sequences, kind="stable")
        self.items, self.sequences = indexed[order], sequences[order]
        prefixes = np.c_[items.keys[TRIGRAM, items.offsets[indexed] + 2], items.lengths[indexed]]
        terms, lengths = np.unique(prefixes, axis=0).T.copy()
        self.prefixes = terms, lengths, kernels.PRIME ** lengths.astype(np.uint64)
        self.lookup = kernels.build_lookup(terms)

    def find_copies(self, rows: Terms) -> tuple[IntArray, IntArray, IntArray]:
        """Return (row, item, position in the row of the first token) for each copy."""
        keys = rows.keys[TRIGRAM : TRIGRAM + 1]
        found = kernels.find_sequences(
            rows.tokens.hashes, keys, rows.offsets, self.lookup, self.prefixes, self.sequences
        )
        row, first, start = np.array(found, np.int64).reshape(-1, 3).T
        end = np.minimum(np.searchsorted(self.sequences, self.sequences[first], "right"), first + MAX_IDENTICAL_ITEMS)
        return np.repeat(row, end - first), self.items[concatenate_ranges(first, end)], np.repeat(start, end - first)
