"""Fit the request score that groups are built on, and write its weights into the package.

    python benchmarks/fit_groups.py FILE[=COST]...

Each file holds JSON Lines of pairs from one source: {"a": ..., "b": ..., "same": 0 or 1}. The script also prints each
source's AUC under a network that was fitted without it. `model_cards/request-score.md` lists the sources.
COST is the cost of grouping a different pair of that source, relative to missing a rewording. The default is 1.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from hf_dedup.encoders import choose_model, load_encoder
from hf_dedup.groups.hierarchy import WEIGHTS_PATH
from hf_dedup.groups.prompts import build_prompts, find_prompt_neighbours, search_subset
from hf_dedup.io import read_part
from hf_dedup.kernels.clustering import find_components
from hf_dedup.kernels.request_score import FEATURES, Network, allocate_scratch, compute_pair_features
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import as_array

MAX_PAIRS = 2500  # of one source
MIN_PAIRS = 1000  # a smaller source is repeated up to this many
SMALL_CORPORA = (20, 4)  # count and pairs: some pairs are repeated in tiny corpora, whose statistics say little
NEGATIVE_NEIGHBOURS, NEIGHBOUR_WEIGHT = 6, 0.2
DENSITY_NOISE = 0.08  # so that a source cannot be recognised by its density
HIDDEN_UNITS, L2_PENALTY = 12, 20.0


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    is_labelled: np.ndarray  # false for a pair that this script added


def compute_features(texts, vectors, pairs):
    """Return the features of `pairs` in a corpus of just the texts that they name."""
    members, pairs = np.unique(pairs, return_inverse=True)
    prompts = build_prompts(as_array([texts[i] for i in members]), np.zeros(len(members), np.uint64), vectors[members])
    find_prompt_neighbours(prompts)
    return compute_pair_features(prompts, pairs[:, 0].copy(), pairs[:, 1].copy(), allocate_scratch())


def sample_unrelated_neighbours(vectors, pairs, labels, rng):
    """Sample nearest neighbours that no chain of positive labels connects.

    They are what clustering mostly sees, and they show that a high cosine means less in a dense neighbourhood.
    """
    tasks = find_components(len(vectors), *pairs[labels == 1].T.copy())
    neighbours = search_subset(vectors, np.arange(len(vectors)), NEGATIVE_NEIGHBOURS)[1]
    edges = np.c_[np.repeat(np.arange(len(vectors)), neighbours.shape[1]), neighbours.ravel()]
    labelled = set(map(frozenset, pairs.tolist()))
    edges = [(a, b) for a, b in edges.tolist() if tasks[a] != tasks[b] and {a, b} not in labelled]
    return rng.permutation(edges)[: len(pairs)]


def build_examples(texts, vectors, pairs, labels, error_cost=1.0):
    """Weight the two classes by `error_cost` instead of by their frequency, so that no base rate is learned."""
    rng, pair_count = np.random.default_rng(0), len(pairs)
    class_shares = (np.bincount(labels, minlength=2) / pair_count).clip(0.25)
    weights = (np.array([error_cost, 1]) / (error_cost + 1) / class_shares)[labels]
    negatives = sample_unrelated_neighbours(vectors, pairs, labels, rng)
    pairs, labels = np.vstack([pairs, negatives]), np.append(labels, np.zeros(len(negatives), int))
    weights = np.append(weights, np.full(len(negatives), NEIGHBOUR_WEIGHT))
    corpora = [np.arange(len(pairs))] * max(MIN_PAIRS // pair_count, 1)
    corpora += list(rng.integers(pair_count, size=SMALL_CORPORA))
    features, rows = np.vstack([compute_features(texts, vectors, pairs[rows]) for rows in corpora]), np.hstack(corpora)
    densities = [FEATURES.index("min_density"), FEATURES.index("max_density")]
    features[:, densities] += rng.normal(0, DENSITY_NOISE, (len(rows), 1))
    return Examples(features, labels[rows], weights[rows], (rows < pair_count) & (np.arange(len(rows)) < len(pairs)))


def read_examples(path, error_cost):
    table = read_part("pairs", str(path), Settings()).table[:MAX_PAIRS].to_pydict()
    indices = {}
    pairs = [
        [indices.setdefault(text, len(indices)) for text in pair] for pair in zip(table["a"], table["b"], strict=True)
    ]
    texts = list(indices)
    vectors = load_encoder(choose_model(texts)).encode(texts)
    return build_examples(texts, vectors, np.array(pairs), np.array(table["same"], int), error_cost)


def fit_network(sources):
    features, labels, weights, _ = map(np.concatenate, zip(*sources, strict=True))
    scaler = StandardScaler().fit(features)
    model = MLPClassifier((HIDDEN_UNITS,), "tanh", solver="lbfgs", alpha=L2_PENALTY, max_iter=300, random_state=0)
    model.fit(scaler.transform(features), labels, sample_weight=weights)
    hidden_weights = model.coefs_[0].T / scaler.scale_
    arrays = hidden_weights, model.intercepts_[0] - hidden_weights @ scaler.mean_, model.coefs_[1][:, 0]
    return Network(*(np.ascontiguousarray(array, np.float32) for array in arrays), float(model.intercepts_[1][0]))


def compute_logits(network, features):
    hidden = np.tanh(features @ network.hidden_weights.T + network.hidden_biases)
    return hidden @ network.output_weights + network.output_bias


def write_network(network):
    values = {name: np.float64(value).round(5).tolist() for name, value in network._asdict().items()}
    entries = (
        f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in ({"features": FEATURES} | values).items()
    )
    Path(str(WEIGHTS_PATH)).write_text("{\n" + ",\n".join(entries) + "\n}\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", metavar="FILE[=COST]")
    entries = (source.partition("=") for source in parser.parse_args().sources)
    sources = {Path(path).name: read_examples(path, float(cost or 1)) for path, _, cost in entries}
    write_network(fit_network(sources.values()))
    for name, source in sources.items():
        features, labels = source.features[source.is_labelled], source.labels[source.is_labelled]
        if labels.any():
            network = fit_network([other for other in sources.values() if other is not source])
            auc = roc_auc_score(labels, compute_logits(network, features))
            cosine_auc = roc_auc_score(labels, features[:, FEATURES.index("cosine")])
            print(f"{name}: AUC {auc:.2f}, cosine alone {cosine_auc:.2f}", flush=True)


if __name__ == "__main__":
    main()
