"""Search for the settings that best fit labelled pairs. Each setting changes only as far as the labels justify."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from hf_dedup.calibration.metrics import PrecisionRecallCurve, compute_effective_size
from hf_dedup.calibration.pair_evaluation import compute_max_thresholds, list_lower_thresholds
from hf_dedup.calibration.weights import fit_classic_weights, fit_logistic_weights
from hf_dedup.errors import DedupError
from hf_dedup.profile import Profile
from hf_dedup.scoring.changes import MAX_DROPPABLE_DIFFERENCE, Difference
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, DoubleArray

THRESHOLD_GRID = np.arange(1, 200) / 200
GUARD_LEVELS = tuple(MAX_DROPPABLE_DIFFERENCE)  # the strictest first
POSITIVE_CLASS_NAMES = {"drop": "dropped", "review": "reviewed or dropped"}  # by the goal's verdict


@dataclass(frozen=True)
class Goal:
    """What the search maximises: F1, or under a minimum on recall or precision, the other of the two."""

    verdict: Literal["drop", "review"] = "drop"  # a pair is predicted "same" if its verdict is at least this
    min_recall: float | None = None
    min_precision: float | None = None

    def __post_init__(self) -> None:
        if self.verdict not in POSITIVE_CLASS_NAMES:
            raise DedupError(f"`verdict` must be drop or review, got {self.verdict!r}")
        if self.min_recall is not None and self.min_precision is not None:
            values = f"{self.min_recall} and {self.min_precision}"
            raise DedupError(f"`min_recall` and `min_precision` are mutually exclusive, got {values}")
        if self.minimum is not None and not 0 < self.minimum <= 1:
            raise DedupError(f"`min_{self.metric}` must be above 0 and at most 1, got {self.minimum}")

    @property
    def minimum(self) -> float | None:
        return self.min_precision if self.min_recall is None else self.min_recall

    @property
    def metric(self) -> str:
        """Name the metric that has the minimum, or "f1" if there is none."""
        return "f1" if self.minimum is None else "precision" if self.min_recall is None else "recall"

    def __str__(self) -> str:
        target = "the best F1" if self.minimum is None else f"a {self.metric} of at least {self.minimum:g}"
        return f"{target} of {POSITIVE_CLASS_NAMES[self.verdict]} pairs"


@dataclass(frozen=True)
class SettingsSearch:
    """Labelled pairs with their evidence, against which settings are compared."""

    evidence: pa.Table
    same: BoolArray
    sample_weights: DoubleArray
    profile: Profile

    def select_pairs(self, mask: BoolArray) -> "SettingsSearch":
        """Return the search on the pairs in `mask`."""
        return SettingsSearch(self.evidence.filter(mask), self.same[mask], self.sample_weights[mask], self.profile)

    @property
    def tolerance(self) -> float:
        """Approximate one standard error of F1. Settings that differ by less count as equally good."""
        return float(0.5 / np.sqrt(2 * compute_effective_size(self.sample_weights[self.same])))

    def fit_weights(self, start: Settings) -> Settings:
        """Return `start` with its weights refitted on the pairs that the score decides, rather than a rule."""
        difference = self.evidence["difference"].to_numpy()
        scored = self.select_pairs((difference > Difference.trivial) & (difference < Difference.conflict))
        if not scored.same.any() or scored.same.all():
            return start
        arguments = (scored.evidence, scored.same, scored.sample_weights, start)
        if start.score == "classic":
            return replace(start, weights=fit_classic_weights(*arguments, scored.tolerance))
        return replace(start, weights=fit_logistic_weights(*arguments))

    def choose_thresholds(self, start: Settings, goal: Goal, fixed_options: Collection[str]) -> Settings:
        """Return `start` with the guards, candidate threshold and score threshold that best meet `goal`.

        Among settings within `tolerance` of the best, it prefers the strictest guards, then the highest candidate
        threshold, then the score threshold nearest to that of `start`. If no setting meets the goal's minimum, it
        returns the closest one. The settings named in `fixed_options` are not changed.
        """
        candidate_option, lower_values = list_lower_thresholds(start, self.profile)
        can_loosen = "guards" not in fixed_options and (goal.verdict == "drop" or "drop_threshold" not in fixed_options)
        guard_levels = GUARD_LEVELS[GUARD_LEVELS.index(start.guards) :] if can_loosen else [start.guards]
        candidate_values = [
            getattr(start, candidate_option),
            *(() if candidate_option in fixed_options else lower_values),
        ]
        variants: list[dict[str, Any]] = [
            {"guards": guards, candidate_option: value} for guards, value in product(guard_levels, candidate_values)
        ]
        start_threshold = getattr(start, f"{goal.verdict}_threshold")
        thresholds = np.union1d(THRESHOLD_GRID, start_threshold)
        curves = [self.compute_curve(replace(start, **variant), goal.verdict, thresholds) for variant in variants]
        objective = self._compute_objective(curves, goal)
        is_acceptable = objective >= objective.max() - self.tolerance
        variant_index = int(np.argmax(is_acceptable.any(axis=1)))
        threshold = float(min(thresholds[is_acceptable[variant_index]], key=lambda value: abs(value - start_threshold)))
        if goal.verdict == "drop":
            review_threshold, drop_threshold = min(start.review_threshold, threshold), threshold
        elif variants[variant_index]["guards"] != start.guards:
            # Only unguarded pairs go to review. The looser guards must not also cause drops, so the score drops none.
            review_threshold, drop_threshold = threshold, 1.0
        else:
            review_threshold, drop_threshold = threshold, max(start.drop_threshold, threshold)
        return replace(
            start, **variants[variant_index], review_threshold=review_threshold, drop_threshold=drop_threshold
        )

    def compute_curve(
        self, settings: Settings, verdict: str, thresholds: DoubleArray = THRESHOLD_GRID
    ) -> PrecisionRecallCurve:
        """Return precision and recall under `settings`, for each value in `thresholds` of the verdict's threshold."""
        scores = compute_max_thresholds(self.evidence, verdict, settings, self.profile)
        return PrecisionRecallCurve.from_scores(scores, self.same, self.sample_weights, thresholds.astype(np.float32))

    def _compute_objective(self, curves: list[PrecisionRecallCurve], goal: Goal) -> DoubleArray:
        """Return the value to maximise, with shape [curves, thresholds]. It is -inf where the minimum is not met."""

        def stack_metric(name: str) -> DoubleArray:
            stacked: DoubleArray = np.nan_to_num([getattr(curve, name) for curve in curves])
            return stacked

        values = stack_metric(goal.metric)
        if goal.minimum is None:
            return values
        if goal.metric == "recall":
            other_metric, size = "precision", np.array(compute_effective_size(self.sample_weights[self.same]))
        else:
            other_metric, size = "recall", np.maximum(stack_metric("predicted_size"), 1)
        # Aim one standard error higher. A setting that just meets the minimum would miss it on half of all new data.
        is_feasible = values >= np.minimum(goal.minimum + np.sqrt(goal.minimum * (1 - goal.minimum) / size), 1) - 1e-9
        if not is_feasible.any():
            is_feasible = values >= min(goal.minimum, values.max()) - 1e-9
        objective: DoubleArray = np.where(is_feasible, stack_metric(other_metric), -np.inf)
        return objective
