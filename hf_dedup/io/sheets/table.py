"""Convert the sheets of a workbook to tables."""

import io
import re
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

import numpy as np
import openpyxl
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import concat_tables, spill_table
from hf_dedup.io.headers import SAMPLE_ROWS, UNNAMED_PREFIX, find_header, get_selected_columns
from hf_dedup.io.limits import BLOCK_BYTES, MAX_CELLS, MAX_WORKBOOK_BYTES
from hf_dedup.io.part import FileTable, Shard
from hf_dedup.io.sheets.archive import WorkbookTooLargeError
from hf_dedup.io.sheets.copying import write_workbook
from hf_dedup.io.sheets.workbook import Workbook, decode_escapes, has_values, ignore_openpyxl_warnings
from hf_dedup.io.values import to_array
from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import split_by_size
from hf_dedup.typing import IntArray

# openpyxl has no exception of its own for a damaged file. RuntimeError is for a password or deep nesting.
PARSE_ERRORS = (
    BadZipFile,
    ExpatError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    OverflowError,
    zlib.error,
)
THREE_TOKENS = re.compile(
    r"(?:(?:[A-Za-z]++|[^\W\d_A-Za-z])[\W\d_]*+){3}"
)  # a shorter text cannot hold a benchmark item

type Values = dict[int, Any]  # a row's values, by column index


class SheetTable(NamedTuple):
    name: str
    table: pa.Table
    lines: IntArray
    columns: dict[int, str]  # the table's column names, by their index in the sheet
    has_text: bool
    differs_from_saved: bool  # some value is not the one that plain openpyxl reads


def read_workbook(path: Path, settings: Settings) -> list[FileTable]:
    """Read the visible sheet with the most rows, and every other sheet that has its columns or any text."""
    content = path.read_bytes()
    try:
        with ignore_openpyxl_warnings():
            return _read_sheets(path, content, settings)
    except DedupError:
        raise
    except (WorkbookTooLargeError, MemoryError) as error:
        cause = error if isinstance(error, WorkbookTooLargeError) else "it does not fit in memory"
        raise DedupError(f"the workbook {path} is too large: {cause}. Save its rows as CSV, or split it") from None
    except (*PARSE_ERRORS, OSError) as error:
        raise DedupError(
            f"{path} is not a readable xlsx workbook ({error.__cause__ or error}); save it again from Excel"
        ) from None


def _read_sheets(path: Path, content: bytes, settings: Settings) -> list[FileTable]:
    workbook = Workbook(content)
    visible_names = [sheet.title for sheet in workbook.book.worksheets if sheet.sheet_state == "visible"]
    if not visible_names:
        raise ValueError("it has no visible sheet, or is in the Strict Open XML format")
    # Visible sheets come first, so that a hidden sheet's copy of a row is the one to be dropped.
    all_sheets = [
        _read_sheet(path, workbook, name, settings) for name in dict.fromkeys([*visible_names, *workbook.outlines])
    ]
    selected_names = {name.partition(".")[0] for name in get_selected_columns(settings)}

    def has_selected_columns(sheet: SheetTable) -> bool:
        return selected_names <= {name.partition(".")[0] for name in sheet.table.column_names}

    main_sheet = max(
        all_sheets[: len(visible_names)], key=lambda sheet: (has_selected_columns(sheet), len(sheet.table))
    )
    sheets, unread = [], []
    for sheet in all_sheets:
        has_same_columns = set(sheet.table.column_names) == set(main_sheet.table.column_names)
        if sheet is main_sheet or (
            len(sheet.table) and (has_same_columns or (sheet.has_text and has_selected_columns(sheet)))
        ):
            sheets.append(sheet)
        elif sheet.has_text:
            unread.append(f"{path}: the sheet {sheet.name!r} lacks the fields in `columns`, and is copied unchanged")
        elif len(sheet.table):
            print_notice(f"{path}: the sheet {sheet.name!r} has no text to compare, and is copied unchanged")

    write_rows = partial(write_workbook, content, workbook.outlines, {sheet.name: sheet.lines for sheet in sheets})
    starts = np.cumsum([0, *(len(sheet.table) for sheet in sheets)])
    tables = []
    for sheet, start in zip(sheets, starts, strict=False):
        read_legacy_table = partial(_read_legacy_table, content, sheet.name, sheet.lines, sheet.columns)
        shard = Shard(
            path,
            len(sheet.table),
            write_rows,
            pa.chunked_array([sheet.lines]),
            read_legacy_table=read_legacy_table if sheet.differs_from_saved else None,
            file_rows=start + np.arange(len(sheet.table)),
            file_row_count=int(starts[-1]),
            sheet_name=sheet.name if len(sheets) > 1 else "",
            unread=tuple(unread) if sheet is main_sheet else (),
        )
        tables.append((sheet.table, shard))
    return tables


