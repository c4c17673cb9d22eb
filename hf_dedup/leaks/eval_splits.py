"""Find training rows that leak the dataset's own evaluation splits.

Splits are meant to resemble each other, so a row leaks only if it duplicates or contains an evaluation question.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import Encoder
from hf_dedup.io import Part
from hf_dedup.io.conversion import to_records
from hf_dedup.layers.search import find_similar_pairs
from hf_dedup.leaks.questions import Questions, extract_questions
from hf_dedup.leaks.wrapped_questions import find_wrapped_questions
from hf_dedup.rows.sides import TURN_SEPARATOR, iter_strings
from hf_dedup.scoring.labels import Labels
from hf_dedup.scoring.resolve import find_best_entries, find_kept_rows
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import Settings
from hf_dedup.tables import DROP, KEEP, LEAKS, REVIEW, VERDICTS, PartOffsets, decode_names, encode_names
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import BoolArray, RowIndices

MATCHES = pa.schema(
    {
        "row": pa.int64(),
        "question_index": pa.int64(),  # the evaluation question
        "text": pa.large_string(),  # the training row's version of it
        "verdict_code": pa.int64(),
        "leak_kind": pa.string(),
        **dict.fromkeys(("score", "ngram_similarity", "semantic_similarity"), pa.float32()),
    }
)


def find_split_leaks(
    parts: Sequence[Part],
    offsets: PartOffsets,
    sides: pa.Table,
    is_eval: BoolArray,
    settings: Settings,
    encoder: Encoder | None,
    labels: Labels,
) -> pa.Table:
    """Return `tables.LEAKS` with the best evaluation row for each training row that leaks one.

    Args:
        parts: The training and evaluation parts.
        offsets: The position of each part's rows in `sides`.
        sides: The sides of all rows.
        is_eval: Which rows belong to an evaluation split.
        settings: The thresholds of the pair scorer.
        encoder: Also finds reworded questions, if given.
        labels: Review labels on pairs of rows.
    """
    questions = extract_questions(parts, sides, is_eval, settings)
    verbatim = {"verdict_code": DROP, "leak_kind": "verbatim", "score": 1.0, "ngram_similarity": 1.0}
    wrapped = [match._asdict() | verbatim for match in find_wrapped_questions(questions, sides, is_eval)]
    duplicates = _find_duplicate_questions(questions, is_eval, settings, encoder, labels)
    matches = pa.concat_tables([duplicates, pa.Table.from_pylist(wrapped, MATCHES)])
    rows, verdict_codes, scores = (matches[name].to_numpy() for name in ("row", "verdict_code", "score"))
    best = find_best_entries(rows, len(sides), -verdict_codes, -scores)
    matches = matches.take(best[best >= 0])

    question_indices = matches["question_index"].to_numpy()
    leak_sources, leak_rows = offsets.locate_rows(questions.rows[question_indices])
    columns = {
        **{name: matches[name] for name in MATCHES.names},
        **_locate_spans(parts, offsets, matches["row"].to_numpy(), matches["text"].to_pylist()),
        "leak_source": leak_sources,
        "leak_row": leak_rows,
        "verdict": decode_names(matches["verdict_code"].to_numpy(), VERDICTS),
        "item": take_values(questions.sides["prompt"], question_indices),
        "evidence": pa.nulls(len(matches), LEAKS.field("evidence").type),
    }
    return pa.table(columns, LEAKS)


def _find_duplicate_questions(
    questions: Questions, is_eval: BoolArray, settings: Settings, encoder: Encoder | None, labels: Labels
) -> pa.Table:
    """Return `MATCHES` with the best evaluation question for each training question that duplicates one."""
    layers = ("exact", "near", *(["semantic"] if encoder else []))
    settings = replace(settings, on="prompt", layers=layers, drop=layers)  # type: ignore[arg-type]
    is_anchor = is_eval[questions.rows]
    ranks = np.argsort(np.lexsort((questions.rows, questions.is_uncertain, ~is_anchor)))
    labels = replace(labels, keys=[labels.keys[row] for row in questions.rows.tolist()]) if labels.keys else labels
    pairs = find_similar_pairs(questions.sides, ranks, settings, encoder=encoder, labels=labels, is_anchor=is_anchor)

    originals, _ = find_kept_rows(pairs.filter(pairs["difference"].to_numpy() == Difference.none), ranks)
    pairs = pairs.filter(is_anchor[pairs["match"].to_numpy()] & (encode_names(pairs["verdict"], VERDICTS) > KEEP))
    verdict_codes = encode_names(pairs["verdict"], VERDICTS)
    verdict_codes = np.where(questions.is_uncertain[pairs["match"].to_numpy()], REVIEW, verdict_codes)
    best = find_best_entries(pairs["row"].to_numpy(), len(ranks), -verdict_codes, -pairs["score"].to_numpy())
    best = np.where(best < 0, best[originals], best)  # an exact copy is paired only with its original
    indices = np.flatnonzero((best >= 0) & ~is_anchor)
    pairs = pairs.take(best[indices])
    cosines = pairs["semantic_similarity"].to_numpy()
    columns = {
        "row": questions.rows[indices],
        "question_index": pairs["match"],
        "text": take_values(questions.sides["prompt"], indices),
        "verdict_code": np.where(questions.is_uncertain[indices], REVIEW, verdict_codes[best[indices]]),
        "leak_kind": np.where(pairs["difference"].to_numpy() <= Difference.trivial, "verbatim", "reworded"),
        "score": pairs["score"],
        "ngram_similarity": pairs["ngram_similarity"],
        "semantic_similarity": pa.array(cosines, mask=np.isnan(cosines)),
    }
    return pa.table(columns, MATCHES)


def _locate_spans(
    parts: Sequence[Part], offsets: PartOffsets, rows: RowIndices, texts: list[str]
) -> dict[str, list[Any]]:
    """Return the `field`, `start` and `end` columns for the matching `texts` of the ascending `rows`."""
    records = [
        record
        for part, start, end in zip(parts, offsets.starts, offsets.starts[1:], strict=False)
        for record in to_records(part.table.take(rows[(start <= rows) & (rows < end)] - start))
    ]
    spans = [_locate_span(record, text) for record, text in zip(records, texts, strict=True)]
    return {name: [span[index] for span in spans] for index, name in enumerate(("field", "start", "end"))}


def _locate_span(record: Any, question: str) -> tuple[str | None, int, int | None]:
    """Return the path, start and end of the longest part of `record` that belongs to `question`."""
    strings, longest_turn = list(iter_strings(record)), max(question.split(TURN_SEPARATOR), key=len)
    if contained := [(len(text), path) for path, text in strings if text and text in question]:
        length, path = max(contained)
        if length >= len(longest_turn) or not any(longest_turn in text for _, text in strings):
            return path, 0, length
    spans = (
        (path, start, start + len(longest_turn)) for path, text in strings if (start := text.find(longest_turn)) >= 0
    )
    return next(spans, (None, 0, None))
