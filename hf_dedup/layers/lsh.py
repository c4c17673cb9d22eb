"""Locality-sensitive hashing (LSH): find the pairs of MinHash sketches that are probably similar."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.kernels import minhash as kernels
from hf_dedup.kernels.hash_tables import find_first_indices
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.text.minhash import PERMUTATIONS
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MIN_RECALL = 0.995  # for a pair exactly at the threshold; datasketch's default bands reach 0.40 there
MAX_BUCKET_SIZE = 48  # in a larger bucket each row gets only its best match, which keeps the time linear
MAX_BATCH_KEYS, MAX_BATCH_BANDS = 1 << 22, 5
LOW_32_BITS = 0xFFFFFFFF


def choose_band_shape(threshold: float) -> tuple[int, int]:
    """Return the band count and band width: the widest bands that reach `MIN_RECALL` at `threshold`."""
    for width in range(16, 0, -1):
        for band_count in range(1, PERMUTATIONS // width + 1):
            if 1 - (1 - threshold**width) ** band_count >= MIN_RECALL:
                return band_count, width
    return PERMUTATIONS, 1


def compute_min_agreement(threshold: float) -> int:
    """Return the number of equal sketch positions three standard deviations below the mean at `threshold`."""
    return math.floor(PERMUTATIONS * threshold - 3 * math.sqrt(PERMUTATIONS * threshold * (1 - threshold)))


def find_lsh_pairs(
    sketches: NDArray[np.uint8], threshold: float, rows: RowIndices | None = None
) -> tuple[RowIndices, RowIndices]:
    """Find the pairs of `rows` (default: all) whose Jaccard similarity may reach `threshold`.

    Returns:
        The later and the earlier row of each pair, by their order in `rows`.
    """
    rows = np.arange(len(sketches)) if rows is None else np.array(rows, np.int64)
    band_count, width = choose_band_shape(threshold)
    row_bits, min_agreement = max(len(rows), 1).bit_length(), compute_min_agreement(threshold)
    batch_bands = min(max(MAX_BATCH_KEYS // max(len(rows), 1), 1), MAX_BATCH_BANDS)

    def search_bands(first_band: int) -> tuple[IntArray, NDArray[np.uint64]]:
        keys = np.empty((min(batch_bands, band_count - first_band), len(rows)), np.uint64)
        kernels.compute_band_keys(sketches, rows, width, first_band, row_bits, keys)
        keys.sort()
        batch_best = np.zeros(len(rows), np.uint64)
        pairs_by_band = [
            kernels.find_bucket_pairs(band, row_bits, sketches, rows, min_agreement, MAX_BUCKET_SIZE, batch_best)
            for band in keys
        ]
        return sort_unique(np.concatenate(pairs_by_band)), batch_best

    pairs, best_matches = np.empty(0, np.int64), np.zeros(len(rows), np.uint64)
    for batch_pairs, batch_best in map_in_threads(search_bands, range(0, band_count, batch_bands)):
        pairs = sort_unique(np.concatenate([pairs, batch_pairs]))
        np.maximum(best_matches, batch_best, out=best_matches)
    oversized = np.flatnonzero(best_matches)  # the rows with a match in a bucket above MAX_BUCKET_SIZE
    pairs = sort_unique(np.concatenate([pairs, oversized << 32 | ~best_matches[oversized].astype(np.uint32)]))
    later, earlier = rows[unpack_pairs(pairs)]
    return later, earlier


def unpack_pairs(packed: IntArray) -> RowIndices:
    """Split values of the form `first << 32 | second` into an array of shape [2, n]."""
    return np.stack([packed >> 32, packed & LOW_32_BITS])


def sort_unique(values: IntArray) -> IntArray:
    """Return the sorted distinct values. `np.unique` uses a hash table and is many times slower."""
    values = np.sort(values)
    is_first: BoolArray = np.diff(values, prepend=values[:1] - 1) != 0
    return values[is_first]


def find_first_rows(labels: NDArray[np.integer[Any]]) -> RowIndices:
    """Return, for each row, the first row with the same label."""
    return find_first_indices(labels.astype(np.uint64))


def is_in_array(values: NDArray[np.integer[Any]], others: pa.Array) -> BoolArray:
    """Return which `values` occur in `others`. `np.isin` takes seconds on millions of values."""
    return np.asarray(pc.is_in(pa.array(values), others))
