"""Parse a block of JSON records: by columns if all are valid objects, else record by record."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.io.json_columns import parse_columns
from hf_dedup.io.limits import MAX_DEPTH, MAX_FIELDS, ROW_TOO_DEEP
from hf_dedup.io.records import INVALID_BYTES, ParsedBlock, exclude_errors
from hf_dedup.io.text_stream import Block
from hf_dedup.io.values import parse_json_value, to_table
from hf_dedup.kernels.records import NEWLINE, scan_json_structure
from hf_dedup.text.arrays import from_buffers, to_buffers

MAX_EXTRACTED_FIELDS = 32


def parse_json_block(block: Block, *, is_array: bool, has_string_rows: bool, stop_at_error: bool) -> ParsedBlock:
    """Parse the records of `block`.

    Args:
        block: The records.
        is_array: Each record is an array element that ends in a comma or in the closing bracket.
        has_string_rows: The records are strings, not objects.
        stop_at_error: Do not parse the records after the first broken one.
    """
    data = block.data
    if is_array:
        data = data.copy()
        data[block.offsets[1:] - 1] = NEWLINE
        data.flags.writeable = False
    record_starts, depths, are_objects = scan_json_structure(data, block.offsets)
    row_mask = record_starts >= 0
    errors = dict.fromkeys(np.flatnonzero(depths > MAX_DEPTH).tolist(), ROW_TOO_DEEP)
    if are_objects and row_mask.any() and not has_string_rows and not errors:
        with suppress(ValueError):  # the loop below finds the invalid record, and accepts NaN and the like
            if columns := parse_columns(from_buffers(data, np.append(record_starts[row_mask], len(data))), MAX_FIELDS):
                return ParsedBlock.from_block(block, pa.table(columns), row_mask, record_starts, {})
    text, offsets = data.tobytes(), block.offsets.tolist()
    rows = []
    for index in np.flatnonzero(exclude_errors(row_mask, errors)).tolist():
        try:
            rows.append(_parse_row(text[offsets[index] : offsets[index + 1]], has_string_rows))
        except UnicodeDecodeError:
            errors[index] = INVALID_BYTES
        except ValueError as error:
            errors[index] = str(error)
        if stop_at_error and index in errors:
            break
    return ParsedBlock.from_block(block, to_table(rows), exclude_errors(row_mask, errors), record_starts, errors)


def _parse_row(record: bytes, is_string: bool) -> dict[str, Any]:
    try:
        value = parse_json_value(record)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON ({error.msg.removesuffix(' at')}, at column {error.colno})") from None
    if isinstance(value, str if is_string else dict):
        return value if isinstance(value, dict) else {"text": value}
    raise ValueError(f"a row must be a JSON {'string, like the first' if is_string else 'object'}, got {value!r:.40}")


def extract_fields(objects: pa.Array) -> dict[str, pa.Array]:
    """Return the values of each key of `objects`, a struct or JSON array.

    The result is empty if some value is not an object, or if JSON objects have over `MAX_EXTRACTED_FIELDS` keys.
    """
    if not isinstance(objects.type, pa.JsonType):
        return dict(zip(objects.type.names, objects.flatten(), strict=True)) if pa.types.is_struct(objects.type) else {}
    record_starts, depths, are_objects = scan_json_structure(*to_buffers(objects.storage))
    if len(objects) and are_objects and (record_starts >= 0).all() and (depths <= MAX_DEPTH).all():
        with suppress(ValueError):
            return parse_columns(objects.storage, MAX_EXTRACTED_FIELDS) or {}
    return {}
