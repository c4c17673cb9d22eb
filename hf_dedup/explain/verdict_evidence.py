"""Find the pair, leak or finding that determined a row's verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.explain.comparison import get_match_index, get_record
from hf_dedup.run import Run
from hf_dedup.settings import DUPLICATE_REASONS
from hf_dedup.tables import encode_names
from hf_dedup.typing import Record, RowIndices


@dataclass(frozen=True)
class VerdictEvidence:
    """The records behind one verdict."""

    row: int  # the requested row, or the dropped row that it duplicates and whose verdict it inherits
    other: int | None = None  # the row that it is compared with
    pair: Record | None = None  # the scored pair of `row` and `other`
    leak: Record | None = None
    finding: Record | None = None

    @property
    def finding_text(self) -> str:
        """The finding's detail, followed by the text of its match if that is in an index. Empty without a finding."""
        if not self.finding:
            return ""
        match_text = self.finding["match_text"]
        return f"{self.finding['detail']}" + ("" if match_text is None else f". The stored row reads: {match_text}")


def find_verdict_evidence(run: Run, row: int) -> VerdictEvidence:
    """Return the evidence for the verdict of `row`. For a row without a reason, return its highest-scoring pair."""
    reason, source, source_row = reason_and_match = _get_reason_and_match(run, row)
    is_row = pc.field("row") == row
    if reason is None:
        if pair := _find_best_record(run.pairs, is_row | (pc.field("match") == row)):
            return VerdictEvidence(row, pair["match" if pair["row"] == row else "row"], pair)
        return VerdictEvidence(row)
    match = None
    if reason == "leak":
        is_item = (pc.field("leak_source") == source) & (pc.field("leak_row") == source_row)
        if leak := _find_best_record(run.leaks, is_row & is_item):
            return VerdictEvidence(row, leak=leak)
    else:
        match = get_match_index(run, row)
        pair = None if match is None else _find_best_record(run.pairs, is_row & (pc.field("match") == match))
        finding = _find_best_record(run.findings, is_row & (pc.field("reason") == reason))
        if finding or (pair and pair["reason"] == reason):
            return VerdictEvidence(row, match, pair, finding=finding)
    for original in run.pairs.filter(is_row & (pc.field("verdict") == "drop"))["match"].to_pylist():
        if _get_reason_and_match(run, original) == reason_and_match:
            return find_verdict_evidence(run, original)
    return VerdictEvidence(row, match, pair if match is not None else None)


def describe_model_labels(run: Run, row: int) -> list[str]:
    """Return one phrase for each label that a judge model gave `row`, with the model's name and reason."""
    labels = run.model_labels.filter(pc.equal(run.model_labels["row"], row)).to_pylist()
    return [
        f"model-labelled {label['label']} by {label['model']}" + (f": {label['reason']}" if label["reason"] else "")
        for label in labels
    ]


def find_retained_originals(run: Run) -> RowIndices:
    """Return, for each row that was dropped as a duplicate, the index of the kept row. Other rows get -1."""
    dropped_mask = pc.equal(run.scores["verdict"], "drop").to_numpy()
    dropped = run.scores.select(["reason", "match_source", "match_row"]).filter(dropped_mask)
    is_duplicate = encode_names(dropped["reason"], DUPLICATE_REASONS) >= 0
    originals = np.full(len(dropped_mask), -1)
    originals[dropped_mask] = np.where(is_duplicate, run.offsets.get_match_rows(dropped), -1)
    return originals


def _get_reason_and_match(run: Run, row: int) -> tuple[Any, ...]:
    return tuple(run.scores[name][row].as_py() for name in ("reason", "match_source", "match_row"))


def _find_best_record(table: pa.Table, condition: pc.Expression) -> Record | None:
    matching = table.filter(condition)
    sort_keys = [(name, "descending") for name in ("score", "ngram_similarity") if name in table.column_names]
    return get_record(matching, pc.sort_indices(matching, sort_keys)[0].as_py()) if len(matching) else None
