"""Derive each pair's score and verdict from its evidence. No text is read, so trying other thresholds is cheap."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.scoring.changes import MAX_DROPPABLE_DIFFERENCE as MAX_DROPPABLE_DIFFERENCE
from hf_dedup.scoring.changes import Difference
from hf_dedup.scoring.score import CLASSIC_WEIGHTS, FEATURES, compute_classic_score, compute_fitted_score
from hf_dedup.settings import REASONS, Settings
from hf_dedup.tables import DROP, KEEP, REVIEW, VERDICTS, decode_names
from hf_dedup.typing import BoolArray, FloatArray

# Name: (verdict, description). The first rule that applies decides. The names are stored in `pairs.parquet`.
RULES = {
    "labelled_different": (KEEP, "a review label says that the rows differ"),
    "labelled_same": (DROP, "a review label says that the rows are the same"),
    "other_example": (KEEP, "the rows have another context, other media or another label"),
    "conflict": (REVIEW, "the same text has another label, or the preference is swapped"),
    "same_text": (DROP, "the rows differ in form alone"),
    "trivial": (DROP, "the rows differ only in fillers, pleasantries, an added emoji or a typo"),
    "reworded": (DROP, "the score reaches the drop threshold and no guard applies"),
    "guarded": (KEEP, "the score reaches the drop threshold, but a guard blocks the drop"),
    "unread": (REVIEW, "the score reaches the drop threshold, but the encoder cannot read the difference"),
    "borderline": (REVIEW, "the score is between the review and drop thresholds, and no guard applies"),
    "similar": (KEEP, "the rows are similar, but the score is under the drop threshold"),
    "mostly_same": (KEEP, "the rows share most of a long text"),
    "distinct": (KEEP, "the score is low"),
}
SIMILARITY_RULES = ("guarded", "similar", "mostly_same")  # these keep a row, but still give it a reason and a match
MIN_SIMILAR_SCORE = 0.43
MIN_TRIVIAL_SCORE = 0.99
DECISION_COLUMNS = ("score", "rule", "verdict", "reason")


def decide_pairs(pairs: pa.Table, settings: Settings) -> pa.Table:
    """Add or replace `DECISION_COLUMNS`.

    Args:
        pairs: A table of evidence. Its optional `labelled` column is true or false where a review label exists.
        settings: The score, thresholds and guards to apply.

    Returns:
        `pairs` with a score, rule, verdict and reason. The reason is null for unrelated rows.
    """
    pairs = pairs.drop_columns([name for name in DECISION_COLUMNS if name in pairs.column_names])
    difference, score = pairs["difference"].to_numpy(), _compute_score(pairs, settings)
    applies = _evaluate_rules(pairs, score, settings)
    rule = np.select([applies[name] for name in RULES], range(len(RULES)))
    verdict = np.array([verdict for verdict, _ in RULES.values()])[rule]

    is_near = difference <= Difference.trivial
    is_near |= _get_column(pairs, "ngram_similarity") >= np.float32(settings.near_threshold)
    reasons = {
        "conflict": applies["conflict"],
        "exact": applies["same_text"] & ("exact" in settings.layers),
        "near": (is_near & ("near" in settings.layers)) | ("semantic" not in settings.layers),
    }
    reason = np.select(list(reasons.values()), [REASONS.index(name) for name in reasons], REASONS.index("semantic"))
    verdict = np.where(applies["labelled_same"], verdict, restrict_drops(verdict, reason, settings))
    if "conflict" in settings.drop:
        verdict[rule == list(RULES).index("conflict")] = DROP
    has_reason = (verdict != KEEP) | np.array([name in SIMILARITY_RULES for name in RULES])[rule]
    columns = (
        pa.array(score),
        decode_names(rule, RULES),
        decode_names(verdict, VERDICTS),
        decode_names(np.where(has_reason, reason, -1), REASONS),
    )
    for name, column in zip(DECISION_COLUMNS, columns, strict=True):
        pairs = pairs.append_column(name, column)
    return pairs


def restrict_drops(verdicts: NDArray[Any], reasons: NDArray[Any], settings: Settings) -> NDArray[Any]:
    """Turn each drop into a review, unless `settings.drop` lists its reason or an option has requested it."""
    allowed = {*settings.drop, "redundant", *(["template"] if settings.max_per_template else [])}
    may_drop = np.array([reason in allowed for reason in REASONS])
    return np.where(may_drop[reasons], verdicts, np.minimum(verdicts, REVIEW))


def _get_column(pairs: pa.Table, name: str, default: float = np.nan) -> NDArray[Any]:
    values: NDArray[Any] = pairs[name].to_numpy() if name in pairs.column_names else np.full(len(pairs), default)
    return values


def _compute_score(pairs: pa.Table, settings: Settings) -> FloatArray:
    if settings.score == "classic":
        score = compute_classic_score({name: _get_column(pairs, name) for name in CLASSIC_WEIGHTS}, settings)
    else:  # the pairs of an older run lack the newer features
        score = compute_fitted_score({name: _get_column(pairs, name, 0) for name in FEATURES}, settings)
    difference = pairs["difference"].to_numpy()
    score[(difference == Difference.trivial) & (score < MIN_TRIVIAL_SCORE)] = MIN_TRIVIAL_SCORE
    score[difference == Difference.none] = 1
    score[difference == Difference.example] = 0
    return score


def _evaluate_rules(pairs: pa.Table, score: FloatArray, settings: Settings) -> dict[str, BoolArray]:
    """Return, for each of `RULES`, the pairs that meet its condition."""
    difference = pairs["difference"].to_numpy()
    is_unguarded = difference <= MAX_DROPPABLE_DIFFERENCE[settings.guards]
    reaches_drop = score >= np.float32(settings.drop_threshold)
    reaches_review = score >= np.float32(settings.review_threshold)
    labels = pairs["labelled"] if "labelled" in pairs.column_names else pa.chunked_array([pa.nulls(len(pairs), "bool")])
    return {
        "labelled_different": ~labels.fill_null(True).to_numpy(),
        "labelled_same": labels.fill_null(False).to_numpy(),
        "other_example": difference == Difference.example,
        "conflict": difference == Difference.conflict,
        "same_text": difference == Difference.none,
        "trivial": difference == Difference.trivial,
        "reworded": reaches_drop & is_unguarded & ~pairs["unread"].to_numpy(),
        "guarded": reaches_drop & ~is_unguarded,
        "unread": reaches_drop,
        "borderline": reaches_review & is_unguarded,
        "similar": reaches_review | (score >= np.float32(MIN_SIMILAR_SCORE)),
        "mostly_same": pairs["mostly_same"].to_numpy(),
        "distinct": np.ones(len(pairs), bool),
    }