def _read_sheet(path: Path, workbook: Workbook, sheet_name: str, settings: Settings) -> SheetTable:
    rows: dict[int, Values] = {}
    differs_from_saved, cell_count = False, 0
    for line, row in workbook.iter_rows(sheet_name, "Reading"):
        if has_values(row):
            rows[line] = {
                column: decode_escapes(cell.value) for column, cell in row.items() if cell.value not in (None, "")
            }
            differs_from_saved = differs_from_saved or any(
                value is not row[column].source.value or row[column].source.row != line
                for column, value in rows[line].items()
            )
            if (cell_count := cell_count + len(row)) > MAX_CELLS:  # merged ranges add cells that the file omits
                raise WorkbookTooLargeError(f"it has over {MAX_CELLS:,} cells")

    first_line = next(iter(rows), 1)
    used_columns = {column for row in rows.values() for column in row}
    sample_lines = range(first_line, min(first_line + SAMPLE_ROWS, max(rows, default=0) + 1))
    width = max(used_columns, default=-1) + 1
    sample = [[str(rows.get(line, {}).get(column, "")) for column in range(width)] for line in sample_lines]
    location = f"{path} (sheet {sheet_name})" if len(workbook.outlines) > 1 else str(path)
    header_row_count, names = find_header(location, sample, settings, first_line)
    rows = {line: row for line, row in rows.items() if line >= first_line + header_row_count}
    used_columns = {column for row in rows.values() for column in row}
    columns = {i: name for i, name in enumerate(names) if i in used_columns or not name.startswith(UNNAMED_PREFIX)}
    table = _build_table(list(rows.values()), columns)
    has_text = any(
        isinstance(value, str) and THREE_TOKENS.search(value) for row in rows.values() for value in row.values()
    )
    return SheetTable(sheet_name, table, np.fromiter(rows, np.int64), columns, has_text, differs_from_saved)


def _build_table(rows: list[Values], columns: dict[int, str]) -> pa.Table:
    if len(rows) * len(columns) > MAX_CELLS:
        raise WorkbookTooLargeError(f"its {len(rows):,} rows of {len(columns):,} columns are over {MAX_CELLS:,} cells")
    # Rows can share one long string, so the table is measured before it is built, and built in blocks.
    row_sizes = np.array([_count_characters(row.values()) for row in rows], np.int64)
    if row_sizes.sum() > MAX_WORKBOOK_BYTES:
        raise WorkbookTooLargeError(f"the text of its cells comes to over {MAX_WORKBOOK_BYTES >> 30} GiB")
    blocks = [rows[span] for span in split_by_size(row_sizes, BLOCK_BYTES)] or [[]]
    return concat_tables(
        [
            spill_table(
                pa.table({name: to_array([row.get(index) for row in block]) for index, name in columns.items()})
            )
            for block in blocks
        ]
    )


def _count_characters(values: Iterable[Any]) -> int:
    return sum(len(value) for value in values if isinstance(value, str))


def _read_legacy_table(content: bytes, sheet_name: str, lines: IntArray, columns: dict[int, str]) -> pa.Table:
    """Read the rows as release 0.1.0 did: openpyxl's saved values, with escapes undecoded and merged cells empty."""
    sheet = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)[sheet_name]
    sheet.reset_dimensions()
    data_lines = set(lines.tolist())
    rows = [dict(enumerate(values)) for line, values in enumerate(sheet.values, 1) if line in data_lines]
    return _build_table(rows, columns)
