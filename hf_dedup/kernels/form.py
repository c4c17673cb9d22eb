"""Hash the parts of a row in which case, spacing and punctuation are content. A row without such parts hashes to 0."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

PRIME = np.uint64(0x100000001B3)
MIN_REPEATED_SHARE = 0.6  # of a response's tokens that must repeat its prompt, for it to count as a correction
NEWLINE, SPACE, TURN_SEPARATOR = 10, 32, 30
QUOTES, CALL_BRACKETS, LITERAL_STARTS, BRACES = map(tuple, (b"\"'", b"([", b"\"'[{", b"{}"))

# UTF-8 bytes and their offsets; then the tokens' hashes, start bytes, end bytes and offsets
type Side = tuple[NDArray[np.uint8], IntArray, NDArray[np.uint64], NDArray[np.int32], NDArray[np.int32], IntArray]


@inline_kernel
def _update_hash(state: np.uint64, line: NDArray[np.uint8]) -> np.uint64:
    for byte in line:
        state = (state ^ np.uint64(byte)) * PRIME
    return (state ^ np.uint64(NEWLINE)) * PRIME


@inline_kernel
def _is_identifier_start(byte: int) -> bool:
    return ord("a") <= byte | 32 <= ord("z") or byte == ord("_")


@kernel
def _is_code_line(line: NDArray[np.uint8]) -> bool:
    """Detect a call, an index, an assigned literal, JSON, a tag, an escape, inline code, or a trailing brace."""
    backtick_count, has_double_backtick = 0, False
    for index in range(len(line) - 1):
        byte, next_byte = line[index], line[index + 1]
        backtick_count += byte == ord("`")
        has_double_backtick |= byte == next_byte == ord("`")
        if backtick_count == 2 and has_double_backtick and byte == next_byte == ord("'"):  # ``a TeX quotation''
            backtick_count, has_double_backtick = 0, False
        if byte == ord("<") and next_byte == ord("/"):
            return True
        if (byte == ord("\\") and _is_identifier_start(next_byte)) or (byte == ord("{") and next_byte in QUOTES):
            return True
        if byte in CALL_BRACKETS and index and ord("a") <= line[index - 1] <= ord("z") and SPACE < next_byte < 128:
            return True
        if (
            byte == ord("[")
            and index + 2 < len(line)
            and _is_identifier_start(next_byte)
            and line[index + 2] == ord("-")
        ):
            return True
        if byte == ord("=") and line[min(index + 1 + (next_byte == SPACE), len(line) - 1)] in LITERAL_STARTS:
            return True
    return backtick_count > 0 or line[-1] in BRACES


@kernel
def _find_delimiters(data: NDArray[np.uint8]) -> IntArray:
    """Return the indices of line ends and of characters typical of code, followed by len(data).

    The first pass vectorises, and the second skips 8 bytes at a time.
    """
    is_delimiter = np.zeros(len(data) + 8 - len(data) % 8, np.uint8)
    for index in range(len(data)):
        byte = data[index]
        is_bracket = (byte == ord("(")) | (byte | 32 == ord("{")) | (byte == ord("}")) | (byte == ord("<"))
        is_code_sign = is_bracket | (byte == ord("`")) | (byte == ord("\\")) | (byte == ord("="))
        is_delimiter[index] = is_code_sign | (byte == NEWLINE) | (byte == TURN_SEPARATOR)
    is_delimiter[len(data)] = 1
    indices, count = np.empty(len(is_delimiter) + 1, np.int64), 0
    for block, has_delimiter in enumerate(is_delimiter.view(np.uint64)):
        if has_delimiter:
            for index in range(8 * block, 8 * block + 8):
                indices[np.uint64(count)] = index
                count += is_delimiter[np.uint64(index)]
    return indices[:count]


@kernel
def hash_code_lines(data: NDArray[np.uint8], offsets: IntArray) -> NDArray[np.uint64]:
    """Hash each text's fenced lines, code-like lines, and lines indented under those or under a lower-case `name:`."""
    data, offsets = data[offsets[0] : offsets[-1]], offsets - offsets[0]
    delimiters, cursor = _find_delimiters(data), 0
    digests = np.zeros(len(offsets) - 1, np.uint64)
    for text in range(len(digests)):
        position, text_end = offsets[text], offsets[text + 1]
        in_fence = in_block = False
        while position < text_end:
            line_start, has_code_sign = position, False
            position = delimiters[cursor]
            while position < text_end and data[position] != NEWLINE and data[position] != TURN_SEPARATOR:
                cursor, has_code_sign, position = cursor + 1, True, delimiters[cursor + 1]
            cursor, position = cursor + (position < text_end), min(position, text_end)
            start, end, position = line_start, position, position + 1
            if not (has_code_sign or in_fence or in_block or position < text_end):
                continue
            while start < end and data[start] <= SPACE:
                start += 1
            while end > start and data[end - 1] <= SPACE:
                end -= 1
            if start == end:
                continue
            if end - start >= 3 and data[start] == data[start + 1] == data[start + 2] == ord("`"):
                in_fence = not in_fence
            elif in_fence or (in_block and start > line_start) or (has_code_sign and _is_code_line(data[start:end])):
                digests[text], in_block = _update_hash(digests[text], data[line_start:end]), True
            else:
                in_block = ord("a") <= data[start] <= ord("z") and data[end - 1] == ord(":")
    return digests


@inline_kernel
def _slice_tokens(side: Side, row: int, first_token: int, last_token: int, to_text_end: bool) -> NDArray[np.uint8]:
    data, offsets, _, starts, ends, _ = side
    start = offsets[row] + starts[first_token]
    end = offsets[row + 1] if to_text_end else offsets[row] + ends[last_token]
    while end > start and data[end - 1] <= SPACE:
        end -= 1
    return data[start:end]


@kernel
def hash_corrections(prompts: Side, responses: Side) -> NDArray[np.uint64]:
    """Hash both spellings of a prompt's token run, where most of the response is that run in other formatting."""
    prompt_tokens, prompt_offsets, response_tokens, response_offsets = (
        prompts[2],
        prompts[5],
        responses[2],
        responses[5],
    )
    digests = np.zeros(len(prompt_offsets) - 1, np.uint64)
    for row in range(len(digests)):
        length, response_last = response_offsets[row + 1] - response_offsets[row], response_offsets[row + 1] - 1
        # Find the longest suffix of the response that occurs in the prompt.
        best_length, best_last = 0, 0
        prompt_first, last = prompt_offsets[row], prompt_offsets[row + 1] - 1
        while length and last - prompt_first + 1 >= max(MIN_REPEATED_SHARE * length, best_length + 1):
            run, max_run = 0, min(length, last - prompt_first + 1)
            while run < max_run and prompt_tokens[last - run] == response_tokens[response_last - run]:
                run += 1
            if run > best_length:
                best_length, best_last = run, last
            last -= max(run, 1)
        if not length or best_length < MIN_REPEATED_SHARE * length:
            continue
        # An answer extracted from a passage gains a capital and a full stop without being a correction.
        ends_prompt = best_length >= 3 and best_last + 1 == prompt_offsets[row + 1]
        original = _slice_tokens(prompts, row, best_last - best_length + 1, best_last, ends_prompt)
        corrected = _slice_tokens(responses, row, response_last - best_length + 1, response_last, ends_prompt)
        differs = len(original) != len(corrected)
        for index in range(0 if ends_prompt else 1, min(len(original), len(corrected))):
            differs |= original[index] != corrected[index]
        if differs:
            digests[row] = _update_hash(_update_hash(np.uint64(0), original), corrected)
    return digests
