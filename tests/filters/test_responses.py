import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup import clean
from hf_dedup.filters.responses import find_response_defects
from hf_dedup.kernels.loops import find_dominant_loops
from hf_dedup.kernels.responses import scan_last_turns
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import to_buffers

ESSAY = " ".join(f"Stage {n} of the process takes {n * n} minutes and needs close attention." for n in range(12))
CHINESE_ESSAY = "".join(f"第{n}道工序需要{n * n}分钟，必须有人在旁边仔细观察。" for n in range(12))
DEFECTS = {
    "middle of a sentence": [
        ("Why do leaves fall?", "Trees drop their leaves to save water and"),
        ("Explain tides.", "Tides are caused by the gravitational pull of"),
        ("What is 6 times 7?", "The product of 6 and 7 is"),
        ("Describe baking in 50 words.", "Mix the dough. Then place it in a"),
        ("Name three metals.", "1. Iron is hard.\n2. Gold is soft.\n3."),
        ("Describe the process.", f"{ESSAY} The last stage removes any remaining mois"),
        ("Describe the process.", f"{ESSAY}\n\nOnce all of these stages are complete the finished product gets"),
        ("介绍一下铜的用途。", "铜可以用来制造电线、管道以及"),
        ("为什么天是蓝的？", "天空呈现蓝色，这主要是因为"),
        ("描述工艺流程。", f"{CHINESE_ESSAY}最后一道工序会去除剩余的水"),
    ],
    "inside a code block": [
        ("Sort a list in Go.", "Use this:\n```go\nsort.Ints(values"),
        ("Show two snippets.", "```sh\nls\n```\nand\n```sh\nrm -r"),
    ],
    "inside its reasoning": [("Is 91 prime?", "<think>\nTry 7. Seven times 13 is 91.")],
    "in a loop": [
        ("Review the film.", "A fine film. " + "I liked the music. " * 6),
        ("Review the film.", "A fine film. " + "I liked the music. " * 20 + "The ending is weak."),
        ("介绍一下长城。", "长城在中国北方。" + "它非常长。" * 8),
        ("List some hobbies.", "\n".join(f"{n}. Collecting old stamps" for n in range(1, 9))),
        ("Give me a config file.", "timeout = 1" + "0" * 900),
    ],
    "only repeats the prompt": [
        ("What is the boiling point of neon?", "What is the boiling point of neon?\n"),
        ("请介绍一下你的家乡。", "请介绍一下你的家乡。"),
        ("Name the poet of these lines.\nO wild West Wind", "Name the poet of these lines."),
    ],
    "should rewrite": [
        ("Rewrite in the passive voice.\nThe cat chased the mouse.", "The cat chased the mouse."),
        ("改写这句话：他勉强接受了提议。", "他勉强接受了提议。"),
    ],
}
COMPLETE = [
    ("Which option is right?", "The right one is option a"),
    ("Name a word that joins clauses.", "and"),
    ("List some goals.", "- A clear plan\n- Something to strive for"),
    ("Say something kind.", "Just be proud of who you are"),
    ("Is it going to rain?", "No. The forecast is dry all week"),
    ("Write a haiku.", "Snow on the old gate\nfootprints lead into the pines and"),
    ("Swap two values.", "def swap(a, b):\n    return b or a"),
    ("Write a letter.", f"{ESSAY}\n\nKind regards,"),
    ("Make a form.", "Name:\nAddress:\n1.\n2.\n3."),
    ("Print a greeting.", "```python\nprint('hi')\n```"),
    ("Complete:\n```python\ndef one():", "    return 1\n```\nThat is all."),
    ("How do I start a code block?", "Type ``` on its own line."),
    ("Is 91 prime?", "<think>\n7 times 13.\n</think>\n\nNo"),
    ("Draw an empty table.", "| a | b |\n" + "|   |   |\n" * 12),
    ("Give a zero vector.", str([0] * 40)),
    ("Make five cells.", "<td>empty cell</td>\n" * 6),
    ("Say 'I will be on time' 12 times.", "I will be on time. " * 12),
    ("把“好好学习”写十遍。", "好好学习，" * 10),
    ("讲个笑话。", "哈" * 20 + "，太好笑了。"),
    ("Good morning!", "Good morning!"),
    ("Rewrite this if it has errors.\nThe shop opens at nine.", "The shop opens at nine."),
    ("Which sentence is longer?\nIt rains.\nIt rains all day long.", "It rains all day long."),
    ("他的性格怎么样？", "他待人真诚、性格温和"),
]
REFUSALS = [
    "I'm sorry, but I can't assist with that request.",
    "I apologize, but as an AI assistant, I am unable to provide that information.",
    "As a large language model, I don't have access to your files.",
    "<think>\nRisky.\n</think>\n\nI won't help with this.",
    "很抱歉，我无法回答这个问题。",
    "作为一个人工智能助手，我不能提供这类建议。",
]
NOT_REFUSALS = [
    "I can't help but admire the view.",
    "I'm sorry to hear that. Try restarting the router.",
    "As an AI, I cannot taste. However, most people find it sweet.",
    "我无法按时完成项目，这让我很焦虑。",
]


