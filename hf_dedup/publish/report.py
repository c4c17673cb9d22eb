"""Render `report.html`, a single offline page. It shows counts and a bounded number of examples."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc

from hf_dedup.explain.comparison import format_row_name
from hf_dedup.explain.pages import render_template
from hf_dedup.explain.verdict_evidence import find_retained_originals
from hf_dedup.groups.statistics import compute_coverage_curve
from hf_dedup.publish import report_charts, report_examples
from hf_dedup.publish.corpus_map import build_corpus_map
from hf_dedup.publish.descriptions import LEAK_KIND_DESCRIPTIONS, build_funnel
from hf_dedup.publish.summary import Summary, summarise_run
from hf_dedup.run import Run

TEMPLATES = Path(__file__).with_name("templates")


class PartFiles(NamedTuple):
    """Where the kept records of one part are, in the input's format."""

    path: str  # a file, or the directory of `file_count` files
    file_count: int


def render_report(run: Run, summary: Summary | None = None) -> str:
    """Return the HTML of the report.

    Args:
        run: The run to describe.
        summary: `summarise_run(run)`, if it is already computed.

    Example:
        `Path("report.html").write_text(render_report(result.run), encoding="utf-8")`
    """
    summary = summary or summarise_run(run)
    originals = find_retained_originals(run)
    return render_template(
        TEMPLATES / "report.html",
        summary=summary,
        funnel=build_funnel(summary),
        has_row_texts=report_examples.has_row_texts(run),
        kept_files=_list_kept_files(run),
        example_row=_format_example_row(run),
        leaked_items=report_examples.list_leaked_items(run),
        doubtful_leaks=report_examples.list_doubtful_leaks(run),
        leak_kind_descriptions=LEAK_KIND_DESCRIPTIONS,
        largest_groups=report_examples.list_largest_groups(run, summary["groups"]["largest"]),
        corpus_map=build_corpus_map(run, [group["group_id"] for group in summary["groups"]["largest"]]),
        coverage_curve=compute_coverage_curve(run),
        filters=report_examples.list_filter_examples(run),
        model_labelled_rows=report_examples.list_model_labelled_rows(run),
        clusters=report_examples.list_largest_clusters(run, originals),
        families=report_examples.list_largest_families(run),
        weakest_drops=report_examples.list_weakest_drops(run, originals),
        strongest_keeps=report_examples.list_strongest_keeps(run),
        histograms=report_charts.build_score_histograms(run),
        sources=report_charts.count_by_source(run),
    )


def render_notebook_summary(run: Run) -> str:
    """Return the counts of `run` as an HTML fragment for a notebook."""
    summary = summarise_run(run)
    return render_template(TEMPLATES / "run.html", summary=summary, funnel=build_funnel(summary))


def _list_kept_files(run: Run) -> list[PartFiles]:
    listed = []
    for part in run.parts:
        if paths := [Path("kept", part.kept_subdirectory, path.relative_to(part.root)) for path in part.files]:
            listed.append(PartFiles(Path(os.path.commonpath(paths)).as_posix(), len(paths)))
    return list(dict.fromkeys(listed))


def _format_example_row(run: Run) -> str | None:
    """Return the name of the first dropped row, or else of the first row, quoted for a shell."""
    if not len(run.scores):
        return None
    return shlex.quote(format_row_name(run, max(pc.index(run.scores["verdict"], "drop").as_py(), 0)))
