import json
from dataclasses import replace

import pytest
from datasets import Dataset, DatasetDict, concatenate_datasets, load_dataset
from typer.testing import CliRunner

from hf_dedup import DedupError, Result, clean
from hf_dedup.cli import app
from hf_dedup.publish.export import convert_layout, export_dataset, export_run
from hf_dedup.publish.export_layouts import OBJECTIVES


def make_turns(*turns):
    return [{"role": role, "content": text} for role, text in turns]


def make_sharegpt(*turns):
    return [{"from": role, "value": text} for role, text in turns]


def make_exchange(question="Ask", answer="Reply"):
    return make_turns(("user", question), ("assistant", answer))


SYSTEM = make_turns(("system", "Be brief"))
TOOL = {"name": "tide", "parameters": {"port": "string"}}
CALL = {"name": "tide", "arguments": {"port": "Hull"}}
WITH_TOOL = {
    "messages": [
        *make_turns(("user", "Ask")),
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
        *make_turns(("tool", "high"), ("assistant", "Reply")),
    ],
    "tools": [{"type": "function", "function": TOOL}],
}
THOUGHT_REPLY = "<think>\nHm\n</think>\n\nReply"
PAIR = {"prompt": "Ask", "chosen": "Reply", "rejected": "No"}
OPENAI_PAIR = {
    "input": {"messages": make_turns(("user", "Ask"))},
    "preferred_output": make_turns(("assistant", "Reply")),
    "non_preferred_output": make_turns(("assistant", "No")),
}


@pytest.fixture
def export_rows(tmp_path):
    def clean_and_export(data, layout="messages", columns=(), **options):
        path = tmp_path / "one.jsonl"
        clean(data, layers=["exact"], columns=columns).export(path, layout=layout, overwrite=True, **options)
        return [json.loads(line) for line in path.read_bytes().splitlines()]

    return clean_and_export


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"instruction": "Ask", "input": "ＭＯＲＥ ", "output": " Reply"}, make_exchange("Ask\nＭＯＲＥ ", " Reply")),
        (
            {"instruction": "Ask", "output": "Reply", "system": "Be brief", "history": [["Ask", "Once"]]},
            SYSTEM + make_exchange("Ask", "Once") + make_exchange(),
        ),
        ({"instruction": "Ask", "context": "A passage", "response": "Reply"}, make_exchange("A passage\n\nAsk")),
        ({"prompt": "Ask", "response": "Reply", "metadata": {"system": "Be brief"}}, SYSTEM + make_exchange()),
        (
            {"prompt": "Translate", "source": "Il pleut.", "response": "Reply"},
            make_exchange("source: Il pleut.\n\nTranslate"),
        ),
        ({"问题": "Ask", "答案": 7}, make_exchange("Ask", "7")),
        ({"item": {"question": "Ask", "answer": "Reply"}}, make_exchange()),
        ({"question": "Ask", "choices": ["x", "y"], "answer": 1}, make_exchange("Ask\nA. x\nB. y", "y")),
        (
            {"conversations": make_sharegpt(("human", "Ask"), ("gpt", "Reply")), "system": "Be brief"},
            SYSTEM + make_exchange(),
        ),
        ({"conversation": [{"assistant": "Reply", "human": "Ask", "system": "Be brief"}]}, SYSTEM + make_exchange()),
        ({"messages": json.dumps(make_exchange())}, make_exchange()),
        ({"prompt": "Ask", "messages": make_exchange()}, make_exchange()),
        ({"prompt": make_turns(("user", "Ask")), "completion": make_turns(("assistant", "Reply"))}, make_exchange()),
        (PAIR, make_exchange()),
        (OPENAI_PAIR, make_exchange()),
        ({"text": "<s>[INST] <<SYS>>\nBe brief\n<</SYS>>\n\nAsk [/INST] Reply </s>"}, SYSTEM + make_exchange()),
        (
            {"system": "SYSTEM: Be brief", "chat": "USER: Ask\n\nASSISTANT: Reply <|endoftext|>"},
            SYSTEM + make_exchange(),
        ),
        ({"question": "Ask", "reasoning": "Hm", "answer": "Reply"}, make_exchange("Ask", THOUGHT_REPLY)),
        ({"prompt": "Ask", "response": "<think></think>Reply"}, make_exchange("Ask", "<think></think>Reply")),
        ({"messages": make_exchange(), "response": "Reply"}, make_exchange()),
        ({"prompt": "Be brief", "messages": SYSTEM + make_exchange()}, SYSTEM + make_exchange()),
        ({"system": [{"type": "text", "text": "Be brief"}], "messages": make_exchange()}, SYSTEM + make_exchange()),
        (
            {"messages": make_exchange("Read this link"), "url": "e.org/a"},
            make_exchange("url: e.org/a\n\nRead this link"),
        ),
        ({"messages": make_exchange(), "url": "e.org/a"}, make_exchange()),
        (
            {"prompt": "Human: Hi. Sum that up", "response": "Human: Hi"},
            make_exchange("Human: Hi. Sum that up", "Human: Hi"),
        ),
        (
            {"prompt": make_exchange()[:1], "completion": [*make_turns(("assistant", "Once")), *make_exchange()]},
            make_exchange("Ask", "Once") + make_exchange(),
        ),
        (
            {"conversation": [{"input": "Ask", "output": "Reply", "reasoning": "Hm"}]},
            make_exchange("Ask", THOUGHT_REPLY),
        ),
        (
            {"messages": make_exchange() + make_turns(("tool", {"tide": 1}))},
            make_exchange() + make_turns(("tool", '{"tide":1}')),
        ),
        (
            {"messages": [{"role": "user", "content": "Ask"}, {"role": "assistant", "content": "Reply", "weight": 0}]},
            [{"role": "user", "content": "Ask"}, {"role": "assistant", "content": "Reply", "weight": 0}],
        ),
        (
            {
                "messages": make_exchange(
                    [{"type": "text", "text": "Ask"}], [{"type": "reasoning", "value": "Hm"}, "Reply"]
                )
            },
            make_exchange("Ask", THOUGHT_REPLY),
        ),
    ],
)
def test_every_layout_becomes_messages_with_its_text_unchanged(export_rows, row, messages):
    assert export_rows([row]) == [{"messages": messages}]


