"""Distributed reading: workers read the files, and the driver derives the parts and layouts from their schemas."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus, create_null_table, detect_part_layout, find_non_null_columns, mark_eval_parts
from hf_dedup.distributed.backend import RayBackend
from hf_dedup.distributed.collection import DistributedCollection, KeyedItems, list_node_resources
from hf_dedup.distributed.partitions import StoredPartition
from hf_dedup.distributed.remote import InputFile, UrlMirror
from hf_dedup.io import Part, read_parts
from hf_dedup.io.arrow_tables import concat_tables, estimate_row_count
from hf_dedup.io.part import BrokenRecord, FileTable, Shard
from hf_dedup.io.validation import validate_part
from hf_dedup.rows.sides import SIDES_SCHEMA
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import get_row_bytes, take_values
from hf_dedup.typing import BoolArray, IntArray

MIN_PARTITION_BYTES, MAX_PARTITION_BYTES = 16 << 10, 32 << 20
PARTITIONS_PER_CORE = 4

# For each chunk's key, (part index, first row) of each part that contains it. Two parts may name the same file.
type ChunkLocations = dict[int, list[tuple[int, int]]]


class ChunkMetadata(NamedTuple):
    """What the driver receives about a `Chunk`."""

    key: int
    source: Path | int
    row_count: int
    schema: pa.Schema
    non_null_columns: set[str]
    shard: Shard | None


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file, or of one in-memory part."""

    source: Path | int  # the file, or the index of the part
    table: pa.Table
    shard: Shard | None = None  # set on a file's first chunk; it holds no text

    def get_metadata(self, key: int) -> ChunkMetadata:
        """Return the metadata of this chunk, which has the key `key`."""
        table = self.table
        return ChunkMetadata(key, self.source, len(table), table.schema, find_non_null_columns(table), self.shard)


