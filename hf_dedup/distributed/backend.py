"""The `Backend` that runs tasks on Ray workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus, create_null_table
from hf_dedup.distributed import shuffles
from hf_dedup.distributed.collection import KeyedItems, list_node_resources
from hf_dedup.distributed.partitions import Partitions, StoredPartition, gather_rows
from hf_dedup.layers.backend import NeighbourPairs, RowTask
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.layers.partition import Column, Partition
from hf_dedup.profile import Profile
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import split_by_size
from hf_dedup.typing import IntArray, RowIndices

PARTITIONS_PER_SHUFFLE_TASK = 8  # a task of a shuffle receives about as many bytes as this many partitions


@dataclass
class RayBackend:
    """The driver's handle on a corpus of at least one row. `layers.backend.Backend` documents the members."""

    corpus: Corpus
    settings: Settings
    side_names: list[str]
    row_bytes: IntArray
    partitions: Partitions
    partition_bytes: int

    def map_partitions[T](self, task: Callable[[Partition], T], *, uses_encoder: bool = False) -> list[T]:
        worker_task = partial(_apply_task, self.settings, task)
        return self.partitions.collect_results(worker_task, uses_gpu=self._uses_gpu(uses_encoder))

    def update_partitions(self, task: Callable[[Partition], None], *, uses_encoder: bool = False) -> None:
        worker_task = partial(_apply_update, self.settings, task)
        self.partitions = self.partitions.flat_map(worker_task, uses_gpu=self._uses_gpu(uses_encoder))

    def map_rows[T](
        self, row_sets: Sequence[RowIndices], columns: Sequence[str], task: RowTask[T], *, uses_encoder: bool = False
    ) -> list[T]:
        # A shuffle runs no task for a key without items, so an empty set gathers row 0.
        distinct_sets = [sort_unique(rows.ravel()) if rows.size else np.zeros(1, np.int64) for rows in row_sets]
        positions = [np.searchsorted(distinct, rows) for distinct, rows in zip(distinct_sets, row_sets, strict=True)]
        worker_task, uses_gpu = partial(_apply_row_task, task, positions), self._uses_gpu(uses_encoder)
        return gather_rows(self.partitions, self.settings, distinct_sets, columns, worker_task, uses_gpu=uses_gpu)

    def split_pairs(self, pairs: RowIndices) -> list[RowIndices]:
        spans = split_by_size(self.row_bytes[pairs].sum(axis=0), self.partition_bytes)
        return [pairs[:, span] for span in spans] or [pairs]

    def find_lsh_pairs(self, rows: RowIndices, threshold: float) -> tuple[RowIndices, RowIndices]:
        task_bytes = PARTITIONS_PER_SHUFFLE_TASK * self.partition_bytes
        return shuffles.shuffle_by_band(self.partitions, len(self.row_bytes), rows, threshold, task_bytes)

    def find_neighbours(
        self, query_rows: RowIndices, candidate_rows: RowIndices, k: int, min_similarity: float, profile: Profile
    ) -> NeighbourPairs:
        search = shuffles.CellSearch(self.settings, profile, k, min_similarity)
        task_bytes = PARTITIONS_PER_SHUFFLE_TASK * self.partition_bytes
        return shuffles.shuffle_by_cell(
            self.partitions, len(self.row_bytes), query_rows, candidate_rows, search, task_bytes
        )

    def get_output_column(self, name: str) -> Column:
        column_type = self.map_partitions(lambda partition: partition.get_column(name).type)[0]
        return create_null_table(pa.schema({name: column_type}), len(self.row_bytes))[name]

    def get_max_task_memory(self) -> float:
        return max(list_node_resources("memory"))

    def _uses_gpu(self, uses_encoder: bool) -> bool:
        return uses_encoder and self.settings.device != "cpu" and any(list_node_resources("GPU"))


def _apply_task[T](settings: Settings, task: Callable[[Partition], T], stored: StoredPartition) -> T:
    return task(stored.to_partition(settings))


def _apply_update(
    settings: Settings, task: Callable[[Partition], None], key: int, stored: StoredPartition
) -> KeyedItems[StoredPartition]:
    task(stored.to_partition(settings))
    yield key, stored


def _apply_row_task[T](task: RowTask[T], positions: list[RowIndices], set_index: int, table: pa.Table) -> T:
    return task(table, positions[set_index])
