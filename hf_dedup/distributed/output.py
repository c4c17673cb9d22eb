"""The output directory of a cluster run: workers write the rows as shards, and the driver writes the other files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import create_null_table
from hf_dedup.distributed.backend import RayBackend
from hf_dedup.distributed.collection import DistributedCollection
from hf_dedup.distributed.remote import InputFile, UrlMirror, is_url, resolve_url
from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.io.kept_records import write_kept_files
from hf_dedup.layers.partition import Partition
from hf_dedup.publish import splits, state
from hf_dedup.publish.destination import check_destination, replace_directory
from hf_dedup.publish.output_directory import PLACEHOLDER_SPLIT, write_placeholder_split, write_reports
from hf_dedup.run import Run
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray

WORKER_COLUMNS = ("skeleton", "embedding")  # null in the driver's `Run.scores`
COMPLETION_MARKERS = ("README.md", state.MANIFEST)  # uploaded last


@dataclass(frozen=True)
class OutputLocation:
    """A directory in an fsspec file system."""

    file_system: Any
    path: str

    @contextmanager
    def stage_and_upload_files(self) -> Iterator[Path]:
        """Yield a temporary local directory, and upload its files when the block ends."""
        with tempfile.TemporaryDirectory(prefix="hf-dedup-") as name:
            yield (directory := Path(name))
            for file in sorted(_list_files(directory), key=COMPLETION_MARKERS.__contains__):
                self.file_system.makedirs(f"{self.path}/{file}".rpartition("/")[0], exist_ok=True)
                self.file_system.put_file(str(directory / file), f"{self.path}/{file}")

    def require_files(self, files: list[str]) -> None:
        """Raise `DedupError` unless the driver can see the `files` that the workers wrote."""
        self.file_system.invalidate_cache()
        if missing := set(files) - {file[len(self.path) + 1 :] for file in self.file_system.find(self.path)}:
            raise DedupError(
                f"a worker wrote {min(missing)}, but the driver cannot see it; `out` must be shared storage"
            )


class _CopyJob(NamedTuple):
    file: InputFile
    part: Part  # with this file as its only shard
    is_kept: BoolArray


def check_output(out: str, inputs: list[str], overwrite: bool) -> None:
    """Raise `DedupError` unless the directory or URL `out` may be written."""
    if not is_url(out):
        check_destination(out, inputs, overwrite)
        return
    file_system, path = resolve_url(out)
    if file_system.exists(path) and (file_system.isfile(path) or file_system.ls(path)):
        raise DedupError(f"{out} is not empty, and an output at a URL is never overwritten; choose another `out`")


def write_output(
    run: Run, backend: RayBackend, mirror: UrlMirror, out: str, inputs: list[str], overwrite: bool
) -> dict[str, Any]:
    """Write the output directory at the path or URL `out`, and return the content of `report.json`."""
    check_output(out, inputs, overwrite)
    if is_url(out):
        return _write_files(run, backend, mirror, OutputLocation(*resolve_url(out)))
    with replace_directory(out, inputs, overwrite) as directory:
        return _write_files(run, backend, mirror, OutputLocation(*resolve_url(str(directory))))


def _write_files(run: Run, backend: RayBackend, mirror: UrlMirror, location: OutputLocation) -> dict[str, Any]:
    schema = splits.build_shared_schema(run)
    split_names = dict(zip(run.offsets.names, splits.get_split_names(run), strict=True))
    scores = run.scores.select([name for name in run.scores.column_names if name not in WORKER_COLUMNS])
    shards = backend.map_partitions(partial(_write_shards, location, schema, scores, run.column_names, split_names))
    hashes = {file: digest for partition_hashes in shards for file, digest in partition_hashes.items()}
    copy_jobs = DistributedCollection.from_items(enumerate(_iter_copy_jobs(run, mirror)))
    copied_files = copy_jobs.collect_results(partial(_copy_kept_records, location, run.settings))
    worker_files = [*hashes, *(file for files in copied_files for file in files)]
    location.require_files(worker_files)

    with location.stage_and_upload_files() as directory:
        configs = [_write_config(run, name, hashes, schema, directory) for name in splits.CONFIG_DIRECTORIES]
        # Without shards, this writes only the manifests of `save_to_disk`.
        write_kept_files([replace(part, shards=()) for part in run.parts], splits.get_kept_masks(run), directory)
        # The shards have the shared types only, so no part has original columns to store.
        run = replace(run, parts=[_replace_table_with_nulls(part, schema) for part in run.parts])
        state.write_pairs(run, directory)
        state.write_tables(run, schema, directory)
        summary = write_reports(run, lambda: [config for config in configs if config], directory)
        state.write_manifest(run, directory, tuple(worker_files))
    return summary


def _replace_table_with_nulls(part: Part, schema: pa.Schema) -> Part:
    part_schema = pa.schema(map(schema.field, part.table.column_names), part.table.schema.metadata)
    return replace(part, table=create_null_table(part_schema, len(part.table)))


def _write_config(
    run: Run, config_name: str, hashes: dict[str, str], schema: pa.Schema, directory: Path
) -> dict[str, Any] | None:
    """Write an empty file for each split without rows, and return the card's entry for the other splits."""
    split_hashes = {}
    for path, _, mask in splits.list_split_files(run, config_name):
        if mask.any():
            prefix = path.removesuffix(".parquet") + "-"
            split_hashes[path] = "".join(digest for file, digest in hashes.items() if file.startswith(prefix))
        else:
            splits.write_parquet([], schema, directory / path)
    if split_hashes:
        entry = splits.build_config_entry(config_name, split_hashes)
        for file in entry["data_files"]:
            file["path"] = file["path"].removesuffix(".parquet") + "-*.parquet"
        return entry
    if config_name != "default":
        return None
    return splits.build_config_entry(
        config_name, {PLACEHOLDER_SPLIT: write_placeholder_split(directory / PLACEHOLDER_SPLIT)}
    )


