import re
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pytest

from hf_dedup import Result, clean
from hf_dedup.cli.run_summary import format_output_paths, format_run_summary
from hf_dedup.publish import report_examples
from hf_dedup.publish.descriptions import REASON_DESCRIPTIONS
from hf_dedup.publish.report import render_notebook_summary, render_report
from hf_dedup.settings import REASONS
from hf_dedup.tables import LEAKS, MODEL_LABELS

FAST = ["exact", "near"]


def get_section(html, name):
    return re.search(rf'id="{name}".*?</(?:section|table)>', html, re.DOTALL)[0]


def get_table_rows(html):
    """Return the text of each cell of each body row."""
    rows = [re.findall(r"<td[^>]*>(.*?)</td>", row, re.DOTALL) for row in html.split("<tr>")[2:]]
    return [[" ".join(re.sub("<.*?>", "", cell).split()) for cell in row] for row in rows]


def test_the_funnel_clusters_and_sources_count_the_rows():
    rows = [("soup", "web"), ("Soup", "web"), ("SOUP!", "forum"), ("tea", "web"), ("Tea.", "forum"), ("", "web")]
    run = clean([{"text": text, "source": source} for text, source in rows], layers=FAST).run
    html = render_report(run)
    assert get_table_rows(get_section(html, "funnel")) == [
        ["empty no text, or a blank response", "1", "0", "5"],
        ["exact same text as another row, apart from formatting", "3", "0", "2"],
    ]
    assert get_table_rows(get_section(html, "clusters")) == [["2", "train[0] soup"], ["1", "train[3] tea"]]
    assert get_table_rows(get_section(html, "sources")) == [
        ["web 50.0% dropped", "4", "2", "0"],
        ["forum 100.0% dropped", "2", "2", "0"],
    ]
    assert get_section(render_notebook_summary(run), "funnel") == get_section(html, "funnel")


def test_the_weakest_drops_and_strongest_keeps_are_shown_first():
    words = [f"{letter}{letter}word" for letter in "abcdefghijklmnopqrst"]
    texts = [" ".join(f"{word}{tag}" for word in words[: 20 - cut]) for cut, tag in enumerate("abcdefghij")]
    longer = [f"{text} more" for text in texts]
    options = {"layers": FAST, "near_threshold": 0.5, "score": "classic", "guards": "none"}
    drops, keeps = (
        re.findall(
            r"<b>train\[(\d)]</b>", get_section(render_report(clean(texts + longer, **options, **threshold).run), name)
        )
        for name, threshold in (("drops", {"drop_threshold": 0.5}), ("keeps", {"drop_threshold": 1}))
    )
    assert (drops, keeps) == (list("987654"), list("012345"))


def test_one_cluster_of_similar_rows_does_not_fill_the_examples():
    cluster = [f"Take {count} tablets with a glass of water after every meal of the day." for count in range(2, 8)]
    others = [f"Bake it for {count} minutes until it is brown." for count in (20, 30)]
    html = get_section(render_report(clean(cluster + others, layers=FAST, near_threshold=0.5).run), "keeps")
    shown = re.findall(r"<b>train\[(\d)]</b>", html)
    assert len(shown) == len(set(shown)) and {"6", "7"} <= set(shown)


def test_a_histogram_draws_each_pair_and_the_runs_own_thresholds():
    texts = ["介绍一种室内植物。", "请问，介绍一种室内植物。谢谢！", "介绍一种室内植物"]
    chart = get_section(render_report(clean(texts, layers=FAST, drop_threshold=0.9).run), "scores").split("</svg>")[0]
    assert re.findall("<title>(.*?)</title>", chart) == ["0.98 to 1.00: 0 keep, 0 review, 1 drop"]
    assert 'd="M450.0 0V136"' in chart and "drop from 0.9" in chart


def test_huge_rows_and_many_clusters_keep_the_report_small():
    texts = [f"row {number} " + "long text 很长 " * (20_000 if number < 20 else 1) for number in range(3000)]
    assert len(render_report(clean(texts + [f"{text} Thanks!" for text in texts], layers=FAST).run).encode()) < 100_000


@pytest.mark.parametrize("data", [{"train": [], "test": ["a"]}, ["one row"]], ids=str)
def test_a_run_without_findings_has_a_report(data):
    assert "There are none." in render_report(clean(data, layers=FAST).run)


def test_every_reason_has_a_description():
    assert set(REASON_DESCRIPTIONS) == set(REASONS)


