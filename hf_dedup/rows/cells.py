"""Convert field values to text: whole columns in Arrow, and irregular values in Python with the same result."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.values import is_list_type, to_array, to_values
from hf_dedup.rows.layouts import is_string
from hf_dedup.typing import BoolArray, IntArray

TEXT_TYPE = pa.large_string()
MAX_JSON_DEPTH = 64  # the readers' nesting limit does not cover JSON inside a string; deeper JSON stays text


def make_empty_texts(row_count: int) -> pa.Array:
    """Return `row_count` empty strings. The zeroed offsets use no physical memory."""
    return pa.Array.from_buffers(
        TEXT_TYPE, row_count, [None, pa.py_buffer(np.zeros(row_count + 1, np.int64)), pa.py_buffer(b"")]
    )


def is_all_empty(texts: pa.Array) -> bool:
    if not len(texts):
        return True
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    return bool(offsets[0] == offsets[-1])


def join_columns(columns: Iterable[pa.Array], separator: str, row_count: int) -> pa.Array:
    """Join the non-empty values of `columns` row by row. A single non-empty column is returned without a copy."""
    joined = None
    for column in columns:
        if is_all_empty(column):
            continue
        if joined is not None:
            has_both = pc.and_(is_non_empty(joined), is_non_empty(column))
            separators = pc.if_else(has_both, pa.scalar(separator, TEXT_TYPE), pa.scalar("", TEXT_TYPE))
            column = pc.binary_join_element_wise(joined, column, separators)
        joined = column
    return make_empty_texts(row_count) if joined is None else joined


def join_items(items: pa.Array, offsets: IntArray, separator: str, mask: Any = True) -> pa.Array:
    """Join each row's non-empty items for which `mask` is true. Row i has items[offsets[i]:offsets[i + 1]]."""
    keep = is_non_empty(items).to_numpy(zero_copy_only=False) & mask
    kept_before = np.concatenate([[0], np.cumsum(keep)])[offsets]
    if not kept_before[-1]:
        return make_empty_texts(len(offsets) - 1)
    if (np.diff(kept_before) == 1).all():
        return items.filter(keep)
    return pc.binary_join(
        pa.LargeListArray.from_arrays(kept_before, items.filter(keep)), pa.scalar(separator, TEXT_TYPE)
    )


def get_item_offsets(lists: pa.Array) -> IntArray:
    """Return the offset of each row's items in `lists.flatten()`, followed by the item count."""
    return np.concatenate([[0], np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64)])


def add_prefix(prefix: str, texts: pa.Array) -> pa.Array:
    """Prepend `prefix` to each non-empty text."""
    if is_all_empty(texts):
        return texts
    empty = pa.scalar("", TEXT_TYPE)
    return pc.binary_join_element_wise(
        pc.if_else(is_non_empty(texts), pa.scalar(prefix, TEXT_TYPE), empty), texts, empty
    )


def is_non_empty(texts: pa.Array) -> pa.Array:
    return pc.greater(pc.binary_length(texts), 0)


def clear_texts(texts: pa.Array, mask: Any) -> pa.Array:
    """Replace the texts for which `mask` is true with empty strings."""
    return pc.if_else(mask, pa.scalar("", TEXT_TYPE), texts)


def match_pattern(texts: pa.Array, pattern: str) -> BoolArray:
    """Return which texts contain a match of the RE2 `pattern`."""
    return np.array(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False), bool)


def get_field(batch: pa.RecordBatch, path: str) -> pa.Array:
    """Return the column or nested field at the dotted `path`, or nulls if `batch` lacks it."""
    if batch.schema.get_field_index(path) >= 0:
        return batch[path]
    parent_path, _, key = path.rpartition(".")
    parent = get_field(batch, parent_path) if parent_path else pa.nulls(len(batch))
    if pa.types.is_struct(parent.type) and key in parent.type.names:
        return pc.struct_field(parent, [key])
    if isinstance(parent.type, pa.JsonType):
        return to_array([value.get(key) if isinstance(value, dict) else None for value in to_values(parent)])
    return pa.nulls(len(batch))


def column_to_text(column: pa.Array) -> pa.Array:
    """Apply `value_to_text` to a whole column."""
    data_type = column.type
    if column.null_count == len(column):
        return make_empty_texts(len(column))
    if pa.types.is_dictionary(data_type):
        return column_to_text(column.dictionary_decode())
    if pa.types.is_struct(data_type):
        names = sorted(field.name for field in data_type)
        return join_columns(
            (add_prefix(f"{name}: ", column_to_text(pc.struct_field(column, [name]))) for name in names),
            "\n",
            len(column),
        )
    if is_list_type(data_type):
        return join_items(column_to_text(column.flatten()), get_item_offsets(column), "\n")
    if pa.types.is_floating(data_type):
        column = column.cast(pa.float64())  # the precision of a Python float
    elif not (is_string(data_type) or pa.types.is_integer(data_type) or pa.types.is_boolean(data_type)):
        return pa.array(map(value_to_text, to_values(column)), TEXT_TYPE)
    texts = column.cast(TEXT_TYPE)
    return texts.fill_null("") if texts.null_count else texts


def value_to_text(value: Any) -> str:
    """Format a value as text: a list with one item per line, a mapping as `key: value` lines. Nulls are omitted."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool() | float():
            return str(pa.scalar(value).cast(TEXT_TYPE))
        case bytes():
            return hash_media([value])
        case dict():
            lines = ((key, value_to_text(value[key])) for key in sorted(value))
            return "\n".join(f"{key}: {text}" for key, text in lines if text)
        case list() | tuple():
            return "\n".join(filter(None, map(value_to_text, value)))
    return str(value)


def decode_json_string(value: Any) -> Any:
    """Decode a string that holds a JSON list or object, as in CSV files and tool calls. Return other values as is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            decoded = msgspec.json.decode(value)
            if value.count("[") + value.count("{") <= MAX_JSON_DEPTH or _is_within_depth(decoded, MAX_JSON_DEPTH):
                return decoded
    return value


def _is_within_depth(value: Any, depth: int) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth >= 0 and all(_is_within_depth(item, depth - 1) for item in items)


def to_canonical_json(value: Any) -> str:
    """Serialize `value` independently of key order, and of the nulls and widened integers that Arrow introduces."""
    return _encode_json(_canonicalize(value))


_encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, sort_keys=True, default=value_to_text).encode


def _canonicalize(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if type(item) is str else _canonicalize(item) for key, item in value.items() if item is not None
        }
    if isinstance(value, list):
        return [_canonicalize(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def hash_media(files: Sequence[Any]) -> str:
    """Hash the bytes of each image, audio or video file, or its path or URL if it has no bytes."""
    hashes = []
    for file in files:
        if isinstance(file, dict):
            file = file.get("bytes") or file.get("path") or file.get("url") or value_to_text(file)
        if isinstance(file, list):
            hashes.append(hash_media(file))
        elif data := file if isinstance(file, bytes) else value_to_text(file).encode():
            hashes.append(hashlib.sha256(data).hexdigest()[:32])
    return " ".join(filter(None, hashes))
