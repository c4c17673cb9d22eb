"""Compare the case and punctuation that tokens omit: mW and MW, n! and n, (2x)^3 and 2x^3.

A copy that was upper-cased or stripped of punctuation changes throughout. So each kernel counts significant and
ordinary changes separately, and a significant change counts only in a pair that has no ordinary one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.tokens import BREAK, CJK, EMOJI, NUMBER, OPERATOR, STARTS_CLAUSE, WORD
from hf_dedup.typing import BoolArray, IntArray

SIGNIFICANT, ORDINARY, ALWAYS_SIGNIFICANT = range(3)  # the columns of the counts
MAX_SYMBOL_LENGTH = 4  # letters in a unit, an element, a flag or a genotype
MAX_SKIPPED_TOKENS = 16  # in both texts together, to resynchronise after a difference
SPACE = 32
OPENING_BRACKETS, BRACKETS, QUOTES, STOPS, FORMULA_SIGNS = map(tuple, (b"([{", b"()[]{}", b"\"'", b".?", b"()[]{}!'-"))
PREFIX_OPERATORS, INFIX_SIGNS, PATH_SIGNS = map(tuple, (b"!.:?", b"!.:?,;", b"_/\\."))
GREEK_LEAD_BYTES = (0xCE, 0xCF)
FULL_WIDTH_LEAD_BYTE = 0xEF


class Side(NamedTuple):
    """One text of each pair: its UTF-8 bytes, followed by the fields of `Tokens`."""

    data: NDArray[np.uint8]
    offsets: IntArray
    hashes: NDArray[np.uint64]
    kinds: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    token_offsets: IntArray
    flags: NDArray[np.uint8]


@kernel
def match_tokens(
    a: NDArray[np.uint64], offsets_a: IntArray, b: NDArray[np.uint64], offsets_b: IntArray, pairs: IntArray
) -> IntArray:
    """Greedily align the tokens of nearly equal texts. Return int64[n, 3]: pair, token in `a`, token in `b`."""
    matches, count = np.empty((len(a), 3), np.int64), 0
    for pair in pairs:
        i, j, end_i, end_j = offsets_a[pair], offsets_b[pair], offsets_a[pair + 1], offsets_b[pair + 1]
        suffix = skipped = 0
        while i < end_i and j < end_j and a[end_i - 1] == b[end_j - 1]:
            end_i, end_j, suffix = end_i - 1, end_j - 1, suffix + 1
        while i < end_i and j < end_j and skipped <= MAX_SKIPPED_TOKENS:
            for skipped_a in range(max(skipped - (end_j - 1 - j), 0), min(skipped + 1, end_i - i)):
                x, y = i + skipped_a, j + skipped - skipped_a
                if a[x] == b[y]:
                    matches[count, 0], matches[count, 1], matches[count, 2] = pair, x, y
                    i, j, count, skipped = x + 1, y + 1, count + 1, -1
                    break
            skipped += 1
        for offset in range(suffix):
            matches[count, 0], matches[count, 1], matches[count, 2] = pair, end_i + offset, end_j + offset
            count += 1
    return matches[:count]


@kernel
def find_changes(a: Side, b: Side, matches: IntArray, in_gaps: bool) -> IntArray:
    """Find the `matches` whose bytes differ or, with `in_gaps`, whose gaps to the next token differ.

    Return int64[n, 7]: the three columns of `matches`, then the start and end byte in `a` and in `b`. The gap before a
    text's first token is reported under that token's index minus 1.
    """
    data_a, offsets_a, hashes_a, _, starts_a, ends_a, token_offsets_a, _ = a
    data_b, offsets_b, hashes_b, _, starts_b, ends_b, token_offsets_b, _ = b
    changes, count = np.empty((len(matches) + len(offsets_a), 7), np.int64), 0
    for match in range(len(matches)):
        pair, i, j = matches[match, 0], matches[match, 1], matches[match, 2]
        start_a, end_a = offsets_a[pair] + starts_a[i], offsets_a[pair] + ends_a[i]
        start_b, end_b = offsets_b[pair] + starts_b[j], offsets_b[pair] + ends_b[j]
        if in_gaps:
            if i == token_offsets_a[pair] and j == token_offsets_b[pair] and starts_a[i] + starts_b[j] > 0:
                for column, value in enumerate(
                    (pair, i - 1, j - 1, offsets_a[pair], start_a, offsets_b[pair], start_b)
                ):
                    changes[count, column] = value
                count += 1
            is_last = i + 1 == token_offsets_a[pair + 1]
            if is_last != (j + 1 == token_offsets_b[pair + 1]) or not (is_last or hashes_a[i + 1] == hashes_b[j + 1]):
                continue
            start_a, end_a = end_a, offsets_a[pair + 1] if is_last else offsets_a[pair] + starts_a[i + 1]
            start_b, end_b = end_b, offsets_b[pair + 1] if is_last else offsets_b[pair] + starts_b[j + 1]
        differs = end_a - start_a != end_b - start_b
        for offset in range(0 if differs else end_a - start_a):
            differs |= data_a[np.uint64(start_a + offset)] != data_b[np.uint64(start_b + offset)]
        if differs:
            for column, value in enumerate((pair, i, j, start_a, end_a, start_b, end_b)):
                changes[count, column] = value
            count += 1
    return changes[:count]


@inline_kernel
def _classify_identifier(side: Side, pair: int, token: int) -> tuple[bool, bool]:
    """Return whether `token` is joined to a digit, and whether it is in a path, a file name or a snake_case name."""
    base, touches_digit, is_joined = side.offsets[pair], False, False
    for left in range(max(token - 1, side.token_offsets[pair]), min(token + 1, side.token_offsets[pair + 1] - 1)):
        gap_length = side.starts[left + 1] - side.ends[left]
        neighbor = left if left < token else left + 1
        if gap_length == 0:
            touches_digit |= side.kinds[neighbor] == NUMBER
            is_joined |= side.data[base + side.starts[neighbor]] in PATH_SIGNS
        elif gap_length == 1 and side.kinds[neighbor] == WORD:
            is_joined |= side.data[base + side.ends[left]] == ord(".")
    return touches_digit, is_joined


@kernel
def count_case_changes(a: Side, b: Side, changes: IntArray, is_function_word: BoolArray) -> IntArray:
    """Classify the `changes` to tokens. Return int64[pairs, 2] with the columns SIGNIFICANT and ORDINARY."""
    data_a, _, _, kinds, starts, ends, token_offsets, flags = a
    counts = np.zeros((len(token_offsets) - 1, 2), np.int64)
    for change in range(len(changes)):
        pair, i, j, start_a, end_a, start_b, end_b = changes[change]
        length, length_b = end_a - start_a, end_b - start_b
        previous_byte = data_a[start_a - 1] if starts[i] else SPACE
        previous_kind = kinds[i - 1] if i > token_offsets[pair] else WORD
        # In a tuple or a list, a comma separates items: (1,200) is not (1200), and 1,234,5 is not 1234,5.
        has_next_number = i + 1 < token_offsets[pair + 1] and kinds[i + 1] == NUMBER and data_a[end_a] == ord(",")
        has_previous_number = previous_kind == NUMBER and previous_byte == ord(",")
        is_list_item = has_previous_number or (has_next_number and starts[i + 1] == ends[i] + 1)
        if kinds[i] == NUMBER and (is_list_item or previous_byte in OPENING_BRACKETS):
            counts[pair, SIGNIFICANT] += 0 < abs(length - length_b) < min(length, length_b)
        if kinds[i] != WORD or length != length_b:
            continue
        counts[pair, SIGNIFICANT] += length == 2 and data_a[start_a] in GREEK_LEAD_BYTES  # Δ and δ
        changed_letters = capitals_a = capitals_b = 0
        for offset in range(length):
            letter_a, letter_b = data_a[start_a + offset], b.data[start_b + offset]
            changed_letters += letter_a != letter_b and letter_a < 128
            capitals_a += ord("A") <= letter_a <= ord("Z")
            capitals_b += ord("A") <= letter_b <= ord("Z")
        if not changed_letters:
            continue
        is_option = previous_kind == OPERATOR and (previous_byte == ord("-") or previous_byte == ord("/"))
        is_unit = previous_kind == NUMBER and length <= 2 and starts[i] - ends[i - 1] <= 1
        is_acronym = is_function_word[change] and 1 < length == changed_letters <= 3  # US and us
        is_upper_cased = length > 2 and capitals_a * capitals_b == length  # Add and ADD
        is_short_or_mixed = length <= MAX_SYMBOL_LENGTH or max(capitals_a, capitals_b) < length  # Co; aGVsbG
        is_symbol = is_short_or_mixed and min(capitals_a, capitals_b) > 0 and not is_upper_cased
        is_genotype = length == 2 and data_a[start_a] | 32 == data_a[start_a + 1] | 32
        is_variable = length == 1 and i + 1 < token_offsets[pair + 1] and kinds[i + 1] == OPERATOR
        touches_digit, is_in_path = _classify_identifier(a, pair, i)
        if touches_digit and not is_in_path and length == changed_letters >= MAX_SYMBOL_LENGTH:
            continue  # "word1" against "WORD1" is inconclusive; the short tokens of a chemical formula decide for it
        is_code = is_option or is_variable or touches_digit or is_in_path
        if is_code or is_unit or is_acronym or is_symbol or is_genotype:
            counts[pair, SIGNIFICANT] += 1
        else:  # an initial capital at the start of a clause says nothing about the rest of the text
            is_initial = changed_letters == 1 and data_a[start_a] != b.data[start_b]
            counts[pair, ORDINARY] += not (is_initial and (flags[i] | b.flags[j]) & STARTS_CLAUSE != 0)
    return counts


@kernel
def _summarise_gap(gap: NDArray[np.uint8]) -> tuple[int, int, int, bool]:
    """Summarise the bytes between two tokens.

    Return a hash of all signs, a hash of the signs that formulas use, the last full stop or question mark, and whether
    the signs are content themselves, as a quoted sign, Morse code or a string of brackets is.
    """
    sign_hash = formula_hash = stop = brackets = dots = dashes = quotes = quoted_signs = 0
    for index, byte in enumerate(gap):
        if byte > SPACE:
            sign_hash = (sign_hash * 131 + byte) & 0xFFFFFFFF
            is_middle_dot = byte == 0xB7 and gap[index - 1] == 0xC2
            if byte in FORMULA_SIGNS or is_middle_dot:
                formula_hash = (formula_hash * 131 + byte) & 0xFFFFFFFF
            stop = byte if byte in STOPS else stop
            brackets += byte in BRACKETS
            dots, dashes = dots + (byte == ord(".")), dashes + (byte == ord("-"))
            quoted_signs += quotes == 1 and byte not in QUOTES
            quotes += byte in QUOTES
    return sign_hash, formula_hash, stop, brackets > 2 or min(dots, dashes) > 1 or (quotes > 1 and quoted_signs > 0)


@inline_kernel
def _score_formula_token(side: Side, pair: int, token: int, one_letter_words: NDArray[np.uint8]) -> int:
    """Return 2 for a variable or operator, 1 for a number or a word of at most two letters, else 0."""
    if not side.token_offsets[pair] <= token < side.token_offsets[pair + 1]:
        return 0
    kind, first_byte = side.kinds[token], side.data[side.offsets[pair] + side.starts[token]]
    if kind != WORD:
        return 2 if kind == OPERATOR else 1 if kind == NUMBER else 0
    length = (side.ends[token] - side.starts[token]) // (3 if first_byte == FULL_WIDTH_LEAD_BYTE else 1)
    is_variable = length == 1
    for letter in one_letter_words:
        is_variable &= first_byte | 32 != letter
    return 2 if is_variable else 1 if length <= 2 else 0


@kernel
def _hash_code_signs(gap: NDArray[np.uint8], follows_token: bool, precedes_token: bool) -> int:
    """Hash the signs in `gap` that prose does not put there: inside a word, directly before one, or as in "name?:"."""
    is_inside_word, last_space = follows_token and precedes_token, -1
    for index, byte in enumerate(gap):
        if byte <= SPACE:
            is_inside_word, last_space = False, index
    checksum = 0
    for index, byte in enumerate(gap):
        is_prefix = precedes_token and index > last_space and (last_space >= 0 or not follows_token)
        is_compound = (
            byte == ord(":") and index > 0 and gap[index - 1] in PREFIX_OPERATORS and gap[index - 1] != ord(".")
        )
        if (is_inside_word and byte in INFIX_SIGNS) or (is_prefix and byte in PREFIX_OPERATORS) or is_compound:
            checksum = (checksum * 131 + byte) & 0xFFFFFFFF
    return checksum


@inline_kernel
def _ends_with_dot(gap: NDArray[np.uint8]) -> bool:
    return len(gap) > 0 and gap[-1] == ord(".")


@kernel
def count_punctuation_changes(
    a: Side,
    changes: IntArray,
    gap_data: NDArray[np.uint8],
    gap_offsets: IntArray,
    follows_negation: BoolArray,
    is_response: bool,
    one_letter_words: NDArray[np.uint8],
) -> IntArray:
    """Classify the `changes` to gaps. Return int64[pairs, 3]: SIGNIFICANT, ORDINARY and ALWAYS_SIGNIFICANT.

    `gap_data` holds the normalised gaps of the first texts, followed by those of the second texts.
    """
    counts = np.zeros((len(a.token_offsets) - 1, 3), np.int64)
    for change in range(len(changes)):
        pair, i, change_b = changes[change, 0], changes[change, 1], len(changes) + change
        is_first, is_last = i < a.token_offsets[pair], i + 1 == a.token_offsets[pair + 1]
        gap_a = gap_data[gap_offsets[change] : gap_offsets[change + 1]]
        gap_b = gap_data[gap_offsets[change_b] : gap_offsets[change_b + 1]]
        signs_a, formula_a, stop_a, is_content_a = _summarise_gap(gap_a)
        signs_b, formula_b, stop_b, is_content_b = _summarise_gap(gap_b)
        if signs_a == signs_b:
            continue
        formula_score = int(is_last and max(formula_a, formula_b) == ord("-"))  # blood type AB-
        for token in (i, i + 1):
            formula_score += _score_formula_token(a, pair, token, one_letter_words)
        changes_mood = stop_a != stop_b and min(stop_a, stop_b) > 0  # a question against a statement
        left_kind, right_kind = -1 if is_first else np.int64(a.kinds[i]), -1 if is_last else np.int64(a.kinds[i + 1])
        is_removal = min(signs_a, signs_b) == 0
        splits_negation = follows_negation[change] and not (is_first or is_last) and is_removal  # "No, more sugar"
        touches_operator = not is_last and OPERATOR in (left_kind, right_kind)
        changes_path = touches_operator and _ends_with_dot(gap_a) != _ends_with_dot(gap_b)  # ./build and /build
        follows_token, precedes_token = left_kind not in (-1, BREAK, EMOJI), right_kind not in (-1, BREAK, EMOJI)
        changes_code = CJK not in (left_kind, right_kind) and (
            _hash_code_signs(gap_a, follows_token, precedes_token)
            != _hash_code_signs(gap_b, follows_token, precedes_token)
        )
        changes_brackets = formula_a != formula_b and min(formula_a, formula_b) == 0
        encloses_number = changes_brackets and right_kind == NUMBER and max(formula_a, formula_b) == ord("(")  # (500)
        if splits_negation or changes_path or changes_code or encloses_number or (changes_mood and is_response):
            counts[pair, SIGNIFICANT] += 1
        else:  # the final punctuation is often omitted, which says nothing about the rest of the text
            counts[pair, ORDINARY] += not (changes_mood or is_last or (changes_brackets and left_kind == NUMBER))
        changes_formula = formula_a != formula_b and formula_score > 1
        replaces_code = changes_code and not is_removal
        counts[pair, ALWAYS_SIGNIFICANT] += changes_formula or replaces_code or (is_content_a and is_content_b)
    return counts
