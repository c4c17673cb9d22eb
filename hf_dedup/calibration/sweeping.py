"""Verdict counts under other thresholds, from a run's stored evidence. No candidate search is repeated."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.calibration.pair_evaluation import get_candidate_mask
from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.layers.indirect import find_indirect_pairs
from hf_dedup.layers.keys import add_row_keys, get_row_keys
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import append_same_core
from hf_dedup.layers.semantic import get_semantic_threshold
from hf_dedup.leaks.detection import apply_leak_labels
from hf_dedup.pipeline.rescoring import rescore_guarded_pairs
from hf_dedup.pipeline.verdicts import Evidence, decide_verdicts
from hf_dedup.result import Result
from hf_dedup.run import Run
from hf_dedup.scoring.decide import decide_pairs
from hf_dedup.scoring.labels import Labels
from hf_dedup.scoring.resolve import find_kept_rows, get_dropped_mask
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import LAYERS, Settings
from hf_dedup.tables import DROP, REVIEW, VERDICTS, encode_names, replace_columns
from hf_dedup.typing import BoolArray

CANDIDATE_SETTINGS = ("near_threshold", "semantic_threshold")
PAIR_SETTINGS = ("drop_threshold", "review_threshold", "guards", *CANDIDATE_SETTINGS)
LEAK_SETTINGS = ("leak_threshold", "leak_review_threshold")
DEFAULT_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
GUARD_LEVELS = ("words", "facts", "none")
MAX_COMBINATIONS = 1000


@dataclass(frozen=True)
class SweepPoint:
    """The number of rows that a run with these `changes` would drop and send to review."""

    changes: dict[str, Any]
    dropped: int
    review: int
    current: bool  # the changes equal the run's own settings
    estimate: bool  # a real run would compute evidence that this run did not store


def sweep(result: Result, **values: Sequence[float | str]) -> list[SweepPoint]:
    """Count the verdicts of `result` under other thresholds.

    Args:
        result: A finished or loaded run.
        **values: The values to try for each setting, such as `drop_threshold=[0.6, 0.7]`. Every combination is tried.
            Default: each setting that affects the run is varied alone over its range. If `guards` is given, the
            pairs that only looser guards admit are scored again, with the run's model.

    Returns:
        One `SweepPoint` per combination.

    >>> from hf_dedup import clean
    >>> [point.dropped for point in sweep(clean(["Owl.", "owl"], layers=["exact"]), drop_threshold=[0.9])]
    [1]
    """
    if unknown := values.keys() - {*PAIR_SETTINGS, *LEAK_SETTINGS}:
        raise DedupError(f"{min(unknown)} needs a new run; a sweep takes {', '.join(PAIR_SETTINGS + LEAK_SETTINGS)}")
    grid = {name: _validate_values(name, setting_values) for name, setting_values in values.items()}
    if (count := np.prod([len(setting_values) for setting_values in grid.values()], dtype=float)) > MAX_COMBINATIONS:
        raise DedupError(f"these values make {count:,.0f} combinations, and the limit is {MAX_COMBINATIONS:,}")
    sweeper = _Sweeper(result.run, rescores_pairs="guards" in values)
    combinations = [dict(zip(grid, combination, strict=True)) for combination in product(*grid.values())]
    return [sweeper.count_verdicts(changes) for changes in (combinations if values else sweeper.list_default_changes())]


def _validate_values(name: str, values: Any) -> list[Any]:
    return [
        getattr(Settings.from_options(**{name: value}), name) for value in (values if np.ndim(values) else [values])
    ]


class _Sweeper:
    """Applies other thresholds to a run's pairs and leaks, and passes them to the pipeline's `decide_verdicts`."""

    def __init__(self, run: Run, *, rescores_pairs: bool) -> None:
        self.run, self.evidence, self.rescores_pairs = run, Evidence.from_run(run), rescores_pairs
        self._pairs_by_guards: dict[str, pa.Table] = {}
        self.settings = replace(run.settings, semantic_threshold=get_semantic_threshold(run.settings, run.profile))
        self.backend = LocalBackend(Corpus.from_run(run), run.settings)
        if "skeleton" in run.scores.column_names:
            self.backend.partition.features["skeleton"] = run.scores["skeleton"]
        self.has_labels = not run.settings.labels or os.path.isfile(run.settings.labels)
        self.labels = Labels.load(run, run.settings.labels if self.has_labels else None)
        # The run stored nothing below these values.
        self.min_values = {name: getattr(self.settings, name) for name in CANDIDATE_SETTINGS}
        self.min_values |= dict.fromkeys(LEAK_SETTINGS, run.settings.min_leak_score)

    def list_default_changes(self) -> list[dict[str, Any]]:
        names = ["drop_threshold", "review_threshold", *(["leak_threshold"] if "leak" in self.run.weights else [])]
        names += [f"{layer}_threshold" for layer in ("near", "semantic") if layer in self.settings.layers]
        changes: list[dict[str, Any]] = [{"guards": guards} for guards in GUARD_LEVELS]
        for name in names:
            thresholds = sorted({*DEFAULT_THRESHOLDS, getattr(self.settings, name)})
            changes += [{name: threshold} for threshold in thresholds if threshold >= self.min_values.get(name, 0)]
        return changes

    def count_verdicts(self, changes: dict[str, Any]) -> SweepPoint:
        for name in changes.keys() & self.min_values.keys():
            if changes[name] is None or changes[name] < self.min_values[name]:
                raise DedupError(
                    f"the run kept nothing under {self.min_values[name]:g}, so {name}={changes[name]} needs a new run"
                )
        settings = replace(self.settings, **changes)
        changed_names = {name for name, value in changes.items() if value != getattr(self.settings, name)}
        evidence = self.evidence._replace(pairs=self._decide_pairs(settings, changed_names))
        if changed_names.intersection(LEAK_SETTINGS):
            evidence = evidence._replace(leaks=self._decide_leaks(settings))
        scores, _ = decide_verdicts(self.backend, evidence, self.labels, settings)
        counts = np.bincount(encode_names(scores["verdict"], VERDICTS), minlength=len(VERDICTS))
        is_estimate = self._is_estimate(evidence, settings, changed_names)
        return SweepPoint(changes, int(counts[DROP]), int(counts[REVIEW]), not changed_names, is_estimate)

    def _decide_pairs(self, settings: Settings, changed_names: set[str]) -> pa.Table:
        if self.rescores_pairs and settings.guards not in self._pairs_by_guards:
            scoring_settings = replace(self.settings, guards=settings.guards)
            self._pairs_by_guards[settings.guards] = rescore_guarded_pairs(self.run, scoring_settings)
        pairs = decide_pairs(self._pairs_by_guards.get(settings.guards, self.run.pairs), settings)
        if not changed_names.intersection(CANDIDATE_SETTINGS):
            return pairs
        is_candidate = get_candidate_mask(append_same_core(pairs, self._core_hashes), settings, self.run.profile)
        if "semantic" in settings.layers:  # only copies have no cosine, and theirs would pass
            is_candidate |= np.isnan(pairs["semantic_similarity"].to_numpy())
        return pairs.filter(is_candidate | pairs["labelled"].fill_null(False).to_numpy())

    def _decide_leaks(self, settings: Settings) -> pa.Table:
        is_of_split = pc.is_null(self.run.leaks["evidence"])  # decided by the pair score, whose evidence is not stored
        leaks = self.run.leaks.filter(pc.invert(is_of_split))
        scores = leaks["score"].to_numpy()
        leaks = replace_columns(leaks, verdict=np.where(scores >= settings.leak_threshold, "drop", "review"))
        leaks = apply_leak_labels(leaks.filter(scores >= settings.min_leak_score), self.labels)
        return pa.concat_tables([leaks, self.run.leaks.filter(is_of_split)])

    @cached_property
    def _core_hashes(self) -> NDArray[np.uint64]:
        partition = Partition(self.backend.corpus, replace(self.settings, layers=()))
        add_row_keys(partition, self.run.profile.common_ngrams)
        return get_row_keys(partition).core_hashes

    def _mark_reactivated_rows(self, pairs: pa.Table) -> BoolArray:
        """Return the copies whose original is dropped. A run would search for their own neighbours."""
        ranks, differences = self.evidence.ranks, pairs["difference"].to_numpy()
        originals, _ = find_kept_rows(pairs.filter(differences <= Difference.trivial), ranks)
        exact_originals, _ = find_kept_rows(pairs.filter(differences == Difference.none), ranks)
        return np.asarray((originals != exact_originals) & (find_kept_rows(pairs, ranks)[0][originals] != originals))

    def _is_estimate(self, evidence: Evidence, settings: Settings, changed_names: set[str]) -> bool:
        """Return whether a run with `settings` could score other pairs, or find other leaks or groups."""
        if not (self.has_labels and changed_names):
            return not self.has_labels
        run_settings, row_count = self.settings, len(evidence.ranks)
        dropped_leaks = [get_dropped_mask(leaks, row_count, settings) for leaks in (evidence.leaks, self.run.leaks)]
        # The scorer skips the encoder for pairs that cannot reach the review threshold.
        is_unscored = min(settings.review_threshold, settings.drop_threshold) < run_settings.review_threshold
        return bool(
            changed_names & {"near_threshold", "guards"}  # the near layer would select other candidates
            or (is_unscored and "semantic" in settings.layers)
            or (changed_names.intersection(CANDIDATE_SETTINGS) and not set(settings.layers) <= set(LAYERS))
            or (changed_names.intersection(PAIR_SETTINGS) and self.backend.corpus.eval_mask.any())
            or settings.size  # a selection depends on the groups, and those on the duplicates
            or settings.max_per_group
            or (dropped_leaks[0] != dropped_leaks[1]).any()  # dropped leaks are excluded from the layers
            or self._changes_follow_up_searches(evidence.pairs)
        )

    def _changes_follow_up_searches(self, pairs: pa.Table) -> bool:
        """Return whether the changed verdicts of `pairs` affect the searches that a run makes after a drop."""
        if pairs["verdict"].equals(self.run.pairs["verdict"]):
            return False
        ranks = self.evidence.ranks
        return any(
            find_indirect_pairs(table, ranks, find_kept_rows(table, ranks)[0], self.settings.near_threshold).size
            or ("semantic" in self.settings.layers and self._mark_reactivated_rows(table).any())
            for table in (pairs, self.run.pairs)
        )
