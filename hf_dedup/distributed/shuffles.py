"""The two searches over all rows: a shuffle by LSH band and one by IVF cell. Both find a local run's pairs."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.distributed.collection import KeyedItems
from hf_dedup.distributed.partitions import Partitions, StoredPartition, gather_rows
from hf_dedup.encoders.neighbours import find_probed_cells, plan_cell_blocks
from hf_dedup.kernels import minhash as kernels
from hf_dedup.layers.backend import NeighbourPairs, find_neighbour_pairs
from hf_dedup.layers.lsh import (
    LOW_32_BITS,
    MAX_BUCKET_SIZE,
    choose_band_shape,
    compute_min_agreement,
    sort_unique,
    unpack_pairs,
)
from hf_dedup.layers.semantic import column_to_vectors
from hf_dedup.profile import Profile
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import split_by_size
from hf_dedup.text.minhash import PERMUTATIONS
from hf_dedup.typing import BoolArray, IntArray, RowIndices

type BandEntries = tuple[NDArray[np.uint8], NDArray[np.uint64], NDArray[np.uint8]]  # bands, keys and sketches
type CellBlock = tuple[RowIndices, RowIndices]  # query rows and candidate rows


class CellSearch(NamedTuple):
    """The parameters of a neighbour search."""

    settings: Settings
    profile: Profile
    k: int
    min_similarity: float


def shuffle_by_band(
    partitions: Partitions, row_count: int, rows: RowIndices, threshold: float, task_bytes: int
) -> tuple[RowIndices, RowIndices]:
    """Return the result of `lsh.find_lsh_pairs` for `rows`. Each bucket is searched by one worker."""
    if not len(rows):
        return rows, rows
    positions = np.full(row_count, -1)
    positions[rows] = np.arange(len(rows))
    shuffled_bytes, row_bits = len(rows) * choose_band_shape(threshold)[0] * PERMUTATIONS, len(rows).bit_length()
    task_count = -(-shuffled_bytes // task_bytes)
    entries = partitions.flat_map(partial(_send_bands, threshold, positions, row_bits, task_count))
    results = entries.reduce_by_key(partial(_search_buckets, threshold, row_bits), task_count).collect_items()
    pairs, oversized, best_matches = map(np.concatenate, zip(*results, strict=True))
    order = np.lexsort((best_matches, oversized))
    best = order[np.diff(oversized[order], append=-1) != 0]  # each row's best match in any oversized bucket
    pairs = sort_unique(np.append(pairs, oversized[best] << 32 | ~best_matches[best] & LOW_32_BITS))
    later, earlier = rows[unpack_pairs(pairs)]
    return later, earlier


def shuffle_by_cell(
    partitions: Partitions,
    row_count: int,
    query_rows: RowIndices,
    candidate_rows: RowIndices,
    search: CellSearch,
    task_bytes: int,
) -> NeighbourPairs:
    """Return the `search.k` nearest candidates of each query in every IVF cell that it probes.

    The driver collects each row's cells and plans the blocks, and the workers search them.
    """
    blocks, centroids = [(query_rows, candidate_rows)], search.profile.centroids
    if centroids is not None:
        is_searched = np.zeros(row_count, bool)
        is_searched[query_rows] = is_searched[candidate_rows] = True
        cells_by_partition = partitions.collect_results(partial(_find_cells, search.profile, is_searched))
        cells = np.concatenate(cells_by_partition, dtype=np.int64)
        positions = np.cumsum(is_searched) - 1
        probed_cells, assigned_cells = cells[positions[query_rows]], cells[positions[candidate_rows], :1]
        cell_blocks = plan_cell_blocks(probed_cells, assigned_cells, candidate_rows, len(centroids))
        blocks = [(query_rows[queries], members) for queries, members in cell_blocks]
    vector_bytes = 0 if centroids is None else centroids[0].nbytes
    block_bytes = np.array([len(queries) + len(members) for queries, members in blocks], np.int64) * vector_bytes
    task_blocks = [blocks[span] for span in split_by_size(block_bytes, task_bytes)]
    row_sets = [sort_unique(np.concatenate([rows for block in batch for rows in block])) for batch in task_blocks]
    task = partial(_search_cells, search, task_blocks, row_sets)
    results = gather_rows(partitions, search.settings, row_sets, ["embedding"], task)
    empty_result = query_rows[:0], query_rows[:0], np.empty(0, np.float32)
    rows, matches, cosines = map(np.concatenate, zip(empty_result, *results, strict=True))
    order = np.lexsort((-cosines, rows))
    return rows[order], matches[order], cosines[order]


def _send_bands(
    threshold: float, positions: IntArray, row_bits: int, task_count: int, _: int, stored: StoredPartition
) -> KeyedItems[BandEntries]:
    """Yield each band key of the searched rows, with the row's sketch, to the task that owns its bucket."""
    sketches = stored.features["sketch"]
    positions = positions[stored.start : stored.start + len(sketches)]
    rows, (band_count, width) = np.flatnonzero(positions >= 0), choose_band_shape(threshold)
    keys, shift = np.empty((band_count, len(rows)), np.uint64), np.uint64(row_bits)
    kernels.compute_band_keys(sketches, rows, width, 0, row_bits, keys)
    buckets = keys >> shift
    keys[:] = buckets << shift | positions[rows].astype(np.uint64)
    tasks = (
        ((buckets + np.arange(band_count, dtype=np.uint64)[:, None]) % np.uint64(task_count)).astype(np.int64).ravel()
    )
    order = np.argsort(tasks, kind="stable")
    for entries in np.split(order, np.flatnonzero(np.diff(tasks[order])) + 1) if len(rows) else ():
        bands, row_indices = np.divmod(entries, len(rows))
        yield int(tasks[entries[0]]), (bands.astype(np.uint8), keys.ravel()[entries], sketches[rows[row_indices]])