def test_tool_calls_of_sharegpt_and_openai_get_one_form(export_rows):
    turns = [("human", "Ask"), ("function_call", json.dumps(CALL)), ("observation", "high"), ("gpt", "Reply")]
    call = {"role": "assistant", "function_call": CALL | {"arguments": json.dumps(CALL["arguments"])}}
    openai = [*make_turns(("user", "Ask")), call, *make_turns(("function", "high"), ("assistant", "Reply"))]
    for row in (
        {"conversations": make_sharegpt(*turns), "tools": json.dumps([TOOL])},
        {"messages": openai, "functions": [TOOL]},
    ):
        assert export_rows([row]) == [WITH_TOOL]


@pytest.mark.parametrize(
    "row",
    [
        PAIR,
        {"messages": make_exchange(), "rejected_response": "No"},
        {"messages": make_exchange(), "rejected_messages": make_exchange("Ask", "No")},
        {"query": "Ask", "response": "Reply", "rejected_response": "No"},
        OPENAI_PAIR,
        {
            "prompt": "<|im_start|>user\nAsk<|im_end|>\n<|im_start|>assistant\n",
            "chosen": "Reply<|im_end|>",
            "rejected": "No",
        },
        {"prompt": "Ask", "chosen": make_exchange(), "rejected": make_exchange("Ask", "No")},
        {"chosen": make_exchange(), "rejected": make_exchange("Ask", "No")},
        {"messages": make_exchange(), "chosen": make_exchange(), "rejected": make_exchange("Ask", "No")},
        {"messages": make_exchange(), "chosen": "Reply", "rejected": "No"},
        PAIR | {"prompt": "\n\nHuman: Ask\n\nAssistant:"},
        {"prompt": "Ask", "chosen": "Human: Ask\n\nAssistant: Reply", "rejected": "Human: Ask\n\nAssistant: No"},
        {"chosen": "\n\nHuman: Ask\n\nAssistant: Reply", "rejected": "\n\nHuman: Ask\n\nAssistant: No"},
        {
            "conversations": make_sharegpt(("human", "Ask")),
            "chosen": {"from": "gpt", "value": "Reply"},
            "rejected": {"from": "gpt", "value": "No"},
        },
    ],
)
def test_preference_pairs_state_their_prompt_once(export_rows, row):
    sides = {"prompt": ("user", "Ask"), "chosen": ("assistant", "Reply"), "rejected": ("assistant", "No")}
    assert export_rows([row], "preference") == [{side: make_turns(turns) for side, turns in sides.items()}]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "A document"}, "having no answer"),
        ({"prompt": "Why", "response": " "}, "having no answer"),
        ({"prompt": "Why", "completion": "Wrong", "label": False}, "an answer that is labelled false"),
        ({"prompt": "Why", "completion": "Wrong", "label": 0}, "an answer that is labelled false"),
        ({"messages": make_exchange("Why", "Wrong"), "kto_tag": "0"}, "an answer that is labelled false"),
        ({"question": "What is this", "image": "a.png", "answer": "A cat"}, "an image"),
        (
            {"messages": make_exchange([{"type": "image_url", "image_url": {"url": "a.png"}}])},
            "content that is not text",
        ),
        ({"question": "Why", "answers": {"text": ["So"], "answer_start": [4]}}, "an answer that is not one text"),
        ({"conversations": make_sharegpt(("Ann", "Hi"), ("gpt", "Hello"))}, "a speaker"),
        (PAIR, "repeating an earlier row"),
    ],
)
def test_an_unsupported_row_is_left_out_and_reported(export_rows, capsys, row, cause):
    assert export_rows({"good": [{"messages": make_exchange()}], "odd": [row]}) == [{"messages": make_exchange()}]
    assert f"odd: 1 left out for {cause}" in capsys.readouterr().err


