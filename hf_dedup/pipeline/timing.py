"""The wall time of each step of a run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class StepTimer(dict[str, float]):
    """Seconds by step name. `with timer(step):` adds the time of the block to that step."""

    @contextmanager
    def __call__(self, step: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[step] = self.get(step, 0) + time.perf_counter() - start
