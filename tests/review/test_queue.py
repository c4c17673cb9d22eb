import pytest

from hf_dedup import DedupError, clean
from hf_dedup.review.queue import Entry, build_queue, read_sample


def test_the_queue_lists_leaks_then_conflicts_by_falling_score(answers):
    entries = build_queue(answers.run)[:3]
    assert [(entry.kind, entry.row) for entry in entries[:1]] == [("leak", 7)]
    assert {entry.row for entry in entries[1:]} == {1, 11}
    first, second = answers.run.scores["contamination_score"].take([entry.row for entry in entries[1:]]).to_pylist()
    assert first >= second


def test_each_family_is_listed_once_and_the_largest_first():
    parcels = [f"Parcel {number} has left our depot and should reach you within two working days." for number in "123"]
    rooms = [
        f"The {room} must be aired twice a day and swept before any guest arrives."
        for room in ("hall", "attic", "cellar", "porch")
    ]
    run = clean(parcels + rooms, layers=["exact", "near", "template"], near_threshold=0.7).run
    entries = build_queue(run, reasons=["template"])
    assert [(entry.kind, entry.matches) for entry in entries] == [("family", (3,)), ("family", (0,))]


def test_each_row_is_listed_once_with_all_its_matches(clean_similar):
    entries = build_queue(clean_similar().run)
    assert sorted((entry.row, sorted(entry.matches)) for entry in entries) == [(1, [0]), (2, [0, 1]), (3, [0, 1, 2])]


def test_the_queue_of_drops_omits_exact_copies(answers):
    assert build_queue(answers.run, dropped=True) == [Entry("pair", 9, (8,))]
    assert build_queue(answers.run, dropped=True, reasons=["exact"]) == [Entry("pair", 6, (4,))]
    with pytest.raises(DedupError, match="unknown reason 'leaks'"):
        build_queue(answers.run, reasons=["leaks"])


def test_a_dropped_match_is_replaced_by_its_kept_original():
    rows = [
        ("介绍一种室内植物。", "1"),
        ("请问，介绍一种室内植物。谢谢！", "1"),
        ("请问，介绍一种室内植物。谢谢！", "0"),
    ]
    run = clean([{"text": text, "label": label} for text, label in rows], layers=["exact", "near"]).run
    assert build_queue(run) == [Entry("pair", 2, (0,))]


def test_a_sample_of_other_rows_is_refused(answers, tmp_path):
    (tmp_path / "sample").write_text('{"a": "1", "b": "2", "weight": 1}')
    with pytest.raises(DedupError, match="not a sample of these rows"):
        read_sample(tmp_path / "sample", answers.rows_by_key)
