"""Export a review queue to an xlsx or CSV file, and import its answers. Row text never becomes a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, get_args

from hf_dedup.errors import DedupError
from hf_dedup.explain.comparison import Comparison
from hf_dedup.explain.explanation import get_template_family
from hf_dedup.explain.marks import Segment
from hf_dedup.io import read_part
from hf_dedup.io.values import to_values
from hf_dedup.publish.output_directory import list_input_paths
from hf_dedup.review.answers import CHOICES, Answers
from hf_dedup.review.queue import Entry, EntryKind
from hf_dedup.review.views import build_comparisons, get_row_verdict
from hf_dedup.runtime.files import check_output_file, replace_file
from hf_dedup.scoring.labels import Answer, compute_content_key
from hf_dedup.settings import Settings
from hf_dedup.text.printable import escape_control_characters, make_excerpt
from hf_dedup.typing import PathLike

Cell = str | list[Segment]

COLUMN_WIDTHS = {
    "answer": 11,
    "question": 30,
    "left": 60,
    "right": 60,
    "other_matches": 60,
    "rows": 22,
    "verdict": 22,
    "id": 12,
}
MAX_SHEET_ROWS, MAX_CELL_CHARACTERS = 2**20 - 1, 2**15 - 1  # the limits of Excel
KEY_PATTERN = "[0-9a-f]{32}"
ENTRY_ID = re.compile(
    rf"(?P<kind>{'|'.join(get_args(EntryKind))}):(?P<row>{KEY_PATTERN}):"
    rf"(?P<matches>{KEY_PATTERN}(/{KEY_PATTERN})*)?:(?P<weight>\d+\.?\d*(e[-+]\d+)?)?"
)
# In a locale whose separator is not the comma, a spreadsheet also starts a cell after a semicolon or a line break.
FORMULA_START = re.compile(r'(?:^|(?<=[;\t\n]))(?=[ "]*[=+\-@＝＋－＠])')


def export_sheet(
    answers: Answers,
    entries: list[Entry],
    path: Path,
    *,
    blind: bool,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Write one sheet row for each entry, with the answers given so far. The file is written atomically.

    Args:
        answers: The run and its labels.
        entries: The entries to write.
        path: A file name that ends in .xlsx or .csv.
        blind: Omit the column of verdicts and scores.
        overwrite: Replace an existing file. An earlier export needs this too, because it may hold answers.
        inputs: Files and directories that must not be replaced, in addition to the run's inputs and the labels.
    """
    write_rows = {".xlsx": _write_xlsx, ".csv": _write_csv}.get(path.suffix.lower())
    if write_rows is None:
        raise DedupError(f"the file name {path} must end in .xlsx or .csv")
    check_output_file(path, inputs=[*inputs, *list_input_paths(answers.run), answers.path], overwrite=overwrite)
    if len(entries) > MAX_SHEET_ROWS:
        raise DedupError(f"{len(entries):,} entries exceed the {MAX_SHEET_ROWS:,} rows of a sheet; use --limit")
    is_hidden = {"verdict": blind, "other_matches": all(len(entry.matches) < 2 for entry in entries)}
    columns = [name for name in COLUMN_WIDTHS if not is_hidden.get(name)]
    rows = ([cells[name] for name in columns] for cells in (_build_cells(answers, entry) for entry in entries))
    with replace_file(path) as temporary_path:
        write_rows(temporary_path, columns, rows)


def import_sheet(answers: Answers, path: Path) -> int:
    """Add all the answers in a sheet to the labels, or none of them, and return their count.

    The rows of the sheet may have been reordered or deleted. A row with a blank answer is skipped.
    """
    part = read_part("sheet", path, Settings())
    columns = {name.strip().lower(): part.table[name] for name in part.table.column_names}
    if not {"answer", "id"} <= columns.keys():
        raise DedupError(f"{path} has no column 'answer' or 'id'; fill in a sheet that --export wrote")
    hits_by_key = {compute_content_key([item.as_py()]): hit for hit, item in enumerate(answers.run.leaks["item"])}
    parsed = []
    for index, (cell, entry_id) in enumerate(zip(to_values(columns["answer"]), to_values(columns["id"]), strict=True)):
        if text := ("" if cell is None else str(cell)).strip().lower():
            try:
                parsed.append(_parse_answer(text, _parse_entry_id(str(entry_id), answers.rows_by_key, hits_by_key)))
            except ValueError as error:
                raise DedupError(f"{part.get_location(index)}: {error}; nothing was imported") from None
    answers.record_answers(parsed)
    return len(parsed)


def _parse_entry_id(entry_id: str, rows_by_key: dict[str, int], hits_by_key: dict[str, int]) -> Entry:
    fields = ENTRY_ID.fullmatch(entry_id.strip().lower())
    if fields and (fields["kind"] == "row") == (fields["matches"] is None):
        kind: Any = fields["kind"]
        indices = hits_by_key if kind == "leak" else rows_by_key
        match_keys = fields["matches"].split("/") if fields["matches"] else []
        if fields["row"] in rows_by_key and all(key in indices for key in match_keys):
            weight = float(fields["weight"]) if fields["weight"] else None
            return Entry(kind, rows_by_key[fields["row"]], tuple(indices[key] for key in match_keys), weight)
    raise ValueError("its id is not from this run")


