"""Align two texts, and count the added, replaced and moved terms by their role."""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.hash_tables import COUNTER_SLOTS, round_up_to_power_of_two
from hf_dedup.kernels.lexicon import (
    CONTENT,
    FILLER,
    LIGHT,
    LINK,
    NEGATION,
    PICTOGRAPH,
    PRONOUN,
    QUANTITY,
    QUESTION,
    RELATION,
    SYMBOL,
)  # fmt: skip
from hf_dedup.kernels.tokens import BREAK, CJK, NUMBER, STARTS_CLAUSE, STARTS_SENTENCE, WORD
from hf_dedup.kernels.word_edits import (
    COMMON_RANK,
    OBSCURE_RANK,
    RARE_RANK,
    UNKNOWN_RANK,
    Vocabulary,
    get_word_rank,
    has_stuck_key,
    is_inflection,
    is_typo,
)  # fmt: skip
from hf_dedup.typing import BoolArray, IntArray

# The columns of the result. They count unaligned terms of both texts together, unless noted.
COUNT_NAMES = (
    "fillers", "inner_edits", "typos", "synonyms", "light_words", "question_words", "pronouns", "links", "inflections",
    "only_a", "only_b", "moved", "displacements", "moved_blocks", "inner_blocks", "substitutions", "negations",
    "numbers", "symbols", "names_a", "names_b", "relations", "characters", "rare_a", "rare_b", "content", "shared",
    "start_a", "end_a", "start_b", "end_b",
)  # fmt: skip
(
    FILLERS,  # fillers, greetings, closings and emoji
    INNER_EDITS,  # typos, and fillers that are not at either end of the text
    TYPOS,
    SYNONYMS,  # aligned terms that are in another of their listed forms
    LIGHT_WORDS,
    QUESTION_WORDS,
    PRONOUNS,
    LINKS,
    INFLECTIONS,  # word pairs that differ only in their suffix
    ONLY_A,  # content terms that only the first text has
    ONLY_B,
    MOVED,  # content terms that both texts have, at different positions
    DISPLACEMENTS,  # positions where content was replaced by content from elsewhere in the text
    MOVED_BLOCKS,  # contiguous runs of moved terms: a fronted phrase is one, two exchanged names are two
    INNER_BLOCKS,  # moved blocks that neither start nor end a clause, such as an adjective moved to another noun
    SUBSTITUTIONS,  # positions where a pronoun, link or filler was replaced by another: "she" for "he"
    NEGATIONS,
    NUMBERS,  # a number in digits counts twice, because a number word is often only an article
    SYMBOLS,
    NAMES_A,  # the capitalised terms among ONLY_A
    NAMES_B,
    RELATIONS,  # terms with the role RELATION that only one text has
    CHARACTERS,  # the CJK characters among ONLY_A and ONLY_B
    RARE_A,  # the words among ONLY_A that are rare, or not in the dictionary
    RARE_B,
    CONTENT_TERMS,  # all content terms in the differing span: the sentences from the first difference to the last
    SHARED,  # aligned terms in the differing span
    START_A,  # the differing span, in bytes
    END_A,
    START_B,
    END_B,
) = cast(list[int], np.arange(len(COUNT_NAMES)))  # Numba would compile a callee again for each Python integer
COLUMN_COUNT = len(COUNT_NAMES)

MAX_EDITS = 256  # bounds the work on long texts; beyond it, all between the common prefix and suffix counts as changed
MAX_WORD_COMPARISONS = 16  # per pair of unaligned runs, when looking for typos and inflections
MAX_CHANGED_TERMS = 24  # the score was fitted on sentences, so a larger change of content blocks a drop
MAX_ALWAYS_ALIGNED_TERMS = 96  # in both texts; a longer pair is not aligned if its bags of terms rule out a drop
MIN_TERMS_FOR_REAL_WORD_TYPO = 24
CONTEXT_TERMS = 12  # on each side of a typo, from which its language is determined
MAX_CONTEXT_WORD_BYTES = 5  # longer unknown words are mostly jargon or identifiers, which say nothing of the language
ALIGNED, CHANGED, RELOCATED, COUNTED = range(4)  # the state of a term
HAS_NEW, HAS_MOVED, HAS_FILLER, HAS_LINK = 1, 2, 4, 8  # flags of a run of unaligned terms


