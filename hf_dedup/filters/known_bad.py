"""Flag rows whose nearest neighbours are confirmed bad rows."""

import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.encoders.neighbours import MAX_EXACT_ROWS, find_neighbours
from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.settings import Settings
from hf_dedup.tables import build_findings
from hf_dedup.text.arrays import as_array, take_values
from hf_dedup.text.blank import is_blank
from hf_dedup.text.masks import apply_masks
from hf_dedup.typing import BoolArray, RowIndices, Vectors

VOTER_COUNT = 5
# Both cosines are on the scale of the default models.
MIN_VOTER_COSINE = 0.7
NEAR_COPY_COSINE = 0.95  # a bad row this close overrides the vote


def load_known_bad(corpus: Corpus, settings: Settings) -> pa.Table:
    """Return `row`, `source`, `source_row`, `text` and `entry` for each row that `settings.known_bad` names.

    `row` is -1 for a row from outside `corpus`.
    """
    tables = []
    for entry in settings.known_bad:
        is_column_filter = "=" in entry and not os.path.exists(entry)
        origin = corpus if is_column_filter else Corpus.from_data(entry, Settings(encoding=settings.encoding))
        rows = _find_marked_rows(corpus, entry) if is_column_filter else np.arange(len(origin.sides))
        source, source_row = origin.part_offsets.locate_rows(rows)
        if not is_column_filter:  # the prefix prevents a collision with the name of a part of the corpus
            name = "known_bad:" + re.sub(r"\W", "_", Path(entry).name.partition(".")[0])
            has_one_part = len(origin.parts) == 1
            source = pa.repeat(name, len(rows)) if has_one_part else pc.binary_join_element_wise(name, source, ":")
        table = pa.table(
            {
                "row": rows if is_column_filter else np.full(len(rows), -1),
                "source": source,
                "source_row": source_row,
                "text": apply_masks(take_values(get_compared_text(origin.sides, settings.on), rows), settings.masks),
                "entry": pa.repeat(entry, len(rows)),
            }
        )
        tables.append(table.filter(~is_blank(table["text"])))
        if not len(tables[-1]):
            raise DedupError(f"known_bad={entry!r} gives no row with text under on={settings.on!r}; check its spelling")
    return pa.concat_tables(tables)


def find_known_bad_neighbours(
    known_bad: pa.Table, vectors: Vectors, rows: RowIndices, encoder: CenteredEncoder
) -> pa.Table:
    """Return findings for the `rows` that are in `known_bad`, or whose close neighbours mostly are."""
    marked = known_bad.filter(np.isin(known_bad["row"].to_numpy(), rows))
    marked_rows = marked["row"].to_numpy()
    details = pc.binary_join_element_wise("the row is known-bad:", marked["entry"], " ")
    marked_findings = build_findings(
        marked_rows, "drop", "anomaly", details, score=np.ones(len(marked)), filter="known_bad"
    )

    texts = pc.unique(as_array(known_bad["text"]))  # copies of a bad text have one vote
    known_bad = known_bad.take(pc.index_in(texts, as_array(known_bad["text"])))
    profile = encoder.profile
    rows, vectors = np.setdiff1d(rows, marked_rows), profile.centre_vectors(vectors)
    bad_vectors = profile.centre_vectors(encoder.encoder.encode(texts.to_pylist()))
    bad_centroids = profile.centroids if len(known_bad) > MAX_EXACT_ROWS else None
    bad_cosines, bad_indices = find_neighbours(vectors, bad_vectors, VOTER_COUNT, bad_centroids, query_rows=rows)
    is_candidate = encoder.rescale_cosines(bad_cosines[:, 0]) >= MIN_VOTER_COSINE
    candidates, bad_cosines, bad_indices = rows[is_candidate], bad_cosines[is_candidate], bad_indices[is_candidate]

    row_cosines, neighbours = find_neighbours(
        vectors, vectors, VOTER_COUNT + 1, profile.centroids, query_rows=candidates, candidate_rows=rows
    )
    cosines = np.hstack([bad_cosines, np.where(neighbours == candidates[:, None], -np.inf, row_cosines)])
    voters = np.argsort(-cosines, axis=1, kind="stable")[:, :VOTER_COUNT]
    has_vote = encoder.rescale_cosines(np.take_along_axis(cosines, voters, 1)) >= MIN_VOTER_COSINE
    bad_votes, total_votes = (has_vote & (voters < VOTER_COUNT)).sum(axis=1), has_vote.sum(axis=1)
    has_majority = 2 * bad_votes > total_votes
    flagged = np.flatnonzero(has_majority | (encoder.rescale_cosines(bad_cosines[:, 0]) >= NEAR_COPY_COSINE))

    locations = zip(known_bad["source"].to_pylist(), known_bad["source_row"].to_pylist(), strict=True)
    names = [f"{source}[{source_row}]" for source, source_row in locations]

    def describe_votes(index: int) -> str:
        voter_names = ", ".join(
            f"{names[bad_indices[index, voter]]} ({bad_cosines[index, voter]:.2f})"
            for voter in range(max(bad_votes[index], 1))
        )
        if has_majority[index]:
            return f"{bad_votes[index]} of its {total_votes[index]} near neighbours are known-bad: {voter_names}"
        return f"it is a near copy of a known-bad row: {voter_names}"

    closest = known_bad.take(bad_indices[flagged, 0])
    neighbour_findings = build_findings(
        candidates[flagged],
        "drop",
        "anomaly",
        [describe_votes(index) for index in flagged.tolist()],
        filter="known_bad",
        match_source=closest["source"],
        match_row=closest["source_row"],
        score=bad_cosines[flagged, 0].clip(0, 1),
    )
    return pa.concat_tables([marked_findings, neighbour_findings])


def _find_marked_rows(corpus: Corpus, entry: str) -> RowIndices:
    """Return the rows that match `entry`, which has the form COLUMN=VALUE."""
    column, _, value = entry.partition("=")
    corpus.require_column(column, "known_bad")
    return np.flatnonzero(np.concatenate([_match_column_value(part, column, value) for part in corpus.parts]))


def _match_column_value(part: Part, column: str, value: str) -> BoolArray:
    if column not in part.table.column_names:
        return np.zeros(len(part.table), bool)
    values = part.table[column]
    try:
        texts = values.cast(pa.large_string())
    except pa.ArrowException:
        raise DedupError(f"known_bad needs scalar values, but column {column!r} has type {values.type}") from None
    if isinstance(values.type, pa.JsonType):
        texts = pc.utf8_trim(texts, '"')
    expected = value.lower() if pa.types.is_boolean(values.type) else value
    is_equal: BoolArray = pc.equal(texts, expected).fill_null(False).to_numpy()
    return is_equal
