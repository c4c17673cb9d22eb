"""Leaks that are found by their tokens, without a model."""

import json
import random
import re

import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.leaks.references import load_references
from hf_dedup.leaks.scanner import Scanner
from hf_dedup.rows.sides import detect_layout, to_sides
from hf_dedup.settings import Settings

BAKER = "A baker fills 14 trays with 9 rolls each and sells all but 17 of the rolls before noon. How many did he sell?"
ORCHARD = "果园里有苹果树36棵，梨树比苹果树的3倍少12棵，果园里有梨树多少棵？"
FEED = {
    "question": "我国水泥工业的布局主要是",
    "choices": ["靠近水泥原料产地", "沿海港口城市", "适应建筑业布局", "集中于煤炭大省"],
    "answer": 0,
}
STEM = {
    "question": "Which of the following statements is true?",
    "choices": ["Every field is a ring", "Every ring is a field", "Every group is cyclic", "Every ideal is prime"],
    "answer": 0,
}
SUMS = [{"question": BAKER, "answer": "109"}, {"question": ORCHARD, "answer": "96"}]
PROSE = "The town library opened in 1911 above a hardware shop, and moved to Mill Street after a flood. "


def make_chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]}


def format_choices(question, choices):
    return "\n".join([question, *(f"{letter}. {choice}" for letter, choice in zip("ABCD", choices, strict=False))])


@pytest.mark.parametrize("item", [0, 1])
def test_an_item_is_found_in_any_position(find_dropped, item):
    text = SUMS[item]["question"]
    rows = [
        make_chat(f"Solve this: {text} Show your working.", "Sure."),
        make_chat(PROSE * 300 + text + PROSE * 300, "Noted."),
        make_chat("Hi", "Hello!", text, "Let me see."),
        make_chat("Invent a problem.", text),
        make_chat(re.sub(r"[.?，？]", "", text.upper()), "?"),
        make_chat(re.sub(r"\d+", lambda number: str(int(number[0]) + 5), text), "?"),
        make_chat("Ask the tool.", json.dumps({"name": "solve", "arguments": {"problem": text}})),
    ]
    assert find_dropped(rows, SUMS) == {(row, item) for row in range(len(rows))}


@pytest.mark.parametrize("field", ["source", "notes", "system", "rejected"])
def test_every_field_with_text_is_read_whatever_is_compared(find_dropped, field):
    row = {"prompt": "Say hello.", "chosen": "Hello.", "rejected": "No."} | {field: BAKER}
    assert find_dropped([row], SUMS, on="prompt") == {(0, 0)}


def test_an_item_with_other_names_and_numbers_is_at_least_reviewed(find_hits):
    item = "Raul had $24. Then he earned $13 from his paper round and spent $6 on a kite. How much does Raul have left?"
    row = "Ida had $9. Then she earned $30 from her paper round and spent $8 on a kite. How much does Ida have left?"
    assert len(find_hits([row], [{"question": item}])) == 1


def test_traditional_script_is_the_same_item(find_dropped):
    assert find_dropped(["果園裡有蘋果樹36棵，梨樹比蘋果樹的3倍少12棵，果園裡有梨樹多少棵？"], SUMS) == {(0, 1)}


@pytest.mark.parametrize("item", [FEED, STEM])
def test_choices_count_in_any_order_and_before_the_question(find_dropped, item):
    question, choices = item["question"], item["choices"]
    rows = [format_choices(question, choices[::-1]), f"Options: {'; '.join(choices)}\n{question}"]
    assert find_dropped(rows, [item]) == {(0, 0), (1, 0)}


def test_a_generic_stem_needs_its_own_choices(find_hits):
    rows = [
        STEM["question"],
        format_choices(STEM["question"], ["Bats lay eggs", "Whales breathe air", "Owls have teeth"]),
    ]
    assert find_hits(rows, [STEM]) == []


def test_a_preamble_that_items_share_is_no_evidence(find_dropped, find_hits):
    preamble = "Read the question carefully, think step by step, and finish with the answer on a line of its own. "
    questions = ["Which metal is liquid at room temperature?", "Which organ makes insulin?", "Who wrote Middlemarch?"]
    items = [{"question": preamble + question} for question in questions]
    assert find_hits([preamble + "Which river flows through Budapest?"], items) == []
    assert find_dropped([questions[0]], items) == {(0, 0)}


def test_another_problem_on_the_same_subject_is_kept(find_hits):
    rows = [
        "A baker needs 3 eggs for a cake and has 20. How many cakes can he bake?",
        "果园里的苹果熟了，工人们正在采摘。",
    ]
    assert find_hits(rows, SUMS) == []


def test_a_row_names_every_item_that_it_holds(find_dropped):
    assert find_dropped([f"{BAKER}\n\n{ORCHARD}"], SUMS) == {(0, 0), (0, 1)}


@pytest.mark.parametrize("before", ["", "Ünïcode 😀 ﬁrst，全角ＡＢＣ。 ", PROSE * 40])
def test_a_span_slices_the_original_string(find_hits, before):
    row = make_chat("你好", "Hello!", f"{before}{BAKER} Thanks a lot.", "109")
    (hit,) = find_hits([row], SUMS)
    assert hit["field"] == "messages[2].content"
    assert row["messages"][2]["content"][hit["start"] : hit["end"]] == BAKER.removesuffix("?")


def test_a_span_in_escaped_json_slices_the_escapes(find_hits):
    text = json.dumps({"note": "é\n😀", "problem": ORCHARD})
    (hit,) = find_hits([text], SUMS)
    assert json.loads('"' + text[hit["start"] : hit["end"]] + '"') == ORCHARD.removesuffix("？")


