"""Find long token runs that a text shares with an earlier text."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import IntArray

MAX_POSTINGS = 4  # for one anchor, which bounds the comparisons that a stock phrase causes
MAX_RESCANS = 8  # of a text's tokens, when a later match extends backwards over earlier ones


@inline_kernel
def _insert_anchor(slots: IntArray, anchors: NDArray[np.uint32], index: int) -> None:
    slot, posting_count = anchors[index] % len(slots), 0
    while slots[slot] >= 0:
        posting_count += anchors[slots[slot]] == anchors[index]
        slot = (slot + 1) % len(slots)
    if posting_count < MAX_POSTINGS:
        slots[slot] = index


@kernel
def find_shared_runs(
    tokens: NDArray[np.uint32],
    anchors: NDArray[np.uint32],
    offsets: IntArray,
    text_rows: IntArray,
    anchor_width: int,
    min_length: int,
) -> IntArray:
    """Return int64[n, 3]: the start, earlier start and length of each run of at least `min_length` equal tokens.

    `anchors[i]` hashes the `anchor_width` tokens from i. Every anchor of a text is looked up in a hash table, and a
    strided subset is then inserted. Repeated runs are not inserted, so a footer on every text has one posting. Texts
    with equal `text_rows` are not compared.
    """
    stride = max((min_length - anchor_width + 1) // 2, 1)
    slots = np.full(2 * (len(tokens) // stride + len(text_rows)) + 1, -1)
    runs = [(0, 0, 0)]  # the placeholder gives the list its type
    for text in range(len(text_rows)):
        start, end, first_run = offsets[text], offsets[text + 1], len(runs)
        index, covered_end, budget = start, start, MAX_RESCANS * MAX_POSTINGS * (end - start)
        while index + anchor_width <= end:
            best_run, slot = (0, 0, min_length - 1), anchors[index] % len(slots)
            while slots[slot] >= 0:
                match, slot = slots[slot], (slot + 1) % len(slots)
                if anchors[match] != anchors[index]:
                    continue
                match_text = np.searchsorted(offsets, match, side="right") - 1
                if text_rows[match_text] == text_rows[text]:
                    continue
                forward, limit = 0, min(end - index, offsets[match_text + 1] - match)
                while forward < limit and tokens[index + forward] == tokens[match + forward]:
                    forward += 1
                backward, limit = 0, min(index - start, match - offsets[match_text], max(budget, min_length))
                while backward < limit and tokens[index - backward - 1] == tokens[match - backward - 1]:
                    backward += 1
                budget -= backward
                if backward + forward > best_run[2] and index + forward > covered_end:
                    best_run = (index - backward, match - backward, backward + forward)
            index += 1
            if best_run[2] >= min_length:
                while len(runs) > first_run and runs[-1][0] >= best_run[0]:
                    runs.pop()
                runs.append(best_run)
                covered_end = best_run[0] + best_run[2]
                index = max(index, covered_end - anchor_width + 1)
        run = first_run
        for index in range(start, end - anchor_width + 1, stride):
            while run < len(runs) and runs[run][0] + runs[run][2] < index + anchor_width:
                run += 1
            if run == len(runs) or index < runs[run][0]:
                _insert_anchor(slots, anchors, index)
    result = np.empty((len(runs) - 1, 3), np.int64)
    for run in range(len(result)):
        result[run, 0], result[run, 1], result[run, 2] = runs[run + 1]
    return result