def _parse_answer(text: str, entry: Entry) -> tuple[Entry, Answer]:
    """Parse a choice, its first letter, or the number of the match that the row is the same as."""
    for choice in CHOICES[entry.kind]:
        if text in (choice, choice[0]):
            return entry, choice
    # A spreadsheet may save the number 2 as 2.0. The number 1 is refused, since it could be meant as "true".
    numbers = [str(number) for number in range(2, len(entry.matches) + 1)]
    if (number := text.removesuffix(".0")) in numbers:
        return entry.select_match(int(number) - 1), "same"
    raise ValueError(f"the answer must be {' or '.join([*CHOICES[entry.kind], *numbers])}, got {text!r}")


def _build_cells(answers: Answers, entry: Entry) -> dict[str, Cell]:
    run = answers.run
    (comparison, *other_comparisons), verdict = build_comparisons(run, entry), get_row_verdict(run, entry)
    question = "\n".join(f"{answer}: {effect}" for answer, effect in CHOICES[entry.kind].items())
    if entry.kind == "family" and (family := get_template_family(run, entry.row)):
        question = f"{len(answers.get_family_members(entry)):,} rows like {make_excerpt(family['pattern'])}\n{question}"
    other_matches: list[Segment] = []
    for number, other in enumerate(other_comparisons, 2):
        heading = "\n\n" * bool(other_matches) + f"({number}) {escape_control_characters(other.titles[1])}: "
        other_matches += [Segment(heading, "outside"), *_join_sides(other, 1)]
    if other_matches:
        question += " (covers other_matches too)\na number: the same as that one of other_matches"
    return {
        "answer": _format_answer(answers, entry),
        "question": question,
        "left": _join_sides(comparison, 0),
        "right": "" if entry.kind == "row" else _join_sides(comparison, 1),
        "other_matches": other_matches,
        "rows": escape_control_characters("\n".join(comparison.titles)),
        "verdict": f"{verdict.verdict}, {verdict.reason}, {verdict.score:.2f}",
        # The id starts with letters, so that a spreadsheet never converts it to a number.
        "id": f"{entry.kind}:{answers.keys[entry.row]}:{'/'.join(answers.get_match_keys(entry))}:{entry.weight or ''}",
    }


def _format_answer(answers: Answers, entry: Entry) -> str:
    """Return a person's answer as they would type it. A model's is left blank, or an import would credit a person."""
    label = answers.get_deciding_label(entry)
    if label is None or label.model:
        return ""
    index = answers.get_same_match_index(entry)
    return str(index + 1) if index else str(answers.get_answer(entry))


def _join_sides(comparison: Comparison, column: int) -> list[Segment]:
    segments: list[Segment] = []
    for index, (side, columns) in enumerate(comparison.sides.items()):
        heading = "\n" * bool(index) + f"{escape_control_characters(side)}: " * (len(comparison.sides) > 1)
        segments += [Segment(heading, "outside"), *columns[column]]
    return segments


def _write_csv(path: Path, columns: list[str], rows: Iterator[list[Cell]]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel reads UTF-8 only after a byte order mark
        writer = csv.writer(file)
        writer.writerow(columns)
        for row in rows:
            texts = (cell if isinstance(cell, str) else "".join(segment.text for segment in cell) for cell in row)
            writer.writerow(FORMULA_START.sub("'", text)[:MAX_CELL_CHARACTERS] for text in texts)


def _write_xlsx(path: Path, columns: list[str], rows: Iterator[list[Cell]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.rich_text import CellRichText, TextBlock
    from openpyxl.cell.text import InlineFont
    from openpyxl.styles import Alignment
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("review")
    sheet.freeze_panes = "B2"
    for column_number, name in enumerate(columns, 1):
        sheet.column_dimensions[get_column_letter(column_number)].width = COLUMN_WIDTHS[name]
    choices = f'"{",".join(get_args(Answer))}"'
    sheet.data_validations.append(DataValidation(type="list", formula1=choices, sqref=f"A2:A{MAX_SHEET_ROWS + 1}"))
    difference_font, wrapping = InlineFont(b=True, color="FFC0392B"), Alignment(vertical="top", wrap_text=True)

    def create_cell(column: str, content: Cell) -> Any:
        runs = _merge_text_runs([Segment(content, "same")] if isinstance(content, str) else content)
        rich_text = CellRichText([TextBlock(difference_font, text) if differs else text for text, differs in runs])
        cell = WriteOnlyCell(sheet, rich_text if runs else None)  # rich text is never read as a formula or an error
        if column != "id":
            cell.alignment = wrapping
        return cell

    # After a failed write, openpyxl's open streams would print tracebacks when they are garbage-collected.
    try:
        sheet.append(columns)
        for row in rows:
            sheet.append(list(map(create_cell, columns, row)))
        sheet.close()
    except OSError:
        with suppress(Exception):
            sheet.close()
        raise
    workbook.save(buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())


def _merge_text_runs(segments: list[Segment]) -> list[tuple[str, bool]]:
    """Return (text, differs) runs. Whitespace joins the next run, as Excel rejects openpyxl's whitespace-only runs."""
    runs, pending, remaining = [], "", MAX_CELL_CHARACTERS
    for differs, group in groupby(segments, lambda segment: segment.kind == "differs"):
        pending += re.sub("[\ufffe\uffff]", "\ufffd", "".join(segment.text for segment in group))  # invalid in XML
        if pending[:remaining].strip():
            runs.append((pending[:remaining], differs))
            pending, remaining = "", max(remaining - len(pending), 0)
    return runs
