import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from hf_dedup import Result
from hf_dedup.cli import app
from hf_dedup.errors import DedupError
from hf_dedup.publish.output_directory import check_destination, list_input_paths, load_run, save_run
from hf_dedup.scoring.labels import compute_row_keys

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def read_texts(directory):
    return load_run(directory).parts[0].table["text"].to_pylist()


@pytest.fixture
def out(make_run, tmp_path):
    save_run(make_run({"train": ["old"], "extra": ["old"]}), tmp_path / "work" / "out")
    (tmp_path / "work/out/labels.jsonl").write_text("mine")
    return tmp_path / "work" / "out"


def test_an_earlier_output_is_replaced_only_with_overwrite(make_run, out):
    before = read_files(out)
    with pytest.raises(DedupError, match=r"earlier output.*--overwrite"):
        save_run(make_run({"train": ["new"]}), out)
    assert read_files(out) == before


def test_an_overwrite_removes_manifest_files_and_preserves_user_files(make_run, out):
    (out / "data/notes.txt").write_text("mine")
    (out / "plots/empty").mkdir(parents=True)
    (out / "link").symlink_to(out.parent, target_is_directory=True)
    save_run(make_run({"train": ["new"]}), out, overwrite=True)
    save_run(make_run({"train": ["newer"]}), out, overwrite=True)
    assert read_texts(out) == ["newer"]
    assert not (out / "data/extra.parquet").exists()
    assert (out / "labels.jsonl").read_text() == (out / "data/notes.txt").read_text() == "mine"
    assert (out / "plots/empty").is_dir() and (out / "link").is_symlink()
    assert os.listdir(out.parent) == ["out"]


def test_a_user_file_is_not_replaced_by_an_output_file(make_run, out):
    (out / "data/test.parquet").write_text("mine")
    before = read_files(out)
    with pytest.raises(DedupError, match=r"test\.parquet was not written by hf-dedup"):
        save_run(make_run({"test": ["new"]}), out, overwrite=True)
    assert read_files(out) == before


def test_an_unrelated_directory_or_file_is_never_replaced(make_run, tmp_path):
    (tmp_path / "report.json").write_text("{}")
    for existing_path, message in (
        (tmp_path, "never replaced"),
        (tmp_path / "report.json", "not a readable directory"),
    ):
        with pytest.raises(DedupError, match=message):
            save_run(make_run({"train": ["x"]}), existing_path, overwrite=True)
    with pytest.raises(DedupError, match="cannot create"):
        check_destination(tmp_path / "report.json" / "out", [], False)
    assert read_files(tmp_path) == {"report.json": b"{}"}


def test_an_empty_directory_or_a_link_to_one_is_accepted(make_run, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real", target_is_directory=True)
    save_run(make_run({"train": ["x"]}), tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and read_texts(tmp_path / "real") == ["x"]


def test_the_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DedupError, match="working directory"):
        check_destination(".", [], True)


def test_the_output_must_not_overlap_an_input(make_run, out, tmp_path):
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards/a.jsonl").write_text('{"text": "x"}\n')
    (tmp_path / "alias").symlink_to(tmp_path / "shards", target_is_directory=True)
    for source, target in ((tmp_path / "shards", tmp_path / "alias/out"), (out / "data/train.parquet", out)):
        with pytest.raises(DedupError, match="overlaps the input"):
            save_run(make_run({"train": source}), target, overwrite=True)
    check_destination(tmp_path / "shards/out", [tmp_path / "shards/a.jsonl", "org/name", ""], False)
    assert os.listdir(tmp_path / "shards") == ["a.jsonl"]


def test_concurrent_saves_to_one_directory_are_serialised(make_run, out):
    runs = [make_run({"train": [text]}) for text in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: save_run(run, out, overwrite=True), runs))
    assert read_texts(out) in (["a"], ["b"], ["c"], ["d"])
    assert os.listdir(out.parent) == ["out"] and (out / "labels.jsonl").exists()


def test_saving_needs_no_writable_cache(make_run, tmp_path, monkeypatch):
    run = make_run({"train": ["x"]})
    (tmp_path / "file").touch()
    monkeypatch.setenv("HF_DEDUP_CACHE", str(tmp_path / "file/cache"))
    save_run(run, tmp_path / "new/out")
    assert read_texts(tmp_path / "new/out") == ["x"]


def save_in_subprocess(setup_code, source, out):
    script = f"""
import os, resource, signal, sys
from hf_dedup.publish.output_directory import load_run, save_run
run = load_run(sys.argv[1])
{setup_code}
save_run(run, sys.argv[2], overwrite=True)
"""
    return subprocess.run([sys.executable, "-c", script, source, out], capture_output=True, text=True)


@posix_only
@pytest.mark.parametrize(
    ("event", "name", "expected_text"),
    [("open", "report.json", "old"), ("os.rename", "hf-dedup-new", None), ("shutil.rmtree", "hf-dedup-old", "new")],
)
def test_a_killed_save_leaves_a_complete_directory_or_none(make_run, out, tmp_path, event, name, expected_text):
    save_run(make_run({"train": ["new"]}), tmp_path / "source")
    kill = f"e == {event!r} and str(a[0]).endswith({name!r}) and os.kill(os.getpid(), signal.SIGKILL)"
    process = save_in_subprocess(f"sys.addaudithook(lambda e, a: {kill})", tmp_path / "source", out)
    assert process.returncode == -signal.SIGKILL
    assert read_texts(out) == [expected_text] if expected_text else not out.exists()
    save_run(make_run({"train": ["next"]}), out, overwrite=True)
    assert (read_texts(out), (out / "labels.jsonl").read_text(), os.listdir(out.parent)) == (["next"], "mine", ["out"])


@posix_only
def test_a_full_disk_preserves_the_earlier_output(make_run, out, tmp_path):
    save_run(make_run({"train": [f"row {number}" for number in range(50_000)]}), tmp_path / "source")
    before = read_files(out)
    process = save_in_subprocess(
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))", tmp_path / "source", out
    )
    assert "DedupError: could not write" in process.stderr
    assert read_files(out) == before and os.listdir(out.parent) == ["out"]


def simulate_kill_between_renames(out):
    out.rename(out.with_name(f".{out.name}.hf-dedup-old"))
    out.with_name(f".{out.name}.hf-dedup-new").mkdir()


def test_a_rerun_after_a_kill_between_the_renames_applies_the_labels(jsonl, tmp_path):
    out = tmp_path / "out"
    data = jsonl([{"text": "Good soup."}, {"text": "Cold tea."}])
    arguments = ["clean", str(data), "--layers", "exact", "-o", str(out), "--overwrite"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    (out / "labels.jsonl").write_text(json.dumps({"a": compute_row_keys(load_run(out).sides)[1], "label": "bad"}))
    simulate_kill_between_renames(out)
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert Result.load(out).run.scores["verdict"].to_pylist() == ["keep", "drop"]


def test_loading_after_a_kill_between_the_renames_restores_the_earlier_output(out):
    simulate_kill_between_renames(out)
    assert (read_texts(out), os.listdir(out.parent)) == (["old"], ["out"])


def test_the_inputs_of_a_loaded_run_are_still_protected(make_run, jsonl, tmp_path):
    data = jsonl([{"text": "x"}])
    save_run(make_run({"train": data, "more": ["y"]}), tmp_path / "out")
    assert list_input_paths(load_run(tmp_path / "out")) == [str(data)]
