"""Search a token stream for weighted bags of terms, and for exact token sequences.

A term is the key of the one to three tokens that end at a position. A bag is a set of weighted slots. Any term of a
slot fills it, so that "three", "3" and "三" can be equivalent. A slot counts once, however often it is filled.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import BoolArray, DoubleArray, IntArray

# Rows of a key matrix. A masked trigram treats all numbers as the same token.
UNIGRAM, BIGRAM, TRIGRAM, MASKED_TRIGRAM = range(4)
KEY_BITS = 39  # leaves 24 bits of an int64 for the bag index
MARK_MASK = 4095
PRIME, ANY_NUMBER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xA4093822299F31D0)

type TokenHashes = NDArray[np.uint64]
# Terms sorted within each bag, the slot of each term, each bag's offset into the terms, and the slot weights.
type BagArrays = tuple[IntArray, IntArray, IntArray, DoubleArray]
# For sorted terms: a bitmap of their (n + 5)-bit prefixes, the offset of each n-bit prefix, and n.
type TermLookup = tuple[NDArray[np.uint8], NDArray[np.int32], int]


@inline_kernel
def _to_key(state: np.uint64) -> np.int64:
    return np.int64(state * PRIME >> np.uint64(64 - KEY_BITS))


@kernel
def fill_term_keys(hashes: TokenHashes, is_number: BoolArray, offsets: IntArray, keys: IntArray) -> None:
    """Fill keys[4, tokens]. At the start of a text, an n-gram's key equals that of the shorter n-gram."""
    for text in range(len(offsets) - 1):
        unigram = bigram = masked_unigram = masked_bigram = np.uint64(0)
        for position in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            token = hashes[position]
            masked = ANY_NUMBER if is_number[position] else token
            keys[TRIGRAM, position] = _to_key(bigram * PRIME + token)
            keys[MASKED_TRIGRAM, position] = _to_key(masked_bigram * PRIME + masked)
            bigram, masked_bigram = unigram * PRIME + token, masked_unigram * PRIME + masked
            unigram, masked_unigram = token, masked
            keys[UNIGRAM, position], keys[BIGRAM, position] = _to_key(unigram), _to_key(bigram)


@kernel
def compute_ngram_keys(hashes: TokenHashes, length: int) -> IntArray:
    """Return int64[1, tokens]: the key of the `length` tokens that end at each position."""
    keys, state, oldest_factor = np.empty((1, len(hashes)), np.int64), np.uint64(0), np.uint64(1)
    for _ in range(length):
        oldest_factor *= PRIME
    for position, token in enumerate(hashes):
        state = state * PRIME + token
        if position >= length:
            state -= hashes[position - length] * oldest_factor
        keys[0, position] = _to_key(state)
    return keys


@inline_kernel
def _bisect_left(terms: IntArray, low: int, high: int, key: int | np.int64) -> int:
    while low < high:
        middle = (low + high) >> 1
        if terms[np.uint64(middle)] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def build_lookup(terms: IntArray) -> TermLookup:
    """Index the sorted `terms` by prefix."""
    bits = max(10, int(np.log2(len(terms) + 1)) + 1)
    bitmap, offsets = np.zeros(4 << bits, np.uint8), np.zeros((1 << bits) + 1, np.int32)
    for term in terms:
        prefix = term >> KEY_BITS - bits - 5
        bitmap[prefix >> 3] |= 1 << (prefix & 7)
        offsets[(prefix >> 5) + 1] += 1
    return bitmap, np.cumsum(offsets).astype(np.int32), bits


@kernel
def _filter_keys(keys: IntArray, start: int, end: int, lookup: TermLookup, positions: IntArray, found: IntArray) -> int:
    """Write the keys in [start, end) that pass the bitmap to `found`, with their `positions`, and return the count.

    Nearly all keys are rejected here, so the loop is branch-free and the bitmap fits in the CPU cache.
    """
    bitmap, shift, count = lookup[0], np.uint64(KEY_BITS - lookup[2] - 5), np.uint64(0)
    for position in range(np.uint64(start), np.uint64(end)):
        previous = -1
        for key_row in range(len(keys)):
            key = keys[np.uint64(key_row), position]
            prefix = np.uint64(key) >> shift
            positions[count], found[count] = position, key
            count += bitmap[prefix >> np.uint64(3)] >> (prefix & np.uint64(7)) & np.uint64(key != previous)
            previous = key
    return int(count)


