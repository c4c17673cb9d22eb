"""UTF-8 bytes to folded characters and tokens.

A character is a uint32: its folded code point, its class from bit 24 up, and the `UPPER` bit. `table` holds one for
each code point. Where a code point folds to several, its entry points to a zero-terminated run further on in `table`,
never longer than the code point's UTF-8 bytes: so a text has at most as many characters, and tokens, as bytes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

# Kinds of token, which are also classes of character
WORD, CJK, NUMBER, OPERATOR, EMOJI, BREAK = range(6)
# Character classes that never become tokens
SPACE, PUNCTUATION, MARK, INVISIBLE, EXPANDS = range(6, 11)
UNCLOSED = 11  # an opening bracket, until its content shows whether it matters

# Bits of a token's flags
STARTS_SENTENCE, STARTS_CLAUSE, CAPITAL = 1, 2, 4

CODE_POINTS = 0x110000
CODE_POINT_MASK, UPPER, CLASS_SHIFT = 0x1FFFFF, 1 << 23, 24
LOOKAHEAD_PADDING = 5  # spaces after a folded text, so that looking ahead needs no bounds check
BLANK = SPACE << CLASS_SHIFT | 32
SEED, PRIME = np.uint64(0x243F6A8885A308D3), np.uint64(0x9E3779B97F4A7C15)

Bytes = NDArray[np.uint8]
Characters = NDArray[np.uint32]


@inline_kernel
def _update_hash(state: np.uint64, character: int) -> np.uint64:
    state = (state ^ np.uint64(character & CODE_POINT_MASK)) * PRIME
    return state ^ (state >> np.uint64(29))


@inline_kernel
def _is_character(character: int, symbol: str) -> bool:
    return character & CODE_POINT_MASK == ord(symbol)


@kernel
def _fold_text(
    data: Bytes, start: int, end: int, table: Characters, chars: Characters, byte_offsets: NDArray[np.int32]
) -> int:
    """Fold data[start:end] into `chars`, record each character's offset in `byte_offsets`, and return the count."""
    count, index = 0, start
    while index < end:
        point, width = np.int64(data[np.uint64(index)]), 1
        if point >= 0x80:
            width = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
            if point < 0xC2 or index + width > end:
                point, width = np.int64(0xFFFD), 1
            else:
                point &= 0x7F >> width
                for next_value in range(index + 1, index + width):
                    point = point << 6 | data[np.uint64(next_value)] & 0x3F
                point = min(point, np.int64(CODE_POINTS - 1))
        entry = table[np.uint64(point)]
        if entry >> CLASS_SHIFT < INVISIBLE:
            chars[np.uint64(count)], byte_offsets[np.uint64(count)] = entry, index - start
            count += 1
        elif entry >> CLASS_SHIFT == EXPANDS:
            for piece in range(entry & CODE_POINT_MASK, (entry & CODE_POINT_MASK) + width):
                if table[piece] == 0:
                    break
                chars[count], byte_offsets[count] = table[piece], index - start
                count += 1
        index += width
    for padding in range(count, count + LOOKAHEAD_PADDING):
        chars[padding], byte_offsets[padding] = BLANK, end - start
    return count


@inline_kernel
def _continues_number(chars: Characters, index: int, digits: int) -> bool:
    """Return whether the character at `index`, after `digits` digits, is a thousands separator."""
    group = 0
    while group < 4 and chars[index + 1 + group] >> CLASS_SHIFT == NUMBER:
        group += 1
    return _is_character(chars[index], ",") and digits <= 3 and group == 3


