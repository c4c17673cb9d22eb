"""Find where the records and values of JSON text start and end. Parsers return values, but not their byte ranges.

Inner loops index with unsigned integers, which skips Numba's handling of negative indices.
"""

import numpy as np

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import ByteArray, IntArray

TAB, NEWLINE, RETURN, SPACE, QUOTE, COLON, COMMA, BACKSLASH = b'\t\n\r ":,\\'
OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
NULL = b"null"
VECTOR_WIDTH = 16
UNICODE_ESCAPE = ord("u")
UNESCAPED_BYTES = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)  # by the byte after a backslash


@inline_kernel
def _count_byte(data: ByteArray, value: int) -> int:
    count = 0
    for byte in data:
        count += byte == value
    return count


@inline_kernel
def _find_quote_or_backslash(data: ByteArray, index: int, end: int) -> int:
    while index + VECTOR_WIDTH <= end:  # compiles to one vector comparison
        is_found = False
        for lane in range(VECTOR_WIDTH):
            byte = data[np.uint64(index + lane)]
            is_found |= (byte == np.uint8(QUOTE)) | (byte == np.uint8(BACKSLASH))
        if is_found:
            break
        index += VECTOR_WIDTH
    while index < end and data[np.uint64(index)] != QUOTE and data[np.uint64(index)] != BACKSLASH:
        index += 1
    return index


@inline_kernel
def _find_closing_quote(data: ByteArray, index: int, end: int) -> int:
    """Return the index of the quote that closes the string opened at `index`, or at least `end` if there is none."""
    index += 1
    while index < end:
        index = _find_quote_or_backslash(data, index, end)
        if index == end or data[index] == QUOTE:
            break
        index += 2
    return index


@inline_kernel
def _copy_bytes(data: ByteArray, start: int, end: int, output: ByteArray, output_start: int) -> None:
    for step in range(end - start):
        output[np.uint64(output_start + step)] = data[np.uint64(start + step)]


@kernel
def find_json_record_ends(data: ByteArray, separator: int) -> IntArray:
    """Return the offset after each `separator` outside strings and brackets. Stop after an unmatched bracket."""
    record_ends = np.empty(_count_byte(data, separator) + 1, np.int64)
    record_count = depth = index = 0
    while index < len(data) and depth >= 0:
        byte = data[index]
        if byte == QUOTE:
            index = _find_closing_quote(data, index, len(data))
        elif byte in (OPEN_OBJECT, OPEN_LIST):
            depth += 1
        elif byte in (CLOSE_OBJECT, CLOSE_LIST):
            depth -= 1
        index += 1
        if depth < 0 or (depth == 0 and byte == separator):
            record_ends[record_count] = index
            record_count += 1
    return record_ends[:record_count].copy()


@kernel
def scan_json_structure(data: ByteArray, offsets: IntArray) -> tuple[IntArray, IntArray, bool]:
    """Scan the records between `offsets` without recursion, so that no parser is given one that is too deep.

    Returns:
        The offset of each record's first byte that is not white space (-1 for a blank record), each record's depth,
        and whether every record that is not blank is one object with balanced brackets.
    """
    record_starts = np.full(len(offsets) - 1, -1, np.int64)
    depths = np.zeros(len(offsets) - 1, np.int64)
    are_objects = True
    for record in range(len(record_starts)):
        index, end, depth = offsets[record], offsets[record + 1], 0
        while index < end:
            byte = data[np.uint64(index)]
            if depth == 0 and byte not in (SPACE, NEWLINE, RETURN, TAB):
                are_objects &= byte == OPEN_OBJECT and record_starts[record] < 0
                if record_starts[record] < 0:
                    record_starts[record] = index
            if byte == QUOTE:
                index = _find_closing_quote(data, index, end)
            elif byte in (OPEN_OBJECT, OPEN_LIST):
                depth += 1
                depths[record] = max(depths[record], depth)
            elif byte in (CLOSE_OBJECT, CLOSE_LIST):
                depth -= 1
            index += 1
        are_objects &= depth == 0
    return record_starts, depths, are_objects


