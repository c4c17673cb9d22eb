"""Assign a grammatical role to each token, and load the spelling dictionary."""

import gzip
import json
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import lexicon as kernels
from hf_dedup.text.languages import list_values, list_words
from hf_dedup.text.table_cache import cache_table
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import IntArray

# The keys of [roles] in a language file. A phrase that is listed twice gets the later role.
ROLES = {
    "opener": kernels.OPENER,
    "closer": kernels.CLOSER,
    "filler": kernels.FILLER,
    "light": kernels.LIGHT,
    "auxiliary": kernels.AUXILIARY,
    "question": kernels.QUESTION,
    "pronoun": kernels.PRONOUN,
    "link": kernels.LINK,
    "relation": kernels.RELATION,
    "conjunction": kernels.CONJUNCTION,
    "negation": kernels.NEGATION,
    "number": kernels.QUANTITY,
    "content": kernels.CONTENT,
}
PHRASE_TABLE_SLOTS = 1 << 15


class Terms(NamedTuple):
    """Tokens with each listed phrase merged into one term. The terms of text i are offsets[i]:offsets[i + 1]."""

    hashes: NDArray[np.uint64]
    roles: NDArray[np.uint8]
    first_tokens: IntArray  # term t covers the tokens first_tokens[t]:first_tokens[t + 1]
    offsets: IntArray


def build_terms(tokens: Tokens) -> Terms:
    """Merge listed phrases, and give equal hashes to the listed forms of one term."""
    capacity = len(tokens.hashes)
    hashes, roles = np.empty(capacity, np.uint64), np.empty(capacity, np.uint8)
    first_tokens, offsets = np.empty(capacity + 1, np.int64), np.empty_like(tokens.offsets)
    table = _build_phrase_table()
    kernels.merge_phrases(
        tokens.hashes, tokens.kinds, tokens.flags, tokens.offsets, table, hashes, roles, first_tokens, offsets
    )
    term_count = offsets[-1]
    return Terms(hashes[:term_count], roles[:term_count], first_tokens[: term_count + 1], offsets)


@cache_table
def load_word_ranks() -> NDArray[np.uint64]:
    """Return uint64[2, n]: the sorted token hashes of all dictionary words, and the frequency rank of each."""
    words: list[str] = []
    ranks: list[int] = []
    for name in list_words("dictionary"):
        compressed = resources.files("spellchecker").joinpath(f"resources/{name}.json.gz").read_bytes()
        frequencies = json.loads(gzip.decompress(compressed))
        words += sorted(frequencies, key=frequencies.get, reverse=True)
        ranks += range(1, len(frequencies) + 1)
    tokens = tokenize_texts(words)
    hashes, first_indices = np.unique(tokens.hashes, return_index=True)
    return np.stack([hashes, np.repeat(np.array(ranks, np.uint64), np.diff(tokens.offsets))[first_indices]])


@cache
def get_inflection_suffixes() -> IntArray:
    """Return int64[n, 2]: each suffix with its bytes packed big-endian, and the final letter that it replaces, or 0."""
    rules = (rule.rpartition(">") for rule in list_words("inflection_suffixes"))
    packed = [(int.from_bytes(suffix.encode()), int.from_bytes(replaced.encode())) for replaced, _, suffix in rules]
    return np.array(packed, np.int64).reshape(-1, 2)


@cache
def _build_phrase_table() -> kernels.PhraseTable:
    phrases: list[str] = []
    roles: list[int] = []
    canonical_forms: list[int] = []
    for name, role in ROLES.items():
        for entry in (entry for entries in list_values("roles", name) for entry in entries.split(",")):
            forms = entry.split("=")
            canonical_forms += [len(phrases)] * len(forms)
            roles += [role] * len(forms)
            phrases += forms
    tokens = tokenize_texts(phrases)
    return kernels.build_phrase_table(
        tokens.hashes,
        tokens.offsets,
        np.array(roles, np.uint8),
        np.array(canonical_forms, np.int64),
        PHRASE_TABLE_SLOTS,
    )
