"""Align pairs of texts, and count their differences."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.kernels import affixes, alignment, order
from hf_dedup.kernels.tokens import CAPITAL, STARTS_SENTENCE
from hf_dedup.kernels.word_edits import Vocabulary
from hf_dedup.text.arrays import to_buffers
from hf_dedup.text.lexicon import build_terms, get_inflection_suffixes, load_word_ranks
from hf_dedup.text.tokens import Tokens
from hf_dedup.typing import IntArray

type DifferenceCounts = dict[str, IntArray]


def count_differences(a: pa.Array, tokens_a: Tokens, b: pa.Array, tokens_b: Tokens) -> DifferenceCounts:
    """Compare text i of `a` with text i of `b`.

    Returns:
        One array for each name in `alignment.COUNT_NAMES`, `order.COUNT_NAMES` and `affixes.OFFSET_NAMES`.
    """
    sides = _build_side(a, tokens_a), _build_side(b, tokens_b)
    words, ranks = load_word_ranks()
    vocabulary = Vocabulary(words, ranks, get_inflection_suffixes())
    counts = dict(zip(alignment.COUNT_NAMES, alignment.count_differences(*sides, vocabulary).T.copy(), strict=True))
    reorderings = order.count_reorderings(*sides, np.flatnonzero(counts["moved"] + counts["links"]))
    counts |= zip(order.COUNT_NAMES, reorderings.T, strict=True)
    return counts | dict(zip(affixes.OFFSET_NAMES, affixes.find_shared_bodies(*sides).T, strict=True))


def _build_side(texts: pa.Array, tokens: Tokens) -> alignment.Side:
    terms = build_terms(tokens)
    is_name = tokens.flags[terms.first_tokens[:-1]] & (CAPITAL | STARTS_SENTENCE) == CAPITAL
    token_fields = tokens.hashes, tokens.kinds, tokens.flags, tokens.starts, tokens.ends
    fields: tuple[Any, ...] = (*to_buffers(texts), *token_fields, *terms, is_name)
    return alignment.Side(*fields)
