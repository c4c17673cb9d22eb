import json
import runpy
import sys
from pathlib import Path

import pytest

from hf_dedup import Result, clean
from hf_dedup.cli.run_summary import format_run_summary
from hf_dedup.encoders import MULTILINGUAL

STORY = " ".join(f"Stop {n} is quiet." for n in range(12))
CASES = {
    "rules.<b>": ({"rules": {"<b>": "spam"}}, "<i>spam @0", "rule", "matches the rule"),
    "min_length": ({"min_length": 7}, "<i> @0", "rule", "fewer than 7 characters"),
    "max_length": ({"max_length": 300}, "<i>" * 101 + " @0", "rule", "more than 300 characters"),
    "topics": ({"topics": "one @0", "topic_threshold": 0.6}, "<i> @60", "off_topic", "is 0.500, under 0.6"),
    "anomaly_share": ({"anomaly_share": 0.1}, "<i>\ufffd\ufffd\ufffd @170", "anomaly", "10% most unusual"),
    "known_bad": ({"known_bad": "source=last"}, "<i> @170", "anomaly", "is known-bad: source=last"),
    "passages": ({"passages": True}, f"<i>{STORY} @9", "near", "repeats text[0:"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_finding_is_in_explain_the_report_and_the_card(circle_options, tmp_path, name):
    options, text, reason, detail = CASES[name]
    rows = [{"text": text, "source": "own"} for text in [f"{STORY} @0", *(f"plain row @{n}" for n in range(1, 9))]]
    clean([*rows, {"text": text, "source": "last"}], **options, **circle_options).save(tmp_path / "out")
    result, dropped = Result.load(tmp_path / "out"), int(reason == "rule")
    card, page = ((tmp_path / "out" / file).read_text(encoding="utf-8") for file in ("README.md", "report.html"))
    assert result.explain(9).reason == reason
    assert detail in result.explain(9).why[0]
    assert result.report["filters"] == {name: {"rows": 1, "rows_dropped": dropped}}
    assert f"| {name} | 1 | {dropped} |" in card.replace("\\", "")
    assert detail in page
    assert "<i>" not in page + card
    assert "rules.<b>" not in page + card
    assert any(line.startswith(reason) for line in format_run_summary(result))


def test_a_filter_without_findings_is_listed():
    assert "| min_length | 0 | 0 |" in str(clean(["owl"], min_length=2, layers=["exact"]).card)


def test_the_chinese_recipe_chains_copies_topics_and_anomalies(reviews, unrelated_texts, jsonl, tmp_path, monkeypatch):
    script, output_directory = Path(__file__).parents[2] / "recipes" / "chinese.py", tmp_path / "out"
    texts = [*reviews[::3], reviews[0] + "！", *unrelated_texts, "牛肉面" + "很好吃，" * 20]
    data = jsonl([{"text": text} for text in texts])
    arguments = [data, output_directory, "--topics", "很好吃，送餐很快", "味道一般", "--model", MULTILINGUAL]
    monkeypatch.setattr(sys, "argv", list(map(str, [script, *arguments])))
    runpy.run_path(str(script))
    assert Result.load(output_directory).scored["reason"][40:] == ["exact", *["off_topic"] * 4, "anomaly"]
    kept = [
        json.loads(line)["text"]
        for line in (output_directory / "kept" / data.name).read_text(encoding="utf-8").splitlines()
    ]
    assert kept == [*reviews[::3], texts[-1]]
