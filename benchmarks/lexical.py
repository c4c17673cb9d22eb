"""`--layers exact,near` beside the MinHash tools: whole process, file to file, on the same tokens."""

import json
from pathlib import Path

import inputs
import numpy as np
import pyarrow.parquet as pq
from peers.shingles import THRESHOLD, get_text, list_bigrams
from sklearn.feature_extraction.text import HashingVectorizer
from timing import (
    PEERS,
    WORK,
    create_peer_environment,
    get_empty_path,
    print_header,
    print_row,
    time_clean,
    time_command,
)

PACKAGES = {
    "rensa": "rensa",
    "datasketch": "datasketch",
    "text-dedup": "text-dedup",
    "datatrove": "datatrove[processing]",
}
SLOW_PEERS = "datasketch", "text-dedup", "datatrove"
HEADINGS = "Input", "Tool", "Seconds", "Times ours", "Dropped", "Recall"
REPEATS = 3  # of hf-dedup and rensa, in turn; the best counts
TIMEOUT_FACTOR = 21  # a slow peer is killed after this multiple of our time
SAMPLE_SIZE, MIN_DUPLICATES = 3000, 50


def find_true_duplicates(path: Path) -> tuple[int, set[int]]:
    """Return the row count, and by brute force the sampled rows that reach the threshold with an earlier row."""
    with path.open(encoding="utf-8") as lines:
        texts = (get_text(json.loads(line)) for line in lines)
        sets = HashingVectorizer(analyzer=list_bigrams, binary=True, norm=None, n_features=1 << 24, dtype=np.float32)
        sets = sets.transform(texts)
    sizes, by_gram, found = np.diff(sets.indptr), sets.T.tocsr(), set()
    for row in np.random.default_rng(0).choice(len(sizes), SAMPLE_SIZE, replace=False).tolist():
        shared = np.bincount(by_gram[sets[row].indices].indices, minlength=len(sizes))[:row]
        if (shared >= THRESHOLD * (sizes[:row] + sizes[row] - shared)).any():
            found.add(row)
    return len(sizes), found


def compare_with_peers(label: str, path: Path, slow_peers: tuple[str, ...] = ()) -> None:
    python = create_peer_environment("minhash", "orjson", *(PACKAGES[name] for name in ("rensa", *slow_peers)))
    truth_path = path.with_suffix(".truth")
    if not truth_path.exists():
        truth_path.write_text(json.dumps(find_true_duplicates(path), default=list))
    rows, truth = json.loads(truth_path.read_text())

    def time_peer(name: str, timeout: float = float("inf")):
        (directory := get_empty_path("peer")).mkdir()
        return time_command(python, PEERS / f"with_{name.replace('-', '_')}.py", path, directory, timeout=timeout)

    def print_result(name: str, timing, dropped: set[int], found: set[int]) -> None:
        figures = f"{timing.seconds:.1f}", f"{timing.seconds / ours.seconds:.1f}"
        recall = f"{len(found.intersection(truth)) / len(truth):.3f}" if len(truth) >= MIN_DUPLICATES else "too few"
        counts = f"{len(dropped):,}", recall
        print_row(
            label, name, *((*figures, *counts) if timing.finished else (f"> {figures[0]}", f"> {figures[1]}", "", ""))
        )

    def report_peer(name: str, timing) -> None:
        files = (WORK / "peer").glob("*.jsonl") if timing.finished else ()
        # datatrove leaves out an id of 0
        dropped = set(range(rows)) - {int(json.loads(line).get("id", 0)) for file in files for line in file.open("rb")}
        print_result(name, timing, dropped, dropped)

    ours, rensa = map(
        min,
        zip(*((time_clean(path, "--layers", "exact,near"), time_peer("rensa")) for _ in range(REPEATS)), strict=True),
    )
    label = f"{label}: {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB"
    dropped = set(pq.read_table(WORK / "out/removed", columns=["source_row"])["source_row"].to_pylist())
    print_result("hf-dedup", ours, dropped, dropped | set(pq.read_table(WORK / "out/pairs.parquet")["row"].to_pylist()))
    label = ""
    report_peer("rensa", rensa)
    for name in slow_peers:
        report_peer(name, time_peer(name, TIMEOUT_FACTOR * ours.seconds))


def measure_large_files(data: Path) -> None:
    print_header(*HEADINGS)
    compare_with_peers("Short Chinese", inputs.make_short_chinese(data))
    compare_with_peers("Long English", inputs.make_long_english(data))
    compare_with_peers("Chats", inputs.make_chats(data))
    compare_with_peers("Chats with tool calls", inputs.make_tool_chats(data))
    compare_with_peers("Chats with 3,000 tools", inputs.make_chats_with_many_tools(data))
    compare_with_peers("Reasoning traces", inputs.make_reasoning_traces(data))


def measure_real_corpora(data: Path) -> None:
    print_header(*HEADINGS)
    compare_with_peers("T0", inputs.make_t0(data))
    compare_with_peers("T0 three times", inputs.make_t0(data, copy_count=3))
    compare_with_peers("Banking77", inputs.make_banking77(data))
    compare_with_peers("LLM-Adapters maths", inputs.make_maths(data))


def measure_slow_peers(data: Path) -> None:
    print_header(*HEADINGS)
    compare_with_peers("Short Chinese", inputs.make_short_chinese(data), SLOW_PEERS)
    compare_with_peers("T0", inputs.make_t0(data), SLOW_PEERS)
