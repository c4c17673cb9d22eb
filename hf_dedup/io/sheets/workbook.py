"""Stream the cells of a workbook. Both the tables and the copy are built from this stream."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.datetime import from_excel
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from hf_dedup.io.sheets.archive import SheetMetadata, SheetMetadataScanner, check_member_sizes
from hf_dedup.runtime.progress import show_progress

EAST_ASIAN_DATE_FORMATS = {
    *range(27, 37),
    *range(50, 59),
}  # built-in formats such as 2024年1月31日; openpyxl lacks them
RECALCULATE_ON_LOAD = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")


class Cell(NamedTuple):
    value: Any  # text still has Excel's escapes; see `decode_escapes`
    source: Any  # openpyxl's read-only cell, for its style and its saved value


type Row = dict[int, Cell]  # by column index, from 0; without the cells that the file omits


class _CheckedReader(ExcelReader):  # type: ignore[misc]
    """openpyxl's streaming reader, with the size checks before each part is loaded."""

    def __init__(self, content: bytes, *, data_only: bool, outlines: dict[str, SheetMetadata] | None) -> None:
        super().__init__(io.BytesIO(content), read_only=True, data_only=data_only, keep_links=False)
        check_member_sizes(self.archive)
        self._scanner = SheetMetadataScanner(self.archive) if outlines is None else None
        self.outlines = outlines or {}
        self.read()

    def read_strings(self) -> None:
        """Read the shared strings as written. openpyxl deletes each `x005F_`, which makes text look like an escape."""
        if (content_type := self.package.find(SHARED_STRINGS)) is None:
            return
        name = content_type.PartName[1:]
        if self._scanner:
            self._scanner.scan_member(name)
        with self.archive.open(name) as member:
            for _, element in iterparse(member):
                if element.tag == f"{{{SHEET_MAIN_NS}}}si":
                    self.shared_strings.append(Text.from_tree(element).content)
                    element.clear()

    def read_worksheets(self) -> None:
        """Scan each sheet first. That also fails on a missing sheet, which openpyxl would skip."""
        for sheet, relationship in self.parser.find_sheets():
            if self._scanner and "chartsheet" not in relationship.Type:
                self.outlines[sheet.name] = self._scanner.scan_member(relationship.target)
        super().read_worksheets()

    def read_chartsheet(self, *_: Any) -> None:
        """Skip charts, which hold no rows."""


class Workbook:
    """An open workbook. Pass the `outlines` of an earlier one with the same `content` to skip the size checks."""

    def __init__(self, content: bytes, outlines: dict[str, SheetMetadata] | None = None) -> None:
        reader = _CheckedReader(content, data_only=True, outlines=outlines)
        self.book, self.outlines = reader.wb, reader.outlines
        # openpyxl gives either a formula's saved value or its text, so formulas need a second reader.
        has_formulas = any(outline.has_formulas for outline in self.outlines.values())
        self._formula_book = (
            _CheckedReader(content, data_only=False, outlines=self.outlines).wb if has_formulas else None
        )
        # XlsxWriter, and so pandas, saves 0 for every formula and asks Excel to calculate on loading.
        self._is_zero_placeholder = bool(
            RECALCULATE_ON_LOAD.search(reader.archive.read(reader.parser.workbook_part_name))
        )

    def iter_rows(self, sheet_name: str, step: str) -> Iterator[tuple[int, Row]]:
        """Yield the line number and the cells of each row that has any, with a progress bar named `step`.

        A merged range's value is repeated in its first column of each row that has text of its own.
        """
        outline = self.outlines[sheet_name]
        merged_ranges = sorted(map(range_boundaries, outline.merged_ranges), key=lambda bounds: -bounds[1])
        spanning_cells: dict[int, tuple[int, Cell]] = {}  # by column: the range's last line, and its cell
        rows = _iter_sheet_rows(self.book[sheet_name])
        formula_rows = (
            _iter_sheet_rows(self._formula_book[sheet_name])
            if outline.has_formulas and self._formula_book
            else repeat(())
        )
        with show_progress(f"{step} {sheet_name}", outline.row_count) as advance:
            for line, (sources, formulas) in enumerate(zip(rows, formula_rows, strict=False), 1):
                advance(1)
                row = {
                    column: Cell(self._get_value(source, formulas[column] if formulas else None), source)
                    for column, source in enumerate(sources)
                    if hasattr(source, "row")  # padding has no position
                }
                if spanning_cells and has_values(row):
                    spanning_cells = {column: span for column, span in spanning_cells.items() if span[0] >= line}
                    for column, (_, cell) in spanning_cells.items():
                        if column not in row or row[column].value is None:
                            row[column] = cell
                while merged_ranges and merged_ranges[-1][1] <= line:
                    first_column, _, _, last_line = merged_ranges.pop()
                    if last_line > line and first_column - 1 in row:
                        spanning_cells[first_column - 1] = last_line, row[first_column - 1]
                if row:
                    yield line, row

    def _get_value(self, source: Any, formula: Any) -> Any:
        value = source.value
        if formula is not None and formula.data_type == "f":
            is_calculated = source.data_type == "str" if value is None else value != 0 or not self._is_zero_placeholder
            if not is_calculated:
                return formula.value if isinstance(formula.value, str) else getattr(formula.value, "text", None)
        if type(value) in (int, float) and source.has_style and source.style_array.numFmtId in EAST_ASIAN_DATE_FORMATS:
            return from_excel(value, self.book.epoch) if source.number_format == "General" else value
        return value


@contextmanager
def ignore_openpyxl_warnings() -> Iterator[None]:
    """Hide openpyxl's warnings about unsupported features, which the copy omits anyway."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        yield


def _iter_sheet_rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs write wrong dimensions, and openpyxl would omit the cells outside them
    yield from sheet.iter_rows()


def has_values(row: Row) -> bool:
    """Return whether some cell of `row` holds more than white space."""
    return any(
        cell.value is not None and not (isinstance(cell.value, str) and not cell.value.strip()) for cell in row.values()
    )


def decode_escapes(value: Any) -> Any:
    """Decode Excel's escapes in a string: `_x000D_` is a carriage return, and `_x005F_x000D_` the text `_x000D_`."""
    if not isinstance(value, str) or "_x" not in value:
        return value
    return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # an emoji may be two escapes