@kernel
def _is_operator(chars: Characters, index: int, count: int, after_value: bool, starts_line: bool) -> bool:
    """Return whether the punctuation at `index` carries meaning, as in -2, ls -l, 3:4, 5!, a != b, x' or 1~3."""
    symbol = chars[index]
    before = np.int64(chars[index - 1] >> CLASS_SHIFT) if index else SPACE
    after = chars[index + 1] >> CLASS_SHIFT
    if _is_character(symbol, "-"):
        if after == SPACE and starts_line:  # a bullet
            return False
        if before == SPACE and after == WORD:
            return True
        joins_word = after == WORD and chars[index + 2] >> CLASS_SHIFT == WORD
        if joins_word or (before == WORD and not after_value):  # well-known, 10-year, covid-19
            return False
        operand = index + 1
        while operand < count and chars[operand] >> CLASS_SHIFT == SPACE:
            operand += 1
        is_value = chars[operand] >> CLASS_SHIFT == NUMBER or _is_character(chars[operand], "(")
        return after_value or is_value or after in (OPERATOR, WORD) or _is_character(chars[index + 1], ".")
    if _is_character(symbol, ":"):
        return bool(before == NUMBER and after == NUMBER)
    if _is_character(symbol, "!"):
        return bool(before == NUMBER) or _is_character(chars[index + 1], "=")
    if _is_character(symbol, "'"):
        return bool(after_value and before != SPACE and not (index > 1 and _is_character(chars[index - 2], "'")))
    return _is_character(symbol, "~") and after in (NUMBER, WORD)


@kernel
def _is_grouping(kinds: Bytes, opening: int, closing: int) -> bool:
    """Return whether the brackets at `opening` and `closing` carry meaning, as in (1 + 2) or [0, 1)."""
    if closing - opening > 2 and kinds[opening + 1] == NUMBER and kinds[closing - 1] == NUMBER:
        return True
    inside = closing - 1
    while inside > opening and kinds[inside] != OPERATOR:
        inside -= 1
    return inside > opening