@inline_kernel
def _allocate_filter_buffers(keys: IntArray, offsets: IntArray) -> tuple[IntArray, IntArray]:
    max_length = 0
    for text in range(len(offsets) - 1):
        max_length = max(max_length, offsets[text + 1] - offsets[text])
    return np.empty(len(keys) * max_length + 1, np.int64), np.empty(len(keys) * max_length + 1, np.int64)


@inline_kernel
def _get_bucket(lookup: TermLookup, key: int) -> tuple[int, int]:
    prefix = key >> KEY_BITS - lookup[2]
    return lookup[1][prefix], lookup[1][prefix + 1]


@kernel
def mark_overlaps(
    keys: IntArray,
    offsets: IntArray,
    length: int,
    lookup: TermLookup,
    ngrams: tuple[IntArray, IntArray, IntArray],
    items: tuple[IntArray, IntArray],
    overlaps: BoolArray,
) -> None:
    """Set `overlaps` for the items that have over half their tokens in `length`-grams shared with one text.

    `ngrams` holds the distinct sorted keys, each key's offset into the postings, and the postings (items).
    `items` holds the n-gram that ends at each item token, or -1, and each item's token offset.
    """
    terms, posting_offsets, postings = ngrams
    token_ngrams, item_offsets = items
    ngram_seen_in, item_seen_in = np.zeros(len(terms) + 1, np.int32), np.zeros(len(overlaps), np.int32)
    skipped = np.zeros(len(terms), np.int32)  # leading postings whose items are marked already
    positions, found = _allocate_filter_buffers(keys, offsets)
    for text in range(1, len(offsets)):
        ngram_count = 0
        for hit in range(_filter_keys(keys, offsets[text - 1] + length - 1, offsets[text], lookup, positions, found)):
            low, high = _get_bucket(lookup, found[hit])
            for ngram in range(low, high):
                if terms[ngram] == found[hit] and ngram_seen_in[ngram] != text:
                    ngram_seen_in[ngram], positions[ngram_count] = text, ngram
                    ngram_count += 1
        for ngram in positions[:ngram_count]:
            for entry in range(posting_offsets[ngram] + skipped[ngram], posting_offsets[ngram + 1]):
                item = postings[entry]
                if not overlaps[item] and item_seen_in[item] != text:
                    item_seen_in[item], shared_count, shared_end = text, 0, 0
                    for token in range(item_offsets[item], item_offsets[item + 1]):
                        if ngram_seen_in[token_ngrams[token]] == text:
                            shared_count += min(length, token + 1 - shared_end)
                            shared_end = token + 1
                    if 2 * shared_count > item_offsets[item + 1] - item_offsets[item]:
                        overlaps[item] = True
                if overlaps[item] and entry == posting_offsets[ngram] + skipped[ngram]:
                    skipped[ngram] += 1


@kernel
def hash_sequences(hashes: TokenHashes, offsets: IntArray) -> IntArray:
    """Return the polynomial hash of each text's tokens, as `find_sequences` computes it."""
    sequences = np.empty(len(offsets) - 1, np.int64)
    for text in range(len(sequences)):
        state = np.uint64(0)
        for position in range(offsets[text], offsets[text + 1]):
            state = state * PRIME + hashes[position]
        sequences[text] = np.int64(state)
    return sequences


