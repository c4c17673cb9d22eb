import re
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from hf_dedup import DedupError, calibrate, clean
from hf_dedup.calibration.pair_evaluation import PairEvaluator
from hf_dedup.calibration.votes import read_pairs
from hf_dedup.calibration.weights import get_active_weights
from hf_dedup.scoring.score import SIMILARITY_FEATURES
from hf_dedup.settings import Settings
from hf_dedup.tables import VERDICTS


def get_pair_verdict(a, b, **options):
    return clean([a, b], **options).run.scores["verdict"][1].as_py()


def measure_with_clean(pairs, **options):
    """Return the precision, recall and F1 of the drops, with one run for each pair."""
    dropped = np.array([get_pair_verdict(pair["a"], pair["b"], **options) == "drop" for pair in pairs])
    same = np.array([pair["same"] for pair in pairs], bool)
    true_positives = (dropped & same).sum()
    return (
        true_positives / dropped.sum(),
        true_positives / same.sum(),
        2 * true_positives / (dropped.sum() + same.sum()),
    )


@pytest.fixture(scope="module")
def best_f1(pairs):
    return calibrate(pairs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"guards": "none", "drop_threshold": 0.2, "review_threshold": 0.1, "semantic_threshold": 0.9},
        {"layers": "exact,near", "guards": "facts", "drop_threshold": 0.3, "near_threshold": 0.5},
        {"recipe": "classic"},
    ],
)
def test_the_evaluator_gives_each_pair_the_verdict_that_clean_gives(pairs, options):
    answer = "Use warm water and a soft cloth. Let it dry overnight."
    rows = [{side: {"prompt": pair[side], "response": answer} for side in "ab"} | {"same": 1} for pair in pairs[:12]]
    rows += [{side: {"prompt": pair[side], "response": ""} for side in "ab"} | {"same": 1} for pair in pairs[12:36]]
    settings = Settings.from_options(**options)
    sides = read_pairs({"pairs": rows}, ("a", "b", "same"), settings).sides
    actual = PairEvaluator(sides, settings, None).compute_verdicts(np.arange(len(rows)), settings)
    texts = [{side: text for side, text in row.items() if text} for row in sides.to_pylist()]
    expected = [get_pair_verdict(a, b, **options) for a, b in zip(texts, texts[len(rows) :], strict=False)]
    assert [VERDICTS[code] for code in actual] == expected
    assert len(set(expected)) > 1


def test_the_recipe_beats_the_defaults_on_unseen_pairs(best_f1, unseen_pairs, tmp_path):
    best_f1.save(tmp_path / "mine.toml")
    before, after = (
        measure_with_clean(unseen_pairs)[2],
        measure_with_clean(unseen_pairs, recipe=tmp_path / "mine.toml")[2],
    )
    assert after > before + 0.2
    assert after == pytest.approx(best_f1.after["drop"].f1.value, abs=0.1)


@pytest.mark.parametrize(("metric", "minimum"), [("recall", 0.9), ("precision", 0.95)])
def test_a_minimum_holds_on_unseen_pairs(pairs, unseen_pairs, metric, minimum):
    actual = calibrate(pairs, **{f"min_{metric}": minimum})
    assert getattr(actual.after["drop"], metric).high >= minimum
    assert measure_with_clean(unseen_pairs, **actual.options)[metric == "recall"] >= minimum - 0.07


def test_a_pair_that_no_layer_proposes_is_a_miss(pairs):
    options = {"layers": "exact,near", "near_threshold": 0.8}
    with pytest.raises(DedupError, match=r"no setting gives a recall of at least 0.9 .* add the semantic layer"):
        calibrate(pairs, min_recall=0.9, **options)
    assert calibrate(pairs, layers="exact,near").chosen.near_threshold < 0.8
    assert calibrate(pairs, **options).chosen.near_threshold == 0.8


def test_everything_that_is_loosened_is_reported_in_every_output(best_f1, tmp_path):
    assert best_f1.chosen.guards != "words"
    best_f1.save(tmp_path / "mine.toml")
    card = clean(["Good soup.", "Cold tea."], recipe=tmp_path / "mine.toml").card.text
    files = [(tmp_path / name).read_text(encoding="utf-8") for name in ("mine.toml", "mine.html")]
    for text in (str(best_f1), card, *files):
        assert f"guards from words to {best_f1.chosen.guards}: a row may be dropped although" in text
        assert str(best_f1.after["drop"].recall) in text
    assert "chosen for the best F1 of dropped pairs, on 400 labelled pairs (200 the same)" in card


def test_given_guards_stay_and_a_review_goal_adds_no_drop(pairs):
    assert calibrate(pairs, guards="words").chosen.guards == "words"
    actual = calibrate(pairs, verdict="review", min_recall=0.9)
    assert actual.chosen.guards != "words" and actual.chosen.drop_threshold == 1
    assert actual.after["drop"].recall.value <= actual.before["drop"].recall.value
    assert actual.after["review"].recall.value > 0.88


def test_labels_that_agree_with_the_defaults_loosen_nothing(pairs):
    agreeing = [pair | {"same": get_pair_verdict(pair["a"], pair["b"]) == "drop"} for pair in pairs[:80]]
    actual = calibrate(agreeing, fit_weights=False)
    assert (actual.changes, actual.loosened) == ({}, [])
    assert actual.before["drop"].f1.value == 1


