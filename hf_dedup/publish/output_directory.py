"""Save a run to an output directory, and load it again."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.directories import split_config_suffix
from hf_dedup.io.kept_records import write_kept_files
from hf_dedup.publish import splits, state
from hf_dedup.publish.card import render_card
from hf_dedup.publish.destination import check_destination, recover_destination, replace_directory
from hf_dedup.publish.report import render_report
from hf_dedup.publish.summary import Summary, summarise_run
from hf_dedup.run import Run
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import PathLike

__all__ = ["check_destination", "list_input_paths", "load_run", "save_run"]

PLACEHOLDER_SPLIT = "run/nothing_kept.parquet"


def save_run(run: Run, out: PathLike, *, overwrite: bool = False) -> Summary:
    """Write `run` to an output directory, atomically.

    Args:
        run: The run to write.
        out: The output directory. It must not exist, be empty, or contain an earlier output.
        overwrite: Replace an earlier output. Files that the user added to it are preserved.

    Returns:
        The content of `report.json`.

    Example:
        `save_run(clean("train.jsonl").run, "cleaned")`
    """
    with replace_directory(out, list_input_paths(run), overwrite) as directory, ThreadPoolExecutor(1) as executor:
        summary = write_reports(run, executor.submit(_write_data_files, run, directory).result, directory)
        state.write_manifest(run, directory)
    return summary


def load_run(out: PathLike) -> Run:
    """Return the run that `save_run` wrote to the directory `out`. The input files are not needed.

    Example:
        `load_run("cleaned").scores["verdict"]`
    """
    recover_destination(out)
    manifest = state.read_manifest(Path(out))
    if manifest is None:
        raise DedupError(f"{out} has no readable {state.MANIFEST}; give a directory that `hf-dedup clean -o` wrote")
    try:
        return state.restore_run(Path(out), manifest)
    except (OSError, LookupError, pa.ArrowException) as error:
        raise DedupError(f"{out} is incomplete or was changed ({error}); run `hf-dedup clean` again") from error


def list_input_paths(run: Run) -> list[str]:
    """Return the sources and files that `run` read, which no output may replace."""
    sources = [part.origin for part in run.parts] + [reference["origin"] for reference in run.references]
    files = [str(path) for part in run.parts for path in part.files]
    return [*(split_config_suffix(source)[0] for source in sources if source), *files]


def write_reports(run: Run, get_configs: Callable[[], list[splits.Config]], directory: Path) -> Summary:
    """Write `report.json`, `report.html` and the card, and return the content of `report.json`.

    `get_configs` returns the card's configs. It is called last, so it may block until the data files are written.
    """

    def write_text(name: str, text: str) -> None:
        (directory / name).write_text(text, encoding="utf-8", errors="replace")

    summary = summarise_run(run)
    write_text("report.json", json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    write_text("report.html", render_report(run, summary))
    write_text("README.md", render_card(run, get_configs(), summary=summary))
    return summary


def write_placeholder_split(path: Path) -> str:
    """Write a one-row split, because `load_dataset` fails on a dataset without splits. Return its SHA-256."""
    table = pa.table({"note": ["No row was kept."]})
    splits.write_parquet([table], table.schema, path)
    return splits.compute_sha256(path)


def _write_data_files(run: Run, directory: Path) -> list[splits.Config]:
    """Write every large file, one file per thread, and return the card's configs."""
    schema = splits.build_shared_schema(run)
    jobs: dict[str, Callable[[], Any]] = {
        "kept": partial(write_kept_files, run.parts, splits.get_kept_masks(run), directory)
    }
    paths_by_config: dict[str, list[str]] = {config: [] for config in splits.CONFIG_DIRECTORIES}
    for config, paths in paths_by_config.items():
        for path, part_index, mask in splits.list_split_files(run, config):
            jobs[path] = partial(splits.write_split, run.get_scored_table(part_index), mask, schema, directory / path)
            if mask.any():  # `load_dataset` fails on an empty split
                paths.append(path)
    if not paths_by_config["default"]:
        jobs[PLACEHOLDER_SPLIT] = partial(write_placeholder_split, directory / PLACEHOLDER_SPLIT)
        paths_by_config["default"].append(PLACEHOLDER_SPLIT)
    jobs["pairs"] = partial(state.write_pairs, run, directory)
    jobs["state"] = partial(state.write_tables, run, schema, directory)
    hashes = dict(zip(jobs, map_in_threads(call, jobs.values()), strict=True))
    return [
        splits.build_config_entry(config, {path: hashes[path] for path in paths})
        for config, paths in paths_by_config.items()
        if paths
    ]
