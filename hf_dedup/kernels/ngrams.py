"""Hash n-grams and token sequences, and count the overlap of two n-gram sets."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.hash_tables import find_slot, round_up_to_power_of_two
from hf_dedup.typing import IntArray

PAD, PRIME = np.uint64(0x13198A2E03707344), np.uint64(0xD6E8FEB86659FD93)
SHIFT = np.uint64(32)
BLOCK_SIZE = 1024

Hashes = NDArray[np.uint64]
Grams = NDArray[np.uint32]


@inline_kernel
def _update_hash(state: np.uint64, token: np.uint64) -> np.uint64:
    state = (state ^ token) * PRIME
    return state ^ (state >> SHIFT)


@kernel
def hash_ngrams(hashes: Hashes, offsets: IntArray, n: int, grams: Grams, gram_offsets: IntArray) -> None:
    """Fill `grams`: a text of t tokens, padded at both ends, has t + n - 1 of them, and an empty one none."""
    padded = np.full(len(grams) + n - 1, PRIME)  # the padding after one text is that before the next
    for text in range(len(offsets) - 1):
        start, shift = offsets[text], gram_offsets[text] + n - 1 - offsets[text]
        for index in range(start, offsets[text + 1]):
            padded[np.uint64(index + shift)] = hashes[np.uint64(index)]
    scratch = np.empty(BLOCK_SIZE, np.uint64)
    for start in range(0, len(grams), BLOCK_SIZE):  # a token at a time for many n-grams, which vectorises
        block = grams[start : start + BLOCK_SIZE]
        scratch[:] = PAD
        for step in range(n):
            tokens = padded[start + step :]
            for index in range(len(block)):
                scratch[index] = _update_hash(scratch[index], tokens[index])
        for index in range(len(block)):
            block[index] = np.uint32(scratch[index] >> SHIFT)


@kernel
def hash_sequences(hashes: Hashes, offsets: IntArray, is_included: NDArray[np.bool_]) -> Hashes:
    """Return uint64[n, 2]: a 128-bit hash of each text's included tokens, or zero if it has none."""
    digests = np.empty((len(offsets) - 1, 2), np.uint64)
    for text in range(len(digests)):
        low = high = np.uint64(0)
        for index in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            if is_included[index]:
                low, high = _update_hash(low, hashes[index]), _update_hash(high + PAD, hashes[index])
        digests[text, 0], digests[text, 1] = low, high
    return digests


@kernel
def count_overlaps(a: Grams, a_offsets: IntArray, b: Grams, b_offsets: IntArray, pairs: IntArray) -> NDArray[np.int64]:
    """Return int64[n, 3] for pairs[2, n]: the distinct n-grams in both texts, in that of `a` and in that of `b`."""
    counts = np.zeros((pairs.shape[1], 3), np.int64)
    values, side_bits = np.empty(0, np.uint32), np.empty(0, np.uint8)
    for pair in range(len(counts)):
        in_a, in_b = pairs[0, pair], pairs[1, pair]
        left, right = a[a_offsets[in_a] : a_offsets[in_a + 1]], b[b_offsets[in_b] : b_offsets[in_b + 1]]
        size = round_up_to_power_of_two(3 * (len(left) + len(right)))
        if size > len(values):
            values, side_bits = np.empty(size, np.uint32), np.empty(size, np.uint8)
        side_bits[:size] = 0
        for side in (1, 2):
            for value in left if side == 1 else right:
                slot = find_slot(values, side_bits, size, value, value)
                if not side_bits[slot] & side:
                    counts[pair, side] += 1
                    counts[pair, 0] += side_bits[slot] != 0
                    values[slot], side_bits[slot] = value, side_bits[slot] | side
    return counts


@kernel
def remove_ngrams(grams: Grams, offsets: IntArray, excluded: Grams) -> tuple[Grams, IntArray]:
    """Remove the sorted `excluded` n-grams from each text. A text that would become empty is left unchanged."""
    prefilter = np.zeros(1 << 16, np.bool_)
    for gram in excluded:
        prefilter[gram & 0xFFFF] = True
    remaining, remaining_offsets = np.empty(len(grams), np.uint32), np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        text_grams = grams[offsets[text] : offsets[text + 1]]
        for gram in text_grams:
            if (
                not prefilter[gram & 0xFFFF]
                or excluded[min(np.searchsorted(excluded, gram), len(excluded) - 1)] != gram
            ):
                remaining[count] = gram
                count += 1
        if count == remaining_offsets[text]:
            for gram in text_grams:
                remaining[count] = gram
                count += 1
        remaining_offsets[text + 1] = count
    return remaining[:count], remaining_offsets
