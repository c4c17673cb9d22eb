import json
import shlex
import subprocess
import sys

import pytest
from datasets import load_dataset

# Once a command runs, Typer imports pydantic and Arrow imports pandas.
HEAVY_MODULES = {"datasets", "huggingface_hub", "torch", "transformers", "sklearn", "faiss"}
RUN = """
import atexit, sys
from hf_dedup.cli import main
atexit.register(lambda: print("\\nimported", *sys.modules, file=sys.stderr))
main()
"""


def run_command(*arguments, cwd=None):
    process = subprocess.run(
        [sys.executable, "-c", RUN, *map(str, arguments)], capture_output=True, encoding="utf-8", cwd=cwd
    )
    process.stderr, _, imported = process.stderr.rpartition("imported")
    process.imported = set(imported.split())
    return process


def read_report(directory):
    return json.loads((directory / "report.json").read_text(encoding="utf-8"))


def test_the_main_job_writes_a_dataset_and_a_warm_run_needs_no_torch(sample, sample_benchmark, tmp_path):
    for _ in range(2):
        process = run_command(
            "clean", sample, "--against", f"exam={sample_benchmark}", "-o", tmp_path / "out", "--overwrite"
        )
    assert "Kept 20 of 29 rows" in process.stdout
    assert "prompt: instruction, input; response: output" in process.stdout
    assert "exam: 3 of 5 items leaked" in process.stdout
    assert not process.imported & {"torch", "transformers", "datasets"}
    assert len(load_dataset(str(tmp_path / "out"), split="train", cache_dir=tmp_path / "cache")) == 20


def test_help_and_the_lexical_layers_load_nothing_heavy(sample, tmp_path):
    assert not run_command("--help").imported & {*HEAVY_MODULES, "pandas", "pydantic", "pyarrow", "numba", "numpy"}
    process = run_command("clean", sample, "--layers", "exact,near", "-o", tmp_path / "out")
    assert (process.returncode, process.imported & HEAVY_MODULES) == (0, set())


@pytest.mark.parametrize("variables", [{"PYTHONIOENCODING": "cp1252"}, {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}])
def test_chinese_is_printed_under_any_console_encoding(variables, jsonl, monkeypatch):
    for name, value in (variables | {"PYTHONUTF8": "0"}).items():
        monkeypatch.setenv(name, value)
    process = run_command("clean", jsonl([{"text": "这家店的包子很好吃"}] * 2), "--layers", "exact")
    assert (process.returncode, "这家店的包子很好吃" in process.stdout) == (0, True)


def test_the_command_in_the_report_repeats_the_run(sample, jsonl, tmp_path):
    recipe = tmp_path / "mine.toml"
    recipe.write_text('layers = ["exact", "near"]\nmasks = ["\\\\d+, "]\nkeep = "longest"\nngram = 3\n')
    parts = f"one={sample}", f"two={jsonl([{'text': 'owl'}])}"
    run_command(
        "clean", *parts, "--recipe", recipe, "--ngram", 1, "--weights", "bias=-2", "--drop", "", "-o", tmp_path / "out"
    )
    first = read_report(tmp_path / "out")
    run_command(*shlex.split(first["command"])[1:], cwd=tmp_path)
    assert (first["settings"]["ngram"], first["settings"]["keep"], first["rows_dropped"]) == (1, "longest", 0)
    assert read_report(tmp_path / "cleaned") | {"seconds": 0} == first | {"seconds": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "missing.jsonl"),
        (["a=x.jsonl", "a=y.jsonl"], "same name"),
        (["x.jsonl", "--ngram", "two"], "ngram"),
    ],
)
def test_a_run_that_cannot_start_exits_2_with_its_cause(arguments, message):
    process = run_command("clean", *arguments)
    assert process.returncode == 2
    assert message in process.stderr
    assert "Traceback" not in process.stderr


def test_rows_cannot_steer_the_terminal(jsonl):
    process = run_command("clean", jsonl([{"text": "\x1b]0;title\x07 [bold]owl"}] * 2), "--layers", "exact")
    assert "\\x1b]0;title\\x07 [bold]owl" in process.stdout
