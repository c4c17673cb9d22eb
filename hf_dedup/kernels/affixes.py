"""Find pairs of texts that are equal except for a few words at the start or the end, such as a greeting."""

import numpy as np

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.alignment import Side
from hf_dedup.kernels.lexicon import CONTENT
from hf_dedup.kernels.tokens import BREAK, CAPITAL, CJK, NUMBER, OPERATOR, STARTS_CLAUSE
from hf_dedup.typing import IntArray

OFFSET_NAMES = ("body_start_a", "body_end_a", "body_start_b", "body_end_b")  # in bytes; all 0 without a shared body
MAX_AFFIX_TOKENS = 32
MIN_BODY_TOKENS = 3
MIN_UNPUNCTUATED_CHARACTERS = 3  # in a CJK suffix that no punctuation separates from the body


@inline_kernel
def _is_clause_boundary(side: Side, pair: int, token: int) -> bool:
    return bool(token == side.first_tokens[side.term_offsets[pair + 1]] or side.flags[token] & STARTS_CLAUSE != 0)


@kernel
def _has_separable_affixes(side: Side, pair: int, body_start: int, body_end: int) -> bool:
    """Return whether the tokens before and after the body are plain words that do not continue it."""
    first_term, end_term = side.term_offsets[pair], side.term_offsets[pair + 1]
    start, end = side.first_tokens[first_term], side.first_tokens[end_term]
    if end - body_end > MAX_AFFIX_TOKENS:
        return False
    for low, high in ((start, body_start), (body_end, end)):
        for token in range(low, high):
            if side.kinds[token] in (NUMBER, OPERATOR, BREAK):
                return False
    if (start < body_start and side.kinds[body_start] == BREAK) or (
        body_end < end and side.kinds[body_end - 1] == BREAK
    ):
        return False  # the affix is a whole turn
    if start < body_start and not _is_clause_boundary(side, pair, body_start):
        term = first_term
        while side.first_tokens[term + 1] < body_start:
            term += 1
        if side.first_tokens[term + 1] > body_start or side.roles[term] >= CONTENT:
            return False  # "Could you" can precede a request, but "Morning" modifies the next word
    is_long_cjk = end - body_end >= MIN_UNPUNCTUATED_CHARACTERS and side.kinds[body_end] == CJK
    return _is_clause_boundary(side, pair, body_end) or side.flags[body_end] & CAPITAL != 0 or is_long_cjk


@kernel
def find_shared_bodies(a: Side, b: Side) -> IntArray:
    """Return int64[pairs, 4] of `OFFSET_NAMES`: the longest run of equal tokens that leaves only separable affixes."""
    bodies = np.zeros((len(a.term_offsets) - 1, len(OFFSET_NAMES)), np.int64)
    tokens_a, tokens_b, flags_a, flags_b = a.tokens, b.tokens, a.flags, b.flags
    for pair in range(len(bodies)):
        start_a, end_a = a.first_tokens[a.term_offsets[pair]], a.first_tokens[a.term_offsets[pair + 1]]
        start_b, end_b = b.first_tokens[b.term_offsets[pair]], b.first_tokens[b.term_offsets[pair + 1]]
        if abs((end_a - start_a) - (end_b - start_b)) > 2 * MAX_AFFIX_TOKENS:
            continue
        best_length = MIN_BODY_TOKENS - 1
        for i in range(start_a, min(end_a, start_a + MAX_AFFIX_TOKENS + 1)):
            # Where both texts have a prefix, both prefixes must be whole clauses.
            max_prefix_b = MAX_AFFIX_TOKENS if i == start_a or flags_a[i] & STARTS_CLAUSE else 0
            for j in range(start_b, min(end_b, start_b + max_prefix_b + 1)):
                if i > start_a and j > start_b and not flags_b[j] & STARTS_CLAUSE:
                    continue
                length, max_length = 0, min(end_a - i, end_b - j)
                while length < max_length and tokens_a[i + length] == tokens_b[j + length]:
                    length += 1
                if length < max_length:  # both texts have a suffix
                    while length and not flags_a[i + length] & flags_b[j + length] & STARTS_CLAUSE:
                        length -= 1
                if (
                    length > best_length
                    and _has_separable_affixes(a, pair, i, i + length)
                    and _has_separable_affixes(b, pair, j, j + length)
                ):
                    best_length = length
                    for column, side, first, end in ((0, a, i, end_a), (2, b, j, end_b)):
                        byte_length = side.offsets[pair + 1] - side.offsets[pair]
                        bodies[pair, column] = side.starts[first]
                        bodies[pair, column + 1] = side.starts[first + length] if first + length < end else byte_length
    return bodies
