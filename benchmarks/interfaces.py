"""Each interface beside the fastest way to do the same work, on a small and a large input."""

import csv
import gzip
import json
import logging
import time
from pathlib import Path

import datasets
import inputs
import jieba
import openpyxl
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from timing import HF_DEDUP, WORK, get_empty_path, print_header, print_row, time_clean, time_command

import hf_dedup

LEXICAL = {"layers": "exact,near"}
SIZES = 5_000, 200_000


def time_call(function, *arguments, **options) -> float:
    """Return the shorter time of two calls, so that loading a kernel or a dictionary does not count."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - started)
    return min(times)


def write_formats(path: Path) -> dict[str, Path]:
    rows, directory = pa.json.read_json(path), get_empty_path("forms")
    directory.mkdir()
    (directory / "rows.jsonl.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    (directory / "rows.json").write_text(json.dumps(rows.to_pylist(), ensure_ascii=False, indent=2), encoding="utf-8")
    pq.write_table(rows, directory / "rows.parquet")
    datasets.Dataset(rows).save_to_disk(directory / "saved")
    cells = [rows.column_names, *zip(*rows.to_pydict().values(), strict=True)]
    with (directory / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(cells)
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for line in cells:
        sheet.append([ILLEGAL_CHARACTERS_RE.sub("", str(cell)) for cell in line])
    book.save(directory / "rows.xlsx")
    return {"rows.jsonl": path} | {file.name: file for file in sorted(directory.iterdir())}


def time_commands(path: Path) -> dict[str, float]:
    layers = "--layers", "exact,near"
    times = {f"`clean {name}`": time_clean(file, *layers).seconds for name, file in write_formats(path).items()}
    times["`check`"] = time_command(HF_DEDUP, "check", path, *layers, "--max-duplicate-share", 1).seconds
    time_clean(path, *layers)
    for command, *arguments in (
        ("explain", 7),
        ("select", "--size", 0.5, "-o", get_empty_path("selected")),
        ("split", "-o", get_empty_path("split")),
    ):
        times[f"`{command}`"] = time_command(HF_DEDUP, command, WORK / "out", *arguments).seconds
    return times


def time_calls(path: Path, references: Path) -> dict[str, float]:
    rows = datasets.Dataset(pa.json.read_json(path))
    result = hf_dedup.clean(rows, **LEXICAL)
    inputs_by_name = {
        "a file": path,
        "a `Dataset`": rows,
        "a shuffled `Dataset`": rows.shuffle(0),
        "a frame": rows.to_pandas(),
    }
    times = {
        f"`clean` on {name}": time_call(hf_dedup.clean, source, **LEXICAL) for name, source in inputs_by_name.items()
    }
    times["`result.save`"] = time_call(lambda: result.save(get_empty_path("out")))
    times["`result.kept`"] = time_call(lambda: hf_dedup.Result(result.run).kept)
    times["`result.select`"] = time_call(result.select, size=0.5)
    times["`result.train_test_split`"] = time_call(result.train_test_split)
    times["`map(add_verdict)`"] = time_call(
        lambda: rows.map(hf_dedup.add_verdict(rows, **LEXICAL), with_indices=True, batched=True)
    )
    steps = {
        "add_minhash": hf_dedup.add_minhash(),
        "add_fingerprint": hf_dedup.add_fingerprint(),
        "add_skeleton": hf_dedup.add_skeleton(),
        "add_contamination": hf_dedup.add_contamination(references, **LEXICAL),
    }
    for name, step in steps.items():
        times[f"`map({name})`"] = time_call(rows.map, step, batched=True)
        times["...in one batch" + " " * len(times)] = time_call(rows.map, step, batched=True, batch_size=None)
    return times


def measure_interfaces(data: Path) -> None:
    datasets.disable_progress_bars()
    print_header("Seconds, without the semantic layer", *(f"{size:,} Chinese prompts" for size in SIZES))
    paths = [inputs.make_prompts(data, "zh", size) for size in SIZES]
    small, large = (time_commands(path) | time_calls(path, data / "leaks/references/cmmlu.jsonl") for path in paths)
    for name in small:
        print_row(name.strip(), f"{small[name]:.2f}", f"{large[name]:.2f}")


def measure_exports(data: Path) -> None:
    print_header("50,000 Alpaca rows", "Seconds")
    result = hf_dedup.clean(inputs.make_alpaca(data, "en"), **LEXICAL)
    print_row("the row checks, with defects", f"{result.run.seconds['filters']:.2f}")
    for layout in ("messages", "sharegpt", "openai"):
        seconds = time_call(result.export, WORK / "export.jsonl", layout=layout, overwrite=True)
        print_row(f"`result.export`, {layout}", f"{seconds:.2f}")


def measure_skeletons(data: Path) -> None:
    datasets.disable_progress_bars()
    jieba.setLogLevel(logging.ERROR)
    print_header("50,000 rows", "jieba's `lcut`, s", "`add_skeleton`, s", "The template layer with its skeletons, s")
    for label, path in (
        ("Chinese prompts", inputs.make_prompts(data, "zh")),
        ("English prompts", inputs.make_prompts(data, "en")),
    ):
        rows = datasets.Dataset(pa.json.read_json(path))
        theirs = time_call(lambda texts: [jieba.lcut(text) for text in texts], rows["text"][:])
        column = time_call(rows.map, hf_dedup.add_skeleton(), batched=True)
        print_row(label, f"{theirs:.1f}", f"{column:.1f}", f"{time_call(hf_dedup.clean, rows, layers='template'):.1f}")
