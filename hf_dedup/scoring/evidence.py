"""Compute the evidence on pairs of rows. It depends only on their texts, the settings and the encoder."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.scoring.changes import (
    CHANGES,
    DIFFERENCE_BY_CODE,
    MAX_DROPPABLE_DIFFERENCE,
    Difference,
    select_most_severe_changes,
)
from hf_dedup.scoring.encoder_evidence import add_encoder_features, mark_courtesy_changes, mark_synonym_candidates
from hf_dedup.scoring.guards import classify_changes
from hf_dedup.scoring.score import FEATURES, Features, compute_features, compute_fitted_score
from hf_dedup.scoring.sides import SideComparison, compare_side
from hf_dedup.settings import Settings
from hf_dedup.tables import decode_names
from hf_dedup.text.arrays import as_array, get_row_bytes, split_by_size, take_pair_rows
from hf_dedup.text.batch import CONTENT_SIDES, TokenizedBatch
from hf_dedup.text.latex import normalise_latex
from hf_dedup.text.ngrams import compute_jaccard, count_overlaps, extract_ngrams
from hf_dedup.typing import FloatArray, IntArray, RowIndices

type Columns = dict[str, NDArray[Any]]

MIN_LONG_TEXT_NGRAMS = 50  # shared n-grams from which two mostly equal texts are similar, whatever changed
SPAN_BYTES = 1 << 22  # of text fetched at once: each fetch visits every chunk of the table

# NaN means "not computed". The features are those of `side`, the side with the lowest score.
EVIDENCE_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "match": pa.int64(),
        "difference": pa.int8(),  # a `Difference`
        "change": decode_names(np.empty(0, np.int8), CHANGES).type,  # a key of `CHANGES`, which names the guard
        "side": pa.int8(),  # an index into `CONTENT_SIDES`
        "mostly_same": pa.bool_(),  # a long side is mostly equal, and the sides before it are copies
        "unread": pa.bool_(),  # the encoder cannot read all of the sentences that differ
        "ngram_similarity": pa.float32(),
        "semantic_similarity": pa.float32(),
        **dict.fromkeys(FEATURES, pa.float32()),
    }
)


def compute_evidence(
    sides: pa.Table,
    rows: RowIndices,
    matches: RowIndices,
    settings: Settings,
    encoder: CenteredEncoder | None = None,
    cosines: FloatArray | None = None,
) -> pa.Table:
    """Compare each of `rows` with its entry in `matches`.

    Args:
        sides: A table from `select_compared_sides`.
        rows: The later row of each pair.
        matches: The earlier row of each pair.
        settings: The encoder reads only the pairs that these settings could drop or send to review. Evidence computed
            with `guards="none"` and `review_threshold=0` is valid for any guards and thresholds.
        encoder: The run's encoder, if it has one.
        cosines: The cosines of the whole rows; required with `encoder`.

    Returns:
        A table with `EVIDENCE_SCHEMA`, in the order of the pairs.
    """
    sizes = get_row_bytes(sides)
    cosines = np.full(len(rows), np.nan, np.float32) if cosines is None else cosines
    # Rows that have the same first match mostly match each other too. In one span, each is tokenised once.
    first_matches = np.full(len(sides), len(sides))
    np.minimum.at(first_matches, rows, matches)
    order = np.argsort(first_matches[rows], kind="stable")
    pairs, cosines = np.stack([rows, matches])[:, order], cosines[order]

    def compare_span(span: slice) -> pa.Table:
        texts, indices = take_pair_rows(sides, pairs[:, span])
        columns = _create_equal_evidence(indices.shape[1])
        is_equal = {side: pc.equal(*map(texts[side].take, indices)).to_numpy() for side in sides.column_names}
        differing = np.flatnonzero(~np.logical_and.reduce(list(is_equal.values())))
        # A context that every pair shares, such as one long system prompt, need not be tokenised.
        texts = texts.select([side for side in is_equal if side in CONTENT_SIDES or not is_equal[side].all()])
        for part in split_by_size(sizes[pairs[0, span][differing]], SPAN_BYTES if encoder else SPAN_BYTES // 8):
            batch = differing[part]
            evidence = _compare_pairs(
                *take_pair_rows(texts, indices[:, batch]), cosines[span][batch], encoder, settings
            )
            for name, values in evidence.items():
                columns[name][batch] = values
        columns.update(row=pairs[0, span], match=pairs[1, span], semantic_similarity=cosines[span])
        columns.update(
            difference=DIFFERENCE_BY_CODE[columns["change"]], change=decode_names(columns["change"], CHANGES)
        )
        return pa.table(columns, EVIDENCE_SCHEMA)

    tables = [EVIDENCE_SCHEMA.empty_table()]
    with show_progress("Scoring", len(rows), "pairs") as advance:
        for table in map_in_threads(compare_span, split_by_size(sizes[pairs].sum(axis=0), SPAN_BYTES)):
            tables.append(table)
            advance(len(table))
    return pa.concat_tables(tables).take(np.argsort(order))


def _create_equal_evidence(pair_count: int) -> Columns:
    """Return the evidence on `pair_count` pairs of identical rows, with `change` as codes."""
    columns: Columns = {name: np.zeros(pair_count, np.float32) for name in ("ngram_similarity", *FEATURES)}
    columns["ngram_similarity"][:], columns["content_kept"][:], columns["closeness"][:] = 1, 1, np.nan
    columns |= {name: np.zeros(pair_count, np.int8) for name in ("change", "side")}
    return columns | {name: np.zeros(pair_count, bool) for name in ("mostly_same", "unread")}


def _compare_pairs(
    texts: pa.Table, pairs: IntArray, cosines: FloatArray, encoder: CenteredEncoder | None, settings: Settings
) -> Columns:
    """Return the evidence on `pairs`, which has shape [2, n] and indexes `texts`."""
    originals = {side: as_array(texts[side]) for side in texts.column_names}
    normalised = {side: normalise_latex(originals[side]) for side in originals.keys() & set(CONTENT_SIDES)}
    batch = TokenizedBatch(pa.table(originals | normalised))
    a, b = map(batch.take_rows, pairs)
    comparisons = {side: compare_side(a, b, side) for side in batch.content_sides}
    if encoder and encoder.has_pair_scorer and settings.score == "fitted":
        mark_courtesy_changes(a, b, comparisons, encoder)
        if "prompt" in comparisons:
            mark_synonym_candidates(a, b, comparisons["prompt"])
    changes = classify_changes(a, b, comparisons)
    if "prompt" in normalised and normalised.get("response") is not originals.get("response"):
        is_equal = {
            side: pc.equal(*map(originals[side].take, pairs)).to_numpy(False) for side in ("prompt", "response")
        }
        is_other_notation = ~is_equal["response"] & pc.equal(a.texts["response"], b.texts["response"]).to_numpy(False)
        changes = select_most_severe_changes({"answer_format": is_equal["prompt"] & is_other_notation}, changes)

    columns = _create_equal_evidence(a.row_count) | _compare_ngrams(batch, pairs, comparisons, settings)
    features = {side: compute_features(comparison.counts) for side, comparison in comparisons.items()}
    if encoder:
        difference = DIFFERENCE_BY_CODE[changes]
        is_droppable = (difference > Difference.trivial) & (difference <= MAX_DROPPABLE_DIFFERENCE[settings.guards])
        columns["unread"] = add_encoder_features(a, b, comparisons, features, is_droppable, cosines, encoder, settings)
    columns["change"] = np.maximum.reduce([changes, *(comparison.changes for comparison in comparisons.values())])
    _copy_lowest_side(comparisons, features, settings, columns)
    return columns


def _compare_ngrams(
    batch: TokenizedBatch, pairs: IntArray, comparisons: Mapping[str, SideComparison], settings: Settings
) -> Columns:
    """Return the columns `ngram_similarity` and `mostly_same`."""
    total_overlaps = np.zeros((pairs.shape[1], 3), np.int64)
    is_copy_so_far, is_mostly_same = np.ones(pairs.shape[1], bool), np.zeros(pairs.shape[1], bool)
    for side, comparison in comparisons.items():
        ngrams = extract_ngrams(batch.texts[side], settings, batch.get_tokens(side))
        overlaps = count_overlaps(ngrams, ngrams, pairs)
        total_overlaps += overlaps
        is_copy = comparison.difference <= Difference.trivial
        is_close = (compute_jaccard(overlaps) >= settings.near_threshold) & (overlaps[:, 0] >= MIN_LONG_TEXT_NGRAMS)
        is_mostly_same &= is_copy | is_close
        is_mostly_same |= is_copy_so_far & is_close & (side != "prompt" or len(comparisons) == 1)
        is_copy_so_far &= is_copy
    return {"ngram_similarity": compute_jaccard(total_overlaps), "mostly_same": is_mostly_same}


def _copy_lowest_side(
    comparisons: Mapping[str, SideComparison], features: Mapping[str, Features], settings: Settings, columns: Columns
) -> None:
    """Write into `columns` the index and features of each pair's lowest-scoring side."""
    lowest_score = np.full(len(columns["side"]), np.inf)
    for side, comparison in comparisons.items():
        is_copy = comparison.difference <= Difference.trivial  # ranked above any probability, and equal sides highest
        score = np.where(is_copy, 3 - comparison.difference, compute_fitted_score(features[side], settings))
        is_lower = score < lowest_score
        lowest_score[is_lower], columns["side"][is_lower] = score[is_lower], CONTENT_SIDES.index(side)
        for name, values in features[side].items():
            np.copyto(columns[name], values, where=is_lower)
