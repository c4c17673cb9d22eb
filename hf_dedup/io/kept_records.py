"""Copy the kept records of input files unchanged, and write the broken records that were set aside."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from hf_dedup.io.part import Part, Shard
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import BoolArray


def write_kept_files(parts: Iterable[Part], masks: Iterable[BoolArray], output_directory: Path) -> None:
    """Write `kept/<input name>` for each input file, and `set_aside/` if records were broken.

    Args:
        parts: All parts of a run. Parts that share a file, such as a workbook's sheets, share its copy.
            Nothing is written for data in memory.
        masks: For each part, which rows are kept.
        output_directory: The parent of `kept/` and `set_aside/`.
    """
    copies: dict[Path, tuple[Shard, BoolArray]] = {}
    for part, mask in zip(parts, masks, strict=True):
        start = 0
        for shard in part.shards:
            relative_path = part.kept_subdirectory / shard.path.relative_to(part.root)
            shard_mask = mask[start : start + shard.row_count]
            start += shard.row_count
            if shard.file_rows is None:
                copies[relative_path] = shard, shard_mask
            else:
                _, file_mask = copies.setdefault(relative_path, (shard, np.zeros(shard.file_row_count, bool)))
                file_mask[shard.file_rows] = shard_mask
            if shard.broken_records:
                _write_broken_records(shard, _create_parent_directory(output_directory / "set_aside" / relative_path))
        for name, content in part.manifests.items():
            _create_parent_directory(output_directory / "kept" / part.kept_subdirectory / name).write_bytes(content)

    def write_copy(relative_path: Path) -> None:
        shard, file_mask = copies[relative_path]
        shard.write_rows(file_mask, _create_parent_directory(output_directory / "kept" / relative_path))

    list(map_in_threads(write_copy, copies))


def _write_broken_records(shard: Shard, path: Path) -> None:
    path.with_name(f"{path.name}.txt").write_bytes(b"".join(broken.record for broken in shard.broken_records))
    causes = [{"line": broken.line, "cause": broken.cause} for broken in shard.broken_records]
    path.with_name(f"{path.name}.causes.json").write_text(json.dumps(causes, indent=1), encoding="utf-8")


def _create_parent_directory(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
