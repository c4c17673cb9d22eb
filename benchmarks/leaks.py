"""Leak detection beside decon and the 13-gram rule, and the time that references add to a run.

    python benchmarks/leaks.py DATA [peers] [speed] [overhead] [growth] [batches]

DATA holds leaks/, transfer/ and corpora/. decon gets its own environment under benchmarks/.work. The quality of
hf-dedup itself is measured by fit_leaks.py, which leaves each benchmark out of the fit.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from leak_sets import format_choices, get_question, load_public_set, read_records
from peers.shingles import split_tokens
from timing import HF_DEDUP, WORK, create_peer_environment, print_header, print_row, time_command

from hf_dedup import add_contamination
from hf_dedup.encoders import ENGLISH, MULTILINGUAL, load_encoder

DECON = "decontaminate==0.3.0.post4"
CORPORA = ("alpaca_en", "alpaca_zh", "t0_en", "prompts_zh")
SHARD_COUNT = 8  # decon uses one thread per file
FERRY_TEMPLATE = "A ferry makes {} crossings a day and carries {} cars on each. How many cars does {} count in a week?"


def write_records(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return path


def read_corpus(data, name):
    rows = read_records(data / f"corpora/{name}.jsonl.gz")
    return ["\n".join(value for value in row.values() if isinstance(value, str)) for row in rows]


def list_references(data):
    return sorted((data / "leaks/references").iterdir())


def get_answer(item):
    answer = item.get("answer", item.get("canonical_solution", item.get("code", "")))
    return item["choices"][answer] if isinstance(answer, int) else answer


def time_hf_dedup(data, references, *options, **environment):
    against = [argument for path in references for argument in ("--against", path)]
    return time_command(HF_DEDUP, "clean", data, *against, *options, **environment)


def run_decon(training_directory, against, directory):
    """Return the lines that decon flags at its defaults, and its seconds."""
    python = create_peer_environment("decon", DECON)
    items = [(name, row, item) for name, own in against.items() for row, item in enumerate(own)]
    records = (
        {
            "eval_key": name,
            "eval_instance_index": row,
            "split": "test",
            "doc_id": number + 1,
            "fingerprint": f"{name}{row}",
            "question": get_question(item),
            "answer": get_answer(item),
        }
        for number, (name, row, item) in enumerate(items)
    )
    write_records(directory / "evals/items.jsonl", records)
    shutil.rmtree(report := directory / "report", ignore_errors=True)
    program = "import sys, decon; decon.detect(decon.Config(*sys.argv[1:]))"
    seconds = time_command(python, "-c", program, training_directory, directory / "evals", report).seconds
    return {hit["training_line"] for path in report.rglob("*.jsonl") for hit in read_records(path)}, seconds


def run_ngram_rule(texts, against):
    """Return the rows that share 13 consecutive tokens with any item, and the seconds taken."""

    def iter_ngrams(text):
        tokens = split_tokens(text)
        return zip(*(tokens[start:] for start in range(13)), strict=False)

    started = time.perf_counter()
    ngrams = {ngram for items in against.values() for item in items for ngram in iter_ngrams(format_choices(item))}
    rows = {row for row, text in enumerate(texts) if not ngrams.isdisjoint(iter_ngrams(text))}
    return rows, time.perf_counter() - started


def measure_peers(data, directory):
    print_header("Set", "Kind", "Rows", "decon", "13-gram")
    for name in ("leaks", "transfer"):
        leak_set = load_public_set(data, name)
        texts = ["\n".join(example.turns) for example in leak_set.examples]
        write_records(directory / "train/rows.jsonl", ({"text": text} for text in texts))
        flagged = run_decon(directory / "train", leak_set.against, directory), run_ngram_rule(texts, leak_set.against)
        kinds = np.array([example.kind for example in leak_set.examples])
        for kind in np.unique(kinds):
            rows = set(np.flatnonzero(kinds == kind).tolist())
            print_row(name, kind, f"{len(rows):,}", *(f"{len(rows & own) / len(rows):.3f}" for own, _ in flagged))


def measure_speed(data, directory):
    """Time whole runs without a model, best of two."""
    texts, shards = [text for name in CORPORA for text in read_corpus(data, name)], directory / "shards"
    for shard in range(SHARD_COUNT):
        write_records(shards / f"part{shard}.jsonl", ({"text": text} for text in texts[shard::SHARD_COUNT]))
    against, options = load_public_set(data, "leaks").against, ("--layers", "exact,near")
    seconds = {
        "hf-dedup": min(time_hf_dedup(shards, list_references(data), *options).seconds for _ in range(2)),
        "decon": min(run_decon(shards, against, directory)[1] for _ in range(2)),
        "13-gram (in memory, one core)": run_ngram_rule(texts, against)[1],
    }
    print_header(f"{len(texts):,} rows, {sum(path.stat().st_size for path in shards.iterdir()) / 1e6:.0f} MB", "Time")
    for name, duration in seconds.items():
        print_row(name, f"{duration:.1f} s")


def measure_overhead(data, directory):
    """Time default runs with and without references. The rows' embeddings are never cached before a run."""
    for model in (ENGLISH, MULTILINGUAL):
        load_encoder(model)  # converts it on first use
    rng = random.Random(0)
    english, chinese = (read_records(data / f"corpora/alpaca_{language}.jsonl.gz") for language in ("en", "zh"))
    texts = read_corpus(data, "alpaca_en") + read_corpus(data, "alpaca_zh")
    corpora = {
        "10,000 English Alpaca rows": rng.sample(english, 10_000),
        "10,000 English and Chinese Alpaca rows": rng.sample(english + chinese, 10_000),
        "5,000 rows of 12 Alpaca rows each": [{"text": "\n\n".join(rng.sample(texts, 12))} for _ in range(5000)],
    }
    print_header("Default run", "No references", "With them", "Ratio")
    for name, rows in corpora.items():
        path = write_records(directory / "rows.jsonl", rows)
        without, with_references = (
            time_hf_dedup(path, references, HF_DEDUP_CACHE_GB="0").seconds for references in ([], list_references(data))
        )
        print_row(name, f"{without:.1f} s", f"{with_references:.1f} s", f"{with_references / without:.2f}")


