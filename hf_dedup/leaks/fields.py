"""Join all strings of a row into one text, and map a span of that text back to its field."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.io.json_columns import MIN_VECTORIZED_VALUES
from hf_dedup.io.json_rows import extract_fields
from hf_dedup.io.values import is_list_type, replace_lone_surrogates, to_values
from hf_dedup.rows import cells
from hf_dedup.rows.layouts import has_kind, is_string
from hf_dedup.rows.sides import TURN_SEPARATOR, iter_strings
from hf_dedup.text.arrays import as_array, from_buffers, to_buffers

JSON_VALUE = re.compile(rb'(?<=[:,\[])\s?"(?:[^"\\\n\x1e]|\\.)*+"(?=\s*[,\]}])')
# Padding by its length in bytes. The tokenizer ignores soft hyphens and zero-width spaces, so they split no word.
PADDING = {1: " ", 3: "\u200b", 4: "\xad\xad", 5: "\xad\u200b", 6: "\u200b\u200b"}
ESCAPE = re.compile(rb'\\(?:u[0-9a-fA-F]{4}|[nrt"\\])')


def join_row_strings(table: pa.Table) -> pa.Array:
    """Return each row's strings, joined by `TURN_SEPARATOR`."""
    scanned = table.select([number for number, name in enumerate(table.column_names) if _is_scanned_field(name)])
    chunks = [
        cells.join_columns(map(_join_column_strings, batch.columns), TURN_SEPARATOR, len(batch))
        for batch in scanned.to_batches()
    ]
    return (
        _unescape_json_strings(as_array(pa.chunked_array(chunks, cells.TEXT_TYPE)))
        if scanned.num_columns
        else cells.make_empty_texts(len(table))
    )


def find_span(record: dict[str, Any], start: int, end: int) -> tuple[str, int, int]:
    """Map the bytes [start:end] of a row's joined text to (field path, first character, end character).

    A span that crosses fields is mapped to the field that holds most of it.
    """
    best, offset = (0, "", 0, 0), 0
    for path, text in _iter_strings(
        {name: _sort_keys(value) for name, value in record.items() if _is_scanned_field(name)}
    ):
        data = replace_lone_surrogates(text).encode()
        first, last = max(start - offset, 0), min(end - offset, len(data))
        if last - first > best[0]:
            best = (
                last - first,
                path,
                len(data[:first].decode(errors="ignore")),
                len(data[:last].decode(errors="ignore")),
            )
        offset += len(data) + len(TURN_SEPARATOR)
    return best[1:]


def _unescape_json_strings(texts: pa.Array) -> pa.Array:
    """Decode the escapes of JSON within a string, such as a tool's arguments. Padding preserves every offset."""
    data, offsets = to_buffers(texts)
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    backslashes = np.flatnonzero(data == ord("\\"))
    if not len(backslashes):
        return texts
    data = data.copy()
    for row in np.unique(np.searchsorted(offsets, backslashes, "right") - 1):
        text = data[offsets[row] : offsets[row + 1]]
        text[:] = np.frombuffer(
            JSON_VALUE.sub(lambda value: ESCAPE.sub(_decode_escape, value[0]), text.tobytes()), np.uint8
        )
    return from_buffers(data, offsets)


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    character: bytes = json.loads(b'"%s"' % escape[0]).encode(errors="ignore")
    return character + PADDING[len(escape[0]) - len(character)].encode()


@lru_cache(maxsize=1 << 12)
def _is_scanned_field(name: str) -> bool:
    """Return False for media, roles and this package's own text columns. Any other field may hold a leak."""
    return not (has_kind(name, "media") or name in ("fingerprint", "skeleton", "role"))


def _iter_strings(value: Any) -> Iterator[tuple[str, str]]:
    return ((path, text) for path, text in iter_strings(value) if text)


def _sort_keys(value: Any) -> Any:
    """Sort nested keys, so that their order is the same whether Arrow holds them as a struct or as JSON."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value) if _is_scanned_field(key)}
    return [_sort_keys(item) for item in value] if isinstance(value, list | tuple) else value


def _join_column_strings(column: pa.Array) -> pa.Array:
    data_type = column.type
    if is_string(data_type):
        return cells.column_to_text(column)
    if pa.types.is_dictionary(data_type):
        return _join_column_strings(column.dictionary_decode())
    if (pa.types.is_struct(data_type) or len(column) >= MIN_VECTORIZED_VALUES) and (fields := extract_fields(column)):
        return cells.join_columns(
            (_join_column_strings(fields[name]) for name in sorted(fields) if _is_scanned_field(name)),
            TURN_SEPARATOR,
            len(column),
        )
    if is_list_type(data_type):
        return cells.join_items(_join_column_strings(column.flatten()), cells.get_item_offsets(column), TURN_SEPARATOR)
    if isinstance(data_type, pa.JsonType | pa.MapType):
        joined = (
            TURN_SEPARATOR.join(text for _, text in _iter_strings(_sort_keys(value))) for value in to_values(column)
        )
        return pa.array(map(replace_lone_surrogates, joined), cells.TEXT_TYPE)
    return cells.make_empty_texts(len(column))
