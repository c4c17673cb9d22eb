"""Quality and speed of the filters and of the similarity functions.

    python benchmarks/features.py topics ON_TOPIC OTHERS --topics PHRASE...
    python benchmarks/features.py known-bad GOOD BAD
    python benchmarks/features.py anomalies CORPUS...
    python benchmarks/features.py times CORPUS --rows 1000 100000 [--embeddings]

The labels are known by construction: rows are drawn from two corpora, or damaged here.
"""

import argparse
import json
import os
import random
import string
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from sklearn.metrics import roc_auc_score

from hf_dedup import Result, Settings, clean, compare, group, repeated_passages, search
from hf_dedup.corpus import Corpus
from hf_dedup.encoders import MULTILINGUAL, load_encoder
from hf_dedup.rows.sides import get_compared_text

ANOMALY_SHARE, DAMAGED_SHARE = 0.05, 0.03
# Written in the first encoding and read in the second.
MISREADINGS = [("utf-8", "cp1252"), ("utf-8", "latin-1"), ("utf-8", "gbk"), ("gbk", "utf-8"), ("gbk", "latin-1")]
ASCII_MISREADINGS = [("ascii", "utf-16-le"), ("utf-16-le", "latin-1"), ("ascii", "cp500")]


def sample_texts(source: str, rows: int, rng: random.Random) -> list[str]:
    """Return distinct texts in random order."""
    texts = pc.unique(get_compared_text(Corpus.from_data(source, Settings()).sides, "row"))
    return texts.take(rng.sample(range(len(texts)), min(rows, len(texts)))).to_pylist()


def get_reason_mask(result: Result, reason: str) -> np.ndarray:
    return np.array([value == reason for value in result.run.scores["reason"].to_pylist()])


def print_header(*header: str) -> None:
    print_row(*header)
    print("|---" + "|--:" * (len(header) - 1) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def measure_topics(arguments: argparse.Namespace, rng: random.Random) -> None:
    on_topic, others = (sample_texts(source, arguments.rows, rng) for source in arguments.sources)
    print_header(
        "Unrelated rows",
        "AUC",
        "AUC of the phrases alone",
        "Suggested threshold",
        "Unrelated rows flagged",
        "On-topic rows flagged",
    )
    for share in (0, 0.1, 0.5, 0.9):
        on_topic_count = round((1 - share) * arguments.rows)
        texts, truth = on_topic[:on_topic_count] + others[on_topic_count:], np.arange(len(others)) < on_topic_count
        result = clean(texts, topics=arguments.topics, layers=[], model=arguments.model)
        encoder = load_encoder(result.run.profile.model)
        plain = (encoder.encode(texts) @ encoder.encode(arguments.topics).T).max(axis=1)
        similarity, is_flagged = result.run.scores["topic_similarity"].to_numpy(), get_reason_mask(result, "off_topic")
        areas = [roc_auc_score(truth, scores) if share else "" for scores in (similarity, plain)]
        recall = is_flagged[on_topic_count:].mean() if share else ""
        print_row(
            f"{share:.0%}", *areas, result.run.profile.topic_threshold, recall, is_flagged[:on_topic_count].mean()
        )


def measure_known_bad(arguments: argparse.Namespace, rng: random.Random) -> None:
    good, bad = (sample_texts(source, arguments.rows, rng) for source in arguments.sources)
    held_out_count = round(DAMAGED_SHARE * arguments.rows)
    print_header("Known-bad rows", "Other bad rows flagged", "Good rows flagged")
    for known in (20, 200, 2000):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "bad.json")
            path.write_text(json.dumps([{"text": text} for text in bad[held_out_count : held_out_count + known]]))
            is_flagged = get_reason_mask(
                clean(bad[:held_out_count] + good, known_bad=path, layers=[], model=arguments.model), "anomaly"
            )
        print_row(
            len(bad[held_out_count : held_out_count + known]),
            is_flagged[:held_out_count].mean(),
            is_flagged[held_out_count:].mean(),
        )


def make_mojibake(text: str, rng: random.Random) -> str:
    written, read = rng.choice(ASCII_MISREADINGS if text.isascii() else MISREADINGS)
    return text.encode(written, "replace").decode(read, "replace")


def make_gibberish(text: str, rng: random.Random) -> str:
    """Return as many random characters: from the text itself, letters, symbols or Chinese characters."""
    alphabets = [string.ascii_lowercase + " " * 5, string.printable[:95], [*map(chr, range(0x4E00, 0x9FA6))], text]
    return "".join(rng.choices(rng.choice(alphabets), k=max(len(text), 12)))


