import random
from itertools import product

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from hf_dedup import DedupError, clean, repeated_passages

WORDS = ["".join(letters) for letters in product("bdfgk", "aeiou", "lmprt", "aeiou", "vz")]


def make_paragraph(seed, word_count=50):
    return " ".join(random.Random(seed).sample(WORDS, word_count)).capitalize() + "."


BODY = make_paragraph("body")


def clean_passages(rows, **options):
    return clean(rows, passages=True, layers=["exact"], **options)


def test_offsets_slice_a_shared_middle_section_out_of_both_originals():
    middle = "".join(map(chr, range(0x5C71, 0x5C71 + 60)))
    first, second = f"😀 Café。{middle}。甲", f"Other start: {middle[:30]}，\n{middle[30:]}! 乙"
    (passage,) = repeated_passages([first, BODY, second]).to_pylist()
    assert (passage["source_row"], passage["match_row"], passage["tokens"]) == (2, 0, 60)
    assert (passage["match_start"], passage["match_end"], passage["start"], passage["end"]) == (7, 67, 13, 75)
    assert passage["text"] == second[13:75]


def test_a_passage_needs_min_tokens():
    rows = [f"{make_paragraph(side)} {make_paragraph('shared', 39)} {make_paragraph(side * 2)}" for side in "ab"]
    assert len(repeated_passages(rows)) == 0
    assert repeated_passages(rows, min_tokens=39)["tokens"].to_pylist() == [39]
    with pytest.raises(DedupError, match="min_tokens"):
        repeated_passages(rows, min_tokens=1)


@hypothesis_settings(max_examples=40)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 60), st.integers(1, 25)), min_size=1, max_size=3), min_size=2, max_size=4
    )
)
def test_the_words_found_are_those_in_any_window_that_an_earlier_row_has(slices):
    rows = [[word for start, length in row for word in WORDS[start : start + length]] for row in slices]
    expected, seen = set(), set()
    for row_index, words in enumerate(rows):
        windows = [tuple(words[offset : offset + 8]) for offset in range(len(words) - 7)]
        expected |= {
            (row_index, offset + n) for offset, window in enumerate(windows) if window in seen for n in range(8)
        }
        seen |= set(windows)
    texts, covered = [" ".join(words) for words in rows], set()
    for passage in repeated_passages(texts, min_tokens=8).to_pylist():
        assert passage["text"] == texts[passage["match_row"]][passage["match_start"] : passage["match_end"]]
        covered |= {(passage["source_row"], offset // 6) for offset in range(passage["start"], passage["end"])}
    assert covered == expected


def test_a_footer_on_every_row_gives_one_passage_a_row():
    passages = repeated_passages([f"Number {n}. {BODY}" for n in range(2000)])
    assert passages["match_row"].to_pylist() == [0] * 1999


def test_a_chat_names_the_turn_and_a_shared_system_prompt_is_ignored():
    def make_chat(question, answer):
        turns = {"system": make_paragraph("system"), "user": question, "assistant": answer}
        return {"messages": [{"role": role, "content": content} for role, content in turns.items()]}

    (passage,) = repeated_passages(
        [make_chat("Why?", BODY), make_chat(f"Shorten: {BODY}", "No."), make_chat("Hi", "Hello")]
    ).to_pylist()
    assert (passage["field"], passage["match_field"]) == ("messages[1].content", "messages[2].content")


def test_longest_keeps_the_copy_with_a_header_and_footer_and_first_keeps_both():
    rows = [BODY, f"Daily News.\n{BODY}\nAll rights reserved.", BODY]
    assert clean_passages(rows).scored["verdict"][:] == ["keep", "review", "drop"]
    scored = clean_passages(rows, keep="longest").scored
    assert scored["verdict"][:] == ["drop", "keep", "drop"]
    assert scored["match_row"][:] == [1, None, 1]


@pytest.mark.parametrize(
    "rows",
    [
        [f"{make_paragraph(1)} {BODY}", f"{BODY} {make_paragraph(2, 60)}"],
        [BODY, f"It is false that {BODY.lower()}"],
        [{"prompt": BODY, "response": "Yes."}, {"prompt": f"Translate this. {BODY}", "response": "Yes."}],
        [{"text": BODY, "label": 0}, {"text": f"Daily News. {BODY}", "label": 1}],
    ],
    ids=["own text", "inside a sentence", "another task", "another label"],
)
def test_a_row_that_is_not_fully_contained_is_kept(rows):
    assert clean_passages(rows, keep="longest").scored["verdict"][:] == ["review", "keep"]


def test_a_later_batch_of_an_index_is_searched_within_itself(tmp_path):
    clean_passages([BODY], index=tmp_path / "index", batch="one")
    second = clean_passages(
        [BODY, make_paragraph(1), f"Top. {make_paragraph(1)}"], index=tmp_path / "index", batch="two"
    )
    assert second.scored["reason"][:] == ["exact", None, "near"]
    assert second.scored["match_row"][2] == 1


def test_nested_documents_all_match_the_kept_document():
    rows = [BODY, f"Top. {BODY}", f"Very top. Top. {BODY} End."]
    assert clean_passages(rows, keep="longest").scored["match_row"][:] == [2, 2, None]
