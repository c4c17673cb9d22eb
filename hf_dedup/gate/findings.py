"""Collect the findings that a check counts, excluding those that a baseline accepts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.gate.baseline import Baseline, FindingKind
from hf_dedup.rows.sides import LEGACY_RELEASES, to_legacy_sides
from hf_dedup.run import Run
from hf_dedup.scoring.labels import compute_content_key, compute_row_keys
from hf_dedup.settings import DUPLICATE_REASONS, Settings
from hf_dedup.tables import encode_names
from hf_dedup.text.arrays import take_rows

COUNTED_AS_DUPLICATES = (*DUPLICATE_REASONS, "redundant")
FILTER_OPTIONS = (
    *("rules", "min_length", "max_length", "labels", "topics"),
    *("known_bad", "anomaly_share", "passages", "refusals", "max_opening_share"),
)
# Every run looks for these, so they count as filter findings only if `drop` includes them.
OPTIONAL_DROP_REASONS = ("conflict", "defect")


@dataclass(frozen=True)
class Finding:
    """One counted row. It contains no text of the row or the benchmark, because CI logs are often public."""

    kind: FindingKind
    level: str  # "drop" or "review"
    location: str
    match: str  # the reference item, the filter, the location of the other row, or the family
    score: float | None = None
    field: str | None = None  # for a leak: the path of the string that contains it, and the span in that string
    start: int | None = None
    end: int | None = None
    row: int = 0  # index across all parts


def has_filters(settings: Settings) -> bool:
    """Return whether `settings` request any check that yields findings of the kind "filter"."""
    drops_optional_reason = any(reason in settings.drop for reason in OPTIONAL_DROP_REASONS)
    return drops_optional_reason or any(getattr(settings, name) for name in FILTER_OPTIONS)


class FindingCollector:
    """Collect the findings of the given `kinds` in a run.

    Attributes:
        new_findings: The findings that `baseline` does not accept.
        accepted_count: The number of findings that it accepts.
        updated_baseline: A baseline that accepts all findings of this run.
    """

    def __init__(self, run: Run, kinds: set[FindingKind], baseline: Baseline | None) -> None:
        self._run, self._total_count = run, 0
        self._side_tables = [run.sides]
        if baseline:
            self._side_tables += [to_legacy_sides(run.parts, run.layouts, release) for release in LEGACY_RELEASES]
        self._remaining = {kind: Counter(baseline.accepted.get(kind, {}) if baseline else {}) for kind in kinds}
        self.updated_baseline = Baseline(1, {kind: Counter() for kind in kinds})
        finders = {
            "leak": self._find_leaks,
            "filter": self._find_filtered_rows,
            "duplicate": self._find_duplicates,
            "template": self._find_template_rows,
        }
        self.new_findings = [finding for kind, find in finders.items() if kind in kinds for finding in find()]
        self.accepted_count = self._total_count - len(self.new_findings)

    def _record_finding(self, kind: FindingKind, keys: Sequence[str]) -> bool:
        """Add a finding to `updated_baseline`, and return whether it is new. Any of its `keys` may be accepted."""
        self.updated_baseline.accepted[kind][keys[0]] += 1
        remaining = self._remaining[kind]
        key = max(keys, key=remaining.__getitem__)
        remaining[key] -= 1
        return remaining[key] < 0

    def _compute_keys(self, rows: list[int]) -> list[tuple[str, ...]]:
        """Return each row's content key. With a baseline, also return the keys that earlier releases computed."""
        indices = np.array(rows, np.int64)
        return list(zip(*(compute_row_keys(take_rows(sides, indices)) for sides in self._side_tables), strict=True))

    def _get_location(self, row: int) -> str:
        part, source_row = self._run.locate_row(row)
        return part.get_location(source_row)

    def _find_leaks(self) -> Iterator[Finding]:
        hits = self._run.leaks.drop_columns("evidence").sort_by([("score", "descending"), ("row", "ascending")])
        self._total_count += len(hits)
        for hit, keys in zip(hits.to_pylist(), self._compute_keys(hits["row"].to_pylist()), strict=True):
            if self._record_finding("leak", [compute_content_key([key, hit["item"] or ""]) for key in keys]):
                yield Finding(
                    kind="leak",
                    level=hit["verdict"],
                    location=self._get_location(hit["row"]),
                    match=f"{hit['leak_source']}[{hit['leak_row']}]",
                    score=round(hit["score"], 3),
                    **{name: hit[name] for name in ("field", "start", "end", "row")},
                )

    def _find_filtered_rows(self) -> Iterator[Finding]:
        """Yield one finding per row and filter, drops first. A row counts even if another reason takes precedence."""
        drop_reasons = self._run.settings.drop
        optional_reasons = [reason for reason in OPTIONAL_DROP_REASONS if reason in drop_reasons]
        findings, scores = self._run.findings, self._run.scores
        is_counted = findings["filter"].is_valid().to_numpy() | (
            encode_names(findings["reason"], ["rule", *optional_reasons]) >= 0
        )
        is_dropped = pc.equal(scores["verdict"], "drop").to_numpy()
        levels: dict[tuple[int, str], str] = {}
        for finding in findings.select(["row", "filter", "reason", "verdict"]).filter(is_counted).to_pylist():
            key = finding["row"], finding["filter"] or finding["reason"]
            if levels.get(key) != "drop":
                causes_drop = finding["reason"] in drop_reasons or finding["reason"] == "redundant"
                is_drop = finding["verdict"] == "drop" and causes_drop and is_dropped[finding["row"]]
                levels[key] = "drop" if is_drop else "review"
        is_conflict = encode_names(scores["reason"], ["conflict"]) >= 0
        levels |= {(row, "conflict"): "drop" for row in np.flatnonzero(is_dropped & is_conflict).tolist()}

        self._total_count += len(levels)
        ordered = sorted(levels, key=lambda key: (levels[key] != "drop", key))
        for (row, name), keys in zip(ordered, self._compute_keys([row for row, _ in ordered]), strict=True):
            if self._record_finding("filter", [compute_content_key([key, name]) for key in keys]):
                yield Finding("filter", levels[row, name], self._get_location(row), name, row=row)

    def _find_duplicates(self) -> Iterator[Finding]:
        """Row order decides which member of a cluster is kept, so the baseline records every member."""
        scores = self._run.scores.select(["verdict", "reason", "match_source", "match_row"])
        is_dropped = pc.equal(scores["verdict"], "drop").to_numpy()
        is_duplicate = is_dropped & (encode_names(scores["reason"], COUNTED_AS_DUPLICATES) >= 0)
        originals = self._run.offsets.get_match_rows(scores.filter(is_duplicate))
        duplicates_by_original = defaultdict(list)
        for row, original in zip(np.flatnonzero(is_duplicate).tolist(), originals.tolist(), strict=True):
            if original >= 0:
                duplicates_by_original[original].append(row)
                self._total_count += 1
        clusters = [[original, *rows] for original, rows in duplicates_by_original.items()]
        keys = iter(self._compute_keys([row for cluster in clusters for row in cluster]))
        for cluster in clusters:
            new_rows = [row for row in cluster if self._record_finding("duplicate", next(keys))]
            for row in new_rows[1:] if len(new_rows) == len(cluster) else new_rows:  # one member is the original
                match = cluster[1] if row == cluster[0] else cluster[0]
                yield Finding("duplicate", "drop", self._get_location(row), self._get_location(match), row=row)

    def _find_template_rows(self) -> Iterator[Finding]:
        template_ids = self._run.scores["template_id"]
        is_member = template_ids.is_valid().to_numpy() & ~Corpus.from_run(self._run).eval_mask
        rows = np.flatnonzero(is_member).tolist()
        self._total_count += len(rows)
        member_ids = template_ids.filter(is_member).to_pylist()
        for row, template_id, keys in zip(rows, member_ids, self._compute_keys(rows), strict=True):
            if self._record_finding("template", keys):
                yield Finding("template", "review", self._get_location(row), f"family {template_id}", row=row)
