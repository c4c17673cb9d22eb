"""Write scored rows as the Parquet splits that `load_dataset` reads, and read them back."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hf_dedup.io.values import JSON, to_values
from hf_dedup.run import Run
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import BoolArray

type Config = dict[str, Any]  # one entry of `configs` in a dataset card

CONFIG_DIRECTORIES = {"default": "data", "removed": "removed"}
SIGNATURE = "hf-dedup "  # prefix of the description of each config that hf-dedup writes
ROW_GROUP_BYTES = 16 << 20  # rows are copied one row group at a time, so this bounds memory
ROW_GROUP_ROWS = 1 << 17


def get_split_names(run: Run) -> list[str]:
    """Return a unique name for each part that is valid in `datasets` and on every file system."""
    names: list[str] = []
    for part in run.parts:
        name = re.sub(r"\W+", "_", part.name)[:40] or "train"
        while name.lower() in ("all", *map(str.lower, names)):  # `datasets` reserves "all"
            name += "_"
        names.append(name)
    return names


def get_kept_masks(run: Run) -> list[BoolArray]:
    """Return, for each part, a mask of the rows that were not dropped."""
    kept_mask = pc.not_equal(run.scores["verdict"], "drop").to_numpy()
    return list(np.split(kept_mask, run.offsets.starts[1:-1]))


def list_split_files(run: Run, config: str) -> Iterator[tuple[str, int, BoolArray]]:
    """Yield (relative path, part index, row mask) for each part in `config`, which is "default" or "removed"."""
    for part_index, (name, kept_mask) in enumerate(zip(get_split_names(run), get_kept_masks(run), strict=True)):
        mask = kept_mask if config == "default" else ~kept_mask
        yield f"{CONFIG_DIRECTORIES[config]}/{name}.parquet", part_index, mask


def build_config_entry(config: str, hashes: Mapping[str, str]) -> Config:
    """Return the card's entry for a config, given the SHA-256 of each of its files by relative path.

    The description includes a digest of the files, because `load_dataset` caches by the entry.
    """
    data_files = []
    for split, shard_paths in groupby(hashes, lambda path: Path(path).stem.partition("-")[0]):
        paths = list(shard_paths)
        data_files.append({"split": split, "path": paths[0] if len(paths) == 1 else paths})
    digest = hashlib.sha256("".join(hashes.values()).encode()).hexdigest()[:16]
    return {"config_name": config, "description": SIGNATURE + digest, "data_files": data_files}


def build_shared_schema(run: Run) -> pa.Schema:
    """Return one schema for all parts, as the splits of a config require. Conflicting column types become JSON."""
    schemas = [part.table.schema for part in run.parts]
    features_by_part = [_get_features(schema) for schema in schemas]
    fields, features = [], {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.names):
        part_indices = [index for index, schema in enumerate(schemas) if schema.get_field_index(name) >= 0]
        fields.append((name, _find_shared_type({schemas[index].field(name).type for index in part_indices})))
        first, *others = (features_by_part[index].get(name) for index in part_indices)
        if first and all(other == first for other in others):
            features[name] = first
    fields += [(run.column_names[field.name], field.type) for field in run.scores.schema]
    return pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})} if features else None)


def slice_row_groups(table: pa.Table) -> Iterator[slice]:
    """Yield consecutive slices of `table`, each of about `ROW_GROUP_BYTES` and at most `ROW_GROUP_ROWS` rows."""
    step = max(1, min(ROW_GROUP_ROWS, ROW_GROUP_BYTES * len(table) // max(table.nbytes, 1)))
    return (slice(start, start + step) for start in range(0, len(table), step))


def iter_row_groups(scored: pa.Table, mask: BoolArray, schema: pa.Schema) -> Iterator[pa.Table]:
    """Yield the rows of `scored` that `mask` selects, converted to `schema`, one row group at a time."""
    scored = scored.select([name for name in scored.column_names if schema.get_field_index(name) >= 0])

    def select_rows(span: slice) -> pa.Table:
        return _conform_to_schema(scored[span] if mask[span].all() else scored[span].filter(mask[span]), schema)

    # A background thread filters the next row group while the caller compresses this one.
    return map_in_threads(select_rows, (span for span in slice_row_groups(scored) if mask[span].any()), 1)


def write_parquet(tables: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
    """Write each of `tables` as a row group of one Parquet file."""
    path.parent.mkdir(exist_ok=True)
    # On text, dictionary encoding takes 50% longer and saves nothing; zstd is as fast as snappy and a third smaller.
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for table in tables:
            if len(table):  # `datasets` takes its batch size from the first row group
                writer.write_table(table)


def write_split(scored: pa.Table, mask: BoolArray, schema: pa.Schema, path: Path) -> str:
    """Write the rows of `scored` that `mask` selects to `path`, and return the file's SHA-256."""
    write_parquet(iter_row_groups(scored, mask, schema), schema, path)
    return compute_sha256(path)


