import numpy as np
import pytest

from hf_dedup import DedupError, clean, draw_sample
from hf_dedup.calibration.sample import SCORE_BANDS


@pytest.fixture(scope="module")
def result(questions):
    return clean({"forum": questions[:150], "chat": questions[150:]})


def test_each_band_of_scores_gets_its_share_and_the_weights_restore_its_size(result):
    population, sample = draw_sample(result, 10_000), draw_sample(result, 24)
    assert set(population["weight"].to_pylist()) == {1}
    bands, drawn = (np.digitize(table["score"].fill_null(-1).to_numpy(), SCORE_BANDS) for table in (population, sample))
    assert len(sample) == len(set(sample["row"].to_pylist())) == 24
    assert (np.bincount(drawn) >= np.minimum(np.bincount(bands), 4)).all()
    assert np.bincount(drawn, sample["weight"].to_numpy()) == pytest.approx(np.bincount(bands))


def test_sources_and_lengths_are_spread_in_every_draw(result):
    def compute_shares(table):
        rows, weights = table["row"].to_numpy(), table["weight"].to_numpy()
        long = [len(result.run.get_text(row)) > 50 for row in rows]
        return [np.average(mask, weights=weights) for mask in (rows < 150, long)]

    truth = compute_shares(draw_sample(result, 10_000))
    for seed in range(10):
        assert compute_shares(draw_sample(result, 60, seed=seed)) == pytest.approx(truth, abs=0.1)


def test_a_seed_repeats_its_draw(result):
    assert draw_sample(result, 20) == draw_sample(result, 20) != draw_sample(result, 20, seed=1)


@pytest.mark.parametrize("options", [{"layers": "exact,near"}, {"semantic_threshold": 0.95}])
def test_pairs_that_no_layer_proposed_are_drawn_and_exact_copies_are_not(questions, options):
    result = clean(questions, **options)
    sample = draw_sample(result, 10_000).to_pylist()
    scored_pairs = set(zip(*(result.run.pairs[name].to_pylist() for name in ("row", "match")), strict=True))
    assert any(pair["score"] is None for pair in sample)
    for pair in sample:
        assert ((pair["row"], pair["match"]) in scored_pairs) == (pair["score"] is not None)
        assert questions[pair["row"]] != questions[pair["match"]]


@pytest.mark.parametrize("layers", ["exact", "exact,near", "exact,near,semantic"])
def test_a_run_without_similar_rows_has_nothing_to_label(layers):
    with pytest.raises(DedupError, match="nothing to label"):
        draw_sample(clean(["Good soup.", "good soup", "The train was late."], layers=layers), 10)
