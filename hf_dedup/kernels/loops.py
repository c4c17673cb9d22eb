"""Measure periodic repetition in texts."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import kernel
from hf_dedup.typing import IntArray

MIN_REPETITIONS = 4
MAX_PERIOD_BYTES = 256
MIN_LOOP_BYTES = 48
PROBE_COUNT, PROBE_BYTES, MAX_PROBED_PERIOD = 3, 8, 1024


@kernel
def measure_longest_loops(data: NDArray[np.uint8], offsets: IntArray) -> IntArray:
    """Return the byte length of each text's longest substring of `MIN_REPETITIONS` or more periods, or 0."""
    loop_lengths = np.zeros(len(offsets) - 1, np.int64)
    for text in range(len(loop_lengths)):
        start, end = offsets[text], offsets[text + 1]
        for period in range(1, min((end - start) // MIN_REPETITIONS, MAX_PERIOD_BYTES) + 1):
            # A loop has at least this many consecutive matching bytes, so probing at this stride cannot miss one.
            stride = (MIN_REPETITIONS - 1) * period
            index = start
            while index + period < end:
                run_start = index
                while index + period < end and data[index] == data[index + period]:
                    index += 1
                while index > run_start > start and data[run_start - 1] == data[run_start - 1 + period]:
                    run_start -= 1
                if index - run_start >= stride:
                    loop_lengths[text] = max(loop_lengths[text], index - run_start + period)
                index += stride
    return loop_lengths


@kernel
def find_dominant_loops(data: NDArray[np.uint8], offsets: IntArray) -> IntArray:
    """Return int64[n, 3]: the start, end and period of a loop in the second half of each text, or zeros.

    Only loops that cover one of a few probe positions are found, which takes a fraction of one pass over the text.
    """
    loops = np.zeros((len(offsets) - 1, 3), np.int64)
    for text in range(len(loops)):
        start, end = offsets[text], offsets[text + 1]
        for probe in range(PROBE_COUNT if end - start >= MIN_LOOP_BYTES else 0):
            anchor = end - 2 * PROBE_BYTES - probe * (end - start) // (2 * PROBE_COUNT - 2)
            for period in range(1, min((end - start) // MIN_REPETITIONS, anchor - start, MAX_PROBED_PERIOD) + 1):
                if data[anchor - period] != data[anchor] or data[anchor - period + 2] != data[anchor + 2]:
                    continue
                first, last = anchor, anchor
                while last < end and data[last] == data[last - period]:
                    last += 1
                if last - anchor < PROBE_BYTES:
                    continue
                while first - period > start and data[first - 1] == data[first - 1 - period]:
                    first -= 1
                length = last - first + period
                if length >= max(MIN_REPETITIONS * period, MIN_LOOP_BYTES):
                    if length > loops[text, 1] - loops[text, 0]:
                        loops[text, 0], loops[text, 1], loops[text, 2] = first - period - start, last - start, period
                    break
    return loops
