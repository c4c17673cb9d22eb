"""Encoder speed and fidelity beside `SentenceTransformer.encode`, and the speed of the embedding cache.

    python benchmarks/encoding.py alpaca_en.jsonl.gz alpaca_zh.jsonl.gz

The files are in the Alpaca layout. Short rows are the instructions; long rows add the input and the output.
Both sides run on a GPU if there is one, and each then counts its best of three runs.
"""

import argparse
import gzip
import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from sentence_transformers import SentenceTransformer

from hf_dedup import add_embedding
from hf_dedup.encoders import ENGLISH, MULTILINGUAL, STATIC, load_encoder, vector_cache
from hf_dedup.encoders.pytorch import get_default_device
from hf_dedup.encoders.sources import locate_model

WARM_UP, REGROUPED = 64, 300  # rows
CPU_ROWS, GPU_ROWS, GPU_REPEATS = 1000, 20_000, 3


def time_call(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def read_texts(path: Path) -> dict[str, list[str]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    random.Random(0).shuffle(rows)
    long = ["\n".join(filter(None, (row["instruction"], row["input"], row["output"]))) for row in rows]
    return {"short": [row["instruction"] for row in rows], "long": long}


def compare_encoders(model: str, label: str, texts: list[str], device: str, repeats: int) -> None:
    reference = SentenceTransformer(str(locate_model(model).directory), device=device).float()
    embed = add_embedding(model=model, device=device)

    def map_embeddings(texts: list[str], **options: Any) -> datasets.Dataset:
        return datasets.Dataset.from_dict({"text": texts}).map(embed, batched=True, **options)

    def time_best_call(function: Callable[..., Any], **options: Any) -> tuple[Any, float]:
        function(texts[:WARM_UP])
        return min((time_call(function, texts, **options) for _ in range(repeats)), key=itemgetter(1))

    expected, theirs = time_best_call(reference.encode, normalize_embeddings=True)
    mapped, ours = time_best_call(map_embeddings)
    vectors = mapped.with_format("numpy")["embedding"][:]
    regrouped = map_embeddings(texts[:REGROUPED][::-1], batch_size=7).with_format("numpy")["embedding"][:][::-1]
    cosines, same = np.vecdot(vectors, expected), (regrouped == vectors[:REGROUPED]).all(axis=1)
    speeds = f"{len(texts) / theirs:,.0f} | {len(texts) / ours:,.0f} | {theirs / ours:.1f}"
    fidelity = f"{cosines.mean():.4f} | {cosines.min():.4f} | {same.sum()} of {len(same)}"
    print(f"| {model.split('/')[-1]} | {label} | {speeds} | {fidelity} |", flush=True)


def time_cache(texts: list[str]) -> None:
    vectors = np.random.default_rng(0).random((len(texts), 384), np.float32)
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(HF_DEDUP_CACHE=directory, HF_DEDUP_CACHE_GB="4")
        vector_cache.store_vectors(vector_cache.hash_texts(texts, "model"), vectors)
        rows = np.arange(len(texts))
        missing, seconds = time_call(
            lambda: vector_cache.fill_cached_vectors(vectors, vector_cache.hash_texts(texts, "model"), rows)
        )
    print(f"cache: {len(texts) - len(missing):,} vectors found in {seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("english", type=Path)
    parser.add_argument("chinese", type=Path)
    parser.add_argument("--rows", type=int, help=f"default: {CPU_ROWS} on the CPU, {GPU_ROWS} on a GPU")
    parser.add_argument("--device", default=get_default_device())
    parser.add_argument("--models", nargs=2, default=[ENGLISH, MULTILINGUAL], help="for English and for Chinese")
    arguments = parser.parse_args()
    os.environ["HF_DEDUP_CACHE_GB"] = "0"
    datasets.disable_progress_bars()
    corpora = {"English": read_texts(arguments.english), "Chinese": read_texts(arguments.chinese)}
    rows, repeats = (CPU_ROWS, 1) if arguments.device == "cpu" else (GPU_ROWS, GPU_REPEATS)

    speeds = "sentence-transformers, rows/s | `add_embedding`, rows/s | Times"
    print(f"| Model | Rows | {speeds} | Mean cosine | Minimum | Same in other batches |\n|---|---|{'--:|' * 6}")
    for model, (language, corpus) in zip(arguments.models, corpora.items(), strict=True):
        for length, texts in corpus.items():
            compare_encoders(model, f"{language}, {length}", texts[: arguments.rows or rows], arguments.device, repeats)
    if arguments.device != "cpu":
        return
    static = load_encoder(STATIC)
    static.encode(["compile the kernels"])
    for language, corpus in corpora.items():
        _, seconds = time_call(static.encode, corpus["long"])
        print(f"static, {language}, long: {len(corpus['long']) / seconds:,.0f} rows/s")
    time_cache(corpora["English"]["long"][:50_000])


if __name__ == "__main__":
    main()
