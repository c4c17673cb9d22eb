"""Choose settings from labelled pairs, and estimate their quality by cross-validation."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from hf_dedup.calibration.metrics import Metrics, PrecisionRecallCurve
from hf_dedup.calibration.outcome import Calibration
from hf_dedup.calibration.pair_evaluation import PairEvaluator, compute_max_thresholds, score_candidates
from hf_dedup.calibration.search import POSITIVE_CLASS_NAMES, THRESHOLD_GRID, Goal, SettingsSearch
from hf_dedup.calibration.votes import is_label_file, normalise_sources, read_pairs
from hf_dedup.errors import DedupError
from hf_dedup.profile import Profile
from hf_dedup.result import Result
from hf_dedup.scoring.resolve import SIMILARITIES
from hf_dedup.settings import Settings, read_recipe
from hf_dedup.tables import VERDICTS
from hf_dedup.typing import BoolArray, PathLike

FOLD_COUNT = 5
MIN_PAIRS_PER_CLASS = 3
SEARCHED_OPTIONS = ("weights", "guards", "near_threshold", "semantic_threshold", "review_threshold", "drop_threshold")


def calibrate(
    labels: Any,
    *,
    result: Result | None = None,
    min_recall: float | None = None,
    min_precision: float | None = None,
    verdict: Literal["drop", "review"] = "drop",
    fit_weights: bool = True,
    fields: Sequence[str] = ("a", "b", "same"),
    recipe: PathLike | None = None,
    **options: Any,
) -> Calibration:
    """Choose the pair score's weights and thresholds for the best F1, or for a minimum recall or precision.

    Each text is embedded once, and the search itself takes a few seconds for 10,000 pairs.

    Args:
        labels: A label file from `hf-dedup review`, any data with the three `fields`, a list of files, or a mapping
            from names to any of these.
        result: A run whose settings are the starting point.
        min_recall: Maximise precision at this recall.
        min_precision: Maximise recall at this precision.
        verdict: The threshold to choose. A pair is predicted "same" if its verdict is at least this one.
        fit_weights: Refit the score's weights as well as the thresholds.
        fields: The columns of a pair set: the two texts and the label.
        recipe: A recipe that overrides the settings of `result`.
        **options: Settings that override both. Guards and candidate thresholds given here are not searched.

    Returns:
        The chosen settings with their cross-validated precision, recall and F1.

    Example:
        `calibrate("out/labels.jsonl", result=Result.load("out"), min_precision=0.95).save("strict.toml")`
    """
    goal = Goal(verdict, min_recall, min_precision)
    start = _build_start_settings(result, recipe, options)
    sources = normalise_sources(labels)
    pairs = read_pairs(sources, fields, start)
    _check_class_sizes(pairs.same)
    evaluator = PairEvaluator(pairs.sides, start, _get_reusable_profile(result, start))
    profile, usable = evaluator.profile, np.flatnonzero(evaluator.is_comparable)
    same, sample_weights = pairs.same[usable], pairs.weights[usable]
    _check_class_sizes(same)
    search = SettingsSearch(evaluator.compute_full_evidence(usable, start), same, sample_weights, profile)

    def choose_settings(training: SettingsSearch) -> Settings:
        return training.choose_thresholds(training.fit_weights(start) if fit_weights else start, goal, options)

    chosen = choose_settings(search)
    _check_minimum(search.compute_curve(chosen, verdict), goal, start)

    folds = np.argsort(np.argsort(same, kind="stable")) % FOLD_COUNT  # stratified by label
    verdicts, (scores, max_thresholds) = np.zeros(len(same), np.int32), np.zeros((2, len(same)), np.float32)
    for held_out in (folds == fold for fold in range(FOLD_COUNT)):
        fold_settings, evidence = choose_settings(search.select_pairs(~held_out)), search.evidence.filter(held_out)
        verdicts[held_out] = evaluator.compute_verdicts(usable[held_out], fold_settings)
        scores[held_out] = score_candidates(evidence, fold_settings, profile)[1]
        max_thresholds[held_out] = compute_max_thresholds(evidence, verdict, fold_settings, profile)

    def compute_metrics(codes: NDArray[np.int32]) -> dict[str, Metrics]:
        return {
            name: Metrics.from_predictions(codes >= VERDICTS.index(name), same, sample_weights)
            for name in POSITIVE_CLASS_NAMES
        }

    measures = {name: search.evidence[name].to_numpy() for name in SIMILARITIES}
    measures |= {"score before": score_candidates(search.evidence, start, profile)[1], "score after": scores}
    label_files = [os.fspath(source) for source in sources.values() if is_label_file(source)]
    grid = THRESHOLD_GRID.astype(np.float32)
    return Calibration(
        chosen=replace(chosen, labels=label_files[0]) if len(label_files) == 1 else chosen,
        start=start,
        profile=profile,
        goal=goal,
        sources=tuple(sources),
        pair_count=len(same),
        same_count=int(same.sum()),
        blank_count=evaluator.pair_count - len(usable),
        unsampled_count=pairs.unsampled_count,
        model_labelled_count=int(pairs.is_model_labelled[usable].sum()),
        agreement=pairs.agreement,
        before=compute_metrics(evaluator.compute_verdicts(usable, start)),
        after=compute_metrics(verdicts),
        measure_curves={
            name: PrecisionRecallCurve.from_scores(values, same, sample_weights)
            for name, values in measures.items()
            if not np.isnan(values).all()
        },
        policy_curves={
            "before": search.compute_curve(start, verdict),
            "after": PrecisionRecallCurve.from_scores(max_thresholds, same, sample_weights, grid),
        },
    )


def _build_start_settings(result: Result | None, recipe: PathLike | None, options: dict[str, Any]) -> Settings:
    inherited = (vars(result.run.settings) if result else {}) | (read_recipe(recipe) if recipe else {})
    # An earlier calibration has seen these labels. Starting from it would count them twice and inflate the metrics.
    excluded = (*SEARCHED_OPTIONS, "calibration") if inherited.get("calibration") else ()
    return Settings.from_options(**{name: value for name, value in inherited.items() if name not in excluded} | options)


def _get_reusable_profile(result: Result | None, settings: Settings) -> Profile | None:
    """Return the corpus statistics of `result`, unless `settings` change how its rows are embedded."""
    names = ("model", "model_prompt", "centre", "needs_encoder")
    if result and all(getattr(settings, name) == getattr(result.run.settings, name) for name in names):
        return result.run.profile
    return None


def _check_class_sizes(same: BoolArray) -> None:
    if min(same.sum(), (~same).sum()) < MIN_PAIRS_PER_CLASS:
        raise DedupError(
            f"calibration needs at least {MIN_PAIRS_PER_CLASS} pairs labelled the same and {MIN_PAIRS_PER_CLASS} "
            f"labelled different, with text on both sides and no tied vote, but has {same.sum()} and {(~same).sum()}; "
            "label more pairs"
        )


def _check_minimum(curve: PrecisionRecallCurve, goal: Goal, settings: Settings) -> None:
    best = float(np.nan_to_num(getattr(curve, goal.metric)).max())
    if goal.minimum is None or best >= goal.minimum - 1e-9:
        return
    cause = "pairs that are labelled different have the highest scores"
    if goal.metric == "recall":
        cause = "no layer proposes the other pairs, or a rule or the given guards exclude them"
        cause += "" if "semantic" in settings.layers else "; add the semantic layer"
    raise DedupError(f"no setting gives {goal}, and the best gives {best:.3f}: {cause}. Lower `min_{goal.metric}`")
