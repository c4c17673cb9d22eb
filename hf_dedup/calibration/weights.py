"""Refit the pair score's weights to labelled pairs, staying close to the starting weights."""

from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa

from hf_dedup.calibration.metrics import PrecisionRecallCurve, compute_effective_size
from hf_dedup.scoring.score import SIMILARITY_FEATURES, compute_classic_score, get_weights
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, DoubleArray

# Standard deviations of the prior, in log-odds. The base rate of duplicates varies far more than the feature weights.
WEIGHT_PRIOR_STD, BIAS_PRIOR_STD = 0.2, 1.0
# The assumed probability that a label is wrong. At 0.1, thirty wrong labels still remove most of the cosine's weight.
LABEL_ERROR_RATE = 0.25
CLASSIC_GRID_STEPS = 10


def get_active_weights(settings: Settings) -> dict[str, float]:
    """Return the weights of the score that `settings` select."""
    fitted = "pair" if "semantic" in settings.layers else "pair_without_embeddings"
    return get_weights(settings)["classic" if settings.score == "classic" else fitted]


def fit_logistic_weights(
    evidence: pa.Table, same: BoolArray, sample_weights: DoubleArray, start: Settings
) -> dict[str, float]:
    """Fit a logistic regression under a normal prior whose mean is the weights of `start`.

    Each label is assumed to be wrong with probability `LABEL_ERROR_RATE`. A label that contradicts a confident score
    is then explained as an error and has little influence, whereas in plain logistic regression it has the most.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    prior = get_active_weights(start)
    names = [name for name in prior if name != "bias"]
    features = np.column_stack([evidence[name].to_numpy() for name in names]).astype(float)
    pair_weights = sample_weights * compute_effective_size(sample_weights) / sample_weights.sum()
    prior_logits = prior["bias"] + features @ [prior[name] for name in names]
    # Centring stops a feature from acting as a bias. Scaling gives every step a standard normal prior.
    means = np.average(features, axis=0, weights=pair_weights)
    design = np.column_stack([np.full(len(features), BIAS_PRIOR_STD), (features - means) * WEIGHT_PRIOR_STD])
    signs = np.where(same, 1, -1)

    def compute_loss_and_gradient(steps: DoubleArray) -> tuple[float, DoubleArray]:
        probabilities = expit(signs * (prior_logits + design @ steps))  # of each pair's label, if it is correct
        likelihoods = LABEL_ERROR_RATE + (1 - 2 * LABEL_ERROR_RATE) * probabilities
        slopes = signs * (1 - 2 * LABEL_ERROR_RATE) * probabilities * (1 - probabilities) / likelihoods
        return steps @ steps / 2 - pair_weights @ np.log(likelihoods), steps - design.T @ (pair_weights * slopes)

    # No weight changes its sign: a similarity never lowers the score, and a difference never raises it.
    steps_to_zero = {name: -prior[name] / WEIGHT_PRIOR_STD for name in names}
    bounds = [(step, None) if name in SIMILARITY_FEATURES else (None, step) for name, step in steps_to_zero.items()]
    steps = minimize(compute_loss_and_gradient, np.zeros(len(prior)), jac=True, bounds=[(None, None), *bounds]).x
    changes = dict(zip(names, steps[1:] * WEIGHT_PRIOR_STD, strict=True))
    changes["bias"] = steps[0] * BIAS_PRIOR_STD - means @ steps[1:] * WEIGHT_PRIOR_STD
    return {name: round(float(weight + changes[name]), 3) + 0 for name, weight in prior.items()}  # + 0 removes -0.0


def fit_classic_weights(
    evidence: pa.Table, same: BoolArray, sample_weights: DoubleArray, start: Settings, tolerance: float
) -> dict[str, float]:
    """Return the mixture nearest to that of `start` whose average precision is within `tolerance` of the best."""
    prior = get_active_weights(start)
    similarities = {name: evidence[name].to_numpy() for name in prior}
    mixtures = [prior] + [
        {name: step / CLASSIC_GRID_STEPS for name, step in zip(prior, steps, strict=True)}
        for steps in product(range(CLASSIC_GRID_STEPS + 1), repeat=len(prior))
        if sum(steps) == CLASSIC_GRID_STEPS
    ]
    scores = (compute_classic_score(similarities, replace(start, weights=mixture)) for mixture in mixtures)
    areas = np.array(
        [PrecisionRecallCurve.from_scores(score, same, sample_weights).average_precision for score in scores]
    )
    acceptable = [mixtures[index] for index in np.flatnonzero(areas >= areas.max() - tolerance)]
    return min(acceptable, key=lambda mixture: sum((mixture[name] - prior[name]) ** 2 for name in prior))