class Side(NamedTuple):
    """One text of each pair: its UTF-8 bytes, its tokens and its terms."""

    data: NDArray[np.uint8]
    offsets: IntArray
    tokens: NDArray[np.uint64]  # this field and the next four are indexed by token
    kinds: NDArray[np.uint8]
    flags: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    terms: NDArray[np.uint64]  # this field and the next two are indexed by term
    roles: NDArray[np.uint8]
    first_tokens: IntArray
    term_offsets: IntArray
    is_name: BoolArray  # by term


@kernel
def align_terms(
    a: NDArray[np.uint64],
    b: NDArray[np.uint64],
    states_a: NDArray[np.uint8],
    states_b: NDArray[np.uint8],
    furthest: NDArray[np.int32],
) -> None:
    """Mark the terms outside a longest common subsequence as CHANGED, by Myers's algorithm.

    `furthest` is scratch space of shape [MAX_EDITS, MAX_EDITS]. furthest[edits, deletions] is the furthest index in `a`
    that is reachable with that many edits, of which `deletions` are deletions and the rest insertions.
    """
    prefix, n, m = 0, len(a), len(b)
    states_a[:], states_b[:] = ALIGNED, ALIGNED
    while prefix < min(n, m) and a[prefix] == b[prefix]:
        prefix += 1
    while prefix < min(n, m) and a[n - 1] == b[m - 1]:
        n, m = n - 1, m - 1
    for edits in range(MAX_EDITS if prefix < min(n, m) else 0):
        for deletions in range(edits + 1):
            if edits == 0:
                x = prefix
            elif _ends_with_insertion(furthest, edits, deletions):
                x = furthest[edits - 1, deletions]
            else:
                x = furthest[edits - 1, deletions - 1] + 1
            y = x - 2 * deletions + edits
            while x < n and y < m and a[x] == b[y]:
                x, y = x + 1, y + 1
            furthest[edits, deletions] = x
            if x >= n and y >= m:
                for edit in range(edits, 0, -1):  # trace the path back
                    if _ends_with_insertion(furthest, edit, deletions):
                        states_b[furthest[edit - 1, deletions] - 2 * deletions + edit - 1] = CHANGED
                    else:
                        deletions -= 1
                        states_a[furthest[edit - 1, deletions]] = CHANGED
                return
    states_a[prefix:n], states_b[prefix:m] = CHANGED, CHANGED


@inline_kernel
def _ends_with_insertion(furthest: NDArray[np.int32], edits: int, deletions: int) -> bool:
    return deletions == 0 or (deletions < edits and furthest[edits - 1, deletions - 1] < furthest[edits - 1, deletions])


@kernel
def _mark_moves(
    a: NDArray[np.uint64],
    b: NDArray[np.uint64],
    states_a: NDArray[np.uint8],
    states_b: NDArray[np.uint8],
    origins: IntArray,
    scratch: IntArray,
) -> None:
    """Mark equal CHANGED terms as RELOCATED, using a chained hash table. Afterwards b[j] is a[origins[j]]."""
    successors, heads = scratch[: len(a)], scratch[len(a) :]
    size = round_up_to_power_of_two(len(a))
    heads[:size] = -1
    for i in range(len(a) - 1, -1, -1):
        if states_a[i] == CHANGED:
            bucket = a[i] & np.uint64(size - 1)
            successors[i], heads[bucket] = heads[bucket], i
    for j in range(len(b)):
        if states_b[j] == CHANGED:
            bucket = b[j] & np.uint64(size - 1)
            previous, origin = -1, heads[bucket]
            while origin >= 0 and a[origin] != b[j]:
                previous, origin = origin, successors[origin]
            if origin >= 0:
                states_a[origin], states_b[j], origins[j] = RELOCATED, RELOCATED, origin
                if previous < 0:
                    heads[bucket] = successors[origin]
                else:
                    successors[previous] = successors[origin]


