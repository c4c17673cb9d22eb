"""Find pairs of rows in which formatting, a typo or a filler is content, because of the task that they contain."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.scoring.changes import CHANGE_CODES, Difference
from hf_dedup.scoring.sides import SideComparison, match_pattern
from hf_dedup.text.arrays import get_byte_lengths, slice_bytes
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.languages import get_pattern
from hf_dedup.text.tokens import normalise_texts
from hf_dedup.typing import BoolArray

OPENING_QUOTE = "[\"'“‘「]"
SHORT_QUOTATION = r"""(["“‘「]|\B')(?:[ !#-&(-~]{1,20}|[^"“”‘’「」'\n]{1,2})(["”’」]|'\B)"""
# What a greeting or closing changes in the text next to it: the case of the first word, and the last punctuation.
BODY_EDGES = r"^[A-Za-z]+ |[\s.,!?。，！？]+$"
MAX_CHOICE_BYTES = 200
# Whitespace that no prompt can ask for: trailing, repeated within a line, blank lines, and around a tag.
INVISIBLE_WHITESPACE = ((r"\s*\n", "\n"), (r"(\S)[ \t]+", r"\1 "), (r"\s*(</?\w+>)\s*", r"\1"), (r"^\s+|\s+$", ""))


def find_format_tasks(a: TokenizedBatch, b: TokenizedBatch, is_copy: BoolArray, has_typo: BoolArray) -> BoolArray:
    """Return the pairs among `is_copy` whose task is about the spelling or formatting in which they differ."""
    differs = {side: is_copy & pc.not_equal(a.texts[side], b.texts[side]).to_numpy(False) for side in a.content_sides}
    is_sensitive = np.zeros(a.row_count, bool)
    for side, mask in differs.items():
        is_sensitive |= _differ_only_in_quotations(a.texts[side], b.texts[side], mask)
    if "prompt" in differs:
        is_other_answer = differs.get("response", np.zeros(a.row_count, bool)) & ~differs["prompt"]
        is_sensitive |= match_pattern(
            a.texts["prompt"], is_copy & has_typo | is_other_answer, get_pattern("format_task")
        )
        if "response" in differs:
            is_sensitive |= _answer_with_listed_choices(a, b, is_other_answer)
    if {"response", "rejected"} <= differs.keys():  # a preference between two formats of one answer
        is_sensitive |= differs["response"] & (a.digests["response"] == a.digests["rejected"]).all(axis=1)
    return is_sensitive


def find_reformatted_answers(a: TokenizedBatch, b: TokenizedBatch, is_copy: BoolArray) -> BoolArray:
    """Return the pairs among `is_copy` that answer one prompt with the same tokens in other case, signs or layout.

    Such answers may follow or break a format that the prompt requests. A copy that was reformatted as a whole has a
    changed prompt too.
    """
    is_reformatted = np.zeros(a.row_count, bool)
    if "prompt" not in a.texts:
        return is_reformatted
    has_prompt = get_byte_lengths(a.texts["prompt"]) > 0
    is_same_prompt = is_copy & has_prompt & pc.equal(a.texts["prompt"], b.texts["prompt"]).to_numpy(False)
    for side in a.texts.keys() & {"response", "rejected"}:
        differs = is_same_prompt & pc.not_equal(a.texts[side], b.texts[side]).to_numpy(False)
        pairs = np.flatnonzero(differs & (a.digests[side] == b.digests[side]).all(axis=1))
        if len(pairs):
            for keys_a, keys_b in zip(
                *(_extract_formatting(batch.texts[side].take(pairs)) for batch in (a, b)), strict=True
            ):
                is_reformatted[pairs] |= pc.not_equal(keys_a, keys_b).to_numpy(False)
    return is_reformatted


def find_code_changes(
    a: TokenizedBatch, b: TokenizedBatch, comparisons: Mapping[str, SideComparison], is_copy: BoolArray
) -> BoolArray:
    """Return the pairs whose code lines or corrections differ, other than by a greeting or closing on such a line."""
    differs: BoolArray = a.format_hashes != b.format_hashes
    has_affix = {side: (each.changes > 0) & each.has_any("body_end_a") for side, each in comparisons.items()}
    if not has_affix or not (mask := differs & is_copy & np.logical_or.reduce(list(has_affix.values()))).any():
        return differs
    hashes = []
    for batch, which in ((a, "a"), (b, "b")):
        texts = {side: column.filter(mask) for side, column in batch.texts.items()}
        for side, comparison in comparisons.items():
            bounds = (comparison.counts[f"body_{bound}_{which}"][mask] for bound in ("start", "end"))
            bodies = pc.replace_substring_regex(slice_bytes(texts[side], *bounds), BODY_EDGES, "")
            texts[side] = pc.if_else(has_affix[side][mask], bodies, texts[side])
        hashes.append(TokenizedBatch(pa.table(texts)).format_hashes)
    differs[mask] = hashes[0] != hashes[1]
    return differs


def find_verbatim_tasks(a: TokenizedBatch, b: TokenizedBatch, comparisons: Mapping[str, SideComparison]) -> BoolArray:
    """Return the pairs that differ in a minor word of a text that is to be translated or checked."""
    if "prompt" not in comparisons:
        return np.zeros(a.row_count, bool)
    is_minor = np.logical_and.reduce([side.difference <= Difference.wording for side in comparisons.values()])
    is_inside = [side.has_any("inner_edits") | (side.changes > CHANGE_CODES["filler"]) for side in comparisons.values()]
    is_verbatim = match_pattern(
        a.texts["prompt"], is_minor & np.logical_or.reduce(is_inside), get_pattern("verbatim_task")
    )
    if "response" in comparisons:  # a bare translation pair: both sides changed, and they are in different scripts
        is_translation = is_minor & (comparisons["prompt"].changes > 0) & (comparisons["response"].changes > 0)
        for batch in (a, b):
            has_han = [match_pattern(batch.texts[side], is_translation, r"\p{Han}") for side in ("prompt", "response")]
            is_translation &= has_han[0] != has_han[1]
        is_verbatim |= is_translation
    return is_verbatim


def _extract_formatting(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the texts with only their visible layout and signs left unfolded, and their ASCII letters in case."""
    folded = normalise_texts(texts)
    for pattern, replacement in INVISIBLE_WHITESPACE:
        folded = pc.replace_substring_regex(folded, pattern, replacement)
    return folded, pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), "[^A-Za-z]+", "")


