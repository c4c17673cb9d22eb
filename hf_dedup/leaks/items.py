"""Split the rows of a reference into items: a question, and the evidence that a row asks that very question."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.io.values import is_list_type, to_values
from hf_dedup.leaks.terms import Terms
from hf_dedup.rows.layouts import Layout, has_kind, normalise_name
from hf_dedup.rows.question_guessing import guess_question_fields
from hf_dedup.rows.sides import TURN_SEPARATOR, detect_layout, to_sides
from hf_dedup.typing import BoolArray

FIRST_CHOICE = re.compile(r"(?<![A-Za-z0-9])[(（]?A[.．、:：)）].*?(?<![A-Za-z0-9])[(（]?B[.．、:：)）]", re.DOTALL)
CHOICE_LABEL = re.compile(r"(?<![A-Za-z0-9])[(（]?[A-J][.．、:：)）]")
SENTENCE_END = re.compile(r"(?<=[.?!:]\s)|(?<=[。？！：\n\x1e])")
# The first line of a function or class. The pattern is valid in both Python's re and Arrow's RE2.
DEFINITION = (
    r"(?m)(?:^|\x1e)[ \t]*(?:(?:def|function|func|fn|pub|public|private|static|int|void|bool)[ \t][^\n(]+\("
    r"[^\n]*[:{,()][ \t\r]*(?:$|#|//|return\b)"
    r"|class \w[^\n]*[:{][ \t\r]*$|(?:const|let) \w+ = [^\n]*=>)"
)
DOCSTRING = re.compile(r"""("{3}|'{3})(.*?)\1""", re.DOTALL)
EXAMPLES = re.compile(r">>>|^\s*(for )?examples?\b|^\s*\w+\(", re.IGNORECASE | re.MULTILINE)

# Ordinary text contains a shorter or lighter question by chance. Five tokens suffice whatever their weight, except in
# a later turn: "Can you give me an example?" follows any first turn.
MIN_TOKENS, MIN_WEIGHT, SUFFICIENT_TOKENS, MIN_FOLLOW_UP_WEIGHT = 3, 1.0, 5, 1.5
MIN_SHARING_ITEMS = 3  # a sentence of this many items is boilerplate
MIN_BOILERPLATE_BYTES, MIN_OWN_BYTES, LONG_TEXT_BYTES = 40, 12, 200


class Item(NamedTuple):
    """One row of a reference. A part that the row lacks is empty."""

    text: str  # the whole prompt
    question: str  # its first turn, without its choices and without instructions that other items share
    choices: str = ""  # separated by TURN_SEPARATOR
    passage: str = ""
    answer: str = ""
    solution: str = ""  # the source code that solves a coding item
    media: str = ""  # the hash of its images or audio
    other_questions: tuple[str, ...] = ()  # its later turns, or the description in a coding item's docstring


class Question(NamedTuple):
    """A text that is searched for in rows. An item has one or more."""

    item: int
    text: str
    context: str = ""  # the choices, or else the passage
    answer: str = ""
    is_follow_up: bool = False


def extract_items(table: pa.Table) -> list[Item]:
    """Return one item for each row of `table`, which may have any layout."""
    layout = detect_layout(table.schema)
    context_paths = [path for path in layout.fields.get("context", ()) if "system" not in normalise_name(path)]
    code_paths = [] if layout.fields.get("response") else _find_code_fields(table, context_paths)
    passage_paths = [path for path in context_paths if has_kind(path, "passage") and path not in code_paths]
    sides = to_sides(table, Layout(layout.name, layout.fields | {"context": tuple(passage_paths)})).to_pydict()
    answers = _read_fields(table, code_paths[:1]) if code_paths else sides["response"]
    prompts = [next(filter(None, row), "") for row in zip(sides["prompt"], sides["context"], answers, strict=True)]
    if user_turns := _read_turn_lists(table, layout):
        prompts, answers = user_turns, [""] * len(table)

    asked = _select_question_fields(table, layout, prompts)
    turns = [[text] if layout.name == "other" else text.split(TURN_SEPARATOR) for text in asked]
    stems, choices = zip(*(_split_choices(first) for first, *_ in turns), strict=True)
    items = []
    for row, (question, shared_passage) in enumerate(_remove_boilerplate(stems)):
        answer = answers[row].split(TURN_SEPARATOR)[0] if len(turns[row]) > 1 else answers[row]
        descriptions, solution = [], answer if re.search(DEFINITION, answer) else ""
        if re.search(DEFINITION, turns[row][0]) and (solution or answer.startswith((" ", "\t"))):
            descriptions, solution = _extract_description(question), solution or f"{turns[row][0]}\n{answer}"
        passage = sides["context"][row] or shared_passage
        text, other_questions = prompts[row].replace(TURN_SEPARATOR, "\n"), (*turns[row][1:], *descriptions)
        items.append(
            Item(text, question, choices[row], passage, answer, solution, sides["media"][row], other_questions)
        )
    return items


def list_questions(items: Sequence[Item]) -> list[Question]:
    """Return the questions of all `items`, in order."""
    questions = []
    for index, item in enumerate(items):
        questions.append(
            Question(index, item.question, item.choices or item.passage, "" if item.solution else item.answer)
        )
        questions += [Question(index, text, is_follow_up=True) for text in item.other_questions]
    return questions


