import json
import shlex
import subprocess
import sys

import pyarrow as pa
import pytest

from hf_dedup import Result, clean
from hf_dedup.cli.run_summary import format_run_summary
from hf_dedup.io import Part
from hf_dedup.publish.report import render_report
from hf_dedup.publish.summary import summarise_run
from hf_dedup.settings import Settings


def make_part(name, origin):
    return Part(name, pa.table({"text": ["x"]}), origin)


def test_counts_by_verdict_reason_part_and_family(make_run):
    scores = {
        0: {"template_id": 0},
        1: {"verdict": "review", "reason": "template", "template_id": 0, "match_source": "a"},
        2: {"verdict": "drop", "reason": "near", "match_source": "a"},
        4: {"verdict": "drop", "reason": "exact", "template_id": 0, "match_source": "a"},
        5: {"verdict": "review", "reason": "near", "match_source": "a"},
        6: {"verdict": "drop", "reason": "leak", "match_source": "quiz"},
    }
    summary = json.loads(json.dumps(summarise_run(make_run({"a": ["x"] * 4, "b": ["x"] * 4}, scores))))
    assert (summary["rows_in"], summary["rows_kept"], summary["rows_dropped"]) == (8, 5, 3)
    assert summary["verdicts"] == {"keep": 3, "review": 2, "drop": 3}
    assert summary["reasons"]["near"] == {"drop": 1, "review": 1}
    assert [(part["rows_kept"], part["fields"]) for part in summary["parts"]] == [
        (n, {"prompt": ["text"]}) for n in (3, 2)
    ]
    assert summary["overlap"] == [{"part": "b", "repeats": "a", "rows_dropped": 1, "rows_review": 1}]
    assert summary["templates"] == {"families": 1, "rows": 3, "share": 3 / 8, "effective_rows": 4}


def test_the_command_quotes_its_arguments_and_repeats_flags(make_run, reference):
    settings = Settings.from_options(
        layers="exact,near", drop=[], rules={"cost": "$(x) 'y'"}, centre=True, near_threshold=0.9
    )
    references = [reference | {"origin": "q.csv"}, reference | {"name": "test"}]
    parts = {"train": make_part("train", "my rows.jsonl"), "test": make_part("test", "")}
    assert shlex.split(summarise_run(make_run(parts, settings=settings, references=references))["command"]) == [
        *("hf-dedup", "clean", "train=my rows.jsonl", "test=DATA", "--against", "quiz=q.csv"),
        *("--layers", "exact", "--layers", "near", "--drop", "", "--near-threshold", "0.9"),
        *("--centre", "--rules", "cost=$(x) 'y'", "-o", "cleaned"),
    ]


@pytest.mark.parametrize(
    ("origins", "expected_arguments"),
    [
        ({"train": "a.csv"}, "a.csv"),
        ({"train": "org/name", "test": "org/name"}, "org/name"),
        ({"train_my_set": "folder", "test_my_set": "folder", "more": "a.csv"}, "my_set=folder more=a.csv"),
        ({"one": "a.csv", "two": "a.csv"}, "one=a.csv two=a.csv"),
    ],
)
def test_the_command_names_each_input_as_it_was_given(make_run, origins, expected_arguments):
    run = make_run({name: make_part(name, origin) for name, origin in origins.items()})
    assert summarise_run(run)["command"] == f"hf-dedup clean {expected_arguments} -o cleaned"


def test_the_command_repeats_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my rows.txt").write_text("Good soup.\ngood soup!\nIt's $5.\n")
    options = {"layers": "exact,near", "drop": [], "rules": {"price": r"'s \$\d"}, "near_threshold": 0.9}
    first = clean({"menu": "my rows.txt"}, search_mode=True, **options).report
    subprocess.run(
        [sys.executable, "-c", "from hf_dedup.cli import main; main()", *shlex.split(first["command"])[1:]], check=True
    )
    second = json.loads((tmp_path / "cleaned/report.json").read_text())
    assert second["reasons"]["exact"] == {"drop": 0, "review": 1}
    assert second | {"seconds": None} == json.loads(json.dumps(first)) | {"seconds": None}


@pytest.mark.parametrize(("drop", "expected"), [(["leak"], (1, 0)), (["exact"], (0, 1))])
def test_a_reference_counts_only_rows_that_were_dropped(drop, expected):
    item = "A baker fills 14 trays with 9 rolls each and sells all but 17 of them. How many rolls did the baker sell?"
    report = clean(
        {"train": [item, "Tea."], "test": [item]}, against={"quiz": [item]}, layers="exact", drop=drop
    ).report
    assert [(entry["rows_dropped"], entry["rows_review"]) for entry in report["references"]] == [expected] * 2
    assert report["rows_dropped"] == expected[0]


@pytest.mark.parametrize("large_id", [2, 10**12])
def test_groups_are_counted_among_kept_training_rows(make_run, reference, large_id):
    group_ids = [0, 1, 1, 1, 1, large_id, large_id, None, 1, 3]
    scores = {row: {"group_id": group_id} for row, group_id in enumerate(group_ids)}
    scores[1] |= {"verdict": "drop", "reason": "redundant"}
    run = make_run({"train": ["x"] * 8, "test": ["x"] * 2}, scores, references=[reference | {"name": "test"}])
    assert summarise_run(run)["groups"] == {
        "distinct_requests": 3,
        "rows": 6,
        "semantic": False,
        "sizes": [
            {"min_size": 1, "max_size": 1, "groups": 1, "rows": 1},
            {"min_size": 2, "max_size": 2, "groups": 1, "rows": 2},
            {"min_size": 3, "max_size": 4, "groups": 1, "rows": 3},
        ],
        "largest": [
            {"group_id": 1, "rows": 3, "source": "train", "source_row": 2},
            {"group_id": large_id, "rows": 2, "source": "train", "source_row": 5},
        ],
        "overlap": [{"part": "test", "rows": 1}],
    }
    result = Result(run)
    assert "**3 distinct requests**" in result.card.text and "`--max-per-group 1`" in result.card.text
    [line] = (line for line in format_run_summary(result, examples=False) if line.startswith("Distinct requests: 3"))
    assert "--max-per-group 1" in line


def test_leak_kinds_are_counted_in_the_summary_the_card_and_the_report(make_run, reference):
    leaks = [("verbatim", "drop"), ("verbatim", "drop"), ("translated", "review")]
    scores = {
        row: {"leak_kind": kind, "verdict": verdict, "reason": "leak"} for row, (kind, verdict) in enumerate(leaks)
    }
    result = Result(make_run({"train": ["x"] * 4}, scores, references=[reference]))
    assert result.report["leak_kinds"] == {"verbatim": {"drop": 2, "review": 0}, "translated": {"drop": 0, "review": 1}}
    assert "| verbatim | 2 | 0 |" in result.card.text
    assert "<b>translated</b>" in render_report(result.run)
