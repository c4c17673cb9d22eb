"""Progress bars and notices, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

DELAY_SECONDS = 1.0  # a step that ends sooner shows no bar


@contextmanager
def show_progress(step: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a progress bar. The bar appears only in a terminal or notebook."""
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=step, total=total, unit=f" {unit}", unit_scale=True, delay=DELAY_SECONDS, leave=False) as bar:
        yield bar.update


def print_notice(message: str) -> None:
    """Print `message` to standard error, with the program's name."""
    print(f"hf-dedup: {message}", file=sys.stderr, flush=True)
