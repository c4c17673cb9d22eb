"""Time grouping, selection and splitting of rows that are already embedded.

    python benchmarks/groups.py --rows 1000000
    python benchmarks/groups.py --rows 50000 100000 200000 --flood

The corpus is synthetic, so nothing is embedded. Prompts have 20 words and 384-dimensional vectors. Half of the rows are
rewordings, four to a task; with --flood, all rows are variants of two prompts. Each size runs in a new process.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from timing import POLL_SECONDS, get_private_bytes

from hf_dedup import Result, clean
from hf_dedup.encoders import load_encoder
from hf_dedup.groups.clustering import build_groups
from hf_dedup.io.arrow_tables import allocate_matrix

DIMENSION, WORD_COUNT, VOCABULARY_SIZE, TOPIC_COUNT = 384, 20, 30_000, 2000
BATCH_ROWS = 20_000


def build_corpus(row_count, flood):
    """Return texts and unit vectors. Rewordings have a cosine of 0.93, and rows of one topic 0.5."""
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    tasks = rows % 2 if flood else np.where(rows < row_count // 2, rows // 4 * 4, rows)
    vocabulary = pa.array(
        ["".join(letters) for letters in rng.choice(list("abcdefghiklmnoprstuw"), (VOCABULARY_SIZE, 5))]
    )
    topics = rng.standard_normal((TOPIC_COUNT, DIMENSION), np.float32)
    vectors, texts = allocate_matrix(row_count, DIMENSION), []
    for start in range(0, row_count, BATCH_ROWS):
        batch_tasks, inverse = np.unique(tasks[start : start + BATCH_ROWS], return_inverse=True)
        task_rng = np.random.default_rng(batch_tasks[0] + 1)
        centres = topics[task_rng.integers(TOPIC_COUNT, size=len(batch_tasks))]
        centres += 0.93 * task_rng.standard_normal(centres.shape, np.float32)
        batch = centres[inverse] + 0.37 * rng.standard_normal((len(inverse), DIMENSION), np.float32)
        vectors[start : start + len(batch)] = batch / np.linalg.norm(batch, axis=1, keepdims=True)
        words = (VOCABULARY_SIZE ** task_rng.random((len(batch_tasks), WORD_COUNT))).astype(int)[inverse]  # Zipf's law
        words[:, [0, -1]] = rng.integers(400, size=(len(words), 2))  # a rewording changes two common words
        texts.append(pc.binary_join_element_wise(*(vocabulary.take(column) for column in words.T), " "))
    return pa.chunked_array(texts), vectors


def measure_steps(row_count, flood, check_leaks):
    texts, vectors = build_corpus(row_count, flood)
    run, seconds = clean(pa.table({"text": texts}), layers=["exact"]).run, {}

    def time_step(name, function):
        started = time.perf_counter()
        value = function()
        seconds[name] = time.perf_counter() - started
        return value

    encoder = load_encoder(lambda texts: np.ones((len(texts), DIMENSION)))  # unused: every row's vector is reused
    options = {"kept_rows": np.arange(row_count), "pairs": run.pairs, "has_vector": np.ones(row_count, bool)}
    groups = time_step(
        "group", lambda: build_groups(run.sides, run.settings, run.profile, encoder=encoder, vectors=vectors, **options)
    )
    result = Result(replace(run, groups=groups))
    time_step("select", lambda: result.select(size=0.1).kept)
    if not flood:
        time_step("split", lambda: result.train_test_split(check_leaks=False))
        if check_leaks:
            time_step("split with a lexical leak check", result.train_test_split)
    timings = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    counts = f"{pc.count_distinct(groups['group_id']).as_py():,} groups"
    return f"{row_count:,} rows, {counts}: {timings}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000])
    parser.add_argument("--flood", action="store_true")
    parser.add_argument("--check-leaks", action="store_true", help="also time the split with its leak check")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for row_count in arguments.rows:
            job, peak = pool.submit(measure_steps, row_count, arguments.flood, arguments.check_leaks), 0
            while wait([job], POLL_SECONDS).not_done:
                with suppress(psutil.Error):
                    peak = max([peak, *map(get_private_bytes, psutil.Process().children())])
            print(f"{job.result()}; peak {peak / 1e9:.1f} private GB", flush=True)


if __name__ == "__main__":
    main()
