"""Seeded fuzzing of the readers against Python's own parsers, and of their kernels with bounds checks."""

import csv
import io
import json
import random

import numba
import numpy as np
import pytest

from hf_dedup.errors import DedupError
from hf_dedup.io import read_part, text_stream
from hf_dedup.io.conversion import to_records
from hf_dedup.kernels import delimited
from hf_dedup.kernels import records as kernels
from hf_dedup.settings import Settings

TOKENS = ['"', '"', "\\", ",", ";", "\t", "\n", "\r", "\r\n", " ", ":", "{", "}", "[", "]", "a", "好", "7", "x" * 20]


def generate_text(rng, max_length=8):
    return "".join(rng.choices(TOKENS, k=rng.randrange(max_length)))


def generate_value(rng, kinds, depth=0):
    match rng.choice(kinds) if depth < 3 else "text":
        case "list":
            return [generate_value(rng, kinds, depth + 1) for _ in range(rng.randrange(3))]
        case "object":
            return {
                key: generate_value(rng, kinds, depth + 1)
                for key in rng.sample("ab", rng.choice([0, 1, 2, 2, 2, 2, 2]))
            }
        case "text":
            return generate_text(rng)
        case other:
            return other


@pytest.fixture
def read_small_blocks(tmp_path, monkeypatch):
    """Read in blocks so small that block boundaries fall inside every kind of token."""
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 61)

    def read_small_blocks(name, content, **options):
        (tmp_path / name).write_bytes(content)
        return read_part("train", tmp_path / name, Settings.from_options(encoding="utf-8", **options))

    return read_small_blocks


def test_json_in_any_form_reads_as_python_reads_it(read_small_blocks):
    rng = random.Random(0)
    for _ in range(150):
        kinds = rng.sample(["list", "object", "text", "2024-01-31", None, 7, 0.5, True, 2**62 + 1], rng.randint(1, 3))
        rows = [{"id": index, "v": generate_value(rng, kinds)} for index in range(rng.randint(2, 12))]
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        pretty_printed = "".join(json.dumps(row, indent=1) + "\n" for row in rows)
        content = rng.choice([lines, pretty_printed, json.dumps(rows), json.dumps(rows, indent=1)])
        assert to_records(read_small_blocks("a.jsonl", content.encode()).table) == rows


def test_csv_reads_as_python_reads_it(read_small_blocks):
    rng = random.Random(1)
    for _ in range(150):
        rows = [
            [generate_text(rng), f"{index}{generate_text(rng)}", generate_text(rng)]
            for index in range(rng.randrange(12))
        ]
        delimiter, content = rng.choice(",;\t"), io.StringIO()
        csv.writer(content, delimiter=delimiter).writerows([["text", "b", "c"], *rows])
        table = read_small_blocks("a.csv", content.getvalue().encode(), delimiter=delimiter).table
        assert [list(row.values()) for row in to_records(table)] == rows


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.tsv", "a.txt"])
def test_damaged_files_are_rejected_or_lose_no_byte_of_text(read_small_blocks, tmp_path, name):
    rng = random.Random(name)
    rows = [{"text": f"row {index}", "list": [{"a": index}]} for index in range(6)]
    original = {"a.jsonl": "\n".join(map(json.dumps, rows)), "a.json": json.dumps(rows)}.get(
        name, 'text,b\n"x",y\n' * 6
    )
    accepted = 0
    for _ in range(100):
        content = bytearray(original.encode())
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(content))
            content[index : index + rng.randrange(3)] = rng.choice([generate_text(rng, 4).encode(), rng.randbytes(1)])
        try:
            part = read_small_blocks(name, content, bad_lines="set_aside")
        except DedupError:
            continue
        accepted += 1
        part.table.validate(full=True)
        part.shards[0].write_rows(np.ones(len(part.table), bool), tmp_path / "copy")
        written = (tmp_path / "copy").read_bytes() + b"".join(broken.record for broken in part.shards[0].broken_records)
        assert sorted(filter(lambda byte: chr(byte).isalnum(), written)) == sorted(
            filter(lambda byte: chr(byte).isalnum(), content)
        )
    assert accepted > 20


def test_kernels_stay_inside_their_arrays():
    find_json_record_ends, scan_json_structure, find_csv_record_ends, split_csv = (
        numba.njit(boundscheck=True)(kernel.py_func)
        for kernel in (
            kernels.find_json_record_ends,
            kernels.scan_json_structure,
            delimited.find_csv_record_ends,
            delimited.split_csv,
        )
    )
    rng = random.Random(2)
    for _ in range(20_000):
        data = np.frombuffer(("[" * rng.choice([0, 0, 31]) + generate_text(rng, 14)).encode(), np.uint8)
        offsets = np.array([0, *find_json_record_ends(data, ord(",")), len(data)])
        assert (np.diff(offsets) >= 0).all()
        assert scan_json_structure(data, offsets)[0].max() < len(data)
        delimiter = ord(rng.choice(",\t"))
        partial_ends, final_ends = (
            [0, *find_csv_record_ends(data, delimiter, 2, is_final)] for is_final in (False, True)
        )
        assert final_ends[: len(partial_ends)] == partial_ends
        assert final_ends[-1] == len(data)
        assert len(split_csv(data, np.array(final_ends), delimiter, rng.choice([0, 1, 2, 2, 19]))[0]) == len(final_ends)
