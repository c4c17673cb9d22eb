"""Assign rows to the anchor rows that they align with, and find the slots of the resulting templates.

A row is a sequence of symbols, each with a trait: its weight, and whether it starts a sentence or ends a question.
It also has the sequence of its skeleton's words.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.hash_tables import COUNTER_SLOTS, bound_common_length, find_slot, round_up_to_power_of_two
from hf_dedup.typing import IntArray

NEW_SENTENCE, ENDS_QUESTION, WEIGHT = 128, 64, 63
MAX_ALIGNED_LENGTH = 8192  # symbols from the first difference to the last; aligning them takes LONGEST² / 64 steps
SHORT_ROW_LENGTH = 64  # symbols
MAX_CANDIDATES = 6  # candidates that a row is aligned with in one pass
BUCKET_DEPTH = 2  # rows before it in each bucket that propose their anchor
ONE, PRIME = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)

Symbols = NDArray[np.uint32]
Indices = NDArray[np.int32]
Scratch = tuple[Symbols, Indices, NDArray[np.uint64], NDArray[np.uint64]]


class SymbolRows(NamedTuple):
    symbols: Symbols
    traits: NDArray[np.uint8]
    offsets: IntArray
    words: Symbols
    word_offsets: IntArray


class FrameLimits(NamedTuple):
    similarity: float
    frame: int  # the minimum weight that two rows share
    slot: int  # the maximum weight of one unshared span
    sentence: int  # an unshared sentence of this weight or more is not a slot value
    long_frame: int  # a frame under this weight may be only a common phrase


@inline_kernel
def _find_symbol_slot(keys: Symbols, positions: Indices, size: int, symbol: int) -> np.uint64:
    return find_slot(keys, positions, size, symbol, np.uint64(symbol) * PRIME >> np.uint64(32))


@kernel
def allocate_scratch(max_length: int) -> Scratch:
    """Allocate the scratch arrays of `align_sequences` for texts of up to `max_length` symbols."""
    capacity = min(max_length, MAX_ALIGNED_LENGTH) + 1
    cells = capacity * (capacity // 64 + 1)
    slots = 4 * capacity + 16
    return np.empty(slots, np.uint32), np.empty(slots, np.int32), np.empty(cells, np.uint64), np.empty(cells, np.uint64)


@kernel
def align_sequences(a: Symbols, b: Symbols, partners: Indices, scratch: Scratch) -> int:
    """Return the length of a longest common subsequence, and set partners[i] to the index in `b` of a[i], or -1.

    Hyyrö's bit-parallel method runs between the common prefix and suffix. A span over `MAX_ALIGNED_LENGTH` is unshared.
    """
    keys, positions, masks, states = scratch
    prefix_length, suffix_length, shorter = 0, 0, min(len(a), len(b))
    partners[: len(a)] = -1
    while prefix_length < shorter and a[prefix_length] == b[prefix_length]:
        partners[prefix_length] = prefix_length
        prefix_length += 1
    while prefix_length + suffix_length < shorter and a[len(a) - 1 - suffix_length] == b[len(b) - 1 - suffix_length]:
        suffix_length += 1
        partners[len(a) - suffix_length] = len(b) - suffix_length
    m, n, common = (
        len(a) - prefix_length - suffix_length,
        len(b) - prefix_length - suffix_length,
        prefix_length + suffix_length,
    )
    if min(m, n) == 0 or max(m, n) > MAX_ALIGNED_LENGTH:
        return common

    width, size, distinct = (m + 63) // 64, round_up_to_power_of_two(2 * m), 0
    positions[:size], masks[:width] = 0, 0  # mask 0 is that of a symbol which `a` lacks
    for i in range(m):
        slot = _find_symbol_slot(keys, positions, size, a[prefix_length + i])
        if not positions[slot]:
            distinct += 1
            keys[slot], positions[slot] = a[prefix_length + i], distinct
            for word in range(width):
                masks[distinct * width + word] = 0
        masks[positions[slot] * width + (i >> 6)] |= ONE << np.uint64(i & 63)
    states[:width] = ~np.uint64(0)
    for j in range(n):
        mask_start, carry = (
            positions[_find_symbol_slot(keys, positions, size, b[prefix_length + j])] * width,
            np.uint64(0),
        )
        for word in range(width):
            state = states[np.uint64(j * width + word)]
            hits = state & masks[np.uint64(mask_start + word)]
            total = state + hits + carry
            carry = np.uint64(total < state or (carry != 0 and total == state))
            states[np.uint64((j + 1) * width + word)] = total | state - hits

    i, j = m - 1, n - 1  # a clear bit i in state j + 1: a[i] lengthens the subsequence shared with b[: j + 1]
    while i >= 0 and j >= 0:
        if a[prefix_length + i] == b[prefix_length + j]:
            partners[prefix_length + i] = prefix_length + j
            i, j, common = i - 1, j - 1, common + 1
        elif states[(j + 1) * width + (i >> 6)] >> np.uint64(i & 63) & ONE:
            i -= 1
        else:
            j -= 1
    return common


@kernel
def _measure_frame(traits: NDArray[np.uint8], partners: Indices, limits: FrameLimits) -> int:
    """Return the shared weight of a row, or 0 if its unshared text is too much to be slot values."""
    untouched = around_slots = in_slots = shared = unshared = gap = 0
    has_question = False
    for index in range(len(traits)):
        weight = traits[index] & WEIGHT
        if partners[index] < 0:
            unshared, gap = unshared + weight, gap + weight
        else:
            shared += weight
            if index and partners[index - 1] == partners[index] - 1:  # one shared symbol may be chance; two end a slot
                gap = 0
        if gap > limits.slot:
            return 0
        if index + 1 < len(traits) and not traits[index + 1] & NEW_SENTENCE:
            continue
        if (unshared >= limits.sentence and unshared > 4 * shared) or (
            traits[index] & ENDS_QUESTION and unshared > 2 * shared
        ):
            return 0
        if not unshared:
            untouched += shared
        elif shared:
            around_slots, in_slots = around_slots + shared, in_slots + unshared
            has_question |= traits[index] & ENDS_QUESTION > 0
        shared = unshared = 0
    # Where most of the row is a shared passage, the remaining sentences must be similar by themselves.
    allowed = around_slots * (2 / 3 if has_question else 1.5)
    if untouched > around_slots + in_slots and in_slots >= limits.sentence and in_slots > allowed:
        return 0
    return untouched + around_slots


@kernel
def _measure_shared_frame(
    rows: SymbolRows, one: int, other: int, limits: FrameLimits, partners: Indices, scratch: Scratch
) -> int:
    """Return the frame's weight if two rows fill one template, else 0. `partners` is int32[2, max_length]."""
    one_span, other_span = (
        slice(rows.offsets[one], rows.offsets[one + 1]),
        slice(rows.offsets[other], rows.offsets[other + 1]),
    )
    a, b = rows.symbols[one_span], rows.symbols[other_span]
    common = align_sequences(a, b, partners[0], scratch)
    if common == len(a) == len(b):  # only numbers differ, which makes a template however short the frame
        return limits.long_frame if common >= 3 else 0
    by_symbols, frame = common / max(len(a), len(b)), _measure_frame(rows.traits[one_span], partners[0], limits)
    if frame < limits.frame or (1 + by_symbols) / 2 < limits.similarity:
        return 0
    partners[1, : len(b)] = -1
    for index in range(len(a)):
        if partners[0, index] >= 0:
            partners[1, partners[0, index]] = index
    if not _measure_frame(rows.traits[other_span], partners[1], limits):
        return 0
    a = rows.words[rows.word_offsets[one] : rows.word_offsets[one + 1]]
    b = rows.words[rows.word_offsets[other] : rows.word_offsets[other + 1]]
    by_words = align_sequences(a, b, partners[0], scratch) / max(len(a), len(b), 1)
    return frame if (by_words + by_symbols) / 2 >= limits.similarity else 0