@kernel
def tokenize_texts(
    data: Bytes,
    offsets: IntArray,
    table: Characters,
    by_character: bool,
    chars: Characters,
    byte_offsets: NDArray[np.int32],
    hashes: NDArray[np.uint64],
    kinds: Bytes,
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    flags: Bytes,
    token_offsets: IntArray,
) -> None:
    """Fill the token arrays, each as long as the texts' bytes, and token_offsets[n + 1].

    `chars` and `byte_offsets` are scratch, `MARGIN` longer than the longest text.
    """
    brackets = np.empty(32, np.int64)
    token_count = 0
    token_offsets[0] = 0
    for text in range(len(offsets) - 1):
        count = _fold_text(data, offsets[text], offsets[text + 1], table, chars, byte_offsets)
        first, index, depth, unclosed = token_count, 0, 0, False
        flag, line_start, value_end = STARTS_SENTENCE | STARTS_CLAUSE, token_count, -9
        while index < count:
            begin, character = index, chars[np.uint64(index)]
            kind: Any = np.int64(character >> CLASS_SHIFT)  # or Numba would unite it with the constants as a float
            index += 1
            if kind == SPACE:
                value_end += value_end == begin
                if _is_character(character, "\n"):
                    flag, line_start = STARTS_SENTENCE | STARTS_CLAUSE, token_count
                continue
            state = _update_hash(SEED, character)
            if kind == PUNCTUATION:
                follows_space = begin == 0 or chars[begin - 1] >> CLASS_SHIFT in (SPACE, OPERATOR)
                is_emoticon = begin > 0 and (
                    _is_character(chars[begin - 1], ":") or _is_character(chars[begin - 1], ";")
                )
                if _is_character(character, ".") and chars[index] >> CLASS_SHIFT == NUMBER and follows_space:
                    kind = NUMBER
                elif _is_character(character, "(") or _is_character(character, "[") or _is_character(character, "{"):
                    kind, unclosed = EMOJI if is_emoticon and _is_character(character, "(") else UNCLOSED, True
                    brackets[min(depth, 31)] = token_count
                    depth = min(depth + 1, 32)
                elif _is_character(character, ")") or _is_character(character, "]") or _is_character(character, "}"):
                    if depth:
                        depth -= 1
                        kinds[brackets[depth]] = UNCLOSED
                        if _is_grouping(kinds, brackets[depth], token_count):
                            kind = kinds[brackets[depth]] = OPERATOR
                    elif is_emoticon:
                        kind = EMOJI
                elif _is_operator(chars, begin, count, begin == value_end, line_start == token_count):
                    kind = OPERATOR
                if kind == PUNCTUATION:
                    ends_sentence = (
                        _is_character(character, ".") or _is_character(character, "!") or _is_character(character, "?")
                    )
                    flag |= STARTS_CLAUSE | (STARTS_SENTENCE if ends_sentence else 0)
                    continue
            if kind == NUMBER and not by_character:
                digits = 1
                while True:
                    if chars[index] >> CLASS_SHIFT == NUMBER:
                        state, digits = _update_hash(state, chars[index]), digits + 1
                    elif _is_character(chars[index], ".") and chars[index + 1] >> CLASS_SHIFT == NUMBER:
                        state, digits = _update_hash(state, chars[index]), 4
                    elif _continues_number(chars, index, digits):
                        digits = 0
                    else:
                        break
                    index += 1
            elif kind in (WORD, MARK) and not by_character:
                while True:
                    next_value = chars[np.uint64(index)]
                    if next_value >> CLASS_SHIFT in (WORD, MARK):
                        state = _update_hash(state, next_value)
                    elif not (_is_character(next_value, "'") and chars[index + 1] >> CLASS_SHIFT == WORD):
                        break
                    index += 1
            while chars[np.uint64(index)] >> CLASS_SHIFT == MARK:
                state = _update_hash(state, chars[index])
                index += 1
            if kind == NUMBER or (kind == WORD and index - begin == 1):
                value_end = index
            slot = np.uint64(token_count)
            hashes[slot], kinds[slot] = state, WORD if kind == MARK else kind
            starts[slot], ends[slot] = byte_offsets[np.uint64(begin)], byte_offsets[np.uint64(index)]
            flags[slot] = flag | (CAPITAL if character & UPPER else 0)
            token_count += 1
            if kind == BREAK:
                flag, line_start, depth = STARTS_SENTENCE | STARTS_CLAUSE, token_count, 0
            elif kind != UNCLOSED:
                flag = 0
        if unclosed:
            end, token_count = token_count, first
            for token in range(first, end):
                if kinds[token] != UNCLOSED:
                    hashes[token_count], kinds[token_count], flags[token_count] = (
                        hashes[token],
                        kinds[token],
                        flags[token],
                    )
                    starts[token_count], ends[token_count] = starts[token], ends[token]
                    token_count += 1
        if token_count == first:  # punctuation is all that this text has, so it is the content
            for index in range(count):
                if chars[index] >> CLASS_SHIFT == PUNCTUATION:
                    hashes[token_count], kinds[token_count], flags[token_count] = (
                        _update_hash(SEED, chars[index]),
                        OPERATOR,
                        0,
                    )
                    starts[token_count], ends[token_count] = byte_offsets[index], byte_offsets[index + 1]
                    token_count += 1
        token_offsets[text + 1] = token_count


@kernel
def normalise_texts(
    data: Bytes,
    offsets: IntArray,
    table: Characters,
    chars: Characters,
    byte_offsets: NDArray[np.int32],
    folded: Bytes,
    folded_offsets: IntArray,
) -> None:
    """Write the folded texts as UTF-8 into `folded`, which is four times as long as their bytes."""
    byte_count = 0
    folded_offsets[0] = 0
    for text in range(len(offsets) - 1):
        for index in range(_fold_text(data, offsets[text], offsets[text + 1], table, chars, byte_offsets)):
            point = chars[index] & CODE_POINT_MASK
            width = 1 if point < 0x80 else 2 if point < 0x800 else 3 if point < 0x10000 else 4
            folded[byte_count] = point if width == 1 else (0xFF00 >> width & 0xFF) | point >> 6 * (width - 1)
            for next_value in range(1, width):
                folded[byte_count + next_value] = 0x80 | point >> 6 * (width - 1 - next_value) & 0x3F
            byte_count += width
        folded_offsets[text + 1] = byte_count
