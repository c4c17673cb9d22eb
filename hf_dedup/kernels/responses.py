"""Scan responses for the structure that the defect checks need."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import BoolArray, IntArray

NEWLINE, BACKTICK = ord("\n"), ord("`")
FULL_WIDTH_COLON_END = "：".encode()[-1]
MIN_LINE_BYTES = 12  # shorter lines, such as "1. Yes", repeat in ordinary lists


@inline_kernel
def _is_letter(byte: int) -> bool:
    return ord("a") <= byte | 32 <= ord("z") or byte >= 0x80


@kernel
def scan_last_turns(data: NDArray[np.uint8], offsets: IntArray, separator: int) -> IntArray:
    """Return int64[5, n] for the last turn of each text, without trailing whitespace.

    The rows are the turn's start and end, the start of its last line (all in bytes from the start of the text), its
    number of code fences, and the most consecutive lines that are equal apart from a list marker.
    """
    result = np.zeros((5, len(offsets) - 1), np.int64)
    for text in range(len(offsets) - 1):
        start, end = offsets[text], offsets[text + 1]
        while end > start and data[end - 1] <= ord(" "):
            end -= 1
        index, line_end, last_line = end, end, -1
        fence_count, run_length, max_run_length, next_start, next_end = 0, 0, 0, 0, 0
        while True:  # backwards, so that earlier turns are never read
            while index > start and data[index - 1] > separator and data[index - 1] != BACKTICK:
                index -= 1
            byte = data[index - 1] if index > start else separator
            if byte == BACKTICK:
                run_end = index
                while index > start and data[index - 1] == BACKTICK:
                    index -= 1
                fence_count += run_end - index >= 3
                continue
            if byte in (NEWLINE, separator):
                last_line = index if last_line < 0 else last_line
                content = index
                while content < line_end and not _is_letter(data[content]):
                    content += 1
                if line_end > index:
                    length, equal_count = line_end - content, 0
                    if length == next_end - next_start and length >= MIN_LINE_BYTES:
                        while equal_count < length and data[content + equal_count] == data[next_start + equal_count]:
                            equal_count += 1
                    run_length = run_length + 1 if equal_count == length > 0 else 1
                    max_run_length, next_start, next_end = max(max_run_length, run_length), content, line_end
                if byte == separator:
                    break
                line_end = index - 1
            index -= 1
        result[0, text], result[1, text], result[2, text] = index - start, end - start, last_line - start
        result[3, text], result[4, text] = fence_count, max_run_length
    return result


@kernel
def match_prompt_edges(
    prompts: NDArray[np.uint8],
    prompt_offsets: IntArray,
    prompt_starts: IntArray,
    responses: NDArray[np.uint8],
    response_offsets: IntArray,
    response_starts: IntArray,
    response_ends: IntArray,
) -> BoolArray:
    """Return bool[2, n]: whether each response equals the first lines of its prompt, and whether it equals its end.

    The starts and ends select one turn of each text, as returned by `scan_last_turns`.
    """
    matches = np.zeros((2, len(prompt_starts)), np.bool_)
    for row in range(len(prompt_starts)):
        start, end = prompt_offsets[row] + prompt_starts[row], prompt_offsets[row + 1]
        while end > start and prompts[end - 1] <= ord(" "):
            end -= 1
        response_start, length = response_offsets[row] + response_starts[row], response_ends[row] - response_starts[row]
        for edge in range(2 if 0 < length <= end - start else 0):
            prompt_start, equal_count = end - length if edge else start, 0
            while (
                equal_count < length and prompts[prompt_start + equal_count] == responses[response_start + equal_count]
            ):
                equal_count += 1
            matches[edge, row] = equal_count == length
        if matches[0, row] and start + length < end:
            matches[0, row] = prompts[start + length] == NEWLINE
        if matches[1, row] and start + length < end:  # the whole input follows a line break or a colon
            before = end - length - 1
            before -= before > start and prompts[before] == ord(" ")
            matches[1, row] = prompts[before] in (NEWLINE, ord(":"), FULL_WIDTH_COLON_END)
    return matches
