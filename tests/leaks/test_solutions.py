"""Solutions of coding items, without their questions and without a model."""

import re

import pytest

SOLUTION = """def longest_calm_spell(readings, limit):
    best = run = 0
    for reading in readings:
        if reading < limit:
            run += 1
        else:
            run = 0
        best = max(best, run)
    return best
"""
TASK = "Write a function to find the longest run of readings below a limit."
ONE_LINER = {"text": "Write a function to add two numbers.", "code": "def add(a, b):\n    return a + b"}
ITEMS = [ONE_LINER, {"text": TASK, "code": SOLUTION}]
NEW_NAMES = {"longest_calm_spell": "f", "readings": "xs", "reading": "x", "limit": "cap", "best": "top", "run": "n"}
LEAKS = {
    "copied": SOLUTION,
    "renamed": re.sub(r"\w+", lambda word: NEW_NAMES.get(word[0], word[0]), SOLUTION),
    "commented": SOLUTION.replace(":\n", ":  # the next step of it\n"),
    "ported": """public static int longestCalmSpell(int[] readings, int limit) {
    int best = 0, run = 0;
    for (int reading : readings) {
        if (reading < limit) { run += 1; } else { run = 0; }
        best = Math.max(best, run);
    }
    return best;
}""",
}


@pytest.mark.parametrize("variant", LEAKS)
def test_a_solution_without_its_question_is_a_leak(find_hits, variant):
    response = f"Here's one way:\n```\n{LEAKS[variant]}\n```\nThat's all."
    (hit,) = find_hits([{"instruction": "Show me some code.", "output": response}], ITEMS)
    assert (hit["leak_row"], hit["verdict"], hit["leak_kind"], hit["field"]) == (1, "drop", "solution", "output")
    assert "best" in response[hit["start"] : hit["end"]] or variant == "renamed"


def test_a_body_is_completed_by_the_signature_in_its_prompt(find_dropped):
    signature, body = SOLUTION.split("\n", 1)
    item = {"prompt": f'{signature}\n    """{TASK}"""\n', "canonical_solution": body}
    assert find_dropped([LEAKS["renamed"]], [item]) == {(0, 0)}


def test_a_one_liner_and_other_code_are_no_leaks(find_hits):
    other = (
        "def count_low(readings, limit):\n    total = 0\n    while readings:\n        total += readings.pop() < limit"
    )
    assert find_hits([ONE_LINER["code"], f"{other}\n    return total"], ITEMS) == []
