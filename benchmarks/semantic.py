"""Runs with an encoder, beside sentence-transformers with an exact search, and beside semhash."""

import json
import sys
from pathlib import Path

import inputs
import numpy as np
import pyarrow.parquet as pq
from timing import (
    HF_DEDUP,
    NO_CACHE,
    PEERS,
    WORK,
    create_peer_environment,
    get_empty_path,
    print_header,
    print_row,
    time_clean,
    time_command,
)

from hf_dedup import Result
from hf_dedup.encoders import STATIC, load_encoder
from hf_dedup.runtime.resources import get_cache_directory

USUAL_THRESHOLD = 0.9
OTHER_THRESHOLDS = "--semantic-threshold", "0.85", "--drop-threshold", "0.8"
DEFAULT_RUNS = ("en", 50_000), ("zh", 15_000)
LANGUAGES = {"en": "English", "zh": "Chinese"}


def create_empty_cache() -> dict[str, str]:
    """Create a cache with the converted models and tables but no embeddings, and return its variable."""
    (directory := get_empty_path("cache")).mkdir()
    for name in ("models", "tables", "templates"):
        (directory / name).symlink_to(get_cache_directory() / name)
    return {"HF_DEDUP_CACHE": str(directory)}


def count_peer_drops(rows: int) -> str:
    return f"{rows - len((WORK / 'peer/kept.jsonl').read_bytes().splitlines()):,}"


def compute_recall(threshold: float) -> float:
    """Return the share of the peer's pairs from `threshold` that we scored. A dropped copy counts as its original."""
    with np.load(WORK / "peer/neighbours.npz") as stored:
        cosines, found = stored["cosines"], stored["neighbours"]
    scores = Result.load(WORK / "out").run.scores
    copies = scores["embedding"].is_null().to_numpy() & scores["match_row"].is_valid().to_numpy()
    original = np.where(copies, scores["match_row"].fill_null(0).to_numpy(), np.arange(len(scores)))
    rows, ranks = np.nonzero((cosines >= threshold) & (found != np.arange(len(found))[:, None]))
    theirs = {frozenset(pair) for pair in zip(original[rows], original[found[rows, ranks]], strict=True)}
    pairs = pq.read_table(WORK / "out/pairs.parquet", columns=["row", "match"]).to_pydict()
    ours = {frozenset(pair) for pair in zip(pairs["row"], pairs["match"], strict=True)}
    theirs = {pair for pair in theirs if len(pair) == 2}
    return len(theirs & ours) / len(theirs)


def measure_default_runs(data: Path) -> None:
    compare_default_runs(
        {f"{rows:,} {LANGUAGES[code]} prompts": inputs.make_prompts(data, code, rows) for code, rows in DEFAULT_RUNS}
    )


def measure_templated_default_run(data: Path) -> None:
    compare_default_runs({"6,000 T0 rows": inputs.make_t0(data, 6000)})


def compare_default_runs(paths: dict[str, Path]) -> None:
    recalls = f"Its pairs from {USUAL_THRESHOLD}", "From our threshold"
    print_header("Input", "Peer, s", "Ours, s", "Times", *recalls, "Rerun, s", "Times")
    for name, path in paths.items():
        cache = create_empty_cache()
        ours = time_clean(path, **cache).seconds
        report = json.loads((WORK / "out/report.json").read_text())
        (directory := get_empty_path("peer")).mkdir()
        theirs = time_command(
            sys.executable, PEERS / "with_faiss.py", path, directory, report["model"]["name"], USUAL_THRESHOLD
        )
        found = (
            f"{compute_recall(cosine):.3f}" for cosine in (USUAL_THRESHOLD, report["fitted"]["semantic_threshold"])
        )
        first = f"{theirs.seconds:.0f}", f"{ours:.1f}", f"{theirs.seconds / ours:.1f}", *found
        rerun_seconds = time_clean(path, *OTHER_THRESHOLDS, **cache).seconds
        print_row(name, *first, f"{rerun_seconds:.1f}", f"{ours / rerun_seconds:.1f}")


def measure_static_model(data: Path) -> None:
    python = create_peer_environment("semhash", "semhash", "orjson")
    directory = get_cache_directory() / "models" / f"{load_encoder(STATIC).revision}-static-1"
    print_header("Rows", "semhash, s", "Dropped", "`--recipe fast`, s", "Dropped", "Times")
    sizes = ("en", 50_000), ("zh", 50_000), ("zh", 200_000)
    paths = {
        f"{LANGUAGES[language]} prompts, {rows:,}": inputs.make_prompts(data, language, rows)
        for language, rows in sizes
    }
    for name, path in (paths | {"Long English, 90 MB": inputs.make_long_english(data)}).items():
        ours = time_clean(path, "--recipe", "fast").seconds
        dropped = json.loads((WORK / "out/report.json").read_text())["rows_dropped"]
        rows = path.read_bytes().count(b"\n")
        get_empty_path("peer").mkdir()
        theirs = time_command(python, PEERS / "with_semhash.py", path, WORK / "peer", directory).seconds
        times = f"{theirs:.1f}", count_peer_drops(rows), f"{ours:.1f}", f"{dropped:,}", f"{theirs / ours:.1f}"
        print_row(name, *times)


def measure_first_run(_: Path) -> None:
    """Time the README's first command with no converted model and no compiled kernel. Downloads are cached."""
    recipes = Path(__file__).parent.parent / "recipes"
    caches = {name: str(get_empty_path(name.lower())) for name in ("HF_DEDUP_CACHE", "NUMBA_CACHE_DIR")}
    timing = time_clean(recipes / "sample.jsonl", "--against", recipes / "sample_benchmark.jsonl", **caches)
    print_header("Command", "Seconds")
    print_row("The first run on the sample", f"{timing.seconds:.0f}")


def measure_startup(data: Path) -> None:
    print_header("Command", "Seconds, best of 5")
    print_row("`hf-dedup --help`", f"{min(time_command(HF_DEDUP, '--help').seconds for _ in range(5)):.2f}")
    for language, name in LANGUAGES.items():
        best = min(time_clean(inputs.make_prompts(data, language, 100), **NO_CACHE).seconds for _ in range(5))
        print_row(f"A default run on 100 {name} rows", f"{best:.1f}")