def find_details(prompt, response, refusals=False, **other_sides):
    row = dict.fromkeys(SIDES, "") | {"prompt": prompt, "response": response} | other_sides
    sides = pa.Table.from_pylist([row], pa.schema(dict.fromkeys(SIDES, pa.large_string())))
    return find_response_defects(sides, refusals=refusals)["detail"].to_pylist()


@pytest.mark.parametrize(("detail", "row"), [(detail, row) for detail, rows in DEFECTS.items() for row in rows])
def test_a_defect_is_found_and_named(detail, row):
    assert any(detail in found for found in find_details(*row))


@pytest.mark.parametrize("row", COMPLETE)
def test_a_complete_response_has_no_defect(row):
    assert find_details(*row) == []


@pytest.mark.parametrize("response", REFUSALS + NOT_REFUSALS)
def test_a_refusal_is_a_defect_only_on_request(response):
    assert find_details("Tell me more.", response) == []
    assert bool(find_details("Tell me more.", response, refusals=True)) == (response in REFUSALS)


def test_a_requested_refusal_a_proofread_text_and_a_negative_example_are_not_defects():
    assert find_details("Politely decline the request.", REFUSALS[0], refusals=True) == []
    assert find_details("The shop opens at nine.", "The shop opens at nine.", context="Fix any errors.") == []
    row = {"prompt": "Explain tides.", "completion": "Tides are caused by the pull of the"}
    scored = clean([row | {"label": False}, row | {"prompt": "Why tides?", "label": True}], layers=["exact"]).scored
    assert scored["reason"][:] == [None, "defect"]


def test_the_last_turn_of_a_chat_is_checked():
    question = "What is the boiling point of neon?"
    assert find_details(f"Hello\x1e{question}", f"```\nHi\x1e{question}") == ["the response only repeats the prompt"]


def test_defects_go_to_review_by_default_and_the_synthetic_recipe_drops_them():
    rows = [DEFECTS["in a loop"][0], ("Open this lock.", REFUSALS[0]), COMPLETE[0]]
    rows = [{"prompt": prompt, "response": response} for prompt, response in rows]
    assert clean(rows, layers=["exact"]).scored["verdict"][:] == ["review", "keep", "keep"]
    assert clean(rows, layers=["exact"], recipe="synthetic").removed["reason"][:] == ["defect", "defect"]


def test_findings_do_not_depend_on_the_batch_size(monkeypatch):
    rows = [{"prompt": p, "response": r} for p, r in [*COMPLETE, *(row for rows in DEFECTS.values() for row in rows)]]
    sides = clean(rows, layers=[]).run.sides
    expected = find_response_defects(sides).sort_by("row")
    monkeypatch.setattr("hf_dedup.filters.responses.BATCH_BYTES", 500)
    assert find_response_defects(sides).sort_by("row") == expected


@given(st.lists(st.lists(st.sampled_from(["\n", "\x1e", "```", "`", " ", "1. ", "a repeated line"]), max_size=12)))
def test_the_scan_agrees_with_string_methods(pieces):
    texts = ["".join(row) for row in pieces]
    for text, (start, end, line_start, fence_count, _) in zip(
        texts, scan_last_turns(*to_buffers(texts), 0x1E).T, strict=True
    ):
        turn = text.rstrip().split("\x1e")[-1]
        assert (text[start:end], text[line_start:end]) == (turn, turn.split("\n")[-1])
        assert fence_count == sum(len(run) >= 3 for run in re.findall("`+", turn))


@given(st.text("abc", max_size=30), st.text("xyz", min_size=1, max_size=20), st.integers(4, 9))
def test_a_loop_at_the_end_is_found_whole(prefix, unit, count):
    loop = unit * max(count, 48 // len(unit) + 1)
    ((start, end, period),) = find_dominant_loops(*to_buffers([prefix + loop]))
    assert (start, end) == (len(prefix), len(prefix + loop))
    assert loop[period:] == loop[:-period]
