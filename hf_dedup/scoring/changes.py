"""The kinds of change between two rows, and the severity of each. A kind that can block a drop is called a guard."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from hf_dedup.typing import BoolArray

type ChangeCodes = NDArray[np.int8]  # indices into CHANGES


class Difference(IntEnum):
    """The severity of a change. The values are stored in `pairs.parquet`."""

    none = 0
    trivial = 1
    wording = 2
    words = 3
    facts = 4
    form = 5
    conflict = 6
    example = 7


# The most severe difference that each value of the `guards` option allows in a dropped pair.
MAX_DROPPABLE_DIFFERENCE = {"words": Difference.wording, "facts": Difference.words, "none": Difference.form}

# In ascending order of severity; a pair is described by its last kind. Each text completes "The rows differ in".
CHANGES = {
    "formatting": (Difference.none, "case, spacing, punctuation or script"),
    "filler": (Difference.trivial, "a filler, a listed greeting or closing, an added emoji or a typo"),
    "courtesy": (Difference.trivial, "a phrase that the pair scorer classifies as a greeting or closing"),
    "wording": (Difference.wording, "articles, word order, inflections or listed synonyms"),
    "synonym": (Difference.wording, "common words or a word order that the pair scorer classifies as equivalent"),
    "content_word": (Difference.words, "a content word"),
    "function_word": (Difference.words, "a question word, a pronoun, a preposition or the grammatical number"),
    "word_order": (Difference.words, "a word order that may change the meaning"),
    "length": (Difference.facts, "more content than the score was fitted on"),
    "role": (Difference.facts, "who does what to whom"),
    "rare_word": (Difference.facts, "a rare word"),
    "name": (Difference.facts, "a name"),
    "symbol": (Difference.facts, "an operator, a symbol or an emoji"),
    "negation": (Difference.facts, "a negation"),
    "number": (Difference.facts, "a number"),
    "verbatim_task": (Difference.form, "the exact words of a text that the task translates, corrects or discusses"),
    "format_task": (Difference.form, "spelling or formatting that the task is about"),
    "answer_format": (Difference.form, "the formatting of two answers to one prompt"),
    "spelling": (Difference.form, "a capital or a sign that changes the meaning"),
    "code": (Difference.form, "their code, or the formatting of a text that the response corrects"),
    "conflict": (Difference.conflict, "the label of the same text, or the preferred answer"),
    "example": (Difference.example, "their context or media, or both their text and their label"),
}
CHANGE_CODES = {name: np.int8(code) for code, name in enumerate(CHANGES)}
DIFFERENCE_BY_CODE = np.array([difference for difference, _ in CHANGES.values()], np.int8)


def select_most_severe_changes(masks: Mapping[str, BoolArray], initial: ChangeCodes) -> ChangeCodes:
    """Return, for each pair, the most severe of `initial` and the kinds of change whose mask is true."""
    codes: ChangeCodes = np.maximum.reduce([initial, *(mask * CHANGE_CODES[name] for name, mask in masks.items())])
    return codes