@kernel
def find_sequences(
    hashes: TokenHashes,
    trigram_keys: IntArray,
    offsets: IntArray,
    lookup: TermLookup,
    prefixes: tuple[IntArray, IntArray, TokenHashes],
    sequences: IntArray,
) -> list[tuple[int, int, int]]:
    """Return (text, index into the sorted `sequences`, first token) for every occurrence of a sequence.

    `prefixes` lists the distinct (first trigram, length, PRIME ** length) of the sequences, sorted by trigram.
    """
    terms, lengths, factors = prefixes
    occurrences = [(0, 0, 0)][:0]
    positions, found = _allocate_filter_buffers(trigram_keys, offsets)
    states = np.zeros(len(positions), np.uint64)  # the hash of each prefix of the current text
    for text in range(len(offsets) - 1):
        first, end, hashed_count = offsets[text], offsets[text + 1], 0
        for hit in range(_filter_keys(trigram_keys, first + 2, end, lookup, positions, found)):
            start = positions[hit] - 2 - first
            low, high = _get_bucket(lookup, found[hit])
            for entry in range(low, high):
                stop = start + lengths[entry]
                if terms[entry] != found[hit] or first + stop > end:
                    continue
                while hashed_count < stop:
                    states[hashed_count + 1] = states[hashed_count] * PRIME + hashes[first + hashed_count]
                    hashed_count += 1
                sequence = np.int64(states[stop] - states[start] * factors[entry])
                index = _bisect_left(sequences, 0, len(sequences), sequence)
                if index < len(sequences) and sequences[index] == sequence:
                    occurrences.append((text, index, start))
    return occurrences


@kernel
def find_seeds(
    keys: IntArray,
    offsets: IntArray,
    lookup: TermLookup,
    postings: tuple[IntArray, IntArray, IntArray, DoubleArray],
    bag_parameters: tuple[DoubleArray, DoubleArray, DoubleArray],
    slot_count: int,
    max_seeds: IntArray,
) -> list[tuple[int, int, int, float]]:
    """Return (text, bag, last token, strength) for the densest span of the `max_seeds`[text] strongest bags.

    `postings` holds the sorted terms of all bags, each with its bag, slot and weight. `bag_parameters` holds each
    bag's decay per token, minimum weight, and the divisor that turns a weight into a strength. This is Kadane's
    maximum subarray for all bags at once: a span gains each slot that it fills and loses the decay for each token.
    """
    terms, bags, slots, weights = postings
    decays, min_weights, divisors = bag_parameters
    bag_count = len(decays)
    filled_at, last_hit = np.full(slot_count, -1), np.full(bag_count, -1)
    span_start, best_end = np.empty(bag_count, np.int64), np.empty(bag_count, np.int64)
    score, best_score, accepted = np.empty(bag_count), np.zeros(bag_count), np.empty(bag_count, np.int64)
    seeds = [(0, 0, 0, 0.0)][:0]
    positions, found = _allocate_filter_buffers(keys, offsets)
    for text in range(len(offsets) - 1):
        first, accepted_count = offsets[text], 0
        for hit in range(_filter_keys(keys, first, offsets[text + 1], lookup, positions, found)):
            position = positions[hit]
            low, high = _get_bucket(lookup, found[hit])
            for entry in range(low, high):
                if terms[entry] != found[hit]:
                    continue
                bag, slot = bags[entry], slots[entry]
                current = score[bag] - decays[bag] * (position - last_hit[bag]) if last_hit[bag] >= first else 0.0
                if current <= 0:
                    current, span_start[bag] = 0.0, position
                if filled_at[slot] < span_start[bag]:
                    current += weights[entry]
                score[bag], last_hit[bag], filled_at[slot] = current, position, position
                if current >= min_weights[bag] and current > best_score[bag]:
                    if best_score[bag] == 0:
                        accepted[accepted_count] = bag
                        accepted_count += 1
                    best_score[bag], best_end[bag] = current, position
        for rank in range(accepted_count):
            if rank < max_seeds[text]:  # a partial selection sort
                for other in range(rank + 1, accepted_count):
                    bag, rival = accepted[rank], accepted[other]
                    if best_score[rival] * divisors[bag] > best_score[bag] * divisors[rival]:
                        accepted[rank], accepted[other] = rival, bag
                bag = accepted[rank]
                seeds.append((text, bag, best_end[bag], best_score[bag] / divisors[bag]))
            best_score[accepted[rank]] = 0
    return seeds


@inline_kernel
def _mark_terms(bags: BagArrays, bag: int, marks: IntArray) -> None:
    """Write `bag` to `marks` at the low bits of each of its terms. Most keys then need no binary search."""
    for entry in range(bags[2][bag], bags[2][bag + 1]):
        marks[bags[0][entry] & MARK_MASK] = bag


