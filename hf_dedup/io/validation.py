"""Checks that apply to every part, whatever its source: unique column names, supported types and the row limit."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import map_schema_types, replace_view_type, spill_table
from hf_dedup.io.limits import MAX_ROW_BYTES, ROW_TOO_LONG
from hf_dedup.io.part import Part


def validate_part(part: Part) -> Part:
    """Return `part` with supported column types. Raise `DedupError` for a repeated name or an oversized row."""
    table = part.table
    if repeated_names := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise DedupError(f"{part.origin or part.name} has two columns called {repeated_names[0]!r}; rename one")
    schema = map_schema_types(table.schema, _get_supported_type)
    if schema != table.schema:
        chunks = (spill_table(pa.table(batch).cast(schema)) for batch in table.to_batches())
        table = pa.concat_tables([schema.empty_table(), *chunks])
    _check_row_sizes(part, table, 0)
    return replace(part, table=table)


def _get_supported_type(data_type: pa.DataType) -> pa.DataType:
    """Return the nearest type that both `datasets` and Arrow's string functions accept."""
    if pa.types.is_dictionary(data_type):
        return _get_supported_type(data_type.value_type)
    if pa.types.is_map(data_type):
        return pa.list_(pa.struct({"key": data_type.key_type, "value": data_type.item_type}))
    return data_type.storage_type if isinstance(data_type, pa.UuidType) else replace_view_type(data_type)


def _check_row_sizes(part: Part, table: pa.Table, first_row: int) -> None:
    """Bisect `table` until each slice is within `MAX_ROW_BYTES` or is a single row."""
    if table.nbytes > MAX_ROW_BYTES:
        if len(table) == 1:
            raise DedupError(f"{part.get_location(first_row)}: {ROW_TOO_LONG}")
        middle = len(table) // 2
        _check_row_sizes(part, table[:middle], first_row)
        _check_row_sizes(part, table[middle:], first_row + middle)
