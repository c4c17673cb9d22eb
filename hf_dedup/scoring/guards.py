"""Classify the change between two whole rows, from their compared sides and the guards that span several sides."""

from collections.abc import Mapping

import numpy as np

from hf_dedup.scoring.changes import (
    CHANGE_CODES,
    DIFFERENCE_BY_CODE,
    ChangeCodes,
    Difference,
    select_most_severe_changes,
)
from hf_dedup.scoring.format_sensitivity import (
    find_code_changes,
    find_format_tasks,
    find_reformatted_answers,
    find_verbatim_tasks,
)
from hf_dedup.scoring.sides import SideComparison, compare_side
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.spelling import find_significant_respellings
from hf_dedup.typing import BoolArray


def classify_changes(a: TokenizedBatch, b: TokenizedBatch, comparisons: Mapping[str, SideComparison]) -> ChangeCodes:
    """Return the most severe kind of change between row i of `a` and row i of `b`."""

    def differs(side: str, side_of_b: str | None = None) -> BoolArray:
        if not {side, side_of_b or side} <= a.texts.keys():
            return np.full(a.row_count, side_of_b is not None)
        is_unequal: BoolArray = (a.digests[side] != b.digests[side_of_b or side]).any(axis=1)
        return is_unequal

    changes = np.maximum.reduce([np.zeros(a.row_count, np.int8), *(side.changes for side in comparisons.values())])
    difference = DIFFERENCE_BY_CODE[changes]
    is_copy = difference <= Difference.trivial
    has_typo = np.logical_or.reduce(
        [np.zeros(a.row_count, bool), *(side.has_any("typos") for side in comparisons.values())]
    )
    form_guards = {
        "verbatim_task": find_verbatim_tasks(a, b, comparisons),
        "format_task": find_format_tasks(a, b, is_copy, has_typo),
        "answer_format": find_reformatted_answers(a, b, is_copy),
        "spelling": find_significant_respellings(a, b, np.flatnonzero(difference <= Difference.wording)),
        "code": find_code_changes(a, b, comparisons, is_copy),
    }
    changes = select_most_severe_changes(form_guards, changes)

    is_copy = DIFFERENCE_BY_CODE[changes] <= Difference.trivial
    is_swapped = differs("response") & ~differs("response", "rejected") & ~differs("rejected", "response")
    if "prompt" in comparisons:
        is_swapped &= comparisons["prompt"].difference <= Difference.trivial
    is_other_example = differs("media") | (differs("label") & ~is_copy & ~is_swapped)
    if "context" in a.texts:
        context = compare_side(a, b, "context")
        is_other_example |= context.difference > Difference.trivial
        changes = np.maximum(changes, np.minimum(context.changes, CHANGE_CODES["filler"]))
    return select_most_severe_changes({"conflict": is_swapped | differs("label"), "example": is_other_example}, changes)