def _write_shards(
    location: OutputLocation,
    schema: pa.Schema,
    scores: pa.Table,
    output_names: dict[str, str],
    split_names: dict[str, str],
    partition: Partition,
) -> dict[str, str]:
    """Write the kept and the removed rows of `partition`, and return the SHA-256 of each file."""
    (part,), scores = partition.corpus.parts, scores[partition.span]
    table, is_kept, hashes = part.table, pc.not_equal(scores["verdict"], "drop").to_numpy(), {}
    for name, output_name in output_names.items():
        table = table.append_column(output_name, partition.get_column(name) if name in WORKER_COLUMNS else scores[name])
    with location.stage_and_upload_files() as directory:
        for subdirectory, mask in zip(splits.CONFIG_DIRECTORIES.values(), (is_kept, ~is_kept), strict=True):
            if mask.any():
                file = f"{subdirectory}/{split_names[part.name]}-{partition.start:012}.parquet"
                hashes[file] = splits.write_split(table, mask, schema, directory / file)
    return hashes


def _iter_copy_jobs(run: Run, mirror: UrlMirror) -> Iterator[_CopyJob]:
    for part, is_kept in zip(run.parts, splits.get_kept_masks(run), strict=True):
        ends = np.cumsum([shard.row_count for shard in part.shards], dtype=np.int64)
        for shard, mask in zip(part.shards, np.split(is_kept, ends), strict=False):
            file_part = replace(part, table=pa.table({}), shards=(shard,), manifests={})
            yield _CopyJob(mirror.get_file(shard.path), file_part, mask)


def _copy_kept_records(location: OutputLocation, settings: Settings, job: _CopyJob) -> list[str]:
    with location.stage_and_upload_files() as directory, job.file.open_table(settings) as (_, shard):
        if shard.row_count != len(job.is_kept):
            raise DedupError(f"{job.file.name} changed during the run")
        part = replace(job.part, shards=(replace(shard, path=job.part.shards[0].path),))
        write_kept_files([part], [job.is_kept], directory)
        return _list_files(directory)


def _list_files(directory: Path) -> list[str]:
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]
