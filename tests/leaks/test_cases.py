"""Model-labelled cases: small references and rows, with the verdict that each row must get."""

import json
from pathlib import Path

import pytest

from hf_dedup import add_contamination

CASES = json.loads(Path(__file__).with_name("cases.json").read_text(encoding="utf-8"))
ALLOWED_VERDICTS = {"clear": {"keep"}, "kept": {"keep", "review"}, "flagged": {"review", "drop"}, "dropped": {"drop"}}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_each_row_gets_an_allowed_verdict(case, jsonl):
    batch = {name: [row.get(name) for row in case["rows"]] for name in case["rows"][0]}
    verdicts = add_contamination(jsonl(case["against"], "exam.jsonl"))(batch)["verdict"]
    for verdict, expected in zip(verdicts, case["expect"], strict=True):
        assert verdict in ALLOWED_VERDICTS[expected]
