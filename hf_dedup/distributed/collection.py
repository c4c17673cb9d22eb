"""A collection of keyed Python objects on a cluster, stored as a Ray Dataset with one pickled object per row.

Each object holds many input rows. Ray Data therefore schedules, shuffles, spills and retries in large units, and never
sees the user's columns, whose types may differ between shards.
"""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError

type KeyedItems[T] = Iterable[tuple[int, T]]

BLOCK_SCHEMA = pa.schema({"key": pa.int64(), "item": pa.large_binary()})
# An empty block loses its columns in Ray Data, which then fails to shuffle it. A null item is skipped instead.
PLACEHOLDER_BLOCK = pa.table([[0], [None]], schema=BLOCK_SCHEMA)
# Ray gives each task one core. Its shuffle sets the second variable, and only tasks with equal environments share a
# process, and so its imported modules and loaded model.
WORKER_ENVIRONMENT = {"HF_DEDUP_THREADS": "1", "POLARS_MAX_THREADS": "1"}


def list_node_resources(name: str) -> list[float]:
    """Return the amount of the resource `name` (CPU, GPU or memory) on each live node."""
    import ray

    return [node["Resources"].get(name, 0) for node in ray.nodes() if node["Alive"]]


@dataclass(frozen=True)
class DistributedCollection[T]:
    """Items of type `T` with integer keys. Every operation runs eagerly."""

    dataset: Any

    @staticmethod
    def from_items[Item](items: KeyedItems[Item]) -> "DistributedCollection[Item]":
        """Put (key, item) pairs into Ray's object store."""
        import ray

        blocks = [ray.put(_pack_item(*item)) for item in items]
        dataset = ray.data.from_arrow_refs(blocks or [ray.put(PLACEHOLDER_BLOCK)])
        context = dataset.context  # this dataset's own copy, which derived datasets inherit
        context.enable_progress_bars = context.print_on_execution_start = False
        context.raise_original_map_exception = True
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # it logs every job, and every error twice
        return DistributedCollection(dataset)

    def flat_map[U](
        self, task: Callable[[int, T], KeyedItems[U]], *, uses_gpu: bool = False
    ) -> "DistributedCollection[U]":
        """Return the items that `task(key, item)` yields.

        This uses Ray tasks, whose processes persist and keep their model. An actor pool would hold every core or GPU
        while waiting for the items of a lost node, so that nothing could recompute them.
        """
        gpu_options = {"num_gpus": 1, "max_calls": 0} if uses_gpu else {}  # by default a GPU task ends its process
        return _materialise(
            self.dataset.map_batches(_TaskRunner(task).map_block, batch_size=1, **_get_task_options(), **gpu_options)
        )

    def collect_results[U](self, task: Callable[[T], U], *, uses_gpu: bool = False) -> list[U]:
        """Return `task(item)` for each item, in key order."""
        return self.flat_map(lambda key, item: [(key, task(item))], uses_gpu=uses_gpu).collect_items()

    def reduce_by_key[U](
        self, task: Callable[[int, list[T]], KeyedItems[U]], key_count: int, *, uses_gpu: bool = False
    ) -> "DistributedCollection[U]":
        """Shuffle by key, and pass `task` all items of each key, in any order. Keys must be below `key_count`."""
        if uses_gpu:
            return self.reduce_by_key(lambda key, items: [(key, items)], key_count).flat_map(task, uses_gpu=True)
        grouped = self.dataset.groupby("key", num_partitions=key_count)
        return _materialise(grouped.map_groups(_TaskRunner(task).map_group, **_get_task_options()))

    def concat_items(self, other: "DistributedCollection[T]") -> "DistributedCollection[T]":
        """Return the items of both collections, each in its own block so that any worker can take it."""
        return _materialise(self.dataset.union(other.dataset).repartition(target_num_rows_per_block=1))

    def collect_items(self) -> list[T]:
        """Fetch the items to the driver, in key order."""
        import ray

        items = [item for block in self.dataset.to_arrow_refs() for item in _unpack_items(ray.get(block))]
        return [item for _, item in sorted(items, key=lambda keyed_item: keyed_item[0])]


@dataclass(frozen=True)
class _TaskRunner:
    """Adapts a task on items to Ray Data's functions on blocks."""

    task: Callable[[int, Any], KeyedItems[Any]]

    def map_block(self, block: pa.Table) -> Iterator[pa.Table]:
        yield from self._run_task(_unpack_items(block))

    def map_group(self, group: pa.Table) -> Iterator[pa.Table]:
        items = [item for _, item in _unpack_items(group)]
        yield from self._run_task([(group["key"][0].as_py(), items)] if items else [])

    def _run_task(self, inputs: KeyedItems[Any]) -> Iterator[pa.Table]:
        blocks = (_pack_item(*output) for keyed_input in inputs for output in self.task(*keyed_input))
        yield next(blocks, PLACEHOLDER_BLOCK)
        yield from blocks


def _get_task_options() -> dict[str, Any]:
    return {"batch_format": "pyarrow", "num_cpus": 1, "runtime_env": {"env_vars": dict(WORKER_ENVIRONMENT)}}


def _materialise(dataset: Any) -> DistributedCollection[Any]:
    try:
        return DistributedCollection(dataset.materialize())
    except (DedupError, OSError) as error:
        # Ray's exception is a subclass of the worker's, with a traceback added to its message.
        raise DedupError(str(getattr(error, "cause", error))) from None


def _pack_item(key: int, item: Any) -> pa.Table:
    return pa.table([[key], [pickle.dumps(item, pickle.HIGHEST_PROTOCOL)]], schema=BLOCK_SCHEMA)


def _unpack_items(block: pa.Table) -> Iterator[tuple[int, Any]]:
    for key, item in zip(block["key"], block["item"], strict=True) if len(block) else ():
        if item.is_valid:
            yield key.as_py(), pickle.loads(item.as_buffer())
