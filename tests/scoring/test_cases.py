"""Small corpora with the verdict that each row must get. The cases are model-written and model-labelled."""

import json
from pathlib import Path

import pytest

from hf_dedup import clean

CASE_FILES = [Path(__file__).parent.parent / name for name in ("cases.json", "cases_more.json")]
CASES = [case for path in CASE_FILES for case in json.loads(path.read_text(encoding="utf-8"))]
# "grouped" is a kept row whose group or template family has an earlier row.
ALLOWED_STATES = {
    "clear": {"keep"},
    "kept": {"keep", "grouped", "review"},
    "flagged": {"grouped", "review", "drop"},
    "dropped": {"drop"},
}


def list_states(rows):
    states, seen = [], set()
    for row in rows:
        keys = {(name, row[name]) for name in ("group_id", "template_id") if row.get(name) is not None}
        states.append("grouped" if row["verdict"] == "keep" and keys & seen else row["verdict"])
        seen |= keys
    return states


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_each_row_gets_the_expected_verdict(case, jsonl):
    against = {"exam": jsonl(case["against"], "exam.jsonl")} if "against" in case else None
    rows = clean(jsonl(case["rows"]), against=against, **case.get("options", {})).scored.to_list()
    outcomes = enumerate(zip(list_states(rows), case["expect"], strict=True))
    assert [(index, state) for index, (state, expected) in outcomes if state not in ALLOWED_STATES[expected]] == []
    if "last_reason" in case:
        assert rows[-1]["reason"] == case["last_reason"]
