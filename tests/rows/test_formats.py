"""Chat templates, API formats and markup."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup import clean
from hf_dedup.io import Part
from hf_dedup.io.values import to_table
from hf_dedup.rows.sides import TURN_SEPARATOR, detect_layout, to_legacy_sides, to_sides
from hf_dedup.rows.transcripts import MIN_ROWS_FOR_ARROW_REGEX

CASES = json.loads(Path(__file__).with_name("cases_formats.json").read_text(encoding="utf-8"))
ALLOWED_STATES = {
    "clear": {"keep"},
    "kept": {"keep", "grouped", "review"},
    "flagged": {"grouped", "review", "drop"},
    "dropped": {"drop"},
}
TWO_EXCHANGES = {"context": "S", "prompt": f"Q{TURN_SEPARATOR}R", "response": f"A{TURN_SEPARATOR}B"}


def remove_blank_sides(sides):
    return [{side: text for side, text in row.items() if text} for row in sides.to_pylist()]


def get_sides(*rows):
    table = to_table(rows)
    return remove_blank_sides(to_sides(table, detect_layout(table.schema)))


def make_chat(*contents, **last_keys):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
    return [*messages[:-1], messages[-1] | last_keys]


def render_chat(turn_format, assistant="assistant"):
    turns = zip(("system", "user", assistant, "user", assistant), "SQARB", strict=True)
    return "".join(turn_format.format(role, text) for role, text in turns)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_format_cases(case):
    options = case.get("options", {}) | ({"against": {"exam": case["against"]}} if "against" in case else {})
    scored, seen_groups = clean(case["rows"], **options).scored, set()
    for row, expected in zip(scored, case["expect"], strict=True):
        is_grouped = row["verdict"] == "keep" and row.get("group_id") in seen_groups - {None}
        assert ("grouped" if is_grouped else row["verdict"]) in ALLOWED_STATES[expected]
        seen_groups.add(row.get("group_id"))
    assert scored[-1]["reason"] == case.get("last_reason", scored[-1]["reason"])


@pytest.mark.parametrize(
    "text",
    [
        render_chat("<|im_start|>{}\n{}<|im_end|>\n"),
        render_chat("<|im_start|>{}<|im_sep|>{}<|im_end|>") + "<|im_start|>assistant<|im_sep|>",
        "<|begin_of_text|>" * 2 + render_chat("<|start_header_id|>{}<|end_header_id|>\n\n{}<|eot_id|>"),
        "<bos>" + render_chat("<start_of_turn>{}\n{}<end_of_turn>\n", "model"),
        render_chat("<|{}|>\n{}</s>\n"),
        render_chat("<|start|>{}<|message|>{}<|end|>"),
        render_chat("{}: {}\n"),
        "<s><s>[INST] <<SYS>>\nS\n<</SYS>>\n\nQ [/INST] A </s><s>[INST] R [/INST] B </s>",
        "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]Q[/INST]A</s>[INST]R[/INST]B</s>",
        "<｜begin▁of▁sentence｜>S<｜User｜>Q<｜Assistant｜>A<｜end▁of▁sentence｜><｜User｜>R<｜Assistant｜>B",
        "SYSTEM: S\n\nUSER: Q\n\n\nASSISTANT: A <|endoftext|>\n\n\nUSER: R\n\n\nASSISTANT: B <|endoftext|>\n\n",
        "### System: S### Human: Q### Assistant: A### Human: R### Assistant: B",
        "系统：S\n用户：Q\n助手：A\n用户：R\n助手：B",
    ],
)
@pytest.mark.parametrize("field", ["text", "chat", "formatted"])
def test_a_rendered_chat_has_the_sides_of_its_messages(field, text):
    for row_count in (1, MIN_ROWS_FOR_ARROW_REGEX):
        sides = get_sides({field: text}, *[{field: "Plain"}] * row_count)
        assert sides == [TWO_EXCHANGES, *[{"prompt": "Plain"}] * row_count]


@pytest.mark.parametrize(
    "row",
    [
        {"text": "[INST] is Mistral's marker."},
        {"text": "User: a person who logs in."},
        {"text": "What does <|im_start|>user\n mean?"},
        {"text": "<s>old price</s>"},
        {"instruction": "User: Hi\nAssistant: Hello\nWho spoke first?", "output": "The user."},
        {"instruction": "Write a dialogue.", "output": "User: Hi\nAssistant: Hello"},
        {"instruction": "Name the end token.", "output": "It is <|im_end|>"},
        {"instruction": "What is the <image> element?", "output": "Use <think> and </think> instead."},
        {"instruction": "Think.", "output": "<think>First, the"},
    ],
)
def test_text_that_only_resembles_markup_is_unchanged(row):
    assert list(get_sides(row)[0].values()) == list(row.values())


@pytest.mark.parametrize(
    "row",
    [
        {"messages": make_chat("Q", "A", reasoning_content="T")},
        {"messages": make_chat("Q", "<think>T</think>A", reasoning="T")},
        {"messages": make_chat("Q", [{"type": "thinking", "thinking": "T"}, {"type": "text", "text": "A"}])},
        {"instruction": "Q", "output": " <think> T </think> A"},
        {"instruction": "Q", "output": "T\n</think>\n\nA"},
        {"question": "Q", "reasoning_content": "T", "answer": "A"},
        {
            "prompt": "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n",
            "completion": "<think>T</think>A<|im_end|>",
        },
        {
            "text": "<|start|>user<|message|>Q<|end|><|start|>assistant<|channel|>analysis<|message|>T<|end|>"
            "<|start|>assistant<|channel|>final<|message|>A<|return|>"
        },
    ],
)
def test_reasoning_has_one_form(row):
    assert get_sides(row) == [{"prompt": "Q", "response": "<think>\nT\n</think>\n\nA"}]


def test_tool_calls_have_one_form_in_every_api_and_template():
    call, arguments = '{"name": "tide", "arguments": {"port": "Hull"}}', '{"port": "Hull"}'
    tool_use = {"type": "tool_use", "id": "t", "name": "tide", "input": {"port": "Hull"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "high", "is_error": False}
    rows = [
        {"messages": make_chat("Q", [tool_use], [result | {"cache_control": {"type": "ephemeral"}}], "A")},
        {
            "messages": [
                *make_chat("Q"),
                {"type": "function_call", "call_id": "c", "name": "tide", "arguments": arguments},
                {"type": "function_call_output", "call_id": "c", "output": "high"},
                {"role": "assistant", "content": "A"},
            ]
        },
        {
            "text": f"<|im_start|>user\nQ<|im_end|><|im_start|>assistant\n<tool_call>\n{call}\n</tool_call><|im_end|>"
            "<|im_start|>user\n<tool_response>\nhigh\n</tool_response><|im_end|><|im_start|>assistant\nA<|im_end|>"
        },
        {
            "chat": f"""USER: Q\n\nASSISTANT: <functioncall> {{"name": "tide", "arguments": '{arguments}'}} """
            "<|endoftext|>\n\nFUNCTION RESPONSE: high\n\nASSISTANT: A"
        },
    ]
    response = '{"arguments": {"port": "Hull"}, "name": "tide"}' + f"{TURN_SEPARATOR}A"
    assert [get_sides(row) for row in rows] == [[{"prompt": f"Q{TURN_SEPARATOR}high", "response": response}]] * 4


@pytest.mark.parametrize(
    ("key", "trained", "masked"),
    [("weight", 1, 0), ("loss", True, False), ("loss_weight", 1.0, 0.0), ("train", "1", "0")],
)
def test_only_a_loss_mask_that_differs_from_the_default_is_content(key, trained, masked):
    chats = (make_chat("Q", "A", **{key: value}) for value in (trained, masked))
    default, other = get_sides(*({"messages": chat} for chat in chats))
    assert (default, other) == ({"prompt": "Q", "response": "A"}, default | {"context": "turn 2: assistant: weight 0"})


def test_an_image_token_and_its_position_are_not_content():
    rows = [
        {"image": "a.png", "messages": make_chat("<image>\nQ", "A")},
        {"images": ["a.png"], "messages": make_chat("Q<image>", "A")},
        {"messages": make_chat("<img>a.png</img>Q", "A")},
        {"messages": make_chat([{"type": "image", "image": "a.png"}, {"type": "text", "text": "Q"}], "A")},
    ]
    (expected,) = get_sides({"image": "a.png", "question": "Q", "answer": "A"})
    assert [get_sides(row)[0] for row in rows] == [expected] * len(rows)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": make_chat(*"QARB"), "rejected_response": "C"},
        {"messages": make_chat(*"QARB"), "rejected_messages": make_chat(*"QARC")},
        {
            "input": {"messages": make_chat(*"QAR"), "parallel_tool_calls": True},
            "preferred_output": make_chat(*"RB")[1:],
            "non_preferred_output": make_chat(*"RC")[1:],
        },
        {
            side: f"\n\nHuman: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant: {text}"
            for side, text in (("chosen", "B"), ("rejected", "C"))
        },
        {"prompt": "Human: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant:", "chosen": "B", "rejected": "C"},
    ],
)
def test_preference_formats_agree(row):
    assert get_sides(row) == get_sides({"prompt": make_chat(*"QAR"), "chosen": "B", "rejected": "C"})


def test_the_user_turns_of_a_rejected_chat_are_not_lost():
    first, second = get_sides(*({"chosen": make_chat(*"QA"), "rejected": make_chat(prompt, "B")} for prompt in "QR"))
    assert first != second


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text": "[INST] Q [/INST] A", "modified": "x y"}, {"prompt": "[INST] Q [/INST] A"}),
        (
            {"q": "Q", "a": "A", "model": "gpt-4", "rank": 2},
            {"context": "model: gpt-4", "prompt": "Q", "response": "A"},
        ),
        ({"messages": make_chat("Q", "A", reasoning="T", weight=0)}, {"prompt": "Q", "response": "T\nA"}),
        (
            {"messages": make_chat("Q", "A"), "rejected_response": "B"},
            {"context": "rejected_response: B", "prompt": "Q", "response": "A"},
        ),
        (
            {"input": {"messages": make_chat("Q")}, "preferred_output": make_chat(*"QA")[1:]},
            {"context": "turn 1: assistant", "prompt": "messages: content: Q\nrole: user", "response": "A"},
        ),
    ],
)
def test_the_sides_of_release_0_2_can_be_reproduced(row, expected):
    table = pa.Table.from_pylist([row])
    layout = detect_layout(table.schema, ignore=["rank"])
    assert remove_blank_sides(to_legacy_sides([Part("train", table)], [layout], "0.2")) == [expected]


JSON_KEYS = st.sampled_from(["role", "content", "type", "text", "tool_calls", "function", "name", "weight", "human"])
JSON_LEAVES = st.sampled_from(
    [None, 1, "", "user", "assistant", "tool", "tool_use", "tool_result", "text", "[INST]a[/INST]"]
)
JSON_VALUES = st.recursive(
    JSON_LEAVES, lambda items: st.lists(items, max_size=3) | st.dictionaries(JSON_KEYS, items, max_size=4)
)


@given(st.lists(JSON_VALUES, min_size=2, max_size=4))
def test_a_malformed_chat_has_the_same_sides_in_any_batch(values):
    rows = [{"messages": [*make_chat("Q"), value]} for value in values]
    assert get_sides(*rows) == [get_sides(row)[0] for row in rows]
