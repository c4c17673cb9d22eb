"""Export rows in a trainer's layout: from a run or a dataset to a file, or through `Dataset.map`."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from hf_dedup.corpus import detect_part_layout, mark_eval_parts
from hf_dedup.errors import DedupError
from hf_dedup.io import Part, read_part, read_parts
from hf_dedup.io.conversion import batch_to_table
from hf_dedup.io.values import to_json
from hf_dedup.publish.chats import ChatReader, UnsupportedRowError
from hf_dedup.publish.export_layouts import RecordFormatter
from hf_dedup.publish.splits import get_kept_masks, slice_row_groups, write_parquet
from hf_dedup.rows.sides import detect_layout
from hf_dedup.run import Run, get_output_column_name
from hf_dedup.runtime.files import check_output_file, replace_file, write_file
from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings
from hf_dedup.text.printable import escape_control_characters
from hf_dedup.typing import BoolArray, PathLike, Record
from hf_dedup.version import __version__

DATASET_INFO = "dataset_info.json"


class _Source(NamedTuple):
    part: Part
    reader: ChatReader
    is_kept: BoolArray
    source_rows: Sequence[int]


def export_run(
    run: Run,
    file: PathLike,
    *,
    layout: str = "messages",
    objective: str | None = None,
    reasoning: str = "tags",
    keep_source: bool = False,
    parts: Sequence[str] = (),
    row_mask: BoolArray | None = None,
    overwrite: bool = False,
) -> int:
    """Write the kept rows of a run as one training file, atomically. Notices name the rows and columns left out.

    Args:
        run: A finished or loaded run.
        file: A .jsonl or .parquet path.
        layout: "messages", "preference", "kto", "openai", or "sharegpt", which also adds the file to the
            dataset_info.json in its directory.
        objective: "sft", "dpo" or "kto", for a layout that serves several. The default is "sft".
        reasoning: Write reasoning in think "tags", as "reasoning_content", as "thinking", or "omit" it.
        keep_source: Add the columns `source` and `source_row`.
        parts: The parts to export. The default is all but the evaluation splits.
        row_mask: Which rows of the run to export. The default is the kept rows.
        overwrite: Replace an existing file. An input is never replaced.

    Returns:
        The number of records written.

    Example:
        `clean("pairs.jsonl").export("train.jsonl", layout="sharegpt", objective="dpo")`
    """
    formatter = RecordFormatter.from_options(layout, objective, reasoning)
    inputs = [str(source) for part in run.parts for source in (part.origin, *part.files)]
    inputs += [reference["origin"] for reference in run.references]
    masks = get_kept_masks(run) if row_mask is None else np.split(row_mask, run.offsets.starts[1:-1])
    sources = (
        _Source(part := run.parts[index], _create_reader(part, run.settings), masks[index], range(len(part.table)))
        for index in _select_parts(run, [parts] if isinstance(parts, str) else parts)
    )
    return _write_export(sources, file, formatter, keep_source=keep_source, inputs=inputs, overwrite=overwrite)


def export_dataset(
    dataset: Any,
    file: PathLike,
    *,
    layout: str = "messages",
    objective: str | None = None,
    reasoning: str = "tags",
    keep_source: bool = False,
    columns: Sequence[str] = (),
    overwrite: bool = False,
) -> int:
    """Write a `Dataset` or `DatasetDict` as one training file, such as the result of `map` and `filter`.

    Evaluation splits, and rows whose verdict is drop, are left out. `columns` is as for `clean`, and the other
    arguments and the return value are as for `export_run`.

    Example:
        `export_dataset(dataset.filter(is_clean), "train.jsonl", layout="openai")`
    """
    formatter, settings = (
        RecordFormatter.from_options(layout, objective, reasoning),
        Settings.from_options(columns=columns),
    )
    parts = read_parts(dataset, settings)
    is_eval = mark_eval_parts([part.name for part in parts], settings)
    sources = []
    for index in _skip_eval_parts([part.name for part in parts], is_eval):
        table = parts[index].table
        is_kept, source_rows = np.ones(len(table), bool), list(range(len(table)))
        verdict, source_row, score = (
            get_output_column_name(name, set(table.column_names))
            for name in ("verdict", "source_row", "contamination_score")
        )
        if {verdict, score} <= set(table.column_names):  # without the score, a `verdict` column is the user's own
            is_kept = np.array([value != "drop" for value in table[verdict].to_pylist()], bool)
            source_rows = table[source_row].to_pylist() if source_row in table.column_names else source_rows
        sources.append(_Source(parts[index], _create_reader(parts[index], settings), is_kept, source_rows))
    inputs = [str(source) for part in parts for source in (part.origin, *part.files)]
    return _write_export(sources, file, formatter, keep_source=keep_source, inputs=inputs, overwrite=overwrite)


def convert_layout(
    dataset: Any,
    layout: str = "messages",
    *,
    objective: str | None = None,
    reasoning: str = "tags",
    columns: Sequence[str] = (),
) -> "LayoutConverter":
    """Return a function for `dataset.map(..., batched=True)` that replaces the columns with those of `layout`.

    The output schema depends on `layout` and `objective` only, so converted datasets can be concatenated. Rows that
    the layout cannot hold are left out, with a notice. The arguments are as for `export_dataset`.

    >>> from datasets import Dataset
    >>> dataset = Dataset.from_dict({"instruction": ["Hi"], "output": ["Hello"]})
    >>> dataset.map(convert_layout(dataset), batched=True)[0]["messages"]
    [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Hello'}]
    """
    formatter, settings = (
        RecordFormatter.from_options(layout, objective, reasoning),
        Settings.from_options(columns=columns),
    )
    part, *other_parts = read_parts(dataset, settings)
    if other_parts:
        raise DedupError("convert_layout needs one split, because splits may differ in layout; pass dataset[SPLIT]")
    reader = _create_reader(part, settings)
    _report_unused_fields(part, reader)
    return LayoutConverter(reader, formatter)


@dataclass(frozen=True)
class LayoutConverter:
    """The `map` function that `convert_layout` returns."""

    reader: ChatReader
    formatter: RecordFormatter
    version: str = __version__  # `datasets` hashes a class by name, so its cache would outlive an upgrade

    def __call__(self, batch: Any) -> pa.Table:
        from datasets.formatting.formatting import LazyRow

        if isinstance(batch, LazyRow):
            raise DedupError("convert_layout changes the number of rows; call `map` with batched=True")
        records = []
        for chat in self.reader.iter_chats(batch_to_table(batch)):
            try:
                records += self.formatter.format_chat(chat)
            except UnsupportedRowError as error:
                _print_notice_once(f"convert_layout leaves out rows for {error}")
        names = self.formatter.list_columns()
        return pa.table(
            {name: _build_column(name, [record.get(name) for record in records], self.formatter) for name in names}
        )


def _build_column(name: str, values: list[Any], formatter: RecordFormatter) -> pa.Array:
    """Store messages as JSON: a struct type would depend on the batch, and pad tool arguments with nulls."""
    if name == "tools":  # trainers also accept a JSON string
        texts = [value if isinstance(value, str | None) else msgspec.json.encode(value).decode() for value in values]
        return pa.array(texts, pa.string())
    if name in ("label", "rejected_response"):
        return pa.array(values, pa.bool_() if name == "label" else pa.string())
    if name == "input" or (formatter.layout == "sharegpt" and name != "conversations"):
        return to_json(values)
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, to_json([message for messages in values for message in messages]))


@cache
def _print_notice_once(message: str) -> None:
    print_notice(message)


def _create_reader(part: Part, settings: Settings) -> ChatReader:
    """Detect the layout again: `columns` that only narrow the comparison must not cut text out of a training row."""
    if settings.columns and not any(column.startswith("response=") for column in settings.columns):
        with suppress(DedupError):
            return ChatReader(part.table, detect_layout(part.table.schema))
    return ChatReader(part.table, detect_part_layout(part, settings))


def _select_parts(run: Run, requested: Sequence[str]) -> list[int]:
    names = [part.name for part in run.parts]
    if unknown := set(requested) - set(names):
        raise DedupError(f"there is no part {min(unknown)!r}; the parts are {', '.join(names)}")
    if requested:
        return [index for index, name in enumerate(names) if name in requested]
    # An earlier release may have treated other names as evaluation splits, and left those parts uncleaned.
    was_eval = np.isin(names, [reference["name"] for reference in run.references])
    return _skip_eval_parts(names, was_eval | mark_eval_parts(names, run.settings))


def _skip_eval_parts(names: list[str], is_eval: Iterable[bool]) -> list[int]:
    indices = []
    for index, is_eval_part in enumerate(is_eval):
        if is_eval_part:
            print_notice(escape_control_characters(f"{names[index]}: left out, as an evaluation split"))
        else:
            indices.append(index)
    return indices


def _write_export(
    sources: Iterable[_Source],
    file: PathLike,
    formatter: RecordFormatter,
    *,
    keep_source: bool,
    inputs: list[str],
    overwrite: bool,
) -> int:
    path = Path(file).expanduser()
    if path.suffix not in (".jsonl", ".parquet"):
        raise DedupError(f"the name {path} must end in .jsonl or .parquet")
    check_output_file(path, inputs=inputs, overwrite=overwrite)
    for directory in (Path(source).expanduser().resolve() for source in inputs if source):
        if directory.is_dir() and path.resolve().is_relative_to(directory):  # the next run would read it as data
            raise DedupError(f"{path} is inside the input directory {directory}; choose another output path")
    dataset_info = _merge_dataset_info(path, formatter, inputs, overwrite) if formatter.layout == "sharegpt" else None
    with replace_file(path) as temporary_path:
        lines_path, record_count = temporary_path.with_suffix(".jsonl"), 0
        with lines_path.open("wb") as lines:
            for line in _iter_lines(sources, formatter, keep_source):
                lines.write(line + b"\n")
                record_count += 1
        if not record_count:
            raise DedupError(f"no kept row fits the {formatter.layout} layout; nothing was written")
        if path.suffix == ".parquet":  # the reader infers one type that holds every row's messages
            table = read_part("rows", lines_path, Settings()).table
            write_parquet((table[span] for span in slice_row_groups(table)), table.schema, temporary_path)
    if dataset_info:
        write_file(path.with_name(DATASET_INFO), json.dumps(dataset_info, ensure_ascii=False, indent=2) + "\n")
    return record_count


def _merge_dataset_info(path: Path, formatter: RecordFormatter, inputs: list[str], overwrite: bool) -> Record:
    """Return LLaMA-Factory's dataset list with an entry for `path`. All other entries are preserved."""
    info_path, entry = path.with_name(DATASET_INFO), formatter.build_dataset_info(path.name)
    check_output_file(info_path, inputs=inputs, overwrite=True)
    try:
        entries = json.loads(info_path.read_bytes() or "{}") if info_path.exists() else {}
    except (OSError, ValueError) as error:
        raise DedupError(f"cannot add an entry to {info_path} ({error}); export to another directory") from error
    if not (isinstance(entries, dict) and all(isinstance(value, dict) for value in entries.values())):
        raise DedupError(f"{info_path} is not a LLaMA-Factory dataset list; export to another directory")
    if entries.get(path.stem, entry) != entry and not overwrite:
        raise DedupError(
            f"{info_path} already has an entry {path.stem!r}; replace it with --overwrite (overwrite=True)"
        )
    return entries | {path.stem: entry}


def _iter_lines(sources: Iterable[_Source], formatter: RecordFormatter, keep_source: bool) -> Iterator[bytes]:
    seen: set[bytes] = set()
    for part, reader, is_kept, source_rows in sources:
        skipped_counts: Counter[str] = Counter()
        first_skipped_rows: dict[str, int] = {}
        for row, chat in enumerate(reader.iter_chats(part.table)):
            try:
                records = formatter.format_chat(chat) if is_kept[row] else []
                causes = []
            except UnsupportedRowError as error:
                records, causes = [], [str(error)]
            for record in records:
                line = msgspec.json.encode(record)
                # Rows that differed only in what the layout omits, such as the rejected answer, are now copies.
                if (digest := hashlib.blake2b(line, digest_size=16).digest()) in seen:
                    causes.append("repeating an earlier row in this layout")
                    continue
                seen.add(digest)
                origin = {"source": part.name, "source_row": source_rows[row]}
                yield msgspec.json.encode(record | origin) if keep_source else line
            for cause in causes:
                skipped_counts[cause] += 1
                first_skipped_rows.setdefault(cause, row)
        for cause, count in skipped_counts.items():
            location = part.get_location(first_skipped_rows[cause])
            print_notice(escape_control_characters(f"{part.name}: {count:,} left out for {cause}, first at {location}"))
        _report_unused_fields(part, reader)


def _report_unused_fields(part: Part, reader: ChatReader) -> None:
    if reader.unused_fields:
        names = ", ".join(reader.unused_fields)
        print_notice(
            escape_control_characters(
                f"{part.name}: left out, because the layout has no field for these columns: {names}"
            )
        )
