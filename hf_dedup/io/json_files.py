"""Read JSON Lines, a JSON array, an object that wraps an array, or pretty-printed objects one after another."""

import json
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.json_rows import parse_json_block
from hf_dedup.io.part import FileTable
from hf_dedup.io.records import collect_blocks, merge_blocks
from hf_dedup.io.text_stream import Block, TextStream
from hf_dedup.io.values import to_values
from hf_dedup.kernels.records import CLOSE_LIST, COMMA, find_json_record_ends
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.typing import ByteArray, IntArray

ARRAY_START = re.compile(rb"\s*\[")
STRING_START = re.compile(rb'\s*"')
PRETTY_PRINTED_START = re.compile(rb"\s*\{[ \t]*[\r\n]")
ROWS_MEMBER_START = re.compile(rb'\s*"(?!(?:messages|conversations?|tools)")[^"]*"\s*:\s*\[(?=\s*\{)')


def read_json(stream: TextStream, settings: Settings, *, allow_wrapper: bool = False) -> FileTable:
    """Read any of the JSON forms, chosen by content because suffixes are often wrong.

    With `allow_wrapper`, the file may be one object that holds the list of rows.
    """
    if array_start := ARRAY_START.match(stream.buffer):
        rows_offset = array_start.end()
    else:
        rows_offset = _find_wrapped_rows(stream) if allow_wrapper else 0
    stream.skip_header(rows_offset)
    parse_block = partial(
        parse_json_block,
        is_array=bool(rows_offset),
        has_string_rows=bool(STRING_START.match(stream.buffer)),
        stop_at_error=settings.bad_lines == "error",
    )
    if rows_offset:
        footers: list[bytes] = []
        blocks = collect_blocks(stream, map_in_threads(parse_block, _iter_array_blocks(stream, footers)), settings)
        return merge_blocks(stream, blocks, footers[0])
    is_pretty_printed = PRETTY_PRINTED_START.match(stream.buffer)
    find_record_ends = partial(find_json_record_ends, separator=ord(stream.newline)) if is_pretty_printed else None
    blocks = collect_blocks(stream, map_in_threads(parse_block, stream.iter_blocks(find_record_ends)), settings)
    table, shard = merge_blocks(stream, blocks)
    if allow_wrapper and len(table) == 1:
        _reject_column_orientation(stream, table)
    return table, shard


def _find_wrapped_rows(stream: TextStream) -> int:
    """Return the offset of the first row in a file such as `{"version": 1, "data": [...]}`, or 0."""
    data = np.frombuffer(stream.buffer, np.uint8)
    first_member = stream.buffer.find(b"{") + 1
    member_ends = first_member + find_json_record_ends(data[first_member:], COMMA)
    if len(member_ends) and data[member_ends[-1] - 1] != COMMA and stream.buffer[member_ends[-1] :].strip():
        return 0  # more objects follow, so each object is a row
    matches = (ROWS_MEMBER_START.match(stream.buffer, start) for start in [first_member, *member_ends.tolist()])
    return next((match.end() for match in matches if match), 0)


def _iter_array_blocks(stream: TextStream, footers: list[bytes]) -> Iterator[Block]:
    """Yield the elements of an array in blocks. Then append the bytes after its last element to `footers`."""
    record_ends: IntArray = np.empty(0, np.int64)

    def find_record_ends(data: ByteArray) -> IntArray:
        nonlocal record_ends
        record_ends = find_json_record_ends(data, COMMA)
        return record_ends

    for block in stream.iter_blocks(find_record_ends):
        if not len(record_ends) or block.data[-1] not in (COMMA, CLOSE_LIST):
            line = block.get_line_numbers(block.offsets[-2:-1] + 2)[0]
            raise DedupError(
                f"{stream.path}:{line}: quotes or brackets are unbalanced from here, or the file is truncated"
            )
        yield block
        if block.data[-1] == CLOSE_LIST:
            last_record = block.data[block.offsets[-2] : -1].tobytes()
            footers.append(last_record[len(last_record.rstrip()) :] + b"]" + stream.read_remainder())
            return _check_wrapper(stream, footers[0])
    raise DedupError(f"{stream.path}:{stream.line_number}: the file is truncated before the ] that ends its rows")


def _check_wrapper(stream: TextStream, footer: bytes) -> None:
    """Check that the file without its rows is valid JSON and holds no other rows."""
    try:
        wrapper = json.loads(stream.header + footer)
    except (ValueError, RecursionError):
        raise DedupError(
            f"{stream.path}:{stream.line_number}: more follows the list of rows; save one list, or one object per line"
        ) from None
    for key, value in wrapper.items() if isinstance(wrapper, dict) else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            raise DedupError(f"{stream.path} holds another list of objects under {key!r}; save each in its own file")


def _reject_column_orientation(stream: TextStream, table: pa.Table) -> None:
    """Reject pandas' default form, `{column: {row: value}}`, and its relatives, which would parse as a single row."""
    values = [to_values(column)[0] for column in table.columns]
    are_lists = all(isinstance(value, list) and not (value and isinstance(value[0], dict)) for value in values)
    if are_lists or all(isinstance(value, dict) for value in values) or {"columns", "data"} <= set(table.column_names):
        raise DedupError(
            f'{stream.path} is one object keyed by column or by id; save a list of rows (pandas: orient="records")'
        )
