"""Every file in a directory is read or named, and `check` does not pass on data that was not read."""

from pathlib import Path

import pytest

from hf_dedup import check, clean
from hf_dedup.errors import DedupError
from hf_dedup.io import read_parts
from hf_dedup.settings import Settings

QUESTION = "Which strait separates Sicily from the mainland?"
OPTIONS = {"against": {"exam": [QUESTION]}, "layers": ["exact"]}


@pytest.mark.parametrize(
    "name", ["_part2.jsonl", "license.jsonl", "requirements.jsonl", "readme.json", "__new/a.jsonl"]
)
def test_a_data_file_is_read_whatever_its_name(write_files, name):
    write_files("d/a.jsonl")
    write_files(f"d/{name}", text=QUESTION)
    assert not check("d", **OPTIONS).passed
    assert not check("d/**/*", **OPTIONS).passed


def test_linked_directories_are_read_once(write_files, tmp_path):
    write_files("d/real/a.jsonl")
    write_files("elsewhere/b.jsonl", text=QUESTION)
    for link, target in {"d/linked": "elsewhere", "d/alias": "d/real", "elsewhere/cycle": "d"}.items():
        Path(link).symlink_to(tmp_path / target)
    result = clean("d", **OPTIONS)
    result.save("out")
    assert result.scored["reason"][:] == ["leak", None]
    assert sorted(map(str, Path("out/kept").rglob("*.jsonl"))) == ["out/kept/linked/b.jsonl", "out/kept/real/a.jsonl"]


@pytest.mark.parametrize("name", ["old.xls", "more.zip", "b.jsonl.1", "part-00001", "notes.txt", ".b.jsonl"])
def test_a_file_that_may_hold_rows_is_named_and_fails_the_check(write_files, capsys, name):
    write_files("d/a.jsonl", f"d/{name}")
    clean("d", **OPTIONS)
    assert f"not read: d/{name}" in capsys.readouterr().err
    with pytest.raises(DedupError, match=name):
        check("d", **OPTIONS)
    with pytest.raises(DedupError, match=f"reference.*{name}"):
        clean(["Name an owl."], against="d", layers=["exact"])


def test_code_media_and_metadata_do_not_fail_the_check(write_files, capsys):
    metadata = [
        "LICENSE",
        "README.md",
        "requirements.txt",
        "dataset_info.json",
        "_SUCCESS",
        ".gitattributes",
        "._a.jsonl",
    ]
    write_files("d/a.jsonl", "d/load.py", "d/images/1.png", "d/.git/a.json", "d/.old/a.jsonl")
    write_files(*(f"d/{name}" for name in metadata))
    assert check("d", **OPTIONS).passed
    notices = capsys.readouterr().err
    assert [name in notices for name in ("load.py", "1.png", "d/.old", "LICENSE")] == [True, True, True, False]


def test_an_empty_file_is_named(write_files, capsys):
    write_files("d/a.jsonl")
    Path("d/failed_export.jsonl").touch()
    assert len(read_parts("d", Settings())[0].table) == 1
    assert "failed_export.jsonl has no rows" in capsys.readouterr().err


def test_a_directory_of_only_unsupported_files_says_how_to_convert_them(write_files):
    write_files("d/a.zip")
    with pytest.raises(DedupError, match=r"no data files.*a\.zip.*extract it"):
        read_parts("d", Settings())
