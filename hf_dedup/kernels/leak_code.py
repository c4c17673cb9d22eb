"""A lexer for source code in Python and the C family of languages."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import ByteArray, IntArray

# Token kinds. A CALL is an identifier before "(", and a MEMBER one after ".".
VARIABLE, CALL, MEMBER, LITERAL, SYMBOL = range(5)
HASH, KIND, START, END, DISTANCE = range(5)  # rows of the token matrix
MAX_STRING_BYTES = 80  # a quotation mark that is not closed within this many bytes is an apostrophe
MAX_DISTANCE = 12
NEWLINE, FIELD_SEPARATOR = ord("\n"), 0x1E


@inline_kernel
def _is_word_byte(byte: int | np.int64) -> bool | np.bool_:
    return ord("a") <= byte | 32 <= ord("z") or ord("0") <= byte <= ord("9") or byte == ord("_") or byte >= 0x80


@kernel
def _skip_comment(data: ByteArray, position: int, end: int, starts_statement: bool) -> int:
    """Return the end of the comment or docstring at `position`, or `position` if there is none."""
    byte, second = data[position], data[position + 1] if position + 1 < end else 0
    is_docstring = byte in (ord('"'), ord("'")) and second == byte and position + 2 < end and data[position + 2] == byte
    is_block = byte == ord("/") and second == ord("*")
    # Within a statement, // is Python's floor division.
    is_line = byte == ord("#") or (byte == ord("/") and second == byte and starts_statement)
    if not (is_docstring or is_block or is_line):
        return position
    for stop in range(position + 1, end):
        if data[stop] == FIELD_SEPARATOR or (is_line and data[stop] == NEWLINE):
            return stop
        if is_block and data[stop - 1] == ord("*") and data[stop] == ord("/"):
            return stop + 1
        if is_docstring and stop >= position + 5 and data[stop] == data[stop - 1] == data[stop - 2] == byte:
            return stop + 1
    return end


@kernel
def tokenize_code(data: ByteArray, offsets: IntArray, tokens: IntArray) -> NDArray[np.int64]:
    """Fill tokens[5, bytes] with the tokens of each text, without comments, and return each text's token offset.

    A hash ignores case, underscores and the type of quotation mark, so `max_sum` equals `maxSum`. A variable's
    DISTANCE is the number of variables since its last use, or 0; it does not change when variables are renamed.
    """
    token_offsets, count = np.zeros(len(offsets), np.int64), 0
    recent_variables = np.zeros(MAX_DISTANCE, np.int64)
    for text in range(len(offsets) - 1):
        first, end = offsets[text], offsets[text + 1]
        position, previous, variable_count = first, np.int64(NEWLINE), 0
        while position < end:
            start, byte = position, np.int64(data[position])
            if byte <= ord(" "):
                previous = np.int64(NEWLINE) if byte in (NEWLINE, FIELD_SEPARATOR) else previous
                position += 1
                continue
            position = _skip_comment(data, start, end, previous in (NEWLINE, ord(";"), ord("{"), ord("}")))
            if position > start:
                continue
            kind, position, state, distance = SYMBOL, start + 1, np.int64(0), 0
            if _is_word_byte(byte):
                while position < end and _is_word_byte(data[position]):
                    position += 1
                kind = CALL if position < end and data[position] == ord("(") else VARIABLE
                kind = LITERAL if ord("0") <= byte <= ord("9") else MEMBER if previous == ord(".") else kind
            elif byte in (ord('"'), ord("'")):
                for stop in range(position, min(position + MAX_STRING_BYTES, end)):
                    if data[stop] == byte:
                        kind, position = LITERAL, stop + 1
                    if data[stop] in (byte, NEWLINE):
                        break
            for index in range(start, position):
                character = np.int64(data[index])
                if character not in (ord("_"), ord('"'), ord("'")):
                    character += 32 * (ord("A") <= character <= ord("Z"))
                    state = (state ^ character) * 0x100000001B3 + 0x9E3779B9
            if kind == VARIABLE:
                for back in range(min(variable_count, MAX_DISTANCE), 0, -1):
                    distance = back if recent_variables[(variable_count - back) % MAX_DISTANCE] == state else distance
                recent_variables[variable_count % MAX_DISTANCE] = state
                variable_count += 1
            tokens[HASH, count], tokens[KIND, count], tokens[DISTANCE, count] = state, kind, distance
            tokens[START, count], tokens[END, count] = start - first, position - first
            count, previous = count + 1, byte
        token_offsets[text + 1] = count
    return token_offsets
