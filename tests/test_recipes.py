"""Recipes, run as their first lines say. `daily.py`, `chinese.py` and those for CI run beside their features."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import openpyxl
import pytest
from datasets import load_dataset
from typer.testing import CliRunner

from hf_dedup.cli import app

RECIPES = Path(__file__).parent.parent / "recipes"


@pytest.fixture
def run_recipe(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(RECIPES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_minimal_prints_each_layers_evidence_and_their_weighted_sum(run_recipe, sample):
    lines = run_recipe("minimal.py", sample).splitlines()
    assert "row 2: drop, an exact copy of row 0" in lines
    (reworded,) = (line for line in lines if line.startswith("row 9: drop") and line.endswith("with row 8"))
    ngram, skeleton, semantic = (float(term.split()[0]) for term in reworded.split("×")[1:])
    assert float(reworded.split()[-4]) == pytest.approx(0.4 * ngram + 0.3 * skeleton + 0.3 * semantic, abs=0.011)
    assert any(line.startswith("row 13: drop") for line in lines)  # other numbers, as its docstring warns
    assert len((RECIPES / "minimal.py").read_text(encoding="utf-8").splitlines()) < 200


def test_merge_finds_copies_across_layouts_and_removes_leaks(run_recipe, sample, sample_benchmark, jsonl, tmp_path):
    first = json.loads(sample.read_text(encoding="utf-8").splitlines()[1])
    exchanges = [(first["instruction"], first["output"]), ("Which planet is the windiest?", "Neptune.")]
    chats = [{"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]} for q, a in exchanges]
    printed = run_recipe(
        "merge.py", tmp_path / "out", sample, jsonl(chats, "chats.jsonl"), "--against", sample_benchmark
    )
    assert "chats repeats sample in 1 rows" in printed
    assert "3 of 5 items had leaked" in printed
    loaded = load_dataset(str(tmp_path / "out"), cache_dir=tmp_path)
    assert [row[1]["value"] for row in loaded["chats"]["conversations"]] == ["Neptune."]
    merged = load_dataset("json", data_files=str(tmp_path / "out.jsonl"), split="train", cache_dir=tmp_path)
    assert [tuple(turn["content"] for turn in merged[row]["messages"]) for row in (1, -1)] == exchanges


def test_reviews_leaves_one_of_each_template_and_after_a_label_none(tmp_path, monkeypatch):
    dishes = ["宫保鸡丁", "麻婆豆腐", "酸菜鱼", "红烧肉", "小笼包"]
    spam = [f"这家店的{dish}真是绝了，老板人特别热情，环境干净卫生，强烈推荐大家都来尝一尝" for dish in dishes]
    honest = ["等了五十分钟，面都坨了", "份量足，就是有点咸", "骑手冒雨送来的，辛苦了"]
    book = openpyxl.Workbook()
    book.active.append(["用户", "评分", "评论"])
    for number, review in enumerate([honest[0], *spam, *honest[1:], honest[0]]):
        book.active.append([f"u{number:03}", number % 5 + 1, review])
    book.save(tmp_path / "reviews.xlsx")
    (tmp_path / "recipes").symlink_to(RECIPES)
    monkeypatch.chdir(tmp_path)

    commands = re.findall("#   hf-dedup (.*)", (RECIPES / "reviews.toml").read_text(encoding="utf-8"))

    def list_kept_reviews(commands):
        for command in commands:
            outcome = CliRunner().invoke(app, shlex.split(command))
            assert outcome.exit_code == 0, outcome.exception
        return [row[2] for row in openpyxl.load_workbook("cleaned/kept/reviews.xlsx").active.values]

    assert list_kept_reviews(commands[:2]) == ["评论", honest[0], spam[0], *honest[1:]]
    families = openpyxl.load_workbook("families.xlsx")
    families.active["A2"] = "bad"
    families.save("families.xlsx")
    assert list_kept_reviews(commands[2:]) == ["评论", *honest]
