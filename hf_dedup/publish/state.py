"""Store and restore the parts of a run that are not its rows: pairs, leaks, findings, settings and the manifest."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.profile import Profile
from hf_dedup.publish import splits
from hf_dedup.publish.migration import migrate_run
from hf_dedup.publish.origins import make_paths_absolute
from hf_dedup.rows.sides import Layout, to_sides
from hf_dedup.run import Run
from hf_dedup.settings import Settings
from hf_dedup.version import __version__

FORMAT = 2  # incremented when an earlier release can no longer read the directory
MANIFEST = "run/run.json"
ORIGINAL_COLUMNS = "run/columns-{}.arrow"
RUN_TABLES = ("leaks", "findings", "families")
OPTIONAL_TABLES = ("groups", "model_labels")  # written only if they have rows
# `row` and `match` are indices across all parts. Stored tables also give the part's name and the index within it.
SOURCE_COLUMNS = {"row": ("source", "source_row"), "match": ("match_source", "match_row")}
INDEX_COLUMNS = {"pairs": ("row", "match"), "leaks": ("row",)}


@dataclass(frozen=True)
class SavedPart(Part):
    """A part that was read from an output directory, and so has no input files."""

    stored_set_aside_count: int = 0

    @property
    def set_aside_count(self) -> int:
        return self.stored_set_aside_count


def write_pairs(run: Run, directory: Path) -> None:
    """Write `pairs.parquet` in `directory`."""
    _write_run_table(run, "pairs", directory)


def write_tables(run: Run, shared_schema: pa.Schema, directory: Path) -> None:
    """Write the tables in `run/`, and a copy of each input column whose type differs in `shared_schema`."""
    for name in (*RUN_TABLES, *(name for name in OPTIONAL_TABLES if getattr(run, name))):
        _write_run_table(run, name, directory)
    for part_index, part in enumerate(run.parts):
        if converted := [
            field.name for field in part.table.schema if field.type != shared_schema.field(field.name).type
        ]:
            originals = part.table.select(converted)
            options = pa.ipc.IpcWriteOptions(compression="zstd")
            path = directory / ORIGINAL_COLUMNS.format(part_index)
            with pa.ipc.new_stream(path, originals.schema, options=options) as stream:
                stream.write_table(originals, max_chunksize=splits.ROW_GROUP_ROWS)


def write_manifest(run: Run, directory: Path, remote_files: tuple[str, ...] = ()) -> None:
    """Write the manifest. Call this last: an overwrite treats every file that it does not list as the user's.

    Args:
        run: The run that was written.
        directory: The staging directory.
        remote_files: Relative paths of files that cluster workers wrote, which are not in `directory`.
    """
    run = make_paths_absolute(run)
    local_files = {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}
    manifest = {
        "hf_dedup_format": FORMAT,
        "version": __version__,
        "files": sorted(local_files | {MANIFEST, *remote_files}),
        "parts": [
            {
                "name": part.name,
                "split": split,
                "origin": part.origin,
                "card": part.card,
                "set_aside": part.set_aside_count,
                "unread": part.unread,
                "layout": layout.as_dict(),
                "schema": base64.b64encode(part.table.schema.serialize()).decode(),
            }
            for part, split, layout in zip(run.parts, splits.get_split_names(run), run.layouts, strict=True)
        ],
        "columns": run.column_names,
        "settings": run.settings.as_dict(),
        "profile": run.profile.to_dict(),
        "references": run.references,
        "weights": run.weights,
        "seconds": run.seconds,
    }
    (directory / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest of `directory`, or None if it is not an output of hf-dedup.

    Raises:
        DedupError: A later release wrote the directory in a newer format.
    """
    try:
        manifest: dict[str, Any] = json.loads((directory / MANIFEST).read_bytes())
        stored_format = int(manifest["hf_dedup_format"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if stored_format > FORMAT:
        raise DedupError(
            f"{directory} was written by hf-dedup {manifest.get('version')} in format {stored_format}, "
            f"but hf-dedup {__version__} reads formats up to {FORMAT}; upgrade hf-dedup"
        )
    return manifest


def restore_run(directory: Path, manifest: dict[str, Any]) -> Run:
    """Read the run that `manifest` describes from `directory`, and migrate it if an earlier release wrote it."""
    restored = [_restore_part(directory, manifest, part_index) for part_index in range(len(manifest["parts"]))]
    parts = [part for part, _ in restored]
    layouts = [Layout.from_dict(entry["layout"]) for entry in manifest["parts"]]
    optional_tables = [name for name in OPTIONAL_TABLES if _get_table_path(name) in manifest["files"]]
    run = Run(
        parts=parts,
        layouts=layouts,
        sides=pa.concat_tables(to_sides(part.table, layout) for part, layout in zip(parts, layouts, strict=True)),
        scores=pa.concat_tables(scores for _, scores in restored),
        **{name: _read_run_table(name, directory) for name in ("pairs", *RUN_TABLES, *optional_tables)},
        settings=Settings.from_options(**manifest["settings"]),
        profile=Profile.from_dict(manifest["profile"]),
        references=manifest["references"],
        weights=manifest["weights"],
        seconds=manifest["seconds"],
    )
    return migrate_run(run)


def _restore_part(directory: Path, manifest: dict[str, Any], part_index: int) -> tuple[Part, pa.Table]:
    """Return one part with its original schema, and its score columns."""
    entry, column_names = manifest["parts"][part_index], manifest["columns"]
    rows = splits.read_part_rows(directory, entry["split"], column_names["source_row"])
    scores = rows.select(list(column_names.values())).rename_columns(list(column_names)).replace_schema_metadata()
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    if (originals_path := ORIGINAL_COLUMNS.format(part_index)) in manifest["files"]:
        originals = pa.ipc.open_stream((directory / originals_path).read_bytes()).read_all()
        columns.update(zip(originals.column_names, originals.columns, strict=True))
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(entry["schema"])))
    table = pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)
    part = SavedPart(
        entry["name"],
        table,
        entry["origin"],
        card=entry["card"],
        unread=tuple(entry.get("unread", ())),
        stored_set_aside_count=entry["set_aside"],
    )
    return part, scores


def _get_table_path(name: str) -> str:
    return "pairs.parquet" if name == "pairs" else f"run/{name}.parquet"


def _write_run_table(run: Run, name: str, directory: Path) -> None:
    def add_source_columns(rows: pa.Table) -> pa.Table:
        for column in INDEX_COLUMNS.get(name, ()):
            part_names, source_rows = run.offsets.locate_rows(rows[column].to_numpy())
            name_column, index_column = SOURCE_COLUMNS[column]
            rows = rows.append_column(name_column, part_names).append_column(index_column, pa.array(source_rows))
        return rows

    table = getattr(run, name)
    row_groups = (add_source_columns(table[span]) for span in splits.slice_row_groups(table))
    splits.write_parquet(row_groups, add_source_columns(table[:0]).schema, directory / _get_table_path(name))


def _read_run_table(name: str, directory: Path) -> pa.Table:
    table = splits.read_parquet(directory / _get_table_path(name))
    added_columns = {added for column in INDEX_COLUMNS.get(name, ()) for added in SOURCE_COLUMNS[column]}
    return table.select([column for column in table.column_names if column not in added_columns])
