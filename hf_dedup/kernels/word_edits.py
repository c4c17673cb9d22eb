"""Recognise one word as an inflection or a typo of another. Words are UTF-8 bytes, compared without ASCII case."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

LOWERCASE_BIT = 32
MIN_STEM_LENGTH = 3
# The shortest words in which each edit counts as a typo. In shorter ones it too often gives another word.
MIN_LENGTH_FOR_REPEAT, MIN_LENGTH_FOR_EDIT, MIN_LENGTH_FOR_SUBSTITUTION = 4, 5, 7
# Frequency ranks. One edit away from a rare word there is often a technical term that the dictionary lacks, and most
# often by a substitution: butanol and butanal.
COMMON_RANK, OBSCURE_RANK, RARE_RANK = 12_000, 30_000, 42_000
UNKNOWN_RANK = 1 << 30


class Vocabulary(NamedTuple):
    """What the kernels know of a language's spelling."""

    words: NDArray[np.uint64]  # sorted token hashes
    ranks: NDArray[np.uint64]  # of each word; the most frequent has rank 1
    suffixes: IntArray  # [n, 2]: an inflection's suffix with its bytes packed, and the final letter it replaces, or 0


@kernel
def get_word_rank(vocabulary: Vocabulary, word: np.uint64) -> int:
    """Return the frequency rank of the token hash `word`, or UNKNOWN_RANK."""
    index = np.searchsorted(vocabulary.words[:-1], word)
    return int(np.int64(vocabulary.ranks[index])) if vocabulary.words[index] == word else UNKNOWN_RANK


@inline_kernel
def _is_same_letter(a: int, b: int) -> bool:
    return a | LOWERCASE_BIT == b | LOWERCASE_BIT


@kernel
def is_inflection(a: NDArray[np.uint8], b: NDArray[np.uint8], suffixes: IntArray) -> bool:
    """Return whether the longer word is the shorter one with one of `suffixes`."""
    short, long = (a, b) if len(a) < len(b) else (b, a)
    stem_length = 0
    while stem_length < len(short) and _is_same_letter(short[stem_length], long[stem_length]):
        stem_length += 1
    if stem_length < max(MIN_STEM_LENGTH, len(short) - 1):
        return False
    suffix, replaced = 0, short[stem_length] | LOWERCASE_BIT if stem_length < len(short) else 0
    for index in range(stem_length, min(len(long), stem_length + 4)):
        suffix = suffix << 8 | long[index] | LOWERCASE_BIT
    is_listed = False
    for rule in range(len(suffixes)):
        is_listed |= suffixes[rule, 0] == suffix and suffixes[rule, 1] == replaced
    return is_listed


@kernel
def has_stuck_key(correct: NDArray[np.uint8], misspelled: NDArray[np.uint8]) -> bool:
    """Return whether the words differ only in letter repetitions, one of which is 3 or longer in `misspelled`."""
    i = j = 0
    has_long_run = False
    while i < len(correct) and j < len(misspelled) and _is_same_letter(correct[i], misspelled[j]) and correct[i] < 128:
        letter, start_i, start_j = correct[i], i, j
        while i < len(correct) and _is_same_letter(correct[i], letter):
            i += 1
        while j < len(misspelled) and _is_same_letter(misspelled[j], letter):
            j += 1
        has_long_run |= j - start_j > max(i - start_i, 2)
    return has_long_run and i == len(correct) >= MIN_LENGTH_FOR_REPEAT and j == len(misspelled)


@kernel
def is_typo(correct: NDArray[np.uint8], misspelled: NDArray[np.uint8], rank: int, is_name: bool) -> bool:
    """Return whether `misspelled` is a typo of `correct`, whose frequency rank is `rank`.

    A typo is one insertion, deletion, substitution or transposition that keeps the first letter and adds no suffix, in
    a word that is not a name. In a rare word, only a doubled letter is.
    """
    if is_name or len(correct) < MIN_LENGTH_FOR_EDIT or misspelled.max() >= 128:
        return False
    prefix, n, m = 0, len(correct), len(misspelled)
    while prefix < min(n, m) and _is_same_letter(correct[prefix], misspelled[prefix]):
        prefix += 1
    while prefix < min(n, m) and _is_same_letter(correct[n - 1], misspelled[m - 1]):
        n, m = n - 1, m - 1
    if prefix in (0, len(correct)):
        return False
    deleted, inserted = n - prefix, m - prefix
    if rank > RARE_RANK:
        return deleted == 0 and inserted == 1 and _is_same_letter(misspelled[prefix], misspelled[prefix - 1])
    if deleted == inserted == 2:
        first, second = correct[prefix], correct[prefix + 1]
        return _is_same_letter(first, misspelled[prefix + 1]) and _is_same_letter(second, misspelled[prefix])
    allows_substitution = len(correct) >= MIN_LENGTH_FOR_SUBSTITUTION and rank <= COMMON_RANK
    return deleted + inserted == 1 or (deleted == inserted == 1 and allows_substitution)
