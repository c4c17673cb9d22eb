import json
import random

import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.io import json_columns
from hf_dedup.io.values import to_array, to_json
from hf_dedup.rows import cells
from hf_dedup.rows.sides import TURN_SEPARATOR, detect_layout, get_compared_text, iter_strings, to_sides
from hf_dedup.rows.turns import ChatSplitter
from hf_dedup.tables import SIDES


def make_table(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: to_array([row.get(name) for row in rows]) for name in names})


def get_sides(rows, columns=()):
    table = rows if isinstance(rows, pa.Table) else make_table(rows)
    sides = to_sides(table, detect_layout(table.schema, columns))
    sides.validate(full=True)
    assert sides.schema == pa.schema(dict.fromkeys(SIDES, pa.large_string()))
    assert not any(column.null_count for column in sides.columns)
    return [{side: text for side, text in row.items() if text} for row in sides.to_pylist()]


def make_chat(*turns, role="role", content="content"):
    return [{role: speaker, content: text} for speaker, text in turns]


CHAT = make_chat(("system", "S"), ("user", "Hi"), ("assistant", "Yo"), ("user", "Add\n1 2"), ("assistant", "3"))
SHAREGPT = make_chat(("human", "Hi"), ("gpt", "Yo"), ("human", "Add\n1 2"), ("gpt", "3"), role="from", content="value")


@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT, "id": 7},
        {"Messages": json.dumps(CHAT)},
        {"messages": [json.dumps(message) for message in CHAT]},
        {"any_name": CHAT},
        {"messages": [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in CHAT]},
        {"messages": [*CHAT[:-1], {**CHAT[-1], "weight": 1}]},
        {"conversations": SHAREGPT, "system": "S"},
        {"instruction": "Add", "input": "1 2", "output": "3", "system": "S", "history": [["Hi", "Yo"]]},
        {"prompt": CHAT[:-1], "completion": CHAT[-1:]},
        {"prompt": CHAT[:-1], "completion": "3"},
        {"conversation": [{"system": "S", "input": "Hi", "output": "Yo"}, {"input": "Add\n1 2", "output": "3"}]},
        {"dialog": ["Hi", "Yo", "Add\n1 2", "3"], "system": "S"},
        {"record": {"id": 4, "messages": CHAT}},
    ],
)
def test_one_conversation_has_the_same_sides_in_every_layout(row):
    assert get_sides([row]) == [
        {"context": "S", "prompt": f"Hi{TURN_SEPARATOR}Add\n1 2", "response": f"Yo{TURN_SEPARATOR}3"}
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Q", "input": "", "output": "A"},
        {"instruction": "Q", "input": None, "output": "A"},
        {"Prompt": "Q", "COMPLETION": "A"},
        {"问题": "Q", "答案": "A", "序号": 1, "来源": "web"},
        {"source": "Q", "target": "A"},
        {"q": "Q", "a": "A"},
        {"prompt": "Q", "messages": make_chat(("user", "Q"), ("assistant", "A")), "prompt_id": "x"},
    ],
)
def test_single_exchanges_agree(row):
    assert get_sides([row]) == [{"prompt": "Q", "response": "A"}]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "choices": ["cat", "dog"], "answer": 1},
        {"question": "Q", "options": '["cat", "dog"]', "answer": "b"},
        {"question": "Q", "choices": ["cat", "dog"], "answer": "dog"},
        {"question": "Q", "choices": {"label": ["1", "2"], "text": ["cat", "dog"]}, "answerKey": "2"},
        {"question": "Q", "choices": [{"label": "A", "text": "cat"}, {"label": "B", "text": "dog"}], "answer": "B"},
        {"question": "Q", "options": {"B": "dog", "A": "cat"}, "answer": "B"},
        {"Question": "Q", "A": "cat", "B": "dog", "C": None, "Answer": "B"},
        {"ctx": "Q", "endings": ["cat", "dog"], "label": "1"},
    ],
)
def test_choices_are_lettered_and_the_answer_becomes_its_text(row):
    assert get_sides([row]) == [{"prompt": "Q\nA. cat\nB. dog", "response": "dog"}]


def test_an_answer_that_names_no_choice_stays_as_it_is():
    assert get_sides([{"question": "Q", "choices": ["x", "y"], "answer": -1}])[0]["response"] == "-1"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "good", "rejected": "bad"},
        {
            "chosen": make_chat(("user", "Q"), ("assistant", "good")),
            "rejected": make_chat(("user", "Q"), ("assistant", "bad")),
        },
        {
            "prompt": "Q",
            "chosen": make_chat(("user", "Q"), ("assistant", "good")),
            "rejected": make_chat(("user", "Q"), ("assistant", "bad")),
        },
        {
            "conversations": [{"from": "human", "value": "Q"}],
            "chosen": {"from": "gpt", "value": "good"},
            "rejected": {"from": "gpt", "value": "bad"},
        },
    ],
)
def test_preference_layouts_agree(row):
    assert get_sides([row]) == [{"prompt": "Q", "response": "good", "rejected": "bad"}]


