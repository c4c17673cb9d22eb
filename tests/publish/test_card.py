import html
from dataclasses import fields

import pyarrow as pa
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from hf_dedup.io import Part
from hf_dedup.profile import Profile
from hf_dedup.publish.card import render_card
from hf_dedup.publish.output_directory import load_run, save_run
from hf_dedup.publish.report import render_report
from hf_dedup.settings import Settings

TABLE = pa.table({"text": ["a private row"]})


def test_the_card_states_how_the_run_was_made(make_run, reference):
    profile = Profile(model="org/model", revision="abc123", backend="openvino", semantic_threshold=0.83)
    settings = Settings.from_options(
        calibration="on 200 labels, precision 0.98", topics=["cooking"], min_length=5, leak_threshold=0
    )
    scores = {1: {"verdict": "drop", "reason": "near"}}
    run = make_run({"train": ["a private row"] * 2}, scores, profile=profile, settings=settings, references=[reference])
    text = DatasetCard(render_card(run)).text
    for line in (
        "Of 2 rows, **1 were kept**",
        "| near | 1 | 0 |",
        "| train | in memory | text | prompt: text | 2 | 1 | 1 |",
        "| quiz | in memory | 12 | 11 | 1 | 2 | 1 | 3 | 0 |",
        "Leaked items of quiz: q/7, 9",
        "org/model, revision abc123, on openvino",
        "| semantic_threshold | 0.83 (chosen by the run) |",
        "| bias | -1.25 |",
        "Calibration: on 200 labels, precision 0.98",
        "| topics | cooking |",
        "| min_length | 5 |",
        "    hf-dedup clean DATA --against quiz=REFERENCE",
    ):
        assert line in text
    thresholds = {field.name for field in fields(Settings) if "threshold" in field.name} - {"topic_threshold"}
    assert [name for name in thresholds if f"| {name} |" not in text] == []
    assert "private row" not in text


def test_local_paths_are_reduced_to_base_names_and_hub_ids_are_kept(make_run, reference, tmp_path, monkeypatch):
    for name in ("secret/shards", "secret/encoder"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    origins = ["secret/shards", "secret/gone.jsonl", "/secret/*.csv", "C:\\secret\\a.csv", "org/name:main:train@v2"]
    settings = Settings.from_options(
        labels="secret/labels.jsonl",
        dictionaries=["/secret/words.txt"],
        known_bad=["secret/spam.jsonl"],
        model="secret/encoder",
        calibration="98/100 right in /home/secret/a.jsonl and secret/b.jsonl",
    )
    run = make_run(
        {origin: Part(f"part{index}", TABLE, origin) for index, origin in enumerate(origins)},
        settings=settings,
        profile=Profile(model="secret/encoder"),
        references=[reference | {"origin": "../secret/quiz.csv"}],
    )
    text = render_card(run)
    assert "secret" not in text
    assert "part4=org/name:main:train@v2" in text and "98/100 right in a.jsonl and b.jsonl" in text
    save_run(run, "out")
    monkeypatch.chdir(tmp_path / "secret")
    assert render_card(load_run("../out")) == text


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x>",
        "a|b\\|c",
        "[x](y) ![x](y)",
        "`x` *y* _z_ ~~w~~ &amp; {{ 1 }}",
        "\n```\n<!-- hf-dedup:end -->\r# x",
    ],
)
def test_names_are_escaped(make_run, reference, name):
    run = make_run(
        {"train": pa.table({"text": ["x"], name: ["x"]})},
        settings=Settings.from_options(rules={name: name}, calibration=name.replace("\\", "")),
        references=[reference | {"name": name, "leaked_ids": [name]}],
    )
    text = render_card(run)
    page = MarkdownIt().enable(["table", "strikethrough"]).render(DatasetCard(text).text)
    assert [tag for tag in ("<img", "<a ", "<em>", "<s>", "<h1>") if tag in page] == []
    assert page.count("<code>") == 1  # the command
    assert f"<td>{html.escape(name.replace(chr(10), ' ').replace(chr(13), ' ').strip())}</td>" in page
    assert render_card(run, existing=text) == text


def test_the_cards_of_several_sources_are_merged(make_run):
    first = "---\r\nlicense: mit\r\ntags: [a]\r\nconfigs: []\r\n---\r\nFirst."
    cleaned_before = render_card(make_run({"b": Part("b", TABLE, card="---\nlicense: apache-2.0\n---\nSecond.")}))
    cards = [first, first, cleaned_before, "---\n: [\n---\nThird."]
    card = DatasetCard(render_card(make_run({n: Part(f"p{n}", TABLE, card=text) for n, text in enumerate(cards)})))
    assert card.data.to_dict() == {"license": ["mit", "apache-2.0"], "tags": ["a", "hf-dedup"]}
    assert [card.text.count(phrase) for phrase in ("First.", "Second.", "Third.", "## Cleaning")] == [1, 1, 1, 1]


def test_only_phrases_that_many_rows_share_are_published_and_they_are_escaped(make_run):
    responses = [f"<b> *Sure* thing, answer {index}" for index in range(30)]
    responses += [f"Patient Zed Quill has case {index}" for index in range(5)]
    run = make_run({"train": [{"prompt": "Q", "completion": response} for response in responses]})
    page = MarkdownIt().enable("table").render(render_card(run))
    assert "Common response opening" in page and "85.7%" in page
    assert [text for text in ("Quill", "<b>", "<em>") if text in page] == []
    assert "Patient Zed Quill" in render_report(run)
