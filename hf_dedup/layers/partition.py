"""The rows that one process holds, with the features computed for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import Encoder
from hf_dedup.io.arrow_tables import allocate_matrix
from hf_dedup.rows.cells import make_empty_texts
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.runtime.progress import show_progress
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import as_array, get_byte_lengths, split_by_size, take_values
from hf_dedup.text.batch import select_compared_sides
from hf_dedup.text.masks import apply_masks
from hf_dedup.typing import BoolArray, RowIndices

type Column = pa.Array | pa.ChunkedArray

SOURCE_COLUMNS = tuple(f"source_{side}" for side in SIDES)  # all sides, without `settings.on` and `settings.masks`
ENCODER_BATCH_BYTES, ENCODER_BATCH_ROWS = 1 << 23, 8192


@dataclass
class Partition:
    """Consecutive rows of a corpus. The local back end has one partition, and a cluster has many.

    Attributes:
        corpus: These rows only.
        settings: The settings of the run.
        start: The index of the first row in the whole corpus.
        features: Arrow or NumPy arrays with one entry per row, by name. `Backend.update_partitions` persists them.
        precomputed: `skeleton` and `embedding` columns to reuse. Null values are computed.
    """

    corpus: Corpus
    settings: Settings
    start: int = 0
    features: dict[str, Any] = field(default_factory=dict)
    precomputed: dict[str, Column] = field(default_factory=dict)

    @property
    def span(self) -> slice:
        """The range of these rows in the whole corpus."""
        return slice(self.start, self.start + len(self.corpus.sides))

    @property
    def rows(self) -> RowIndices:
        """The index of each row in the whole corpus."""
        return np.arange(self.span.start, self.span.stop)

    @cached_property
    def compared_sides(self) -> pa.Table:
        """The non-empty sides that `settings.on` selects, with `settings.masks` applied."""
        return select_compared_sides(self.corpus.sides, self.settings)

    @cached_property
    def text(self) -> pa.ChunkedArray:
        """One string per row: the sides that `settings.on` selects."""
        return get_compared_text(self.corpus.sides, self.settings.on)

    @cached_property
    def masked_text(self) -> pa.ChunkedArray:
        """`text` with `settings.masks` applied."""
        return apply_masks(self.text, self.settings.masks)

    def select_columns(self, names: Sequence[str]) -> pa.Table:
        """Return a table of the columns that `get_column` knows by these names."""
        return pa.table({name: self.get_column(name) for name in names})

    def get_column(self, name: str) -> Column:
        """Return a compared side, `text`, one of `SOURCE_COLUMNS`, or a feature. Nothing is copied."""
        if name in SIDES:
            sides = self.compared_sides
            return sides[name] if name in sides.column_names else make_empty_texts(len(sides))
        if name in SOURCE_COLUMNS:
            return self.corpus.sides[name.removeprefix("source_")]
        values = self.text if name == "text" else self.features[name]
        if isinstance(values, np.ndarray):
            is_valid = self.features["is_embedded"] if name == "embedding" else None
            return matrix_to_column(values, is_valid) if values.ndim == 2 else pa.array(values)
        return values

    def add_skeletons(self) -> None:
        """Set the feature `skeleton`."""
        from hf_dedup.text.skeleton import compute_skeletons  # slow import: the stemmer and the segmenter

        if (column := self.precomputed.get("skeleton")) is None:
            self.features["skeleton"] = compute_skeletons(self.text, self.settings)
            return
        is_missing, skeletons = pc.is_null(column).to_numpy(zero_copy_only=False), as_array(column)
        if is_missing.any():
            computed = as_array(compute_skeletons(self.text.filter(is_missing), self.settings))
            skeletons = pc.replace_with_mask(skeletons, pa.array(is_missing), computed)
        self.features["skeleton"] = skeletons

    def add_embeddings(self, rows: RowIndices, encoder: Encoder) -> None:
        """Fill the feature `embedding` for `rows`, which index this partition. `is_embedded` marks the filled rows."""
        if "embedding" not in self.features:
            self.features["embedding"] = allocate_matrix(len(self.corpus.sides), encoder.dimension)
            self.features["is_embedded"] = np.zeros(len(self.corpus.sides), bool)
        vectors, is_embedded = self.features["embedding"], self.features["is_embedded"]
        rows = np.sort(rows[~is_embedded[rows]])
        is_embedded[rows] = True
        if (column := self.precomputed.get("embedding")) is not None:
            is_known = pc.is_valid(column).to_numpy(zero_copy_only=False)[rows]
            for batch in _split_batches(rows[is_known]):
                vectors[batch] = column_to_matrix(take_values(column, batch))
            rows = rows[~is_known]
        if not len(rows):
            return
        sizes = get_byte_lengths(self.masked_text)
        with show_progress("Embedding", len(rows)) as advance:
            for span in split_by_size(sizes[rows], ENCODER_BATCH_BYTES):
                # Texts of similar length need the least padding.
                for batch in _split_batches(rows[span][np.argsort(sizes[rows[span]], kind="stable")]):
                    vectors[batch] = encoder.encode(take_values(self.masked_text, batch).to_pylist())
                    advance(len(batch))


def select_source_sides(table: pa.Table) -> pa.Table:
    """Return the `SOURCE_COLUMNS` of `table` as a table of sides."""
    return table.select(SOURCE_COLUMNS).rename_columns(SIDES)


def matrix_to_column(matrix: NDArray[Any], is_valid: BoolArray | None = None) -> pa.Array:
    """Return a fixed-size list column that shares the memory of `matrix`, with nulls where `is_valid` is false."""
    is_null = None if is_valid is None or is_valid.all() else pa.array(~is_valid)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1], mask=is_null)


def column_to_matrix(column: Column) -> NDArray[Any]:
    """Invert `matrix_to_column`, without a copy for a single chunk. The values of a null row are arbitrary."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    width = column.type.list_size
    values = column.values.slice(column.offset * width, len(column) * width)
    return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(len(column), width)


def _split_batches(rows: RowIndices) -> list[RowIndices]:
    return [rows[start : start + ENCODER_BATCH_ROWS] for start in range(0, len(rows), ENCODER_BATCH_ROWS)]
