"""Code shared by the text formats: merge parsed blocks into a table, and keep each record's bytes for the copy."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import concat_tables, spill_table
from hf_dedup.io.compression import CODECS
from hf_dedup.io.part import BrokenRecord, FileTable, Shard
from hf_dedup.io.text_encoding import encode_from_utf8
from hf_dedup.io.text_stream import Block, TextStream
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, IntArray

INVALID_BYTES = "has bytes that are invalid in its text encoding (the option `encoding` selects another)"

type RecordErrors = dict[int, str]  # the cause, by the record's index in its block


class ParsedBlock(NamedTuple):
    table: pa.Table
    records: list[pa.Array]
    line_numbers: list[pa.Array]
    broken_records: list[BrokenRecord]

    @classmethod
    def from_block(
        cls, block: Block, table: pa.Table, row_mask: BoolArray, record_starts: IntArray, errors: RecordErrors
    ) -> "ParsedBlock":
        """Pair `table` with the records in `row_mask`. Records in neither `row_mask` nor `errors` are blank."""
        records, line_numbers = block.get_records(), block.get_line_numbers(record_starts)
        broken_records = [
            BrokenRecord(int(line_numbers[index]), cause, records[index].as_py())
            for index, cause in sorted(errors.items())
        ]
        source = pa.table({"record": records, "line": line_numbers})
        source = spill_table(source if row_mask.all() else source.filter(row_mask))
        return cls(spill_table(table), source["record"].chunks, source["line"].chunks, broken_records)


@dataclass(frozen=True)
class RecordWriter:
    """Writes selected records between the original file's header and footer."""

    records: pa.ChunkedArray
    header: bytes
    encoding: str
    codec: str
    footer: bytes | None  # closes a JSON array, and replaces the comma after the last record

    def __call__(self, keep_mask: BoolArray, output_path: Path) -> None:
        footer = self.footer or b""
        if self.footer and keep_mask.any():
            keep_mask, last_row = keep_mask.copy(), int(np.flatnonzero(keep_mask)[-1])
            keep_mask[last_row] = False
            footer = self.records[last_row].as_py()[:-1].rstrip() + footer
        masks = np.split(keep_mask, np.cumsum([len(chunk) for chunk in self.records.chunks], dtype=np.int64))
        buffers = map_in_threads(lambda job: _join_records(*job), zip(self.records.chunks, masks, strict=False))
        with output_path.open("wb") as file, CODECS[self.codec].open_writer(file) as writer:
            for buffer in chain([self.header], buffers, [footer]):
                writer.write(encode_from_utf8(buffer, self.encoding))


def _join_records(records: pa.Array, keep_mask: BoolArray) -> pa.Buffer:
    kept_records = records.filter(keep_mask)
    return kept_records.buffers()[2][: kept_records.total_values_length]


def collect_blocks(stream: TextStream, blocks: Iterable[ParsedBlock], settings: Settings) -> list[ParsedBlock]:
    """Return `blocks` as a list. With `bad_lines="error"`, raise `DedupError` at the first broken record."""
    collected = []
    for block in blocks:
        if block.broken_records and settings.bad_lines == "error":
            broken = block.broken_records[0]
            raise DedupError(
                f"{stream.path}:{broken.line}: {broken.cause}. Fix the line, or skip such lines with "
                '--bad-lines set_aside (bad_lines="set_aside")'
            )
        collected.append(block)
    return collected


def merge_blocks(stream: TextStream, blocks: list[ParsedBlock], footer: bytes | None = None) -> FileTable:
    """Concatenate the `blocks` of `stream` into the file's table and shard."""
    table = concat_tables([block.table for block in blocks])
    records = pa.chunked_array([chunk for block in blocks for chunk in block.records], pa.large_binary())
    line_numbers = pa.chunked_array([chunk for block in blocks for chunk in block.line_numbers], pa.int64())
    broken_records = tuple(
        broken._replace(record=bytes(encode_from_utf8(broken.record, stream.encoding)))
        for block in blocks
        for broken in block.broken_records
    )
    writer = RecordWriter(records, stream.header, stream.encoding, stream.codec, footer)
    return table, Shard(stream.path, len(table), writer, line_numbers, broken_records)


def find_undecodable_records(block: Block) -> RecordErrors:
    """Find the records of `block` that are not valid UTF-8."""
    records = block.get_records()
    try:
        records.cast(pa.large_string())
    except pa.ArrowInvalid:
        return {
            index: INVALID_BYTES
            for index, record in enumerate(records.to_pylist())
            if record.decode(errors="ignore").encode() != record
        }
    return {}


def exclude_errors(row_mask: BoolArray, errors: RecordErrors) -> BoolArray:
    """Clear the records of `errors` in `row_mask`, in place, and return the mask."""
    row_mask[list(errors)] = False
    return row_mask
