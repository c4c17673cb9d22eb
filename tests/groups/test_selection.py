from collections import Counter
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from hf_dedup import DedupError, Result, clean
from hf_dedup.cli import app
from hf_dedup.groups.statistics import compute_coverage_curve


def count_values(result, name):
    return Counter(metadata[name] for metadata in result.kept["metadata"])


def test_max_per_group_keeps_the_best_rows_and_matches_the_others_to_the_best(reworded_result):
    removed = reworded_result.select(max_per_group=1).removed
    assert list(zip(removed["source_row"], removed["match_row"], strict=True)) == [
        (1, 0),
        (2, 0),
        (4, 3),
        (5, 3),
        (7, 6),
    ]
    assert set(removed["reason"]) == {"redundant"}
    removed = reworded_result.select(max_per_group=2, keep="max:score").removed
    assert (removed["source_row"][:], removed["match_row"][:]) == ([0, 3], [2, 5])


def test_size_keeps_one_row_of_every_task_before_a_second_of_any(topic_result):
    assert count_values(topic_result.select(size=60), "task") == dict.fromkeys(range(60), 1)
    assert len(count_values(topic_result.select(size=70), "task")) == 60


def test_a_small_size_spreads_over_the_topics(topic_result):
    assert len(count_values(topic_result.select(size=8), "topic")) == 6


@pytest.mark.parametrize(("size", "kept_count"), [(1, 1), (37, 37), (119, 119), (500, 120), (0.25, 30), (1.0, 120)])
def test_size_is_exact_and_every_dropped_row_matches_a_kept_row(topic_result, size, kept_count):
    result = topic_result.select(size=size)
    verdicts = result.scored["verdict"][:]
    assert len(result.kept) == kept_count
    assert all(verdicts[row] == "keep" for row in result.removed["match_row"])


def test_size_prefers_the_quality_column(reworded_result):
    assert reworded_result.select(size=1, keep="max:score").kept["score"][:] == [12]
    assert reworded_result.select(size=8, keep="max:score").kept["score"][:3] == [2, 5, 7]


def test_a_selection_replaces_an_earlier_one_and_equals_the_option_of_clean(topic_rows, word_model):
    expected = clean(topic_rows, model=word_model, size=40).scored
    selected = clean(topic_rows, model=word_model, size=5).select(size=40).scored
    assert all(selected[name][:] == expected[name][:] for name in ("verdict", "reason", "match_row"))


def test_a_row_in_review_gives_way_and_a_copy_follows_its_dropped_original():
    rows = [
        {"prompt": "Why?", "response": text} for text in ("It is due to the pull of the", "Tides.", "Wind.", "Wind.")
    ]
    scored = clean(rows, layers=["exact"], max_per_group=1).scored
    assert scored["verdict"][:] == ["drop", "keep", "drop", "drop"]
    assert scored["match_row"][:] == [1, None, 1, 1]


def test_evaluation_rows_are_grouped_but_neither_dropped_nor_counted(word_model):
    data = {"train": ["red fox", "blue whale", "green frog"], "test": ["grey owl", "Red fox"]}
    scored = clean(data, model=word_model, size=1).scored
    assert scored["test"]["verdict"][:] == ["keep", "keep"]
    assert scored["train"]["verdict"][:].count("keep") == 1
    assert scored["test"]["group_id"][1] == scored["train"]["group_id"][0]


def test_a_run_without_stored_groups_is_grouped_by_equal_prompts(topic_result):
    result = Result(replace(topic_result.run, groups=None)).select(max_per_group=1)
    assert count_values(result, "task") == dict.fromkeys(range(60), 1)


def test_the_command_selects_from_a_saved_run_without_encoding(reworded_result, tmp_path, monkeypatch):
    reworded_result.save(tmp_path / "all")
    monkeypatch.setattr("hf_dedup.encoders.encoder.Encoder.encode", None)
    arguments = ["select", str(tmp_path / "all"), "--size", "4", "-o", str(tmp_path / "subset")]
    assert "4 of 13 rows" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert Result.load(tmp_path / "subset").kept["prompt"][:] == reworded_result.select(size=4).kept["prompt"][:]


def test_coverage_rises_from_zero_to_one_and_is_complete_once_every_prompt_is_kept(topic_rows, word_model):
    curve = compute_coverage_curve(clean(topic_rows, model=word_model, size=10).run)
    assert (curve[0], curve[-1]) == ((1, 0), (120, 1))
    assert [coverage for _, coverage in curve] == sorted(coverage for _, coverage in curve)
    assert all((coverage == 1) == (size >= 60) for size, coverage in curve)


@pytest.mark.parametrize(
    "options", [{}, {"size": 0}, {"size": 1.5}, {"max_per_group": 0}, {"size": 2, "keep": "max:x"}]
)
def test_an_invalid_option_raises(reworded_result, options):
    with pytest.raises(DedupError, match=list(options or ["size"])[-1]):
        reworded_result.select(**options)
