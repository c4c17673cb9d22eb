import io
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from typer.testing import CliRunner

from hf_dedup import DedupError, clean
from hf_dedup.cli import app
from hf_dedup.explain import explain_row, find_neighbours
from hf_dedup.publish.output_directory import load_run, save_run
from hf_dedup.scoring.decide import RULES

RECIPES = Path(__file__).parents[2] / "recipes"
ITEM = "A baker fills 14 trays with 9 rolls entry and sells all but 17 of them. How many rolls did the baker sell?"
FAST = ["exact", "near"]


def clean_sample(**options):
    return clean(RECIPES / "sample.jsonl", against=RECIPES / "sample_benchmark.jsonl", **options).run


@pytest.fixture(scope="module")
def run():
    return clean_sample()


def find_first_row(run, reason):
    return run.scores["reason"].to_pylist().index(reason)


@pytest.mark.parametrize("options", [{}, {"recipe": "classic"}, {"layers": FAST, "near_threshold": 0.5}], ids=str)
def test_the_terms_of_every_row_add_up_to_its_stored_score(options):
    run, models = clean_sample(**options), set()
    for row in range(len(run.sides)):
        explanation = explain_row(run, row)
        assert explanation.verdict == run.scores["verdict"][row].as_py()
        if explanation.score_breakdown:
            (stored,) = (entry.value for entry in explanation.measures if entry.name in ("pair score", "leak score"))
            assert explanation.score_breakdown.score == pytest.approx(stored, abs=1e-4), row
            models.add(explanation.score_breakdown.model)
    assert len(models) >= 2  # of pairs and of leaks


def test_a_duplicate_shows_its_match_rule_ngrams_skeletons_and_thresholds(run):
    explanation = explain_row(run, 7)
    text = str(explanation)
    assert explanation.comparison.titles == ["train[7]", "train[6]"]
    assert RULES["trivial"][1] in " ".join(explanation.why)
    assert "[-请问-]" in text
    assert "介绍" in explanation.shared_ngrams and "请问" not in explanation.shared_ngrams
    assert explanation.skeletons == run.scores["skeleton"].take([7, 6]).to_pylist()
    assert f"reaches {run.settings.drop_threshold} (drop)" in text
    assert explanation.neighbours[0].source_row == 6
    assert len(explain_row(run, 6).neighbours) == 5


def test_a_leak_shows_its_field_span_and_item():
    chat = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": f"Try this one. {ITEM} Good luck."}]
    explanation = explain_row(
        clean([{"messages": chat}], against={"quiz": ["Why is the sea salty?", ITEM]}, layers=FAST).run, 0
    )
    assert explanation.comparison.titles == ["train[0]", "quiz[1]"]
    hit, item = explanation.comparison.sides["messages[1].content"]
    assert hit == [("Try this one. ", "outside"), (ITEM, "same"), (" Good luck.", "outside")]
    assert item == [(ITEM, "same")]


def test_a_leak_of_an_evaluation_split_names_its_row():
    run = clean({"test": ["Tea?", ITEM], "train": ["Soup.", ITEM.lower()]}, layers=FAST).run
    explanation = explain_row(run, 1)
    assert (explanation.reason, explanation.comparison.titles) == ("leak", ["train[1]", "test[1]"])
    assert explain_row(run, 1, "test").verdict == "keep"


def test_a_template_member_shows_its_pattern_and_why_it_is_kept(run):
    explanation = explain_row(run, find_first_row(run, "template"))
    assert "要去▁出差" in explanation.pattern
    assert "Members of a template family are kept; the option `max_per_template` caps them." in explanation.why


def test_a_guarded_pair_names_the_kind_of_difference():
    texts = [f"Take {count} tablets with a glass of water after every meal." for count in (2, 3)]
    explanation = clean(texts, layers="exact,near", near_threshold=0.5, drop_threshold=0, review_threshold=0).explain(1)
    assert explanation.why[2].startswith("The rows differ in a number")
    assert explanation.why[2].endswith("blocks a drop under guards=words.")


def test_a_finding_shows_its_detail(run):
    assert "the response is blank" in str(explain_row(run, 24))


def test_a_kept_row_shows_its_closest_pair_if_it_has_one(run):
    assert explain_row(run, 0).comparison.titles == ["train[0]", "train[2]"]
    assert explain_row(run, 26).comparison.titles == ["train[26]"]


