"""Top-k selection for the nearest-neighbour search.

`similarities` (float32) and `neighbours` (int64) have shape [queries, k], in descending order, padded with -inf and -1.
"""

import numpy as np

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import FloatArray, IntArray, RowIndices


@kernel
def select_top_k(
    distances: FloatArray,
    query_norms: FloatArray,
    candidate_norms: FloatArray,
    candidate_rows: RowIndices,
    min_similarity: float,
    similarities: FloatArray,
    neighbours: RowIndices,
) -> None:
    """Insert the inner products of at least `min_similarity`, from squared distances[query, candidate] and norms."""
    half = np.float32(0.5)
    for query in range(len(distances)):
        threshold = np.float32(min_similarity)
        for candidate in range(len(candidate_rows)):
            similarity = (query_norms[query] + candidate_norms[candidate] - distances[query, candidate]) * half
            if similarity >= threshold and similarity > similarities[query, -1]:
                _insert_neighbour(similarities, neighbours, query, similarity, candidate_rows[candidate])


@kernel
def merge_top_k(
    queries: IntArray,
    block_similarities: FloatArray,
    block_neighbours: RowIndices,
    similarities: FloatArray,
    neighbours: RowIndices,
) -> None:
    """Merge one block's result, which has a row for each of `queries`, into the result for all queries."""
    for position, query in enumerate(queries):
        for rank in range(block_similarities.shape[1]):
            similarity = block_similarities[position, rank]
            if similarity <= similarities[query, -1]:
                break
            _insert_neighbour(similarities, neighbours, query, similarity, block_neighbours[position, rank])


@inline_kernel
def _insert_neighbour(
    similarities: FloatArray, neighbours: RowIndices, query: int, similarity: np.float32, row: int
) -> None:
    """Insert `row` in sorted order, evicting the last neighbour. An earlier insertion wins a tie."""
    rank = similarities.shape[1] - 1
    while rank and similarities[query, rank - 1] < similarity:
        similarities[query, rank], neighbours[query, rank] = similarities[query, rank - 1], neighbours[query, rank - 1]
        rank -= 1
    similarities[query, rank], neighbours[query, rank] = similarity, row