def _differ_only_in_quotations(a: pa.Array, b: pa.Array, mask: BoolArray) -> BoolArray:
    """Return the pairs in `mask` that are equal outside short quotations: Reverse 'Owl', and Reverse 'owl'."""
    is_quoted = match_pattern(a, mask, OPENING_QUOTE)
    if is_quoted.any():
        unquoted = [pc.replace_substring_regex(texts.filter(is_quoted), SHORT_QUOTATION, r"\1\2") for texts in (a, b)]
        is_quoted[is_quoted] = pc.equal(*unquoted).to_numpy(False)
    return is_quoted


def _answer_with_listed_choices(a: TokenizedBatch, b: TokenizedBatch, mask: BoolArray) -> BoolArray:
    """Return the pairs in `mask` whose two responses are both choices in their shared prompt."""
    is_choice: BoolArray = mask & (get_byte_lengths(a.texts["response"]) <= MAX_CHOICE_BYTES)
    columns = [
        texts.filter(is_choice).to_pylist() for texts in (a.texts["prompt"], a.texts["response"], b.texts["response"])
    ]
    is_choice[is_choice] = [
        all(f" {answer}\n" in f"{prompt}\n" for answer in answers) for prompt, *answers in zip(*columns, strict=True)
    ]
    return is_choice
