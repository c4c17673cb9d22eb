"""Find passages that long rows share, and documents that are contained in a longer one."""

from collections.abc import Iterator
from itertools import groupby
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import to_records
from hf_dedup.kernels.passages import find_shared_runs
from hf_dedup.kernels.tokens import STARTS_SENTENCE
from hf_dedup.rows.sides import iter_strings
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.tables import FINDINGS
from hf_dedup.text.arrays import as_array, get_byte_lengths, get_row_bytes, split_by_size, take_rows, to_buffers
from hf_dedup.text.batch import COMPARED_SIDES, CONTENT_SIDES, TokenizedBatch
from hf_dedup.text.ngrams import hash_ngrams
from hf_dedup.text.printable import make_excerpt
from hf_dedup.text.tokens import tokenize_texts
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MIN_TOKENS = 40  # a short paragraph; stock sentences are shorter
MAX_ANCHOR_TOKENS = 20
MAX_LISTED_PASSAGES = 3  # in one finding
STRING_SCHEMA = pa.schema({"row": pa.int64(), "field": pa.string(), "text": pa.large_string()})
LOCATION_FORMAT = "{field}[{start}:{end}] repeats {match_field}[{match_start}:{match_end}] of {source}[{source_row}]"


class _TokenTable(NamedTuple):
    token_counts: IntArray  # for each text; the other fields are for each token
    hashes: NDArray[np.uint32]
    anchors: NDArray[np.uint32]  # hash of the n-gram that starts at the token
    starts: NDArray[np.int32]  # in characters
    ends: NDArray[np.int32]
    starts_sentence: BoolArray


def repeated_passages(data: Any, *, min_tokens: int = MIN_TOKENS, **options: Any) -> pa.Table:
    """Find each passage of a row that an earlier row also has, ignoring case, spacing and punctuation.

    Time and memory are linear in the text, however many rows share a passage.

    Args:
        data: Any input of `clean`.
        min_tokens: The minimum length of a passage.
        **options: Options of `clean`. `keep` sets the order of the rows.

    Returns:
        One row for each passage. `source`, `source_row` and `field` identify a string of `data` whose `[start:end]`
        is `text`. The `match_` columns locate the passage in the first row that has it.

    >>> repeated_passages(["red green blue", "pink, red green blue"], min_tokens=3)["text"].to_pylist()
    ['red green blue']
    """
    if not isinstance(min_tokens, Integral) or min_tokens < 2:
        raise DedupError(f"min_tokens must be an integer of at least 2, got {min_tokens!r}")
    settings = Settings.from_options(**options)
    corpus = Corpus.from_data(data, settings)
    rows = np.argsort(corpus.compute_ranks(settings.keep, settings.on))
    passages = find_passages(corpus, rows, settings, int(min_tokens)).sort_by("row")
    columns = {}
    for prefix, row_column, output_name in (("", "row", "source_row"), ("match_", "match", "match_row")):
        columns[prefix + "source"], columns[output_name] = corpus.part_offsets.locate_rows(
            passages[row_column].to_numpy()
        )
        columns |= {prefix + name: passages[prefix + name] for name in ("field", "start", "end")}
    return pa.table(columns | {"tokens": passages["tokens"], "text": passages["text"]})


