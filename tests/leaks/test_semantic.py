"""Leaks that need the encoder."""

import pytest

from hf_dedup import add_contamination, clean
from hf_dedup.encoders import ENGLISH, MULTILINGUAL

ITEMS = [
    {
        "question": "A ferry makes 6 crossings a day and carries 45 cars on each. If 38 of the day's cars are vans, "
        "how many are not vans?",
        "answer": "232",
    },
    {"question": "果园里有苹果树36棵，梨树比苹果树的3倍少12棵，果园里有梨树多少棵？", "answer": "96"},
    {
        "question": 'def longest_run(values: list[int]) -> int:\n    """Return the length of the longest run of equal '
        'neighbouring values in the list.\n    >>> longest_run([1, 1, 2, 2, 2, 3])\n    3\n    """\n',
        "answer": "    best = run = 0\n    for i, value in enumerate(values):\n"
        "        run = run + 1 if i and values[i - 1] == value else 1\n"
        "        best = max(best, run)\n    return best\n",
    },
]
REWORDED = (
    "Each day a ferry crosses 6 times with 45 vehicles aboard. Given that 38 are vans, find the number of others."
)
PROSE = "The town library opened above a hardware shop, and moved to Mill Street after a flood. It lends tools too.\n"
LEAKS = {
    "reworded": (REWORDED, 0),
    "buried": (f"{PROSE * 30}{REWORDED}\n{PROSE * 30}", 0),
    "into Chinese": ("一艘渡轮每天往返6趟，每趟运载45辆汽车。如果当天的汽车中有38辆是货车，那么有多少辆不是货车？", 0),
    "into English": (
        "An orchard has 36 apple trees. The pear trees are 12 fewer than 3 times the apple trees. "
        "How many pear trees are in the orchard?",
        1,
    ),
    "other language of code": (
        "// Return the length of the longest run of equal neighbouring values.\nfunc longestRun(values []int) int {\n"
        "  best, run := 0, 0\n  for i, value := range values {\n    if i > 0 && values[i-1] == value { run++ } else "
        "{ run = 1 }\n    if run > best { best = run }\n  }\n  return best\n}",
        2,
    ),
}
CLEAN = [
    "A bus makes 4 trips a day and each ticket costs $3. How much does a rider pay in a week?",
    "图书馆有故事书120本，借出四分之一，还剩多少本？",
    "def total(values):\n    return sum(value * value for value in values)",
    "How early should I arrive at the port for the ferry to Dublin?",
    PROSE,
]
ROWS = [text for text, _ in LEAKS.values()] + CLEAN


@pytest.fixture(scope="module")
def scored():
    return clean(ROWS, against={"exam": ITEMS}).run.scores.to_pylist()


@pytest.mark.parametrize("kind", LEAKS)
def test_a_changed_item_is_dropped_and_named(scored, kind):
    row = scored[list(LEAKS).index(kind)]
    assert (row["verdict"], row["reason"], row["leak_row"]) == ("drop", "leak", LEAKS[kind][1])


def test_rows_that_only_share_a_subject_are_kept(scored):
    assert [row["verdict"] for row in scored[len(LEAKS) :]] == ["keep"] * len(CLEAN)


def test_a_batch_of_one_row_gets_the_same_score(scored):
    add = add_contamination(against={"exam": ITEMS})
    assert [add({"text": [row]})["leak_score"][0] for row in ROWS] == [row["leak_score"] for row in scored]


def test_a_copy_of_a_reworded_item_has_its_own_hit(find_dropped):
    rows = [REWORDED, REWORDED.upper()]
    assert find_dropped(rows, ITEMS, layers=["exact", "semantic"], model=MULTILINGUAL) == {(0, 0), (1, 0)}


def test_the_span_of_a_buried_rewording_holds_little_else(find_hits):
    text = LEAKS["buried"][0]
    (hit,) = find_hits([text], ITEMS, layers=["semantic"])
    assert len(REWORDED) // 2 < len(span := text[hit["start"] : hit["end"]])
    assert span in REWORDED


def test_a_model_that_cannot_read_chinese_finds_only_its_copies(find_dropped):
    rows = [CLEAN[1], ITEMS[1]["question"]]
    assert find_dropped(rows, ITEMS, layers=["semantic"], model=ENGLISH) == {(1, 1)}


def test_an_open_question_is_leaked_by_asking_it_and_not_by_its_topic(find_dropped):
    items = [{"question": "How does composting help a vegetable garden?"}, {"question": "冰岛是哪个洲的国家？"}]
    rows = ["堆肥对菜园有什么帮助？", "堆肥是改善菜园土壤的重要方法。", "Iceland"]
    assert find_dropped(rows, items, layers=["semantic"]) == {(0, 0)}


def test_each_leak_has_its_kind(scored):
    kinds = [row["leak_kind"] for row in scored]
    assert kinds[:4] + kinds[len(LEAKS) :] == ["reworded", "reworded", "translated", "translated"] + [None] * len(CLEAN)


def test_chinese_rows_do_not_change_the_score_of_an_english_row(find_hits):
    chinese_rows = [f"第{number}家书店每天几点开门营业？" for number in range(10)]
    (alone,) = find_hits([REWORDED], ITEMS[:1], layers=["semantic"])
    assert find_hits([REWORDED, *chinese_rows], ITEMS[:1], layers=["semantic"]) == [alone]


def test_a_translated_question_leaks_only_with_its_own_passage(find_dropped):
    passage = (
        "The lighthouse on the island was built in 1874 from granite. A storm destroyed its lamp in 1921, and the "
        "keeper guided ships with a bonfire for 12 nights until a new lamp arrived from the mainland."
    )
    item = {"context": passage, "question": "How long did the repair take?", "answer": "12 nights"}
    rows = [
        "岛上的灯塔建于1874年，由花岗岩砌成。1921年一场风暴摧毁了灯，看守人用篝火为船只引航了12个夜晚，直到新灯从大陆运到。"
        "\n修理花了多长时间？",
        "村里的石桥去年被洪水冲垮，工人们从春天一直干到秋天才重新通车。\n修理花了多长时间？",
    ]
    assert find_dropped(rows, [item], layers=["semantic"]) == {(0, 0)}


def test_a_rewording_in_a_reasoning_trace_is_found(find_dropped):
    row = {"instruction": "Continue.", "output": f"<think>\n{PROSE * 20}{REWORDED}\n{PROSE * 20}</think>\n232"}
    assert find_dropped([row], ITEMS, layers=["semantic"]) == {(0, 0)}


def test_static_vectors_find_a_rewording_and_keep_clean_rows(find_dropped):
    assert find_dropped([REWORDED, *CLEAN], ITEMS, recipe="fast", layers=["semantic"]) == {(0, 0)}