@inline_kernel
def _get_term_bytes(side: Side, pair: int, term: int) -> NDArray[np.uint8]:
    base, first, last = side.offsets[pair], side.first_tokens[term], side.first_tokens[term + 1] - 1
    return side.data[base + side.starts[first] : base + side.ends[last]]


@inline_kernel
def has_flag(side: Side, term: int, flag: int) -> bool:
    """Return whether the first token of `term` has `flag`."""
    return bool(side.flags[side.first_tokens[term]] & flag)


@kernel
def _is_in_dictionary_language(side: Side, pair: int, term: int, vocabulary: Vocabulary) -> bool:
    """Return whether 2/3 of the short words around `term` are common. French "poisson" is no typo of "poison"."""
    word_count = common_count = 0
    start, end = side.term_offsets[pair], side.term_offsets[pair + 1]
    for other in range(max(start, term - CONTEXT_TERMS), min(end, term + CONTEXT_TERMS + 1)):
        token = side.first_tokens[other]
        is_short_word = side.kinds[token] == WORD and side.ends[token] - side.starts[token] <= MAX_CONTEXT_WORD_BYTES
        if other != term and is_short_word and not side.is_name[other]:
            word_count += 1
            common_count += side.roles[other] != CONTENT or get_word_rank(vocabulary, side.terms[other]) <= RARE_RANK
    return 3 * common_count >= 2 * word_count


@kernel
def _classify_word_change(a: Side, b: Side, pair: int, term_a: int, term_b: int, vocabulary: Vocabulary) -> int:
    """Return TYPOS or INFLECTIONS if that is how the two terms are related, else -1."""
    role_a, role_b = a.roles[term_a], b.roles[term_b]
    are_words = a.kinds[a.first_tokens[term_a]] == WORD and b.kinds[b.first_tokens[term_b]] == WORD
    if not are_words or max(role_a, role_b) > CONTENT:
        return -1
    word_a, word_b = _get_term_bytes(a, pair, term_a), _get_term_bytes(b, pair, term_b)
    is_name = a.is_name[term_a] or b.is_name[term_b]
    if not is_name and role_a == role_b == CONTENT and is_inflection(word_a, word_b, vocabulary.suffixes):
        return INFLECTIONS
    rank_a = get_word_rank(vocabulary, a.terms[term_a]) if role_a == CONTENT else 1
    rank_b = get_word_rank(vocabulary, b.terms[term_b]) if role_b == CONTENT else 1
    correct, misspelled = (word_a, word_b) if rank_a < rank_b else (word_b, word_a)
    rank, misspelled_rank = min(rank_a, rank_b), max(rank_a, rank_b)
    if rank == UNKNOWN_RANK:
        return -1
    if misspelled_rank < UNKNOWN_RANK:
        # An omitted letter can produce an obscure word ("about", "abut"). In a short text that word may be the subject.
        is_long = a.term_offsets[pair + 1] - a.term_offsets[pair] >= MIN_TERMS_FOR_REAL_WORD_TYPO
        if not (is_long and len(misspelled) < len(correct) and rank <= COMMON_RANK and misspelled_rank > OBSCURE_RANK):
            return -1
    is_edit = is_typo(correct, misspelled, rank, is_name) and _is_in_dictionary_language(a, pair, term_a, vocabulary)
    return TYPOS if is_edit or has_stuck_key(correct, misspelled) else -1


