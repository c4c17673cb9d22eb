"""Measure the incremental index: the time of a batch, its agreement with a single run, and a stream's memory.

    python benchmarks/incremental.py fill DATA INDEX [--stored 1000000] [--cleaned N] [--layers ...] [--model NAME]
    python benchmarks/incremental.py time DATA INDEX [--runs 3]
    python benchmarks/incremental.py agree DATA [--batches 10] [--layers ...] [--model NAME]
    python benchmarks/incremental.py stream DATA [--layers ...]

`fill` holds out 5,000 random rows of DATA and stores the others. If those are too few, it continues with concatenations
of two random rows. It can be interrupted and resumed. `time` adds the 5,000 rows with `hf-dedup index add`, with the
embedding cache off, and removes them again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup import Index, Settings, clean
from hf_dedup.corpus import Corpus
from hf_dedup.encoders import load_encoder
from hf_dedup.index.binding import load_index_encoder, resolve_settings
from hf_dedup.index.catalogue import BatchRecord, open_catalogue
from hf_dedup.index.row_store import RowStore
from hf_dedup.layers.partition import Partition
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.run import Run
from hf_dedup.tables import SIDES

HELD_OUT_ROWS, BATCH_ROWS = 5000, 125_000


def split_texts(data: str) -> tuple[pa.Array, pa.Array]:
    """Return the texts of the held-out rows, and those of the other rows."""
    texts = get_compared_text(Corpus.from_data(data, Settings()).sides, "row").combine_chunks()
    is_held_out = np.random.default_rng(0).permutation(len(texts)) < HELD_OUT_ROWS
    return texts.filter(is_held_out), texts.filter(~is_held_out)


def count_stored_rows(index: Index) -> int:
    return sum(batch["rows_stored"] for batch in index.batches()) if index.directory.exists() else 0


def store_without_cleaning(index: Index, rows: pa.Table, name: str) -> None:
    with open_catalogue(index.directory) as catalogue:
        settings = resolve_settings(catalogue, None, {})
        batch = Partition(Corpus.from_data(rows, settings), settings)
        record = BatchRecord(name, name, catalogue["serials"], np.ones(len(rows), bool), np.empty(0, np.int64))
        catalogue.insert_batch(record, batch.corpus.part_offsets)
        columns = {"serial": record.serials, "id": pa.nulls(len(rows), pa.large_string())}
        columns |= {side: batch.corpus.sides[side] for side in SIDES}
        if "template" in settings.layers:
            batch.add_skeletons()
            columns["skeleton"] = batch.get_column("skeleton")
        if encoder := load_index_encoder(catalogue, settings):
            batch.add_embeddings(batch.rows, encoder)
            columns["embedding"] = batch.get_column("embedding")
        RowStore(catalogue).insert_rows(pa.table(columns), settings)


def fill_index(data: str, index: Index, row_count: int, cleaned_batches: float, options: dict[str, str]) -> None:
    _, texts = split_texts(data)
    for number in count(len(index.batches()) if index.directory.exists() else 0):
        if (missing_count := row_count - count_stored_rows(index)) <= 0:
            return
        if not len(batch := texts[number * BATCH_ROWS :][:BATCH_ROWS]):
            halves = np.random.default_rng(number).integers(len(texts), size=(2, min(BATCH_ROWS, missing_count + 1000)))
            batch = pc.binary_join_element_wise(*map(texts.take, halves), pa.scalar(" ", texts.type))
        start = time.perf_counter()
        if number < max(cleaned_batches, 1):  # the first batch fixes the settings
            index.add(pa.table({"text": batch}), batch=str(number), **options)
        else:
            store_without_cleaning(index, pa.table({"text": batch}), str(number))
        seconds = time.perf_counter() - start
        print(f"{count_stored_rows(index):,} stored; {len(batch):,} took {seconds:.1f} s", flush=True)


def time_batch(data: str, index: Index, run_count: int) -> None:
    os.environ["HF_DEDUP_CACHE_GB"] = "0"
    texts, row_count = split_texts(data)[0].to_pylist(), count_stored_rows(index)
    row_bytes = sum(path.stat().st_size for path in index.directory.rglob("*")) / row_count
    with open_catalogue(index.directory) as catalogue:
        settings, segment_count = catalogue["settings"], len(catalogue.segments)
    print(
        f"{row_count:,} rows in {segment_count} segments, {row_bytes:,.0f} bytes per row; layers {settings['layers']}"
    )
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "new.jsonl")).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        command = [sys.executable, "-c", "from hf_dedup.cli import main; main()", "index", "add", index.directory, path]
        for _ in range(run_count):
            start = time.perf_counter()
            subprocess.run([*command, "--batch", "new"], check=True, stdout=subprocess.DEVNULL)
            print(f"{time.perf_counter() - start:.2f} s to add {len(texts):,} rows", end="; ")
            print(f"{index.remove(batch='new'):,} were kept", flush=True)
    if "model" in settings:
        start = time.perf_counter()
        load_encoder(settings["model"]).encode(texts)
        print(f"{time.perf_counter() - start:.2f} s to load {settings['model']} and embed them")


def list_outcomes(*runs: Run) -> list[str]:
    rows = (row for run in runs for row in run.scores.select(["verdict", "reason"]).to_pylist())
    return [f"{row['verdict']} ({row['reason']})" if row["reason"] else row["verdict"] for row in rows]


def compare_with_single_run(data: str, batch_count: int, options: dict[str, str]) -> None:
    (part,) = Corpus.from_data(data, Settings()).parts
    rows, size = part.table, -(-len(part.table) // batch_count)
    with tempfile.TemporaryDirectory() as directory:
        runs = [Index(directory).add(rows[start : start + size], **options).run for start in range(0, len(rows), size)]
    single_run = clean(rows, **{"model": runs[0].profile.model} | options).run
    counts = Counter(zip(list_outcomes(single_run), list_outcomes(*runs), strict=True))
    print("| In one run | In batches | Rows |\n|---|---|--:|")
    for (single_outcome, batch_outcome), row_count in sorted(counts.items()):
        print(f"| {single_outcome} | {batch_outcome} | {row_count:,} |")


def measure_stream(data: str, options: dict[str, str]) -> None:
    from datasets import IterableDataset

    def read_anonymous_mib() -> int:
        """Return the resident memory without mapped files, whose pages the kernel can evict."""
        return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) >> 10

    start, peak = time.perf_counter(), 0
    for number, _ in enumerate(clean(IterableDataset.from_json(data), **options).scored, 1):
        peak = max(peak, read_anonymous_mib()) if number % 1000 == 0 else peak
        if number % 100_000 == 0:
            print(f"{number:,} rows, {time.perf_counter() - start:.1f} s, at most {peak:,} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["fill", "time", "agree", "stream"])
    parser.add_argument("data")
    parser.add_argument("index", nargs="?", type=Index)
    parser.add_argument("--stored", type=int, default=1_000_000)
    parser.add_argument("--cleaned", type=int, default=np.inf, help="Store any further batches without cleaning them.")
    parser.add_argument("--batches", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--layers")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    options = {name: value for name in ("layers", "model") if (value := getattr(arguments, name))}
    if arguments.command in ("fill", "time") and not arguments.index:
        parser.error(f"{arguments.command} needs INDEX")
    match arguments.command:
        case "fill":
            fill_index(arguments.data, arguments.index, arguments.stored, arguments.cleaned, options)
        case "time":
            time_batch(arguments.data, arguments.index, arguments.runs)
        case "agree":
            compare_with_single_run(arguments.data, arguments.batches, options)
        case "stream":
            measure_stream(arguments.data, options)


if __name__ == "__main__":
    main()
