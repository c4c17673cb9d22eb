"""MinHash signatures, and the pairs of rows whose sketches agree in a band."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

PERMUTATION_COUNT = 128
PRIME = np.uint64(0x9E3779B97F4A7C15)

MinHashes = NDArray[np.uint32]
Sketches = NDArray[np.uint8]
BandKeys = NDArray[np.uint64]


@inline_kernel
def _mix_bits(value: np.uint32) -> np.uint32:
    """Apply MurmurHash3's finaliser, as datasketch's affine32 scheme does before permuting."""
    value = np.uint32((value ^ value >> 16) * 0x85EBCA6B)
    value = np.uint32((value ^ value >> 13) * 0xC2B2AE35)
    return np.uint32(value ^ value >> 16)


@kernel
def update_signatures(
    signatures: MinHashes, values: MinHashes, offsets: IntArray, factors: MinHashes, increments: MinHashes
) -> None:
    """Lower signatures[n, permutations] to the minimum permuted value of each text."""
    for text in range(len(offsets) - 1):
        signature, text_values = signatures[text], values[offsets[text] : offsets[text + 1]]
        last = len(text_values) - 1
        for index in range(
            0, len(text_values), 4
        ):  # four values a pass: the signature is read and written a quarter as often
            p, q = _mix_bits(text_values[index]), _mix_bits(text_values[min(index + 1, last)])
            r, s = _mix_bits(text_values[min(index + 2, last)]), _mix_bits(text_values[min(index + 3, last)])
            for slot in range(len(signature)):
                a, b = factors[slot], increments[slot]
                first, second = np.uint32(a * p + b), np.uint32(a * q + b)
                third, fourth = np.uint32(a * r + b), np.uint32(a * s + b)
                signature[slot] = min(signature[slot], min(min(first, second), min(third, fourth)))


@kernel
def compute_band_keys(
    sketches: Sketches, rows: IntArray, width: int, first: int, row_bits: int, keys: BandKeys
) -> None:
    """Fill keys[bands, len(rows)], from band `first` on: the band's hash, with the row's position in the low bits."""
    shift = np.uint64(row_bits)
    for position in range(len(rows)):
        sketch = sketches[rows[position]]
        for band in range(len(keys)):
            key = np.uint64(0)
            for slot in range(np.uint64((first + band) * width), np.uint64((first + band + 1) * width)):
                key = (key << np.uint64(8) | key >> np.uint64(56)) ^ np.uint64(sketch[slot])
            keys[band, position] = key * PRIME >> shift << shift | np.uint64(position)


@inline_kernel
def _count_equal_slots(sketches: Sketches, a: int, b: int) -> int:
    equal = np.uint8(0)
    for slot in range(PERMUTATION_COUNT):  # a known length becomes a few vector comparisons
        equal = np.uint8(equal + (sketches[np.uint64(a), slot] == sketches[np.uint64(b), slot]))
    return int(equal)


@kernel
def find_bucket_pairs(
    keys: BandKeys,
    row_bits: int,
    sketches: Sketches,
    rows: IntArray,
    min_agreement: int,
    max_bucket_size: int,
    best: BandKeys,
) -> IntArray:
    """Return `later << 32 | earlier` for positions in one bucket of `keys` that agree in `min_agreement` slots.

    `keys` holds the sorted keys of one band. A bucket of up to `max_bucket_size` rows yields all its pairs. In a larger
    one, each row is compared with the first row and with its `max_bucket_size` predecessors, and the best match is
    recorded in best[position] as `agreement << 32 | ~earlier`.
    """
    shift, position_mask = np.uint64(row_bits), np.uint64((1 << row_bits) - 1)
    pairs, count = np.empty(1024, np.int64), 0
    start = 0
    while start < len(keys):
        end = start + 1
        while end < len(keys) and keys[end] >> shift == keys[start] >> shift:
            end += 1
        if count + max_bucket_size * max_bucket_size > len(pairs):
            pairs = np.concatenate((pairs, np.empty(len(pairs) + max_bucket_size * max_bucket_size, np.int64)))
        for member in range(start + 1, end):
            later = np.int64(keys[member] & position_mask)
            window_start = max(start, member - max_bucket_size)
            for other in range(window_start, member):
                earlier = np.int64(keys[np.uint64(start if other == window_start else other)] & position_mask)
                agreement = _count_equal_slots(sketches, rows[np.uint64(later)], rows[np.uint64(earlier)])
                if agreement < min_agreement:
                    continue
                if end - start <= max_bucket_size:
                    pairs[count] = later << 32 | earlier
                    count += 1
                else:
                    best[later] = max(best[later], np.uint64(agreement << 32 | 0xFFFFFFFF - earlier))
        start = end
    return pairs[:count]