@kernel
def _is_whole_utterance(side: Side, pair: int, start_term: int, end_term: int) -> bool:
    """Return whether the terms start_term:end_term are a whole turn, or all that follows a colon in a turn."""
    text_start, text_end = side.first_tokens[side.term_offsets[pair]], side.first_tokens[side.term_offsets[pair + 1]]
    start, end = side.first_tokens[start_term], side.first_tokens[end_term]
    if start == end or (end < text_end and side.kinds[end] != BREAK):
        return False
    if start == text_start or side.kinds[start - 1] == BREAK:
        return True
    gap = side.data[side.offsets[pair] + side.ends[start - 1] : side.offsets[pair] + side.starts[start]]
    has_full_width_colon = len(gap) > 2 and gap[1] == 0xBC and gap[2] == 0x9A
    return bool((gap == ord(":")).any() or has_full_width_colon)


@kernel
def _count_unaligned_run(
    side: Side,
    first_term: int,
    states: NDArray[np.uint8],
    start: int,
    end: int,
    only_column: int,
    vocabulary: Vocabulary,
    counts: IntArray,
) -> int:
    """Add the terms start:end of one text to `counts`, and return the run's HAS_* flags.

    `first_term` is the index of the text's first term in `side`. `only_column` is ONLY_A or ONLY_B.
    """
    run_flags, is_inner = 0, start > 0 and end < len(states)
    for index in range(start, end):
        if states[index] == COUNTED:
            continue
        term, is_moved = first_term + index, states[index] == RELOCATED
        role, starts_clause = side.roles[term], has_flag(side, term, STARTS_CLAUSE)
        if role in (LIGHT, LINK) and side.is_name[term]:  # "vitamin A", "the element In"
            role = CONTENT
        if role == FILLER and index and side.roles[term - 1] == NEGATION and not starts_clause:  # "not really"
            role = CONTENT
        if role <= PICTOGRAPH:
            counts[FILLERS] += 1
            counts[INNER_EDITS] += is_inner
            counts[SUBSTITUTIONS] += role != PICTOGRAPH and is_inner and starts_clause  # "Translate: please sit"
            run_flags |= HAS_FILLER
        elif role == LIGHT or (role == QUESTION and is_moved):
            counts[LIGHT_WORDS] += 1
        elif role < CONTENT and not (role == PRONOUN and is_moved):
            counts[QUESTION_WORDS if role == QUESTION else PRONOUNS if role == PRONOUN else LINKS] += 1
            counts[RELATIONS] += role == RELATION and not is_moved
            run_flags |= 0 if is_moved else HAS_LINK
        elif is_moved and role != NEGATION:
            counts[MOVED] += 1
            run_flags |= HAS_MOVED
        elif role == CONTENT:
            counts[only_column] += 1
            counts[NAMES_A if only_column == ONLY_A else NAMES_B] += side.is_name[term]
            counts[CHARACTERS] += side.kinds[side.first_tokens[term]] == CJK
            rare_column = RARE_A if only_column == ONLY_A else RARE_B
            if side.kinds[side.first_tokens[term]] == WORD and counts[only_column] <= MAX_CHANGED_TERMS:
                counts[rare_column] += get_word_rank(vocabulary, side.tokens[side.first_tokens[term]]) > RARE_RANK
            run_flags |= HAS_NEW
        else:
            counts[NEGATIONS if role == NEGATION else NUMBERS if role == QUANTITY else SYMBOLS] += 1
            counts[NUMBERS] += side.kinds[side.first_tokens[term]] == NUMBER
    return run_flags


@kernel
def _record_span(side: Side, pair: int, prefix: int, suffix: int, start_column: int, counts: IntArray) -> None:
    """Record the byte range and the content terms of a text without its first `prefix` and last `suffix` terms."""
    text_end, byte_length = side.term_offsets[pair + 1], side.offsets[pair + 1] - side.offsets[pair]
    start, end = side.term_offsets[pair] + prefix, text_end - suffix
    start_byte = 0 if not prefix else side.starts[side.first_tokens[start]] if start < text_end else byte_length
    counts[start_column] = start_byte
    counts[start_column + 1] = max(side.starts[side.first_tokens[end]], start_byte) if suffix else byte_length
    for role in side.roles[start:end]:
        counts[CONTENT_TERMS] += role >= CONTENT


