"""Find the rows that are most similar to one row, by an exact search of the whole run."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import neighbours as vector_search
from hf_dedup.errors import DedupError
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.layers.semantic import column_to_vectors
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.run import Run
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.text.arrays import iter_batches
from hf_dedup.text.ngrams import compute_jaccard, extract_ngrams
from hf_dedup.typing import FloatArray, RowIndices

SEARCH_BATCH_SIZE = 1 << 16  # embeddings that are copied out of Arrow at a time
ROW_NAME = re.compile(r"(?P<part>.*)\[(?P<index>-?\d+)]|(?P<bare_index>-?\d+)", re.DOTALL)


@dataclass(frozen=True)
class Neighbour:
    """A row that is similar to the requested row."""

    source: str
    source_row: int
    similarity: float
    measure: Literal["cosine", "n-gram Jaccard"]
    verdict: str
    reason: str | None
    text: str


def resolve_row_index(run: Run, row: int | str, part: str | None) -> int:
    """Return the index across all parts of a row given as `72` or as `"glaive[72]"`.

    The default `part` is the only part of the run, or else `train`.
    """
    if isinstance(row, str):
        row, part = _parse_row_name(row, part)
    row_counts = {each.name: len(each.table) for each in run.parts}
    name = part or ("train" if len(row_counts) > 1 else run.parts[0].name)
    index = run.find_row(name, row)
    if index is None:
        prefix = f"there is no part {part!r}; " if part else ""
        raise DedupError(f"{prefix}give one of the parts {', '.join(row_counts)}, as in {run.parts[0].name}[{row}]")
    if not 0 <= row < row_counts[name]:
        raise DedupError(f"there is no row {row} in {name}, which has {row_counts[name]:,} rows; indices start at 0")
    return index


def find_neighbours(run: Run, row: int | str, k: int = 5, part: str | None = None) -> list[Neighbour]:
    """Return the `k` most similar rows of any part, most similar first.

    A row with an embedding is compared by cosine with the other rows that have one. Any other row is compared with all
    rows by n-gram Jaccard, and rows that share no n-gram with it are omitted.

    Args:
        run: The run to search.
        row: The row's index in its part, or its name, such as "train[7]".
        k: The maximum number of neighbours.
        part: The name of the row's part.

    Example:
        `find_neighbours(result.run, 7, k=3)[0].source_row`
    """
    if k < 1:
        raise DedupError(f"`k` must be at least 1, got {k}")
    query_row = resolve_row_index(run, row, part)
    has_embedding = "embedding" in run.scores.column_names and run.scores["embedding"][query_row].is_valid
    candidates, similarities = (
        _search_embeddings(run.scores["embedding"], query_row, k + 1)
        if has_embedding
        else _search_ngrams(run, query_row)
    )
    order = np.lexsort((candidates, -similarities))
    neighbours = []
    for index in order[candidates[order] != query_row][:k]:
        candidate = int(candidates[index])
        source, source_row = run.locate_row(candidate)
        neighbour = Neighbour(
            source=source.name,
            source_row=source_row,
            similarity=min(float(similarities[index]), 1.0),
            measure="cosine" if has_embedding else "n-gram Jaccard",
            verdict=run.scores["verdict"][candidate].as_py(),
            reason=run.scores["reason"][candidate].as_py(),
            text=run.get_text(candidate),
        )
        neighbours.append(neighbour)
    return neighbours


def _parse_row_name(name: str, part: str | None) -> tuple[int, str | None]:
    match = ROW_NAME.fullmatch(name)
    if not match:
        raise DedupError(f"`row` must be an index such as 72 or a row name such as train[72], got {name!r}")
    if part and match["part"] and match["part"] != part:
        raise DedupError(f"the row {name} is not in the part {part!r}; omit --part (part=)")
    return int(match["index"] or match["bare_index"]), match["part"] or part


def _search_embeddings(embeddings: pa.ChunkedArray, query_row: int, k: int) -> tuple[RowIndices, FloatArray]:
    """Return the `k` nearest rows of each batch of `embeddings`, and their cosines."""
    query = np.array([embeddings[query_row].as_py()], np.float32)
    rows, cosines = [], []
    for start in range(0, len(embeddings), SEARCH_BATCH_SIZE):
        batch = embeddings.slice(start, SEARCH_BATCH_SIZE).combine_chunks()
        embedded_rows = start + np.flatnonzero(batch.is_valid())
        if len(embedded_rows):
            similarities, indices = vector_search.find_neighbours(query, column_to_vectors(batch), k)
            rows.append(embedded_rows[indices[indices >= 0]])
            cosines.append(similarities[indices >= 0])
    return np.concatenate(rows), np.concatenate(cosines)


def _search_ngrams(run: Run, query_row: int) -> tuple[RowIndices, FloatArray]:
    """Return the rows that share an n-gram with `query_row`, and their Jaccard similarities."""
    texts = get_compared_text(run.sides, run.settings.on)
    query_ngrams = np.unique(extract_ngrams(texts[query_row : query_row + 1], run.settings)[0])

    def score_batch(batch: pa.Table) -> FloatArray:
        hashes, offsets = extract_ngrams(batch[0], run.settings)
        keys = sort_unique(np.repeat(np.arange(len(batch)), np.diff(offsets)) << 32 | hashes)  # (row, n-gram) pairs
        rows, is_shared = keys >> 32, np.isin(keys.astype(np.uint32), query_ngrams)
        shared_counts = np.bincount(rows[is_shared], minlength=len(batch))
        ngram_counts = np.bincount(rows, minlength=len(batch))
        similarities = compute_jaccard(np.c_[shared_counts, ngram_counts, np.full(len(batch), len(query_ngrams))])
        return np.where(shared_counts > 0, similarities, 0)

    similarities = np.concatenate(list(map_in_threads(score_batch, iter_batches(pa.table({"text": texts})))))
    rows = np.flatnonzero(similarities)
    return rows, similarities[rows]
