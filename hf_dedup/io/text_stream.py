"""Read a text file in any encoding and compression as UTF-8 blocks of whole records."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.compression import CODECS, detect_codec
from hf_dedup.io.limits import BLOCK_BYTES, BLOCK_RECORDS, MAX_ROW_BYTES, ROW_TOO_LONG
from hf_dedup.io.text_encoding import choose_encoding, get_error_handler
from hf_dedup.typing import ByteArray, IntArray


@dataclass(frozen=True)
class Block:
    """Consecutive records of a file."""

    data: ByteArray
    offsets: IntArray  # one more than there are records, from 0 to `len(data)`
    newline_offsets: IntArray
    first_line: int

    def get_records(self) -> pa.Array:
        """Return the records as a binary array that shares `data`."""
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)

    def get_line_numbers(self, byte_offsets: IntArray) -> IntArray:
        """Return the line of the file at each of `byte_offsets`."""
        return self.first_line + np.searchsorted(self.newline_offsets, byte_offsets)

    def split_by_record_count(self) -> Iterator["Block"]:
        """Yield blocks of at most `BLOCK_RECORDS` records: parsing a short record costs far more than its bytes."""
        if len(self.offsets) - 1 <= BLOCK_RECORDS:
            yield self
            return
        for index in range(0, len(self.offsets) - 1, BLOCK_RECORDS):
            offsets = self.offsets[index : index + BLOCK_RECORDS + 1]
            start, end = offsets[0], offsets[-1]
            first, last = np.searchsorted(self.newline_offsets, [start, end]).tolist()
            newline_offsets = self.newline_offsets[first:last] - start
            yield Block(self.data[start:end], offsets - start, newline_offsets, self.first_line + first)


class TextStream:
    """A decoded file. A reader inspects `buffer`, calls `skip_header`, and then consumes `iter_blocks`."""

    def __init__(self, path: Path, file: BufferedReader, encoding: str | None) -> None:
        self.path = path
        self.codec = detect_codec(file)
        self._file = CODECS[self.codec].open_reader(file)
        sample = self._file.read(BLOCK_BYTES)
        self.encoding = choose_encoding(path, sample, encoding)
        self._decoder = codecs.getincrementaldecoder(self.encoding)(get_error_handler(self.encoding))
        self.buffer = self._to_utf8(sample)  # read from the file, and not yet consumed
        self.header = b""  # all bytes before the first record
        self.line_number = 1  # of the start of `buffer`
        self.is_at_end = False  # whether `buffer` extends to the end of the file
        self._fill_buffer()
        self.newline = b"\r" if b"\n" not in self.buffer and b"\r" in self.buffer else b"\n"
        if self.buffer.startswith(codecs.BOM_UTF8):
            self.skip_header(len(codecs.BOM_UTF8))

    def skip_header(self, byte_count: int) -> None:
        """Move `byte_count` bytes from `buffer` to `header`."""
        self.line_number += self.buffer.count(self.newline, 0, byte_count)
        self.header += self.buffer[:byte_count]
        self.buffer = self.buffer[byte_count:]

    def iter_blocks(self, find_record_ends: Callable[[ByteArray], IntArray] | None = None) -> Iterator[Block]:
        """Yield all records. `find_record_ends` returns the offset after each whole record; by default, each line."""
        while self.buffer or not self.is_at_end:
            data = np.frombuffer(self.buffer, np.uint8)
            offsets = np.concatenate(
                [[0], find_record_ends(data) if find_record_ends else self._find_newlines(data) + 1]
            )
            if self.is_at_end and offsets[-1] < len(data) and len(offsets) == 1:
                offsets = np.append(offsets, len(data))
            byte_count = int(offsets[-1])
            if (offsets[1] if byte_count else len(data)) > MAX_ROW_BYTES:  # only the first record can exceed a block
                raise DedupError(f"{self.path}:{self.line_number}: {ROW_TOO_LONG}")
            newline_offsets = self._find_newlines(data[:byte_count]) if find_record_ends else offsets[1:] - 1
            block = Block(data[:byte_count], offsets, newline_offsets, self.line_number)
            self.buffer = self.buffer[byte_count:]
            self.line_number += len(newline_offsets)
            if byte_count:
                yield block
            self._fill_buffer()

    def read_remainder(self) -> bytes:
        """Return the bytes after the last record."""
        while not self.is_at_end and len(self.buffer) <= MAX_ROW_BYTES:
            self._fill_buffer()
        return self.buffer

    def _find_newlines(self, data: ByteArray) -> IntArray:
        return np.flatnonzero(data == ord(self.newline))

    def _fill_buffer(self) -> None:
        if not self.is_at_end:  # doubling the buffer keeps the repeated scans of one long record linear
            raw_bytes = self._file.read(max(BLOCK_BYTES, min(len(self.buffer), MAX_ROW_BYTES // 4)))
            self.buffer += self._to_utf8(raw_bytes)
            self.is_at_end = not raw_bytes

    def _to_utf8(self, raw_bytes: bytes) -> bytes:
        """Transcode `raw_bytes`. Invalid bytes become invalid UTF-8, so that only their own record is broken."""
        if self.encoding == "utf-8":
            return raw_bytes
        return self._decoder.decode(raw_bytes, final=not raw_bytes).encode("utf-8", "surrogatepass")
