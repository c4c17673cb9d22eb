"""Compare the Ray engine, on two loopback nodes, with the local engine, and measure the cost of each stage.

    python benchmarks/cluster.py DATA [--against REF...] [--layers ...] [--model NAME] [--kill STAGE] [--estimate ROWS]

`--kill` terminates the second node just after that stage starts. CPU time is that of the driver and all Ray processes.
A stage's bytes are everything that it puts into Ray's object store.
"""

import argparse
import gc
import resource
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.cluster_utils import Cluster

from hf_dedup import clean
from hf_dedup.distributed import cluster, collection, shuffles
from hf_dedup.distributed.session import isolate_nodes
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.layers.template import TemplateLayer
from hf_dedup.pipeline import steps

STAGES = {
    "read": (cluster, "read_corpus"),
    "filters": (steps, "run_row_filters"),
    "fingerprints": (DuplicateSearch, "__init__"),
    "leaks": (steps, "find_leaks"),
    "bands": (shuffles, "shuffle_by_band"),
    "skeletons": (DuplicateSearch, "add_skeletons"),
    "families": (TemplateLayer, "run"),
    "embeddings": (DuplicateSearch, "add_embeddings"),
    "cells": (shuffles, "shuffle_by_cell"),
    "scoring": (DuplicateSearch, "score_pairs"),
    "groups": (steps, "find_groups"),
    "write": (cluster, "write_output"),
}
NODE_OPTIONS = {"num_cpus": 1, "object_store_memory": 2 << 30}
FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 3,
}


class StageMeter:
    """Attributes CPU seconds and object-store bytes to the innermost running stage."""

    def __init__(self) -> None:
        self.seconds, self.bytes, self.stack = Counter(), Counter(), ["start"]
        self.seconds_by_pid, self.lock = {}, threading.Lock()
        for name, (owner, attribute) in STAGES.items():
            setattr(owner, attribute, self.measure_stage(name)(getattr(owner, attribute)))
        collection._materialise = self.measure_bytes(collection._materialise)
        threading.Thread(target=self.poll_cpu_times, daemon=True).start()

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        self.record_cpu_times()
        self.stack.append(name)
        yield
        self.record_cpu_times()
        self.stack.pop()

    def measure_bytes(self, materialise: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def materialise_and_count(dataset: Any) -> Any:
            result = materialise(dataset)
            self.bytes[self.stack[-1]] += result.dataset.size_bytes()
            return result

        return materialise_and_count

    def record_cpu_times(self) -> None:
        with self.lock:
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    seconds = sum(process.cpu_times()[:2])
                    self.seconds[self.stack[-1]] += seconds - self.seconds_by_pid.get(process.pid, 0)
                    self.seconds_by_pid[process.pid] = seconds

    def poll_cpu_times(self) -> None:
        """Record periodically, since the CPU time of a process cannot be read after it exits."""
        while True:
            time.sleep(0.5)
            self.record_cpu_times()


@contextmanager
def start_two_nodes() -> Iterator[Cluster]:
    with isolate_nodes():
        nodes = Cluster()
        try:
            nodes.add_node(**NODE_OPTIONS, include_dashboard=False, _system_config=FAST_HEALTH_CHECKS)
            nodes.add_node(**NODE_OPTIONS)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


def schedule_node_failure(stage: str, node: Any) -> None:
    owner, attribute = STAGES[stage]
    run_stage = getattr(owner, attribute)

    def kill_node_and_run_stage(*arguments: Any, **options: Any) -> Any:
        setattr(owner, attribute, run_stage)
        gc.collect()
        threading.Timer(0.5, node.kill_raylet, [False]).start()
        return run_stage(*arguments, **options)

    setattr(owner, attribute, kill_node_and_run_stage)


def print_costs(meter: StageMeter, row_count: int, estimated_rows: float) -> None:
    print(
        f"| Stage | Bytes per row | CPU µs per row | Estimated TB, {estimated_rows:,.0f} rows | Estimated core hours |"
    )
    print("|---|--:|--:|--:|--:|")
    costs = {name: (meter.bytes[name], meter.seconds[name]) for name in (*STAGES, "other") if meter.seconds[name]}
    costs["all"] = tuple(map(sum, zip(*costs.values(), strict=True)))
    for name, (total_bytes, total_seconds) in costs.items():
        size, seconds = total_bytes / row_count, total_seconds / row_count
        estimates = f"{size * estimated_rows / 1e12:,.2f} | {seconds * estimated_rows / 3600:,.1f}"
        print(f"| {name} | {size:,.0f} | {seconds * 1e6:,.1f} | {estimates} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--against", nargs="+")
    parser.add_argument("--layers", default="exact,near,template,semantic")
    parser.add_argument("--model")
    parser.add_argument("--kill", choices=STAGES)
    parser.add_argument("--estimate", type=float, metavar="ROWS", help="Print the costs, and skip the local run.")
    arguments = parser.parse_args()
    options = {"against": arguments.against, "layers": arguments.layers, "model": arguments.model}
    meter = StageMeter()
    with tempfile.TemporaryDirectory() as directory:
        with start_two_nodes() as nodes:
            (second_node,) = nodes.worker_nodes
            if arguments.kill:
                schedule_node_failure(arguments.kill, second_node)
            start = time.perf_counter()
            with meter.measure_stage("other"):
                actual = clean(
                    arguments.data, engine="ray", address=nodes.address, out=Path(directory, "out"), **options
                )
            row_count, peak = actual.report["rows_in"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(
                f"{row_count:,} rows in {time.perf_counter() - start:.1f} s; the driver's peak memory was {peak:,} MiB"
            )
            print(f"The second node {'is running' if 'raylet' in second_node.all_processes else 'was killed'}")
        if arguments.estimate:
            print_costs(meter, row_count, arguments.estimate)
            return
        expected = clean(arguments.data, **options)
        rows = list(zip(actual.run.scores.to_pylist(), expected.run.scores.to_pylist(), strict=True))
    difference_count = sum(a["verdict"] != b["verdict"] for a, b in rows)
    print(f"Verdicts: {dict(Counter(row['verdict'] for _, row in rows))}")
    print(f"{difference_count:,} verdicts differ; {sum(a != b for a, b in rows):,} rows differ in any column")
    sys.exit(bool(difference_count))


if __name__ == "__main__":
    main()
