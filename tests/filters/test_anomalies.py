import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup import clean
from hf_dedup.kernels.loops import measure_longest_loops
from hf_dedup.text.arrays import to_buffers

OUTLIERS = [
    "这家的红烧肉很好吃".encode().decode("latin-1"),
    "这家的红烧肉很好吃".encode("gbk").decode(errors="replace"),
    "xq zvk jwpf qqhx bnrt lkzm",
    "龘齉爨纛鬱灪麤驫饢钃虋讟",
    "牛肉面" + "很好吃，" * 20,
]


def get_anomalous_texts(result):
    return {row["text"] for row in result.scored if row["reason"] == "anomaly"}


def test_mojibake_gibberish_and_loops_are_flagged_for_review(reviews):
    result = clean(reviews + OUTLIERS, anomaly_share=0.04, layers=[])
    assert get_anomalous_texts(result) == set(OUTLIERS)
    assert result.report["verdicts"] == {"keep": 120, "review": 5, "drop": 0}
    assert "it repeats itself" in result.explain(124).why[0]


def test_anomalies_are_independent_of_row_order_and_dropped_on_request(reviews):
    rows = reviews + OUTLIERS
    first, second = (clean(texts, anomaly_share=0.2, layers=[], drop="anomaly") for texts in (rows, rows[::-1]))
    assert get_anomalous_texts(first) == get_anomalous_texts(second)
    assert len(first.removed) == 25


@given(st.lists(st.lists(st.tuples(st.text("ab", max_size=3), st.integers(1, 5)), max_size=3), max_size=3))
def test_the_longest_loop_is_the_longest_substring_of_four_periods_or_more(rows):
    def is_loop(substring):
        return any(substring[period:] == substring[:-period] for period in range(1, len(substring) // 4 + 1))

    texts = ["".join(unit * count for unit, count in row) for row in rows]
    substrings = ([text[start:end] for end in range(len(text) + 1) for start in range(end)] for text in texts)
    expected = [max(map(len, filter(is_loop, candidates)), default=0) for candidates in substrings]
    assert measure_longest_loops(*to_buffers(texts)).tolist() == expected


def test_a_short_loop_at_the_end_of_a_long_row_is_found(reviews, circle_options):
    rows = ["。".join(reviews[start : start + 30]) for start in range(50)]
    rows[7] += "所以说" * 8
    rows[9] += " " * 500  # padding is not a loop
    assert get_anomalous_texts(clean(rows, anomaly_share=0.02, **circle_options)) == {rows[7]}


def test_a_well_written_row_is_found_by_its_embedding_alone(circle_options):
    angles = [*range(100, 150), 300]
    result = clean([f"the same few words @{angle}" for angle in angles], anomaly_share=0.02, **circle_options)
    assert get_anomalous_texts(result) == {"the same few words @300"}


@pytest.mark.parametrize(
    ("rows", "share", "flagged"), [(["a"], 1, 0), (["a", "b"], 1, 2), (["a", "b"], 0.1, 0), (["!", "?!", ""], 0.5, 1)]
)
def test_the_share_is_rounded_on_tiny_corpora(circle_options, rows, share, flagged):
    assert len(get_anomalous_texts(clean(rows, anomaly_share=share, **circle_options))) == flagged
