"""Numba loops over flat values and offsets. They know no language, and import only type aliases from the package.

Kernels are serial and release the GIL. Callers run them in thread pools, which unlike Numba's OpenMP layer survive a
fork. Kernels have no bounds checks, so each is called through a wrapper that sizes its arrays. Numba's disk cache
notices a change only in a kernel's own file: after editing something that another file imports, delete `__pycache__`.
"""

import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the machine code on disk."""
    dispatcher = numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    _remove_truncated_files(dispatcher.stats.cache_path)
    return cast(Function, dispatcher)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` into its caller, so that passing arrays to it costs nothing."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


@cache
def _remove_truncated_files(cache_directory: str) -> None:
    """Delete cache files that a power failure left incomplete. Numba would raise on them instead of recompiling."""
    for path in Path(cache_directory).glob("*.nb[ic]"):
        with suppress(OSError):  # read-only, or replaced by another process
            with path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
                last_byte = file.read()
            if last_byte != pickle.STOP:
                path.unlink()
