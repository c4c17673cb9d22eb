"""The protocol of an execution back end, and its single-process implementation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.layers.lsh import find_lsh_pairs
from hf_dedup.layers.partition import Column, Partition
from hf_dedup.profile import Profile
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_row_bytes
from hf_dedup.typing import FloatArray, IntArray, RowIndices, Vectors

type RowTask[T] = Callable[[pa.Table, RowIndices], T]
type NeighbourPairs = tuple[RowIndices, RowIndices, FloatArray]  # queries, neighbours and cosines; best first per query

MAX_BATCH_PAIRS = 1 << 19  # scoring takes a few hundred bytes per pair


class Backend(Protocol):
    """Runs tasks where the rows are. The pipeline reads text and vectors only through these methods.

    A task may be pickled, so it must not refer to the back end. `uses_encoder` schedules it on a GPU if there is one.

    Attributes:
        corpus: The whole corpus. On a cluster its schemas and lengths are real, and every value is null.
        settings: The settings of the run.
        side_names: The compared sides that have text in any row.
    """

    corpus: Corpus
    settings: Settings

    @property
    def side_names(self) -> list[str]: ...

    @property
    def row_bytes(self) -> IntArray:
        """The UTF-8 size of each row's sides."""

    def map_partitions[T](self, task: Callable[[Partition], T], *, uses_encoder: bool = False) -> list[T]:
        """Return the result of `task` for each partition, in row order. There is at least one partition."""

    def update_partitions(self, task: Callable[[Partition], None], *, uses_encoder: bool = False) -> None:
        """Run `task` on each partition, and persist its changes to `Partition.features`."""

    def map_rows[T](
        self, row_sets: Sequence[RowIndices], columns: Sequence[str], task: RowTask[T], *, uses_encoder: bool = False
    ) -> Iterable[T]:
        """Return `task(table, positions)` for each array in `row_sets`.

        `table` has `columns` (see `Partition.get_column`) for at least those rows, and `positions` is the array with
        each row replaced by its position in `table`.
        """

    def split_pairs(self, pairs: RowIndices) -> list[RowIndices]:
        """Split pairs[2, n] into at least one batch, each small enough for one task."""

    def find_lsh_pairs(self, rows: RowIndices, threshold: float) -> tuple[RowIndices, RowIndices]:
        """Return the result of `lsh.find_lsh_pairs` on the feature `sketch`."""

    def find_neighbours(
        self, query_rows: RowIndices, candidate_rows: RowIndices, k: int, min_similarity: float, profile: Profile
    ) -> NeighbourPairs:
        """Return at least the `k` nearest candidates of each query by the feature `embedding`, centred by `profile`."""

    def get_output_column(self, name: str) -> Column:
        """Return a feature for `Run.scores`. A cluster returns nulls, since its workers write the values."""

    def get_max_task_memory(self) -> float:
        """Return the bytes of memory that a task can use if it gathers all rows."""


class LocalBackend:
    """Runs every task in this process, on one partition that holds the whole corpus.

    Args:
        corpus: The rows.
        settings: The settings of the run.
        precomputed: `skeleton` and `embedding` columns with one value per row, computed under the same settings and
            model. Null values are computed.
    """

    def __init__(self, corpus: Corpus, settings: Settings, precomputed: dict[str, Column] | None = None) -> None:
        self.corpus, self.settings = corpus, settings
        self.partition = Partition(corpus, settings, precomputed=precomputed or {})

    @property
    def side_names(self) -> list[str]:
        return list(self.partition.compared_sides.column_names)

    @property
    def row_bytes(self) -> IntArray:
        return get_row_bytes(self.corpus.sides)

    def map_partitions[T](self, task: Callable[[Partition], T], *, uses_encoder: bool = False) -> list[T]:
        return [task(self.partition)]

    def update_partitions(self, task: Callable[[Partition], None], *, uses_encoder: bool = False) -> None:
        task(self.partition)

    def map_rows[T](
        self, row_sets: Sequence[RowIndices], columns: Sequence[str], task: RowTask[T], *, uses_encoder: bool = False
    ) -> Iterable[T]:
        table = self.partition.select_columns(columns)
        return (task(table, rows) for rows in row_sets)

    def split_pairs(self, pairs: RowIndices) -> list[RowIndices]:
        return np.split(pairs, range(MAX_BATCH_PAIRS, pairs.shape[1], MAX_BATCH_PAIRS), axis=1)

    def find_lsh_pairs(self, rows: RowIndices, threshold: float) -> tuple[RowIndices, RowIndices]:
        return find_lsh_pairs(self.partition.features["sketch"], threshold, rows)

    def find_neighbours(
        self, query_rows: RowIndices, candidate_rows: RowIndices, k: int, min_similarity: float, profile: Profile
    ) -> NeighbourPairs:
        vectors = profile.centre_vectors(self.partition.features["embedding"])
        return find_neighbour_pairs(vectors, query_rows, candidate_rows, k, min_similarity, profile.centroids)

    def get_output_column(self, name: str) -> Column:
        return self.partition.get_column(name)

    def get_max_task_memory(self) -> float:
        return np.inf  # the rows are already in this process


def apply_to_rows[T](
    backend: Backend, rows: RowIndices, columns: Sequence[str], task: RowTask[T], *, uses_encoder: bool = False
) -> T:
    """Return the result of `Backend.map_rows` for one set of rows."""
    (result,) = backend.map_rows([rows], columns, task, uses_encoder=uses_encoder)
    return result


def find_neighbour_pairs(
    vectors: Vectors,
    query_rows: RowIndices,
    candidate_rows: RowIndices,
    k: int,
    min_similarity: float,
    centroids: Vectors | None = None,
) -> NeighbourPairs:
    """Search `vectors` against themselves, and return the result without its padding."""
    cosines, neighbours = find_neighbours(
        vectors,
        vectors,
        k,
        centroids,
        query_rows=query_rows,
        candidate_rows=candidate_rows,
        min_similarity=min_similarity,
    )
    is_found = neighbours >= 0
    return np.repeat(query_rows, is_found.sum(axis=1)), neighbours[is_found], cosines[is_found]
