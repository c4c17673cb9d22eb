"""Guess the question of a row with an unknown layout, where any text field could be an answer, a note or a tag."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.rows import cells
from hf_dedup.rows.layouts import Layout, has_kind, normalise_name
from hf_dedup.rows.sides import TURN_SEPARATOR, to_sides
from hf_dedup.text.arrays import as_array

SENTENCE_PATTERN = r"(\S+\s+){2}\S|\p{Han}{6}|\pL{2}[.?!。？！]\s*$"  # anything shorter is a tag
MAX_FIELD_COUNT = 6  # in a wider row, no single field represents the row


class QuestionGuess(NamedTuple):
    key: str  # identifies the same guess in another partition of the part
    questions: pa.Array  # "" for a row that has none in these fields
    is_uncertain: bool  # the guess omits a sentence that may be part of the question


def get_candidate_fields(layout: Layout) -> tuple[str, ...]:
    """Return the text fields of an unknown layout without the annotations, or nothing for a known layout."""
    paths = layout.fields.get("prompt", ()) if layout.name == "other" else ()
    return tuple(path for path in paths if not has_kind(path, "aside")) or paths


def guess_question_fields(table: pa.Table, layout: Layout) -> tuple[str, ...]:
    """Return the fields of an unknown layout that are named like a question or mostly ask one; else all but answers."""
    paths = get_candidate_fields(layout)
    paths = tuple(path for path in paths if not has_kind(path, "response")) or paths
    by_name = [path for path in paths if any(has_kind(word, "prompt") for word in normalise_name(path).split("_"))]
    by_value = [path for path in paths if 2 * cells.match_pattern(_read_texts(table, path), "[?？]").sum() > len(table)]
    return tuple(path for path in paths if path in (by_name or by_value or paths) or has_kind(path, "passage"))


def guess_questions(
    table: pa.Table, layout: Layout, other_fields: Iterable[tuple[str, ...]]
) -> Iterator[QuestionGuess]:
    """Yield each plausible reading of the rows. `other_fields` has the candidate fields of each compared part."""
    if len(layout.fields.get("prompt", ())) < 2 or not (candidates := get_candidate_fields(layout)):
        return
    texts = {path: _read_texts(table, path) for path in candidates}
    is_sentence = {path: pc.match_substring_regex(text, SENTENCE_PATTERN) for path, text in texts.items()}
    sentences = {path: pc.if_else(is_sentence[path], text, "") for path, text in texts.items()}

    def join_fields(
        paths: tuple[str, ...], columns: dict[str, pa.Array], is_uncertain: bool
    ) -> Iterator[QuestionGuess]:
        masks = [is_sentence[path] for path in paths if not has_kind(path, "passage")]  # a passage is not a question
        if masks and (has_question := reduce(pc.or_, masks)).true_count:
            joined = cells.join_columns((columns[path] for path in paths), TURN_SEPARATOR, len(table))
            yield QuestionGuess(f"{paths}, {columns is texts}", pc.if_else(has_question, joined, ""), is_uncertain)

    for paths in sorted({candidates, *(other for other in other_fields if set(other) < set(candidates))}):
        if paths != layout.fields["prompt"]:
            yield from join_fields(paths, texts, False)
        if any(is_sentence[path].false_count for path in paths):
            yield from join_fields(paths, sentences, False)
    if 1 < len(candidates) <= MAX_FIELD_COUNT:
        passages = {path for path in candidates if has_kind(path, "passage")}
        single_fields = {(path,) for path in candidates}
        all_but_one = {tuple(path for path in candidates if path != omitted) for omitted in candidates}
        for paths in sorted(single_fields | all_but_one):
            if passages <= set(paths):
                yield from join_fields(paths, sentences, True)


def extract_inputs(table: pa.Table, layout: Layout) -> Iterator[QuestionGuess]:
    """Yield the input that follows an instruction: a layout without instructions stores it as the whole question."""
    for path in get_input_fields(layout):
        texts = _read_texts(table, path)
        yield QuestionGuess(path, pc.if_else(pc.match_substring_regex(texts, SENTENCE_PATTERN), texts, ""), False)


def get_input_fields(layout: Layout) -> list[str]:
    """Return the prompt fields after the first, such as Alpaca's `input`."""
    return [path for path in layout.fields.get("prompt", ()) if has_kind(path, "prompt")][1:]


def _read_texts(table: pa.Table, path: str) -> pa.Array:
    return as_array(to_sides(table, Layout("", {"prompt": (path,)}))["prompt"])