@kernel
def _is_below_min_overlap(rows: SymbolRows, one: int, other: int, similarity: float, counters: Indices) -> bool:
    """Return whether two long rows share too few symbols, in any order, to reach `similarity`."""
    a = rows.symbols[rows.offsets[one] : rows.offsets[one + 1]]
    b = rows.symbols[rows.offsets[other] : rows.offsets[other + 1]]
    if max(len(a), len(b)) <= SHORT_ROW_LENGTH:
        return False
    by_symbols = bound_common_length(a, b, counters) / max(len(a), len(b))
    a = rows.words[rows.word_offsets[one] : rows.word_offsets[one + 1]]
    b = rows.words[rows.word_offsets[other] : rows.word_offsets[other + 1]]
    return (
        by_symbols < 1 and (bound_common_length(a, b, counters) / max(len(a), len(b), 1) + by_symbols) / 2 < similarity
    )


@kernel
def link_equal_keys(keys: Symbols) -> Indices:
    """Return for each row the previous row with the same key. The first row of a key links to the last."""
    size = round_up_to_power_of_two(2 * len(keys))
    slot_keys, last_rows, links = np.empty(size, np.uint32), np.zeros(size, np.int32), np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        slot = _find_symbol_slot(slot_keys, last_rows, size, keys[row])
        slot_keys[slot], links[row], last_rows[slot] = keys[row], last_rows[slot] - 1, row + 1
    for row in range(len(keys)):
        if links[row] < 0:
            links[row] = last_rows[_find_symbol_slot(slot_keys, last_rows, size, keys[row])] - 1
    return links


