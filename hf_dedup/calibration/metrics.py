"""Compute precision, recall and F1 of weighted pairs, with confidence intervals."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hf_dedup.typing import BoolArray, DoubleArray

Z_95 = 1.959964  # the normal quantile of a two-sided 95% interval


class Estimate(NamedTuple):
    """A value with its 95% confidence interval. The value is NaN if it has no observations."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "undefined" if np.isnan(self.value) else f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Metrics:
    """The quality of binary predictions, where the positive class is "same"."""

    precision: Estimate
    recall: Estimate
    f1: Estimate

    @classmethod
    def from_predictions(cls, predicted: BoolArray, same: BoolArray, weights: DoubleArray) -> Self:
        """Compare `predicted` with the labels `same`, under the sampling `weights`."""

        def estimate_true_positive_share(subset: BoolArray) -> Estimate:
            return estimate_proportion((predicted & same)[subset], weights[subset])

        # F1 is 2J / (1 + J), where J is the Jaccard index of the two sets. J is a proportion, so it has an interval.
        f1 = Estimate(*(2 * jaccard / (1 + jaccard) for jaccard in estimate_true_positive_share(predicted | same)))
        return cls(estimate_true_positive_share(predicted), estimate_true_positive_share(same), f1)


def compute_effective_size(weights: DoubleArray) -> float:
    """Return Kish's effective sample size: the number of equally weighted pairs that give the same variance."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def estimate_proportion(successes: BoolArray, weights: DoubleArray) -> Estimate:
    """Return the weighted proportion of `successes` with its Wilson score interval."""
    if not len(successes):
        return Estimate(np.nan, 0, 1)
    proportion, size = float(np.average(successes, weights=weights)), compute_effective_size(weights)
    centre = (size * proportion + Z_95**2 / 2) / (size + Z_95**2)
    half_width = Z_95 * (size * proportion * (1 - proportion) + Z_95**2 / 4) ** 0.5 / (size + Z_95**2)
    return Estimate(proportion, max(centre - half_width, 0), min(centre + half_width, 1))


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """The result of predicting "same" at or above each threshold. Precision is NaN where nothing is predicted."""

    thresholds: NDArray[Any]
    precision: DoubleArray
    recall: DoubleArray
    predicted_size: DoubleArray  # the effective sample size of the predicted pairs

    @classmethod
    def from_scores(
        cls, scores: NDArray[Any], same: BoolArray, weights: DoubleArray, thresholds: NDArray[Any] | None = None
    ) -> Self:
        """Compute the curve at ascending `thresholds`, which default to every distinct score above -inf."""
        thresholds = np.unique(scores[scores > -np.inf]) if thresholds is None else thresholds
        bins = np.searchsorted(thresholds, scores, side="right")
        true_positives, predicted, squared_weights = (
            np.cumsum(np.bincount(bins, values, len(thresholds) + 1)[:0:-1])[::-1]
            for values in (weights * same, weights, weights**2)
        )
        with np.errstate(invalid="ignore"):
            recall = true_positives / weights[same].sum()
            return cls(thresholds, true_positives / predicted, recall, predicted**2 / squared_weights)

    @property
    def f1(self) -> DoubleArray:
        return np.nan_to_num(2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12))

    @property
    def average_precision(self) -> float:
        return float(np.nansum(-np.diff(self.recall, append=0) * self.precision))