def test_a_swapped_preference_swaps_the_sides_after_earlier_turns():
    first, second = get_sides([{"prompt": CHAT[:-1], "chosen": a, "rejected": b} for a, b in ("xy", "yx")])
    assert (first["response"], first["rejected"]) == (second["rejected"], second["response"])
    assert first["response"] == f"Yo{TURN_SEPARATOR}x"


def test_tool_calls_are_canonical_json_without_their_ids():
    function = {"name": "weather", "arguments": '{"day":1,  "city": "里加", "id": 5}'}
    call_json = json.dumps({"name": "weather", "arguments": {"id": 5, "city": "里加", "day": 1}})
    replies = [
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "assistant", "function_call": function},
        {"role": "function_call", "content": call_json},
        {"role": "assistant", "content": [{"type": "tool_call", "value": call_json}]},
    ]
    result = {"role": "tool", "content": "rain", "tool_call_id": "c1"}
    rows = [{"messages": [{"role": "user", "content": "Q"}, reply, result]} for reply in replies]
    call = '{"arguments": {"city": "里加", "day": 1, "id": 5}, "name": "weather"}'
    assert get_sides(rows) == [{"prompt": f"Q{TURN_SEPARATOR}rain", "response": call}] * len(rows)


def test_tool_schemas_are_context_however_they_are_stored():
    tool = {"name": "f", "parameters": {"type": "object"}}
    stored = ({"tools": json.dumps([{"type": "function", "function": tool}])}, {"functions": [tool]})
    contexts = {get_sides([{"messages": CHAT[1:], **tools}])[0]["context"] for tools in stored}
    assert contexts == {'{"name": "f", "parameters": {"type": "object"}}'}


def test_reasoning_and_unknown_speakers_are_content():
    messages = [{"role": "Ann", "content": "Q"}, {"role": "assistant", "content": "A", "reasoning_content": "Hm"}]
    assert get_sides([{"messages": messages}]) == [{"prompt": "Ann: Q", "response": "<think>\nHm\n</think>\n\nA"}]


CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
Q, R, A, B, T, S = make_chat(*zip(["user", "user", "assistant", "assistant", "tool", "system"], "QRABRS", strict=True))


@pytest.mark.parametrize("as_json", [False, True])
def test_the_same_turns_in_another_order_or_role_are_another_conversation(as_json):
    chats = [
        [S, Q, A, R, B], [S, Q, R, A, B], [S, A, Q, B, R], [Q, A, S, R, B], [S, Q, A, T, B], [S, Q, A, B, R],
        [Q, CALL, T, A], [Q, CALL, R, A], [Q, CALL, T, CALL, T, A], [Q, CALL, CALL, T, T, A],
        [Q | {"name": "Ann"}, R | {"name": "Bob"}], [Q | {"name": "Bob"}, R | {"name": "Ann"}],
    ]  # fmt: skip
    sides_by_row = get_sides(pa.table({"messages": list(map(json.dumps, chats)) if as_json else chats}))
    assert len({json.dumps(sides) for sides in sides_by_row}) == len(chats)
    assert sides_by_row[1]["context"] == f"S{TURN_SEPARATOR}turn 2: user\nturn 4: assistant"


@pytest.mark.parametrize(
    "chat",
    [
        [Q, A, R],
        [Q, CALL, T, T, CALL, T, A],
        [S | {"content": ""}, Q | {"name": "Ann"}, A | {"name": "Bot"}, R | {"name": "Ann"}, B],
        make_chat(("Ann", "Q"), ("Bob", "A"), ("user", "R")),
        [Q, CALL, {"role": "user", "content": [{"type": "tool_result", "content": "rain"}]}, A],
    ],
)
def test_a_usual_order_needs_no_note(chat):
    assert "context" not in get_sides([{"messages": chat}])[0]