@inline_kernel
def _have_equal_tokens(
    tokens_a: NDArray[np.uint64], firsts_a: IntArray, a: int, tokens_b: NDArray[np.uint64], firsts_b: IntArray, b: int
) -> bool:
    length = firsts_a[a + 1] - firsts_a[a]
    is_equal = length == firsts_b[b + 1] - firsts_b[b]
    for offset in range(length if is_equal else 0):
        is_equal &= tokens_a[firsts_a[a] + offset] == tokens_b[firsts_b[b] + offset]
    return bool(is_equal)


@inline_kernel
def _touches_clause_boundary(side: Side, pair: int, start: int, end: int) -> bool:
    first_term, text_end = side.term_offsets[pair], side.term_offsets[pair + 1]
    ends_clause = first_term + end == text_end or has_flag(side, first_term + end, STARTS_CLAUSE)
    return ends_clause or has_flag(side, first_term + start, STARTS_CLAUSE)


@kernel
def _count_moved_blocks(
    a: Side, b: Side, pair: int, states_b: NDArray[np.uint8], origins: IntArray, counts: IntArray
) -> None:
    end = 0
    while end < len(states_b):
        start, end = end, end + 1
        if states_b[start] == RELOCATED:
            while end < len(states_b) and states_b[end] == RELOCATED and origins[end] == origins[end - 1] + 1:
                end += 1
            counts[MOVED_BLOCKS] += 1
            counts[INNER_BLOCKS] += not (
                _touches_clause_boundary(b, pair, start, end)
                or _touches_clause_boundary(a, pair, origins[start], origins[end - 1] + 1)
            )


@inline_kernel
def _hash_pictographs(side: Side, pair: int) -> tuple[np.uint64, bool]:
    """Return an order-independent hash of a text's emoji, and whether the text has a term that is not ignorable."""
    checksum, has_words = np.uint64(0), False
    for term in range(side.term_offsets[pair], side.term_offsets[pair + 1]):
        checksum += side.terms[term] if side.roles[term] == PICTOGRAPH else np.uint64(0)
        has_words |= side.roles[term] > PICTOGRAPH
    return checksum, has_words


@kernel
def _hash_facts(side: Side, pair: int) -> np.uint64:
    """Return an order-independent hash of a text's numbers and symbols."""
    checksum, terms, roles = np.uint64(0), side.terms, side.roles
    for term in range(side.term_offsets[pair], side.term_offsets[pair + 1]):
        checksum += terms[term] if roles[term] >= QUANTITY else np.uint64(0)
    return checksum


@kernel
def _count_bag_differences(a: Side, b: Side, pair: int, counters: NDArray[np.int32], counts: IntArray) -> bool:
    """Compare the texts as bags of terms, in linear time. If that rules out a drop, fill `counts` and return True.

    Collisions in `counters` make the counts approximate, so a hash confirms that numbers or symbols differ.
    `counters` is zero again on return.
    """
    slot_mask, unmatched = np.uint64(COUNTER_SLOTS - 1), 0
    terms_a = a.terms[a.term_offsets[pair] : a.term_offsets[pair + 1]]
    terms_b = b.terms[b.term_offsets[pair] : b.term_offsets[pair + 1]]
    for terms, sign in ((terms_a, 1), (terms_b, -1)):
        for term_hash in terms:
            counters[term_hash & slot_mask] += sign
    has_other_facts = _hash_facts(a, pair) != _hash_facts(b, pair)
    for side, sign, only_column in ((a, 1, ONLY_A), (b, -1, ONLY_B)):
        terms, roles, kinds, first_tokens = side.terms, side.roles, side.kinds, side.first_tokens
        for term in range(side.term_offsets[pair], side.term_offsets[pair + 1]):
            if counters[terms[term] & slot_mask] * sign > 0:
                counters[terms[term] & slot_mask] -= sign
                role, kind, unmatched = roles[term], kinds[first_tokens[term]], unmatched + 1
                counts[only_column] += role == CONTENT
                counts[CHARACTERS] += role == CONTENT and kind == CJK
                counts[NEGATIONS] += role == NEGATION
                counts[NUMBERS] += 2 * (kind == NUMBER)
                counts[SYMBOLS] += role == SYMBOL
    has_other_facts &= counts[NUMBERS] + counts[SYMBOLS] > 0
    if not (has_other_facts or counts[ONLY_A] + counts[ONLY_B] > MAX_CHANGED_TERMS):
        counts[:] = 0
        return False
    prefix, suffix, max_length = 0, 0, min(len(terms_a), len(terms_b))
    while prefix < max_length and terms_a[prefix] == terms_b[prefix]:
        prefix += 1
    while prefix + suffix < max_length and terms_a[-1 - suffix] == terms_b[-1 - suffix]:
        suffix += 1
    counts[SHARED] = len(terms_a) + len(terms_b) - 2 * (prefix + suffix) - unmatched
    _record_differing_span(a, b, pair, (prefix, prefix, suffix, suffix), counts)
    return True


