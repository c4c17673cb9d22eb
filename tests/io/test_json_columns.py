"""The columnar JSON parser must give the same table as parsing each row in Python."""

import json
import random

import numba
import numpy as np
import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.errors import DedupError
from hf_dedup.io import json_columns
from hf_dedup.io.json_columns import parse_columns
from hf_dedup.io.json_rows import extract_fields
from hf_dedup.io.values import JSON, parse_json_value, replace_lone_surrogates, to_json, to_table
from hf_dedup.kernels.records import NULL, decode_json_strings, split_json_members
from hf_dedup.leaks import fields
from hf_dedup.text.arrays import from_buffers, to_buffers

TEXTS = ["", "a", "好 😀", 'say "x": [1, {2}] \\u', "a/b\n\x00", "null", "2024-01-31"]
SCALARS = [0, -7, 0.5, 1e-9, True, 2**63, 10**30]


@pytest.fixture(autouse=True)
def vectorize_small_columns(monkeypatch):
    monkeypatch.setattr(json_columns, "MIN_VECTORIZED_VALUES", 0)
    monkeypatch.setattr(json_columns, "TYPE_SAMPLE_SIZE", 1)


def create_generator(rng, depth=0):
    """Return a function that generates values of mostly one shape."""
    kind = rng.choice(["text", "scalar", "list", "object", "object"] if depth < 4 else ["text", "scalar"])
    keys = (
        {key: create_generator(rng, depth + 1) for key in rng.sample(["a", "好", '"', ""], 2)}
        if kind == "object"
        else {}
    )
    item, scalars = kind == "list" and create_generator(rng, depth + 1), rng.sample(SCALARS, rng.choice([1, 1, 2]))

    def generate_value():
        if rng.random() < 0.1:
            return rng.choice([None, None, None, None, [], {}, "odd", 3])
        if kind == "object":
            return {key: keys[key]() for key in rng.sample(list(keys), rng.choice([1, *[2] * 12]))}
        return [item() for _ in range(rng.randrange(3))] if item else rng.choice(TEXTS if kind == "text" else scalars)

    return generate_value


def serialize_row(rng, row):
    text = json.dumps(row, ensure_ascii=rng.random() < 0.3, indent=rng.choice([None, None, 1, "\t"]))
    return rng.choice(["", " "]) + text.replace("/", rng.choice(["/", "\\/"])) + rng.choice(["\n", "\r\n\n"])


def test_any_rows_in_any_spelling_give_the_table_of_their_values():
    rng = random.Random(0)
    for _ in range(400):
        generators = {"x": create_generator(rng), "好": create_generator(rng)}
        rows = [
            {key: generators[key]() for key in rng.sample(list(generators), rng.choice([0, 1, 2, 2, 2]))}
            for _ in range(6)
        ]
        rows[-1]["id"] = 5
        texts = pa.array([serialize_row(rng, row).replace("1e-09", "1e-9") for row in rows], pa.large_string())
        assert pa.table(parse_columns(texts[1:], 3)) == to_table(rows[1:])


@pytest.mark.parametrize(
    "texts",
    [
        ['{"a": "first", "\\u0061": "last"}', '{"a": "only"}'],
        ['{"a": {"b": 1, "b": 2}}', '{"a": {"b": 3}}'],
        ['{"a": [1e999]}', '{"a": "mixed"}'],
        ['{"a": ' + '[{"b": ' * 12 + "1" + "}]" * 12 + "}"] * 2,
    ],
)
def test_repeated_keys_huge_numbers_and_deep_values(texts):
    assert pa.table(parse_columns(pa.array(texts), 1)) == to_table(list(map(parse_json_value, texts)))


@pytest.mark.parametrize("broken", [b'{"messages": [{"a": 01}]}', b'{"messages": [{"a": "\xff"}]}', b'{"a" 1}'])
def test_a_broken_record_among_irregular_ones_is_named(tmp_path, broken):
    line = json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "bot", "content": "Yo", "weight": 1}]})
    (tmp_path / "a.jsonl").write_bytes(b"\n".join([line.encode()] * 40 + [broken, line.encode()]))
    with pytest.raises(DedupError, match=r"a\.jsonl:41: "):
        clean(tmp_path / "a.jsonl", layers="exact", encoding="utf-8")


@pytest.mark.parametrize("escape", ["\\ud83d", "\\udc00"])
def test_a_lone_surrogate_among_many_strings_is_replaced(read_content, escape):
    part = read_content("a.jsonl", '{"text": "plain"}\n{"text": "a\\nb"}\n{"text": "%s"}\n' % escape)  # noqa: UP031
    assert part.table["text"].to_pylist() == ["plain", "a\nb", "\ufffd"]


def test_keys_that_are_all_different_are_left_to_python():
    assert parse_columns(pa.array([json.dumps({f"key {index}": index}) for index in range(200)]), 200) is None
    assert parse_columns(pa.array(['{"a": 1, "b": 2}']), 1) is None


@pytest.mark.parametrize("other", ["[]", "7", '{"a":', '{"a": nul}', "{}{}", "", None])
def test_fields_need_every_text_to_be_an_object(other):
    assert extract_fields(pa.array(['{"a": 1}', '{"a": "mixed"}', other], JSON)) == {}


def test_the_leak_scan_reads_the_same_strings_by_columns_as_by_values(monkeypatch):
    rng, tables = random.Random(2), []
    for _ in range(200):
        generators = {key: create_generator(rng, 1) for key in ("content", "role", "call_id", "tool_calls")}
        objects = [{key: generators[key]() for key in rng.sample(list(generators), rng.randrange(5))} for _ in range(5)]
        tables.append(pa.table({"turn": to_json(objects)}))
    by_values = list(map(fields.join_row_strings, tables))
    monkeypatch.setattr(fields, "MIN_VECTORIZED_VALUES", 0)
    assert list(map(fields.join_row_strings, tables)) == by_values


def test_the_kernel_stays_inside_its_arrays():
    checked_kernel, rng = numba.njit(boundscheck=True)(split_json_members.py_func), random.Random(1)
    for _ in range(2000):
        generate_value = create_generator(rng, 2)
        values = [[generate_value() for _ in range(rng.randrange(3))] for _ in range(rng.randrange(4))]
        data, offsets = to_buffers([json.dumps(value, separators=",:") for value in values])
        output = np.empty(offsets[-1] + len(NULL), np.uint8)
        member_offsets, container_offsets = checked_kernel(data, offsets, output)
        members = [json.loads(member.tobytes()) for member in np.split(output, member_offsets[1:])[:-1]]
        assert members == [*(item for value in values for item in value), None]
        assert np.diff(container_offsets).tolist() == list(map(len, values))


def test_the_string_kernel_decodes_as_python_does_and_stays_inside_its_arrays():
    checked_kernel, rng = numba.njit(boundscheck=True)(decode_json_strings.py_func), random.Random(3)
    tokens = ["a" * 17, "好", "u", *(f"\\{letter}" for letter in '"\\/bfnrt')]
    tokens += [
        f"\\u{unit}" for unit in ("0000", "007F", "0080", "07ff", "0800", "FFFF", "d83d", "DE00", "dbff", "dfff")
    ]
    texts = ["null", *(f'"{"".join(rng.choices(tokens, k=rng.randrange(5)))}"' for _ in range(5000))]
    data, offsets = to_buffers(texts)
    output = np.empty(len(data), np.uint8)
    strings = from_buffers(output, checked_kernel(data, offsets, output))
    assert strings.to_pylist() == [replace_lone_surrogates(json.loads(text) or "") for text in texts]
