"""Read CSV, TSV and plain text files. Every cell stays the string that it is in the file."""

import re
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.io.headers import SAMPLE_ROWS, drop_empty_unnamed_columns, find_header
from hf_dedup.io.limits import MAX_COLUMNS
from hf_dedup.io.part import FileTable
from hf_dedup.io.records import ParsedBlock, collect_blocks, exclude_errors, find_undecodable_records, merge_blocks
from hf_dedup.io.text_stream import Block, TextStream
from hf_dedup.kernels.delimited import TAB, find_csv_record_ends, split_csv
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings

NO_DELIMITER = -1  # in a file of one column, commas are text
DELIMITER_SAMPLE_BYTES = 16 << 10
QUOTED_CELL = re.compile(r'(?:"[^"]*(?:"|$))+')
UNCLOSED_QUOTE = 'a quote opens a cell but does not close it (inside quotes, write a quote as "")'


def read_lines(stream: TextStream, settings: Settings) -> FileTable:
    """Read each line that is not blank as a row with the column `text`."""
    blocks = chain.from_iterable(map(Block.split_by_record_count, stream.iter_blocks()))
    return merge_blocks(stream, collect_blocks(stream, map_in_threads(_parse_lines, blocks), settings))


def _parse_lines(block: Block) -> ParsedBlock:
    errors = find_undecodable_records(block)
    lines = block.get_records().view(pa.large_string())
    row_mask = exclude_errors(pc.binary_length(pc.ascii_trim_whitespace(lines)).to_numpy() > 0, errors)
    texts = pc.ascii_rtrim(lines.filter(row_mask), "\r\n").cast(pa.string())
    return ParsedBlock.from_block(block, pa.table({"text": texts}), row_mask, block.offsets[:-1], errors)


def read_csv(stream: TextStream, settings: Settings, *, default_delimiter: str = ",") -> FileTable:
    """Read a delimited file. `default_delimiter` applies if `settings` has none and none is detected."""
    delimiter = _parse_delimiter(settings.delimiter or _detect_delimiter(stream, default_delimiter))
    names = _read_header(stream, delimiter, settings)
    if len(names) == 1 and not settings.delimiter:
        delimiter = NO_DELIMITER
    blocks = stream.iter_blocks(lambda data: find_csv_record_ends(data, delimiter, len(names), stream.is_at_end))
    blocks = chain.from_iterable(map(Block.split_by_record_count, blocks))
    parse_block = partial(_parse_csv, names=names, delimiter=delimiter)
    parsed_blocks = collect_blocks(stream, map_in_threads(parse_block, blocks), settings)
    table, shard = merge_blocks(stream, parsed_blocks)
    if not parsed_blocks:
        table = pa.schema(dict.fromkeys(names, pa.string())).empty_table()
    return drop_empty_unnamed_columns(table), shard


def _read_header(stream: TextStream, delimiter: int, settings: Settings) -> list[str]:
    """Consume the rows above the data, and return the column names."""
    data = np.frombuffer(stream.buffer, np.uint8)
    record_offsets = np.append(0, find_csv_record_ends(data, delimiter, 0, stream.is_at_end)[:SAMPLE_ROWS])
    first_cells, _, _, text, cell_offsets = split_csv(data, record_offsets, delimiter, MAX_COLUMNS + 1)
    rows = [
        [text[start:end].tobytes().decode(errors="replace") for start, end in pairwise(cell_offsets[first : last + 1])]
        for first, last in pairwise(first_cells)
    ]
    header_row_count, names = find_header(str(stream.path), rows, settings)
    if len(names) > MAX_COLUMNS or (not rows and np.count_nonzero(data == delimiter) >= MAX_COLUMNS):
        raise DedupError(
            f"{stream.path} has more columns than the limit of {MAX_COLUMNS:,}; keep only those to compare"
        )
    stream.skip_header(record_offsets[header_row_count])
    return names


def _detect_delimiter(stream: TextStream, default_delimiter: str) -> str:
    if default_delimiter == "\t" and TAB in stream.buffer[:DELIMITER_SAMPLE_BYTES]:
        return default_delimiter
    from clevercsv import Detector

    sample = stream.buffer[:DELIMITER_SAMPLE_BYTES].decode(errors="ignore").replace("\0", "")
    sample = QUOTED_CELL.sub("x", sample)  # JSON or code in quoted cells has more commas than the table has delimiters
    dialect = Detector().detect(sample, delimiters=[",", ";", "\t", "|"], method="consistency")
    return str(dialect.delimiter) if dialect and dialect.delimiter else default_delimiter


def _parse_delimiter(delimiter: str) -> int:
    character = "\t" if delimiter in ("\\t", "tab") else delimiter
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise DedupError(f"`delimiter` must be one ASCII character or the word tab, got {delimiter!r}")
    return ord(character)


def _parse_csv(block: Block, names: list[str], delimiter: int) -> ParsedBlock:
    first_cells, has_unclosed_quote, has_extra_cells, text, offsets = split_csv(
        block.data, block.offsets, delimiter, len(names)
    )
    cause = f"more cells than the header's {len(names)}: put quotes around a cell that contains the delimiter"
    errors = dict.fromkeys(np.flatnonzero(has_extra_cells).tolist(), cause)
    if delimiter not in (TAB, NO_DELIMITER):  # such files often use no quoting, so a leading quote is text
        errors |= dict.fromkeys(np.flatnonzero(has_unclosed_quote).tolist(), UNCLOSED_QUOTE)
    errors |= find_undecodable_records(block)

    empty_cell = len(offsets) - 2  # pads short rows
    cells = pa.StringArray.from_buffers(empty_cell + 1, pa.py_buffer(offsets), pa.py_buffer(text))
    cumulative_lengths = np.cumsum(np.append(0, pc.binary_length(pc.ascii_trim_whitespace(cells)).to_numpy()))
    starts, ends = first_cells[:-1], first_cells[1:]
    row_mask = exclude_errors(cumulative_lengths[starts] < cumulative_lengths[ends], errors)
    starts, ends = starts[row_mask], ends[row_mask]
    columns = {
        name: cells.take(np.where(starts + index < ends, starts + index, empty_cell))
        for index, name in enumerate(names)
    }
    return ParsedBlock.from_block(block, pa.table(columns), row_mask, block.offsets[:-1], errors)
