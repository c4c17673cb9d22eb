import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from hf_dedup.calibration.metrics import Metrics, PrecisionRecallCurve


@pytest.fixture
def scored_pairs():
    generator = np.random.default_rng(0)
    same = generator.random(300) < 0.4
    return np.round(generator.normal(same, 1), 1), same, generator.uniform(0.2, 5, 300)


def test_weighted_metrics_equal_scikit_learn(scored_pairs):
    scores, same, weights = scored_pairs
    actual = Metrics.from_predictions(scores > 0.5, same, weights)
    expected = metrics.precision_recall_fscore_support(same, scores > 0.5, average="binary", sample_weight=weights)
    assert [actual.precision.value, actual.recall.value, actual.f1.value] == pytest.approx(expected[:3])


def test_a_curve_equals_scikit_learn(scored_pairs):
    scores, same, weights = scored_pairs
    curve = PrecisionRecallCurve.from_scores(scores, same, weights)
    precision, recall, thresholds = metrics.precision_recall_curve(same, scores, sample_weight=weights)
    assert curve.thresholds == pytest.approx(thresholds)
    assert curve.precision == pytest.approx(precision[:-1])
    assert curve.recall == pytest.approx(recall[:-1])
    assert curve.average_precision == pytest.approx(
        metrics.average_precision_score(same, scores, sample_weight=weights)
    )


def test_equal_weights_of_any_size_give_the_wilson_interval():
    recall = Metrics.from_predictions(np.arange(40) < 31, np.ones(40, bool), np.full(40, 250.0)).recall
    assert recall[1:] == pytest.approx(binomtest(31, 40).proportion_ci(method="wilson"), abs=1e-6)


def test_intervals_cover_the_truth_under_unequal_sampling():
    generator = np.random.default_rng(1)
    is_common = np.arange(20_000) >= 2000  # nine in ten pairs, but half of a sample
    same = generator.random(20_000) < np.where(is_common, 0.2, 0.8)
    predicted = generator.random(20_000) < np.where(same, np.where(is_common, 0.5, 0.9), 0.1)
    truth = metrics.precision_recall_fscore_support(same, predicted, average="binary")[:3]
    covered = []
    for _ in range(400):
        sample = np.append(generator.integers(0, 2000, 100), generator.integers(2000, 20_000, 100))
        actual = Metrics.from_predictions(predicted[sample], same[sample], np.where(is_common[sample], 9.0, 1.0))
        covered.append(
            [estimate.low <= true <= estimate.high for estimate, true in zip(vars(actual).values(), truth, strict=True)]
        )
    assert (np.mean(covered, axis=0) > 0.9).all()
