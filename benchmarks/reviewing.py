"""Time an explanation and the review queue of a saved run. The output directory is not changed.

python benchmarks/reviewing.py OUT
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hf_dedup import Result
from hf_dedup.review.answers import CHOICES, Answers
from hf_dedup.review.queue import build_queue
from hf_dedup.web.review import ReviewSession


@contextmanager
def print_duration(step: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"{step:18}{time.perf_counter() - start:6.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    with print_duration("load the output"):
        result = Result.load(parser.parse_args().out)
    with print_duration("explain a row"):
        str(result.explain(0))
    with tempfile.TemporaryDirectory() as directory:
        with print_duration("start a review"):
            entries = build_queue(result.run) + build_queue(result.run, dropped=True)
            session = ReviewSession(Answers(result.run, Path(directory, "labels.jsonl")), entries, blind=False)
        for index, step in enumerate(("first answer", "next answer")):
            with print_duration(step):
                session.render_view(session.answer_entry(index, next(iter(CHOICES[entries[index].kind]))))
    print(f"{len(result.run.sides):,} rows, {len(entries):,} entries")


if __name__ == "__main__":
    main()
