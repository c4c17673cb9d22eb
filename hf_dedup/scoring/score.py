"""The pair score: a logistic regression on named features of one side's differences."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hf_dedup.errors import DedupError
from hf_dedup.settings import Settings
from hf_dedup.text.differences import DifferenceCounts
from hf_dedup.typing import FloatArray

type Features = dict[str, FloatArray]

WEIGHTS_PATH = Path(__file__).with_name("weights.json")
CLASSIC_WEIGHTS = {"ngram_similarity": 0.4, "skeleton_similarity": 0.3, "semantic_similarity": 0.3}
MAX_SHARED_TERMS = 80  # the score was fitted on sentences, so a longer text must not gain from its length

# Features are measured on the sentences that differ, so a shared passage or preamble adds nothing. Their names are the
# keys of the `weights` option.
SIMILARITY_FEATURES = {
    "closeness": "-ln(1.01 - cosine) of the sentences that differ",
    "head": "log-odds of the pair head, minus those of the other features; 0 where it did not run",
    "shared": "ln(1 + aligned terms)",
    "content_kept": "share of the content terms that both texts have",
    "synonyms": "1 if a word was replaced by a listed synonym",
}
DIFFERENCE_FEATURES = {
    "new_words": "ln(1 + content words that only one text has)",
    "new_characters": "ln(1 + Chinese content characters that only one text has)",
    "slot_refilled": "(aligned share)², if each text has content that the other lacks",
    "reversed": "(aligned share)², if two terms were exchanged around a third",
    "exchanged": "(aligned share)², if two positions have each other's content",
    "displaced": "content_kept⁴, if content was replaced by content from another position",
    "crossed_names": "content_kept⁴, if capitalised words changed order",
    "stranded": "content_kept⁴, if words moved within a clause",
    "reversals": "ln(1 + terms around which others were exchanged)",
    "regoverned": "ln(1 + prepositions whose object changed)",
    "numbers": "1 if a number changed",
    "negation": "1 if a negation changed",
}
FEATURES = SIMILARITY_FEATURES | DIFFERENCE_FEATURES
ENCODER_FEATURES = ("closeness", "head")
UNALIGNED_COUNTS = ("only_a", "only_b", "moved", "light_words", "question_words", "pronouns", "links", "numbers")


def compute_features(counts: DifferenceCounts) -> Features:
    """Return `FEATURES` for the counts of an alignment, with a `closeness` of NaN and a `head` of 0."""
    new_terms, unaligned = counts["only_a"] + counts["only_b"], sum(counts[name] for name in UNALIGNED_COUNTS)
    aligned_squared = (1 - unaligned / np.maximum(counts["shared"] + unaligned, 1)) ** 2
    changed_content = new_terms + counts["numbers"] + counts["symbols"]
    kept_share = 1 - np.minimum(changed_content / np.maximum(counts["content"], 1), 1)
    kept_fourth = np.square(np.square(kept_share))
    features: dict[str, Any] = {
        "closeness": np.full(len(new_terms), np.nan),
        "head": np.zeros(len(new_terms)),
        "shared": np.log1p(np.minimum(counts["shared"], MAX_SHARED_TERMS)),
        "content_kept": kept_share,
        "synonyms": counts["synonyms"] > 0,
        "new_words": np.log1p(new_terms - counts["characters"]),
        "new_characters": np.log1p(counts["characters"]),
        "slot_refilled": aligned_squared * (np.minimum(counts["only_a"], counts["only_b"]) > 0),
        "reversed": aligned_squared * (counts["reversals"] > 0),
        "exchanged": aligned_squared * (counts["displacements"] > 1),
        "displaced": kept_fourth * (counts["displacements"] > 0),
        "crossed_names": kept_fourth * (counts["crossed_names"] > 0),
        "stranded": kept_fourth * (counts["inner_blocks"] > 0),
        "reversals": np.log1p(counts["reversals"]),
        "regoverned": np.log1p(counts["changed_objects"]),
        "numbers": counts["numbers"] > 1,
        "negation": counts["negations"] > 0,
    }
    return {name: features[name].astype(np.float32) for name in FEATURES}


def add_cosine_feature(features: Features, cosines: FloatArray) -> Features:
    """Return `features` with the `closeness` of `cosines`."""
    # Rounded, because the last bits of a dot product vary with the processor and must not change a verdict.
    return features | {"closeness": -np.log(1.01 - np.round(np.minimum(cosines, 1), 4))}


def add_head_feature(features: Features, logits: FloatArray) -> Features:
    """Return `features` with the `head` of a pair scorer's `logits`, which are NaN where it did not run.

    The feature is a correction to the shipped weights' log-odds. So one set of weights serves pairs with and without
    it, and its weight interpolates between the two log-odds.
    """
    baseline = compute_log_odds(features | {"head": np.zeros_like(logits)}, load_shipped_weights())
    return features | {"head": np.nan_to_num(logits - baseline)}


def get_weights(settings: Settings) -> dict[str, dict[str, float]]:
    """Return the weights that `settings` uses, by score name. "pair_without_embeddings" is for pairs with no cosine.

    Raises:
        DedupError: If `settings.weights` names a feature that the score does not have.
    """
    scores = {"classic": CLASSIC_WEIGHTS} if settings.score == "classic" else load_shipped_weights()
    known = {name for weights in scores.values() for name in weights}
    if unknown := settings.weights.keys() - known:
        raise DedupError(
            f"the {settings.score} score has no feature {min(unknown)!r}; it has {', '.join(sorted(known))}"
        )
    # Weights that were fitted together with the encoder's features are not valid without them.
    overridden_scores = {"classic", "pair"}
    if settings.weights.keys().isdisjoint(ENCODER_FEATURES):
        overridden_scores.add("pair_without_embeddings")
    return {
        name: weights | settings.weights if name in overridden_scores else weights for name, weights in scores.items()
    }


def compute_log_odds(features: Mapping[str, FloatArray], weights: Mapping[str, Mapping[str, float]]) -> FloatArray:
    """Return the weighted sum of `features`, using for each pair the `weights` that suit whether it has a cosine."""
    lacks_cosine = np.isnan(features["closeness"])
    log_odds = _compute_weighted_sum(features, weights["pair_without_embeddings"])
    return (
        log_odds
        if lacks_cosine.all()
        else np.where(lacks_cosine, log_odds, _compute_weighted_sum(features, weights["pair"]))
    )


def convert_to_probability(log_odds: FloatArray) -> FloatArray:
    return (0.5 + 0.5 * np.tanh(log_odds / 2)).astype(np.float32)


def compute_fitted_score(features: Mapping[str, FloatArray], settings: Settings) -> FloatArray:
    """Return the probability that each pair is a duplicate."""
    weights = get_weights(settings) if settings.score == "fitted" else load_shipped_weights()
    return convert_to_probability(compute_log_odds(features, weights))


def compute_classic_score(similarities: Mapping[str, FloatArray], settings: Settings) -> FloatArray:
    """Return the weighted mean of the `similarities` that are not NaN."""
    weights = get_weights(settings)["classic"]
    total = sum(weight * np.nan_to_num(similarities[name]) for name, weight in weights.items())
    total_weight = sum(weight * ~np.isnan(similarities[name]) for name, weight in weights.items())
    return np.clip(np.round(total / np.maximum(total_weight, 1e-9), 6), 0, 1).astype(np.float32)


@cache
def load_shipped_weights() -> dict[str, dict[str, float]]:
    weights: dict[str, dict[str, float]] = json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))
    return weights


def _compute_weighted_sum(features: Mapping[str, FloatArray], weights: Mapping[str, float]) -> FloatArray:
    total = np.full(len(features["shared"]), weights["bias"], np.float32)
    for name, weight in weights.items():
        if name != "bias":
            total += np.float32(weight) * features[name]
    return total