def read_corpus(data: object, mirror: UrlMirror, settings: Settings) -> RayBackend:
    """Read `data` into partitions on the cluster."""
    # `read_parts` runs twice on placeholders: to list the files, and then to group them into parts by their schemas.
    placeholders: dict[Path, FileTable] = {}
    data = mirror.replace_urls(data)
    parts = read_parts(
        data, settings, lambda path, _: placeholders.setdefault(path, (pa.table({}), _create_shard(path)))
    )
    files = {path: mirror.get_file(path) for path in placeholders}
    total_bytes = sum(file.size for file in files.values()) + sum(part.table.nbytes for part in parts)
    partition_count = PARTITIONS_PER_CORE * max(sum(list_node_resources("CPU")), 1)
    partition_bytes = int(np.clip(total_bytes // partition_count, MIN_PARTITION_BYTES, MAX_PARTITION_BYTES))

    file_items = DistributedCollection.from_items(enumerate(files.items()))
    chunks = file_items.flat_map(partial(_read_file_chunks, settings, partition_bytes))
    metadata = chunks.flat_map(lambda key, chunk: [(key, chunk.get_metadata(key))]).collect_items()
    for entry in metadata:
        if entry.shard:
            placeholders[entry.shard.path] = create_null_table(entry.schema, min(entry.shard.row_count, 1)), entry.shard
    if files:
        parts = read_parts(data, settings, lambda path, _: placeholders[path])

    def iter_memory_chunks() -> KeyedItems[Chunk]:
        for part_index, part in enumerate(parts):
            for chunk_index, table in enumerate(() if part.shards else _split_table(part.table, partition_bytes)):
                key, chunk = (len(files) + part_index) << 32 | chunk_index, Chunk(part_index, table)
                metadata.append(chunk.get_metadata(key))
                yield key, chunk

    chunks = chunks.concat_items(DistributedCollection.from_items(iter_memory_chunks()))
    parts = [replace(part, origin=mirror.get_origin(part.origin)) for part in parts]
    corpus, locations = _build_placeholder_corpus(parts, metadata, settings)
    empty_parts = [Part(part.name, create_null_table(part.table.schema, 0), part.origin) for part in corpus.parts]
    empty_corpus = replace(corpus, parts=empty_parts, sides=SIDES_SCHEMA.empty_table())
    partitions = chunks.flat_map(partial(_create_partitions, empty_corpus, locations))
    measurements = partitions.collect_results(partial(_measure_partition, settings))
    row_bytes = np.concatenate([np.empty(0, np.int64), *(sizes for sizes, _ in measurements)])
    side_names = [side for side in SIDES if any(side in names for _, names in measurements)]
    return RayBackend(corpus, settings, side_names, row_bytes, partitions, partition_bytes)


def _build_placeholder_corpus(
    parts: list[Part], metadata: list[ChunkMetadata], settings: Settings
) -> tuple[Corpus, ChunkLocations]:
    """Return a corpus of nulls with the real lengths and layouts, and the location of each chunk in it."""
    metadata_by_source = defaultdict(list)
    for entry in metadata:
        metadata_by_source[entry.source].append(entry)
    locations: ChunkLocations = {}
    row_count, null_parts, layouts = 0, [], []
    for part_index, part in enumerate(parts):
        entries = [entry for source in part.files or [part_index] for entry in metadata_by_source[source]]
        for entry in entries:
            locations.setdefault(entry.key, []).append((part_index, row_count))
            row_count += entry.row_count
        table = create_null_table(part.table.schema, sum(entry.row_count for entry in entries))
        null_parts.append(replace(part, table=table))
        non_null_columns = {name for entry in entries for name in entry.non_null_columns}
        layouts.append(detect_part_layout(null_parts[-1], settings, non_null_columns))
    is_eval_part = mark_eval_parts([part.name for part in parts], settings)
    return Corpus(null_parts, layouts, create_null_table(SIDES_SCHEMA, row_count), is_eval_part), locations


def _create_shard(path: Path, row_count: int = 0, broken_records: tuple[BrokenRecord, ...] = ()) -> Shard:
    """Return a shard without any text, for the driver."""
    broken_records = tuple(record._replace(record=b"") for record in broken_records)
    return Shard(path, row_count, _refuse_write, broken_records=broken_records)


def _refuse_write(mask: BoolArray, path: Path) -> None:
    raise RuntimeError(f"the driver has no records to write to {path}; a worker must copy them from the input file")


def _split_table(table: pa.Table, max_bytes: int) -> Iterator[pa.Table]:
    """Yield at least one table. Each is a copy, since pickling a slice would include the whole buffers."""
    step = estimate_row_count(max_bytes, len(table), table.nbytes)
    for start in range(0, max(len(table), 1), step):
        rows = np.arange(start, min(start + step, len(table)))
        yield pa.table([take_values(column, rows) for column in table.columns], schema=table.schema)


def _read_file_chunks(
    settings: Settings, max_bytes: int, file_index: int, item: tuple[Path, InputFile]
) -> KeyedItems[Chunk]:
    path, file = item
    with file.open_table(settings) as (table, shard):
        table = validate_part(Part(file.name, table, shards=(replace(shard, path=Path(file.name)),))).table
        for chunk_index, rows in enumerate(_split_table(table, max_bytes)):
            driver_shard = None if chunk_index else _create_shard(path, shard.row_count, shard.broken_records)
            yield file_index << 32 | chunk_index, Chunk(path, rows, driver_shard)


def _create_partitions(
    corpus: Corpus, locations: ChunkLocations, key: int, chunk: Chunk
) -> KeyedItems[StoredPartition]:
    """Yield a partition for each part that contains `chunk`, keyed by its first row."""
    for index, start in locations[key] if len(chunk.table) else ():
        part = corpus.parts[index]
        table = concat_tables([create_null_table(part.table.schema, 1), chunk.table])[1:]  # cast to the part's types
        rows = Corpus.from_layouts([replace(part, table=table)], [corpus.layouts[index]], [corpus.is_eval_part[index]])
        yield start, StoredPartition(rows, start)


def _measure_partition(settings: Settings, stored: StoredPartition) -> tuple[IntArray, list[str]]:
    """Return the size of each row, and the compared sides that have text."""
    sides = stored.to_partition(settings).compared_sides
    return get_row_bytes(stored.corpus.sides), sides.column_names if get_row_bytes(sides).any() else []
