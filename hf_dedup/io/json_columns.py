"""The fast JSON path: split valid objects into columns as text, one nesting level at a time.

The columns equal those of `to_table`, which creates a Python object for every value and so uses one core. Arrow's own
JSON reader would turn dates into timestamps, round long integers, and give an inner object a null for every key of any
other.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.values import JSON, MAX_TYPED_DEPTH, parse_json_value, to_array, to_json
from hf_dedup.kernels.records import NULL, OPEN_LIST, OPEN_OBJECT, QUOTE, decode_json_strings, split_json_members
from hf_dedup.text.arrays import from_buffers, to_buffers
from hf_dedup.typing import BoolArray, IntArray

MIN_VECTORIZED_VALUES, MIN_VECTORIZED_BYTES = 256, 1 << 17  # Python is faster for a column under both
TYPE_SAMPLE_SIZE = 32
NEEDS_NORMALIZING = r"\\[u/]|[0-9]{19}|[eE]\+?[0-9]{3}"  # optional escapes, and numbers that some decoders reject

_SYNTAX_CHECKER = msgspec.json.Decoder(msgspec.Raw)


class Members(NamedTuple):
    """The keys and values directly inside some JSON lists or objects, as returned by `split_json_members`."""

    texts: pa.Array  # the last one is `null`
    offsets: IntArray  # of each container's first member in `texts`

    @classmethod
    def from_containers(cls, containers: pa.Array) -> "Members":
        data, offsets = to_buffers(containers)
        # Allocate through Arrow, because `spill_table` counts only Arrow's memory.
        output = np.frombuffer(pa.allocate_buffer(offsets[-1] - offsets[0] + len(NULL)), np.uint8)
        member_offsets, container_offsets = split_json_members(data, offsets, output)
        return cls(from_buffers(output, member_offsets), container_offsets)

    def find_value_indices(self) -> dict[str, IntArray] | None:
        """Map each key to the index in `texts` of each object's value, or -1.

        Return None if the keys are so varied that the indices would be larger than the text.
        """
        keys = self.texts.take(np.arange(0, self.offsets[-1], 2)).dictionary_encode()
        key_ids: dict[str, int] = {}
        decoded_keys = map(parse_json_value, keys.dictionary.to_pylist())  # two spellings may decode to one key
        ids_by_spelling = np.array([key_ids.setdefault(key, len(key_ids)) for key in decoded_keys], int)
        key_counts = np.diff(self.offsets) // 2
        if len(key_ids) * len(key_counts) > self.texts.nbytes:
            return None
        value_indices = np.full((len(key_ids), len(key_counts)), -1)
        cells = ids_by_spelling[keys.indices.to_numpy()] * len(key_counts)
        cells += np.repeat(np.arange(len(key_counts)), key_counts)
        np.maximum.at(value_indices.ravel(), cells, np.arange(1, self.offsets[-1], 2))  # a repeated key's last value
        return dict(zip(key_ids, value_indices, strict=True))

    def take_values(self, indices: IntArray) -> pa.Array:
        """Return the members at `indices`, with `null` for -1."""
        return self.texts.take(np.where(indices < 0, len(self.texts) - 1, indices))


def parse_columns(objects: pa.Array, max_keys: int) -> dict[str, pa.Array] | None:
    """Parse JSON objects into one column for each key, null where an object lacks the key.

    Args:
        objects: Strings that each hold one object with balanced brackets.
        max_keys: The most distinct keys to accept.

    Returns:
        The columns, or None if the keys are too many or too varied.

    Raises:
        ValueError: An object is not strictly valid JSON.
    """
    data, offsets = to_buffers(objects)
    _SYNTAX_CHECKER.decode_lines(data[offsets[0] : offsets[-1]].data)
    from_buffers(data, offsets).validate(full=True)
    members = Members.from_containers(objects)
    if (value_indices := members.find_value_indices()) is None or len(value_indices) > max_keys:
        return None
    return {key: _parse_column(members.take_values(indices)) for key, indices in value_indices.items()}


def _parse_column(texts: pa.Array, depth: int = 1) -> pa.Array:
    """Return what `to_array` gives for the decoded `texts`, which are JSON values without white space."""
    data, offsets = to_buffers(texts)
    first_bytes = data[offsets[:-1]]
    null_mask = first_bytes == NULL[0]
    kinds = set(np.flatnonzero(np.bincount(first_bytes[~null_mask])).tolist())
    is_small = len(texts) < MIN_VECTORIZED_VALUES and offsets[-1] - offsets[0] < MIN_VECTORIZED_BYTES
    if is_small or not kinds & {QUOTE, OPEN_LIST, OPEN_OBJECT}:
        return _parse_in_python(texts, depth)
    if kinds == {QUOTE}:
        return _parse_strings(texts, null_mask)
    if kinds == {OPEN_LIST} and depth < MAX_TYPED_DEPTH:
        members = Members.from_containers(texts)
        items = _parse_column(members.texts[:-1], depth + 1)
        return pa.ListArray.from_arrays(members.offsets.astype(np.int32), items, mask=pa.array(null_mask))
    # If the objects' keys differ, a sample usually shows it, which saves a pass.
    if (
        kinds == {OPEN_OBJECT}
        and depth < MAX_TYPED_DEPTH
        and _parse_in_python(texts[:TYPE_SAMPLE_SIZE], depth).type != JSON
    ):
        members = Members.from_containers(texts)
        value_indices = members.find_value_indices()
        if value_indices and all((indices[~null_mask] >= 0).all() for indices in value_indices.values()):
            fields = [_parse_column(members.take_values(indices), depth + 1) for indices in value_indices.values()]
            return pa.StructArray.from_arrays(fields, list(value_indices), mask=pa.array(null_mask))
    if (needs_normalizing := pc.match_substring_regex(texts, NEEDS_NORMALIZING)).true_count:
        normalized = to_json(list(map(parse_json_value, texts.filter(needs_normalizing).to_pylist()))).storage
        texts = pc.replace_with_mask(texts, needs_normalizing, normalized.cast(texts.type))
    texts = pc.if_else(null_mask, None, texts) if null_mask.any() else texts
    return pa.ExtensionArray.from_storage(JSON, texts.cast(pa.string()))


def _parse_strings(texts: pa.Array, null_mask: BoolArray) -> pa.Array:
    data, offsets = to_buffers(texts)
    output = pa.allocate_buffer(offsets[-1] - offsets[0])
    string_offsets = pa.array(decode_json_strings(data, offsets, np.frombuffer(output, np.uint8)), pa.int32())
    validity = pa.array(~null_mask).buffers()[1] if null_mask.any() else None
    return pa.StringArray.from_buffers(len(texts), string_offsets.buffers()[1], output, validity)


def _parse_in_python(texts: pa.Array, depth: int) -> pa.Array:
    joined = pc.binary_join(pa.LargeListArray.from_arrays([0, len(texts)], texts), pa.scalar(",", texts.type))
    return to_array(parse_json_value(f"[{joined[0].as_py()}]"), depth)