def test_images_are_hashed_and_never_text():
    def make_row(url):
        parts = [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": url}}]
        return {"messages": [{"role": "user", "content": parts}]}

    image_rows = [{"text": "Q", "photo": {"bytes": data, "path": path}} for data, path in ((b"1", "a"), (b"1", "b"))]
    image_rows.append({"text": "Q", "photo": {"bytes": b"2", "path": "a"}})
    for rows in (image_rows, [make_row("a.png"), make_row("a.png"), make_row("b.png")]):
        first, same, other = get_sides(rows)
        assert first == same
        assert first["media"] != other["media"]
        assert other.keys() == {"prompt", "media"} and other["prompt"] == "Q"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"type": "input_image", "file_id": "a"}, {"type": "input_image", "file_id": "b"}),
        ({"type": "success", "value": 1}, {"type": "error", "value": 1}),
        ({"type": "order", "id": 1}, {"type": "order", "id": 2}),
        ({"type": "tool_call", "name": "ban", "user_id": 1}, {"type": "tool_call", "name": "ban", "user_id": 2}),
    ],
)
def test_different_content_parts_give_different_sides(one, other):
    first, second = get_sides([{"messages": [{"role": "tool", "content": [part]}]} for part in (one, other)])
    assert first != second


@pytest.mark.parametrize("is_legacy", [False, True])
def test_arrow_and_the_parser_agree_on_any_mix_of_messages(monkeypatch, is_legacy):
    monkeypatch.setattr(json_columns, "MIN_VECTORIZED_VALUES", 0)
    rng = random.Random(0)
    texts = ["a", "好 b", "", None, "2024-01-31", '{"q": 1}', "<think>t</think>a<eos>"]
    parts = [{"type": "text", "text": "t"}, {"type": "text", "text": None}, {"type": "image", "text": "u"}, None]
    parts.append({"type": "tool_result", "text": "r"})
    extras = {
        "weight": 1,
        "loss": False,
        "name": "Ann",
        "tool_call_id": "7",
        "reasoning": "r",
        "mood": [],
        "tool_calls": [{"name": "f"}],
    }
    arrow_count = 0
    for _ in range(400):
        contents = rng.choice([texts, [rng.choices(parts, k=size) for size in range(4)]])
        keys = rng.sample(sorted(extras), rng.randrange(3))

        def make_message(contents=contents, keys=keys):
            role = rng.choices(["user", "Assistant", "system", "tool", "tool_call", "Bob", None], [9, 9, 2, 2, 1, 1, 1])
            return {"role": role[0], "content": rng.choice(contents)} | {
                k: extras[k] for k in keys if rng.random() < 0.4
            }

        chats = [None, *([make_message() for _ in range(rng.randrange(5))] for _ in range(6))]
        column = to_array(chats)
        if rng.random() < 0.5:  # as `datasets` stores messages whose keys differ
            column = pa.ListArray.from_arrays(column.offsets, to_json([one for chat in chats[1:] for one in chat]))
        column = column[rng.randrange(3) :]
        splitter = ChatSplitter(rng.choice(["", "user", "assistant"]), is_legacy=is_legacy, with_history=True)
        arrow_count += splitter.split_in_arrow(column) is not None
        assert splitter.split_chats(column) == splitter.split_in_python(column)
    assert arrow_count > 250


def test_very_deep_json_in_a_string_stays_text():
    deep = "[" * 900 + "]" * 900
    assert get_sides([{"messages": deep, "tools": deep}]) == [{"prompt": deep, "context": deep}]


def test_extra_fields_are_context_or_label():
    row = {"instruction": "Q", "output": "A", "context": "P", "style": "dry", "stars": 4.0, "标签": "好", "url": "u"}
    assert get_sides([row]) == [
        {
            "context": f"P{TURN_SEPARATOR}style: dry",
            "prompt": "Q",
            "response": "A",
            "label": f"stars: 4{TURN_SEPARATOR}好",
        }
    ]


def test_an_unknown_layout_is_compared_on_all_its_content():
    row = {"id": 1, "headline": "H", "pair": {"zh": "猫", "en": "cat", "uuid": "u"}, "tags": ["x", "y"], "votes": 3}
    assert get_sides([row]) == [{"prompt": TURN_SEPARATOR.join(["H", "cat", "猫", "x\ny"]), "label": "votes: 3"}]


def test_columns_reach_into_structs_and_json():
    rows = [{"doc": {"ask": "Q", "say": "A"}, "text": "T"}, {"doc": {"ask": "R"}, "text": "T"}]
    expected = [{"prompt": "Q", "response": "A"}, {"prompt": "R"}]
    assert get_sides(rows, ["prompt=doc.ask", "response=doc.say"]) == expected
    assert get_sides(rows[:1], ["prompt=doc.ask", "response=doc.say"]) == expected[:1]


def test_columns_select_turns_of_a_chat():
    assert get_sides([{"messages": CHAT}], ["response=messages"]) == [{"response": f"Yo{TURN_SEPARATOR}3"}]


