"""How time and memory grow, also on inputs that defeat hashing into buckets."""

import os
import random
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice, product, repeat
from pathlib import Path

import inputs
from timing import NO_CACHE, print_header, print_row, time_clean

LEXICAL = "--layers", "exact,near,template"
RowGenerator = Callable[[Path], Iterator[dict]]


@cache
def list_words(data: Path) -> list[str]:
    return sorted(
        {word for row in inputs.read_corpus(data, "alpaca_en") for word in row["output"].split() if word.isalpha()}
    )


def iter_ordinary_rows(data: Path) -> Iterator[dict]:
    """The first half of one real prompt, and the second half of another."""
    texts, rng = [row["text"][:60] for row in inputs.read_corpus(data, "prompts_zh")], random.Random(0)
    while True:
        first, second = rng.choices(texts, k=2)
        yield {"text": first[: len(first) // 2] + second[len(second) // 2 :]}


def iter_identical_rows(_: Path) -> Iterator[dict]:
    return repeat({"text": "Explain why the sea is salty, in two sentences that a child could follow."})


def iter_template_rows(data: Path) -> Iterator[dict]:
    words = random.Random(0).sample(list_words(data), 2000)
    for subject, city in product(words[:1000], words[1000:]):
        yield {"text": f"Write a short and friendly letter about {subject} to the new manager of the {city} office."}


def iter_rows_under_threshold(data: Path) -> Iterator[dict]:
    """One text of 40 words with a run of 4 replaced: any two rows have a Jaccard of about 0.78."""
    words, rng = list_words(data), random.Random(0)
    shared = rng.sample(words, 36)
    while True:
        yield {"text": " ".join([*shared[:18], *rng.sample(words, 4), *shared[18:]])}


def iter_long_system_prompts(data: Path) -> Iterator[dict]:
    system = " ".join(random.Random(0).choices(list_words(data), k=5000))
    return (row | {"system": system} for row in inputs.read_corpus(data, "alpaca_en"))


def iter_huge_rows(data: Path) -> Iterator[dict]:
    """Every second row is the one before it with another word in the middle."""
    rng = random.Random(0)
    while True:
        words = rng.choices(list_words(data), k=1_150_000)
        yield {"text": " ".join(words)}
        yield {"text": " ".join([*words[:500_000], "otter", *words[500_001:]])}


CASES: dict[str, tuple[RowGenerator, int]] = {
    "Ordinary short rows": (iter_ordinary_rows, 100_000),
    "One row repeated": (iter_identical_rows, 100_000),
    "One template": (iter_template_rows, 100_000),
    "All just under the threshold": (iter_rows_under_threshold, 30_000),
    "A 5,000-word system prompt on each": (iter_long_system_prompts, 2_000),
    "Rows of 10 MB": (iter_huge_rows, 2),
}


def write_rows(data: Path, rows: RowGenerator, count: int) -> Path:
    return inputs.write_input(f"{rows.__name__}_{count}", lambda: islice(rows(data), count))


def measure_growth(data: Path, cases: dict[str, tuple[RowGenerator, int]] = CASES) -> None:
    print_header("Input", "Rows", "Seconds", "Ten times the rows", "Growth", "GB")
    for name, (rows, count) in cases.items():
        small, large = (
            time_clean(path, *LEXICAL) for path in map(partial(write_rows, data, rows), (count, 10 * count))
        )
        times = f"{small.seconds:.1f}", f"{large.seconds:.1f}", f"{large.seconds / small.seconds:.1f}"
        print_row(name, f"{count:,}", *times, f"{large.private_gb:.1f}")


def measure_serial_fraction(data: Path) -> None:
    """Estimate the serial fraction by the Karp-Flatt metric, from one run on one core and one on all cores."""
    print_header("Rows", "Options", "1 core, s", f"{os.process_cpu_count()} cores, s", "Serial fraction")
    for count, options in ((1_000_000, "--layers exact,near"), (10_000, "--recipe safe")):
        path, cores = write_rows(data, iter_ordinary_rows, count), os.sched_getaffinity(0)
        parallel = time_clean(path, *options.split(), **NO_CACHE).seconds
        os.sched_setaffinity(0, {min(cores)})
        serial = time_clean(path, *options.split(), **NO_CACHE).seconds
        os.sched_setaffinity(0, cores)
        fraction = (parallel / serial - 1 / len(cores)) / (1 - 1 / len(cores))
        print_row(f"{count:,}", f"`{options}`", f"{serial:.1f}", f"{parallel:.1f}", f"{fraction:.2f}")


def measure_memory(data: Path) -> None:
    print_header("Rows", "Options", "Seconds", "Private GB")
    for count, options in ((10_000_000, "--layers exact,near"), (1_000_000, "--recipe fast")):
        timing = time_clean(write_rows(data, iter_ordinary_rows, count), *options.split(), **NO_CACHE)
        print_row(f"{count:,}", f"`{options}`", f"{timing.seconds:.0f}", f"{timing.private_gb:.1f}")
