"""Spill Arrow tables to memory-mapped files, and concatenate tables whose schemas differ."""

import os
import tempfile
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io import limits
from hf_dedup.io.values import JSON, check_field_count, create_empty_rows, to_json, to_values
from hf_dedup.typing import BoolArray, Vectors


def estimate_row_count(target_bytes: int, row_count: int, total_bytes: int) -> int:
    """Estimate how many rows fill `target_bytes`, if `row_count` rows fill `total_bytes`. The result is at least 1."""
    return max(1, target_bytes * row_count // max(1, total_bytes))


def map_schema_types(schema: pa.Schema, convert_type: Callable[[pa.DataType], pa.DataType]) -> pa.Schema:
    """Return `schema` with `convert_type` applied to its types at every depth."""

    def convert_field(field: pa.Field) -> pa.Field:
        data_type = convert_type(field.type)
        if pa.types.is_struct(data_type):
            data_type = pa.struct(map(convert_field, data_type))
        elif pa.types.is_list(data_type):
            data_type = pa.list_(convert_field(data_type.value_field))
        elif pa.types.is_large_list(data_type):
            data_type = pa.large_list(convert_field(data_type.value_field))
        return field.with_type(data_type)

    return pa.schema(map(convert_field, schema), schema.metadata)


def replace_view_type(data_type: pa.DataType) -> pa.DataType:
    """Replace the view types that Polars writes, which Arrow can neither filter nor search."""
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(data_type, data_type)


def spill_table(table: pa.Table) -> pa.Table:
    """Return `table`, moved to a memory-mapped temporary file if Arrow has allocated `HEAP_BYTES` or more."""
    if pa.total_allocated_bytes() < limits.HEAP_BYTES or os.name == "nt":  # Windows cannot delete a mapped file
        return table
    try:
        with tempfile.NamedTemporaryFile(prefix="hf-dedup-") as file:
            with pa.OSFile(file.name, "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            with pa.memory_map(file.name) as mapped_file:
                return pa.ipc.open_stream(mapped_file).read_all()
    except OSError as error:
        raise _create_disk_error(error) from None


def drop_table_rows(table: pa.Table, drop_mask: BoolArray) -> pa.Table:
    """Remove the rows in `drop_mask` chunk by chunk; `Table.filter` would copy a whole spilled table to the heap."""
    chunks, start = [table.schema.empty_table()], 0
    for batch in table.to_batches():
        chunk, chunk_mask = pa.table(batch), drop_mask[start : start + len(batch)]
        chunks.append(spill_table(chunk.filter(~chunk_mask)) if chunk_mask.any() else chunk)
        start += len(batch)
    return pa.concat_tables(chunks)


def allocate_matrix(row_count: int, width: int) -> Vectors:
    """Allocate a float32 matrix of zeros, in a memory-mapped temporary file if it exceeds `HEAP_BYTES`."""
    byte_count = 4 * row_count * width
    if byte_count <= limits.HEAP_BYTES or os.name == "nt":
        return np.zeros((row_count, width), np.float32)
    try:
        with tempfile.TemporaryFile(prefix="hf-dedup-") as file:
            # Write the zeros: on a full disk, filling a sparse file through a mapping kills the process.
            file.writelines(repeat(bytes(limits.BLOCK_BYTES), byte_count // limits.BLOCK_BYTES + 1))
            file.flush()
            return np.asarray(np.memmap(file, np.float32, "r+", shape=(row_count, width)))
    except OSError as error:
        raise _create_disk_error(error) from None


def _create_disk_error(error: OSError) -> DedupError:
    return DedupError(f"cannot write temporary files in {tempfile.gettempdir()} ({error}); set TMPDIR")


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate `tables`. A missing column is null, and differing types are widened, to JSON if necessary."""
    tables = [table for table in tables if len(table)] or tables[:1]
    if not tables:
        return pa.table({})
    if tables[0].num_columns and all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    names = dict.fromkeys(name for table in tables for name in table.column_names)
    if any(table.num_columns < len(names) for table in tables):
        check_field_count(names)
    if not names:
        return create_empty_rows(sum(map(len, tables)))
    columns_by_table = [dict(zip(table.column_names, table.columns, strict=True)) for table in tables]
    columns = {
        name: _concat_chunks(
            [
                chunk
                for table, table_columns in zip(tables, columns_by_table, strict=True)
                for chunk in (table_columns[name].chunks if name in table_columns else [pa.nulls(len(table))])
            ]
        )
        for name in names
    }
    return pa.table(columns, metadata=tables[0].schema.metadata)


def _concat_chunks(chunks: list[pa.Array]) -> pa.ChunkedArray:
    try:
        return _widen_chunks(chunks, _find_common_type([chunk.type for chunk in chunks]))
    except pa.ArrowInvalid:  # the wider type would round an integer
        return _widen_chunks(chunks, JSON)


def _widen_chunks(chunks: list[pa.Array], data_type: pa.DataType) -> pa.ChunkedArray:
    widened = [
        chunk if chunk.type == data_type else spill_table(pa.table({"": _widen_array(chunk, data_type)}))[0].chunk(0)
        for chunk in chunks
    ]
    return pa.chunked_array(widened, data_type)


def _find_common_type(data_types: list[pa.DataType]) -> pa.DataType:
    types = [data_type for data_type in dict.fromkeys(data_types) if data_type != pa.null()] or [pa.null()]
    if len(types) == 1:
        return types[0]
    if all(map(pa.types.is_list, types)):
        return pa.list_(_find_common_type([list_type.value_type for list_type in types]))
    if all(map(pa.types.is_struct, types)):
        if len({frozenset(struct.names) for struct in types}) > 1:
            return JSON
        return pa.struct({name: _find_common_type([struct[name].type for struct in types]) for name in types[0].names})
    schemas = [pa.schema({"": data_type}) for data_type in types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return JSON


def _widen_array(array: pa.Array, data_type: pa.DataType) -> pa.Array:
    if array.type == data_type:
        return array
    if array.type == pa.null():
        return pa.nulls(len(array), data_type)
    if data_type == JSON:
        return to_json(to_values(array))
    if pa.types.is_list(data_type) and pa.types.is_list(array.type):
        array = pa.concat_arrays([array])  # `from_arrays` rejects a mask with the offsets of a slice
        items = _widen_array(array.values, data_type.value_type)
        return pa.ListArray.from_arrays(array.offsets, items, mask=array.is_null())
    if pa.types.is_struct(data_type):
        fields = [_widen_array(array.field(field.name), field.type) for field in data_type]
        return pa.StructArray.from_arrays(fields, fields=list(data_type), mask=array.is_null())
    return array.cast(data_type)
