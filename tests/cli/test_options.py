import pytest
from typer.testing import CliRunner

from hf_dedup import __version__
from hf_dedup.cli import app


@pytest.fixture
def run_command(jsonl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/a", "data/b", "evals/x", "evals/y"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        jsonl([{"text": f"Which harbour does the ferry {name} leave from at dawn?"}], f"{name}.jsonl")
    return lambda command: CliRunner().invoke(app, [*command.split(), "--layers", "exact"])


@pytest.mark.parametrize(
    "command",
    [
        "clean data/a.jsonl --against evals/x.jsonl evals/y.jsonl",
        "check data/a.jsonl --strict --against=evals/x.jsonl evals/y.jsonl",
        "check --against evals/x.jsonl evals/y.jsonl data/a.jsonl",
        "clean data/a.jsonl --known-bad evals/x.jsonl evals/y.jsonl",
        "index add store data/a.jsonl --against evals/x.jsonl evals/y.jsonl",
    ],
)
def test_a_second_reference_after_one_flag_never_becomes_training_data(run_command, command):
    assert "evals/y.jsonl would be read as data" in str(run_command(command).exception)


@pytest.mark.parametrize(
    "command",
    [
        "clean --against evals/x.jsonl data/a.jsonl data/b.jsonl",
        "clean --on row --against data/b.jsonl data/a.jsonl",
        "clean data/a.jsonl data/b.jsonl --against evals/*.jsonl",
        "index add store --against evals/x.jsonl data/a.jsonl",
    ],
)
def test_data_may_follow_the_options(run_command, command):
    assert run_command(command).exit_code == 0


def test_a_hook_can_append_more_data_after_two_dashes(run_command):
    command = "check data/a.jsonl --layers exact --against evals/x.jsonl -- data/b.jsonl"
    assert ": 2 rows checked" in CliRunner().invoke(app, command.split()).stdout


def test_an_option_of_a_push_is_refused_without_one(run_command):
    assert "add --push" in str(run_command("clean data/a.jsonl --push-layout messages").exception)


def test_labels_that_lapse_are_counted(run_command, tmp_path):
    (tmp_path / "labels.jsonl").write_text('{"a": "gone", "label": "bad"}')
    assert "0 of 1 labels" in run_command("clean data/a.jsonl --labels labels.jsonl").stdout


def test_the_version_and_the_choices_of_an_option_are_shown():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"hf-dedup {__version__}\n"
    assert "--on row|prompt|response" in CliRunner().invoke(app, ["clean", "-h"]).stdout