def test_the_summary_counts_and_lists_items(jsonl):
    items = [*SUMS, {"question": "Why?", "answer": "So."}]
    rows = [BAKER, f"Again: {BAKER}", BAKER.replace("14", "15").replace("17", "3").replace("9", "8"), PROSE]
    (summary,) = clean(rows, against={"exam": jsonl(items)}, layers=["exact"]).run.references
    expected = {"items": 3, "items_checked": 2, "too_short_ids": [2], "leaked_ids": [0], "rows_dropped": 3}
    assert summary.items() >= (expected | {"items_too_short": 1, "items_leaked": 1, "tulu3_items": 1}).items()


def test_a_score_depends_on_no_other_row(find_hits):
    row = f"Quiz: {BAKER.replace('14', '41')}"
    (alone,) = find_hits([row], SUMS)
    *_, hit_in_corpus = find_hits([*(f"{number} {PROSE * 30}" for number in range(2000)), ORCHARD, row], SUMS)
    assert hit_in_corpus == alone | {"row": 2001}


def test_thresholds_move_a_hit_between_the_verdicts(find_hits):
    (hit,) = find_hits([BAKER], SUMS, leak_threshold=1)
    assert hit["verdict"] == "review"
    assert find_hits([BAKER], SUMS, leak_threshold=1, leak_review_threshold=1) == []


def test_a_verbatim_copy_of_common_words_is_a_leak_in_a_dense_reference(find_hits):
    subjects = ["top-up", "transfer", "card", "cash", "daily", "monthly", "spending", "account"]
    items = [
        {"text": f"What are the {subject} {noun}?"} for subject in subjects for noun in ("limits", "fees", "rules")
    ]
    hits = find_hits([item["text"] for item in items], items)
    assert [(hit["row"], hit["leak_row"], hit["verdict"]) for hit in hits] == [(row, row, "drop") for row in range(24)]


def test_a_short_question_inside_a_longer_one_is_no_copy(find_dropped):
    assert find_dropped(["What are the card limits of a brass loom?"], [{"text": "What are the card limits?"}]) == set()


@pytest.mark.parametrize("layout", ["turns", "messages"])
def test_every_turn_of_an_item_is_checked(find_dropped, layout):
    turns = [BAKER, "Rewrite your solution as a sonnet about sourdough.", ORCHARD]
    item = {"turns": turns} if layout == "turns" else make_chat(turns[0], "109", turns[1], "No.", turns[2], "96")
    assert find_dropped(turns, [item]) == {(0, 0), (1, 0), (2, 0)}


def test_a_stock_follow_up_is_no_leak(find_hits):
    assert find_hits(["Can you tell me more?"], [{"turns": [BAKER, "Can you tell me more?"]}]) == []


@pytest.mark.parametrize("field", ["updated_sql", "modified", "id"])
def test_a_field_is_scanned_whatever_its_name(find_dropped, field):
    assert find_dropped([{"text": "Name a river in Peru.", field: BAKER}], SUMS) == {(0, 0)}


def test_other_numbers_leak_a_story_but_not_a_generic_exercise(find_hits):
    items = [{"question": BAKER}, {"question": "What is the remainder when 5^30 is divided by 7?"}]
    rows = [BAKER.replace("14", "23"), "What is the remainder when 5^207 is divided by 7?", items[1]["question"]]
    drops = [(hit["row"], hit["leak_kind"]) for hit in find_hits(rows, items) if hit["verdict"] == "drop"]
    assert drops == [(0, "renumbered"), (2, "verbatim")]


def test_a_long_instruction_with_another_symbolic_formula_is_no_leak(find_hits):
    instruction = "请用自然推理系统证明下面的推理，写出每一步所依据的规则。"
    instruction += "如果推理不成立，请给出使前提为真而结论为假的一组赋值。\n"
    items = [
        {"question": instruction + formula} for formula in ("~A ⊃ B\nA / ∴ ~B", "(C · D) ⊃ H\n~H / ∴ C ⊃ D")
    ] + SUMS
    rows = [instruction + "R ≡ (S ∨ T)\n~U ∨ T\nU / ∴ S ∧ R", items[0]["question"]]
    assert {(hit["row"], hit["leak_row"]) for hit in find_hits(rows, items)} == {(1, 0)}


def test_an_instruction_that_two_items_share_is_no_leak(find_dropped):
    instruction = "请把下面的命题公式化为合取范式，写出每一步所用的等值式，并说明该公式是否为重言式。\n"
    items = [{"question": instruction + formula} for formula in ("~P ⊃ Q", "(E ∧ F) ⊃ G")] + SUMS
    assert find_dropped([instruction + "K ≡ (L ∨ N)", items[1]["question"]], items) == {(1, 1)}


def test_one_template_in_rows_and_items_gives_a_bounded_number_of_pairs():
    def fill_template(count, seed):
        rng = random.Random(seed)
        template = "A ferry makes {} crossings a day and carries {} cars on each. How many cars does Name{} count?"
        return pa.table({"text": [template.format(*rng.choices(range(30), k=3)) for _ in range(count)]})

    settings, rows = Settings(layers=("exact",)), fill_template(500, 1)
    scanner = Scanner(load_references({"exam": fill_template(3000, 2)}, settings), settings)
    batches = scanner.score_pairs(rows, to_sides(rows, detect_layout(rows.schema)))
    assert 0 < sum(pairs.size for _, parts in batches for pairs in parts) <= 10 * len(rows)
