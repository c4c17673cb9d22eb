"""The near layer: rows that share most of their n-grams."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.kernels.minhash import compute_band_keys
from hf_dedup.layers import conflict
from hf_dedup.layers.backend import apply_to_rows
from hf_dedup.layers.base import POSITION_BITS, BucketKeys
from hf_dedup.layers.keys import MIN_SAMPLE_ROWS, SAMPLE_ROWS, add_row_keys, extract_side_ngrams, find_common_ngrams
from hf_dedup.layers.lsh import MAX_BUCKET_SIZE, choose_band_shape, compute_min_agreement, unpack_pairs
from hf_dedup.layers.partition import SOURCE_COLUMNS, Partition, column_to_matrix, select_source_sides
from hf_dedup.layers.search import MAX_INDIRECT_ROUNDS, DuplicateSearch, find_similar_pairs
from hf_dedup.profile import Profile
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.scoring.resolve import find_kept_rows
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_row_bytes, split_by_size, take_pair_rows, take_rows
from hf_dedup.text.batch import TokenizedBatch, select_compared_sides
from hf_dedup.text.minhash import PERMUTATIONS
from hf_dedup.text.ngrams import compute_jaccard, count_overlaps
from hf_dedup.typing import BoolArray, FloatArray, IntArray, RowIndices

# A copy of a row differs from the row's other neighbours wherever the row does, so its original is its most similar
# candidate. The margins allow for the noise of the sketches and for ties.
AGREEMENT_MARGIN = 6  # sketch positions
MAX_TIES = 2  # further candidates with the same Jaccard similarity
ALIGNED_BYTES_PER_ROW = 1000  # a row of more than half this size keeps only its best candidate
LOOSE_GUARDS_FACTOR = 8  # guards other than "words" allow larger differences, so the best candidate may not suffice
SKETCH_ERROR = 0.05  # a pair whose sketch agreement is this far above the threshold is rarely below it
MIN_COPY_SHARE = 0.2  # of a sample; with this many near copies, its common n-grams are not a preamble
BATCH_BYTES, BATCH_PAIRS = 1 << 23, 1 << 12


class NearLayer:
    """Finds candidates by MinHash LSH, and includes those of the conflict layer."""

    name = "near"

    def run(self, search: DuplicateSearch) -> None:
        if search.fits_profile:
            _fit_common_ngrams(search)
        lsh_pairs = np.stack(search.backend.find_lsh_pairs(search.active_rows, search.settings.near_threshold))
        best_pairs = _select_best_pairs(search, unpack_pairs(search.pack_new_pairs(lsh_pairs)))
        search.backend.update_partitions(_delete_sketches)
        search.add_candidates(self, np.hstack([conflict.find_core_and_labelled_pairs(search), best_pairs]))
        for _ in range(MAX_INDIRECT_ROUNDS):
            if not search.add_indirect_duplicates(self):
                break

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        is_similar = pairs["ngram_similarity"].to_numpy() >= np.float32(settings.near_threshold)
        is_similar |= pairs["same_core"].to_numpy() & (settings.near_threshold < 1)
        return np.asarray(is_similar | conflict.LAYER.is_candidate(pairs, settings, profile))

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> BucketKeys:
        sketches, threshold = partition.features["sketch"], partition.settings.near_threshold
        band_count, width = choose_band_shape(threshold)
        keys = np.empty((band_count, len(sketches)), np.uint64)
        compute_band_keys(sketches, np.arange(len(sketches)), width, 0, POSITION_BITS, keys)
        return BucketKeys(
            keys=keys,
            depth=MAX_BUCKET_SIZE,
            sketches=sketches,
            min_agreement=compute_min_agreement(threshold),
            max_matches=1,  # as in `find_lsh_pairs`, an oversized bucket gives each row only its best match
            min_limited_size=MAX_BUCKET_SIZE,
        )


LAYER = NearLayer()


def _fit_common_ngrams(search: DuplicateSearch) -> None:
    """Add the n-grams of a shared preamble to the profile, and recompute the sketches without them."""
    backend, task = search.backend, partial(_find_preamble_ngrams, search.settings)
    common_ngrams = apply_to_rows(backend, search.sample_rows(SAMPLE_ROWS), SOURCE_COLUMNS, task)
    if len(common_ngrams):
        search.profile = replace(search.profile, common_ngrams=common_ngrams)
        backend.update_partitions(partial(add_row_keys, common_ngrams=common_ngrams))


def _find_preamble_ngrams(settings: Settings, table: pa.Table, rows: RowIndices) -> NDArray[np.uint32]:
    """Return the common n-grams of a sample, unless they are common because the sample has many copies of one row."""
    sample = take_rows(select_source_sides(table), rows)
    common_ngrams = find_common_ngrams(select_compared_sides(sample, settings), settings)
    if not len(common_ngrams):
        return common_ngrams
    sample, ranks = sample[:MIN_SAMPLE_ROWS], np.arange(MIN_SAMPLE_ROWS)
    pairs = find_similar_pairs(sample, ranks, replace(settings, layers=("near",), drop=("near",)), profile=Profile())
    copy_count = np.count_nonzero(find_kept_rows(pairs, ranks)[0] != ranks)
    return common_ngrams[:0] if copy_count >= MIN_COPY_SHARE * len(sample) else common_ngrams


def _delete_sketches(partition: Partition) -> None:
    del partition.features["sketch"]


def _select_best_pairs(search: DuplicateSearch, pairs: RowIndices) -> RowIndices:
    """Reduce pairs[2, n], sorted by row, to each row's most similar candidates, since alignment is the main cost.

    Each row keeps as many candidates as fit in `ALIGNED_BYTES_PER_ROW`, and at least one. Sketch agreement ranks them
    first, and exact Jaccard similarity decides between close ones.
    """
    backend, settings = search.backend, search.settings
    if search.is_anchor is not None:
        pairs = pairs[:, ~search.is_anchor[pairs[0]] & search.is_anchor[pairs[1]]]
    if not pairs.size:
        return pairs
    # Each row has up to four candidate lists. A candidate with another context or label must not displace one with the
    # same, and a candidate with another name or number must not displace a reordering of the same content words.
    lists = pairs[0]
    for hashes in (search.keys.context_hashes, search.keys.content_hashes):
        lists = lists * 2 + (hashes[pairs[0]] == hashes[pairs[1]])
    agreement = np.concatenate(list(backend.map_rows(backend.split_pairs(pairs), ["sketch"], _count_agreement)))
    max_bytes = ALIGNED_BYTES_PER_ROW * (1 if settings.guards == "words" else LOOSE_GUARDS_FACTOR)
    limits = np.maximum(max_bytes // np.maximum(backend.row_bytes[pairs[0]], 1), 1)
    is_close = agreement >= _rank_in_lists(lists, agreement, limits)[1] - AGREEMENT_MARGIN
    pairs, lists, limits, agreement = pairs[:, is_close], lists[is_close], limits[is_close], agreement[is_close]

    similarities = (agreement / PERMUTATIONS).astype(np.float32)
    is_uncertain = (np.bincount(lists)[lists] > limits) | (similarities < settings.near_threshold + SKETCH_ERROR)
    batches, task = backend.split_pairs(pairs[:, is_uncertain]), partial(_compute_jaccard, settings)
    similarities[is_uncertain] = np.concatenate(list(backend.map_rows(batches, backend.side_names, task)))
    positions, cutoffs = _rank_in_lists(lists, similarities, limits)
    is_selected = (similarities >= cutoffs) & (positions < limits + MAX_TIES)
    return pairs[:, is_selected & (similarities >= np.float32(settings.near_threshold))]


def _rank_in_lists(lists: IntArray, values: NDArray[Any], limits: IntArray) -> tuple[IntArray, NDArray[Any]]:
    """Return each value's position in its list in descending order, and the minimum of that list's top `limits`."""
    order, positions = np.lexsort((-values, lists)), np.empty(len(lists), np.int64)
    starts, ends = (np.searchsorted(lists[order], lists, side) for side in ("left", "right"))
    positions[order] = np.arange(len(lists))
    return positions - starts, values[order[np.minimum(starts + limits, ends) - 1]]


def _count_agreement(table: pa.Table, pairs: RowIndices) -> IntArray:
    sketches = column_to_matrix(table["sketch"])
    batches = np.split(pairs, range(BATCH_PAIRS, pairs.shape[1], BATCH_PAIRS), axis=1)
    return np.concatenate([np.count_nonzero(sketches[rows] == sketches[matches], axis=1) for rows, matches in batches])


def _compute_jaccard(settings: Settings, sides: pa.Table, pairs: RowIndices) -> FloatArray:
    """Return the n-gram Jaccard similarity of pairs[2, n]. Each row is tokenised once per batch."""

    def compare_batch(batch: RowIndices) -> FloatArray:
        texts, positions = take_pair_rows(sides, batch)
        overlaps = np.zeros((positions.shape[1], 3), np.int64)
        for ngrams in extract_side_ngrams(TokenizedBatch(texts), settings):
            overlaps += count_overlaps(ngrams, ngrams, positions)
        return compute_jaccard(overlaps)

    batches = (pairs[:, span] for span in split_by_size(get_row_bytes(sides)[pairs].sum(axis=0), BATCH_BYTES))
    return np.concatenate([np.empty(0, np.float32), *map_in_threads(compare_batch, batches)])
