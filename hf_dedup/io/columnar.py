"""Read Parquet and Arrow files, and write their kept rows with the same schema."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.io.arrow_tables import estimate_row_count, map_schema_types, replace_view_type, spill_table
from hf_dedup.io.limits import BLOCK_BYTES
from hf_dedup.io.part import FileTable, Shard
from hf_dedup.typing import BoolArray

MAX_BATCH_ROWS = 1 << 16
ROW_GROUP_BYTES = 32 << 20


def read_parquet(path: Path) -> FileTable:
    """Read a Parquet file. Its copy uses the compression codec of its first column."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False, buffer_size=BLOCK_BYTES) as file:
        row_groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        total_bytes = sum(row_group.total_byte_size for row_group in row_groups)
        batch_size = min(estimate_row_count(BLOCK_BYTES, file.metadata.num_rows, total_bytes), MAX_BATCH_ROWS)
        blocks = [spill_table(pa.table(batch)) for batch in file.iter_batches(batch_size)]
        table = pa.concat_tables(blocks) if blocks else file.schema_arrow.empty_table()
    codec = row_groups[0].column(0).compression if row_groups and table.num_columns else "SNAPPY"
    open_writer = partial(pq.ParquetWriter, compression="NONE" if codec == "UNCOMPRESSED" else codec)
    return table, _create_shard(path, table, open_writer)


def read_arrow(path: Path) -> FileTable:
    """Read the Arrow file format (Feather), or the stream format that `datasets` writes."""
    with pa.memory_map(str(path)) as mapped_file:
        is_file_format = mapped_file.read_at(6, 0) == b"ARROW1"
        table = (pa.ipc.open_file if is_file_format else pa.ipc.open_stream)(mapped_file).read_all()
    return table, _create_shard(path, table, pa.ipc.new_file if is_file_format else pa.ipc.new_stream)


def _create_shard(path: Path, table: pa.Table, open_writer: Callable[..., Any]) -> Shard:
    table.validate(full=True)  # the kernels trust offsets and UTF-8, which neither format's reader checks
    return Shard(path, len(table), partial(_write_rows, table, open_writer))


def _write_rows(table: pa.Table, open_writer: Callable[..., Any], keep_mask: BoolArray, output_path: Path) -> None:
    group_size = estimate_row_count(ROW_GROUP_BYTES, len(table), table.nbytes)
    filterable_schema = map_schema_types(table.schema, replace_view_type)
    with open_writer(str(output_path), table.schema) as writer:
        for start in range(0, len(table), group_size):
            rows = table.slice(start, group_size).cast(filterable_schema)
            writer.write_table(rows.filter(keep_mask[start : start + group_size]).cast(table.schema))