def find_passages(corpus: Corpus, rows: RowIndices, settings: Settings, min_tokens: int = MIN_TOKENS) -> pa.Table:
    """Find the passages that each of `rows` shares with those before it in `rows`.

    The `whole` column is true if the passage is its entire string and covers complete sentences of the match.
    """
    strings = pa.concat_tables([STRING_SCHEMA.empty_table(), *_iter_long_strings(corpus, rows, settings, min_tokens)])
    ranks = np.empty(len(corpus.sides), np.int64)
    ranks[rows] = np.arange(len(rows))
    strings = take_rows(strings, np.argsort(ranks[strings["row"].to_numpy()], kind="stable"))
    texts, string_rows = as_array(strings["text"]), strings["row"].to_numpy().copy()
    anchor_width = min(min_tokens // 2, MAX_ANCHOR_TOKENS)
    spans = list(split_by_size(get_byte_lengths(texts))) or [slice(0)]
    batches = map_in_threads(lambda span: _build_token_table(texts[span], anchor_width), spans)
    tokens = _TokenTable(*map(np.concatenate, zip(*batches, strict=True)))
    offsets = np.append(0, np.cumsum(tokens.token_counts))
    runs = find_shared_runs(tokens.hashes, tokens.anchors, offsets, string_rows, anchor_width, min_tokens)
    first_token, match_token, lengths = runs.T
    string, match_string = (np.searchsorted(offsets, token, side="right") - 1 for token in (first_token, match_token))
    starts, ends = tokens.starts[first_token], tokens.ends[first_token + lengths - 1]
    passages = []
    for index, string_runs in groupby(zip(string.tolist(), starts.tolist(), ends.tolist(), strict=True), itemgetter(0)):
        text = texts[index].as_py()
        passages += [text[start:end] for _, start, end in string_runs]
    is_boundary = np.append(tokens.starts_sentence, True)
    covers_sentences = is_boundary[match_token] & is_boundary[match_token + lengths]
    return pa.table(
        {
            "row": string_rows[string],
            "field": strings["field"].take(string),
            "start": starts.astype(np.int64),
            "end": ends.astype(np.int64),
            "match": string_rows[match_string],
            "match_field": strings["field"].take(match_string),
            "match_start": tokens.starts[match_token].astype(np.int64),
            "match_end": tokens.ends[match_token + lengths - 1].astype(np.int64),
            "tokens": lengths,
            "share": lengths / np.bincount(string_rows, tokens.token_counts)[string_rows[string]],
            "whole": (lengths == tokens.token_counts[string]) & covers_sentences,
            "text": as_array(passages),
        }
    )


def mark_contained_rows(passages: pa.Table, sides: pa.Table, settings: Settings) -> BoolArray:
    """Return a mask of the `passages` whose row is entirely contained in its match.

    Both rows must be plain documents with equal context, label and media: a longer prompt is a different task, and a
    longer response a different answer. Format-sensitive texts must also have equal formatting.
    """
    is_contained = np.zeros(len(passages), bool)
    candidates, main_side = np.flatnonzero(passages["whole"]), "response" if settings.on == "response" else "prompt"
    if not len(candidates):
        return is_contained
    compared = sides.select(COMPARED_SIDES["row" if settings.on == "prompt" else settings.on])
    inner_rows, outer_rows = (take_rows(compared, passages[name].to_numpy()[candidates]) for name in ("row", "match"))
    is_comparable = np.ones(len(candidates), bool)
    for side in set(compared.column_names) - {main_side}:
        is_comparable &= pc.equal(inner_rows[side], outer_rows[side]).to_numpy()
        if side in CONTENT_SIDES:
            is_comparable &= get_byte_lengths(inner_rows[side]) == 0
    for index in np.flatnonzero(is_comparable):
        passage = passages.slice(candidates[index], 1).to_pylist()[0]
        inner, outer = (table[main_side][index].as_py() for table in (inner_rows, outer_rows))
        # The passage is an entire string, and that string must be the entire side.
        texts = [inner, passage["text"], outer[passage["match_start"] : passage["match_end"]]]
        batch = TokenizedBatch(pa.table({main_side: as_array(texts)}))
        digests, format_hashes = batch.digests[main_side], batch.format_hashes
        is_contained[candidates[index]] = (digests[0] == digests[1]).all() and (
            inner.strip() in outer or ((digests[0] == digests[2]).all() and format_hashes[0] == format_hashes[2])
        )
    return is_contained


def build_passage_findings(passages: pa.Table, is_dropped: BoolArray, corpus: Corpus) -> pa.Table:
    """Return one finding for each row, matched to its longest passage. `is_dropped` marks contained documents."""
    source, source_row = corpus.part_offsets.locate_rows(passages["match"].to_numpy())
    passages = passages.append_column("source", source).append_column("source_row", pa.array(source_row))
    passages = passages.append_column("is_dropped", pa.array(is_dropped))
    passages = passages.sort_by([("row", "ascending"), ("tokens", "descending")])
    findings = []
    for row, row_passages in groupby(passages.to_pylist(), itemgetter("row")):
        runs = list(row_passages)
        longest = runs[0]
        locations = [LOCATION_FORMAT.format(**run) for run in runs[:MAX_LISTED_PASSAGES]]
        if len(runs) > MAX_LISTED_PASSAGES:
            locations.append(f"and {len(runs) - MAX_LISTED_PASSAGES} more")
        summary = "all of the row lies in a longer one" if longest["is_dropped"] else "the row shares a passage"
        findings.append(
            {
                "row": row,
                "reason": "near",
                "verdict": "drop" if longest["is_dropped"] else "review",
                "score": min(sum(run["share"] for run in runs), 1),
                "match_source": longest["source"],
                "match_row": longest["source_row"],
                "detail": f"{summary}, “{make_excerpt(longest['text'], 60)}”: {'; '.join(locations)}",
                "filter": "passages",
            }
        )
    return pa.Table.from_pylist(findings, FINDINGS)


def _iter_long_strings(corpus: Corpus, rows: RowIndices, settings: Settings, min_length: int) -> Iterator[pa.Table]:
    """Yield the original strings of `rows`, so that reported offsets apply to the user's fields.

    Rows from an index have no original strings. Shared context is not evidence of a copy, so it is excluded.
    """
    searched_sides = [side for side in CONTENT_SIDES if side in COMPARED_SIDES[settings.on]]
    excluded = corpus.sides.select([side for side in ("context", *CONTENT_SIDES) if side not in searched_sides])
    row_bytes = get_row_bytes(corpus.sides.select(searched_sides))
    long_rows = np.sort(rows[(row_bytes[rows] >= min_length) & (rows >= corpus.stored_row_count)])
    for part, layout, start, part_rows in zip(
        corpus.parts, corpus.layouts, corpus.part_offsets.starts, corpus.split_rows_by_part(long_rows), strict=False
    ):
        paths = [path for side in searched_sides for path in layout.fields.get(side, ())]
        table = part.table.select(
            [name for name in part.table.column_names if any(f"{path}.".startswith(f"{name}.") for path in paths)]
        )
        for span in split_by_size(row_bytes[part_rows]):
            batch_rows = part_rows[span]
            records = to_records(take_rows(table, batch_rows - start))
            excluded_texts = take_rows(excluded, batch_rows).to_pylist()
            strings = [
                {"row": row, "field": field, "text": text}
                for row, record, other_sides in zip(batch_rows.tolist(), records, excluded_texts, strict=True)
                for field, text in iter_strings(record)
                if len(text) >= min_length and not any(text.strip() in other for other in other_sides.values())
            ]
            yield pa.Table.from_pylist(strings, STRING_SCHEMA)


def _build_token_table(texts: pa.Array, anchor_width: int) -> _TokenTable:
    tokens, (data, offsets) = tokenize_texts(texts), to_buffers(texts)
    token_counts = np.diff(tokens.offsets)
    ngrams, ngram_offsets = hash_ngrams(tokens.hashes, tokens.offsets, anchor_width)
    padding = np.repeat(ngram_offsets[:-1] - tokens.offsets[:-1] + anchor_width - 1, token_counts)
    anchors = ngrams[np.arange(len(tokens.hashes)) + padding]
    character_offsets = np.append(0, np.cumsum(data[offsets[0] : offsets[-1]] & 0xC0 != 0x80))
    text_starts = np.repeat(offsets[:-1] - offsets[0], token_counts)
    starts, ends = (
        (character_offsets[text_starts + byte_offsets] - character_offsets[text_starts]).astype(np.int32)
        for byte_offsets in (tokens.starts, tokens.ends)
    )
    starts_sentence = tokens.flags & STARTS_SENTENCE > 0
    return _TokenTable(token_counts, tokens.hashes.astype(np.uint32), anchors, starts, ends, starts_sentence)