def test_thirty_labels_barely_move_the_weights_even_if_they_are_wrong(pairs):
    default = get_active_weights(Settings())

    def compute_max_change(labelled):
        weights = calibrate([pair | {"same": 1 - pair["same"]} for pair in labelled]).chosen.weights
        assert all(
            weight >= 0 if name in SIMILARITY_FEATURES else weight <= 0
            for name, weight in weights.items()
            if name != "bias"
        )
        return max(abs(weights[name] - default[name]) for name in default if name != "bias")

    assert compute_max_change(pairs[:30]) < 0.4 < compute_max_change(pairs)


def test_a_recipe_that_is_loosened_on_few_labels_says_how_wrong_it_may_be(best_f1, pairs):
    few = calibrate(pairs[:16], min_recall=0.6)
    assert f"up to {1 - few.after['drop'].precision.low:.0%} of the drops may be wrong" in str(few)
    assert "There are few labels" not in str(best_f1)


def test_metrics_come_from_pairs_that_the_search_did_not_see(pairs):
    """With labels that are noise, a search can reach any precision on the pairs that it sees."""
    actual = []
    for seed in range(30):  # each drops only a handful of pairs
        answers = np.random.default_rng(seed).integers(0, 2, 60)
        noise = [pair | {"same": int(same)} for pair, same in zip(pairs[::2], answers, strict=False)]
        try:
            actual.append(calibrate(noise, min_precision=0.75).after["drop"].precision.value)
        except DedupError:
            continue
    assert actual
    assert np.nanmean(actual) < 0.7


def test_sampling_weights_count(pairs):
    dropped = [get_pair_verdict(pair["a"], pair["b"]) == "drop" for pair in pairs[:60]]
    weighted = [pair | {"weight": 5 if is_dropped else 1} for pair, is_dropped in zip(pairs, dropped, strict=False)]
    true_positives = sum(
        pair["weight"] for pair, is_dropped in zip(weighted, dropped, strict=True) if is_dropped and pair["same"]
    )
    recall = true_positives / sum(pair["weight"] for pair in weighted if pair["same"])
    assert calibrate(weighted).before["drop"].recall.value == pytest.approx(recall)


def test_neither_the_order_of_the_labels_nor_an_earlier_calibration_changes_the_result(best_f1, pairs, tmp_path):
    best_f1.save(tmp_path / "mine.toml")
    again = calibrate(pairs[::-1], recipe=tmp_path / "mine.toml")
    assert (again.settings, again.after) == (best_f1.settings, best_f1.after)


def test_the_classic_mixture_is_searched_too(pairs):
    actual = calibrate(pairs, recipe="classic")
    assert sum(actual.chosen.weights.values()) == pytest.approx(1)
    assert actual.chosen.weights["ngram_similarity"] < 0.4
    assert (
        actual.measure_curves["score after"].average_precision > actual.measure_curves["score before"].average_precision
    )


def test_the_page_draws_each_layer_offline_and_keeps_names_as_text(best_f1, tmp_path):
    replace(best_f1, sources=('<img src="x">\n',)).save(tmp_path / "mine.toml")
    page = (tmp_path / "mine.html").read_text(encoding="utf-8")
    assert len(re.findall(r'<polyline points="[\d., ]+"', page)) == 7
    assert page.count("How to read it") == page.count("<svg") == 2
    assert not re.search("<img|<script|https?:", page)
    assert '<img src="x">' in tomllib.loads((tmp_path / "mine.toml").read_text(encoding="utf-8"))["calibration"]


@pytest.mark.parametrize("name", ["mine.toml", "mine.html"])
def test_saving_replaces_only_an_earlier_calibration(best_f1, tmp_path, name):
    best_f1.save(tmp_path / "mine.toml")
    best_f1.save(tmp_path / "mine.toml")
    (tmp_path / name).write_text("the user's own")
    with pytest.raises(DedupError, match="already exists"):
        best_f1.save(tmp_path / "mine.toml")
    assert (tmp_path / name).read_text() == "the user's own"
    best_f1.save(tmp_path / "mine.toml", overwrite=True)
    assert "Written by hf-dedup calibrate" in (tmp_path / name).read_text(encoding="utf-8")


def test_a_failed_save_leaves_both_earlier_files_unchanged(best_f1, tmp_path, limit_file_size):
    best_f1.save(tmp_path / "mine.toml")
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    # The recipe fits in this size, but the page does not.
    with pytest.raises(DedupError, match=r"could not write .*mine\.html"), limit_file_size(4000):
        replace(best_f1, sources=("other",)).save(tmp_path / "mine.toml")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (0, {}, "label more pairs"),
        (5, {}, "has 2 and 3; label more pairs"),
        (40, {"min_recall": 95}, "above 0 and at most 1"),
        (40, {"min_recall": 0.9, "min_precision": 0.9}, "mutually exclusive, got 0.9 and 0.9"),
        (40, {"verdict": "keep"}, "drop or review"),
        (40, {"on": "response"}, "with text on both sides"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(pairs, count, options, message):
    with pytest.raises(DedupError, match=message):
        calibrate(pairs[:count], **options)