@kernel
def _propose_anchors(
    links: Indices,
    anchors: Indices,
    sizes: Indices,
    row: int,
    is_second_pass: bool,
    candidates: Indices,
    votes: IntArray,
) -> int:
    """List the anchors of the rows before this one in its buckets, with how often each came up. Return how many."""
    candidate_count, current_anchor = 0, anchors[row]
    for band in range(links.shape[1]):
        other = row
        for _ in range(BUCKET_DEPTH):
            other = links[other, band]
            if other == row or (other > row and not is_second_pass):
                break
            anchor, index = anchors[other], 0
            if is_second_pass and (anchor == current_anchor or sizes[anchor] < max(sizes[current_anchor], 2)):
                continue
            while index < candidate_count and candidates[index] != anchor:
                index += 1
            if index == candidate_count:
                candidates[index], votes[index], candidate_count = anchor, 0, candidate_count + 1
            votes[index] += 1
    return candidate_count


@kernel
def assign_anchors(rows: SymbolRows, links: Indices, limits: FrameLimits) -> tuple[Indices, Indices]:
    """Return each row's anchor, which it matches directly, and their shared weight. `links` is int32[n, bands].

    In the first pass a row joins the anchor of an earlier row or becomes an anchor. In the second it may move to a
    larger family, which merges families that an atypical anchor split.
    """
    count = len(links)
    max_length = max(np.diff(rows.offsets).max(), np.diff(rows.word_offsets).max())
    scratch, partners = allocate_scratch(max_length), np.empty((2, max_length), np.int32)
    anchors, sizes, frames = np.arange(count).astype(np.int32), np.ones(count, np.int32), np.zeros(count, np.int32)
    candidates, votes = (
        np.empty(links.shape[1] * BUCKET_DEPTH, np.int32),
        np.empty(links.shape[1] * BUCKET_DEPTH, np.int64),
    )
    counters = np.zeros(COUNTER_SLOTS, np.int32)
    for is_second_pass in (False, True):
        for row in range(count):
            current_anchor = anchors[row]
            candidate_count = _propose_anchors(links, anchors, sizes, row, is_second_pass, candidates, votes)
            for _ in range(min(candidate_count, MAX_CANDIDATES)):
                best = np.argmax(votes[:candidate_count])
                anchor, votes[best] = candidates[best], 0
                is_improvement = anchors[row] == current_anchor or sizes[anchor] >= sizes[anchors[row]]
                if is_improvement and not _is_below_min_overlap(rows, row, anchor, limits.similarity, counters):
                    frame = _measure_shared_frame(rows, row, anchor, limits, partners, scratch)
                    if frame:
                        sizes[anchors[row]] -= 1
                        sizes[anchor] += 1
                        anchors[row], frames[row] = anchor, frame
    return anchors, frames


