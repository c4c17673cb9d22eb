"""Files that earlier releases wrote. They must never be regenerated: each release adds its own directory."""

import json
import shutil
from pathlib import Path

import pytest
from datasets import load_dataset

from hf_dedup import Result, check, clean
from hf_dedup.calibration import sweep
from hf_dedup.corpus import Corpus
from hf_dedup.index import Index
from hf_dedup.tables import FINDINGS

STORED = Path(__file__).parent / "released" / "0.1.0"
LEXICAL = {"layers": "exact,near"}


@pytest.fixture(scope="module")
def stored():
    return Result.load(STORED / "out")


def test_output_directory_of_0_1_0_is_fully_readable(stored, tmp_path):
    report = json.loads((STORED / "out" / "report.json").read_text(encoding="utf-8"))
    assert (stored.report["reasons"], stored.report["references"]) == (report["reasons"], report["references"])
    assert (len(stored.kept), len(stored.removed), len(stored.indexed[0]["embedding"])) == (20, 9, 384)
    assert "best way" in str(stored.explain(9))
    assert "librarian" in str(stored.explain(23))
    assert len(sweep(stored))
    stored.save(tmp_path / "again")
    assert len(load_dataset(str(tmp_path / "again"), split="train", cache_dir=tmp_path)) == 20


def test_output_of_an_index_run_shows_its_stored_match():
    result, text = Result.load(STORED.with_name("0.1.0-against-an-index")), "Good soup. The stored row reads: cold"
    assert result.run.findings.select(["detail", "match_text"]).to_pylist() == [
        {"detail": "the row has no text", "match_text": None},
        {"detail": "the rows differ in form alone", "match_text": text},
    ]
    assert result.run.findings.schema == FINDINGS
    assert result.explain(0).why[0] == f"Finding: the rows differ in form alone. The stored row reads: {text}."


def test_labels_of_0_1_0_match_their_rows(stored):
    rows = stored.scored.select_columns(["instruction", "input", "output"])
    verdicts = clean(rows, layers="exact,near", labels=STORED / "labels.jsonl").scored["verdict"]
    assert (verdicts[11], verdicts[12]) == ("drop", "drop")  # labelled the same as row 10, and bad


def test_baseline_of_0_1_0_accepts_its_findings(stored):
    rows = stored.scored.select_columns(["instruction", "input", "output"])
    options = {"layers": "exact", "max_duplicate_share": 0}
    assert not check(rows, **options).passed
    assert check(rows, baseline=STORED / "baseline.json", **options).passed


def test_output_directory_of_0_2_0_with_tool_calls_is_fully_readable():
    result = Result.load(STORED.with_name("0.2.0") / "out")
    assert result.removed["train"]["reason"][:] == ["exact", "leak"]
    [call] = result.kept["train"][1]["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "杭州", "days": 2}
    again = clean({name: rows.select_columns(["messages", "tools"]) for name, rows in result.scored.items()}, **LEXICAL)
    assert again.run.scores == result.run.scores


def test_index_of_0_2_0_matches_tool_calls_and_its_evaluation_split(tmp_path):
    stored = Result.load(STORED.with_name("0.2.0") / "out").scored
    index = Index(shutil.copytree(STORED.with_name("0.2.0") / "index", tmp_path / "index"))
    rows = [{name: row[name] for name in ("messages", "tools")} for row in (stored["train"][2], stored["test"][1])]
    assert index.check(rows).run.scores["reason"].to_pylist() == ["exact", "leak"]


def test_output_directory_of_0_2_1_is_fully_readable(tmp_path):
    directory = STORED.with_name("0.2.1") / "out"
    result, report = Result.load(directory), json.loads((directory / "report.json").read_text(encoding="utf-8"))
    assert result.report["verdicts"] == report["verdicts"] == {"keep": 6, "review": 2, "drop": 6}
    assert result.removed["tasks"]["reason"][:] == ["exact", "near", "semantic", "leak", "leak", "empty"]
    assert Corpus.from_run(result.run).is_eval_part == [False, False, False, True]  # 0.2.1 trained on "holdout"
    assert "best way" in str(result.explain(3, "tasks"))
    assert {point.dropped for point in sweep(result) if point.current} == {6}
    result.save(tmp_path / "copy")
    assert Result.load(tmp_path / "copy").run.scores == result.run.scores


def test_index_of_0_2_1_matches_its_rows_its_batch_and_its_evaluation_split(tmp_path):
    directory = STORED.with_name("0.2.1")
    index = Index(shutil.copytree(directory / "index", tmp_path / "index"))
    parts = json.loads((directory / "rows.json").read_text(encoding="utf-8"))
    # The sides of rendered chats have changed since 0.2.1.
    scores = index.check({"chats": parts["chats"], "tasks": parts["tasks"][:1], "birds": parts["test"]}).run.scores
    assert scores["reason"].to_pylist() == ["exact", "exact", "exact", "leak"]
    assert scores["match_source"].to_pylist() == [f"index:first/{name}" for name in ("chats", "chats", "tasks", "test")]
    index.add({name: parts[name] for name in ("tasks", "chats", "test")}, against={"exam": parts["exam"]})
    assert [(batch["name"], batch["rows_stored"]) for batch in index.batches()] == [("first", 6)]


def test_output_directory_of_0_3_0_is_fully_readable(tmp_path):
    directory = STORED.with_name("0.3.0") / "out"
    result, report = Result.load(directory), json.loads((directory / "report.json").read_text(encoding="utf-8"))
    assert (result.report["verdicts"], result.report["reasons"]) == (report["verdicts"], report["reasons"])
    assert result.scored["chats"]["group_size"][:] == [2, 1, 2]
    assert result.scored["tasks"][7]["leak_kind"] == "verbatim"
    assert result.run.groups["parent"].null_count < len(result.run.groups)
    assert result.select(max_per_group=1).removed["chats"]["reason"][:] == ["redundant"]
    assert "ferry" in str(result.explain(7, "tasks"))
    result.save(tmp_path / "copy")
    assert Result.load(tmp_path / "copy").run.scores == result.run.scores


def test_index_of_0_3_0_matches_its_rows_its_groups_and_its_evaluation_split(tmp_path):
    directory = STORED.with_name("0.3.0")
    index = Index(shutil.copytree(directory / "index", tmp_path / "index"))
    parts = json.loads((directory / "rows.json").read_text(encoding="utf-8"))
    new_answer = {"instruction": "Name a fish.", "output": "A pike lives in fresh water."}
    scores = index.check({"chats": parts["chats"][1:2], "tasks": [*parts["test"], new_answer]}).run.scores.to_pylist()
    assert [(row["reason"], row["match_source"]) for row in scores[:2]] == [
        ("exact", "index:first/chats"),
        ("leak", "index:first/test"),
    ]
    assert (scores[2]["verdict"], scores[2]["group_id"], scores[2]["group_size"]) == ("keep", 10, 3)
    index.add({name: parts[name] for name in ("tasks", "chats", "test")}, against={"exam": parts["exam"]})
    assert [batch["name"] for batch in index.batches()] == ["first"]
