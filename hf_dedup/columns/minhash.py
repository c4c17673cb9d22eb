"""MinHash signatures as a column, and a datasketch LSH index on it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from hf_dedup.columns.base import BatchFunction
from hf_dedup.errors import DedupError
from hf_dedup.layers.partition import column_to_matrix, matrix_to_column
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.run import get_output_column_name
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_byte_lengths, split_by_size
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.minhash import EMPTY_HASH, PERMUTATIONS, SEED, compute_signatures
from hf_dedup.text.ngrams import extract_ngrams
from hf_dedup.typing import PathLike

if TYPE_CHECKING:
    from datasets import Dataset
    from datasketch import LeanMinHash, MinHashLSH

BATCH_ROWS = 16_384


def add_minhash(*, recipe: PathLike | None = None, **options: Any) -> BatchFunction:
    """Return a `map` function that adds `minhash`, the 128 uint32 hash values of a row's n-gram set.

    Args:
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`, such as `ngram`, `unit` and `on`.

    >>> first, second = add_minhash()({"text": ["Good soup.", "good soup!"]})["minhash"]
    >>> to_minhash(first).jaccard(to_minhash(second))
    1.0
    """
    from hf_dedup.text.words import get_segmenter_identity

    settings = Settings.from_options(recipe, **options)
    return MinHashFunction(settings, get_segmenter_identity(settings) if settings.unit == "word" else "")


def to_minhash(values: ArrayLike) -> "LeanMinHash":
    """Convert one value of the `minhash` column to the datasketch object that `MinHashLSH.query` takes."""
    from datasketch import LeanMinHash

    return LeanMinHash(seed=SEED, hashvalues=np.asarray(values, np.uint32), scheme="affine32")


def build_lsh_index(
    dataset: "Dataset",
    *,
    threshold: float = 0.8,
    column: str | None = None,
    storage_config: dict[str, Any] | None = None,
) -> "MinHashLSH":
    """Return a `datasketch.MinHashLSH` of the rows of `dataset`, keyed by row index.

    Rows without text are left out, because their signatures would all be equal.

    Args:
        dataset: Rows with the column that `add_minhash` adds.
        threshold: The Jaccard similarity that the bands are chosen for.
        column: Default: `minhash`, or `dedup_minhash` if the dataset had a column of that name.
        storage_config: Passed to `MinHashLSH`, for example to store the index in Redis.

    >>> from datasets import Dataset
    >>> rows = Dataset.from_dict({"text": ["Good soup.", "Cold tea.", "good soup!"]}).map(add_minhash(), batched=True)
    >>> sorted(build_lsh_index(rows).query(to_minhash(rows[0]["minhash"])))
    [0, 2]
    """
    from datasketch import MinHashLSH

    if not hasattr(dataset, "with_format") or isinstance(dataset, dict):
        raise DedupError(f"build_lsh_index takes one Dataset, got a {type(dataset).__name__}")
    column = column or get_output_column_name("minhash", set(dataset.column_names))
    if column not in dataset.column_names:
        raise DedupError(f"there is no column {column!r} to index; run `map(add_minhash(), batched=True)` first")
    try:
        index = MinHashLSH(threshold, PERMUTATIONS, storage_config=storage_config)
    except ValueError as error:
        raise DedupError(f"datasketch cannot build an index for threshold={threshold}: {error}") from None
    if not index.is_empty():  # row indices of two datasets would share keys
        raise DedupError("the storage in storage_config already holds an index; choose another `basename`")
    with index.insertion_session() as session:
        for batch_index, batch in enumerate(dataset.select_columns(column).with_format("arrow").iter(BATCH_ROWS)):
            signatures = column_to_matrix(batch[column].cast(pa.list_(pa.uint32(), PERMUTATIONS)))
            for row in np.flatnonzero((signatures != EMPTY_HASH).any(axis=1)).tolist():
                session.insert(batch_index * BATCH_ROWS + row, to_minhash(signatures[row]), check_duplication=False)
    return index


class MinHashFunction(BatchFunction):
    column_name = "minhash"

    def compute_column(self, sides: pa.Table) -> pa.Array:
        texts = apply_masks(get_compared_text(sides, self.settings.on), self.settings.masks)

        def compute_slice(span: slice) -> NDArray[np.uint32]:
            return compute_signatures(*extract_ngrams(texts[span], self.settings))

        # A user's tokenizer may not be thread-safe.
        spans = list(split_by_size(get_byte_lengths(texts))) or [slice(0)]
        mapper = map_in_threads if len(spans) > 1 and self.settings.unit != "word" else map
        return matrix_to_column(np.concatenate(list(mapper(compute_slice, spans))))
