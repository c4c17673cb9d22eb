import json

import pyarrow as pa
import pytest

from hf_dedup.errors import DedupError
from hf_dedup.rows.sides import Layout, detect_layout
from hf_dedup.tables import SCORES

GENERATED_COLUMNS = dict.fromkeys([*SCORES.names, "fingerprint", "skeleton", "embedding"], "x")


def detect_row_layout(row, *columns, **options):
    return detect_layout(pa.Table.from_pylist([row]).schema, columns, **options)


def get_compared_fields(row):
    return {path for paths in detect_row_layout(row).fields.values() for path in paths}


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("text", {"评论": "x", "label": 1}),
        ("alpaca", {"Instruction": "x", "input": None, "output": "x"}),
        ("sharegpt", {"conversations": [{"from": "human", "value": "x"}]}),
        ("messages", {"messages": [{"role": "user", "content": "x"}]}),
        ("prompt/completion", {"prompt": "x", "completion": "x"}),
        ("question/answer", {"question": "x", "answer": 4}),
        ("multiple choice", {"question": "x", "choices": ["x"], "answer": 0}),
        ("dpo", {"prompt": "x", "chosen": "x", "rejected": "x"}),
        ("kto", {"prompt": "x", "completion": "x", "label": True}),
        ("other", {"premise": "x", "hypothesis": "x"}),
    ],
)
def test_layouts_are_named_and_use_every_field(name, row):
    layout = detect_row_layout(row)
    assert layout.name == name
    assert get_compared_fields(row) == row.keys()
    assert Layout.from_dict(json.loads(json.dumps(layout.as_dict()))) == layout


def test_ids_sources_and_times_are_not_content():
    names = ["ID", "task_id", "userId", "source", "created_at", "url", "Unnamed: 0", "__index_level_0__", "评论时间"]
    assert get_compared_fields({"text": "x", **dict.fromkeys(names, "x")}) == {"text"}


def test_names_that_only_look_like_ids_are_content():
    row = dict.fromkeys(["question", "db_id", "label_id", "image_id", "valid", "grid"], "x")
    assert get_compared_fields(row) == row.keys()


def test_a_source_is_content_with_a_target_or_without_other_text():
    assert get_compared_fields({"source": "x", "target": "x"}) == {"source", "target"}
    assert get_compared_fields({"source": "x", "instruction": "x", "output": "x"}) == {"instruction", "output"}
    assert get_compared_fields({"id": "x", "url": "x", "label": "spam"}) == {"url", "label"}


def test_generated_columns_are_recognized_by_the_score_columns():
    assert get_compared_fields({"text": "x", **GENERATED_COLUMNS}) == {"text"}
    assert get_compared_fields(
        {"text": "x", **GENERATED_COLUMNS, **{f"dedup_{name}": "x" for name in GENERATED_COLUMNS}}
    ) == {"text"}
    assert get_compared_fields({"text": "x", "verdict": "x", "reason": "x", "fingerprint": "x"}) == {
        "text",
        "verdict",
        "reason",
    }
    assert get_compared_fields({"text": "x", **GENERATED_COLUMNS, "dedup_reason": "x"}) == {"text", "reason"}


@pytest.mark.parametrize("target", [1, "1"])
def test_with_plain_text_user_is_not_a_prompt_and_target_is_not_a_response(target):
    fields = detect_row_layout({"user": "x", "text": "x", "target": target}).fields
    assert fields == {"context": ("user",), "prompt": ("text",), "label": ("target",)}


def test_a_column_can_be_ignored():
    assert detect_row_layout({"text": "x", "quality": 0.5}, ignore=["quality"]).fields == {"prompt": ("text",)}


def test_columns_override_the_layout():
    row = {"instruction": "x", "output": "x", "Source": "x", "n": 1}
    assert detect_row_layout(row, "output").fields == {"prompt": ("output",)}
    assert detect_row_layout(row, "source").fields == {"prompt": ("Source",)}
    assert detect_row_layout(row, "n").fields == {"prompt": ("n",)}
    assert detect_row_layout(row, "prompt=output", "label=n").fields == {"prompt": ("output",), "label": ("n",)}


def test_a_missing_column_lists_those_that_exist():
    with pytest.raises(DedupError, match=r"no column 'txet'.*text, doc, doc\.title"):
        detect_row_layout({"text": "x", "doc": {"title": "x"}}, "txet")
    with pytest.raises(DedupError, match=r"no side 'answer'.*response"):
        detect_row_layout({"text": "x"}, "answer=text")


@pytest.mark.parametrize("row", [{"id": "a", "score": 1.5}, {"image": b"x", "label": "cat"}])
def test_rows_without_text_are_refused(row):
    with pytest.raises(DedupError, match="no text to compare"):
        detect_row_layout(row)


def test_a_layout_stored_without_metadata_fields_is_restored():
    stored = {"name": "text", "fields": {"prompt": ["text"]}, "conditional": ["url"]}
    assert Layout.from_dict(stored) == Layout("text", {"prompt": ("text",)}, ("url",))
    layout = detect_row_layout({"text": "x", "modified": "x"})
    assert Layout.from_dict(layout.as_dict()).metadata == ("modified",)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"prompt": [{"role": "user", "content": "x"}]}, False),
        ({"messages": [{"role": "user", "content": "x"}], "ground_truth": "4"}, False),
        ({"messages": [{"role": "user", "content": "x"}]}, True),
        ({"prompt": [{"role": "user", "content": "x"}], "completion": "x"}, True),
    ],
)
def test_rl_prompts_expect_no_response(row, expected):
    assert detect_row_layout(row).expects_response == expected
