"""Segment text into words: rjieba for Chinese and a regular expression for the rest, or a user's tokenizer."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any

import regex

from hf_dedup.errors import DedupError
from hf_dedup.runtime.plugins import hash_state, import_object
from hf_dedup.settings import Settings
from hf_dedup.text.languages import list_words
from hf_dedup.text.tokens import normalise_texts

Segmenter = Callable[[str], list[str]]

HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"

_HAS_HAN = re.compile(f"[{HAN}]")
_WORD = rf"[\w--[{HAN}]]"
_PIECE = regex.compile(rf"{_WORD}+(?:(?:'|(?<=\d)\.(?=\d)){_WORD}+)*|\S", regex.V1)
# jieba spells out words of other alphabets letter by letter, so they are set apart before it sees the text.
_FOREIGN = regex.compile(rf"[[^\0-\x7f{HAN}]&&[\p{{L}}\p{{M}}]]", regex.V1)
_FOREIGN_WORD = regex.compile(rf"(?<!{_WORD})(?={_WORD}*?{_FOREIGN.pattern})({_WORD}+)", regex.V1)
_DICTIONARY_LINE = re.compile(r"(.+?)(?:\s+(\d{1,15}))?(?:\s+[a-z]+)?")


def get_segmenter(settings: Settings) -> Segmenter:
    """Return a function from a text to its words and punctuation marks, in order, without spaces.

    Dictionaries are loaded on the first Chinese text, once for each process, into a private instance.
    """
    segment = _wrap_user_tokenizer(settings) or _create_builtin_segmenter(settings)
    if not (protected_words := {form for word in settings.words for form in _get_word_forms(word.strip()) if form}):
        return segment
    choices = "|".join(
        _build_word_pattern(word) for word in sorted(protected_words, key=lambda word: (-len(word), word))
    )
    split = re.compile(f"({choices})").split
    return lambda text: _segment_between_matches(split(text), segment)


def splits_only_chinese(settings: Settings) -> bool:
    """Return whether non-Chinese words end at spaces and punctuation, so that they need no segmenter."""
    return settings.tokenizer in (None, "jieba") and not settings.words


def get_segmenter_identity(settings: Settings) -> str:
    """Return a hash, for cache keys, that changes whenever the segmentation of any text might."""
    tokenizer = _resolve_tokenizer(settings.tokenizer)
    packages = ("jieba" if tokenizer == "jieba" else "rjieba", "pystemmer")
    state = (
        [metadata.version(package) for package in packages],
        tokenizer if tokenizer in (None, "jieba") else _get_tokenizer_state(tokenizer),
        _read_dictionaries(settings),
        settings.words,
        settings.search_mode,
        settings.stop_words,
        list_words("stop_words"),
    )
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:32]


def _create_builtin_segmenter(settings: Settings) -> Segmenter:
    dictionaries = _read_dictionaries(settings)
    method = "cut_for_search" if settings.search_mode else "cut"

    def segment_chinese(text: str) -> list[str]:
        words = getattr(_load_jieba(settings.tokenizer == "jieba", dictionaries), method)(text)
        return " ".join(words).split()

    def segment(text: str) -> list[str]:
        if not _HAS_HAN.search(text):
            return list(_PIECE.findall(text))
        return (
            _segment_between_matches(_FOREIGN_WORD.split(text), segment_chinese)
            if _FOREIGN.search(text)
            else segment_chinese(text)
        )

    return segment


@lru_cache(maxsize=4)
def _load_jieba(pure_python: bool, dictionaries: tuple[str, ...]) -> Any:
    if pure_python:
        import jieba

        engine = jieba.Tokenizer()
        # Its own `initialize` logs to stderr and trusts a file in the shared temporary directory.
        engine.FREQ, engine.total = engine.gen_pfdict(engine.get_dict_file())
        engine.initialized = True
    else:
        import rjieba

        if not dictionaries:
            return rjieba
        engine = rjieba.Jieba()
    for line in "\n".join(dictionaries).split("\n"):
        if entry := _DICTIONARY_LINE.fullmatch(line.strip()):
            for form in _get_word_forms(entry[1]):
                # A frequency of 0 would change a table that all jieba instances share.
                engine.add_word(form, entry[2] and max(int(entry[2]), 1), None)
    return engine


def _wrap_user_tokenizer(settings: Settings) -> Segmenter | None:
    tokenizer = _resolve_tokenizer(settings.tokenizer)
    if tokenizer in (None, "jieba"):
        return None
    if settings.dictionaries:
        raise DedupError("dictionaries apply to the built-in segmenters; load them into your own tokenizer instead")
    if settings.search_mode and not hasattr(tokenizer, "cut_for_search"):
        raise DedupError("search_mode needs jieba; leave it off with your own tokenizer")
    segment = tokenizer.cut_for_search if settings.search_mode else getattr(tokenizer, "cut", tokenizer)
    if not callable(segment):
        raise DedupError(f"tokenizer must be jieba, MODULE:FUNCTION or a callable, not {settings.tokenizer!r}")

    def segment_and_validate(text: str) -> list[str]:
        result = segment(text)
        words = list(result) if isinstance(result, Iterable) and not isinstance(result, str) else [None]
        if not all(isinstance(word, str) for word in words):
            raise DedupError(f"the tokenizer must return a list of strings; it returned {result!r:.80}")
        return [word for word in words if word and not word.isspace()]

    return segment_and_validate


def _resolve_tokenizer(tokenizer: Any) -> Any:
    if not isinstance(tokenizer, str) or tokenizer == "jieba":
        return tokenizer
    if tokenizer == "rjieba":
        return None
    return import_object(tokenizer, "tokenizer", "give jieba or MODULE:FUNCTION")


def _get_tokenizer_state(tokenizer: Any) -> object:
    owner = getattr(tokenizer, "__self__", tokenizer)
    if hasattr(owner, "FREQ"):  # a jieba.Tokenizer, or a method of one
        owner.check_initialized()
        return getattr(tokenizer, "__name__", ""), owner.FREQ
    # The hash knows an importable function only by its name, so the text of its module counts too.
    source = ""
    with suppress(OSError, TypeError):
        function = getattr(tokenizer, "func", tokenizer)  # inside a functools.partial
        source = inspect.getsource(inspect.getmodule(function) or function)
    return source, hash_state(tokenizer)


def _read_dictionaries(settings: Settings) -> tuple[str, ...]:
    texts = []
    for name in settings.dictionaries:
        try:
            texts.append(Path(name).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise DedupError(f"cannot read the dictionary {name} as UTF-8 text: {error}") from None
    return tuple(texts)


def _get_word_forms(word: str) -> list[str]:
    """Return `word` and, if it differs, its folded form."""
    return list(dict.fromkeys([word, normalise_texts([word])[0].as_py()]))


def _build_word_pattern(word: str) -> str:
    """Return a pattern for `word` that does not match inside a longer Latin word."""
    before, after = (end.isascii() and end.isalnum() for end in (word[0], word[-1]))
    return "(?<![a-zA-Z0-9])" * before + re.escape(word) + "(?![a-zA-Z0-9])" * after


def _segment_between_matches(pieces: list[str], segment: Segmenter) -> list[str]:
    """Segment the even `pieces` of a regular expression split, and keep the odd ones, its matches."""
    return [word for index, piece in enumerate(pieces) if piece for word in ([piece] if index % 2 else segment(piece))]
