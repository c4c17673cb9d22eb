"""Files that release 0.1.0 wrote for rows whose sides have changed since. They must never be regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from hf_dedup import Index, check, clean
from hf_dedup.review.answers import Answers

FIXTURE = Path(__file__).parents[1] / "released" / "0.1.0-other-sides"
PARTS = json.loads((FIXTURE / "rows.json").read_text(encoding="utf-8"))
LEXICAL = {"layers": ["exact", "near"]}


@pytest.fixture
def index(tmp_path):
    return Index(shutil.copytree(FIXTURE / "index", tmp_path / "index"))


def get_reasons(result):
    return result.run.scores["reason"].to_pylist()


def test_labels_match_their_rows():
    result = clean(PARTS, labels=FIXTURE / "labels.jsonl", **LEXICAL)
    assert get_reasons(result) == ["rule", None, "exact", "rule", None, "exact", "rule"]
    answers = Answers(result.run, FIXTURE / "labels.jsonl")
    assert sorted(answers.rows_by_key[label.a] for label in answers.labels.values()) == [0, 3, 6]


def test_baseline_accepts_its_findings_and_no_others():
    options = {"max_duplicate_share": 0, "baseline": FIXTURE / "baseline.json", **LEXICAL}
    assert check(PARTS, **options).passed
    assert not check(PARTS | {"more": PARTS["reviews"][1:2]}, **options).passed


def test_index_matches_its_stored_rows(index):
    assert index.check(PARTS).run.scores["match_source"].to_pylist() == [
        f"index:first/{name}" for name, rows in PARTS.items() for _ in rows
    ]
    assert get_reasons(index.check([{"text": "Good soup. Thanks!", "user": "ann"}])) == ["near"]


@pytest.mark.parametrize("name", ["first", None])
def test_index_recognises_its_batch(index, name):
    assert get_reasons(index.add(PARTS, batch=name)) == [None, None, "exact", None, None, "exact", None]
    assert [batch["rows_stored"] for batch in index.batches()] == [5]


def test_newly_stored_rows_differ_by_the_order_of_turns(index):
    chat = [{"role": "user", "content": "Name a fish."}, {"role": "assistant", "content": "Cod."}]
    assert [len(index.add([{"messages": turns}]).kept) for turns in (chat, chat[::-1])] == [1, 1]
