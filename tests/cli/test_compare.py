import json

import pytest
from typer.testing import CliRunner

from hf_dedup import DedupError
from hf_dedup.cli import app
from hf_dedup.similarity import MEASURES

COMMENTS = ["far too salty", "late again", "Far too salty!", "\x1b[2J far too salty"]


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return list(map(json.loads, result.stdout.splitlines())) if "--json" in arguments else result.stdout


@pytest.fixture
def comments(jsonl):
    return jsonl([{"text": text, "shop": "same"} for text in COMMENTS])


def test_one_pair_is_printed_as_lines_or_as_json():
    pair = "compare", "night", "nacht", "--unit", "char", "--measures"
    assert run_command(*pair, "dice,edit_distance").split() == ["dice", "0.25", "edit_distance", "2"]
    assert run_command(*pair, "jaccard", "--ngram", "1=3,2=1", "--json") == [{"jaccard": round(10 / 28, 6)}]
    assert run_command(*pair, "jaccard", "--ngram", "auto", "--json") == [{"jaccard": round(3 / 7, 6)}]


def test_the_help_names_every_measure_and_no_unused_option():
    text = run_command("compare", "--help")
    assert all(name in text for name in MEASURES)
    assert "--layers" not in text


def test_two_columns_give_a_line_for_each_row(tmp_path):
    data = tmp_path / "pairs.csv"
    data.write_text("left,right\n007,7\n好吃,\nowl,owl\n", encoding="gb18030")
    columns = "compare", "left", "right", "--data", data, "--encoding", "gb18030", "--measures", "edit_distance,jaccard"
    assert run_command(*columns) == "edit_distance\tjaccard\n2\t0.0\n2\t0.0\n0\t1.0\n"
    assert run_command(*columns, "--json")[2] == {"edit_distance": 0, "jaccard": 1}


def test_a_corpus_makes_common_words_count_for_less(comments):
    pair = "compare", "salty soup", "salty tea", "--ngram", 1, "--measures", "containment", "--json"
    # Three of four rows have "salty", and none "soup": (1 + ln 5/4) / (2 + ln 5/4 + ln 5).
    assert run_command(*pair, "--corpus", comments) == [{"containment": pytest.approx(0.31914, abs=1e-5)}]


def test_search_names_the_rows_of_each_query(comments, jsonl):
    hit = {"query": 1, "score": 1, "text": "late again", "source": "train", "source_row": 1}
    assert run_command("search", comments, "owl", "late again", "--json") == [hit]
    assert run_command(
        "search", comments, "--queries", jsonl([{"text": "owl"}, {"text": "late again"}], "q.jsonl"), "--json"
    ) == [hit]
    text = run_command("search", comments, "too salty", "owl", "--measure", "containment")
    assert "1.000  train[3]  \\x1b[2J far too salty" in text
    assert text.endswith("owl\n  no row shares an n-gram with it\n")


def test_group_lists_the_groups_or_gives_each_rows(comments):
    grouping = "group", comments, "--measure", "jaccard", "--columns", "text", "--threshold", 0.9
    assert run_command(*grouping).endswith("2  Far too salty!\n2 of 4 rows are in 1 groups\n")
    rows = run_command(*grouping, "--seeds", "late again", "--json")
    assert [(row["source_row"], row["representative"]) for row in rows[:2]] == [(0, None), (1, "late again")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare text body --data DATA", "no column 'body'; its columns are text, shop"),
        ("compare a b --ngram two", "--ngram takes"),
        ("search DATA", "either QUERY"),
        ("search DATA owl --queries DATA", "not both"),
        ("group DATA --threshold 2", "threshold must be"),
    ],
)
def test_an_invalid_argument_raises_with_its_name(comments, arguments, message):
    with pytest.raises(DedupError, match=message):
        run_command(*(comments if word == "DATA" else word for word in arguments.split()))
