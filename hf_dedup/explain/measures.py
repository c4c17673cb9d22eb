"""The numbers behind a verdict: each measure with its thresholds, and each term of the score."""

import math
from typing import NamedTuple

from hf_dedup.explain.verdict_evidence import VerdictEvidence
from hf_dedup.layers.semantic import get_semantic_threshold
from hf_dedup.run import Run
from hf_dedup.scoring.score import CLASSIC_WEIGHTS, ENCODER_FEATURES, FEATURES
from hf_dedup.scoring.sides import Difference
from hf_dedup.typing import Record


class Measure(NamedTuple):
    name: str
    value: float
    thresholds: dict[str, float]  # by the outcome that each triggers


class ScoreTerm(NamedTuple):
    feature: str
    value: float
    weight: float
    description: str = ""


class ScoreBreakdown(NamedTuple):
    """The nonzero terms of a score."""

    model: str
    terms: list[ScoreTerm]

    @property
    def total(self) -> float:
        return sum(term.value * term.weight for term in self.terms)

    @property
    def score(self) -> float:
        return self.total if self.model == "classic" else 0.5 + 0.5 * math.tanh(self.total / 2)


def get_thresholds(run: Run) -> dict[str, dict[str, float]]:
    """Return the thresholds that `run` applied, by measure name."""
    settings = run.settings
    return {
        "pair score": {"review": settings.review_threshold, "drop": settings.drop_threshold},
        "leak score": {"review": settings.leak_review_threshold, "drop": settings.leak_threshold},
        "n-gram Jaccard": {"judged": settings.near_threshold} if "near" in settings.layers else {},
        "skeleton similarity": {"template": settings.template_threshold},
        "cosine": {"judged": get_semantic_threshold(settings, run.profile)} if "semantic" in settings.layers else {},
    }


def list_measures(run: Run, evidence: VerdictEvidence) -> list[Measure]:
    """Return the measures that `run` computed for one row."""
    thresholds, values = get_thresholds(run), {}
    if leak := evidence.leak:
        is_eval_split = leak["evidence"] is None  # scored as a pair of prompts
        values = {
            "pair score" if is_eval_split else "leak score": leak["score"],
            "n-gram Jaccard" if is_eval_split else "share of the item found verbatim": leak["ngram_similarity"],
            "cosine" if is_eval_split else "cosine to the item": leak["semantic_similarity"],
        }
    if pair := evidence.pair:
        values = {
            "pair score": pair["score"],
            "n-gram Jaccard": pair["ngram_similarity"],
            "skeleton similarity": pair["skeleton_similarity"],
            "cosine": pair["semantic_similarity"],
        }
    if finding := evidence.finding:
        name = "skeleton similarity" if finding["reason"] == "template" else f"{finding['reason']} score"
        values = {name: finding["score"]} | values
    return [
        Measure(name, value, thresholds.get(name, {}))
        for name, value in values.items()
        if value is not None and not math.isnan(value)
    ]


def get_score_breakdown(run: Run, evidence: VerdictEvidence) -> ScoreBreakdown | None:
    """Return the terms of the score that decided the verdict, or None if a rule fixed the score, as for a copy."""
    if evidence.leak and evidence.leak["evidence"]:
        return _break_down_leak_score(run, evidence.leak)
    if evidence.pair and Difference.trivial < evidence.pair["difference"] < Difference.example:
        return _break_down_pair_score(run, evidence.pair)
    return None


def _break_down_pair_score(run: Run, pair: Record) -> ScoreBreakdown:
    if run.settings.score == "classic":
        weights = {name: run.weights["classic"][name] for name in CLASSIC_WEIGHTS if not math.isnan(pair[name])}
        total_weight = sum(weights.values()) or 1
        return ScoreBreakdown(
            "classic", [ScoreTerm(name, pair[name], weight / total_weight) for name, weight in weights.items()]
        )
    model = "pair_without_embeddings" if math.isnan(pair[ENCODER_FEATURES[0]]) else "pair"
    values = dict.fromkeys(FEATURES, 0.0) | pair | {"bias": 1.0}  # older runs lack the newer features
    terms = [
        ScoreTerm(name, values[name], weight, FEATURES.get(name, "")) for name, weight in run.weights[model].items()
    ]
    return ScoreBreakdown(model, [term for term in terms if term.value * term.weight])


def _break_down_leak_score(run: Run, leak: Record) -> ScoreBreakdown:
    from hf_dedup.leaks.score import explain_leak_score

    model, terms = explain_leak_score(dict(leak["evidence"]), run.weights["leak"])
    return ScoreBreakdown(model, [ScoreTerm(name, value, weight) for name, value, weight in terms if value * weight])
