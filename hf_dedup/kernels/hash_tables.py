"""Hash tables as plain arrays, with open addressing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

COUNTER_SLOTS = 1 << 12
PRIME = np.uint64(0x9E3779B97F4A7C15)


@inline_kernel
def round_up_to_power_of_two(minimum: int) -> int:
    """Return a table size of at least `minimum` and at least 16."""
    size = 16
    while size < minimum:
        size *= 2
    return size


@inline_kernel
def find_slot(keys: NDArray[Any], filled: NDArray[Any], size: int, key: Any, hashed: Any) -> np.uint64:
    """Return the slot of `key` among the first `size`, or the free slot for it. `filled` is zero in a free slot."""
    slot_mask = np.uint64(size - 1)
    slot = np.uint64(hashed) & slot_mask
    while filled[slot] and keys[slot] != key:
        slot = slot + np.uint64(1) & slot_mask
    return slot


@kernel
def find_first_indices(keys: NDArray[np.uint64]) -> IntArray:
    """Return, for each of fewer than 2**32 `keys`, the index of its first occurrence."""
    size = round_up_to_power_of_two(2 * len(keys))
    slots, slot_mask = np.zeros(size, np.uint32), np.uint64(size - 1)  # an index plus 1
    first_indices = np.empty(len(keys), np.int64)
    for index, key in enumerate(keys):
        slot = key * PRIME >> np.uint64(32) & slot_mask
        while slots[slot] and keys[slots[slot] - 1] != key:
            slot = slot + np.uint64(1) & slot_mask
        if not slots[slot]:
            slots[slot] = index + 1
        first_indices[index] = slots[slot] - 1
    return first_indices


@kernel
def bound_common_length(a: NDArray[Any], b: NDArray[Any], counters: NDArray[np.int32]) -> int:
    """Return an upper bound on the longest common subsequence of `a` and `b`, in linear time.

    `counters` must be zero, and is zero again on return.
    """
    slot_mask, shared = np.uint64(COUNTER_SLOTS - 1), 0
    for value in a:
        counters[np.uint64(value) & slot_mask] += 1
    for value in b:
        found = counters[np.uint64(value) & slot_mask] > 0
        counters[np.uint64(value) & slot_mask] -= found
        shared += found
    for value in a:
        counters[np.uint64(value) & slot_mask] = 0
    return shared
