"""Merge tokens into terms. A listed phrase becomes one term with a role, and its listed forms share one hash."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.hash_tables import find_slot
from hf_dedup.kernels.tokens import BREAK, EMOJI, NUMBER, OPERATOR, STARTS_CLAUSE
from hf_dedup.typing import IntArray

# Roles, described in text/languages/en.toml. Adding a term whose role is at most PICTOGRAPH leaves a text a duplicate.
FILLER, OPENER, CLOSER, PICTOGRAPH, LIGHT, QUESTION, PRONOUN, LINK, RELATION, CONJUNCTION = range(10)
CONTENT, NEGATION, QUANTITY, SYMBOL = range(10, 14)
AUXILIARY = 254  # resolved to CONTENT at the end of a clause, and to LINK elsewhere
PREFIX = 255  # a table entry that is only the start of longer phrases
DEFAULT_ROLES = np.full(256, CONTENT, np.uint8)  # of an unlisted token, by token kind
DEFAULT_ROLES[[NUMBER, EMOJI, OPERATOR, BREAK]] = QUANTITY, PICTOGRAPH, SYMBOL, SYMBOL
PRIME = np.uint64(0x9E3779B97F4A7C15)

type PhraseTable = tuple[NDArray[np.uint64], NDArray[np.uint8], NDArray[np.uint64]]  # by slot: key, role, term hash


@inline_kernel
def _extend_key(key: np.uint64, token_hash: np.uint64) -> np.uint64:
    return key * PRIME + token_hash


@inline_kernel
def _find_key(keys: NDArray[np.uint64], key: np.uint64) -> np.uint64:
    return find_slot(keys, keys, len(keys), key, key)


@kernel
def build_phrase_table(
    hashes: NDArray[np.uint64], offsets: IntArray, roles: NDArray[np.uint8], canonical_forms: IntArray, size: int
) -> PhraseTable:
    """Build a hash table of tokenised phrases and all their prefixes.

    Phrase i gets the term hash of phrase `canonical_forms[i]`. `size` is a power of two well above `len(hashes)`.
    """
    keys, slot_roles, terms = np.zeros(size, np.uint64), np.full(size, PREFIX, np.uint8), np.zeros(size, np.uint64)
    phrase_keys = np.zeros(len(roles), np.uint64)
    for phrase in range(len(roles)):
        for token_hash in hashes[offsets[phrase] : offsets[phrase + 1]]:
            phrase_keys[phrase] = _extend_key(phrase_keys[phrase], token_hash)
            keys[_find_key(keys, phrase_keys[phrase])] = phrase_keys[phrase]
        slot = _find_key(keys, phrase_keys[phrase])
        slot_roles[slot], terms[slot] = roles[phrase], phrase_keys[canonical_forms[phrase]]
    return keys, slot_roles, terms


@kernel
def merge_phrases(
    hashes: NDArray[np.uint64],
    kinds: NDArray[np.uint8],
    flags: NDArray[np.uint8],
    offsets: IntArray,
    table: PhraseTable,
    term_hashes: NDArray[np.uint64],
    roles: NDArray[np.uint8],
    first_tokens: IntArray,
    term_offsets: IntArray,
) -> None:
    """Fill the last four arguments by longest match. `first_tokens` gets the token count as its final entry."""
    keys, slot_roles, slot_terms = table
    term_count, slot_mask = 0, np.uint64(len(keys) - 1)
    term_offsets[0] = 0
    for text in range(len(offsets) - 1):
        token, end = offsets[text], offsets[text + 1]
        at_clause_start = True
        while token < end:
            role, term, next_token = DEFAULT_ROLES[kinds[np.uint64(token)]], hashes[np.uint64(token)], token + 1
            at_clause_start |= flags[np.uint64(token)] & STARTS_CLAUSE != 0
            # Whether a word is listed is an unpredictable branch, so the one-token case is resolved without one.
            slot = term & slot_mask
            bigram_slot = _extend_key(term, hashes[np.uint64(min(next_token, end - 1))]) & slot_mask
            listed_role, listed_term = slot_roles[slot], slot_terms[slot]
            if keys[bigram_slot if keys[slot] == term else slot] or listed_role in (OPENER, CLOSER):
                key = np.uint64(0)
                for last in range(token, end):
                    key = _extend_key(key, hashes[np.uint64(last)])
                    slot = _find_key(keys, key)
                    if not keys[slot] or (last > token and flags[last] & STARTS_CLAUSE):
                        break
                    listed_role = slot_roles[slot]
                    ends_clause = (
                        last + 1 == end or flags[last + 1] & STARTS_CLAUSE or kinds[last + 1] in (BREAK, EMOJI)
                    )
                    fits = (at_clause_start or listed_role != OPENER) and (ends_clause or listed_role != CLOSER)
                    if listed_role != PREFIX and fits:
                        role, term, next_token = listed_role, slot_terms[slot], last + 1
            else:
                role, term = (role, term) if listed_role == PREFIX else (listed_role, listed_term)
            index = np.uint64(term_count)
            term_hashes[index], roles[index], first_tokens[index] = term, role, token
            at_clause_start &= role <= PICTOGRAPH
            term_count, token = term_count + 1, next_token
        term_offsets[text + 1] = term_count

        # Resolve the auxiliaries, going backwards.
        at_clause_end = True
        for signed_index in range(term_count - 1, term_offsets[text] - 1, -1):
            index = np.uint64(signed_index)
            role = roles[index]
            roles[index] = (CONTENT if at_clause_end else LINK) if role == AUXILIARY else role
            starts_clause = flags[np.uint64(first_tokens[index])] & STARTS_CLAUSE != 0
            at_clause_end = (at_clause_end & (role <= LIGHT)) | starts_clause
    first_tokens[term_count] = len(hashes)
