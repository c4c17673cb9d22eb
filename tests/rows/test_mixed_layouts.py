import json

import pyarrow as pa
import pytest
from typer.testing import CliRunner

from hf_dedup import check, clean
from hf_dedup.cli import app
from hf_dedup.io.values import to_table
from hf_dedup.rows.sides import detect_layout, to_sides


def create_rows(subject):
    """Return one row in each of five layouts."""

    def create_turn(speaker, text):
        return {"from": speaker, "value": text}

    return [
        {"instruction": f"Explain why the {subject} is protected by law.", "input": "", "output": "It is rare."},
        {"conversations": [create_turn("human", f"Where does the {subject} sleep?"), create_turn("gpt", "In a den.")]},
        {
            "messages": [
                {"role": "user", "content": f"Draw a {subject} for me."},
                {"role": "assistant", "content": "No."},
            ]
        },
        {
            "conversations": [create_turn("human", f"How fast can a young {subject} run?")],
            "chosen": create_turn("gpt", "Very fast."),
            "rejected": create_turn("gpt", "Blue."),
        },
        {
            "instruction": f"Name one enemy of the {subject}.",
            "chosen": create_turn("gpt", "Man."),
            "rejected": create_turn("gpt", "Tea."),
        },
    ]


def get_sides(rows):
    table = to_table(rows)
    return to_sides(table, detect_layout(table.schema)).to_pylist()


def test_a_row_of_a_merged_table_has_the_sides_that_it_has_alone():
    rows = create_rows("otter")
    assert get_sides(rows) == [get_sides([row])[0] for row in rows]


def test_the_sides_of_a_merged_table_do_not_depend_on_the_batches():
    table = to_table(create_rows("otter") + create_rows("lynx"))
    layout = detect_layout(table.schema)
    assert to_sides(pa.Table.from_batches(table.to_batches(3)), layout) == to_sides(table, layout)


@pytest.mark.parametrize("index", range(5))
def test_a_test_question_in_any_layout_of_a_merged_table_is_a_leak(index):
    test_rows, training_rows = create_rows("otter"), create_rows("lynx")
    assert check({"train": training_rows, "test": test_rows}, layers="exact,near").passed
    question = get_sides([test_rows[index]])[0]["prompt"]
    leak = {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": "Another answer."}]}
    assert not check({"train": [*training_rows, leak], "test": test_rows}, layers="exact,near").passed


def test_split_writes_parts_of_different_layouts_in_one_trainer_layout(tmp_path):
    tasks = [
        "Explain ocean tides.",
        "Which mushrooms are poisonous?",
        "Translate goodbye into Welsh.",
        "Who was Ada Byron?",
    ]
    chats = [
        "My bicycle chain squeaks.",
        "Plan three days around Kyoto.",
        "Why do stars twinkle?",
        "Rhyme with orange!",
    ]
    parts = {
        "tasks": [{"instruction": text, "output": text[::-1]} for text in tasks],
        "chats": [
            {"conversations": [{"from": "human", "value": text}, {"from": "gpt", "value": text[::-1]}]}
            for text in chats
        ],
    }
    clean(parts, layers="exact").save(tmp_path / "out")
    arguments = ["split", tmp_path / "out", "--test-size", "0.5", "--layout", "messages", "-o", tmp_path / "split"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    train, test = (
        {json.loads(line)["messages"][0]["content"] for line in (tmp_path / "split" / name).read_text().splitlines()}
        for name in ("train.jsonl", "test.jsonl")
    )
    assert (len(train | test), train & test) == (8, set())
    assert train and test
    assert check(tmp_path / "split", layers="exact,near").passed
