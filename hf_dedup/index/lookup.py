"""Candidate lookup: find the stored rows that a batch must be compared with."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.index.keys import POSITION_MASK, IndexKeys
from hf_dedup.index.segment import Segment
from hf_dedup.index.vectors import QUANTISATION_ERROR, search_vectors
from hf_dedup.layers.base import BucketKeys
from hf_dedup.layers.lsh import sort_unique, unpack_pairs
from hf_dedup.layers.partition import column_to_matrix
from hf_dedup.layers.semantic import get_max_neighbours, get_min_cosine
from hf_dedup.profile import Profile
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices, Vectors

BATCH_QUERIES = 512  # each query can match `BucketKeys.depth` rows in every band


class _Matches(NamedTuple):
    query_rows: RowIndices
    serials: IntArray
    similarities: NDArray[Any]


def has_stored_fingerprint(segments: Sequence[Segment], keys: IndexKeys) -> BoolArray:
    """Return which rows have the fingerprint of a stored row."""
    is_stored, fingerprint_keys = np.zeros(len(keys.fingerprints), bool), keys.by_layer["exact"].keys[0]
    for segment in segments:
        is_stored[segment.read_buckets(0, fingerprint_keys & ~POSITION_MASK, 0)[0]] = True
    return is_stored


def find_bucket_candidates(segments: Sequence[Segment], keys: IndexKeys) -> IntArray:
    """Return the serials of the stored rows that share a bucket with a row of `keys`, within each layer's limits."""
    row_count = len(keys.fingerprints)

    def look_up_batch(start: int) -> IntArray:
        rows, first_band = np.arange(start, min(start + BATCH_QUERIES, row_count)), 0
        serials: list[IntArray] = []
        for layer_name, buckets in keys.by_layer.items():
            serials += _look_up_layer(segments, layer_name, buckets, first_band, rows)
            first_band += len(buckets.keys)
        return sort_unique(np.concatenate(serials))

    return np.concatenate([np.empty(0, np.int64), *map_in_threads(look_up_batch, range(0, row_count, BATCH_QUERIES))])


def find_semantic_candidates(
    segments: Sequence[Segment], queries: Vectors, settings: Settings, profile: Profile
) -> IntArray:
    """Return the serials of the nearest stored rows of each centred vector in `queries`."""
    matches, k = [], get_max_neighbours(settings, profile)
    for segment in segments:
        cosines, positions = search_vectors(queries, k, segment.rows["embedding"], profile, segment.get_path("faiss"))
        is_close = (cosines >= get_min_cosine(settings, profile) - QUANTISATION_ERROR) & (positions >= 0)
        matches.append(_Matches(np.nonzero(is_close)[0], segment.get_serials(positions[is_close]), cosines[is_close]))
    return _select_best_matches(matches, k)


def _look_up_layer(
    segments: Sequence[Segment], layer_name: str, buckets: BucketKeys, first_band: int, rows: RowIndices
) -> Iterator[IntArray]:
    limited_matches, band_keys = [], buckets.keys[:, rows] & ~POSITION_MASK
    for segment in segments:
        hits = (segment.read_buckets(band, keys, buckets.depth) for band, keys in enumerate(band_keys, first_band))
        queries, positions, bucket_sizes = map(np.concatenate, zip(*hits, strict=True))
        pairs = positions << 32 | rows[queries]
        is_limited = (bucket_sizes >= buckets.min_limited_size) & (buckets.max_matches is not None)
        yield _filter_by_sketch(segment, layer_name, buckets, pairs[~is_limited]).serials
        limited_matches.append(_filter_by_sketch(segment, layer_name, buckets, pairs[is_limited]))
    yield _select_best_matches(limited_matches, buckets.max_matches or 0)


def _filter_by_sketch(segment: Segment, layer_name: str, buckets: BucketKeys, packed_pairs: IntArray) -> _Matches:
    """Return the distinct pairs `position << 32 | query row` that reach `buckets.min_agreement`."""
    positions, query_rows = unpack_pairs(sort_unique(packed_pairs))
    agreement = np.zeros(len(positions), np.int16)
    if buckets.sketches is not None:
        stored_sketches = column_to_matrix(take_values(segment.rows[f"{layer_name}_sketch"], positions))
        agreement = (buckets.sketches[query_rows] == stored_sketches).sum(axis=1, dtype=np.int16)
    is_similar = agreement >= buckets.min_agreement
    return _Matches(query_rows[is_similar], segment.get_serials(positions[is_similar]), agreement[is_similar])


def _select_best_matches(matches: Sequence[_Matches], max_matches: int) -> IntArray:
    """Return the serials of each query's most similar matches. The lower serial wins a tie."""
    query_rows, serials, similarities = map(np.concatenate, zip(*matches, strict=True))
    order = np.lexsort((serials, -similarities, query_rows))
    ranks = np.arange(len(order)) - np.searchsorted(query_rows[order], query_rows[order])
    return np.asarray(serials[order[ranks < max_matches]])