def make_random_row(rng):
    def make_text():
        return rng.choice([None, "", "one", "二", "[3]"])

    def make_message():
        message = {"role": rng.choice(["user", "assistant", "system", "Ann"]), "content": make_text()}
        return message | rng.choice([{}, {}, {"tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}])

    messages = rng.choice([None, [], [make_message() for _ in range(3)]])
    return {"messages": messages, "note": make_text(), "stars": rng.choice([None, 1, 2.5]), "output": make_text()}


@pytest.mark.parametrize("size", [1, 2, 7])
def test_sides_do_not_depend_on_the_batch(size):
    rng = random.Random(0)
    rows = [make_random_row(rng) for _ in range(120)]
    batched = [row for start in range(0, len(rows), size) for row in get_sides(rows[start : start + size])]
    assert batched == get_sides(rows) == get_sides(pa.Table.from_struct_array(pa.array(rows)))


def test_arrow_and_python_format_nested_values_equally():
    values = [{"b": [1.0, None, 1e-7], "a": {"x": True, "y": ""}}, None, {"b": [], "a": {"x": None, "y": "t"}}]
    assert cells.column_to_text(pa.array(values)).to_pylist() == list(map(cells.value_to_text, values))
    assert cells.value_to_text(values[0]) == "a: x: true\nb: 1\n1e-7"


def test_plain_text_is_not_copied_and_absent_sides_share_one_buffer():
    whole = pa.table({"text": [f"row {number}" for number in range(100)]})
    table = pa.Table.from_batches(whole.to_batches(max_chunksize=30))
    sides = to_sides(table, detect_layout(table.schema))
    assert [len(chunk) for chunk in sides["prompt"].chunks] == [30, 30, 30, 10]
    data = whole["text"].chunk(0).buffers()[2].address
    assert {chunk.buffers()[2].address for chunk in get_compared_text(sides, "row").chunks} == {data}
    assert len({chunk.buffers()[1].address for side in ("context", "label") for chunk in sides[side].chunks}) == 1


def test_slices_and_empty_tables_work():
    table = make_table([{"messages": make_chat(("user", f"Q{n}"), ("assistant", f"A{n}"))} for n in range(3)])
    assert get_sides(table.slice(2)) == [{"prompt": "Q2", "response": "A2"}]
    assert get_sides(table.slice(0, 0)) == []


def test_context_is_embedded_only_if_the_rest_is_empty():
    table = make_table([{"system": "S", "prompt": "Q", "chosen": "x", "rejected": "y"}, {"system": "S"}])
    sides = to_sides(table, detect_layout(table.schema))
    assert get_compared_text(sides, "row").to_pylist() == ["Q\nx\ny", "S"]
    assert get_compared_text(sides, "response").to_pylist() == ["x", ""]


def test_every_string_has_a_path():
    assert list(iter_strings({"n": 1, "messages": [{"content": "a"}], "t": "b"})) == [
        ("messages[0].content", "a"),
        ("t", "b"),
    ]


def test_one_text_in_different_fields_of_an_unknown_layout_is_no_copy():
    rows = [{"left": "Tea", "right": ""}, {"left": "", "right": "Tea"}, {"left": "", "right": "tea!"}]
    scored = clean([*rows, {"left": "Tea", "right": "Soup"}], layers=["exact", "near"]).scored
    assert scored["verdict"][:] == ["keep", "keep", "drop", "keep"]
    assert scored["fingerprint"][3] == clean(["Tea\x1eSoup"], layers=["exact"]).scored["fingerprint"][0]


def test_calls_with_arguments_of_different_types_keep_a_chat_on_the_arrow_path():
    def make_tool_chat(arguments):
        call = {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": arguments}]}
        return [{"role": "user", "content": "Go", "name": "Ann"}, call, {"role": "tool", "content": "Done"}]

    column = to_array([make_tool_chat({"n": 1}), make_tool_chat({"n": "one"})])
    sides, has_unknown_role = ChatSplitter().split_in_arrow(column)
    assert (sides, has_unknown_role.any()) == (ChatSplitter().split_in_python(column), False)


def test_a_zero_based_answer_past_the_alphabet_selects_its_choice():
    rows = pa.Table.from_pylist(
        [{"question": "Which?", "choices": [f"item{index}" for index in range(30)], "answer": 28}]
    )
    assert to_sides(rows, detect_layout(rows.schema))["response"].to_pylist() == ["item28"]


def test_two_tool_columns_with_equal_values_under_other_keys_are_not_confused():
    table = pa.table({"prompt": ["Hi"], "tools": [[{"name": "ring"}]], "functions": [[{"description": "ring"}]]})
    [context] = to_sides(table, detect_layout(table.schema))["context"].to_pylist()
    assert '"name": "ring"' in context
    assert '"description": "ring"' in context
