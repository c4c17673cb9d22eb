import csv
import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hf_dedup import DedupError, Result, draw_sample
from hf_dedup.cli import app


def run_command(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


def get_subject(text):
    return re.search(r"(\w+) an? (\w+ \w+)(?= at home|\?| and need)", text).groups()


@pytest.fixture(autouse=True)
def output_directory(tmp_path, monkeypatch, questions):
    monkeypatch.chdir(tmp_path)
    Path("data.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in questions))
    run_command("clean data.jsonl -o out")


def test_draw_label_calibrate_and_rerun_applies_the_labels_and_updates_the_card():
    with pytest.raises(DedupError, match="hf-dedup calibrate out --draw"):
        run_command("calibrate out")
    assert "review out --sample" in run_command("calibrate out --draw 30")
    run_command("review out --sample out/sample.jsonl --export sheet.csv")
    with open("sheet.csv", encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    for line in lines:
        line["answer"] = "same" if get_subject(line["left"]) == get_subject(line["right"]) else "different"
    with open("sheet.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([lines[0], *(line.values() for line in lines)])
    assert "hf-dedup calibrate out out/labels.jsonl" in run_command(
        "review out --import sheet.csv --sample out/sample.jsonl"
    )

    output = run_command("calibrate out -o recipes/mine.toml")
    assert output.startswith("30 labelled pairs")
    assert "review queue" not in output
    run_command("clean data.jsonl -o again --recipe recipes/mine.toml")
    assert "on 30 labelled pairs" in Path("again/README.md").read_text(encoding="utf-8")
    scores = Result.load("again").run.scores.to_pylist()
    for line in lines:
        row, match = map(int, re.findall(r"\d+", line["rows"]))
        merged = [
            scores[a]["verdict"] == "drop" and scores[a]["match_row"] == b for a, b in ((row, match), (match, row))
        ]
        both_kept = "drop" not in (scores[row]["verdict"], scores[match]["verdict"])
        assert not (both_kept if line["answer"] == "same" else any(merged))


def test_several_pair_sets_vote(pairs):
    for name, error_count in (("x", 0), ("y", 0), ("z", 10)):
        answers = [pair | {"same": pair["same"] ^ (index < error_count)} for index, pair in enumerate(pairs[:50])]
        Path(f"{name}.json").write_text(json.dumps(answers))
    output = run_command("calibrate x.json y.json z.json --min-precision 0.9")
    assert "50 labelled pairs, 25 of them the same" in output
    assert "x.json 100%, y.json 100%, z.json 80%" in output
    assert Path("calibration.html").exists()


def test_sweep_prints_the_counts_of_a_real_run():
    run_command("clean data.jsonl -o loose --review-threshold 0.7")
    report = json.loads(Path("loose/report.json").read_text(encoding="utf-8"))
    (swept,) = map(json.loads, run_command("sweep out --review-threshold 0.7 --json").splitlines())
    assert (swept["changes"], swept["dropped"]) == ({"review_threshold": 0.7}, report["rows_dropped"])
    assert re.search(rf"review_threshold=0.7 +{swept['dropped']} +{swept['review']} ", run_command("sweep out"))


def test_a_draw_replaces_an_earlier_sample_but_other_files_only_with_overwrite():
    sample = Path("out/sample.jsonl")
    run_command("calibrate out --draw 10")
    run_command("calibrate out --draw 12")
    assert len(sample.read_text().splitlines()) == 12
    sample.write_text('{"text": "my own rows"}\n')
    with pytest.raises(DedupError, match="already exists"):
        run_command("calibrate out --draw 10")
    assert sample.read_text() == '{"text": "my own rows"}\n'
    run_command("calibrate out --draw 10 --overwrite")
    assert len(sample.read_text().splitlines()) == 10


def test_an_input_is_never_replaced():
    original_data = Path("data.jsonl").read_bytes()
    with pytest.raises(DedupError, match="is an input"):
        draw_sample(Result.load("out"), 10, to="data.jsonl", overwrite=True)
    Path("base.toml").write_text('guards = "facts"')
    with pytest.raises(DedupError, match="is an input"):
        run_command("calibrate pairs.jsonl --recipe base.toml -o base.toml --overwrite")
    assert (Path("data.jsonl").read_bytes(), Path("base.toml").read_text()) == (original_data, 'guards = "facts"')
