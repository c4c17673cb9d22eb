"""Write a new workbook with the kept rows' values and styles.

Nothing else is copied. Comments, charts, pivot caches and unused strings could hold a dropped row's text, and
formulas, merged ranges and defined names refer to rows that have moved.
"""

from copy import copy
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.dimensions import ColumnDimension
from openpyxl.xml.constants import XLSM

from hf_dedup.io.sheets.archive import SheetMetadata
from hf_dedup.io.sheets.workbook import Cell, Workbook, ignore_openpyxl_warnings
from hf_dedup.typing import BoolArray, IntArray

STYLE_ATTRIBUTES = ("font", "fill", "border", "alignment", "number_format", "protection")
COLUMN_ATTRIBUTES = {"min", "max", "width", "hidden"}
MAX_CELL_CHARACTERS = 32_767  # openpyxl truncates longer plain text


class _MacroEnabledWorkbook(openpyxl.Workbook):  # type: ignore[misc]
    """Excel opens a file named .xlsm only if it has this content type, even without macros."""

    mime_type = XLSM


@ignore_openpyxl_warnings()
def write_workbook(
    content: bytes,
    outlines: dict[str, SheetMetadata],
    data_lines: dict[str, IntArray],
    keep_mask: BoolArray,
    output_path: Path,
) -> None:
    """Copy all sheets of the workbook in `content`, without the dropped rows. The rows below them move up.

    Args:
        content: The bytes of the input file.
        outlines: Its sheets, as found when it was read.
        data_lines: The line number of each row, for each sheet that was read.
        keep_mask: Which of those rows, concatenated, are kept.
        output_path: The file to write.
    """
    dropped_lines, start = {}, 0
    for sheet_name, lines in data_lines.items():
        dropped_lines[sheet_name] = set(lines[~keep_mask[start : start + len(lines)]].tolist())
        start += len(lines)
    workbook = Workbook(content, outlines)
    output = (_MacroEnabledWorkbook if output_path.suffix.lower() == ".xlsm" else openpyxl.Workbook)(write_only=True)
    output.epoch, output.loaded_theme = workbook.book.epoch, workbook.book.loaded_theme
    for sheet in workbook.book.worksheets:
        output_sheet = output.create_sheet(sheet.title)
        output_sheet.sheet_state = sheet.sheet_state
        _copy_sheet(workbook, sheet.title, dropped_lines.get(sheet.title, set()), output_sheet)
    output.active = [sheet.sheet_state for sheet in output.worksheets].index("visible")
    output.save(output_path)


def _copy_sheet(workbook: Workbook, sheet_name: str, dropped_lines: set[int], output_sheet: Any) -> None:
    for attributes in workbook.outlines[sheet_name].column_attributes:
        letter = get_column_letter(int(attributes["min"]))
        copied = {name: value for name, value in attributes.items() if name in COLUMN_ATTRIBUTES}
        output_sheet.column_dimensions[letter] = ColumnDimension(output_sheet, letter, **copied)
    styled_cells: dict[Any, Any] = {}
    previous_line = 0
    for line, row in workbook.iter_rows(sheet_name, "Writing"):
        for _ in range(previous_line + 1, line):
            output_sheet.append(())
        previous_line = line
        if line not in dropped_lines:
            columns = range(max(row) + 1)
            output_sheet.append([_copy_cell(row[i], output_sheet, styled_cells) if i in row else None for i in columns])


def _copy_cell(cell: Cell, output_sheet: Any, styled_cells: dict[Any, Any]) -> Any:
    """Create the output cell. `styled_cells` caches one for each style, because assigning a style is slow."""
    value, source = cell
    if source.has_style:
        key = source.style_array, type(value)  # assigning a date changes a number format that is not for dates
        if key not in styled_cells:
            styled_cells[key] = WriteOnlyCell(output_sheet)
            for name in STYLE_ATTRIBUTES:
                setattr(styled_cells[key], name, copy(getattr(source, name)))
        output_cell = copy(styled_cells[key])
    else:
        output_cell = WriteOnlyCell(output_sheet)
    if isinstance(value, str):
        text = value.replace("\r", "_x000D_")  # an XML parser would read it as a line feed
        output_cell.value = text if len(text) <= MAX_CELL_CHARACTERS else CellRichText([text])
        output_cell.data_type = "e" if source.data_type == "e" else "s"  # text such as =1+1 must not become a formula
    elif type(value) in (int, float):
        output_cell.value, output_cell.data_type = repr(value), "n"  # openpyxl would round a number to 16 digits
    else:
        output_cell.value = value
    return output_cell
