"""Partitions as a cluster stores them, and the shuffle that gathers arbitrary rows from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.distributed.collection import DistributedCollection, KeyedItems
from hf_dedup.layers.partition import Partition
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import take_rows
from hf_dedup.typing import IntArray, RowIndices

type Partitions = DistributedCollection[StoredPartition]


@dataclass(frozen=True)
class StoredPartition:
    """Consecutive rows of one part. The settings are not stored with them, since they may hold a model."""

    corpus: Corpus
    start: int
    features: dict[str, Any] = field(default_factory=dict)

    def to_partition(self, settings: Settings) -> Partition:
        """Return a `Partition` that shares `features` with this object."""
        return Partition(self.corpus, settings, self.start, self.features)


def gather_rows[T](
    partitions: Partitions,
    settings: Settings,
    row_sets: Sequence[RowIndices],
    columns: Sequence[str],
    task: Callable[[int, pa.Table], T],
    *,
    uses_gpu: bool = False,
) -> list[T]:
    """Return `task(index, table)` for each of `row_sets`, where `table` has `columns` for the rows of that set.

    Each set must be sorted, non-empty and without repeats.
    """
    if not row_sets:
        return []
    rows, set_indices = np.concatenate(row_sets), np.repeat(np.arange(len(row_sets)), list(map(len, row_sets)))
    order = np.argsort(rows, kind="stable")
    slices = partitions.flat_map(partial(_send_rows, settings, columns, rows[order], set_indices[order]))
    return slices.reduce_by_key(partial(_receive_rows, task), len(row_sets), uses_gpu=uses_gpu).collect_items()


def _send_rows(
    settings: Settings, columns: Sequence[str], rows: RowIndices, set_indices: IntArray, _: int, stored: StoredPartition
) -> KeyedItems[tuple[int, pa.Table]]:
    partition = stored.to_partition(settings)
    span = slice(*np.searchsorted(rows, [partition.span.start, partition.span.stop]))
    if span.stop > span.start:
        table, order = partition.select_columns(columns), np.argsort(set_indices[span], kind="stable")
        destinations, offsets = np.unique(set_indices[span][order], return_index=True)
        for destination, set_rows in zip(destinations.tolist(), np.split(rows[span][order], offsets[1:]), strict=True):
            yield destination, (partition.start, take_rows(table, set_rows - partition.start))


def _receive_rows[T](
    task: Callable[[int, pa.Table], T], set_index: int, slices: list[tuple[int, pa.Table]]
) -> KeyedItems[T]:
    yield set_index, task(set_index, pa.concat_tables(table for _, table in sorted(slices, key=lambda item: item[0])))
