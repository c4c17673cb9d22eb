"""Prepare the text of a row for display: alone, compared with another row, or compared with a reference item."""

import re
from dataclasses import dataclass

import pyarrow as pa

from hf_dedup.explain.marks import Segment, diff_texts, truncate_segments
from hf_dedup.io.conversion import to_records
from hf_dedup.rows.sides import iter_strings
from hf_dedup.run import Run
from hf_dedup.tables import SIDES
from hf_dedup.typing import Record

# A hit starts and ends at a distinctive word. For display, it is extended to a sentence boundary within this distance.
MAX_EXTENSION_LENGTH = 40
SENTENCE_START = re.compile(r"(?:^|[.!?:。！？：\n]\s*)([^.!?:。！？：\n]*)\Z")
SENTENCE_END = re.compile(r"[^.!?。！？\n]*[.!?。！？\n]")


@dataclass(frozen=True)
class Comparison:
    """One or two columns of text, divided into segments that mark their differences."""

    titles: list[str]  # one per column
    sides: dict[str, list[list[Segment]]]  # by side or field name: the segments of each column


def format_row_name(run: Run, row: int) -> str:
    """Return the name under which a row is printed, such as `train[7]`. `row` is an index across all parts."""
    part, source_row = run.locate_row(row)
    return f"{part.name}[{source_row}]"


def get_record(table: pa.Table, index: int) -> Record:
    """Return one row of a run's table as a dict, without its embedding."""
    return {name: table[name][index].as_py() for name in table.column_names if name != "embedding"}


def get_match_index(run: Run, row: int) -> int | None:
    """Return the index of the row's match, or None if it has none or the match is not a row of `run`."""
    return run.find_row(*(run.scores[name][row].as_py() for name in ("match_source", "match_row")))


def get_row_sides(run: Run, row: int) -> dict[str, str]:
    """Return the non-empty sides of a row."""
    return {side: text for side, text in get_record(run.sides, row).items() if text}


def show_row(run: Run, row: int, max_length: int) -> Comparison:
    """Return one row as a single column, with about `max_length` characters of each side at most."""
    sides = get_row_sides(run, row)
    columns = {side: [truncate_segments([Segment(text, "same")], max_length)] for side, text in sides.items()}
    return Comparison([format_row_name(run, row)], columns)


def compare_rows(run: Run, row: int, other_row: int, max_length: int) -> Comparison:
    """Return the diff of two rows, with about `max_length` characters of each side at most."""
    left, right = get_row_sides(run, row), get_row_sides(run, other_row)
    sides = {}
    for side in SIDES:
        if side in left or side in right:
            columns = diff_texts(left.get(side, ""), right.get(side, ""), max_length)
            sides[side] = [truncate_segments(segments, max_length) for segments in columns]
    return Comparison([format_row_name(run, row), format_row_name(run, other_row)], sides)


def compare_with_item(run: Run, leak: Record, max_length: int) -> Comparison:
    """Return the diff of a leak's hit and its reference item. The rest of the hit's field is shown as context."""
    before, hit, after = split_at_hit(run, leak)
    hit_segments, item_segments = diff_texts(hit, leak["item"], max_length)
    columns = [Segment(before, "outside"), *hit_segments, Segment(after, "outside")], item_segments
    titles = [format_row_name(run, leak["row"]), f"{leak['leak_source']}[{leak['leak_row']}]"]
    truncated = [truncate_segments(segments, max_length) for segments in columns]
    return Comparison(titles, {leak["field"] or "prompt": truncated})


def split_at_hit(run: Run, leak: Record) -> tuple[str, str, str]:
    """Split the field that contains a leak into the text before the hit, the hit, and the text after it."""
    if leak["field"] is None:  # whole prompts were compared; on a cluster's driver the prompt may be null
        return "", run.sides["prompt"][leak["row"]].as_py() or "", ""
    part, source_row = run.locate_row(leak["row"])
    text = dict(iter_strings(to_records(part.table.slice(source_row, 1))[0])).get(leak["field"], "")
    start, end = leak["start"], leak["end"]
    if sentence_start := SENTENCE_START.search(text, max(start - MAX_EXTENSION_LENGTH, 0), start):
        start = sentence_start.start(1)
    if sentence_end := SENTENCE_END.match(text, end, end + MAX_EXTENSION_LENGTH):
        end = sentence_end.end()
    return text[:start], text[start:end], text[end:]
