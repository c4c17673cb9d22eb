"""The leak score: logistic models over named features. benchmarks/fit_leaks.py fits them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hf_dedup.leaks.pairs import Pairs
from hf_dedup.typing import DoubleArray

type ModelWeights = dict[str, dict[str, float]]  # by model, then by term

WEIGHTS_PATH = Path(__file__).with_name("weights.toml")
WEIGHTS: ModelWeights = tomllib.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))


def compute_term(pairs: Pairs, term: str) -> DoubleArray:
    """Return the values of `term`: "bias", a feature, or a product of features such as "words*length"."""
    values = np.ones(pairs.size)
    for feature in list_features([term]):
        values = values * pairs[feature]
    return values


def list_features(terms: Mapping[str, float] | list[str]) -> list[str]:
    """Return the factors of all `terms`, with repetitions."""
    return [feature for term in terms if term != "bias" for feature in term.split("*")]


def compute_log_odds(pairs: Pairs, weights: Mapping[str, float]) -> DoubleArray:
    """Return the log-odds that a model with these `weights` gives each pair."""
    return sum((weight * compute_term(pairs, term) for term, weight in weights.items()), np.zeros(pairs.size))


def to_probability(log_odds: DoubleArray) -> DoubleArray:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def explain_leak_score(
    evidence: Mapping[str, float], weights: Mapping[str, float]
) -> tuple[str, list[tuple[str, float, float]]]:
    """Return the model that scored a hit, and the (term, value, weight) triples whose sum is its log-odds.

    Args:
        evidence: The hit's `evidence`. It has the model's name as a key, except in runs of releases up to 0.2.1.
        weights: The run's `weights["leak"]`, keyed by "model.term".

    >>> explain_leak_score({"copy": 1.0, "words": 0.5}, {"copy.bias": -1.0, "copy.words*words": 4.0, "gate.bias": 2.0})
    ('copy', [('bias', 1.0, -1.0), ('words*words', 0.25, 4.0)])
    """
    if "gate.row_closeness" not in weights:
        model = next(name for name in evidence if f"{name}.bias" in weights)
    elif "closeness" in evidence:
        model = next((name for name in ("code", "translated") if evidence.get(name)), "reworded")
    else:
        model = "copied"
    pairs = Pairs({name: np.array([value]) for name, value in evidence.items()}, row=np.zeros(1))
    terms = {name.removeprefix(f"{model}."): weight for name, weight in weights.items() if name.startswith(f"{model}.")}
    return model, [(term, float(compute_term(pairs, term)[0]), weight) for term, weight in terms.items()]
