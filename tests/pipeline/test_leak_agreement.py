"""A row's leak columns depend on that row and the references only. test_cluster.py compares Ray with a local run."""

import json

import pytest
from datasets import Dataset

from hf_dedup import Index, add_contamination, clean

LEAK_COLUMNS = ["leak_source", "leak_row", "leak_score", "leak_kind"]
ITEM = "A cyclist rides 18 km before lunch and twice as far after it. How far does she ride in all?"
REFERENCES = {"exam": [{"question": ITEM}]}
ROWS = [
    "What is the best way to store the apples that we picked?",
    f"Solve this. {ITEM}",
    f"SOLVE THIS. {ITEM.upper()}",
    "Before lunch a cyclist covers 18 km, and after lunch twice that distance. What is the total distance of her ride?",
]


def get_leak_columns(scored):
    return json.dumps(scored.select_columns(LEAK_COLUMNS).to_list()[: len(ROWS)])


@pytest.fixture(scope="module")
def expected():
    scored = clean(ROWS, against=REFERENCES).scored
    assert scored["leak_kind"][:] == [None, "verbatim", "verbatim", "reworded"]
    return get_leak_columns(scored)


def test_rows_in_another_language_change_no_leak_score(expected):
    chinese_rows = [f"请用{number}句话介绍一下长江流域的气候特点和主要农作物。" for number in range(10)]
    assert get_leak_columns(clean([*ROWS, *chinese_rows], against=REFERENCES).scored) == expected


def test_index_gives_the_leak_scores_of_clean(expected, tmp_path):
    Index(tmp_path).add(ROWS[1:2])
    assert get_leak_columns(Index(tmp_path).add(ROWS, against=REFERENCES).scored) == expected


def test_add_contamination_gives_the_leak_scores_of_clean(expected):
    scored = Dataset.from_dict({"text": ROWS}).map(add_contamination(REFERENCES), batched=True, batch_size=1)
    assert get_leak_columns(scored) == expected


def test_rows_dropped_is_zero_if_leaks_may_not_drop():
    (summary,) = clean(ROWS[:2], against=REFERENCES, layers="exact", drop=["exact"]).report["references"]
    assert (summary["rows_dropped"], summary["rows_review"], summary["items_leaked"]) == (0, 1, 1)
