"""Measure the throughput and latency of `hf-dedup serve`, with clients that each wait for their previous response.

    python benchmarks/server.py ROWS REFERENCE [--clients 1 4 16] [--seconds 3] [--layers exact,near]

It starts its own server on a free loopback port, with the embedding cache off. The clients share the server's cores.
"""

import argparse
import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np

from hf_dedup.io import read_part
from hf_dedup.io.conversion import to_records
from hf_dedup.rows.sides import detect_layout, get_compared_text, to_sides
from hf_dedup.settings import Settings

MAX_ROWS = 4096


@contextmanager
def start_server(reference: str, layers: str) -> Iterator[int]:
    """Run the server, and yield its port."""
    command = [sys.executable, "-c", "from hf_dedup.cli import main; main()", "serve", "--port", "0"]
    command += ["--against", reference, "--layers", layers]
    environment = os.environ | {"HF_DEDUP_CACHE_GB": "0"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            port_match = re.search(r":(\d+)/", process.stdout.readline())
            yield int(port_match[1]) if port_match else sys.exit("the server did not start")
        finally:
            process.terminate()


def build_workloads(source: str) -> dict[str, tuple[str, int, list[dict]]]:
    """Map each workload's name to its path, the rows or pairs in one request, and the request bodies."""
    table = read_part("rows", source, Settings()).table[:MAX_ROWS]
    rows, texts = to_records(table), get_compared_text(to_sides(table, detect_layout(table.schema)), "row").to_pylist()
    workloads = {"compare": ("/compare", 1, [{"a": a, "b": b} for a, b in itertools.pairwise(texts)])}
    for size in (1, min(64, len(rows))):
        batches = [{"rows": rows[start : start + size]} for start in range(0, len(rows) - size + 1, size)]
        workloads[f"check, {size} a request"] = "/check", size, batches
    return workloads


def measure_latencies(
    port: int, path: str, bodies: list[dict], clients: int, seconds: float
) -> tuple[list[float], float]:
    """Return the latency of each request and the total duration, in seconds."""
    encoded = itertools.cycle([json.dumps(body, default=str).encode() for body in bodies])
    started = time.perf_counter()

    def run_client(_: int) -> list[float]:
        latencies = []
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            while (sent := time.perf_counter()) < started + seconds:
                connection.request("POST", path, next(encoded), {"Content-Type": "application/json"})
                response = connection.getresponse()
                content = response.read()
                if response.status != 200:
                    raise RuntimeError(f"{path} returned {response.status}: {content.decode()}")
                latencies.append(time.perf_counter() - sent)
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        latencies = [latency for measured in pool.map(run_client, range(clients)) for latency in measured]
    return latencies, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows")
    parser.add_argument("reference")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 4, 16], choices=range(1, 65), metavar="N")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--layers", default="exact,near,semantic")
    arguments = parser.parse_args()
    workloads = build_workloads(arguments.rows)
    with start_server(arguments.reference, arguments.layers) as port:
        print("| Request | Clients | Requests | Rows or pairs a second | Median ms | 95% ms | Slowest ms |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for (name, (path, size, bodies)), clients in itertools.product(workloads.items(), arguments.clients):
            latencies, seconds = measure_latencies(port, path, bodies, clients, arguments.seconds)
            percentiles = " | ".join(f"{latency * 1000:,.1f}" for latency in np.percentile(latencies, [50, 95, 100]))
            print(
                f"| {name} | {clients} | {len(latencies):,} | {len(latencies) * size / seconds:,.0f} | {percentiles} |"
            )


if __name__ == "__main__":
    main()
