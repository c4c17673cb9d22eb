"""Count the changes of word order that change who does what to whom."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.alignment import Side
from hf_dedup.kernels.hash_tables import find_slot, round_up_to_power_of_two
from hf_dedup.kernels.lexicon import CONJUNCTION, CONTENT, LIGHT, LINK, RELATION
from hf_dedup.typing import IntArray

# The columns of the result.
COUNT_NAMES = ("reversals", "crossed_names", "changed_objects")
(
    REVERSALS,  # terms around which two others were exchanged, such as "to" in "Lisbon to Oslo"; not conjunctions
    CROSSED_NAMES,  # capitalised words that precede a name which they follow in the other text
    CHANGED_OBJECTS,  # prepositions whose object is another of the shared words
) = range(len(COUNT_NAMES))

# The columns of the per-term statistics. The last two are the first text's value minus the second's.
COUNT_IN_A, COUNT_IN_B, INDEX_IN_B, OBJECT_COUNT, OBJECT_CHECKSUM = range(5)


@inline_kernel
def _insert_term(keys: NDArray[np.uint64], term: np.uint64) -> int:
    slot = np.int64(find_slot(keys, keys, len(keys), term, term))
    keys[slot] = term
    return int(slot)


@kernel
def count_reorderings(a: Side, b: Side, pairs: IntArray) -> IntArray:
    """Return int64[texts, len(COUNT_NAMES)], zero outside `pairs`. Only terms that occur once per text are ordered."""
    counts = np.zeros((len(a.term_offsets) - 1, len(COUNT_NAMES)), np.int64)
    for pair in pairs:
        start_a, end_a = a.term_offsets[pair], a.term_offsets[pair + 1]
        start_b, end_b = b.term_offsets[pair], b.term_offsets[pair + 1]
        terms_a, roles_a, is_name = a.terms[start_a:end_a], a.roles[start_a:end_a], a.is_name[start_a:end_a]
        terms_b, roles_b = b.terms[start_b:end_b], b.roles[start_b:end_b]
        size = round_up_to_power_of_two(2 * (len(terms_a) + len(terms_b)))
        keys, stats = np.zeros(size, np.uint64), np.zeros((size, 5), np.int64)
        for term in terms_a:
            stats[_insert_term(keys, term), COUNT_IN_A] += 1
        for index, term in enumerate(terms_b):
            slot = _insert_term(keys, term)
            stats[slot, COUNT_IN_B] += 1
            stats[slot, INDEX_IN_B] = index

        for terms, roles, sign in ((terms_a, roles_a, 1), (terms_b, roles_b, -1)):
            preposition = -1
            for index in range(len(terms)):
                slot = _insert_term(keys, terms[index])
                is_shared = min(stats[slot, COUNT_IN_A], stats[slot, COUNT_IN_B]) > 0
                if roles[index] > LIGHT and (roles[index] < CONTENT or is_shared):
                    if preposition >= 0 and roles[index] >= CONTENT:
                        stats[preposition, OBJECT_COUNT] += sign
                        stats[preposition, OBJECT_CHECKSUM] += sign * (slot + 1) ** 2
                    preposition = slot if roles[index] in (LINK, RELATION) else -1
        for slot in range(size):
            counts[pair, CHANGED_OBJECTS] += stats[slot, OBJECT_COUNT] == 0 and stats[slot, OBJECT_CHECKSUM] != 0

        # A term is a reversal if content before it in `a` follows it in `b`, and content after it precedes it.
        indices_in_b, has_inversion_before = np.full(len(terms_a), -1), np.zeros(len(terms_a), np.bool_)
        max_content_index = max_name_index = -1
        for index, role in enumerate(roles_a):
            slot = _insert_term(keys, terms_a[index])
            if stats[slot, COUNT_IN_A] == 1 and stats[slot, COUNT_IN_B] == 1 and role not in (LIGHT, CONJUNCTION):
                indices_in_b[index] = stats[slot, INDEX_IN_B]
                has_inversion_before[index] = max_content_index > indices_in_b[index]
                if role >= CONTENT:
                    max_content_index = max(max_content_index, indices_in_b[index])
                    if is_name[index]:
                        counts[pair, CROSSED_NAMES] += max_name_index > indices_in_b[index]
                        max_name_index = max(max_name_index, indices_in_b[index])
        min_content_index = len(terms_b)
        for index in range(len(terms_a) - 1, -1, -1):
            counts[pair, REVERSALS] += has_inversion_before[index] and min_content_index < indices_in_b[index]
            if indices_in_b[index] >= 0 and roles_a[index] >= CONTENT:
                min_content_index = min(min_content_index, indices_in_b[index])
    return counts
