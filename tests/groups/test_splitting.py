from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from hf_dedup import DedupError, check, clean
from hf_dedup.cli import app
from hf_dedup.groups.assignment import assign_test_rows, join_labels


def get_tasks(dataset):
    return {metadata["task"] for metadata in dataset["metadata"]}


def test_no_task_is_on_both_sides_and_no_row_is_lost(topic_result, topic_rows):
    splits = topic_result.train_test_split(test_size=0.25, seed=1)
    assert not get_tasks(splits["train"]) & get_tasks(splits["test"])
    assert len(splits["test"]) == 30
    assert sorted([*splits["train"]["response"], *splits["test"]["response"]]) == sorted(
        row["response"] for row in topic_rows
    )
    assert splits["test"].column_names == list(topic_rows[0])


def test_the_seed_alone_decides_the_split(topic_result):
    first, repeated, other = (
        get_tasks(topic_result.train_test_split(test_size=20, seed=seed)["test"]) for seed in (3, 3, 4)
    )
    assert first == repeated != other


def test_stratify_keeps_the_shares_of_a_column(topic_result):
    for seed in range(6):
        test = topic_result.train_test_split(test_size=0.2, seed=seed, stratify="source")["test"]
        assert Counter(test["source"]) == pytest.approx({"s0": 12, "s1": 12}, abs=1)  # whole clusters move


def test_rewordings_stay_on_one_side(reworded_result):
    for seed in range(4):
        splits = reworded_result.train_test_split(test_size=0.4, seed=seed, check_leaks=False)
        assert not get_tasks(splits["train"]) & get_tasks(splits["test"])


def test_a_template_family_stays_on_one_side(topic_rows):
    cities = ["Oslo", "Lima", "Cairo", "Delhi", "Quito", "Accra", "Hanoi", "Minsk"]
    family = [
        f"Your parcel has left our warehouse in {city} and will reach your home by courier soon." for city in cities
    ]
    result = clean(family + sorted({row["prompt"] for row in topic_rows})[:12], layers=["exact", "template"])
    assert set(result.scored["template_id"][:8]) == {0}
    test_sets = [set(result.train_test_split(test_size=0.5, seed=seed)["test"]["text"]) for seed in range(6)]
    assert {len(texts.intersection(family)) for texts in test_sets} == {0, 8}


def test_check_passes_although_test_questions_are_buried_in_other_rows(topic_rows):
    prompts = sorted({row["prompt"] for row in topic_rows})
    questions = [f"{first} {second}?" for first, second in zip(prompts[:20:2], prompts[1:20:2], strict=True)]
    rows = [{"prompt": question, "response": "Yes."} for question in questions]
    rows += [
        {"prompt": prompt, "response": f"Here is an exercise. {question} Good luck."}
        for prompt, question in zip(prompts[20:], questions, strict=False)
    ]
    options = {"layers": ["exact", "near"]}
    result = clean(rows, **options)
    assert not check(result.train_test_split(test_size=0.4, check_leaks=False), **options).passed
    splits = result.train_test_split(test_size=0.4)
    assert check(splits, **options).passed
    assert len(splits["train"]) + len(splits["test"]) == 20


def test_the_command_writes_a_split_that_check_passes_and_replaces_it_only_on_request(reworded_result, tmp_path):
    reworded_result.save(tmp_path / "all")
    arguments = ["split", str(tmp_path / "all"), "--test-size", "4", "-o", str(tmp_path / "split")]
    assert "4 rows are in" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    outcome = check(str(tmp_path / "split"))
    assert (outcome.passed, outcome.rows, [reference["name"] for reference in outcome.references]) == (
        True,
        9,
        ["test"],
    )
    with pytest.raises(DedupError, match="overwrite"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_one_group_cannot_be_split():
    result = clean([{"prompt": "Why?", "response": text} for text in ("Tides.", "Wind.")], layers=["exact"])
    with pytest.raises(DedupError, match="cannot split off 1 of 2 rows"):
        result.train_test_split(test_size=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"test_size": 0},
        {"test_size": 13},
        {"test_size": "x"},
        {"seed": -1},
        {"stratify": "x"},
        {"stratify": "metadata"},
    ],
)
def test_an_invalid_option_raises_with_its_name(reworded_result, options):
    with pytest.raises(DedupError, match=next(iter(options))):
        reworded_result.train_test_split(**options)


@given(st.lists(st.tuples(st.integers(-1, 15), st.integers(-1, 40), st.integers(0, 2)), min_size=2), st.randoms())
def test_the_assignment_never_separates_rows_that_share_a_label(rows, rng):
    groups, families, classes = np.array(rows).T
    classes, priorities = np.unique(classes, return_inverse=True)[1], np.array(rng.sample(range(len(rows)), len(rows)))
    is_test = assign_test_rows(join_labels(groups, families), classes, len(rows) // 2, priorities)
    for labels in (groups, families):
        assert set(labels[is_test]) & set(labels[~is_test]) <= {-1}