def test_drops_and_evaluation_splits_are_left_out_and_unused_columns_are_reported(export_rows, capsys):
    row = {"id": 1, "prompt": "Ask", "response": "Reply", "topic": "tides"}
    data = {"train": [row, row | {"prompt": "ask!"}], "test": [{"prompt": "Quiz", "response": "Key"}]}
    assert export_rows(data) == [{"messages": make_exchange()}]
    printed = capsys.readouterr().err
    assert "test: left out" in printed and "no field for these columns: topic\n" in printed
    assert export_rows(data, parts=["test"]) == [{"messages": make_exchange("Quiz", "Key")}]


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"instruction": "Ask", "output": "Reply"}, ["instruction"]),
        ({"x": "Ask", "output": "Draft", "y": "Reply"}, ["prompt=x", "response=y"]),
    ],
)
def test_columns_select_the_fields_only_if_they_name_a_response(export_rows, row, columns):
    assert export_rows([row], columns=columns) == [{"messages": make_exchange()}]


def test_no_input_is_written_to_and_a_failed_export_leaves_the_old_file(jsonl, tmp_path):
    source, old = jsonl([{"messages": make_exchange()}]), jsonl([{}], "old.jsonl")
    result = clean(source, layers=["exact"])
    for target, options, message in [
        (source, {"overwrite": True}, "is an input"),
        (old, {}, "exists"),
        (old, {"overwrite": True, "layout": "preference"}, "no kept row fits"),
        (old, {"overwrite": True, "parts": ["dev"]}, "no part 'dev'"),
        (old, {"layout": "alpaca"}, "layout must be one of"),
        (old, {"layout": "openai", "objective": "kto"}, "objective must be sft or dpo"),
        (old, {"layout": "sharegpt", "reasoning": "thinking"}, "reasoning must be one of tags, omit"),
        (tmp_path / "one.csv", {}, "must end in"),
    ]:
        with pytest.raises(DedupError, match=message):
            result.export(target, **options)
    assert (old.read_text(), set(tmp_path.iterdir())) == ("{}\n", {source, old})


