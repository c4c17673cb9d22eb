"""Find the records and cells of CSV text. Parsers return values, but not their byte ranges.

Inner loops index with unsigned integers, which skips Numba's handling of negative indices.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import BoolArray, ByteArray, IntArray

TAB, NEWLINE, RETURN, SPACE, QUOTE = b'\t\n\r "'
VECTOR_WIDTH = 16


@inline_kernel
def _find_any_byte(data: ByteArray, index: int, end: int, first: int, second: int, third: int) -> int:
    """Return the first index from `index` at which `data` has one of three bytes, or `end`."""
    while index + VECTOR_WIDTH <= end:  # compiles to one vector comparison
        is_found = False
        for lane in range(VECTOR_WIDTH):
            byte = data[np.uint64(index + lane)]
            is_found |= (byte == np.uint8(first)) | (byte == np.uint8(second)) | (byte == np.uint8(third))
        if is_found:
            break
        index += VECTOR_WIDTH
    while index < end:
        byte = data[np.uint64(index)]
        if (byte == first) | (byte == second) | (byte == third):
            break
        index += 1
    return index


@inline_kernel
def _skip_spaces(data: ByteArray, index: int, end: int, delimiter: int) -> int:
    while index < end and data[np.uint64(index)] == SPACE and delimiter != SPACE:
        index += 1
    return index


@inline_kernel
def _scan_cell(data: ByteArray, index: int, size: int, delimiter: int, is_final: bool) -> tuple[int, int, int, bool]:
    """Scan the cell at `index` of `data[:size]`.

    A quote that does not enclose its cell is an ordinary character, so it does not consume later lines.

    Returns:
        The start and end of the cell's text, the end of the cell, and whether it starts with an unclosed quote.
    """
    opening = _skip_spaces(data, index, size, delimiter)
    starts_with_quote = opening < size and data[opening] == QUOTE
    if starts_with_quote:
        closing = _find_any_byte(data, opening + 1, size, QUOTE, QUOTE, QUOTE)
        while closing + 1 < size and data[closing + 1] == QUOTE:
            closing = _find_any_byte(data, closing + 2, size, QUOTE, QUOTE, QUOTE)
        end = _skip_spaces(data, closing + 1, size, delimiter)
        if end >= size and (closing < size or not is_final):
            return opening + 1, closing, size, False
        if end < size and (data[end] == NEWLINE or data[end] == RETURN or data[end] == delimiter):
            return opening + 1, closing, end, False
    end = _find_any_byte(data, index, size, NEWLINE, RETURN, delimiter)
    return index, end, end, starts_with_quote


@kernel
def _are_unquoted_tsv_rows(data: ByteArray, start: int, end: int, column_count: int) -> bool:
    """Return whether every line of `data[start:end]` is blank, or has `column_count` cells and a first one with text.

    Many TSV writers never quote, so a quote that starts one row's cell and an inch sign that ends a later row's look
    like one quoted cell. The lines of a real quoted cell lack tabs, or start with them as indented code does, and a
    doubled quote shows that the writer does quote.
    """
    tab_count, line_start = 0, start
    for index in range(start, end + 1):
        if index == end or data[index] == NEWLINE or data[index] == RETURN:
            if index > line_start and (tab_count != column_count - 1 or data[line_start] == TAB):
                return False
            tab_count, line_start = 0, index + 1
        elif data[index] == QUOTE and index > start and data[index - 1] == QUOTE:
            return False
        else:
            tab_count += data[index] == TAB
    return True


@kernel
def find_csv_record_ends(data: ByteArray, delimiter: int, column_count: int, is_final: bool) -> IntArray:
    """Return the offset after each record. Unless `is_final`, omit the record that reaches the end of `data`.

    `column_count` is the width of the header, or 0 if that is not yet known.
    """
    size = len(data)
    record_ends = []
    start = 0
    while start < size:
        end = _scan_cell(data, start, size, delimiter, is_final)[2]
        while end < size and data[end] == delimiter:
            end = _scan_cell(data, end + 1, size, delimiter, is_final)[2]
        if end + 1 >= size and not is_final:
            break
        if delimiter == TAB and column_count > 1:
            line_end = _find_any_byte(data, start, end, NEWLINE, RETURN, RETURN)
            if line_end < end and _are_unquoted_tsv_rows(data, start, end, column_count):
                end = line_end
        start = end + 1
        if start < size and data[end] == RETURN and data[start] == NEWLINE:
            start += 1
        record_ends.append(min(start, size))
    return np.array(record_ends, np.int64)


@kernel
def split_csv(
    data: ByteArray, offsets: IntArray, delimiter: int, column_count: int
) -> tuple[NDArray[np.int32], BoolArray, BoolArray, ByteArray, NDArray[np.int32]]:
    """Unquote the first `column_count` cells of each record. `offsets` is 0, then the result of `find_csv_record_ends`.

    Returns:
        The index of each record's first cell, which records have an unclosed quote, which have text beyond
        `column_count` cells, and the cells' bytes and offsets. One extra, empty cell follows the last.
    """
    record_count = len(offsets) - 1
    first_cells = np.zeros(record_count + 1, np.int32)
    has_unclosed_quote, has_extra_cells = np.zeros(record_count, np.bool_), np.zeros(record_count, np.bool_)
    text = np.empty(offsets[-1], np.uint8)
    cell_offsets = np.empty(min(record_count * column_count, offsets[-1] + 1) + 2, np.int32)
    cell_offsets[0] = cell_count = text_size = 0
    for record in range(record_count):
        index, record_end = offsets[record], offsets[record + 1]
        # In a row that is complete without quoting, every tab ends a cell.
        ends_at_tab = delimiter == TAB and _are_unquoted_tsv_rows(data, index, record_end, column_count)
        while True:
            limit = _find_any_byte(data, index, record_end, TAB, TAB, TAB) if ends_at_tab else record_end
            start, stop, end, is_unclosed = _scan_cell(data, index, limit, delimiter, True)
            has_unclosed_quote[record] |= is_unclosed
            if cell_count - first_cells[record] < column_count:
                is_quoted = start > index
                while start < stop:  # copy up to the first quote of a doubled pair, and skip the second
                    run_end = (
                        min(_find_any_byte(data, start, stop, QUOTE, QUOTE, QUOTE) + 1, stop) if is_quoted else stop
                    )
                    for step in range(run_end - start):
                        text[np.uint64(text_size + step)] = data[np.uint64(start + step)]
                    text_size += run_end - start
                    start = run_end + 1
                cell_count += 1
                cell_offsets[cell_count] = text_size
            else:
                has_extra_cells[record] |= start < stop
            if end == record_end or data[end] != delimiter:
                break
            index = end + 1
        first_cells[record + 1] = cell_count
    cell_offsets[cell_count + 1] = text_size
    return first_cells, has_unclosed_quote, has_extra_cells, text, cell_offsets[: cell_count + 2]
