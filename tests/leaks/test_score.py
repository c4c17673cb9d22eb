import math

import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.leaks.kinds import infer_leak_kinds
from hf_dedup.leaks.score import WEIGHTS, explain_leak_score, list_features
from hf_dedup.tables import LEAKS


def test_the_model_card_names_every_feature(request):
    card = (request.config.rootpath / "model_cards/leak-score.md").read_text(encoding="utf-8")
    assert [name for terms in WEIGHTS.values() for name in list_features(terms) if f"`{name}`" not in card] == []


def test_the_explained_terms_add_up_to_the_score(sample, sample_benchmark):
    run = clean(sample, against=sample_benchmark).run
    models = set()
    for hit in run.leaks.to_pylist():
        model, terms = explain_leak_score(dict(hit["evidence"]), run.weights["leak"])
        log_odds = sum(value * weight for _, value, weight in terms)
        assert 1 / (1 + math.exp(-log_odds)) == pytest.approx(hit["score"], abs=1e-4)
        models.add(model)
    assert {"exact", "semantic"} <= models


@pytest.mark.parametrize(
    ("evidence", "model", "kind"),
    [
        ({"phrases": 1.0, "lost_numbers": 0.0}, "copied", "verbatim"),
        ({"phrases": 1.0, "lost_numbers": 0.7}, "copied", "renumbered"),
        ({"phrases": 0.2, "closeness": 0.9, "code": 0.0, "translated": 0.0}, "reworded", "reworded"),
        ({"phrases": 0.0, "closeness": 0.9, "code": 0.0, "translated": 1.0}, "translated", "translated"),
        ({"phrases": 0.1, "closeness": 0.9, "code": 1.0, "translated": 0.0}, "code", "reworded"),
    ],
)
def test_a_hit_of_release_0_2_is_explained_and_classified(evidence, model, kind):
    weights = {f"{name}.phrases": 2.0 for name in ("copied", "reworded", "translated", "code")} | {
        "gate.row_closeness": 8
    }
    assert explain_leak_score(evidence, weights) == (model, [("phrases", evidence["phrases"], 2.0)])
    assert infer_leak_kinds(pa.Table.from_pylist([{"evidence": list(evidence.items())}], LEAKS)).to_pylist() == [kind]