def write_shards(tables: Iterable[pa.Table], schema: pa.Schema, path: Path, max_shard_bytes: int) -> list[Path]:
    """Write `tables` to `path`, or to numbered shards named as in `datasets` if they exceed `max_shard_bytes`.

    The size is that of the uncompressed Arrow data, and a table is never divided. Returns the paths that were written.
    """
    shard_index = shard_bytes = 0

    def assign_shard(table: pa.Table) -> int:
        nonlocal shard_index, shard_bytes
        if shard_bytes and shard_bytes + table.nbytes > max_shard_bytes:
            shard_index, shard_bytes = shard_index + 1, 0
        shard_bytes += table.nbytes
        return shard_index

    shards = []
    for index, shard_tables in groupby(tables, assign_shard):
        shards.append(path.with_stem(f"{path.stem}-{index:05}"))
        write_parquet(shard_tables, schema, shards[-1])
    if len(shards) == 1:
        return [shards[0].rename(path)]
    return [shard.rename(shard.with_stem(f"{shard.stem}-of-{len(shards):05}")) for shard in shards]


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file, which is also the hash that the Hub stores for it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_parquet(path: Path) -> pa.Table:
    """Read one Parquet file without importing `pyarrow.dataset`."""
    with pq.ParquetFile(path) as file:
        return file.read()


def read_part_rows(directory: Path, split: str, index_column: str) -> pa.Table:
    """Read the kept and removed rows of `split`, and merge them in the order of `index_column`."""
    tables = [
        pa.concat_tables(map(read_parquet, _list_shards(directory / name, split)))
        for name in CONFIG_DIRECTORIES.values()
    ]
    indices = [table[index_column].to_numpy() for table in tables]
    all_rows = pa.concat_tables(tables)
    if not np.array_equal(np.sort(np.concatenate(indices)), np.arange(len(all_rows))):
        raise LookupError(f"rows of the split {split} are missing")
    merged = [all_rows[:0]]
    for span in slice_row_groups(all_rows):
        bounds = (np.searchsorted(table_indices, [span.start, span.stop]) for table_indices in indices)
        rows = pa.concat_tables(table[start:end] for table, (start, end) in zip(tables, bounds, strict=True))
        merged.append(rows.take(pc.sort_indices(rows[index_column])))
    return pa.concat_tables(merged)


def _list_shards(directory: Path, split: str) -> list[Path]:
    """Return the numbered shards that a cluster wrote, or else the single file."""
    return sorted(directory.glob(f"{split}-*.parquet")) or [directory / f"{split}.parquet"]


def _get_features(schema: pa.Schema) -> dict[str, Any]:
    """Return the `datasets` features in the schema's metadata, such as image columns and class label names."""
    return json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}


def _find_shared_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()} or types
    if any("struct<>" in str(data_type) for data_type in types):  # Parquet cannot store an empty struct
        return JSON
    if len(types) == 1:
        return types.pop()
    if types <= {pa.string(), pa.large_string(), pa.string_view()}:
        return pa.large_string()
    if all(map(pa.types.is_signed_integer, types)):
        return pa.int64()
    return pa.float64() if all(map(pa.types.is_floating, types)) else JSON


def _conform_to_schema(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    existing_columns = dict(zip(rows.column_names, rows.columns, strict=True))
    columns = []
    for field in schema:
        column = existing_columns.get(field.name)
        if column is None or column.type == pa.null():
            column = pa.nulls(len(rows), field.type)
        elif field.type == JSON != column.type:
            texts = [None if value is None else msgspec.json.encode(value) for value in to_values(column)]
            column = pa.array(texts, pa.string()).cast(JSON)
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)
