"""A custom layer, locally and in an index. tests/distributed/test_cluster.py runs it on Ray."""

from pathlib import Path

import pytest

from hf_dedup import DedupError, Index, clean

LAYERS = ["exact", "last_words:LastWordsLayer"]
# The typo changes the core hash, so only the custom layer pairs the last row with the first.
ROWS = [
    "Explain how a telescope gathers distant light.",
    "Name an owl.",
    "Explain how a telesccope gathers distant light.",
]


@pytest.fixture(autouse=True)
def layer_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


def test_custom_layer_gives_equal_verdicts_locally_and_in_an_index(tmp_path):
    assert clean(ROWS, layers=["exact"]).scored["verdict"][:] == ["keep"] * 3
    assert clean(ROWS, layers=LAYERS).scored["verdict"][:] == ["keep", "keep", "drop"]
    results = [Index(tmp_path).add([row], batch=str(number), layers=LAYERS) for number, row in enumerate(ROWS)]
    assert [result.scored[0]["verdict"] for result in results] == ["keep", "keep", "drop"]
    assert results[2].scored[0]["match_source"] == "index:0"


def test_index_does_not_import_the_layer_that_it_recorded(tmp_path):
    Index(tmp_path).add(ROWS, layers=LAYERS)
    with pytest.raises(DedupError, match=r"built with layers=.*LastWordsLayer"):
        Index(tmp_path).check(ROWS)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (["last_words:Missing"], "cannot import the layer"),
        (["builtins:dict"], "must have name, run"),
    ],
)
def test_invalid_layer_is_rejected(layers, message):
    with pytest.raises(DedupError, match=message):
        clean(ROWS, layers=layers)
