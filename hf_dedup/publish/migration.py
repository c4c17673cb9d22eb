"""Add the columns that a run from an earlier release lacks."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_dedup.groups.selection import get_run_groups
from hf_dedup.leaks.kinds import infer_leak_kinds
from hf_dedup.run import Run
from hf_dedup.tables import LEAKS, SCORES, replace_columns


def migrate_run(run: Run) -> Run:
    """Return `run` with the current schemas. Verdicts never change, and no model is loaded."""
    run = replace(run, findings=_add_match_texts(run.findings))
    if "group_id" in run.scores.column_names:
        return run
    # Releases 0.1 and 0.2 had neither groups nor kinds of leak.
    leaks, groups = run.leaks.append_column("leak_kind", infer_leak_kinds(run.leaks)), get_run_groups(run)
    columns = dict(zip(run.scores.column_names, run.scores.columns, strict=True))
    columns |= {name: groups[name] for name in ("group_id", "group_size")}
    columns["leak_kind"] = _find_row_leak_kinds(run.scores, leaks)
    features = [name for name in columns if name not in SCORES.names]
    scores = pa.table({name: columns[name] for name in (*features, *SCORES.names)})
    return replace(run, scores=scores, leaks=leaks.select(LEAKS.names), groups=groups)


def _find_row_leak_kinds(scores: pa.Table, leaks: pa.Table) -> pa.Array:
    """Return the kind of each row's leak. A duplicate has no hit of its own, so hits are matched by item and score."""
    hits = zip(*(leaks[name].to_pylist() for name in ("leak_source", "leak_row", "score")), strict=True)
    hit_indices = {hit: index for index, hit in enumerate(hits)}
    has_leak = scores["leak_source"].is_valid().to_numpy()
    row_hits = scores.select(["leak_source", "leak_row", "leak_score"]).filter(has_leak).to_pylist()
    indices = np.zeros(len(scores), np.int64)
    indices[has_leak] = [hit_indices[tuple(hit.values())] for hit in row_hits]
    return leaks["leak_kind"].combine_chunks().take(pa.array(indices, mask=~has_leak))


def _add_match_texts(findings: pa.Table) -> pa.Table:
    """Release 0.1.0 had no `match_text` column, and appended the text of a match in an index to `detail`."""
    if "match_text" in findings.column_names:
        return findings
    details = [detail.partition(". The stored row reads: ") for detail in findings["detail"].to_pylist()]
    texts = pa.array([text if separator else None for _, separator, text in details], pa.large_string())
    return replace_columns(findings.append_column("match_text", texts), detail=[detail for detail, *_ in details])