@kernel
def split_json_members(data: ByteArray, offsets: IntArray, output: ByteArray) -> tuple[IntArray, IntArray]:
    """Copy the direct members of the valid lists or objects between `offsets` to `output`, without white space.

    Keys and values both count as members, and one extra `null` follows the last member. `output` needs room for the
    input and that `null`.

    Returns:
        The offsets of the members in `output`, and the index of each container's first member.
    """
    text = data[offsets[0] : offsets[-1]]
    member_offsets = np.empty(_count_byte(text, COMMA) + _count_byte(text, COLON) + len(offsets) + 1, np.int64)
    container_offsets = np.zeros(len(offsets), np.int64)
    member_offsets[0] = output_size = member_count = 0
    for container in range(len(offsets) - 1):
        index, end, depth = offsets[container], offsets[container + 1], 0
        while index < end:
            byte = data[np.uint64(index)]
            token_end = min(_find_closing_quote(data, index, end) + 1, end) if byte == QUOTE else index + 1
            depth -= byte in (CLOSE_OBJECT, CLOSE_LIST)
            if depth == 0 or (depth == 1 and byte in (COMMA, COLON)):
                if output_size > member_offsets[member_count]:
                    member_count += 1
                    member_offsets[member_count] = output_size
            elif byte > SPACE:
                _copy_bytes(data, index, token_end, output, output_size)
                output_size += token_end - index
            depth += byte in (OPEN_OBJECT, OPEN_LIST)
            index = token_end
        container_offsets[container + 1] = member_count
    for step, letter in enumerate(NULL):
        output[output_size + step] = letter
    member_offsets[member_count + 1] = output_size + len(NULL)
    return member_offsets[: member_count + 2].copy(), container_offsets


@inline_kernel
def _parse_code_unit(data: ByteArray, index: int) -> int:
    """Parse the four hexadecimal digits of the escape whose backslash is at `index`."""
    code_unit = 0
    for step in range(2, 6):
        digit = int(data[np.uint64(index + step)])
        code_unit = code_unit * 16 + (digit & 15) + 9 * (digit >> 6)  # letters have bit 6 set
    return code_unit


@inline_kernel
def _write_utf8(code_point: int, output: ByteArray, start: int) -> int:
    """Write `code_point` at `start`, and return the index after it."""
    if code_point < 0x80:
        output[start] = code_point
        return start + 1
    length = 2 + (code_point >= 0x800) + (code_point >= 0x10000)
    output[start] = ((0xF00 >> length) & 0xFF) | (code_point >> (6 * (length - 1)))
    for step in range(1, length):
        output[start + step] = 0x80 | ((code_point >> (6 * (length - 1 - step))) & 0x3F)
    return start + length


@kernel
def decode_json_strings(data: ByteArray, offsets: IntArray, output: ByteArray) -> IntArray:
    """Decode the valid JSON strings between `offsets` into `output`, which needs as many bytes as they have.

    `null` gives an empty string, and a lone surrogate U+FFFD. Return the offsets of the strings in `output`.
    """
    output_offsets = np.zeros(len(offsets), np.int64)
    output_size = 0
    for row in range(len(offsets) - 1):
        index = offsets[row] + 1
        end = offsets[row + 1] - 1 if data[offsets[row]] == QUOTE else index
        while index < end:
            escape = _find_quote_or_backslash(data, index, end)
            _copy_bytes(data, index, escape, output, output_size)
            output_size += escape - index
            if escape == end:
                break
            if data[escape + 1] != UNICODE_ESCAPE:
                code_point, index = int(UNESCAPED_BYTES[data[escape + 1]]), escape + 2
            else:
                code_point, index = _parse_code_unit(data, escape), escape + 6
            if 0xD800 <= code_point < 0xE000:
                has_next_unit = index < end and data[index] == BACKSLASH and data[index + 1] == UNICODE_ESCAPE
                next_unit = _parse_code_unit(data, index) if has_next_unit else 0
                if code_point < 0xDC00 <= next_unit < 0xE000:
                    code_point, index = 0x10000 + ((code_point & 0x3FF) << 10) + (next_unit & 0x3FF), index + 6
                else:
                    code_point = 0xFFFD
            output_size = _write_utf8(code_point, output, output_size)
        output_offsets[row + 1] = output_size
    return output_offsets
