"""Convert between Arrow tables and the objects of `datasets`, pandas and plain Python."""

import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import concat_tables, estimate_row_count, spill_table
from hf_dedup.io.limits import BLOCK_BYTES, ROW_TOO_DEEP
from hf_dedup.io.values import to_array, to_table, to_values

if TYPE_CHECKING:
    from datasets import Dataset

STREAM_BATCH_ROWS = 10_000
SCALAR_TYPES = {str, int, float, bool, bytes, type(None)}


def to_dataset(table: pa.Table) -> "Dataset":
    """Wrap `table` in a `Dataset` with the features in its schema, without copying or hashing it."""
    from datasets import Dataset

    return Dataset(table, fingerprint=uuid.uuid4().hex[:16])


def to_records(table: pa.Table) -> list[dict[str, Any]]:
    """Convert `table` to one dict for each row, with JSON columns decoded."""
    columns = {name: to_values(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    return [{name: values[row] for name, values in columns.items()} for row in range(len(table))]


def batch_to_table(batch: Any) -> pa.Table:
    """Convert a data frame, or a batch in any format of `Dataset.map`, to a table."""
    if isinstance(batch, Mapping):
        # A lazy batch decodes a column on first access. Until then, the column's Arrow form is still valid.
        lazy_batch: Any = batch
        undecoded = getattr(batch, "keys_to_format", ())
        return pa.table(
            {
                name: lazy_batch.pa_table[name] if name in undecoded else to_array(_to_python(batch[name]))
                for name in batch
            }
        )
    if hasattr(batch, "iloc"):
        names = [str(name) for name in batch.columns]
        return pa.table([_series_to_array(series) for _, series in batch.items()], names)
    return batch if isinstance(batch, pa.Table) else pa.table(batch)


def _series_to_array(series: Any) -> pa.Array:
    if series.dtype == object:
        return to_array(_to_python(series.where(series.notna(), None).tolist()))
    return pa.array(series)


def _to_python(value: Any) -> Any:
    """Convert arrays and tensors to lists, and a decoded image to its stored form, at any depth."""
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, dict):
        return {key: _to_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_python(item) for item in value]
    if hasattr(value, "tolist"):
        return _to_python(value.tolist())
    from datasets.features.features import cast_to_python_objects

    return cast_to_python_objects(value)


def read_in_memory(data: Any) -> pa.Table:
    """Convert a `Dataset`, an `IterableDataset`, a data frame, an Arrow table, texts or dicts to a table.

    >>> read_in_memory(["Good soup."]).to_pydict()
    {'text': ['Good soup.']}
    """
    if hasattr(data, "with_format"):
        if hasattr(data, "num_rows"):
            return _read_dataset(data)
        return concat_tables([spill_table(batch) for batch in data.with_format("arrow").iter(STREAM_BATCH_ROWS)])
    if hasattr(data, "columns"):
        return batch_to_table(data)
    if hasattr(data, "iloc"):
        data = data.to_numpy(object, na_value=None)
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise DedupError(f"cannot read rows from a {type(data).__name__}; pass a Dataset, a path, a Hub id or a list")
    rows = list(data)
    if all(isinstance(row, str | None) for row in rows):
        return pa.table({"text": to_array([row and str(row) for row in rows]).cast(pa.string())})
    if invalid_rows := [row for row in rows if not isinstance(row, dict)]:
        raise DedupError(f"a list must hold only texts, only dicts or only paths, got {invalid_rows[0]!r:.60}")
    try:
        return to_table(_to_python(rows))
    except RecursionError:
        raise DedupError(f"a row is {ROW_TOO_DEEP}") from None


def _read_dataset(dataset: "Dataset") -> pa.Table:
    """Read in batches, which apply a `select`, `filter` or `shuffle` but then have one chunk for each row."""
    schema = dataset.data.schema.with_metadata(dataset.features.arrow_schema.metadata)
    batch_size = min(estimate_row_count(BLOCK_BYTES, dataset.data.num_rows, dataset.data.nbytes), STREAM_BATCH_ROWS)
    record_batches = []
    for batch in dataset.with_format("arrow").iter(batch_size):
        # Two chunks are slices on either side of a chunk boundary, and need no copy.
        is_fragmented = batch.num_columns and batch.column(0).num_chunks > 2
        record_batches += (spill_table(batch.combine_chunks()) if is_fragmented else batch).to_batches()
    return pa.Table.from_batches(record_batches, schema)