@kernel
def _record_differing_span(a: Side, b: Side, pair: int, margins: tuple[int, int, int, int], counts: IntArray) -> None:
    """Extend the differences to whole sentences. `margins` holds the equal terms before them, then those after."""
    prefix_a, prefix_b, suffix_a, suffix_b = margins
    start_a, end_a = a.term_offsets[pair], a.term_offsets[pair + 1]
    start_b, end_b = b.term_offsets[pair], b.term_offsets[pair + 1]
    flags_a, flags_b, firsts_a, firsts_b = a.flags, b.flags, a.first_tokens, b.first_tokens
    while prefix_a and not (
        (start_a + prefix_a == end_a or flags_a[firsts_a[start_a + prefix_a]] & STARTS_SENTENCE)
        and (start_b + prefix_b == end_b or flags_b[firsts_b[start_b + prefix_b]] & STARTS_SENTENCE)
    ):
        prefix_a, prefix_b = prefix_a - 1, prefix_b - 1
        counts[SHARED] += 2
    while suffix_a and not flags_a[firsts_a[end_a - suffix_a]] & flags_b[firsts_b[end_b - suffix_b]] & STARTS_SENTENCE:
        suffix_a, suffix_b = suffix_a - 1, suffix_b - 1
        counts[SHARED] += 2
    _record_span(a, pair, prefix_a, suffix_a, START_A, counts)
    _record_span(b, pair, prefix_b, suffix_b, START_B, counts)


