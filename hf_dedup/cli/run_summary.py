"""Format the summary that is printed at the end of a run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from hf_dedup.explain.comparison import format_row_name
from hf_dedup.publish.descriptions import build_funnel
from hf_dedup.publish.state import read_manifest
from hf_dedup.publish.summary import Summary
from hf_dedup.result import Result
from hf_dedup.run import Run
from hf_dedup.text.printable import escape_control_characters, make_excerpt
from hf_dedup.typing import PathLike

EXAMPLE_REASONS = ("leak", "near", "semantic", "template", "exact")  # most informative first
MAX_EXAMPLES = 3
MAX_LISTED_FILES = 3


def format_run_summary(result: Result, examples: bool = True) -> Iterator[str]:
    """Yield the summary's lines: inputs, reasons, groups, references and, with `examples`, a few matches."""
    summary = result.report
    yield from map(escape_control_characters, _format_inputs(summary))
    yield from _format_funnel(summary)
    yield from map(escape_control_characters, _format_groups(summary["groups"]))
    yield from map(escape_control_characters, _format_references(summary))
    if examples:
        for reason in [reason for reason in EXAMPLE_REASONS if reason in summary["reasons"]][:MAX_EXAMPLES]:
            yield from _format_example(result.run, reason, "drop" if summary["reasons"][reason]["drop"] else "review")


def format_output_paths(out: PathLike) -> Iterator[str]:
    """Yield the lines that say where the outputs are. The last line names the kept rows."""

    def format_paths(names: list[str]) -> str:
        if len(names) > MAX_LISTED_FILES:
            return f"{os.path.join(out, os.path.commonpath(names), '')} ({len(names):,} files)"
        return ", ".join(os.path.join(out, name) for name in names)

    manifest = read_manifest(Path(out))  # None for an output at a URL
    files = manifest["files"] if manifest else []
    original_format, parquet = ([name for name in files if name.startswith(prefix)] for prefix in ("kept/", "data/"))
    yield escape_control_characters(f"\nReport: {format_paths(['report.html'])}")
    yield escape_control_characters(f"Kept rows: {format_paths(original_format or parquet or ['data/'])}")


def _format_inputs(summary: Summary) -> Iterator[str]:
    for part in summary["parts"]:
        fields = "; ".join(f"{side}: {', '.join(names)}" for side, names in part["fields"].items())
        yield f"{part['name']}: {part['rows_in']:,} rows, {part['layout']} layout ({fields})"
    if summary["rows_set_aside"]:
        yield f"{summary['rows_set_aside']:,} malformed lines were set aside"
    for message in summary["unread"]:
        yield f"Not read: {message}"
    if model := summary["model"]:
        yield f"model: {model['name']} ({model['backend']})"


def _format_funnel(summary: Summary) -> Iterator[str]:
    yield f"\n{'':10}{'dropped':>11}{'to review':>11}{'left':>12}"
    for step in build_funnel(summary):
        yield f"{step['reason']:10}{step['drop']:>11,}{step['review']:>11,}{step['left']:>12,}"
    share = summary["rows_kept"] / summary["rows_in"] if summary["rows_in"] else 1
    yield f"Kept {summary['rows_kept']:,} of {summary['rows_in']:,} rows ({share:.1%})"


def _format_groups(groups: dict[str, Any]) -> Iterator[str]:
    if groups["rows"]:
        line = f"Distinct requests: {groups['distinct_requests']:,} in {groups['rows']:,} kept training rows"
        if not groups["semantic"]:
            line += " (rewordings were not grouped)"
        if groups["distinct_requests"] < groups["rows"]:
            line += "; --max-per-group 1 keeps one row of each"
        yield line
    for split in groups["overlap"]:
        if split["rows"]:
            yield f"Rows of {split['part']} whose request is also in the kept training rows: {split['rows']:,}"


def _format_references(summary: Summary) -> Iterator[str]:
    for reference in summary["references"]:
        line = (
            f"{reference['name']}: {reference['items_leaked']:,} of {reference['items_checked']:,} items leaked; "
            f"rows dropped: {reference['rows_dropped']:,}"
        )
        if reference["rows_review"]:
            line += f", to review: {reference['rows_review']:,}"
        if stored_rows := reference.get("stored_rows"):
            line += f"; stored rows that leak it: {len(stored_rows):,}"
        yield line
    if kinds := summary["leak_kinds"]:
        yield "Leaking rows by kind: " + ", ".join(f"{kind} {sum(rows.values()):,}" for kind, rows in kinds.items())


def _format_example(run: Run, reason: str, verdict: str) -> Iterator[str]:
    """Yield the first row with this reason and verdict, and its match."""
    is_example = pc.and_(pc.equal(run.scores["reason"], reason), pc.equal(run.scores["verdict"], verdict))
    row = pc.index(is_example, True).as_py()
    source, source_row = (run.scores[name][row].as_py() for name in ("match_source", "match_row"))
    if source is not None:
        heading = f"\n{reason}, {verdict}: {format_row_name(run, row)} matches {source}[{source_row}]"
        yield escape_control_characters(heading)
        yield f"  {make_excerpt(run.get_text(row))}"
        yield f"  {make_excerpt(_get_match_text(run, reason, source, source_row))}"


def _get_match_text(run: Run, reason: str, source: str, source_row: int) -> str:
    """Return the text of a match, which is a row of the run, a reference item, or a row in an index."""
    if (row := run.find_row(source, source_row)) is not None:
        return run.get_text(row)
    table, prefix, column = (run.leaks, "leak", "item") if reason == "leak" else (run.findings, "match", "match_text")
    is_match = pc.and_(pc.equal(table[f"{prefix}_source"], source), pc.equal(table[f"{prefix}_row"], source_row))
    return str(table[column].filter(is_match)[0].as_py())