@kernel
def find_slots(
    symbols: Symbols, values: NDArray[np.uint64], offsets: IntArray, family_offsets: IntArray
) -> NDArray[np.int64]:
    """Find the spans where the members of each family differ. A family's texts are consecutive, the leader first.

    Texts are aligned by `symbols`, in which all numbers are equal, and must then also agree in `values`. Returns
    int64[k, 3]: the text, and the start and end of a slot value as indices into `symbols`. The rows are ordered by
    family, slot and member, and each member has one row for each slot.
    """
    max_length = np.diff(offsets).max()
    scratch, fillings = allocate_scratch(max_length), [(0, 0, 0)]
    for family in range(len(family_offsets) - 1):
        first, members = family_offsets[family], family_offsets[family + 1] - family_offsets[family]
        leader = symbols[offsets[first] : offsets[first + 1]]
        partners = np.empty((members, len(leader) + 1), np.int32)
        for member in range(members):
            text = symbols[offsets[first + member] : offsets[first + member + 1]]
            align_sequences(leader, text, partners[member], scratch)
            for index in range(len(leader)):
                partner = partners[member, index]
                if partner >= 0 and values[offsets[first] + index] != values[offsets[first + member] + partner]:
                    partners[member, index] = -1
            partners[member, -1] = len(text)  # the ends of the texts are a last shared symbol
        starts = np.zeros(members, np.int32)
        for index in range(len(leader) + 1):
            shared, is_adjacent = True, True
            for member in range(members):
                shared, is_adjacent = (
                    shared and partners[member, index] >= 0,
                    is_adjacent and partners[member, index] == starts[member],
                )
            for member in range(members if shared else 0):
                base = offsets[first + member]
                if not is_adjacent:
                    fillings.append((first + member, base + starts[member], base + partners[member, index]))
                starts[member] = partners[member, index] + 1
    table = np.empty((len(fillings) - 1, 3), np.int64)
    for number in range(len(table)):
        table[number, 0], table[number, 1], table[number, 2] = fillings[number + 1]
    return table


@kernel
def select_most_varied(words: Symbols, offsets: IntArray, family_offsets: IntArray, n: int) -> NDArray[np.bool_]:
    """Choose `n` of each family's consecutive texts: the first, then each time the one with the most unseen words.

    A text's gain only falls as words are seen, so a heap of stale gains finds the best without counting them all anew.
    """
    chosen = np.zeros(len(offsets) - 1, np.bool_)
    seen_in = np.full(words.max() + 1 if len(words) else 0, -1, np.int64)
    counted_at, step = np.full(len(seen_in), -1, np.int64), 0
    for family in range(len(family_offsets) - 1):
        first, stop = family_offsets[family], family_offsets[family + 1]
        heap = [
            (-len(words) - 1 if text == first else offsets[text] - offsets[text + 1], text)
            for text in range(first, stop)
        ]
        heapq.heapify(heap)
        remaining = min(n, stop - first)
        while remaining:
            stale_gain, text = heapq.heappop(heap)
            text_words, gain, step = words[offsets[text] : offsets[text + 1]], 0, step + 1
            for word in text_words:
                gain += seen_in[word] != family and counted_at[word] != step
                counted_at[word] = step
            if text != first and gain < -stale_gain:
                heapq.heappush(heap, (-gain, text))
                continue
            chosen[text], remaining = True, remaining - 1
            for word in text_words:
                seen_in[word] = family
    return chosen