@inline_kernel
def _is_marked(keys: IntArray, position: int, bag: int, marks: IntArray) -> bool:
    is_marked = False
    for key_row in range(len(keys)):
        is_marked |= marks[np.uint64(keys[key_row, position] & MARK_MASK)] == bag
    return is_marked


@kernel
def _fill_slots(
    keys: IntArray, position: int, bags: BagArrays, bag: int, stamps: IntArray, stamp: int
) -> tuple[float, int]:
    """Fill the slots of the terms at `position`. Return the weight gained, and the last key row that matched or -1."""
    terms, slots, offsets, weights = bags
    gain, matched_row, end = 0.0, -1, offsets[bag + 1]
    for key_row in range(len(keys)):
        entry = _bisect_left(terms, offsets[bag], end, keys[key_row, position])
        while entry < end and terms[entry] == keys[key_row, position]:
            if stamps[slots[entry]] != stamp:
                stamps[slots[entry]] = stamp
                gain += weights[slots[entry]]
            matched_row = key_row
            entry += 1
    return gain, matched_row


@kernel
def _find_best_position(
    keys: IntArray,
    steps: tuple[int, int, int],
    bags: BagArrays,
    bag: int,
    decay: float,
    scratch: tuple[IntArray, IntArray],
    restart: np.int64,
) -> int:
    """Return the position in range(*steps) with the highest running score. `stamps[-1]` is the stamp counter."""
    stamps, marks = scratch
    score, best_score, best_position = 0.0, 0.0, steps[0]
    stamps[-1] += 1
    for position in range(steps[0], steps[1], steps[2]):
        score -= decay
        if restart and score < 0:
            score = 0.0
            stamps[-1] += 1
        if _is_marked(keys, position, bag, marks):
            score += _fill_slots(keys, position, bags, bag, stamps, stamps[-1])[0]
        if score > best_score:
            best_score, best_position = score, position
    return best_position


@kernel
def locate_spans(keys: IntArray, bags: BagArrays, bag_ids: IntArray, spans: IntArray, decays: DoubleArray) -> None:
    """Narrow each token range in spans[2, pairs] to the span that holds the most weight of its bag for its length."""
    scratch = np.zeros(len(bags[3]) + 1, np.int64), np.full(MARK_MASK + 1, -1)
    for pair, bag in enumerate(bag_ids):
        _mark_terms(bags, bag, scratch[1])
        start, end, decay = spans[0, pair], spans[1, pair], decays[pair]
        last = _find_best_position(keys, (start, end, 1), bags, bag, decay, scratch, np.int64(1))
        spans[0, pair] = _find_best_position(keys, (last, start - 1, -1), bags, bag, decay, scratch, np.int64(0))
        steps = spans[0, pair], end, 1
        spans[1, pair] = _find_best_position(keys, steps, bags, bag, decay, scratch, np.int64(0)) + 1


@kernel
def measure_coverage(
    keys: IntArray, bags: BagArrays, bag_ids: IntArray, ranges: IntArray, token_weights: DoubleArray
) -> tuple[DoubleArray, DoubleArray]:
    """Return the weight that each range fills in its bag, and the sum of `token_weights` over unmatched tokens.

    ranges[pair] is (start, gap start, gap end, end); tokens in the gap are skipped. `token_weights` may be empty.
    """
    stamps, marks = np.full(len(bags[3]), -1), np.full(MARK_MASK + 1, -1)
    filled, unmatched = np.zeros(len(bag_ids)), np.zeros(len(bag_ids))
    for pair, bag in enumerate(bag_ids):
        start, gap_start, gap_end, end = ranges[pair]
        if bags[2][bag] == bags[2][bag + 1] and not len(token_weights):
            continue
        _mark_terms(bags, bag, marks)
        matched_from = end
        for position in range(end - 1, start - 1, -1):
            if gap_start <= position < gap_end:
                continue
            if _is_marked(keys, position, bag, marks):
                gain, matched_row = _fill_slots(keys, position, bags, bag, stamps, pair)
                filled[pair] += gain
                matched_from = min(matched_from, position - matched_row)
            if position < matched_from and len(token_weights):
                unmatched[pair] += token_weights[position]
    return filled, unmatched
