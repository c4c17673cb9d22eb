"""Read one file with the reader that its suffix selects."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.columnar import read_arrow, read_parquet
from hf_dedup.io.compression import COMPRESSION_SUFFIXES, DECOMPRESSION_ERRORS
from hf_dedup.io.delimited import read_csv, read_lines
from hf_dedup.io.json_files import read_json
from hf_dedup.io.part import FileTable
from hf_dedup.io.split_column import find_split_column
from hf_dedup.io.split_names import find_split_words
from hf_dedup.io.text_stream import TextStream
from hf_dedup.settings import Settings

TEXT_READERS: dict[str, Callable[[TextStream, Settings], FileTable]] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": partial(read_json, allow_wrapper=True),
    ".csv": read_csv,
    ".tsv": partial(read_csv, default_delimiter="\t"),
    ".txt": read_lines,
}
COLUMNAR_READERS = {".parquet": read_parquet, ".arrow": read_arrow, ".feather": read_arrow}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
FORMATS = [*TEXT_READERS, *WORKBOOK_SUFFIXES, *COLUMNAR_READERS]
READ_ERRORS: tuple[type[Exception], ...] = (OSError, UnicodeError, pa.ArrowException, *DECOMPRESSION_ERRORS)


def split_format_suffix(path: Path) -> tuple[str, str]:
    """Split the name of `path` into its stem and its lowercase format suffix, ignoring a compression suffix.

    >>> split_format_suffix(Path("data/a.b.JSONL.gz"))
    ('a.b', '.jsonl')
    """
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = Path(path.stem)
    return path.stem, path.suffix.lower()


def describe_unsupported_format(path: Path) -> str:
    """Say how to convert `path` to a supported format."""
    match split_format_suffix(path)[1]:
        case ".zip" | ".tar" | ".tgz" | ".7z" | ".rar":
            return "archives are not supported; extract it"
        case ".xls" | ".xlsb" | ".ods" | ".numbers":
            return "this spreadsheet format is not supported; save it as .xlsx or CSV"
        case _:
            return f"the format is unknown; its name must end in {', '.join(FORMATS)}"


def read_tables(path: Path, settings: Settings) -> list[FileTable]:
    """Read `path` as one table and its shard, or, for a workbook, one for each sheet with data."""
    suffix = split_format_suffix(path)[1]
    try:
        if suffix in WORKBOOK_SUFFIXES:
            from hf_dedup.io.sheets import read_workbook  # openpyxl is slow to import

            return read_workbook(path, settings)
        if suffix in COLUMNAR_READERS:
            return [COLUMNAR_READERS[suffix](path)]
        with path.open("rb") as file:
            if suffix and suffix not in TEXT_READERS:
                raise DedupError(f"cannot read {path}: {describe_unsupported_format(path)}")
            return [TEXT_READERS[suffix or ".jsonl"](TextStream(path, file, settings.encoding), settings)]
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not in the format of its suffix ({error})"
        raise DedupError(f"cannot read {path}: {cause}") from None


def read_file(path: Path, settings: Settings) -> FileTable:
    """Read `path` for an engine that assigns whole files to parts. Raise `DedupError` if it holds several parts."""
    (table, shard), *other_tables = read_tables(path, settings)
    if other_tables or shard.unread:
        raise DedupError(f"{path} has several sheets with text; use the local engine, or save each sheet as a file")
    column = find_split_column(table) if settings.eval_splits is None else None
    if column and (column.has_training_rows or not find_split_words(str(path))):
        raise DedupError(
            f"{path} has evaluation rows, by its column {column.name!r}; use the local engine, save each split as a "
            "file, or set `eval_splits` to ignore the column"
        )
    return table, shard
