"""Nearest-neighbour search by inner product: exact for small inputs, and with an inverted file (IVF) for large ones.

An IVF cell is searched as one matrix product of its members and all the queries that probe it, which is several times
faster than FAISS's query-by-query IVF scan. FAISS runs single-threaded inside our thread pool, so a later fork is safe.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from hf_dedup.encoders.gpu_search import get_search_device, search_blocks_on_device
from hf_dedup.kernels.nearest import merge_top_k, select_top_k
from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import FloatArray, IntArray, RowIndices, Vectors

type SearchBlock = tuple[IntArray, RowIndices]  # (positions among the queries, candidate rows)

MAX_EXACT_ROWS = 12_000  # an exact search of this many rows takes about a second
ROWS_PER_CELL = 200
TRAINING_ROWS_PER_CELL, KMEANS_ITERATIONS = 40, 6
PROBE_COUNT = 6  # cells per query; on 50,000 prompts they contain 0.998 of the neighbours with a cosine of 0.8 or more
BLOCK_SIZE = 2048  # maximum queries, and maximum candidates, in one matrix product
ROUNDING_ERROR = 1e-5  # of a cosine from a matrix product
EXTRA_NEIGHBOURS = 4  # fetched for re-ranking, since rounding can swap the last neighbours
PAIR_BLOCK_SIZE = 512  # pairs per inner-product step, so that the gathered vectors stay in the CPU cache


def compute_cell_count(row_count: int) -> int:
    """Return the number of IVF cells for `row_count` vectors."""
    return min(row_count // ROWS_PER_CELL, int(2 * row_count**0.5))


def fit_centroids(vectors: Vectors, sample_rows: RowIndices) -> Vectors | None:
    """Fit IVF centroids for the rows `sample_rows` of `vectors`, or return None if an exact search is fast enough.

    Only the first `TRAINING_ROWS_PER_CELL` rows per cell are read, so `sample_rows` must be in a random order.
    """
    if len(sample_rows) <= MAX_EXACT_ROWS:
        return None
    cell_count = compute_cell_count(len(sample_rows))
    sample = vectors[sample_rows[: cell_count * TRAINING_ROWS_PER_CELL]]
    centroids = sample[:cell_count].copy()
    # Spherical k-means on this module's search. `faiss.Kmeans` would use one core, or threads that break a fork.
    for _ in range(KMEANS_ITERATIONS):
        for cell, members in enumerate(_group_by_cell(find_neighbours(sample, centroids, 1)[1], cell_count)):
            if norm := np.linalg.norm(total := sample[members].sum(axis=0)):
                centroids[cell] = total / norm
    return centroids


def find_neighbours(
    queries: Vectors,
    vectors: Vectors,
    k: int,
    centroids: Vectors | None = None,
    *,
    query_rows: RowIndices | None = None,
    candidate_rows: RowIndices | None = None,
    min_similarity: float = -np.inf,
    reproducible: bool = False,
) -> tuple[FloatArray, RowIndices]:
    """Find the `k` rows of `vectors` with the largest inner product for each query.

    Args:
        queries: The query vectors. A query that is also a candidate matches itself.
        vectors: The candidate vectors.
        k: The number of neighbours per query.
        centroids: IVF centroids from `fit_centroids`, or None for an exact search.
        query_rows: The rows of `queries` to search for. Default: all.
        candidate_rows: The rows of `vectors` to search in. Default: all.
        min_similarity: Neighbours with a lower inner product are omitted.
        reproducible: Recompute the similarities pair by pair, and break ties by the lower row. The rounding of a
            matrix product depends on its shape, so otherwise the last digit depends on the other queries.

    Returns:
        Similarities and rows, each of shape [queries, k], in descending order and padded with -inf and -1.

    >>> vectors = np.array([[1, 0], [0, 1], [0.6, 0.8]], np.float32)
    >>> find_neighbours(vectors[:1], vectors, 3, min_similarity=0.5)[1].tolist()
    [[0, 2, -1]]
    """
    query_rows = np.arange(len(queries)) if query_rows is None else query_rows
    candidate_rows = np.arange(len(vectors)) if candidate_rows is None else candidate_rows
    if centroids is None:
        query_blocks = _split_rows(np.arange(len(query_rows)), BLOCK_SIZE // 2)
        blocks = list(product(query_blocks, _split_rows(candidate_rows, BLOCK_SIZE)))
    else:
        probed_cells = find_probed_cells(queries, centroids, query_rows)
        if queries is vectors and np.array_equal(query_rows, candidate_rows):
            assigned_cells = probed_cells[:, :1]
        else:
            assigned_cells = find_neighbours(vectors, centroids, 1, query_rows=candidate_rows)[1]
        blocks = plan_cell_blocks(probed_cells, assigned_cells, candidate_rows, len(centroids))
    if not reproducible:
        return _search_blocks(queries, vectors, k, query_rows, blocks, min_similarity)

    _, rows = _search_blocks(
        queries, vectors, k + EXTRA_NEIGHBOURS, query_rows, blocks, min_similarity - ROUNDING_ERROR
    )
    similarities, is_found = np.full(rows.shape, -np.inf, np.float32), rows >= 0
    similarities[is_found] = compute_inner_products(queries, vectors, query_rows[is_found.nonzero()[0]], rows[is_found])
    is_too_low = similarities < np.float32(min_similarity)
    similarities[is_too_low], rows[is_too_low] = -np.inf, -1
    order = np.lexsort((rows, -similarities))[:, :k]
    return np.take_along_axis(similarities, order, 1), np.take_along_axis(rows, order, 1)


def compute_inner_products(left: Vectors, right: Vectors, left_rows: RowIndices, right_rows: RowIndices) -> FloatArray:
    """Return the inner product of each pair of rows. A result does not depend on the other pairs."""
    products = np.empty(len(left_rows), np.float32)
    for start in range(0, len(products), PAIR_BLOCK_SIZE):
        block = slice(start, start + PAIR_BLOCK_SIZE)
        products[block] = np.einsum("ij,ij->i", left[left_rows[block]], right[right_rows[block]])
    return products


def find_probed_cells(vectors: Vectors, centroids: Vectors, rows: RowIndices | None = None) -> IntArray:
    """Return the IVF cells that each vector probes, nearest first. A vector is a member of its first cell."""
    return find_neighbours(vectors, centroids, min(PROBE_COUNT, len(centroids)), query_rows=rows)[1]


def plan_cell_blocks(
    probed_cells: IntArray, assigned_cells: IntArray, candidate_rows: RowIndices, cell_count: int
) -> list[SearchBlock]:
    """List the matrix products of an IVF search, given the cells of the queries and of `candidate_rows`."""
    members = [candidate_rows[positions] for positions in _group_by_cell(assigned_cells, cell_count)]
    return [block for block in _iter_blocks(_group_by_cell(probed_cells, cell_count), members) if len(block[1])]


def _search_blocks(
    queries: Vectors, vectors: Vectors, k: int, query_rows: RowIndices, blocks: list[SearchBlock], min_similarity: float
) -> tuple[FloatArray, RowIndices]:
    if (device := get_search_device(queries, vectors, blocks)) is not None:
        return search_blocks_on_device(device, queries, vectors, k, query_rows, blocks, min_similarity)

    def search_block(block: SearchBlock) -> tuple[IntArray, FloatArray, RowIndices]:
        import faiss

        faiss.omp_set_num_threads(1)
        positions, members = block
        block_queries, block_vectors = queries[query_rows[positions]], vectors[members]
        block_result = _allocate_result(len(positions), k)
        # `faiss.knn` would also rank the candidates below `min_similarity`.
        distances = faiss.pairwise_distances(block_queries, block_vectors)
        norms = np.vecdot(block_queries, block_queries), np.vecdot(block_vectors, block_vectors)
        select_top_k(distances, *norms, members, min_similarity, *block_result)
        return positions, *block_result

    similarities, rows = _allocate_result(len(query_rows), k)
    with show_progress("Searching", len(blocks), "blocks") as advance:
        for positions, block_similarities, block_rows in map_in_threads(search_block, blocks):
            merge_top_k(positions, block_similarities, block_rows, similarities, rows)
            advance(1)
    return similarities, rows


def _group_by_cell(cells: IntArray, cell_count: int) -> list[IntArray]:
    """Return, for each cell, the positions of the rows of `cells` that contain it."""
    order = np.argsort(cells.ravel().astype(np.min_scalar_type(cell_count)), kind="stable")
    return np.split(order // cells.shape[1], np.cumsum(np.bincount(cells.ravel(), minlength=cell_count))[:-1])


def _iter_blocks(queries_by_cell: list[IntArray], members_by_cell: list[RowIndices]) -> Iterator[SearchBlock]:
    """Split an oversized cell, and search each slice with its share of the queries only, to keep the time linear."""
    for positions, members in zip(queries_by_cell, members_by_cell, strict=True):
        slice_count = max(-(-len(members) // BLOCK_SIZE), 1)
        slices = zip(np.array_split(positions, slice_count), np.array_split(members, slice_count), strict=True)
        for query_slice, member_slice in slices:
            yield from product(_split_rows(query_slice, BLOCK_SIZE), [member_slice])


def _split_rows(rows: RowIndices, size: int) -> list[RowIndices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _allocate_result(query_count: int, k: int) -> tuple[FloatArray, RowIndices]:
    return np.full((query_count, k), -np.inf, np.float32), np.full((query_count, k), -1, np.int64)
