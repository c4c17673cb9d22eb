"""Compression codecs for text files, detected by their magic bytes."""

import bz2
import lzma
from collections.abc import Callable
from functools import partial
from io import BufferedReader
from typing import IO, Any, NamedTuple

import pyarrow as pa
from isal import igzip, isal_zlib


class Codec(NamedTuple):
    magic_bytes: tuple[bytes, ...]
    open_reader: Callable[[IO[bytes]], Any]
    open_writer: Callable[[IO[bytes]], Any]


CODECS = {
    ".gz": Codec((b"\x1f\x8b",), igzip.open, partial(igzip.IGzipFile, "", "wb", 1, mtime=0)),
    ".zst": Codec(
        (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"),  # a data frame, or the skippable frame that pzstd writes first
        lambda file: pa.CompressedInputStream(file, "zstd"),
        lambda file: pa.CompressedOutputStream(file, "zstd"),
    ),
    ".bz2": Codec(tuple(b"BZh%d" % level for level in range(1, 10)), bz2.open, partial(bz2.open, mode="wb")),
    ".xz": Codec((b"\xfd7zXZ\x00",), lzma.open, partial(lzma.open, mode="wb", preset=1)),
    "": Codec((b"",), lambda file: file, lambda file: file),
}
COMPRESSION_SUFFIXES = {".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz"}
DECOMPRESSION_ERRORS: tuple[Any, ...] = (EOFError, isal_zlib.error, lzma.LZMAError)  # in addition to OSError


def detect_codec(file: BufferedReader) -> str:
    """Return the key of `CODECS` for `file`. The suffix is ignored: browsers decompress a file but keep its name."""
    prefix = file.peek(8)
    return next(name for name, codec in CODECS.items() if prefix.startswith(codec.magic_bytes))