def test_the_report_names_the_inputs_and_links_to_outputs_that_exist(jsonl, tmp_path):
    data = jsonl([{"text": text} for text in ("Good soup.", "good soup!", "Cold tea.")], "my #1 rows.jsonl")
    exam = jsonl([{"question": "Which river flows through the capital city of Hungary?"}], "exam.jsonl")
    out = tmp_path / "out"
    clean(data, against=exam, layers="exact").save(out)
    html = (out / "report.html").read_text(encoding="utf-8")
    inputs = re.search('id="inputs".*?</section>', html, re.DOTALL)[0]
    assert str(data) in inputs and str(exam) in inputs
    links = [unquote(link) for link in re.findall('href="([^"]*)"', get_section(html, "outputs"))]
    assert links[:3] == ["./kept/my #1 rows.jsonl", "./data/", "./removed/"]
    assert all((out / link).exists() for link in links)
    assert "hf-dedup explain . &#39;train[1]&#39;" in get_section(html, "next")
    assert list(format_output_paths(out))[-1] == f"Kept rows: {out / 'kept' / data.name}"


def test_the_last_line_names_the_parquet_file_for_data_in_memory(make_run, tmp_path):
    Result(make_run({"train": ["a"]})).save(tmp_path / "out")
    assert list(format_output_paths(tmp_path / "out"))[-1] == f"Kept rows: {tmp_path / 'out/data/train.parquet'}"


def test_every_leaked_item_is_listed_once_with_its_strongest_row(make_run, reference, monkeypatch):
    hits = [("quiz", item, item, 0.6 + item / 100, "drop") for item in range(8)]
    hits += [("quiz", 0, 8, 0.99, "drop"), ("quiz", 1, 9, 0.3, "review"), ("quiz", 8, 10, 0.4, "review")]
    hits += [("small", 0, 11, 0.5, "drop")]
    names = ("leak_source", "leak_row", "row", "score", "verdict")
    leaks = pa.Table.from_pylist([dict(zip(names, hit, strict=True), item="item") for hit in hits], LEAKS)
    references = [reference | {"items_leaked": 8}, reference | {"name": "small", "items_leaked": 1}]
    run = make_run({"train": [f"row {index}" for index in range(12)]}, leaks=leaks, references=references)

    def list_titles():
        html = re.search('id="leaks".*?</section>', render_report(run), re.DOTALL)[0]
        return html, [re.findall(r"<b>(\w+\[\d+])</b>", block) for block in html.split('id="doubtful-leaks"')]

    _, (leaked, doubtful) = list_titles()
    assert leaked[1::2] == ["quiz[0]", *(f"quiz[{item}]" for item in range(7, 0, -1)), "small[0]"]
    assert (leaked[0], doubtful) == ("train[8]", ["train[10]", "quiz[8]"])
    monkeypatch.setattr(report_examples, "MAX_LEAKED_ITEMS", 3)
    html, (leaked, _) = list_titles()
    assert leaked[1::2] == ["quiz[0]", "quiz[7]", "small[0]"]
    assert "the strongest 3 of 9 leaked items" in html and "run/leaks.parquet" in html


def test_unread_input_is_named_in_the_summary_and_the_report_of_a_loaded_run(make_run, tmp_path):
    run = make_run({"train": ["a"]})
    Result(replace(run, parts=[replace(run.parts[0], unread=("secret/<old>.xls: unsupported",))])).save(
        tmp_path / "out"
    )
    result = Result.load(tmp_path / "out")
    assert "Not read: secret/<old>.xls: unsupported" in format_run_summary(result)
    assert "secret/&lt;old&gt;.xls: unsupported" in render_report(result.run)
    assert "could not be read, and are not included: 1" in result.card.text and "secret" not in result.card.text


def test_model_labels_are_disclosed_in_explain_the_report_and_the_card(make_run, tmp_path):
    label = {"row": 1, "label": "bad", "model": "/secret/judge", "reason": "<i>cut off"}
    Result(make_run({"train": ["a", "b"]}, model_labels=pa.Table.from_pylist([label], MODEL_LABELS))).save(
        tmp_path / "o"
    )
    result = Result.load(tmp_path / "o")
    assert "It was model-labelled bad by /secret/judge: <i>cut off." in result.explain(1).why
    assert "model-labelled" not in str(result.explain(0))
    assert "model-labelled bad by /secret/judge: &lt;i&gt;cut off" in render_report(result.run)
    assert "model-labelled by judge, and not checked by a person: 1." in result.card.text
    assert "cut off" not in result.card.text


def test_a_run_without_row_texts_is_reported_by_row_name():
    run = clean(["soup", "Soup", "tea"], layers=FAST).run
    null_sides = pa.table({field.name: pa.nulls(len(run.sides), field.type) for field in run.sides.schema})
    html = render_report(replace(run, sides=null_sides))
    assert get_table_rows(get_section(html, "clusters")) == [["1", "train[0]"]]
    assert "without quoting them" in html