@pytest.mark.parametrize("source_name", ["*.jsonl", "~/a-001.jsonl", ["a-001.jsonl", "a-002.jsonl"]])
def test_an_input_is_never_replaced_but_its_directory_is_writable(jsonl, tmp_path, monkeypatch, source_name):
    source, _ = (jsonl([{"messages": make_exchange()}], f"a-00{number}.jsonl") for number in (1, 2))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    clean(source_name, layers=["exact"]).save("out")
    monkeypatch.chdir("out")
    assert Result.load(".").export(tmp_path / "all.parquet") == 1
    with pytest.raises(DedupError, match="is an input"):
        Result.load(".").export(source, overwrite=True)


def test_an_evaluation_split_of_the_run_is_left_out_whatever_its_name(tmp_path):
    data = {"train": [{"messages": make_exchange()}], "web_dev": [{"messages": make_exchange("Quiz", "Key")}]}
    run = clean(data, layers=["exact"], eval_splits=["web_dev"]).run
    assert export_run(replace(run, settings=replace(run.settings, eval_splits=None)), tmp_path / "one.jsonl") == 1


def test_the_command_writes_parquet_that_loads_with_every_value(tmp_path):
    data = {"plain": [{"prompt": "Why", "response": "So"}], "tools": [WITH_TOOL]}
    clean(data, layers=["exact"]).save(out := tmp_path / "out")
    assert "output directory" in str(CliRunner().invoke(app, ["export", str(out), f"{out}/one.parquet"]).exception)
    assert "2 rows" in CliRunner().invoke(app, ["export", str(out), f"{out}.parquet"]).stdout
    loaded = load_dataset("parquet", data_files=f"{out}.parquet", split="train")
    assert list(loaded) == [{"messages": make_exchange("Why", "So"), "tools": None}, WITH_TOOL]


def test_a_push_adds_the_merged_rows_as_a_config_until_a_push_without_them(hub):
    result = clean({"a": [{"prompt": "Why", "response": "So"}], "b": [{"messages": make_exchange()}]}, layers=["exact"])
    result.push_to_hub("me/data", layout="messages")
    assert load_dataset("me/data", "messages", split="train")["messages"] == [
        make_exchange("Why", "So"),
        make_exchange(),
    ]
    assert list(load_dataset("me/data")) == ["a", "b"]
    assert b"The config `messages`" in hub.repos["me/data"].files["README.md"]
    result.push_to_hub("me/data")
    assert b"config `messages`" not in hub.repos["me/data"].files["README.md"]
    assert "messages/train.parquet" not in hub.repos["me/data"].files


PARALLEL_CALLS = {
    "system": [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "tide", "input_schema": {"port": "string"}, "cache_control": {"type": "ephemeral"}}],
    "messages": make_turns(
        ("user", "Ask"),
        (
            "assistant",
            [
                {"type": "thinking", "thinking": "Hm", "signature": "x"},
                {"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Hull"}},
                {"type": "tool_use", "id": "b", "name": "tide", "input": {"port": "Cork"}},
            ],
        ),
        (
            "user",
            [
                {"type": "tool_result", "tool_use_id": "b", "content": [{"type": "text", "text": "low"}]},
                {"type": "tool_result", "tool_use_id": "a", "content": "high"},
            ],
        ),
        ("assistant", "Reply"),
    ),
}
CALLS = {"a": CALL, "b": {"name": "tide", "arguments": {"port": "Cork"}}}
RESULTS = [
    {"role": "tool", "content": text, "tool_call_id": call_id} for call_id, text in (("b", "low"), ("a", "high"))
]


def test_anthropic_calls_and_results_are_exported(export_rows):
    calls = [{"id": call_id, "type": "function", "function": call} for call_id, call in CALLS.items()]
    call_turn = {"role": "assistant", "content": "", "thinking": "Hm", "tool_calls": calls}
    user_turn, answer = make_exchange()
    expected = {"messages": [*SYSTEM, user_turn, call_turn, *RESULTS, answer], "tools": WITH_TOOL["tools"]}
    assert export_rows([PARALLEL_CALLS], reasoning="thinking") == [expected]


