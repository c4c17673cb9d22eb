"""Count and sample the findings of each filter, for the card and the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.run import Run

FILTER_OPTIONS = ("min_length", "max_length", "topics", "known_bad", "anomaly_share", "passages")
EXAMPLE_COUNT = 3


def count_filter_findings(run: Run) -> dict[str, dict[str, int]]:
    """Count, by filter, the flagged rows and those of them that were dropped for any reason.

    A row can count under several filters.
    """
    flagged_rows = {name: pc.unique(findings["row"]) for name, findings in _iter_filter_findings(run)}
    is_dropped = pc.equal(run.scores["verdict"], "drop").to_numpy() if flagged_rows else np.zeros(0, bool)
    return {
        name: {"rows": len(rows), "rows_dropped": int(is_dropped[rows.to_numpy()].sum())}
        for name, rows in flagged_rows.items()
    }


def sample_filter_findings(run: Run) -> dict[str, list[dict[str, Any]]]:
    """Sample each filter's findings evenly from the highest score to the lowest, which shows its cut-off."""
    examples = {}
    for name, findings in _iter_filter_findings(run):
        order = pc.sort_indices(findings, [("score", "descending")])
        indices = np.linspace(0, len(findings) - 1, min(len(findings), EXAMPLE_COUNT), dtype=np.int64)
        examples[name] = findings.take(order.take(indices)).to_pylist()
    return examples


def _iter_filter_findings(run: Run) -> Iterator[tuple[str, pa.Table]]:
    """Yield the name and findings of every enabled filter, including those without findings."""
    names = [f"rules.{name}" for name in run.settings.rules]
    names += [name for name in FILTER_OPTIONS if getattr(run.settings, name)]
    return ((name, run.findings.filter(pc.equal(run.findings["filter"], name))) for name in names)