@kernel
def count_differences(a: Side, b: Side, vocabulary: Vocabulary) -> IntArray:
    """Return int64[pairs, COLUMN_COUNT] for text i of `a` against text i of `b`."""
    offsets_a, offsets_b = a.term_offsets, b.term_offsets
    result = np.zeros((len(offsets_a) - 1, COLUMN_COUNT), np.int64)
    max_length = 8
    for pair in range(len(result)):
        max_length = max(max_length, offsets_a[pair + 1] - offsets_a[pair], offsets_b[pair + 1] - offsets_b[pair])
    buffer_a, buffer_b = np.empty(max_length, np.uint8), np.empty(max_length, np.uint8)
    furthest = np.empty((MAX_EDITS, MAX_EDITS), np.int32)
    origins, scratch = np.empty(max_length, np.int64), np.empty(3 * max_length, np.int64)
    counters = np.zeros(COUNTER_SLOTS, np.int32)
    for pair in range(len(result)):
        counts, first_a, first_b = result[pair], offsets_a[pair], offsets_b[pair]
        n, m = offsets_a[pair + 1] - first_a, offsets_b[pair + 1] - first_b
        if n + m > MAX_ALWAYS_ALIGNED_TERMS and _count_bag_differences(a, b, pair, counters, counts):
            continue
        terms_a, terms_b = a.terms[first_a : first_a + n], b.terms[first_b : first_b + m]
        states_a, states_b = buffer_a[:n], buffer_b[:m]
        align_terms(terms_a, terms_b, states_a, states_b, furthest)
        _mark_moves(terms_a, terms_b, states_a, states_b, origins, scratch)

        i = j = aligned_count = 0
        aligned_at_first = aligned_at_last = -1  # aligned_count at the first and at the last difference
        prefix_a = prefix_b = suffix_a = suffix_b = 0  # terms before the first difference, and after the last
        while i < n or j < m:
            run_a, run_b = i, j
            if i < n and j < m and states_a[i] == ALIGNED and states_b[j] == ALIGNED:
                i, j = i + 1, j + 1
                if _have_equal_tokens(
                    a.tokens, a.first_tokens, first_a + run_a, b.tokens, b.first_tokens, first_b + run_b
                ):
                    aligned_count += 1
                    continue
                counts[SYNONYMS] += 1
                if i < n and a.roles[first_a + run_a] == LINK:  # "in 5" against "at 5"
                    counts[SUBSTITUTIONS] += a.roles[first_a + i] == QUANTITY
                states_a[run_a], states_b[run_b] = COUNTED, COUNTED
            while i < n and states_a[i] != ALIGNED:
                i += 1
            while j < m and states_b[j] != ALIGNED:
                j += 1
            for x in range(run_a, i if (i - run_a) * (j - run_b) <= MAX_WORD_COMPARISONS else run_a):
                for y in range(run_b, j):
                    if states_a[x] != COUNTED and states_b[y] != COUNTED:
                        column = _classify_word_change(a, b, pair, first_a + x, first_b + y, vocabulary)
                        if column >= 0 and (states_a[x] == CHANGED or states_b[y] == CHANGED):
                            counts[column] += 1
                            counts[INNER_EDITS] += column == TYPOS
                            states_a[x], states_b[y] = COUNTED, COUNTED
            flags_a = _count_unaligned_run(a, first_a, states_a, run_a, i, ONLY_A, vocabulary, counts)
            flags_b = _count_unaligned_run(b, first_b, states_b, run_b, j, ONLY_B, vocabulary, counts)
            both_have_content = flags_a & (HAS_NEW | HAS_MOVED) != 0 and flags_b & (HAS_NEW | HAS_MOVED) != 0
            counts[DISPLACEMENTS] += both_have_content and (flags_a | flags_b) & HAS_MOVED != 0
            counts[SUBSTITUTIONS] += flags_a & flags_b & HAS_LINK != 0
            if flags_a & flags_b & HAS_FILLER:  # "How do you say thanks" against "How do you say please"
                counts[SUBSTITUTIONS] += not has_flag(a, first_a + run_a, STARTS_CLAUSE)
            if (flags_a | flags_b) & HAS_FILLER:  # a greeting that is a whole turn is content
                counts[SUBSTITUTIONS] += _is_whole_utterance(a, pair, first_a + run_a, first_a + i)
                counts[SUBSTITUTIONS] += _is_whole_utterance(b, pair, first_b + run_b, first_b + j)
            if aligned_at_first < 0:
                aligned_at_first, prefix_a, prefix_b = aligned_count, run_a, run_b
            aligned_at_last, suffix_a, suffix_b = aligned_count, n - i, m - j

        if counts[MOVED]:
            _count_moved_blocks(a, b, pair, states_b, origins, counts)
        (emoji_a, has_words), (emoji_b, _) = _hash_pictographs(a, pair), _hash_pictographs(b, pair)
        if (emoji_a and emoji_b and emoji_a != emoji_b) or (counts[FILLERS] and not has_words):
            counts[SYMBOLS] += 1  # a replaced emoji, or a text that consists only of a greeting
        if aligned_at_first >= 0:
            counts[SHARED] = 2 * (aligned_at_last - aligned_at_first)
            _record_differing_span(a, b, pair, (prefix_a, prefix_b, suffix_a, suffix_b), counts)
    return result
