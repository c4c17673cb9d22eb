"""Through `clean` and `save`, in every format: kept, dropped and set-aside rows together are the input."""

import gzip
import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from datasets import Audio, Dataset, Features

from hf_dedup import clean
from hf_dedup.errors import DedupError
from hf_dedup.io import read_part
from hf_dedup.io.conversion import to_records
from hf_dedup.settings import Settings

LAYERS = ["exact", "near"]
ROWS = [
    {"id": "007", "instruction": "请问印度的首都是哪里？", "output": "印度的首都是新德里。"},
    {"id": "NA", "instruction": "Name a colour, please.", "output": 'Say "blue";\nor red.'},
    {"id": "2024-01-31", "instruction": "请问印度的首都是哪里", "output": "印度的首都是新德里"},
    {"id": "12345678901234567890123", "instruction": "What is 2 + 2?", "output": "4"},
]
FRAME = pd.DataFrame(ROWS)
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)

# How each file is written, and how many broken lines it has.
WRITERS = {
    "a.jsonl.gz": (lambda path: path.write_bytes(gzip.compress(('{"id": "cut\n' + LINES).encode())), 1),
    "a.json": (lambda path: path.write_text(json.dumps([*ROWS, 7], indent=2)), 1),
    "a.csv": (lambda path: path.write_bytes((FRAME.to_csv(index=False, sep=";") + "1;2;3;4").encode("gb18030")), 1),
    "a.tsv": (lambda path: FRAME.rename(columns=str.upper).to_csv(path, index=False, sep="\t", encoding="utf-16"), 0),
    "a.xlsx": (lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1), 0),
    "a.parquet": (FRAME.to_parquet, 0),
    "a.arrow": (FRAME.to_feather, 0),
}


def get_row_values(table):
    return [list(row.values())[:3] for row in to_records(table)]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gets_the_same_verdicts_and_loses_nothing(tmp_path, name):
    write, broken_count = WRITERS[name]
    source, output_directory = tmp_path / "in" / name, tmp_path / "out"
    source.parent.mkdir()
    write(source)
    before = source.read_bytes()
    clean(source, layers=LAYERS, bad_lines="set_aside").save(output_directory)
    first, second, duplicate, last = (list(row.values()) for row in ROWS)
    assert get_row_values(read_part("kept", output_directory / "kept" / name, Settings()).table) == [
        first,
        second,
        last,
    ]
    assert get_row_values(pq.read_table(output_directory / "data" / "train.parquet")) == [first, second, last]
    assert get_row_values(pq.read_table(output_directory / "removed" / "train.parquet")) == [duplicate]
    assert (
        sum(len(json.loads(path.read_text())) for path in output_directory.glob("set_aside/*.causes.json"))
        == broken_count
    )
    assert {path: path.read_bytes() for path in source.parent.iterdir()} == {source: before}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", "", ""),
        ("a.jsonl", "", ""),
        ("a.json", "[]", "[]"),
        ("a.csv", "text\n", "text\n"),
        ("a.txt", "One row.", "One row."),
        ("a.txt", "All the same.\n" * 50, "All the same.\n"),
        ("a.txt", "Apples.\n梨很甜。\nSeven is prime.\n", "Apples.\n梨很甜。\nSeven is prime.\n"),
    ],
)
def test_no_rows_one_row_all_alike_and_all_different(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content.encode())
    clean(tmp_path / name, layers=LAYERS).save(tmp_path / "out")
    assert (tmp_path / "out" / "kept" / name).read_bytes() == expected.encode()


def test_rows_of_ten_megabytes_are_compared_and_saved(tmp_path):
    long_text = " ".join(f"word{number} 很长" for number in range(600_000))
    assert len(long_text.encode()) > 10_000_000
    (tmp_path / "a.txt").write_text(
        f"{long_text}\n{long_text.upper()}\n{long_text} Thanks!\nShort.\n", encoding="utf-8"
    )
    result = clean(tmp_path / "a.txt", layers=LAYERS)
    result.save(tmp_path / "out")
    assert result.run.scores["reason"].to_pylist() == [None, "exact", "near", None]
    assert result.report["rows_kept"] + result.report["rows_dropped"] == 4
    assert (tmp_path / "out/kept/a.txt").read_text(encoding="utf-8").startswith(f"{long_text}\n")


def test_a_csv_file_of_ten_thousand_columns_is_compared(tmp_path):
    rows = [[f"{prefix}{column}" for column in range(10_000)] for prefix in ("field_", "apple ", "pear ", "apple ")]
    (tmp_path / "a.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    assert clean(tmp_path / "a.csv", layers=["exact"]).run.scores["reason"].to_pylist() == [None, None, "exact"]


def test_audio_passes_through_undecoded_and_tells_rows_apart(tmp_path):
    clips = [{"bytes": sound, "path": None} for sound in (b"no sound", b"no sound", b"another")]
    rows = Dataset.from_dict({"text": ["What is said?"] * 3, "audio": clips}).cast_column("audio", Audio(decode=False))
    rows.to_parquet(tmp_path / "a.parquet")
    clean(tmp_path / "a.parquet", layers=LAYERS).save(tmp_path / "out")
    for name, expected in (("kept/a", clips[::2]), ("data/train", clips[::2]), ("removed/train", clips[1:2])):
        table = pq.read_table(tmp_path / f"out/{name}.parquet")
        assert table["audio"].to_pylist() == expected
        assert isinstance(Features.from_arrow_schema(table.schema)["audio"], Audio)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [(LINES, {"columns": ["prompt"]}, "prompt.*instruction"), ('{"n": 1}\n', {}, "text"), ("{}\n{}\n", {}, "text")],
    ids=["missing column", "numbers only", "no fields"],
)
def test_a_file_with_nothing_to_compare_is_an_error(tmp_path, content, options, cause):
    (tmp_path / "a.jsonl").write_bytes(content.encode())
    with pytest.raises(DedupError, match=cause):
        clean(tmp_path / "a.jsonl", layers=LAYERS, **options)
