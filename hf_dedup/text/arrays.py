"""Convert Arrow strings to the flat buffers that kernels read, in batches that fit the CPU cache."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.typing import BoolArray, IntArray

type Texts = "pa.Array | pa.ChunkedArray | Sequence[str]"

BATCH_BYTES = 1 << 20
ROW_BYTES = 64  # the overhead of a row, which also bounds a batch of empty rows


def as_array(texts: Texts) -> pa.Array:
    """Return `texts` as one large_string array, with nulls as empty strings."""
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = pa.array(texts, pa.large_string())
    if texts.type != pa.large_string():
        texts = texts.cast(pa.large_string())
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    return texts.fill_null("") if texts.null_count else texts


def to_buffers(texts: Texts) -> tuple[NDArray[np.uint8], IntArray]:
    """Return the read-only UTF-8 bytes of `texts`, and n + 1 offsets into them. The first offset may be nonzero."""
    array = as_array(texts)
    _, offset_buffer, data_buffer = array.buffers()
    data = np.frombuffer(data_buffer or b"", np.uint8)
    offsets = np.frombuffer(offset_buffer if len(array) else bytes(8), np.int64)
    offsets = offsets[array.offset : array.offset + len(array) + 1] if len(array) else offsets
    data.flags.writeable = offsets.flags.writeable = False  # one array type, so one compilation of each kernel
    return data, offsets


def from_buffers(data: NDArray[np.uint8], offsets: IntArray) -> pa.Array:
    """Invert `to_buffers`."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def slice_bytes(texts: pa.Array, starts: IntArray, ends: IntArray) -> pa.Array:
    """Return bytes starts[i]:ends[i] of each text."""
    data, offsets = to_buffers(texts)
    boundaries = np.stack([offsets[:-1] + starts, offsets[:-1] + ends], axis=1)
    return from_buffers(data, np.append(boundaries.ravel(), offsets[-1])).take(np.arange(0, boundaries.size, 2))


def get_byte_lengths(texts: "pa.Array | pa.ChunkedArray") -> IntArray:
    chunks = texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]
    return np.concatenate([np.empty(0, np.int64), *(np.diff(to_buffers(chunk)[1]) for chunk in chunks)])


def get_first_bytes(texts: pa.ChunkedArray) -> NDArray[np.uint8]:
    """Return the first byte of each text, or zero for an empty text."""
    first_bytes = [np.empty(0, np.uint8)]
    for data, offsets in map(to_buffers, texts.chunks):
        first_bytes.append(np.zeros(len(offsets) - 1, np.uint8))
        is_nonempty = np.diff(offsets) > 0
        first_bytes[-1][is_nonempty] = data[offsets[:-1][is_nonempty]]
    return np.concatenate(first_bytes)


def contains_ascii(texts: pa.Array, substring: str) -> BoolArray:
    """Return which `texts` contain `substring`. If its first character is rare, this is much faster than Arrow."""
    data, offsets = to_buffers(texts)
    positions = offsets[0] + np.flatnonzero(data[offsets[0] : offsets[-1]] == ord(substring[0]))
    for step, character in enumerate(substring[1:], 1):
        positions = positions[positions + step < offsets[-1]]
        positions = positions[data[positions + step] == ord(character)]
    rows, mask = np.searchsorted(offsets, positions, "right") - 1, np.zeros(len(texts), bool)
    mask[rows[positions + len(substring) <= offsets[rows + 1]]] = True
    return mask


def get_row_bytes(table: pa.Table) -> IntArray:
    return sum(map(get_byte_lengths, table.columns), np.zeros(len(table), np.int64))


def take_rows(table: pa.Table, rows: NDArray[np.integer[Any]]) -> pa.Table:
    return pa.table({name: take_values(table[name], rows) for name in table.column_names})


def take_pair_rows(table: pa.Table, pairs: IntArray) -> tuple[pa.Table, IntArray]:
    """Return the distinct rows of pairs[2, n], and the pairs as indices into those rows."""
    rows, indices = np.unique(pairs.ravel(), return_inverse=True)
    return take_rows(table, rows), indices.reshape(2, -1)


def take_values(texts: "pa.Array | pa.ChunkedArray", rows: NDArray[np.integer[Any]]) -> pa.Array:
    """Return the values at `rows`. Arrow's own `take` would first concatenate all chunks of the column."""
    if not isinstance(texts, pa.ChunkedArray):
        return texts.take(rows)
    if not len(rows):
        return pa.array([], texts.type)
    chunks = texts.chunks
    starts = np.cumsum([0, *map(len, chunks)])
    order = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows)
    ascending = rows if order is None else rows[order]
    boundaries = np.searchsorted(ascending, starts)
    pieces = [
        chunks[c].take(ascending[boundaries[c] : boundaries[c + 1]] - starts[c])
        for c in np.flatnonzero(np.diff(boundaries))
    ]
    taken = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
    return taken if order is None else taken.take(np.argsort(order))


def split_by_size(sizes: IntArray, limit: int = BATCH_BYTES) -> Iterator[slice]:
    """Split items with the byte counts `sizes` into consecutive slices of about `limit` bytes."""
    totals = np.cumsum(sizes + ROW_BYTES)
    boundaries = np.searchsorted(totals, np.arange(limit, totals[-1] if len(sizes) else 0, limit))
    return (slice(start, end) for start, end in pairwise(sorted({0, *map(int, boundaries), len(sizes)})))


def iter_batches(table: pa.Table) -> Iterator[pa.Table]:
    """Yield consecutive slices of about `BATCH_BYTES` from a table of text columns."""
    return (table[span] for span in split_by_size(get_row_bytes(table)))
