"""A default run on a GPU, beside `SentenceTransformer.encode` in half precision with an exact search in torch.

    python benchmarks/gpu.py MODEL_DIRECTORY rows.jsonl[.gz] [--rows 500000] [--cpu-rows 20000]

Each row has a `text`. Both sides are timed in this process after a warm-up, with no embedding cached. The first
`--cpu-rows` rows are also cleaned on the CPU, to compare the verdicts.
"""

import argparse
import gzip
import json
import os
import time
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from hf_dedup import clean

NEIGHBOUR_COUNT, QUERY_BLOCK_SIZE, PEER_BATCH_SIZE, WARM_UP_ROWS = 8, 4096, 512, 15_000


def run_peer(model: SentenceTransformer, texts: list[str]) -> np.ndarray:
    vectors = model.encode(texts, batch_size=PEER_BATCH_SIZE, normalize_embeddings=True, convert_to_tensor=True)
    blocks = [(block @ vectors.T).topk(NEIGHBOUR_COUNT + 1).indices for block in vectors.split(QUERY_BLOCK_SIZE)]
    return torch.cat(blocks).cpu().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--cpu-rows", type=int, default=20_000)
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    os.environ["HF_DEDUP_CACHE_GB"] = "0"
    with (gzip.open if arguments.data.suffix == ".gz" else open)(arguments.data, "rb") as lines:
        texts = [json.loads(line)["text"] for line in islice(lines, arguments.rows)]
    options = {"model": arguments.model, "device": arguments.device}

    peer_model = SentenceTransformer(arguments.model, device=arguments.device).half()
    run_peer(peer_model, texts[:WARM_UP_ROWS])
    clean(texts[:WARM_UP_ROWS], **options)
    start = time.perf_counter()
    run_peer(peer_model, texts)
    peer_seconds, start = time.perf_counter() - start, time.perf_counter()
    result = clean(texts, **options)
    seconds = time.perf_counter() - start
    print(
        f"{len(texts):,} rows: peer {peer_seconds:.1f} s, hf-dedup {seconds:.1f} s, {peer_seconds / seconds:.2f} times"
    )
    print("Seconds by step:", {step: round(value, 1) for step, value in result.run.seconds.items()}, flush=True)

    sample = texts[: arguments.cpu_rows]
    runs = [clean(sample, **options | {"device": device}).run for device in (arguments.device, "cpu")]
    backends = " and ".join(run.profile.backend for run in runs)
    agreement = np.mean(runs[0].scores["verdict"].to_numpy() == runs[1].scores["verdict"].to_numpy())
    print(f"Equal verdicts on {len(sample):,} rows, {backends}: {agreement:.4f}")


if __name__ == "__main__":
    main()
