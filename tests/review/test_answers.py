import json

import pytest

from hf_dedup import clean
from hf_dedup.review.answers import Answers, describe_label_usage
from hf_dedup.review.queue import Entry, build_queue, read_sample
from hf_dedup.scoring.labels import read_label_records, read_labels


def get_verdicts(run, rows=None):
    verdicts = run.scores["verdict"].to_pylist()
    return verdicts if rows is None else [verdicts[row] for row in rows]


def get_family_entry(answers):
    (family,) = build_queue(answers.run, reasons=["template"])
    return family


def get_entry(run, row):
    return next(entry for entry in build_queue(run) if entry.row == row)


@pytest.mark.parametrize(
    ("entry", "answer", "expected"),
    [
        (Entry("pair", 1, (0,)), "same", {0: "keep", 1: "drop"}),
        (Entry("pair", 1, (0,)), "different", {0: "keep", 1: "keep"}),
        (Entry("pair", 9, (8,)), "different", {9: "keep"}),
        (Entry("leak", 7, (0,)), "same", {7: "drop"}),
        (Entry("leak", 7, (0,)), "different", {7: "keep"}),
        (Entry("row", 0), "bad", {0: "drop", 1: "keep"}),
        (Entry("row", 8), "bad", {8: "drop", 9: "drop"}),
        (Entry("family", 3, (2,)), "same", {2: "keep", 3: "drop", 4: "drop", 5: "drop", 6: "drop"}),
        (Entry("family", 3, (2,)), "different", {2: "keep", 3: "keep", 4: "keep", 5: "keep", 6: "drop"}),
        (Entry("family", 3, (2,)), "bad", dict.fromkeys(range(2, 7), "drop")),
    ],
)
def test_an_answer_is_one_label_that_decides_the_next_run(answers, clean_rows, labels, entry, answer, expected):
    answers.record_answers([(entry, answer)])
    run = clean_rows()
    assert get_verdicts(run, expected) == list(expected.values())
    assert Answers(answers.run, labels).get_answer(entry) == answer
    assert len(labels.read_bytes().splitlines()) == 1
    assert describe_label_usage(run) == f"1 of 1 labels in {labels} are about these rows"


def test_labels_on_absent_rows_are_reported(answers, labels):
    answers.record_answers([(Entry("row", 8), "bad")])
    assert "0 of 1" in describe_label_usage(clean(["介绍一种室内植物。"], layers=["exact"], labels=labels).run)


def test_different_settles_a_row_against_all_its_matches(clean_similar, labels):
    run = clean_similar().run
    Answers(run, labels).record_answers([(get_entry(run, 3), "different")])
    assert get_verdicts(clean_similar().run) == ["keep", "review", "review", "keep"]


def test_different_also_covers_a_dropped_match_that_its_original_replaced(labels):
    polite = "请问，介绍一种室内植物。谢谢！"
    rows = [
        {"text": text, "label": label} for text, label in [("介绍一种室内植物。", "1"), (polite, "1"), (polite, "0")]
    ]
    run = clean(rows, layers="exact,near").run
    Answers(run, labels).record_answers([(get_entry(run, 2), "different")])
    assert get_verdicts(clean(rows, layers="exact,near", labels=labels).run) == ["keep", "drop", "keep"]


def test_an_answered_row_does_not_return_against_a_new_match(clean_similar, labels):
    run = clean_similar().run
    texts = [run.get_text(row) for row in range(4)]
    earlier = clean_similar(texts[2:]).run
    Answers(earlier, labels).record_answers([(get_entry(earlier, 1), "different")])
    later = Answers(clean_similar(texts).run, labels)
    assert [later.get_answer(get_entry(later.run, row)) for row in (2, 3)] == [None, "different"]


def test_same_applies_to_the_selected_match_and_a_new_answer_replaces_it(clean_similar, labels):
    answers = Answers(clean_similar().run, labels)
    entry = get_entry(answers.run, 3)
    answers.record_answers([(entry.select_match(2), "same")])
    assert answers.get_same_match_index(entry) == 2
    assert clean_similar().run.scores["match_row"][3].as_py() == entry.matches[2]
    answers.record_answers([(entry.select_match(1), "same")])
    assert list(read_labels(labels)) == [{answers.keys[3], answers.keys[entry.matches[1]]}]
    answers.record_answers([(entry, "different")])
    run = clean_similar().run
    assert get_verdicts(run, [3]) == ["keep"]
    assert describe_label_usage(run).startswith("1 of 1 labels")


def test_labels_apply_after_the_rows_are_reordered(answers, clean_rows):
    answers.record_answers([(Entry("pair", 1, (0,)), "same"), (get_family_entry(answers), "same")])
    verdicts = get_verdicts(clean_rows(step=-1))[::-1]
    assert verdicts[:2] == ["drop", "keep"]
    assert verdicts[2:7].count("drop") == 4


def test_an_answer_applies_when_an_exact_copy_comes_first(labels):
    texts = ["介绍一种室内植物。", "请问，介绍一种室内植物。谢谢！", "介绍一种室内植物", "请问介绍一种室内植物谢谢"]
    Answers(clean(texts, layers="exact,near").run, labels).record_answers([(Entry("pair", 1, (0,)), "different")])
    assert get_verdicts(clean(texts[::-1], layers="exact,near", labels=labels).run) == ["keep", "keep", "drop", "drop"]


def test_a_new_answer_on_a_family_withdraws_the_old_one(answers, clean_rows):
    assert sorted(answers.get_family_members(get_family_entry(answers))) == [2, 3, 4, 5]
    for answer in ("bad", "same", "different"):
        answers.record_answers([(get_family_entry(answers), answer)])
    assert get_verdicts(clean_rows(), range(2, 6)) == ["keep"] * 4


def test_undo_restores_the_previous_answer_after_a_restart(answers, labels):
    family = get_family_entry(answers)
    answers.record_answers([(family, "same")])
    first_content = labels.read_bytes()
    answers.record_answers([(family, "bad")])
    restarted = Answers(answers.run, labels)
    assert restarted.undo_answer().label == "bad"
    assert (labels.read_bytes(), restarted.get_answer(family)) == (first_content, "same")
    restarted.undo_answer()
    assert (read_labels(labels), restarted.get_answer(family), restarted.can_undo()) == ({}, None, False)


def test_a_persons_answer_replaces_a_models_and_undo_restores_it(clean_similar, labels):
    answers = Answers(clean_similar().run, labels)
    entry = get_entry(answers.run, 3)
    answers.record_answers([(entry.select_match(1), "same")], model="judge", reason="same sum")
    assert not answers.can_undo()
    assert "(1 model-labelled)" in describe_label_usage(clean_similar().run)
    answers.record_answers([(entry, "different")])
    assert get_verdicts(clean_similar().run, [3]) == ["keep"]
    answers.undo_answer()
    assert (answers.get_answer(entry), answers.get_deciding_label(entry).model) == ("same", "judge")


def test_a_pair_label_stores_its_texts_and_weight_but_a_leak_label_no_benchmark_text(answers, labels, tmp_path):
    (tmp_path / "sample").write_text(json.dumps({"a": answers.keys[10], "b": answers.keys[0], "weight": 2.5}))
    (sampled,) = read_sample(tmp_path / "sample", answers.rows_by_key)
    answers.record_answers([(sampled, "different"), (Entry("leak", 7, (0,)), "same")])
    pair, leak = read_label_records(labels).values()
    assert (pair.texts[1], pair.weight) == ({"prompt": "送餐很快，味道也好。", "label": "1"}, 2.5)
    assert leak.b and "baker" not in labels.read_text(encoding="utf-8")
