"""Render an explanation for a terminal. User text is passed as `Text`, so rich never parses it as markup."""

import io
import shutil
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from hf_dedup.explain.document import Document
from hf_dedup.explain.marks import Segment
from hf_dedup.text.printable import escape_control_characters

VERDICT_STYLES = {"keep": "bold green", "review": "bold yellow", "drop": "bold red"}
SEGMENT_STYLES = {"same": "", "form": "underline", "outside": "dim", "skipped": "dim italic"}
DIFFERENCE_STYLES = ("bold red", "bold green")  # for the row and for its match
DIFFERENCE_MARKERS = ("[-{}-]", "{{+{}+}}")  # without colour, as in `git diff --word-diff`


def build_renderable(document: Document, *, colour: bool) -> RenderableType:
    """Return `document` as a rich renderable. Without `colour`, differences are marked with brackets."""
    verdict = document.verdict + (f" ({document.reason})" if document.reason else "")
    heading = Text.assemble(
        (escape_control_characters(f"{document.row_name}: "), "bold"), (verdict, VERDICT_STYLES[document.verdict])
    )
    blocks: list[RenderableType] = [heading, *map(Text, document.sentences)]

    text_rows: list[tuple[str | Text, ...]] = []
    for side, columns in document.comparison.sides.items():
        for column, (title, segments) in enumerate(zip(document.comparison.titles, columns, strict=True)):
            labels = [escape_control_characters(label) for label in ("" if column else side, title)]
            text_rows.append((*labels, _style_segments(segments, column, colour)))
    for rows in (text_rows, document.properties.items()):
        if rows:
            blocks += ["", _build_grid(rows)]
    for table in document.tables:
        header = [Text(name, "dim") for name in table.header]
        blocks += ["", Text(table.title, "bold"), _build_grid([header, *table.rows])]
    return Group(*blocks)


def format_plain_text(document: Document) -> str:
    """Return `document` as text without escape codes, wrapped to the width of the terminal."""
    output, width = io.StringIO(), shutil.get_terminal_size((120, 24)).columns
    console = Console(file=output, width=width, color_system=None, force_jupyter=False)
    console.print(build_renderable(document, colour=False))
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().split("\n"))


def _style_segments(segments: list[Segment], column: int, colour: bool) -> Text:
    line = Text()
    for text, kind in segments:
        if kind == "differs":
            line.append(text if colour else DIFFERENCE_MARKERS[column].format(text), DIFFERENCE_STYLES[column])
        else:
            line.append(text, SEGMENT_STYLES[kind])
    return line


def _build_grid(rows: Iterable[Iterable[str | Text]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    for row in rows:
        grid.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    for column in grid.columns:
        column.overflow = "fold"
    return grid