def test_openai_calls_have_ids_and_string_arguments(export_rows):
    parallel, single = export_rows({"a": [PARALLEL_CALLS], "b": [WITH_TOOL]}, "openai", reasoning="omit")
    assert parallel["messages"][3:5] == RESULTS
    _, call_turn, result, _ = single["messages"]
    (call,) = call_turn["tool_calls"]
    assert (call["id"], call["function"]["arguments"]) == (result["tool_call_id"], '{"port": "Hull"}')


def test_sharegpt_has_one_turn_for_parallel_calls_and_one_for_their_ordered_results(export_rows):
    turns = make_sharegpt(
        ("system", "Be brief"),
        ("human", "Ask"),
        ("function_call", f"<think>\nHm\n</think>\n\n<tool_call>{json.dumps([*CALLS.values()])}</tool_call>"),
        ("observation", "high\n</tool_response>\n<tool_response>\nlow"),
        ("gpt", "Reply"),
    )
    assert export_rows([PARALLEL_CALLS], "sharegpt") == [{"conversations": turns, "tools": json.dumps([TOOL])}]


@pytest.mark.parametrize("answer", [{"content": "Reply", "reasoning_content": "Hm"}, {"content": THOUGHT_REPLY}])
@pytest.mark.parametrize(
    ("reasoning", "expected"),
    [
        ("tags", {"content": THOUGHT_REPLY}),
        ("reasoning_content", {"content": "Reply", "reasoning_content": "Hm"}),
        ("thinking", {"content": "Reply", "thinking": "Hm"}),
        ("omit", {"content": "Reply"}),
    ],
)
def test_reasoning_is_written_in_the_chosen_format(export_rows, answer, reasoning, expected):
    row = {"messages": [*make_turns(("user", "Ask")), {"role": "assistant", **answer}]}
    assert export_rows([row], reasoning=reasoning)[0]["messages"][1] == {"role": "assistant", **expected}


def test_kto_takes_labelled_rows_and_both_answers_of_a_pair(export_rows, capsys):
    data = {
        "labelled": [{"prompt": "Why", "completion": text, "label": label} for text, label in (("So", 1), ("Eh", 0))],
        "pairs": [PAIR],
        "plain": [{"prompt": "How", "completion": "Thus"}],
    }
    examples = [("Why", "So", True), ("Why", "Eh", False), ("Ask", "Reply", True), ("Ask", "No", False)]
    assert export_rows(data, "kto") == [
        {"prompt": make_turns(("user", prompt)), "completion": make_turns(("assistant", answer)), "label": label}
        for prompt, answer, label in examples
    ]
    assert "plain: 1 left out for having no label" in capsys.readouterr().err


def test_class_zero_of_many_is_not_a_bad_answer(export_rows):
    assert (
        len(export_rows([{"prompt": f"Ask {label}", "response": "Reply", "label": label} for label in range(3)])) == 3
    )


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ("openai", OPENAI_PAIR),
        ("messages", {"messages": make_exchange(), "rejected_response": "No"}),
        (
            "sharegpt",
            {
                "conversations": make_sharegpt(("human", "Ask")),
                "chosen": {"from": "gpt", "value": "Reply"},
                "rejected": {"from": "gpt", "value": "No"},
                "tools": "",
            },
        ),
    ],
)
def test_each_trainer_gets_preferences_in_its_own_layout(export_rows, layout, expected):
    assert export_rows([PAIR], layout, objective="dpo") == [expected]


def test_a_masked_turn_is_never_exported_as_trained(export_rows, capsys):
    masked = {"messages": make_exchange("Why", "Wrong") + make_exchange()}
    masked["messages"][1]["loss"] = False
    assert [message.get("weight") for message in export_rows([masked], "openai")[0]["messages"]] == [
        None,
        0,
        None,
        None,
    ]
    assert len(export_rows({"masked": [masked], "pairs": [PAIR]}, "sharegpt")) == 1
    assert "masked: 1 left out for a loss mask" in capsys.readouterr().err


