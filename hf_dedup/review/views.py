"""Prepare what the review page and a spreadsheet show of an entry."""

from typing import NamedTuple

from hf_dedup.explain.comparison import Comparison, compare_rows, compare_with_item, get_record, show_row
from hf_dedup.review.queue import Entry
from hf_dedup.run import Run

MAX_SIDE_CHARACTERS = 5000  # a spreadsheet cell holds all six sides at this length


class RowVerdict(NamedTuple):
    """The run's decision on an entry's row. A blind review does not show it."""

    verdict: str
    reason: str | None
    score: float


def build_comparisons(run: Run, entry: Entry) -> list[Comparison]:
    """Compare the entry's row with each of its matches. An entry without matches gives the row alone."""
    if entry.kind == "row":
        return [show_row(run, entry.row, MAX_SIDE_CHARACTERS)]
    if entry.kind == "leak":
        return [compare_with_item(run, get_record(run.leaks, hit), MAX_SIDE_CHARACTERS) for hit in entry.matches]
    return [compare_rows(run, entry.row, match, MAX_SIDE_CHARACTERS) for match in entry.matches]


def get_row_verdict(run: Run, entry: Entry) -> RowVerdict:
    """Return the verdict, reason and score of the entry's row."""
    return RowVerdict(*(run.scores[name][entry.row].as_py() for name in ("verdict", "reason", "contamination_score")))