def test_a_copy_of_a_dropped_row_takes_that_rows_pair():
    texts = ["介绍一种室内植物。", "请问，介绍一种室内植物。谢谢！", "请问介绍一种室内植物谢谢"]
    explanation = explain_row(clean(texts, layers=FAST).run, 2)
    assert explanation.comparison.titles == ["train[2]", "train[0]"]
    assert "It repeats train[1]" in explanation.why[0]
    assert RULES["trivial"][1] in " ".join(explanation.why)


def test_a_saved_run_explains_the_same(run, tmp_path):
    save_run(run, tmp_path / "out")
    loaded = load_run(tmp_path / "out")
    for row in range(len(run.sides)):
        assert str(explain_row(loaded, row)) == str(explain_row(run, row))


@pytest.mark.parametrize(("unit", "ngram"), [("token", "warm soup"), ("char", "wa"), ("word", "室内 植物")])
def test_shared_ngrams_follow_the_unit(unit, ngram):
    run = clean(["warm soup 室内植物", "Warm soup, 室内植物!"], layers=FAST, unit=unit).run
    assert ngram in explain_row(run, 0).shared_ngrams


def test_markup_and_control_characters_are_escaped():
    text = "[bold]<script>x</script> \x1b]0;title\x07 [/oops] :smile:"
    explanation = explain_row(clean({"[red]<i>": [text, text]}, layers=FAST).run, 1)
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", width=200)
    console.print(explanation)
    for output in (str(explanation), console.file.getvalue()):
        assert "[bold]<script>x</script> \\x1b]0;title\\x07 [/oops] :smile:" in output
        assert "\x07" not in output
    assert "\x1b[" in console.file.getvalue() and "\x1b" not in str(explanation)
    assert "&lt;script&gt;" in explanation._repr_html_()
    assert "<script>" not in explanation._repr_html_() and "<i>" not in explanation._repr_html_()


def test_neighbours_by_embedding_equal_a_plain_search(run):
    vectors = {row: vector for row, vector in enumerate(run.scores["embedding"].to_pylist()) if vector}
    cosines = {row: np.dot(vector, vectors[8]) for row, vector in vectors.items() if row != 8}
    best = sorted(cosines, key=cosines.get, reverse=True)[:3]
    neighbours = find_neighbours(run, 8, k=3)
    assert [(entry.source_row, entry.measure) for entry in neighbours] == [(row, "cosine") for row in best]
    assert [entry.similarity for entry in neighbours] == pytest.approx([cosines[row] for row in best], abs=1e-5)


def test_neighbours_by_ngrams_cross_parts_and_omit_unrelated_rows():
    data = {"old": ["red green blue blue", "nothing alike"], "new": ["red green blue", "red pink", "Red green blue!"]}
    neighbours = find_neighbours(clean(data, layers=FAST, ngram=1).run, 1, part="new")
    assert [(entry.source, entry.source_row, entry.verdict, entry.similarity) for entry in neighbours[:2]] == [
        ("old", 0, "keep", 0.25),
        ("new", 0, neighbours[1].verdict, 0.25),
    ]
    assert len(neighbours) == 3


@pytest.mark.parametrize(
    ("row", "part", "message"),
    [
        (2, "a", "no row 2 in a"),
        (-1, "b", "start at 0"),
        (0, "c", "no part 'c'"),
        (0, None, "one of the parts a, b"),
        ("b[1]", None, "no row 1 in b"),
        ("a[0]", "b", "not in the part"),
        ("a:0", None, "must be an index"),
    ],
)
def test_a_row_that_does_not_exist_is_refused(row, part, message):
    with pytest.raises(DedupError, match=message):
        explain_row(clean({"a": ["x", "y"], "b": ["z"]}, layers="exact").run, row, part)


def test_the_command_accepts_a_row_name_as_it_is_printed(tmp_path):
    clean({"train": ["Soup."], "glaive[v2]": ["Tea.", "soup!"]}, layers="exact").save(tmp_path / "out")
    by_name, by_index = (
        CliRunner().invoke(app, ["explain", str(tmp_path / "out"), *arguments], catch_exceptions=False).output
        for arguments in (["glaive[v2][1]"], ["1", "--part", "glaive[v2]"])
    )
    assert by_name == by_index
    assert by_name.startswith("glaive[v2][1]: drop (exact)")
