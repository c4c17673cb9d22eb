"""N-grams of tokens, characters or segmented words, and their Jaccard similarity."""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import ngrams as kernels
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import Texts
from hf_dedup.text.tokens import Tokens, normalise_texts, tokenize_texts

Ngrams = tuple[NDArray[np.uint32], NDArray[np.int64]]  # values, and n + 1 offsets into them


def hash_ngrams(hashes: NDArray[np.uint64], offsets: NDArray[np.int64], n: int) -> Ngrams:
    """Hash each text's n-grams in order. Texts are padded at both ends, so a single token also has n-grams."""
    lengths = np.diff(offsets)
    gram_offsets = np.concatenate([[0], np.cumsum(lengths + (n - 1) * (lengths > 0))]).astype(np.int64)
    grams = np.empty(gram_offsets[-1], np.uint32)
    kernels.hash_ngrams(hashes, offsets, n, grams, gram_offsets)
    return grams, gram_offsets


def extract_ngrams(texts: Texts, settings: Settings, tokens: Tokens | None = None) -> Ngrams:
    """Return the n-grams for `settings.unit` and `settings.ngram`. Pass `tokens` to avoid tokenising again."""
    if settings.unit == "word":
        return hash_ngrams(*_hash_words(texts, settings), settings.ngram)
    if tokens is None or settings.unit == "char":
        tokens = tokenize_texts(texts, by_character=settings.unit == "char")
    return hash_ngrams(tokens.hashes, tokens.offsets, settings.ngram)


def count_overlaps(a: Ngrams, b: Ngrams, pairs: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Return int64[n, 3]: the distinct n-grams in both texts of each pair, in the first and in the second.

    pairs[2, n] indexes the texts of `a` and of `b`. By default, text i of `a` is paired with text i of `b`.
    """
    return kernels.count_overlaps(*a, *b, np.tile(np.arange(len(a[1]) - 1), (2, 1)) if pairs is None else pairs)


def compute_jaccard(counts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the Jaccard similarity for `counts` from `count_overlaps`. Two empty texts score 1."""
    shared, union = counts[:, 0], counts[:, 1] + counts[:, 2] - counts[:, 0]
    return np.where(union > 0, shared / np.maximum(union, 1), 1).astype(np.float32)


def _hash_words(texts: Texts, settings: Settings) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    from hf_dedup.text.words import get_segmenter

    words = list(map(get_segmenter(settings), normalise_texts(texts).to_pylist()))
    all_words = list(chain.from_iterable(words))
    tokens = tokenize_texts(all_words)
    hashes = kernels.hash_sequences(tokens.hashes, tokens.offsets, np.ones(len(tokens.hashes), bool))[:, 0]
    is_word = np.array([any(map(str.isalnum, word)) for word in all_words], bool)
    word_counts = np.concatenate([[0], np.cumsum(is_word)]).astype(np.int64)
    return hashes[is_word], word_counts[np.cumsum([0, *map(len, words)])]
