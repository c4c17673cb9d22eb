import pytest

from hf_dedup import clean
from hf_dedup.filters.phrases import summarise_phrases


def clean_responses(responses, **options):
    rows = [{"prompt": f"Question {index}", "response": response} for index, response in enumerate(responses)]
    return clean(rows, layers=["exact"], **options)


def test_openings_and_phrases_are_listed_with_their_shares():
    responses = [f"Sure, here is answer {n}. Note {n}: it plays a crucial role, {n} times." for n in range(5)]
    responses += [f"<think>\nStep {n}.\n</think>\n\n当然可以！第{n}条" for n in range(3)] + ["Yes", "Yes"]
    summary = summarise_phrases(clean_responses(responses).run)
    assert summary["responses"] == 10
    assert summary["openings"] == [
        {"text": "Sure, here is", "rows": 5, "share": 0.5},
        {"text": "当然可以", "rows": 3, "share": 0.3},
    ]
    phrases = [entry["text"] for entry in summary["phrases"]]
    assert len([phrase for phrase in phrases if "plays a crucial" in phrase]) == 1


def test_a_corpus_without_responses_has_no_phrases():
    assert summarise_phrases(clean(["owl"], layers=[]).run) == {"responses": 0, "openings": [], "phrases": []}
    assert summarise_phrases(clean_responses(["?", "a"]).run) == {"responses": 2, "openings": [], "phrases": []}


@pytest.mark.parametrize(("share", "kept_count"), [(0.2, 5), (0.5, 20), (0.01, 1), (1, 30)])
def test_the_cap_holds_for_the_rows_that_remain_and_ignores_short_labels(share, kept_count):
    responses = [f"Great question! The answer has {n} parts." for n in range(30)] + ["Yes"] * 20
    scored = clean_responses(responses, max_opening_share=share).scored
    assert scored["verdict"][:] == ["keep"] * kept_count + ["drop"] * (30 - kept_count) + ["keep"] * 20
    assert set(scored["match_row"][kept_count:30]) <= {0}
