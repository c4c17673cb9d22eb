"""Choose the default model by the language of a corpus."""

import functools
import heapq
import re
from collections.abc import Iterable
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from hf_dedup.encoders.catalogue import ENGLISH, MULTILINGUAL
from hf_dedup.text.languages import list_words

SAMPLE_SIZE = 4000  # enough texts to distinguish a share of 1% from 2%
PREFIX_LENGTH = 600  # characters
MAX_FOREIGN_TEXT_SHARE = 0.01
MIN_ENGLISH_WORD_SHARE = 0.12  # English prose has about 0.3; this catches the languages that have no word list
MIN_FOREIGN_WORD_SHARE = 0.1  # of a text's words, for it to count as foreign

# An ideograph or kana is a word. A lone letter of another script is not: it is likely a symbol, such as π.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]{2,}|\bi\b|[\u0900-\u0dff]")


class WordCounts(NamedTuple):
    words: int
    english: int
    foreign: int


def choose_model(texts: Iterable[str]) -> str:
    """Choose a default model for `texts`, in any order.

    Returns:
        `ENGLISH` if at most 1% of `texts` are in another language, else `MULTILINGUAL`.

    >>> choose_model(["What is the capital of Peru?"]) == ENGLISH
    True
    """
    prefixes = (text[:PREFIX_LENGTH] for text in texts)
    sample = set(
        heapq.nsmallest(SAMPLE_SIZE, prefixes, key=lambda prefix: xxh3_64_intdigest(prefix.encode(errors="replace")))
    )
    counts = [_count_words(prefix) for prefix in sample]
    foreign = sum(count.foreign > max(count.english, MIN_FOREIGN_WORD_SHARE * count.words) for count in counts)
    has_english_words = sum(count.english for count in counts) > MIN_ENGLISH_WORD_SHARE * sum(
        count.words for count in counts
    )
    return ENGLISH if has_english_words and foreign <= MAX_FOREIGN_TEXT_SHARE * len(counts) else MULTILINGUAL


def _count_words(text: str) -> WordCounts:
    english, other = _load_function_words()
    words = WORD.findall(text.lower())
    foreign = sum(word in other or not word.isascii() for word in words)
    return WordCounts(len(words), sum(map(english.__contains__, words)), foreign)


@functools.cache
def _load_function_words() -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(list_words("function_words")), frozenset(list_words("foreign_function_words"))
