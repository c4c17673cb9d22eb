"""The CPU cores and the cache directory available to a run."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import platformdirs

from hf_dedup.errors import DedupError


def get_cache_directory() -> Path:
    """Return `HF_DEDUP_CACHE`, or the user's cache directory."""
    return Path(os.environ.get("HF_DEDUP_CACHE") or platformdirs.user_cache_dir("hf_dedup"))


def get_cpu_count() -> int:
    """Return `HF_DEDUP_THREADS`, or the core count allowed by the affinity mask and the container's quota."""
    if requested := os.environ.get("HF_DEDUP_THREADS"):
        try:
            return max(1, int(requested))
        except ValueError:
            raise DedupError(f"HF_DEDUP_THREADS must be an integer, not {requested!r}") from None
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # no cgroup, or its quota is "max"
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpu_count = min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count


def map_in_threads[Job, Output](
    function: Callable[[Job], Output], jobs: Iterable[Job], thread_count: int = 0
) -> Iterator[Output]:
    """Yield `function(job)` in order, on `thread_count` threads or all cores, with few jobs pending at a time.

    The pool lives only for this call, because `Dataset.map(num_proc=...)` forks and threads do not survive a fork.
    """
    thread_count = thread_count or get_cpu_count()
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Output]] = deque()
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