def make_loop(text: str, rng: random.Random) -> str:
    """Cut the text at a random point, and repeat its last few characters."""
    text = text.strip()  # repeated padding is not a loop
    end = rng.randint(min(len(text), 4), len(text))
    return text[:end] + text[max(end - rng.randint(4, 40), 0) : end] * rng.randint(5, 30)


def measure_anomalies(arguments: argparse.Namespace, rng: random.Random) -> None:
    kinds = make_mojibake, make_gibberish, make_loop
    print_header("Corpus", *(kind.__name__.removeprefix("make_") for kind in kinds), "All")
    for source in arguments.sources:
        texts = sample_texts(source, arguments.rows, rng)
        damaged_count = round(DAMAGED_SHARE * len(texts) / len(kinds)) * len(kinds)
        texts[:damaged_count] = [kinds[row % len(kinds)](text, rng) for row, text in enumerate(texts[:damaged_count])]
        is_flagged = get_reason_mask(
            clean(texts, anomaly_share=ANOMALY_SHARE, layers=[], model=arguments.model), "anomaly"
        )[:damaged_count]
        print_row(Path(source).name, *is_flagged.reshape(-1, len(kinds)).mean(axis=0), is_flagged.mean())


def time_call(function: Callable[..., object], *values: object, **options: object) -> float:
    started = time.perf_counter()
    function(*values, **options)
    return time.perf_counter() - started


def time_text_steps(texts: list[str]) -> dict[str, float]:
    others = texts[1:] + texts[:1]
    return {
        "rules (the adverts recipe)": clean(texts, recipe="adverts", layers=[]).run.seconds["filters"],
        "repeated passages": time_call(repeated_passages, texts),
        "compare, Jaccard": time_call(compare, texts, others, measures="jaccard"),
        "compare, all but embedding": time_call(compare, texts, others),
        "search, 1,000 queries": time_call(search, texts, texts[:1000]),
        "group, Jaccard": time_call(group, texts, measure="jaccard"),
        "group, Jaccard, 20 seeds": time_call(group, texts, texts[:20], measure="jaccard"),
    }


def time_embedding_steps(texts: list[str]) -> dict[str, float]:
    """Time the steps that need a model. Each text is embedded once, which is timed separately."""
    started = time.perf_counter()
    vectors = dict(zip(texts, load_encoder(MULTILINGUAL).encode(texts), strict=True))
    seconds = {"embedding": time.perf_counter() - started}

    def encode_cached(batch: list[str]) -> np.ndarray:
        if new := [text for text in batch if text not in vectors]:
            vectors.update(zip(new, load_encoder(MULTILINGUAL).encode(new), strict=True))
        return np.stack([vectors[text] for text in batch])

    rows = [{"text": text, "source": "good" if row % 100 else "bad"} for row, text in enumerate(texts)]
    for option in ({"topics": texts[:3]}, {"anomaly_share": ANOMALY_SHARE}, {"known_bad": "source=bad"}):
        seconds[next(iter(option))] = clean(rows, layers=[], model=encode_cached, **option).run.seconds["filters"]
    return seconds | {"group, embedding": time_call(group, texts, model=encode_cached)}


def measure_times(arguments: argparse.Namespace, rng: random.Random) -> None:
    os.environ["HF_DEDUP_CACHE_GB"] = "0"
    texts, time_steps = (
        sample_texts(arguments.sources[0], max(arguments.rows), rng),
        time_embedding_steps if arguments.embeddings else time_text_steps,
    )
    time_steps(texts[-200:])  # loads the kernels, the dictionaries and the model
    sizes = [texts[:rows] for rows in arguments.rows]
    columns = [time_steps(subset) for subset in sizes]
    print_header(
        "Seconds", *(f"{len(subset):,} rows, {len(''.join(subset).encode()) / 1e6:.1f} MB" for subset in sizes)
    )
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for measure, sources in ((measure_topics, 2), (measure_known_bad, 2), (measure_anomalies, "+"), (measure_times, 1)):
        command = commands.add_parser(measure.__name__.removeprefix("measure_").replace("_", "-"))
        command.set_defaults(measure=measure)
        command.add_argument("sources", nargs=sources)
        command.add_argument("--seed", type=int, default=0)
        if measure is measure_times:
            command.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000])
            command.add_argument("--embeddings", action="store_true", help="time what needs a model, not the rest")
        else:
            command.add_argument("--rows", type=int, default=3000)
            command.add_argument("--model")
        if measure is measure_topics:
            command.add_argument("--topics", nargs="+", required=True)
    arguments = parser.parse_args()
    arguments.measure(arguments, random.Random(arguments.seed))


if __name__ == "__main__":
    main()
