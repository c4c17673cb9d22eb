"""Convert between Arrow and the batch formats of `Dataset.map`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import batch_to_table
from hf_dedup.layers.partition import column_to_matrix


def read_batch(batch: Any) -> pa.Table:
    """Return `batch` as a table. A `Dataset`'s lazy batch gives its own, so images and audio stay undecoded."""
    if type(batch).__name__ == "LazyBatch" and batch.keys_to_format == batch.data.keys():  # no column was accessed
        return batch.pa_table.select(list(batch.data))
    if isinstance(batch, Mapping) and any(isinstance(values, str) for values in batch.values()):
        raise DedupError("this function takes batches: call `map` with `batched=True`")
    return batch_to_table(batch)


def update_batch(batch: Any, columns: dict[str, pa.Array]) -> Any:
    """Return the value that makes `map` add or replace `columns`, in the format of `batch`."""
    if isinstance(batch, pa.Table):
        for name, column in columns.items():
            index = batch.schema.get_field_index(name)
            batch = batch.set_column(index, name, column) if index >= 0 else batch.append_column(name, column)
        return batch
    if hasattr(batch, "pa_table"):  # a `Dataset` accepts only lists
        return {name: _TypedList(column) for name, column in columns.items()}
    values = {name: _to_python(column) for name, column in columns.items()}
    return batch.assign(**values) if hasattr(batch, "assign") else values  # a data frame is replaced, not updated


class _TypedList(list[Any]):
    """The values of `column`. Arrow takes the column itself through `__arrow_array__`, so nulls keep their type."""

    def __init__(self, column: pa.Array) -> None:
        if pa.types.is_fixed_size_list(column.type):
            super().__init__(column)  # scalars, which are cheaper than lists of floats
        else:
            super().__init__([None] * len(column) if column.null_count == len(column) else column.to_pylist())
        self.column = column

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return self.column if type is None else self.column.cast(type)


def _to_python(column: pa.Array) -> list[Any]:
    if pa.types.is_fixed_size_list(column.type) and not column.null_count:
        return list(column_to_matrix(column))
    return list(column.to_pylist())
