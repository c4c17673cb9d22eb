"""Compute the content of `report.json`, from which the card, the HTML report and the terminal summary are built."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.filters.phrases import summarise_phrases
from hf_dedup.filters.statistics import count_filter_findings
from hf_dedup.publish.command import build_command
from hf_dedup.publish.group_summary import summarise_groups
from hf_dedup.publish.splits import get_split_names
from hf_dedup.run import Run
from hf_dedup.tables import VERDICTS
from hf_dedup.typing import BoolArray
from hf_dedup.version import __version__

type Summary = dict[str, Any]
type VerdictCounts = Counter[tuple[str, str | None]]  # rows by (verdict, reason)

REPORT_FORMAT = 1  # incremented when a key is removed or changes its meaning


def summarise_run(run: Run) -> Summary:
    """Return the counts and settings of `run` as JSON values. docs/output.md lists the keys.

    Rows marked `review` count as kept. Lines that were set aside are not included in `rows_in`.

    Example:
        `summarise_run(result.run)["reasons"]["exact"]["drop"]`
    """
    scores = run.scores.select(["verdict", "reason", "match_source", "template_id"])
    scores_by_part = [
        scores.slice(start, len(part.table)) for start, part in zip(run.offsets.starts, run.parts, strict=False)
    ]
    counts_by_part = [_count_verdicts(part_scores) for part_scores in scores_by_part]
    totals = _summarise_counts(sum(counts_by_part, Counter()))
    parts = zip(run.parts, get_split_names(run), run.layouts, counts_by_part, strict=True)
    summary = {
        "format": REPORT_FORMAT,
        "version": __version__,
        **totals,
        "rows_set_aside": sum(part.set_aside_count for part in run.parts),
        "unread": list(dict.fromkeys(message for part in run.parts for message in part.unread)),
        "parts": [
            {
                "name": part.name,
                "split": split,
                "layout": layout.name,
                **{key: paths for key, paths in layout.as_dict().items() if key != "name"},
                **_summarise_counts(counts),
                "rows_set_aside": part.set_aside_count,
            }
            for part, split, layout, counts in parts
        ],
        "overlap": list(_count_overlap([part.name for part in run.parts], scores_by_part)),
        "references": summarise_references(run),
        "leak_kinds": _count_leak_kinds(run.scores),
        "groups": summarise_groups(run),
        "phrases": summarise_phrases(run),
        "templates": _summarise_templates(scores, Corpus.from_run(run).eval_mask, totals["rows_kept"]),
        "filters": count_filter_findings(run),
        "model_labels": [
            {"model": model, "rows": row_count} for model, row_count in _count_values(run.model_labels["model"]).items()
        ],
        "columns": run.column_names,
        "weights": run.weights,
        "fitted": {name: getattr(run.profile, name) for name in ("semantic_threshold", "topic_threshold")},
        "seconds": {step: round(seconds, 3) for step, seconds in run.seconds.items()},
    }
    return replace_path_entries(summary, run)


def replace_path_entries(summary: Summary, run: Run) -> Summary:
    """Return `summary` with every entry that may contain a local path taken from `run`."""
    profile = run.profile
    return summary | {
        "parts": [entry | {"origin": part.origin} for entry, part in zip(summary["parts"], run.parts, strict=True)],
        "references": [
            entry | {"origin": reference["origin"]}
            for entry, reference in zip(summary["references"], run.references, strict=True)
        ],
        "settings": run.settings.as_dict(),
        "model": profile.model and {"name": profile.model, "revision": profile.revision, "backend": profile.backend},
        "command": build_command(run),
    }


def summarise_verdicts(run: Run) -> dict[str, Any]:
    """Return only the row counts of `summarise_run`: totals, `verdicts` and `reasons`."""
    return _summarise_counts(_count_verdicts(run.scores))


def summarise_references(run: Run) -> list[dict[str, Any]]:
    """Return `run.references`, with leaking rows that were kept moved from `rows_dropped` to `rows_review`.

    The leak scan counts the rows that reach the drop threshold, but these are kept if `drop` does not include "leak".
    """
    hits = run.leaks.select(["row", "leak_source"]).filter(pc.equal(run.leaks["verdict"], "drop"))
    kept_hits = hits.filter(pc.not_equal(run.scores["verdict"], "drop").take(hits["row"]))
    references = []
    for reference in run.references:
        kept_count = len(pc.unique(kept_hits["row"].filter(pc.equal(kept_hits["leak_source"], reference["name"]))))
        dropped_count, review_count = reference["rows_dropped"] - kept_count, reference["rows_review"] + kept_count
        references.append(reference | {"rows_dropped": dropped_count, "rows_review": review_count})
    return references


def _count_values(values: pa.ChunkedArray) -> dict[Any, int]:
    return {entry["values"]: entry["counts"] for entry in pc.value_counts(values).to_pylist()}


def _count_verdicts(scores: pa.Table) -> VerdictCounts:
    flagged = scores.select(["verdict", "reason"]).filter(pc.not_equal(scores["verdict"], "keep"))
    counts: VerdictCounts = Counter({("keep", None): len(scores) - len(flagged)})
    for verdict in ("drop", "review"):
        reasons = _count_values(flagged["reason"].filter(pc.equal(flagged["verdict"], verdict)))
        counts.update({(verdict, reason): count for reason, count in reasons.items()})
    return counts


def _summarise_counts(counts: VerdictCounts) -> dict[str, Any]:
    verdicts = dict.fromkeys(VERDICTS, 0)
    reasons: dict[str, dict[str, int]] = {}
    for (verdict, reason), count in counts.most_common():
        verdicts[verdict] += count
        if reason:
            reasons.setdefault(reason, {"drop": 0, "review": 0})[verdict] = count
    return {
        "rows_in": counts.total(),
        "rows_kept": verdicts["keep"] + verdicts["review"],
        "rows_dropped": verdicts["drop"],
        "verdicts": verdicts,
        "reasons": reasons,
    }


def _count_overlap(part_names: list[str], scores_by_part: list[pa.Table]) -> Iterator[dict[str, Any]]:
    """Yield, for each ordered pair of parts, the dropped and review rows of the first whose match is in the second."""
    if len(part_names) == 1:
        return
    for name, scores in zip(part_names, scores_by_part, strict=True):
        dropped, review = (
            _count_values(scores["match_source"].filter(pc.equal(scores["verdict"], verdict)))
            for verdict in ("drop", "review")
        )
        for other in part_names:
            if other != name and (other in dropped or other in review):
                counts = {"rows_dropped": dropped.get(other, 0), "rows_review": review.get(other, 0)}
                yield {"part": name, "repeats": other, **counts}


def _count_leak_kinds(scores: pa.Table) -> dict[str, dict[str, int]]:
    """Return, for each kind of leak, the number of its rows that were dropped and that were kept for review."""
    leaks = scores.select(["leak_kind", "verdict"]).filter(pc.is_valid(scores["leak_kind"]))
    dropped = _count_values(leaks["leak_kind"].filter(pc.equal(leaks["verdict"], "drop")))
    return {
        kind: {"drop": dropped.get(kind, 0), "review": count - dropped.get(kind, 0)}
        for kind, count in Counter(_count_values(leaks["leak_kind"])).most_common()
    }


def _summarise_templates(scores: pa.Table, eval_mask: BoolArray, kept_count: int) -> dict[str, Any]:
    """Count the training rows in template families."""
    members = scores.select(["template_id", "verdict"]).filter(scores["template_id"].is_valid().to_numpy() & ~eval_mask)
    kept_ids = members["template_id"].filter(pc.not_equal(members["verdict"], "drop"))
    return {
        "families": len(pc.unique(members["template_id"])),
        "rows": len(members),
        "share": len(members) / max(int((~eval_mask).sum()), 1),
        "effective_rows": kept_count - len(kept_ids) + len(pc.unique(kept_ids)),
    }
