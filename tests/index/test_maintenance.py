"""Repeated batches, removal, killed and concurrent writers, damaged files, and the commands."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from typer.testing import CliRunner

from hf_dedup import DedupError, clean
from hf_dedup.cli import main
from hf_dedup.cli.index import index as command
from hf_dedup.index import Index

LEXICAL = {"layers": ["exact", "near"]}
# Adds a batch in a child that is killed at the given step of writing. The steps are file operations and statements.
KILL_SCRIPT = """
import json, os, signal, sqlite3, sys
from hf_dedup.index import Index

rows, connect = json.load(sys.stdin), sqlite3.connect
Index(sys.argv[1]).check(rows)  # loads everything once, before the forks

def count_step(*_):
    global steps_left
    if (steps_left := steps_left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

def connect_with_trace(*arguments, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(lambda statement: statement.startswith(("SELECT", "PRAGMA")) or count_step())
    return database

for steps_left, directory in enumerate(sys.argv[2:]):
    if not (child := os.fork()):
        sqlite3.connect, os.fsync = connect_with_trace, count_step
        sys.addaudithook(lambda event, _: event == "os.remove" and count_step())
        Index(directory).add(rows, batch="new")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "lock"}


def list_stored_prompts(directory):
    return sorted(row["prompt"] for row in Index(directory).rows())


@pytest.mark.parametrize("batch_index", [0, 1])
@pytest.mark.parametrize("is_named", [True, False])
def test_adding_a_batch_again_changes_nothing_and_gives_the_same_scores(tmp_path, sample, batch_index, is_named):
    batches = [sample[::2], sample[1::2], sample[::-1]]
    results = [
        Index(tmp_path).add(rows, batch=f"b{position}" if is_named else None) for position, rows in enumerate(batches)
    ]
    before = read_files(tmp_path)
    repeated = Index(tmp_path).add(batches[batch_index], batch=f"b{batch_index}" if is_named else None)
    assert len(repeated.kept) > 5
    assert repeated.run.scores == results[batch_index].run.scores
    assert read_files(tmp_path) == before


def test_adding_a_batch_again_with_a_new_reference_deletes_its_leaks(tmp_path):
    leak = "A ferry makes 6 crossings a day and carries 45 cars on each. How many cars does it carry in a day?"
    Index(tmp_path).add([leak, "Good soup."], **LEXICAL)
    assert Index(tmp_path).add([leak, "Good soup."], against={"exam": [leak]}).kept["text"][:] == ["Good soup."]
    assert list_stored_prompts(tmp_path) == ["Good soup."]


def test_batch_name_cannot_be_reused_for_other_rows(tmp_path):
    Index(tmp_path).add(["Good soup."], batch="monday", **LEXICAL)
    assert len(Index(tmp_path).add(["Good soup."], batch="tuesday").kept) == 0
    with pytest.raises(DedupError, match="other rows as the batch 'monday'"):
        Index(tmp_path).add(["Cold tea."], batch="monday")


def test_check_stores_nothing(tmp_path):
    Index(tmp_path).add(["Good soup."], **LEXICAL)
    before = read_files(tmp_path)
    assert Index(tmp_path).check(["good soup", "Cold tea."]).kept["text"][:] == ["Cold tea."]
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("selection", [{"ids": [12]}, {"ids": ["b1:1"]}, {"batch": "b1"}])
def test_removal_deletes_the_text_and_the_row_can_be_added_again(tmp_path, make_texts, selection):
    rows = [{"id": 9 + position, "text": text} for position, text in enumerate(make_texts(10, duplicate_share=0))]
    index, removed_rows = Index(tmp_path), rows[2:4] if "batch" in selection else rows[3:4]
    for position in range(5):
        index.add(rows[2 * position : 2 * position + 2], batch=f"b{position}", layers=["exact", "near", "template"])
    assert any(rows[3]["text"].encode() in content for content in read_files(tmp_path).values())
    assert index.remove(**selection) == len(removed_rows)
    assert not any(rows[3]["text"].encode() in content for content in read_files(tmp_path).values())
    assert list(index.check(rows).kept) == removed_rows


def add_two_batches_with_equal_ids(directory):
    for batch in ("monday", "tuesday"):
        rows = [{"id": row_id, "text": f"Order {row_id} of {batch}."} for row_id in (1041, 1042)]
        Index(directory).add(rows, batch=batch, **LEXICAL)


@pytest.mark.parametrize("row_id", ["1042", "monday:1"])
def test_remove_with_an_id_and_a_batch_deletes_only_that_row_of_that_batch(tmp_path, row_id):
    add_two_batches_with_equal_ids(tmp_path)
    result = CliRunner().invoke(command, ["remove", str(tmp_path), "--id", row_id, "--batch", "monday"])
    assert result.stdout == "Removed 1 rows\n"
    assert list_stored_prompts(tmp_path) == [
        "Order 1041 of monday.",
        "Order 1041 of tuesday.",
        "Order 1042 of tuesday.",
    ]
    assert [batch["rows_stored"] for batch in Index(tmp_path).batches()] == [1, 2]


def test_remove_with_ids_outside_the_batch_deletes_nothing(tmp_path):
    add_two_batches_with_equal_ids(tmp_path)
    before = read_files(tmp_path)
    assert Index(tmp_path).remove(ids=[], batch="monday") == 0
    assert Index(tmp_path).remove(ids=["tuesday:0", 7], batch="monday") == 0
    result = CliRunner().invoke(command, ["remove", str(tmp_path), "--id", "7", "--batch", "monday"])
    assert "no stored row of the batch 'monday' has the id '7'" in str(result.exception)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("suffix", ["rows.arrow", "keys.arrow"])
def test_zeroed_segment_file_is_reported_by_name(tmp_path, suffix):
    Index(tmp_path).add(["Good soup."], **LEXICAL)
    path = tmp_path / "segments" / f"1.{suffix}"
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(DedupError, match=f"{suffix} is damaged"):
        Index(tmp_path).add(["Cold tea."])


def test_killed_writer_leaves_the_index_unchanged_or_fully_updated(tmp_path, make_texts):
    rows, start = make_texts(40, duplicate_share=0), tmp_path / "start"
    for position in (0, 10, 20):  # the fourth batch triggers a merge
        Index(start).add(rows[position : position + 10], **LEXICAL)
    copies = [shutil.copytree(start, tmp_path / str(step)) for step in range(40)]
    child = [sys.executable, "-c", KILL_SCRIPT, start, *copies]
    exit_codes = subprocess.run(
        child, input=json.dumps(rows[30:]), capture_output=True, text=True, check=True
    ).stdout.split()
    assert exit_codes[-1] == "0"
    killed = [
        directory for directory, exit_code in zip(copies, exit_codes, strict=True) if int(exit_code) == -signal.SIGKILL
    ]
    assert {tuple(list_stored_prompts(directory)) for directory in killed} == {
        tuple(sorted(rows[:30])),
        tuple(sorted(rows)),
    }
    for directory in killed:
        assert Index(directory).add(rows[30:], batch="new").kept["text"][:] == rows[30:]
        assert list_stored_prompts(directory) == sorted(rows)
        assert len(list((directory / "segments").iterdir())) == 2


def test_concurrent_writers_store_each_row_once(tmp_path, make_texts):
    rows = make_texts(300, duplicate_share=0)
    script = """
import json, sys
from hf_dedup.index import Index
rows = json.load(open(sys.argv[2]))[:: int(sys.argv[3])]
for position in range(0, len(rows), 20):
    Index(sys.argv[1]).add(rows[position : position + 20], layers="exact,near")
"""
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    arguments = [sys.executable, "-c", script, tmp_path / "index", tmp_path / "rows.json"]
    writers = [subprocess.Popen([*arguments, step]) for step in ("1", "-1")]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert list_stored_prompts(tmp_path / "index") == sorted(rows)
    assert len(Index(tmp_path / "index").batches()) == 30


def test_newer_format_is_rejected(tmp_path):
    Index(tmp_path).add(["Good soup."], **LEXICAL)
    with closing(sqlite3.connect(tmp_path / "catalogue.sqlite")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(DedupError, match=r"format 2.*upgrade"):
        Index(tmp_path).batches()


@pytest.mark.parametrize("name", ["catalogue.sqlite", "segments/1.rows.arrow", "segments/1.keys.arrow"])
@pytest.mark.parametrize("content", [b"", b"not the original" * 50])
def test_damaged_index_is_reported_and_nothing_is_deleted(tmp_path, name, content):
    Index(tmp_path).add(["Good soup."], **LEXICAL)
    (tmp_path / name).write_bytes(content)
    before = read_files(tmp_path)
    with pytest.raises(DedupError, match=r"damaged|not a database"):
        Index(tmp_path).add(["Cold tea."])
    assert read_files(tmp_path) == before


def test_directory_that_is_not_an_index_is_not_modified(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DedupError, match="neither an index nor an empty directory"):
        Index(tmp_path).add(["Good soup."], **LEXICAL)
    with pytest.raises(DedupError, match="no index at"):
        Index(tmp_path / "typo").check(["Good soup."])
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_clean_accepts_an_index(tmp_path):
    clean(["Good soup."], index=tmp_path, **LEXICAL)
    assert clean(["good soup", "Cold tea."], index=tmp_path).kept["text"][:] == ["Cold tea."]


def test_add_check_list_and_remove_commands(tmp_path):
    def run_command(verb, *arguments):
        outcome = CliRunner().invoke(command, [verb, str(tmp_path / "index"), *map(str, arguments)])
        assert outcome.exit_code == 0, outcome.exception
        return outcome.stdout

    (old := tmp_path / "old.jsonl").write_text('{"id": "a", "text": "Good soup."}\n{"id": "b", "text": "Tea\\u009b"}\n')
    (new := tmp_path / "new.jsonl").write_text('{"text": "good soup"}\n{"text": "Warm bread."}\n')
    assert "Kept 2 of 2" in run_command("add", old, "--batch", "old", "--layers", "exact,near")
    assert "index:old[0]" in run_command("check", new, "-o", tmp_path / "out")
    assert (tmp_path / "out" / "kept" / "new.jsonl").read_text() == '{"text": "Warm bread."}\n'
    assert run_command("list").split()[-3:] == ["2", "2", "old"]
    assert run_command("remove", "--id", "a") == "Removed 1 rows\n"
    listed = run_command("list", "--rows")
    assert "\x9b" not in listed
    assert json.loads(listed)["prompt"] == "Tea\x9b"


def test_clean_command_prints_the_stored_text_of_each_kind_of_match(tmp_path, jsonl, monkeypatch, capsys):
    frame = "Next month I travel to {} for three days on business, so batch_index local dishes should I try?"
    basil = "How do I keep basil fresh for a week in summer, when the kitchen is warm?"
    old = ["Good soup. The stored row reads: cold", basil, *map(frame.format, ["Lyon", "Porto", "Graz"])]
    new = [old[0].upper(), f"Please, {basil}", frame.format("Ghent")]
    for name, rows in (("old", old), ("new", new)):
        file = jsonl([{"text": text} for text in rows], f"{name}.jsonl")
        arguments = ["clean", file, "--index", tmp_path / "index", "--batch", name, "--layers", "exact,near,template"]
        monkeypatch.setattr(sys, "argv", ["hf-dedup", *map(str, arguments), "-o", str(tmp_path / name)])
        capsys.readouterr()
        with suppress(SystemExit):
            main()
    shown = capsys.readouterr().out
    for row, reason in enumerate(["exact, drop", "near, drop"]):
        assert f"{reason}: train[{row}] matches index:old[{row}]\n  {new[row]}\n  {old[row]}\n" in shown
