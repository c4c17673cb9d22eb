from collections import Counter
from pathlib import Path

import pytest

from hf_dedup import DedupError, Result, clean, sweep

RECIPES = Path(__file__).parents[2] / "recipes"


def count_verdicts(result):
    verdicts = Counter(result.run.scores["verdict"].to_pylist())
    return verdicts["drop"], verdicts["review"]


def assert_sweep_equals_reruns(data, options, stored=None, **values):
    points = sweep(stored or clean(data, **options), **values)
    for point in points:
        tolerance = 0.03 * (point.dropped + point.review) if point.estimate else 0
        expected = count_verdicts(clean(data, **options | point.changes))
        assert (point.dropped, point.review) == pytest.approx(expected, abs=tolerance), point
    assert len({(point.dropped, point.review) for point in points}) > 1
    return points


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layers": "exact,near", "near_threshold": 0.4},
        {"keep": "longest", "max_per_template": 3},
        {"recipe": "classic"},
    ],
)
def test_pair_thresholds_and_guards_equal_reruns(questions, options):
    points = assert_sweep_equals_reruns(questions, options, drop_threshold=[0.7, 0.9], guards=["words", "facts"])
    options = {**options, "drop": "exact", "guards": "facts"}
    points += assert_sweep_equals_reruns(questions, options, review_threshold=[0.45, 0.65, 0.8], drop_threshold=[0.9])
    assert not all(point.estimate for point in points)


def test_loaded_run_rescores_pairs_for_looser_guards(questions, tmp_path):
    result = clean(questions)
    result.save(tmp_path / "out")
    assert sweep(Result.load(tmp_path / "out"), guards=["facts"]) == sweep(result, guards=["facts"])


def test_higher_candidate_thresholds_equal_reruns(questions):
    assert_sweep_equals_reruns(
        questions, {"layers": "exact,near,semantic", "guards": "facts"}, semantic_threshold=[0.85, 0.95, 0.99]
    )
    assert_sweep_equals_reruns(
        questions, {"layers": "exact,near", "near_threshold": 0.4, "guards": "facts"}, near_threshold=[0.5, 0.7, 0.9]
    )


def test_leak_thresholds_of_a_loaded_run_equal_reruns(tmp_path):
    data, options = RECIPES / "sample.jsonl", {"against": RECIPES / "sample_benchmark.jsonl"}
    clean(data, **options).save(tmp_path / "out")
    values = {"leak_threshold": [0.3, 0.9, 0.9999, 1], "leak_review_threshold": [0.3, 1]}
    points = assert_sweep_equals_reruns(data, options, Result.load(tmp_path / "out"), **values)
    assert not all(point.estimate for point in points)


def test_family_whose_leader_a_filter_dropped_is_counted_as_in_the_run():
    frame = "Next month I travel to {} for three days on business, so which local dishes should I try?"
    cities = ["Lyon", "Porto", "Graz", "Ghent"]
    rows = [{"text": frame.format(city), "spam": city == "Lyon"} for city in cities]

    def encode_cities(texts):
        return [[float(city in text) for city in cities] for text in texts]

    result = clean(rows, layers="template", known_bad="spam=true", drop="anomaly", model=encode_cities)
    (point,) = sweep(result, drop_threshold=[result.run.settings.drop_threshold])
    assert (point.dropped, point.review) == count_verdicts(result) == (1, 0)


def test_default_sweep_scores_no_pair_and_marks_the_current_settings(questions, monkeypatch):
    result = clean(questions)
    monkeypatch.setattr("hf_dedup.layers.search.compute_evidence", None)
    monkeypatch.setattr("hf_dedup.encoders.Encoder.encode", None)
    current = [point for point in sweep(result) if point.current]
    assert {(point.dropped, point.review, point.estimate) for point in current} == {(*count_verdicts(result), False)}
    assert len(current) == 5


def test_counts_that_need_evidence_that_was_not_stored_are_estimates(questions):
    assert sweep(clean(questions), review_threshold=[0.1])[0].estimate
    assert sweep(clean({"train": questions[:50], "test": questions[50:70]}), drop_threshold=[0.99])[0].estimate


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"near_threshold": [0.5]}, "kept nothing under 0.8"),
        ({"leak_threshold": [0.01]}, "needs a new run"),
        ({"ngram": [3]}, "ngram needs a new run"),
        ({"drop_threshold": [2]}, "bad value 2 for drop_threshold"),
        ({"drop_threshold": [0.5] * 40, "review_threshold": [0.5] * 40}, "the limit is 1,000"),
    ],
)
def test_values_that_need_a_new_run_are_rejected(questions, values, message):
    with pytest.raises(DedupError, match=message):
        sweep(clean(questions, layers="exact,near"), **values)