def measure_growth(data, directory):
    """Time rows and items that all fill one template."""
    rng = random.Random(0)
    names = ["".join(rng.choices("bdfgklmnprstvaeiou", k=7)).title() for _ in range(2000)]
    print_header("Rows and items", "Layers", "Time", "Memory")
    for layers in ("exact,near", "exact,near,template,semantic"):
        for count in (1000, 10_000):
            rows, items = (
                write_records(
                    directory / f"{name}.jsonl",
                    (
                        {"text": FERRY_TEMPLATE.format(*rng.choices(range(1, 1000), k=2), rng.choice(names))}
                        for _ in range(count)
                    ),
                )
                for name in ("rows", "items")
            )
            timing = time_hf_dedup(rows, [items], "--layers", layers, HF_DEDUP_CACHE_GB="0")
            print_row(f"{count:,}", layers, f"{timing.seconds:.1f} s", f"{timing.private_gb:.2f} GB")


def measure_batches(data, directory):
    """Time `map(add_contamination)` without a model, in batches of 1,000 rows and in one batch."""
    from datasets import Dataset

    dataset = Dataset.from_dict({"text": read_corpus(data, "alpaca_en") + read_corpus(data, "alpaca_zh")})
    add_columns = add_contamination(list_references(data), layers=["exact", "near"])
    add_columns(dataset[:1000])  # builds the index
    print_header("Batch size", "Time")
    for batch_size in (1000, len(dataset)):
        started = time.perf_counter()
        dataset.map(add_columns, batched=True, batch_size=batch_size)
        print_row(f"{batch_size:,}", f"{time.perf_counter() - started:.2f} s")


def main():
    functions = measure_peers, measure_speed, measure_overhead, measure_growth, measure_batches
    benchmarks = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for name in arguments.benchmarks:
        with tempfile.TemporaryDirectory(dir=WORK) as directory:
            benchmarks[name](arguments.data, Path(directory))


if __name__ == "__main__":
    main()