def _search_buckets(
    threshold: float, row_bits: int, key: int, entries: list[BandEntries]
) -> KeyedItems[tuple[IntArray, IntArray, IntArray]]:
    """Yield the packed pairs, the positions in oversized buckets, and `agreement << 32 | ~match` for each of those."""
    bands, keys, sketches = map(np.concatenate, zip(*entries, strict=True))
    # The kernel uses positions as array indices, so they are renumbered from 0 in the same order.
    global_positions = keys & np.uint64((1 << row_bits) - 1)
    positions, rows, local_positions = np.unique(global_positions.astype(np.int64), True, True)
    keys, best_matches = keys - global_positions + local_positions.astype(np.uint64), np.zeros(len(rows), np.uint64)
    limits = compute_min_agreement(threshold), MAX_BUCKET_SIZE
    pairs_by_band = [
        kernels.find_bucket_pairs(np.sort(keys[bands == band]), row_bits, sketches, rows, *limits, best_matches)
        for band in np.unique(bands)
    ]
    later, earlier = positions[unpack_pairs(sort_unique(np.concatenate(pairs_by_band)))]
    oversized = np.flatnonzero(best_matches)
    matches = best_matches[oversized].astype(np.int64)
    matches = matches & ~LOW_32_BITS | ~positions[~matches & LOW_32_BITS] & LOW_32_BITS
    yield key, (later << 32 | earlier, positions[oversized], matches)


def _find_cells(profile: Profile, is_searched: BoolArray, stored: StoredPartition) -> NDArray[np.int32]:
    assert profile.centroids is not None
    vectors = stored.features["embedding"]
    vectors = profile.centre_vectors(vectors[is_searched[stored.start : stored.start + len(vectors)]])
    return find_probed_cells(vectors, profile.centroids).astype(np.int32)


def _search_cells(
    search: CellSearch, task_blocks: list[list[CellBlock]], row_sets: list[RowIndices], index: int, table: pa.Table
) -> NeighbourPairs:
    vectors, rows, results = column_to_vectors(table["embedding"], search.profile), row_sets[index], []
    for query_rows, candidate_rows in task_blocks[index]:
        queries, candidates = np.searchsorted(rows, query_rows), np.searchsorted(rows, candidate_rows)
        results.append(find_neighbour_pairs(vectors, queries, candidates, search.k, search.min_similarity))
    queries, matches, cosines = map(np.concatenate, zip(*results, strict=True))
    return rows[queries], rows[matches], cosines
