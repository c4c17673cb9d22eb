"""Extract the questions that decide whether a training row repeats an evaluation row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import detect_part_layout
from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.rows import cells
from hf_dedup.rows.layouts import Layout, has_kind
from hf_dedup.rows.question_guessing import extract_inputs, get_candidate_fields, get_input_fields, guess_questions
from hf_dedup.rows.sides import SIDES_SCHEMA, TURN_SEPARATOR, to_sides
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import iter_batches, take_values
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.blank import is_blank
from hf_dedup.typing import BoolArray, RowIndices

MIN_GENERIC_CONTEXTS = 3  # a prompt that the evaluation rows ask in this many contexts depends on its context
MIN_DISTINCT_SHARE = 0.8  # a guess at the evaluation rows' questions must give this share of distinct texts
MAX_PREFIX_TURNS = 8
MIN_TURN_BYTES = 13  # a shorter turn, such as "Hello" or "Tell me more", occurs in many chats


class Questions(NamedTuple):
    """The questions of a corpus. A row may have several."""

    sides: pa.Table  # each question as a prompt, with its passage as context and its media
    rows: RowIndices  # the corpus row of each question
    is_uncertain: BoolArray  # by question: it is a guess that omits a sentence of the row
    has_turns: BoolArray  # by corpus row: its prompt is a sequence of turns, not of unrelated fields


def extract_questions(parts: Sequence[Part], sides: pa.Table, is_eval: BoolArray, settings: Settings) -> Questions:
    """Return the question of each evaluation row, and every part of a training row that could repeat one.

    A row with an unknown layout has one question for each guess.
    """
    prompts, contexts = sides["prompt"], sides["context"]
    layouts = [_detect_layout(part, settings) for part in parts]
    passages = pa.chunked_array(
        [chunk for part, layout in zip(parts, layouts, strict=True) for chunk in _extract_passages(part, layout)],
        cells.TEXT_TYPE,
    )
    has_turns = np.repeat(np.array(list(map(_has_turns, layouts)), bool), [len(part.table) for part in parts])

    eval_prompts = prompts.filter(is_eval).to_pylist()
    distinct = set(zip(eval_prompts, contexts.filter(is_eval).to_pylist(), strict=True))
    context_counts = Counter(prompt for prompt, _ in distinct)
    is_generic = np.zeros(len(sides), bool)
    is_generic[is_eval] = [context_counts[prompt] >= MIN_GENERIC_CONTEXTS for prompt in eval_prompts]

    turn_counts = {prompt.count(TURN_SEPARATOR) + 1 for prompt in eval_prompts}
    multi_turn_rows = np.flatnonzero(has_turns & ~is_eval & pc.match_substring(prompts, TURN_SEPARATOR).to_numpy())
    excerpts = [
        (row, excerpt)
        for row, prompt in zip(multi_turn_rows.tolist(), take_values(prompts, multi_turn_rows).to_pylist(), strict=True)
        for excerpt in _iter_excerpts(prompt.split(TURN_SEPARATOR), turn_counts)
        if len(excerpt.encode()) >= MIN_TURN_BYTES
    ]
    rows = np.append(np.arange(len(sides)), np.array([row for row, _ in excerpts], np.int64))
    excerpt_texts = pa.array([excerpt for _, excerpt in excerpts], cells.TEXT_TYPE)
    texts = pa.chunked_array([*prompts.chunks, excerpt_texts], cells.TEXT_TYPE)
    rows, texts, is_uncertain = _add_guesses(rows, texts, parts, layouts, is_eval)

    has_passage = ~is_blank(passages)
    no_context = pa.chunked_array([cells.make_empty_texts(len(sides))])
    context_variants = [
        (passages, ~is_generic),
        (contexts, is_generic | (~is_eval & is_generic.any() & pc.not_equal(contexts, passages).to_numpy())),
        # A question that is tested without a passage leaks with any passage.
        (no_context, ~is_eval & has_passage & (is_eval & ~has_passage & ~is_generic).any()),
    ]
    tables, selections = [], []
    for context, row_mask in context_variants:
        selections.append(indices := np.flatnonzero(row_mask[rows]))
        columns = dict.fromkeys(SIDES_SCHEMA.names, cells.make_empty_texts(len(indices))) | {
            "prompt": take_values(texts, indices),
            "context": take_values(context, rows[indices]),
            "media": take_values(sides["media"], rows[indices]),
        }
        tables.append(pa.table(columns, SIDES_SCHEMA))
    indices = np.concatenate(selections)
    return Questions(pa.concat_tables(tables), rows[indices], is_uncertain[indices], has_turns)


def _add_guesses(
    rows: RowIndices, texts: pa.ChunkedArray, parts: Sequence[Part], layouts: list[Layout], is_eval: BoolArray
) -> tuple[RowIndices, pa.ChunkedArray, BoolArray]:
    """Append the guesses for unknown layouts to `rows` and `texts`, and mark the uncertain ones."""
    starts = np.cumsum([0, *(len(part.table) for part in parts)])
    non_empty = [entry for entry in zip(parts, layouts, starts[:-1], strict=True) if len(entry[0].table)]
    tests_bare_inputs = any(is_eval[start] and not get_input_fields(layout) for _, layout, start in non_empty)
    tables_by_guess: dict[tuple[bool, str, bool], list[pa.Table]] = defaultdict(list)
    for part, layout, start in non_empty:
        other_fields = {get_candidate_fields(other) for _, other, row in non_empty if is_eval[row] != is_eval[start]}
        guesses = list(guess_questions(part.table, layout, other_fields))
        guesses += extract_inputs(part.table, layout) if tests_bare_inputs and not is_eval[start] else ()
        for guess in guesses:
            table = pa.table({"row": start + np.arange(len(part.table)), "text": guess.questions})
            key = bool(is_eval[start]), guess.key, guess.is_uncertain
            tables_by_guess[key].append(table.filter(cells.is_non_empty(guess.questions)))
    row_chunks, text_chunks, uncertainty_chunks = [rows], texts.chunks, [np.zeros(len(rows), bool)]
    for (is_eval_guess, _, is_uncertain_guess), tables in tables_by_guess.items():
        table = pa.concat_tables(tables)
        if not is_eval_guess or len(table["text"].unique()) >= MIN_DISTINCT_SHARE * len(table):
            row_chunks.append(table["row"].to_numpy())
            text_chunks += table["text"].chunks
            uncertainty_chunks.append(np.full(len(table), is_uncertain_guess))
    rows, texts = np.concatenate(row_chunks), pa.chunked_array(text_chunks, cells.TEXT_TYPE)
    is_uncertain = np.concatenate(uncertainty_chunks)
    if not is_uncertain.any():
        return rows, texts, is_uncertain
    # An uncertain guess is scored only if the other split has a question with the same tokens.
    batches = iter_batches(pa.table({"prompt": texts}))
    hashes = np.concatenate([TokenizedBatch(batch).digests["prompt"][:, 0] for batch in batches])
    in_eval = is_eval[rows]
    mask = ~is_uncertain | np.where(in_eval, np.isin(hashes, hashes[~in_eval]), np.isin(hashes, hashes[in_eval]))
    return rows[mask], texts.filter(mask), is_uncertain[mask]


def _iter_excerpts(turns: list[str], turn_counts: set[int]) -> Iterator[str]:
    """Yield each single turn and each prefix of `turns` whose length is in `turn_counts`."""
    yield from turns if 1 in turn_counts else ()
    lengths = range(2, min(len(turns), MAX_PREFIX_TURNS + 1))
    yield from (TURN_SEPARATOR.join(turns[:length]) for length in lengths if length in turn_counts)


def _detect_layout(part: Part, settings: Settings) -> Layout:
    try:
        return detect_part_layout(part, settings)
    except DedupError:  # no text field, as in the placeholder part for an index's rows
        return Layout("", {})


def _has_turns(layout: Layout) -> bool:
    prompts = layout.fields.get("prompt", ())
    has_chat_field = not set(prompts).isdisjoint(layout.fields.get("context", ()))
    return layout.name not in ("other", "columns", "") or len(prompts) == 1 or has_chat_field


def _extract_passages(part: Part, layout: Layout) -> list[pa.Array]:
    """Return, in chunks, the part of each row's context that its question refers to."""
    prompts = set(layout.fields.get("prompt", ()))
    paths = tuple(
        path
        for path in layout.fields.get("context", ())
        if has_kind(path, "passage", "text", "subject") and not has_kind(path, "aside") and path not in prompts
    )
    if not paths and not layout.conditional:
        return [cells.make_empty_texts(len(part.table))]
    layout = replace(layout, fields=layout.fields | {"context": paths})
    return list(to_sides(part.table, layout, "question")["context"].chunks)
