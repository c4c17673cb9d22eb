"""Fit the weights of the pair score's features, and write them into the package.

    python benchmarks/fit_pairs.py DATA

DATA/pairs/fit holds *.jsonl.gz files of {"a": ..., "b": ..., "same": 0 or 1}. The weight of `head` is left unchanged:
like the thresholds, it is chosen with quality.py.
"""

import argparse
import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
from fit_pair_examples import read_labelled_pairs
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from hf_dedup.encoders import MULTILINGUAL, choose_model, load_encoder
from hf_dedup.profile import Profile
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.scoring.changes import Difference
from hf_dedup.scoring.score import (
    DIFFERENCE_FEATURES,
    ENCODER_FEATURES,
    FEATURES,
    WEIGHTS_PATH,
    add_cosine_feature,
    compute_features,
    load_shipped_weights,
)
from hf_dedup.scoring.sides import compare_side, extract_differing_sentences
from hf_dedup.text.batch import TokenizedBatch

FEATURE_SOURCES = ("bq", "lcqmc", "mrpc", "paws", "pawsx_zh", "qqp")
MAX_SOURCE_WEIGHT = 1000  # in pairs: sources count equally, except that a smaller one counts by its size
MIN_COSINE = 0.7  # the score sees only pairs that a layer proposes
FOLD_COUNT = 5
PENALTY = 0.25


def build_columns(examples):
    """Return the features, label and weight of each scored pair, under each default model that could encode it."""
    parts = []
    for _, group in groupby(examples, lambda example: example.source):
        texts_a, texts_b, same, *_ = zip(*group, strict=True)
        a, b = (TokenizedBatch(pa.table({"prompt": texts})) for texts in (texts_a, texts_b))
        comparison = compare_side(a, b, "prompt")
        spans = [
            extract_differing_sentences(x.texts["prompt"], comparison.counts, key) for x, key in ((a, "a"), (b, "b"))
        ]
        models = sorted({choose_model(texts_a), MULTILINGUAL})
        for model in models:
            encoder = CenteredEncoder(load_encoder(model), Profile())
            cosines = encoder.compute_cosines(*(span.to_pylist() for span in spans))
            columns = add_cosine_feature(compute_features(comparison.counts), cosines)
            is_scored = (cosines >= MIN_COSINE) & (comparison.difference > Difference.trivial)
            weight = MAX_SOURCE_WEIGHT / max(len(same), MAX_SOURCE_WEIGHT) / len(models)
            columns |= {"bias": np.ones(len(same)), "same": np.array(same), "weight": np.full(len(same), weight)}
            parts.append({name: values[is_scored] for name, values in columns.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def fit_logistic(columns, names, mask=slice(None)):
    """Return the weights of `names`, constrained so that no similarity lowers the score and no difference raises it.

    Without the constraint, a weight such as that of a changed number learns which source a pair came from.
    """
    values = np.column_stack([columns[name] for name in names])[mask]
    same, pair_weights, penalties = (
        columns["same"][mask],
        columns["weight"][mask],
        PENALTY * (np.array(names) != "bias"),
    )

    def compute_loss(weights):
        log_odds = values @ weights
        loss = pair_weights @ (np.logaddexp(0, log_odds) - same * log_odds) + penalties @ weights**2
        return loss, values.T @ (pair_weights * (expit(log_odds) - same)) + 2 * penalties * weights

    bounds = [(None, 0) if name in DIFFERENCE_FEATURES else (None if name == "bias" else 0, None) for name in names]
    weights = minimize(compute_loss, np.zeros(len(names)), jac=True, bounds=bounds).x
    return dict(zip(names, (weights.round(2) + 0).tolist(), strict=True))


def fit_features(examples, scores):
    columns = build_columns([example for example in examples if example.source in FEATURE_SOURCES])
    folds = np.arange(len(columns["same"])) % FOLD_COUNT
    for score, excluded in (("pair", ("head",)), ("pair_without_embeddings", ENCODER_FEATURES)):
        names = [name for name in ("bias", *FEATURES) if name not in excluded]
        log_odds = np.zeros(len(folds))
        for fold in range(FOLD_COUNT):
            for name, weight in fit_logistic(columns, names, folds != fold).items():
                log_odds[folds == fold] += weight * columns[name][folds == fold]
        auc = roc_auc_score(columns["same"], log_odds, sample_weight=columns["weight"])
        print(f"{score}: cross-validated AUC {auc:.3f}")
        scores[score] |= fit_logistic(columns, names)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    scores = load_shipped_weights()
    fit_features(read_labelled_pairs(parser.parse_args().data / "pairs/fit"), scores)
    WEIGHTS_PATH.write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