def test_dataset_info_gains_an_entry_and_loses_none(tmp_path):
    result, info_path = clean([PAIR], layers=["exact"]), tmp_path / "dataset_info.json"
    existing = {"mine": {"file_name": "other.json"}}
    info_path.write_text(json.dumps(existing))
    result.export(tmp_path / "pairs.jsonl", layout="sharegpt", objective="dpo")
    columns = {"messages": "conversations", "tools": "tools", "chosen": "chosen", "rejected": "rejected"}
    entry = {"file_name": "pairs.jsonl", "formatting": "sharegpt", "ranking": True, "columns": columns}
    assert json.loads(info_path.read_text()) == existing | {"pairs": entry}
    for content, message in (
        (json.dumps(existing), "already has an entry"),
        ('{"citation": ""}', "is not a"),
        ("{", "cannot"),
    ):
        info_path.write_text(content)
        with pytest.raises(DedupError, match=message):
            result.export(tmp_path / "mine.jsonl", layout="sharegpt")
        assert info_path.read_text() == content and not (tmp_path / "mine.jsonl").exists()


def test_openai_preferences_survive_a_round_trip_if_only_some_have_tools(export_rows):
    rows = [OPENAI_PAIR, OPENAI_PAIR | {"input": OPENAI_PAIR["input"] | {"tools": WITH_TOOL["tools"]}}]
    assert export_rows(rows, "openai", objective="dpo") == rows


def test_other_keys_of_a_text_part_stay_out_of_the_text(export_rows):
    row = {"messages": make_exchange("Ask", [{"type": "text", "text": "Reply", "citations": ["page 4"]}])}
    assert export_rows([row])[0]["messages"][1] == {"role": "assistant", "content": "Reply", "citations": ["page 4"]}


def test_keep_source_names_the_input_row(export_rows):
    rows = export_rows({"a": [PAIR, PAIR, PAIR | {"prompt": "Why"}], "b": [WITH_TOOL]}, keep_source=True)
    assert [(row["source"], row["source_row"]) for row in rows] == [("a", 0), ("a", 2), ("b", 0)]


def test_a_plain_dataset_is_exported_without_its_drops_and_evaluation_splits(tmp_path):
    scored = clean([PAIR, PAIR | {"prompt": "ask!"}, PAIR | {"prompt": "Why"}], layers=["exact"]).scored
    dataset = DatasetDict(train=scored.select([2, 1]), test=Dataset.from_list([PAIR | {"prompt": "Quiz"}]))
    assert export_dataset(dataset, tmp_path / "one.jsonl", keep_source=True) == 1
    expected = {"messages": make_exchange("Why"), "source": "train", "source_row": 2}
    assert json.loads((tmp_path / "one.jsonl").read_text()) == expected


@pytest.mark.parametrize("batch_size", [1, 100])
def test_converted_datasets_can_be_concatenated(batch_size):
    sources = [
        Dataset.from_list([{"instruction": "Skip", "output": ""}, {"instruction": "Why", "output": "So"}]),
        clean([WITH_TOOL], layers=["exact"]).kept,
    ]
    merged = concatenate_datasets(
        [one.map(convert_layout(one), batched=True, batch_size=batch_size) for one in sources]
    )
    assert merged["messages"][:] == [make_exchange("Why", "So"), WITH_TOOL["messages"]]
    assert (merged[0]["tools"], json.loads(merged[1]["tools"])) == (None, WITH_TOOL["tools"])
    with pytest.raises(DedupError, match="batched=True"):
        sources[0].map(convert_layout(sources[0]))


@pytest.mark.parametrize(
    ("layout", "objective"), [(layout, objective) for layout in OBJECTIVES for objective in OBJECTIVES[layout]]
)
def test_map_gives_the_records_of_the_file(export_rows, layout, objective):
    dataset = Dataset.from_list([PAIR])
    converted = dataset.map(convert_layout(dataset, layout, objective=objective), batched=True)
    records = [{name: value for name, value in row.items() if value is not None} for row in converted]
    assert records == export_rows([PAIR], layout, objective=objective)
