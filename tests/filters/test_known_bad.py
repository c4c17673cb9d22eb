import pytest

from hf_dedup import DedupError, clean

# Distant texts, so that the model's cosines are not rescaled.
BACKGROUND = [f"plain text {n}" for n in range(2)] + [f"far {angle} @{angle}" for angle in range(90, 280, 10)]


@pytest.fixture
def clean_with_known_bad(circle_options, jsonl):
    def clean_rows(rows, bad, **options):
        path = jsonl([{"text": text} for text in bad], "spam.jsonl")
        return clean(rows + BACKGROUND, known_bad=path, **circle_options, **options)

    return clean_rows


def test_a_finding_lists_the_bad_neighbours_closest_first(clean_with_known_bad):
    result = clean_with_known_bad(["row @0"], ["x @-25", "y @20", "z @30", "elsewhere @70"])
    row = result.scored[0]
    assert (row["verdict"], row["reason"]) == ("review", "anomaly")
    assert (row["match_source"], row["match_row"]) == ("known_bad:spam", 1)
    assert result.explain(0).why[0] == (
        "Finding: 3 of its 3 near neighbours are known-bad: "
        "known_bad:spam[1] (0.94), known_bad:spam[0] (0.91), known_bad:spam[2] (0.87)."
    )


def test_good_neighbours_outvote_a_bad_text_however_often_it_is_listed(clean_with_known_bad):
    assert clean_with_known_bad(["a @0", "b @2", "c @4"], ["x @-20"] * 5).scored["verdict"][:3] == ["keep"] * 3


def test_a_near_copy_of_a_bad_row_cannot_be_outvoted(clean_with_known_bad):
    result = clean_with_known_bad(["a @0", "b @2", "c @4"], ["x @-3"], drop="anomaly")
    assert result.removed["source_row"][:] == [0, 1, 2]
    assert "near copy of" in result.explain(0).why[0]


@pytest.mark.parametrize(("good", "bad", "value"), [("own", "web", "web"), (False, True, "True"), (1, 2, "2")])
def test_a_column_value_marks_rows_and_their_neighbours(circle_options, jsonl, good, bad, value):
    rows = [("x @20", bad), ("y @-22", bad), ("row @0", good), *((text, good) for text in BACKGROUND)]
    path = jsonl([{"text": text, "mark": mark} for text, mark in rows])
    scored = clean(path, known_bad=f"mark={value}", **circle_options).scored
    assert scored["reason"][:] == ["anomaly"] * 3 + [None] * len(BACKGROUND)
    assert (scored["match_source"][2], scored["match_row"][2]) == ("train", 0)


def test_column_filters_and_files_can_be_combined(circle_options, jsonl):
    rows = [{"text": "x @90", "source": "web"}, {"text": "row @0", "source": "own"}, {"text": "fine", "source": "own"}]
    result = clean(rows, known_bad=["source=web", jsonl([{"text": "y @1"}], "spam.jsonl")], **circle_options)
    assert result.scored["reason"][:] == ["anomaly", "anomaly", None]


@pytest.mark.parametrize(
    ("entry", "message"),
    [("origin=web", "columns are text, source"), ("source=wbe", "gives no row"), ("./missing.jsonl", "missing.jsonl")],
)
def test_an_entry_without_rows_raises(circle_options, entry, message):
    with pytest.raises(DedupError, match=message):
        clean([{"text": "owl", "source": "web"}], known_bad=entry, **circle_options)
