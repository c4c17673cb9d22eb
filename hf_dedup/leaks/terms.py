"""Tokenized texts with n-gram keys and token weights, and the tables of equivalent terms."""

import string
import tomllib
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import containment as kernels
from hf_dedup.kernels.containment import TRIGRAM, UNIGRAM
from hf_dedup.kernels.tokens import BREAK, CAPITAL, CJK, EMOJI, NUMBER, OPERATOR, WORD
from hf_dedup.leaks.notation import tokenize_canonical
from hf_dedup.text.arrays import Texts, as_array
from hf_dedup.typing import BoolArray, DoubleArray, IntArray

WORD_LISTS = tomllib.loads(Path(__file__).with_name("words.toml").read_text(encoding="utf-8"))

# Token weights. The unit is one rare word.
MAX_WEIGHT, MIN_WEIGHT, DIGIT_WEIGHT, SYMBOL_WEIGHT = 1.0, 0.05, 0.3, 0.1
DEFAULT_WEIGHTS = {WORD: MAX_WEIGHT, CJK: MAX_WEIGHT, NUMBER: 0, OPERATOR: SYMBOL_WEIGHT, EMOJI: MIN_WEIGHT, BREAK: 0}


class Terms:
    """The tokens of `texts`, concatenated, with the key of every n-gram of up to three tokens."""

    def __init__(self, texts: Texts, *, with_spans: bool = True) -> None:
        self.texts = as_array(texts)
        self.tokens = tokenize_canonical(self.texts, with_spans=with_spans)
        self.offsets = self.tokens.offsets
        self.lengths: IntArray = np.diff(self.offsets)
        self.is_number: BoolArray = self.tokens.kinds == NUMBER
        self.keys: IntArray = np.empty((4, len(self.is_number)), np.int64)
        kernels.fill_term_keys(self.tokens.hashes, self.is_number, self.offsets, self.keys)

    @cached_property
    def text_ids(self) -> IntArray:
        """The index of each token's text."""
        return np.repeat(np.arange(len(self.texts)), self.lengths)

    @cached_property
    def positions(self) -> IntArray:
        """The index of each token within its text."""
        return np.arange(len(self.text_ids)) - self.offsets[self.text_ids]

    @cached_property
    def weights(self) -> DoubleArray:
        """The rarity of each token in its language. A number weighs by its digit count."""
        keys, weights = _load_word_weights()
        index = np.searchsorted(keys, self.keys[UNIGRAM]) % len(keys)
        defaults = np.array([DEFAULT_WEIGHTS[kind] for kind in sorted(DEFAULT_WEIGHTS)])[self.tokens.kinds]
        digits = np.clip(DIGIT_WEIGHT * (self.tokens.ends - self.tokens.starts), DIGIT_WEIGHT, MAX_WEIGHT)
        return np.where(keys[index] == self.keys[UNIGRAM], weights[index], np.where(self.is_number, digits, defaults))

    @cached_property
    def trigram_weights(self) -> DoubleArray:
        """The mean weight of each token and the two before it."""
        return (self.weights + np.roll(self.weights, 1) + np.roll(self.weights, 2)) / 3

    @cached_property
    def is_symbol(self) -> BoolArray:
        """Whether each token is a number, an operator or a one-letter variable."""
        return np.asarray(self.is_number | (self.tokens.kinds == OPERATOR) | self.match_words(*VARIABLES))

    @cached_property
    def weights_without_names(self) -> DoubleArray:
        """`weights`, reduced for capitalised words, since a story with other names is the same story."""
        weights: DoubleArray = self.weights * np.where(self.tokens.flags & CAPITAL, 0.25, 1)
        return weights

    def match_words(self, *words: str) -> BoolArray:
        """Return whether each token is one of `words`."""
        return np.isin(self.keys[UNIGRAM], _get_word_keys(words))

    def sum_by_text(self, values: NDArray[Any]) -> DoubleArray:
        """Sum per-token `values` for each text."""
        return np.bincount(self.text_ids, values, len(self.texts)).astype(np.float64)


VARIABLES = tuple(string.ascii_lowercase.replace("a", "").replace("i", ""))  # "a" and "I" are mostly words


class Equivalents:
    """A many-to-many mapping between term keys."""

    def __init__(self, sources: IntArray, targets: IntArray) -> None:
        order = np.argsort(sources, kind="stable")
        self.sources, self.targets = sources[order], targets[order]

    def expand_keys(self, keys: IntArray) -> tuple[IntArray, IntArray]:
        """Return every (index into `keys`, equivalent key)."""
        first, end = np.searchsorted(self.sources, keys), np.searchsorted(self.sources, keys, "right")
        return np.repeat(np.arange(len(keys)), end - first), self.targets[concatenate_ranges(first, end)]


def concatenate_ranges(starts: IntArray, ends: IntArray) -> IntArray:
    """Return the integers of every range(start, end), in order."""
    sizes = ends - starts
    values: IntArray = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
    return values


def count_occurrences(values: NDArray[Any]) -> IntArray:
    """Return, for each element of `values`, the number of elements that equal it."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]


def compute_phrase_keys(phrases: Sequence[str]) -> IntArray:
    """Return the key of the last three tokens of each phrase."""
    terms = Terms(phrases, with_spans=False)
    keys: IntArray = terms.keys[TRIGRAM, terms.offsets[1:] - 1]
    return keys


@cache
def _get_word_keys(words: tuple[str, ...]) -> IntArray:
    return compute_phrase_keys(words)


@cache
def load_number_forms() -> Equivalents:
    """Map between a number's digits, its English words and its Chinese characters."""
    forms = {digits: words.split() for digits, words in WORD_LISTS["numbers"].items()}
    compounds = [(tens + unit, tens, unit) for tens, unit in product(range(20, 100, 10), range(1, 10))]
    for value, first, second in [*compounds, *((100 * unit, unit, 100) for unit in range(2, 10))]:
        forms[str(value)] = [f"{forms[str(first)][language]} {forms[str(second)][language]}" for language in (0, 1)]
    pairs = [pair for digits, words in forms.items() for pair in permutations([digits, *words], 2)]
    return Equivalents(*map(compute_phrase_keys, zip(*pairs, strict=True)))


@cache
def load_synonyms() -> Equivalents:
    """Map between translations, between words that share a translation, and between the forms of a number."""
    pairs = [(word, translation) for word, _, *translations in _read_word_table() for translation in translations]
    english, chinese = map(compute_phrase_keys, zip(*pairs, strict=True))
    direct, numbers = Equivalents(np.r_[english, chinese], np.r_[chinese, english]), load_number_forms()
    index, synonyms = direct.expand_keys(direct.targets)
    sources, targets = np.unique(np.c_[direct.sources[index], synonyms][direct.sources[index] != synonyms], axis=0).T
    return Equivalents(np.r_[direct.sources, sources, numbers.sources], np.r_[direct.targets, targets, numbers.targets])


def _read_word_table() -> list[list[str]]:
    """Read (word, weight, translation...) from the table that benchmarks/leak_words.py builds."""
    return list(map(str.split, Path(__file__).with_name("words.tsv").read_text(encoding="utf-8").splitlines()))


@cache
def _load_word_weights() -> tuple[IntArray, DoubleArray]:
    weights = {word: float(weight) for word, weight, *_ in _read_word_table() if weight != "1"}
    weights |= dict.fromkeys(VARIABLES, SYMBOL_WEIGHT) | dict.fromkeys("ai", MIN_WEIGHT)
    keys = compute_phrase_keys(list(weights))
    order = np.argsort(keys, kind="stable")
    return keys[order], np.array(list(weights.values()))[order]
