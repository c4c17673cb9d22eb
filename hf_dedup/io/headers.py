"""Find the row of a CSV file or a sheet that names the columns."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings

SAMPLE_ROWS = 50
MAX_TITLE_ROWS = 6
MIN_TYPED_ROWS = 3  # fewer numbers below a word may be chance
UNNAMED_PREFIX = "Unnamed: "  # as in pandas
COMMON_COLUMN_NAME = re.compile(
    r"(?i)instruction|prompt|question(_stem)?|query|problem|user|human|inputs?|text|content|review|comment|sentence|body"
    r"|document|ctx|outputs?|response|completion|assistant|(canonical_)?solution|(best_)?answers?|reply|targets?|tgt"
    r"|translation|summary|chosen(_response)?|response_chosen|preferred"
    r"|指令|提示词|问题?|题[目干]|提问|输[入出]|文本|内容|评[论价](内容)?|正文|句子|原文|回[答复]|答案?|译文|摘要"
)
NUMBER = re.compile(r"[-+]?[0-9]+([.,:/-][0-9]+)*")
SHORT_NAME = re.compile(r"[^\W\d][\w ()#%.-]{,30}")
# Too long for a name, a sentence, four or more words, or a Chinese clause.
PROSE = re.compile(
    r".{81,}|.+[?!。？！]|.+\s.+\.|(\S+\s+){3}.*|.*[\u4e00-\u9fff]([，、]\w|[\u4e00-\u9fff]{9}).*", re.DOTALL
)

type Rows = list[list[str]]


def find_header(location: str, rows: Rows, settings: Settings, first_line: int = 1) -> tuple[int, list[str]]:
    """Find where the data starts.

    Args:
        location: The file or sheet, for notices.
        rows: Its first rows, as text.
        settings: A cell that `settings.columns` names marks the header.
        first_line: The line number of `rows[0]`.

    Returns:
        The number of `rows` that are not data (titles, blank rows and the header), and the column names.

    >>> find_header("a.csv", [["text", "label"], ["Good soup.", "1"]], Settings())
    (1, ['text', 'label'])
    """
    rows = [[cell.strip() for cell in row] for row in rows]
    filled_columns = [[column for column, cell in enumerate(row) if cell] for row in rows]
    filled_rows = [index for index, columns in enumerate(filled_columns) if columns]
    if not filled_rows:
        return len(rows), []
    selected_names = get_selected_columns(settings)
    first_row = _find_row_of_names(rows, filled_columns, filled_rows, selected_names)
    if first_row is None:
        width_counts = Counter(len(filled_columns[index]) for index in filled_rows)
        usual_width = max(width_counts, key=lambda width: (width_counts[width], width))
        first_row = next(index for index in filled_rows if not _is_title(filled_columns, index, usual_width))
    if first_row > filled_rows[0]:
        print_notice(f"{location}: the table starts at row {first_line + first_row}; the rows above it are a title")
    cells = rows[first_row]
    if selected_names.isdisjoint(cells) and _is_data_row(cells, rows[first_row + 1 :]):
        print_notice(f"{location} has no header; its columns are named column_1, column_2 and so on")
        return first_row, [f"column_{index + 1}" for index in range(len(cells))]
    names: dict[str, None] = {}
    for index, cell in enumerate(cells):
        name = cell or f"{UNNAMED_PREFIX}{index}"
        while name in names:
            name += f".{index}"
        names[name] = None
    return first_row + 1, list(names)


def get_selected_columns(settings: Settings) -> set[str]:
    """Return the fields in `settings.columns`, without their `SIDE=` prefixes."""
    return {entry.rpartition("=")[2] for entry in settings.columns}


def _is_data_row(cells: list[str], following_rows: Rows) -> bool:
    """Decide whether the table's first row is data. In doubt it is: a header read as data loses no row."""
    filled_cells = [cell for cell in cells if cell]
    if filled_cells == [str(index) for index in range(len(filled_cells))]:  # pandas names columns 0, 1, 2
        return False
    following_rows = [row for row in following_rows if row != cells]  # concatenated files repeat their header
    columns = [
        (cell, [row[index] for row in following_rows if index < len(row) and row[index]])
        for index, cell in enumerate(cells)
        if cell
    ]
    if any(_is_name_of_numbers(cell, values) for cell, values in columns):
        return False
    has_repeated_value = any(cell in values for cell, values in columns)  # a label such as `positive` or `question`
    has_value_cell = any(NUMBER.fullmatch(cell) or PROSE.fullmatch(cell) for cell in filled_cells)
    if any(map(COMMON_COLUMN_NAME.fullmatch, filled_cells)):
        return has_repeated_value and has_value_cell
    return has_repeated_value or has_value_cell


def _is_name_of_numbers(cell: str, values: list[str]) -> bool:
    return len(values) >= MIN_TYPED_ROWS and bool(SHORT_NAME.fullmatch(cell)) and all(map(NUMBER.fullmatch, values))


def _find_row_of_names(
    rows: Rows, filled_columns: list[list[int]], filled_rows: list[int], selected_names: set[str]
) -> int | None:
    """Find the first row with a common or selected column name, if the rows above it are narrower or single cells."""
    max_width = 0
    for index in filled_rows[:MAX_TITLE_ROWS]:
        width = len(filled_columns[index])
        has_name = any(cell in selected_names or COMMON_COLUMN_NAME.fullmatch(cell) for cell in rows[index])
        if has_name and (max_width <= 1 or max_width < width):
            return index
        max_width = max(max_width, width)
    return None


def _is_title(filled_columns: list[list[int]], index: int, usual_width: int) -> bool:
    """Return whether row `index` fills fewer cells than most rows, and ends further left than they do."""
    last_column = min(columns[-1] for columns in filled_columns if len(columns) == usual_width)
    columns, has_blank_row_below = filled_columns[index], [] in filled_columns[index : index + 3]
    return len(columns) < usual_width and columns[-1] < last_column and (len(columns) == 1 or has_blank_row_below)


def drop_empty_unnamed_columns(table: pa.Table) -> pa.Table:
    """Remove the columns with neither a name nor a value, which trailing commas and empty margins create."""
    columns = enumerate(zip(table.column_names, table.columns, strict=True))
    return table.select(
        [index for index, (name, column) in columns if not (name.startswith(UNNAMED_PREFIX) and _is_empty(column))]
    )


def _is_empty(column: pa.ChunkedArray) -> bool:
    if column.null_count == len(column):
        return True
    return column.type == pa.string() and not pc.max(pc.binary_length(column)).as_py()
