"""The disk cache of lookup tables that take about a second to build."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from hf_dedup.errors import DedupError
from hf_dedup.runtime.files import write_file
from hf_dedup.runtime.progress import print_notice
from hf_dedup.runtime.resources import get_cache_directory
from hf_dedup.version import __version__

CHECKSUM_BYTES = 8


def cache_table(build: Callable[[], NDArray[Any]]) -> Callable[[], NDArray[Any]]:
    """Cache the read-only result of `build` on disk, for this release and Unicode version.

    The file is a checksum followed by the array in NumPy's format. A damaged file is rebuilt.
    """
    name = build.__name__.strip("_").removeprefix("get_").removeprefix("load_")

    @cache
    @wraps(build)
    def load_table() -> NDArray[Any]:
        path = get_cache_directory() / "tables" / f"{name}-{__version__}-{unicodedata.unidata_version}.table"
        content = b""
        with suppress(OSError):
            content = path.read_bytes()
        checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        if checksum != xxh3_64_digest(payload):
            print_notice(f"first run: preparing the {name.replace('_', ' ')} and compiling the kernels that use it")
            np.save(buffer := BytesIO(), build())
            payload = buffer.getvalue()
            with suppress(DedupError):  # without a writable cache, the next run builds the table again
                write_file(path, xxh3_64_digest(payload) + payload)
        table: NDArray[Any] = np.load(BytesIO(payload))
        table.flags.writeable = False
        return table

    return load_table
