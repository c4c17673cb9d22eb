import pytest

from hf_dedup import DedupError, clean


@pytest.mark.parametrize("keep", ["first", "max:stars"])
def test_row_with_a_response_ranks_before_a_row_without(keep):
    rows = [
        {"prompt": "Name an owl.", "response": text, "stars": stars} for text, stars in ((" ", 5), ("Barn owl.", 1))
    ]
    assert clean(rows, on="prompt", keep=keep, layers=["exact"]).kept["response"][:] == ["Barn owl."]


def test_conversation_with_an_answered_last_turn_ranks_first():
    rows = [{"dialog": ["Hi", "Hello.", "Name an owl.", last_turn]} for last_turn in ("", "Barn owl.")]
    assert clean(rows, on="prompt", layers=["exact"]).kept.to_list() == rows[1:]


@pytest.mark.parametrize(("keep", "expected"), [("max:date", 2), ("min:date", 3)])
def test_keep_parses_iso_dates(keep, expected):
    dates = ["", "2021-03-01", "2021-03-01T08:00:00Z", "2021-03-01 06:00+08:00"]
    result = clean([{"text": "owl", "date": date} for date in dates], keep=keep, layers=["exact"])
    assert result.kept["date"][:] == [dates[expected]]


def test_keep_rejects_an_invalid_date():
    with pytest.raises(DedupError, match="numbers or ISO dates in the column 'date'"):
        clean([{"text": "owl", "date": date} for date in ("2021-03-01", "soon")], keep="max:date", layers=["exact"])
