"""Convert Python values to Arrow and back without loss. Values that no single Arrow type can hold become JSON."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.io.limits import MAX_FIELDS

JSON = pa.json_()  # the `Json` feature of `datasets`
MAX_TYPED_DEPTH = 16  # deeper values stay JSON, because Arrow files and Parquet reject very deep types
INTEGER_TYPES = (pa.int64(), pa.uint64(), pa.decimal128(38))
LONE_SURROGATE = re.compile("[\ud800-\udfff]")

_JSON_ENCODER = msgspec.json.Encoder(enc_hook=str)


def to_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Convert `rows` to a table with one column for each key of any row.

    >>> to_table([{"text": "a"}, {"label": 1}]).to_pydict()
    {'text': ['a', None], 'label': [None, 1]}
    """
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_field_count(keys)
    if not keys:
        return create_empty_rows(len(rows))
    return pa.table({replace_lone_surrogates(str(key)): to_array([row.get(key) for row in rows]) for key in keys})


def create_empty_rows(row_count: int) -> pa.Table:
    """Create a table with `row_count` rows and no columns."""
    return pa.table({"": pa.nulls(row_count)}).select([])


def check_field_count(names: Collection[str]) -> None:
    """Raise `DedupError` if there are more than `MAX_FIELDS` names."""
    if len(names) > MAX_FIELDS:
        raise DedupError(
            f"the rows have more different keys than the limit of {MAX_FIELDS}, such as {list(names)[-1]!r:.80}; "
            "move keys that vary by row into one field"
        )


def to_array(values: Sequence[Any], depth: int = 1) -> pa.Array:
    """Convert `values`, nested at `depth`, to one column. Mixed types and objects with differing keys become JSON."""
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return _to_string_array(values)
    if types & {dict, list} or (len(types) > 1 and types != {int, float}):
        nested = _to_nested_array(values, types, depth) if depth < MAX_TYPED_DEPTH else None
        return to_json(values) if nested is None else nested
    for data_type in INTEGER_TYPES if types == {int} else [None]:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, data_type)
    return to_json(values)


def _to_nested_array(values: Sequence[Any], types: set[type], depth: int) -> pa.Array | None:
    null_mask = pa.array([value is None for value in values])
    non_null = [value for value in values if value is not None]
    if types == {list}:
        offsets = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        items = to_array(list(chain.from_iterable(non_null)), depth + 1)
        return pa.ListArray.from_arrays(offsets, items, mask=null_mask)
    if types == {dict} and (keys := non_null[0].keys()) and all(value.keys() == keys for value in non_null):
        fields = [to_array([value and value[key] for value in values], depth + 1) for key in keys]
        return pa.StructArray.from_arrays(fields, [replace_lone_surrogates(str(key)) for key in keys], mask=null_mask)
    return None


def _to_string_array(values: Sequence[str | None]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:
        return pa.array([value and replace_lone_surrogates(value) for value in values], pa.string())


def to_json(values: Sequence[Any]) -> pa.Array:
    """Convert `values` to a column of the JSON type."""
    encoded = [None if value is None else _encode_json(value) for value in values]
    texts = pa.array(encoded, pa.binary()).view(pa.string())
    has_long_number = pc.match_substring_regex(texts, "[0-9]{19}").fill_null(False)
    if has_long_number.true_count:
        decoded = (json.loads(text, parse_int=_parse_integer) for text in texts.filter(has_long_number).to_pylist())
        texts = pc.replace_with_mask(texts, has_long_number, pa.array(map(_encode_json, decoded), pa.string()))
    return pa.ExtensionArray.from_storage(JSON, texts)


def _parse_integer(digits: str) -> int | str:
    """Keep an integer of more than 64 bits as a string, because `datasets` cannot decode it."""
    return number if -(2**63) <= (number := int(digits)) < 2**64 else digits


def _encode_json(value: Any) -> bytes:
    try:
        return _JSON_ENCODER.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
        return replace_lone_surrogates(text).encode()


def parse_json_value(text: str | bytes) -> Any:
    """Parse JSON, accepting what Python's `json` module writes: NaN, lone surrogates, and raw tabs in strings."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Concatenated files have a byte order mark at the start of each original file.
        return json.loads((text if isinstance(text, str) else text.decode()).removeprefix("\ufeff"), strict=False)


def replace_lone_surrogates(text: str) -> str:
    """Replace each unpaired surrogate with U+FFFD, because UTF-8, and so Arrow, cannot encode it."""
    return LONE_SURROGATE.sub("\ufffd", text)


def to_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Convert `column` to Python values, decoding JSON at any depth. This is the inverse of `to_array`.

    >>> to_values(to_array(["42", 42]))
    ['42', 42]
    """
    if not _contains_json(column.type):
        return list(column.to_pylist())
    if isinstance(column, pa.ChunkedArray):
        return list(chain.from_iterable(map(to_values, column.chunks)))
    if isinstance(column.type, pa.JsonType):
        return [None if text is None else parse_json_value(text) for text in column.storage.to_pylist()]
    if is_list_type(column.type):
        items, lengths = iter(to_values(column.flatten())), pc.list_value_length(column).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    rows = zip(column.is_valid().to_pylist(), *map(to_values, column.flatten()), strict=True)
    names = column.type.names
    return [dict(zip(names, fields, strict=True)) if is_valid else None for is_valid, *fields in rows]


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a list, a large list or a fixed-size list."""
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _contains_json(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return any(_contains_json(field.type) for field in data_type)
    return _contains_json(data_type.value_type) if is_list_type(data_type) else isinstance(data_type, pa.JsonType)
