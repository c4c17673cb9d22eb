"""The search of a segment's vectors: exact for a small segment, and through a FAISS IVF file for a large one."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from hf_dedup.encoders.neighbours import (
    PROBE_COUNT,
    TRAINING_ROWS_PER_CELL,
    compute_cell_count,
    find_neighbours,
    fit_centroids,
)
from hf_dedup.errors import DedupError
from hf_dedup.layers.semantic import column_to_vectors
from hf_dedup.profile import Profile
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import FloatArray, RowIndices, Vectors

QUANTISATION_ERROR = 0.02  # one byte per dimension changes a cosine by less than this
BATCH_QUERIES = 256


def write_ivf_index(embeddings: pa.ChunkedArray, profile: Profile, path: Path) -> None:
    """Write an IVF index with one byte per dimension to `path`, unless an exact search is fast enough."""
    rows = np.arange(len(embeddings))
    training_rows = np.random.default_rng(0).permutation(rows)[: compute_cell_count(len(rows)) * TRAINING_ROWS_PER_CELL]
    training_vectors = column_to_vectors(take_values(embeddings, training_rows), profile)
    if (centroids := fit_centroids(training_vectors, rows)) is None:  # it reads only that many rows
        return

    def write_index(path: Path) -> None:
        import faiss
        from faiss.contrib.ivf_tools import add_preassigned

        faiss.omp_set_num_threads(1)
        quantiser = faiss.IndexFlatIP(centroids.shape[1])
        quantiser.add(centroids)
        code_type, metric = faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
        index = faiss.IndexIVFScalarQuantizer(quantiser, quantiser.d, quantiser.ntotal, code_type, metric, False)
        index.train(training_vectors)
        for chunk in embeddings.chunks:
            vectors = column_to_vectors(chunk, profile)
            add_preassigned(index, vectors, find_neighbours(vectors, centroids, 1)[1].ravel())
        with path.open("wb") as file:  # a Python file, so that a full disk raises OSError
            faiss.write_index(index, cast(Any, faiss).PyCallbackIOWriter(file.write))

    next(map_in_threads(write_index, [path]))  # OpenMP must not start in the caller's thread, which may fork


def search_vectors(
    queries: Vectors, k: int, embeddings: pa.ChunkedArray, profile: Profile, ivf_path: Path
) -> tuple[FloatArray, RowIndices]:
    """Return cosines, accurate to `QUANTISATION_ERROR`, and positions padded with -1, each of shape [queries, k]."""
    if not ivf_path.exists():
        return find_neighbours(queries, column_to_vectors(embeddings, profile), k)
    import faiss

    try:
        index: Any = faiss.read_index(str(ivf_path), faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)
    except RuntimeError:
        raise DedupError(f"the index file {ivf_path} is damaged; restore the index from a backup") from None
    index.nprobe = 2 * PROBE_COUNT  # within one run, each pair is searched from both of its rows

    def search_batch(start: int) -> Any:
        faiss.omp_set_num_threads(1)
        return index.search(queries[start : start + BATCH_QUERIES], k)

    results = map_in_threads(search_batch, range(0, len(queries), BATCH_QUERIES))
    cosines, positions = map(np.concatenate, zip(*results, strict=True))
    return cosines, positions