def get_checkable_questions(questions: Sequence[Question]) -> BoolArray:
    """Return whether each question is specific enough that finding it in a row means anything."""
    terms = Terms([f"{question.text} {question.context[:LONG_TEXT_BYTES]}" for question in questions])
    answers = Terms([question.answer[:LONG_TEXT_BYTES] for question in questions])
    weights = terms.sum_by_text(terms.weights) + np.minimum(answers.sum_by_text(answers.weights), MIN_WEIGHT / 2)
    is_specific = (weights >= MIN_WEIGHT) | (terms.lengths >= SUFFICIENT_TOKENS)
    is_follow_up = [question.is_follow_up for question in questions]
    return (terms.lengths >= MIN_TOKENS) & np.where(is_follow_up, weights >= MIN_FOLLOW_UP_WEIGHT, is_specific)


def get_checkable_mask(items: Sequence[Item]) -> BoolArray:
    """Return whether each item has a checkable question."""
    questions = list_questions(items)
    item_ids = np.array([question.item for question in questions], np.int64)
    return np.bincount(item_ids, get_checkable_questions(questions), len(items)) > 0


def _read_fields(table: pa.Table, paths: Sequence[str]) -> list[str]:
    texts: list[str] = to_sides(table, Layout("", {"prompt": tuple(paths)}))["prompt"].to_pylist()
    return texts


def _find_code_fields(table: pa.Table, paths: Sequence[str]) -> list[str]:
    """Return the `paths` whose values mostly define a function or class, other than tests."""
    return [
        path
        for path in paths
        if "test" not in normalise_name(path)
        and 2 * sum(bool(re.search(DEFINITION, text)) for text in _read_fields(table, [path])) > len(table)
    ]


def _read_turn_lists(table: pa.Table, layout: Layout) -> list[str]:
    """Join the turns of a column that lists them as plain strings. In MT-Bench, all of them are the user's."""
    for path in layout.fields.get("prompt", ()):
        if path in table.column_names and has_kind(path, "chat") and is_list_type(table[path].type):
            values = [turns or [] for turns in to_values(table[path].combine_chunks())]
            if all(isinstance(turn, str) for turns in values for turn in turns):
                return list(map(TURN_SEPARATOR.join, values))
    return []


def _select_question_fields(table: pa.Table, layout: Layout, prompts: list[str]) -> list[str]:
    """Narrow the `prompts` of an unknown layout to the fields that ask the question."""
    if not (paths := guess_question_fields(table, layout)):
        return prompts
    questions = _read_fields(table, paths)
    counts = Counter(questions)
    # A short or repeated question refers to the other fields, so they stay.
    return [
        question if counts[question] < MIN_SHARING_ITEMS and len(question.encode()) >= MIN_BOILERPLATE_BYTES else prompt
        for question, prompt in zip(questions, prompts, strict=True)
    ]


def _extract_description(code: str) -> list[str]:
    """Return the prose of the last docstring in `code`, if it has any."""
    descriptions = [EXAMPLES.split(text)[0] for _, text in DOCSTRING.findall(code)[-1:]]
    return [" ".join(text.split()) for text in descriptions if text.strip()]


def _split_choices(prompt: str) -> tuple[str, str]:
    start = prompt.rfind("\nA. ")
    if start < 0 or "\nB. " not in prompt[start:]:
        match = FIRST_CHOICE.search(prompt, max(0, len(prompt) - 1000))
        # "From town A. ... to town B." is prose: inline choices follow the end of a question.
        if not match or not re.search(r"[?？:：)）_\n]\s*$", prompt[: match.start()][-8:]):
            return prompt, ""
        start = match.start()
    return prompt[:start], TURN_SEPARATOR.join(filter(None, map(str.strip, CHOICE_LABEL.split(prompt[start:]))))


def _remove_boilerplate(questions: Sequence[str]) -> list[tuple[str, str]]:
    """Cut the sentences that several questions share. Return (own text, shared passage) for each question."""
    sentences = {question: SENTENCE_END.split(question) for question in questions}
    counts = Counter(sentence for split in sentences.values() for sentence in set(map(str.strip, split)))
    min_count = min(MIN_SHARING_ITEMS, max(2, len(sentences)))

    def is_shared(sentence: str) -> bool:
        return counts[sentence.strip()] >= min_count or not sentence.strip()

    def split_question(question: str) -> tuple[str, str]:
        runs = [(shared, "".join(run)) for shared, run in groupby(sentences[question], is_shared)]
        segments = [""]
        for index, (shared, text) in enumerate(runs):
            # A shared sentence between own ones is part of a template, unless it is long, like an input format.
            min_bytes = MIN_BOILERPLATE_BYTES if index in (0, len(runs) - 1) else LONG_TEXT_BYTES
            if shared and len(text.encode()) >= min_bytes:
                segments.append("")
            else:
                segments[-1] += text
        own_text = max(segments, key=len).strip()
        if len(own_text.encode()) < MIN_OWN_BYTES or all(shared for shared, _ in runs):
            return question.strip(), ""
        # A long opening that few items share is the passage that they ask about.
        is_long_opening = runs[0][0] and len(runs[0][1].encode()) >= LONG_TEXT_BYTES
        is_passage = is_long_opening and 2 * counts[SENTENCE_END.split(runs[0][1].strip())[0].strip()] <= len(sentences)
        return own_text, runs[0][1] if is_passage else ""

    return list(map(split_question, questions))
