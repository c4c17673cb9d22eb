"""Rewrite UTF-8 text by a table of patterns, so that LaTeX, Unicode and ASCII formulas give the same tokens."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import ByteArray, IntArray

# What a rule does besides writing its replacement.
REPLACE, COMMAND, FRACTION, OPEN_GROUP, CLOSE_GROUP, SCRIPT, PRODUCT, POWER, OTHER_COMMAND = range(9)
MAX_GROWTH = 6  # output bytes per input byte
SPACE, SLASH = ord(" "), ord("/")

# The offset of the rules for each first byte; the bytes and offsets of pattern 0, replacement 0, pattern 1, ...; and
# each rule's action. Rules with the same first byte are sorted longest first.
type RuleTable = tuple[IntArray, ByteArray, IntArray, IntArray]


@inline_kernel
def _is_letter(byte: int) -> bool:
    return ord("a") <= byte | 32 <= ord("z")


@inline_kernel
def _is_digit(byte: int) -> bool:
    return ord("0") <= byte <= ord("9")


@kernel
def _match_rule(data: ByteArray, start: int, position: int, end: int, table: RuleTable) -> int:
    """Return the first rule that matches at `position` of the text data[start:end], or -1."""
    first_rules, strings, offsets, actions = table
    for rule in range(first_rules[data[position]], first_rules[data[position] + 1]):
        pattern, length = offsets[2 * rule], offsets[2 * rule + 1] - offsets[2 * rule]
        matched = 1
        while matched < length and position + matched < end and data[position + matched] == strings[pattern + matched]:
            matched += 1
        if matched < length:
            continue
        following = data[position + length] if position + length < end else SPACE
        if actions[rule] in (COMMAND, FRACTION) and _is_letter(following):
            continue
        previous = data[position - 1] if position > start else SPACE
        has_base = _is_letter(previous) or _is_digit(previous) or previous == ord(")")
        if actions[rule] != POWER or (has_base and _is_digit(following)):  # x**2, but not Markdown's **2**
            return rule
    return -1


@kernel
def rewrite_notation(
    data: ByteArray, offsets: IntArray, table: RuleTable, output: ByteArray, sources: NDArray[np.int32]
) -> IntArray:
    """Write the rewritten texts to `output`, each followed by a space, and return their offsets.

    `sources` receives the offset in its input text of each output byte, unless it is empty.
    """
    first_rules, strings, string_offsets, actions = table
    output_offsets, count, has_sources = np.zeros(len(offsets), np.int64), 0, len(sources) > 0
    for text in range(len(offsets) - 1):
        start, end = offsets[text], offsets[text + 1]
        position, script_end, numerator_at = start, -1, -1
        numerator_groups = 0  # a stack of bits: whether each open brace is the numerator of a fraction
        while position < end:
            byte = data[np.uint64(position)]
            rule = _match_rule(data, start, position, end, table) if first_rules[byte] < first_rules[byte + 1] else -1
            if rule < 0:
                output[np.uint64(count)] = byte
                if has_sources:
                    sources[count] = position - start
                count += 1
                if position == numerator_at and byte == SPACE:
                    numerator_at += 1
                elif position == numerator_at and byte < 0x80:  # \frac35
                    output[count] = SLASH
                    if has_sources:
                        sources[count] = position + 1 - start
                    count += 1
                position += 1
                continue
            action, first_output = actions[rule], count
            replacement, replacement_end = string_offsets[2 * rule + 1], string_offsets[2 * rule + 2]
            stop = position + replacement - string_offsets[2 * rule]
            if action == FRACTION:
                numerator_at = stop
            elif action == OPEN_GROUP:
                numerator_groups = (numerator_groups << 1 | (position == numerator_at)) & (2**62 - 1)
            elif action == CLOSE_GROUP:
                if numerator_groups & 1:
                    output[count] = SLASH
                    count += 1
                numerator_groups >>= 1
            elif action == SCRIPT:  # the sign ^ or _ is written once for a run of superscripts or subscripts
                replacement += position == script_end
                script_end = stop
            elif action == PRODUCT:  # the sign is kept only before a number, since 2*x is also written 2x
                operand = stop + (stop < end and data[stop] == SPACE)
                if operand == end or not _is_digit(data[operand]) or count == output_offsets[text]:
                    replacement = replacement_end - 1
            for index in range(replacement, replacement_end):
                output[count] = strings[index]
                count += 1
            if action == OTHER_COMMAND:  # \sin becomes the word sin
                while stop < end and _is_letter(data[stop]):
                    output[count] = data[stop]
                    count, stop = count + 1, stop + 1
                output[count] = SPACE
                count += 1
            if has_sources:
                for index in range(first_output, count):
                    sources[index] = position - start
                if count > first_output + 1 and output[count - 1] == SPACE:
                    sources[count - 1] = stop - start
            position = stop
        output[count] = SPACE
        if has_sources:
            sources[count] = end - start
        count += 1
        output_offsets[text + 1] = count
    return output_offsets
