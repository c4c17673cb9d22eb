"""The hashes and MinHash sketches of rows, computed in one pass over their tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.io.arrow_tables import allocate_matrix
from hf_dedup.kernels.lexicon import CONTENT
from hf_dedup.kernels.ngrams import remove_ngrams
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.request_keys import extract_requests, hash_request_batch
from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import get_row_bytes, split_by_size
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.minhash import PERMUTATIONS, compute_signatures, truncate_signatures
from hf_dedup.text.ngrams import Ngrams, extract_ngrams
from hf_dedup.typing import BoolArray

SAMPLE_ROWS, SAMPLE_BYTES = 500, 1 << 22  # of the sample for `find_common_ngrams`
MIN_SAMPLE_ROWS = 100  # in a smaller sample, the common n-grams may come from a few copies of one text
MIN_ROW_SHARE = 0.5  # of the sampled rows that contain a common n-gram
MIN_PREAMBLE_SHARE = 0.25  # of an average row; frequent phrases such as "of the" alone stay below it


class RowKeys(NamedTuple):
    """One value per row."""

    fingerprints: NDArray[np.uint64]  # shape [rows, 2]; see `TokenizedBatch.compute_fingerprints`
    core_hashes: NDArray[np.uint64]  # see `TokenizedBatch.compute_core_hashes`
    context_hashes: NDArray[np.uint64]  # of the compared context, label and media
    content_hashes: NDArray[np.uint64]  # of the content terms in any order; 0 without the near layer
    request_hashes: NDArray[np.uint64]  # see `compute_request_keys`
    is_blank: BoolArray  # no token to compare


def add_row_keys(partition: Partition, common_ngrams: NDArray[np.uint32]) -> None:
    """Set the features named in `RowKeys`, and with the near layer `sketch`, which excludes `common_ngrams`."""
    sides, settings = partition.compared_sides, partition.settings
    hashes = {name: np.zeros(len(sides), np.uint64) for name in RowKeys._fields if name.endswith("_hashes")}
    keys = RowKeys(fingerprints=np.empty((len(sides), 2), np.uint64), is_blank=np.empty(len(sides), bool), **hashes)
    sketches = None
    if "near" in settings.layers:  # a float32 holds four of its bytes
        sketches = np.asarray(allocate_matrix(len(sides), PERMUTATIONS // 4)).view(np.uint8)

    def hash_batch(span: slice) -> int:
        batch = TokenizedBatch(sides[span])
        keys.fingerprints[span], keys.core_hashes[span] = batch.compute_fingerprints(), batch.compute_core_hashes()
        keys.is_blank[span] = batch.is_blank(set(SIDES) - {"label"})
        for side in batch.texts.keys() - set(batch.content_sides):
            keys.context_hashes[span] += batch.digests[side][:, 0]
        requests = extract_requests(partition.corpus.sides[span], settings)
        keys.request_hashes[span] = hash_request_batch(requests, batch).sum(axis=0)
        if sketches is not None:
            keys.content_hashes[span] = _hash_content_terms(batch)
            sketches[span] = truncate_signatures(compute_row_signatures(batch, settings, common_ngrams))
        return batch.row_count

    with show_progress("Fingerprinting", len(sides)) as advance:
        for row_count in map_in_threads(hash_batch, split_by_size(get_row_bytes(sides))):
            advance(row_count)
    partition.features.update(keys._asdict(), sketch=sketches)


def get_row_keys(partition: Partition) -> RowKeys:
    """Return the keys that `add_row_keys` set."""
    return RowKeys(*(partition.features[name] for name in RowKeys._fields))


def compute_row_signatures(
    batch: TokenizedBatch, settings: Settings, common_ngrams: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """Return the MinHash signature of each row's prompt and responses, excluding `common_ngrams`."""
    signatures = compute_signatures(np.empty(0, np.uint32), np.zeros(batch.row_count + 1, np.int64))
    for ngrams in extract_side_ngrams(batch, settings):
        compute_signatures(*(remove_ngrams(*ngrams, common_ngrams) if len(common_ngrams) else ngrams), into=signatures)
    return signatures


def find_common_ngrams(sample: pa.Table, settings: Settings) -> NDArray[np.uint32]:
    """Return the sorted n-grams of a preamble that most rows of `sample` share, or none.

    Sketches exclude them, since a shared preamble would put all rows in one LSH bucket.
    """
    batch = TokenizedBatch(sample.filter(np.cumsum(get_row_bytes(sample)) <= SAMPLE_BYTES))
    occurrences = [np.empty(0, np.int64)]
    for values, offsets in extract_side_ngrams(batch, settings):
        occurrences.append(values.astype(np.int64) << 31 | np.repeat(np.arange(batch.row_count), np.diff(offsets)))
    ngrams = sort_unique(np.concatenate(occurrences)) >> 31  # sorted, with one entry per n-gram and row
    min_rows = int(MIN_ROW_SHARE * batch.row_count)
    common = sort_unique(ngrams[min_rows:][ngrams[min_rows:] == ngrams[: len(ngrams) - min_rows]]).astype(np.uint32)
    if batch.row_count < MIN_SAMPLE_ROWS or len(common) < MIN_PREAMBLE_SHARE * len(ngrams) / batch.row_count:
        return common[:0]
    return common


def extract_side_ngrams(batch: TokenizedBatch, settings: Settings) -> list[Ngrams]:
    """Return the n-grams of each content side of `batch`."""
    return [extract_ngrams(batch.texts[side], settings, batch.get_tokens(side)) for side in batch.content_sides]


def _hash_content_terms(batch: TokenizedBatch) -> NDArray[np.uint64]:
    hashes = np.zeros(batch.row_count, np.uint64)
    for side in batch.content_sides:
        terms = batch.get_terms(side)
        has_terms = np.diff(terms.offsets) > 0
        hashes[has_terms] += np.add.reduceat(terms.hashes * (terms.roles >= CONTENT), terms.offsets[:-1][has_terms])
    return hashes
