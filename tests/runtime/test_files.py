import os
import stat

import pytest

from hf_dedup.errors import DedupError
from hf_dedup.runtime.files import append_to_file, check_output_file, replace_file, write_file


@pytest.fixture
def data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/train.jsonl").write_text("rows\n")
    return tmp_path / "data/train.jsonl"


@pytest.mark.parametrize("source", ["data/train.jsonl", "data", ".", "data/*.jsonl", "**/train.*", "link", "hard"])
def test_an_input_is_never_replaced(data_file, source):
    os.symlink("data", "link")
    os.link(data_file, "hard")
    with pytest.raises(DedupError, match="is an input"):
        check_output_file(data_file, inputs=["org/name", "", source], overwrite=True)


def test_an_existing_file_needs_overwrite_unless_it_is_empty_or_our_own(data_file):
    with pytest.raises(DedupError, match=r"already exists.*--overwrite"):
        check_output_file(data_file, is_own_file=lambda path: False)
    check_output_file(data_file, overwrite=True)
    check_output_file(data_file, inputs=["data"], is_own_file=lambda path: True)
    data_file.write_text("")
    check_output_file(data_file)


@pytest.mark.parametrize(("path", "message"), [("data", "is a directory"), ("data/train.jsonl/a/b", "cannot create")])
def test_an_impossible_path_is_refused(data_file, path, message):
    with pytest.raises(DedupError, match=message):
        check_output_file(path, overwrite=True)


@pytest.mark.parametrize("write", [write_file, append_to_file])
def test_a_full_disk_leaves_the_file_unchanged(data_file, write, limit_file_size):
    with pytest.raises(DedupError, match="could not write"), limit_file_size(1 << 20):
        write(data_file, b"x" * (2 << 20))
    assert (data_file.read_text(), os.listdir("data")) == ("rows\n", ["train.jsonl"])


def test_an_interrupted_write_creates_no_file(data_file):
    with pytest.raises(KeyboardInterrupt), replace_file("data/new.csv") as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert os.listdir("data") == ["train.jsonl"]


def test_a_write_follows_a_link_and_keeps_permissions(data_file):
    data_file.chmod(0o640)
    os.symlink(data_file, "link")
    write_file("link", "新\n")
    append_to_file("link", "more\n")
    assert os.path.islink("link")
    assert (data_file.read_bytes(), stat.S_IMODE(data_file.stat().st_mode)) == ("新\nmore\n".encode(), 0o640)


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
@pytest.mark.parametrize("write", [write_file, append_to_file])
def test_a_pipe_is_written_directly(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        check_output_file(tmp_path / "pipe")
        write(tmp_path / "pipe", "report")
        assert reader.read() == b"report"
