"""Split two texts into segments that show where they agree and where they differ."""

from difflib import SequenceMatcher
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np

from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.settings import Settings
from hf_dedup.text.printable import escape_control_characters
from hf_dedup.text.tokens import normalise_texts, tokenize_texts

# "form" is case, width, script, spacing or punctuation. "outside" was not compared, and "skipped" is not displayed.
type SegmentKind = Literal["same", "form", "differs", "outside", "skipped"]

ALIGNMENT_FACTOR = 3  # aligned characters per displayed character, because equal segments are collapsed afterwards
CONTEXT_CHARACTERS = 40  # of the common prefix and suffix that are aligned too, so that no differing word is split
MAX_NGRAM_CHARACTERS = 50_000  # of each text that are searched for shared n-grams


class Segment(NamedTuple):
    text: str
    kind: SegmentKind


class Word(NamedTuple):
    """A token's hash, its original spelling, and the text between it and the next token."""

    key: int
    text: str
    gap: str


def diff_texts(a: str, b: str, length: int) -> tuple[list[Segment], list[Segment]]:
    """Align two texts on the tokens that the layers compare.

    Args:
        a: The first text.
        b: The second text.
        length: The number of characters that will be displayed. It bounds the alignment's cost on long texts.

    Returns:
        The segments of each text. Joined, they give that text.

    Example:
        >>> [text for text, kind in diff_texts("Add 2 and 3", "Add 2 and 4", 80)[1] if kind == "differs"]
        ['4']
    """
    if a == b:
        return [Segment(a, "same")], [Segment(b, "same")]
    prefix = _count_common_prefix(a, b)
    suffix = _count_common_prefix(a[prefix:][::-1], b[prefix:][::-1])
    prefix, suffix = max(prefix - CONTEXT_CHARACTERS, 0), max(suffix - CONTEXT_CHARACTERS, 0)
    ends = [min(len(text) - suffix, prefix + ALIGNMENT_FACTOR * length) for text in (a, b)]
    middles = _align_words(*_split_words([a[prefix : ends[0]], b[prefix : ends[1]]]))
    left, right = (
        [
            Segment(text[:prefix], "same"),
            *middle,
            Segment(text[end : len(text) - suffix], "skipped"),
            Segment(text[len(text) - suffix :], "same"),
        ]
        for text, middle, end in zip((a, b), middles, ends, strict=True)
    )
    return left, right


def truncate_segments(segments: list[Segment], length: int) -> list[Segment]:
    """Escape `segments` for display, and shorten them to about `length` characters, equal segments first."""
    segments = _merge_adjacent(segments)
    if sum(len(segment.text) for segment in segments) > length and len(segments) > 1:
        segments = [part for segment in segments for part in _collapse_middle(segment, length // 8)]
    truncated, remaining = [], length
    for text, kind in segments:
        displayed = "" if kind == "skipped" else text[: max(remaining, 0)]
        truncated += [Segment(displayed, kind), Segment(text[len(displayed) :], "skipped")]
        remaining -= len(displayed)
    return [
        Segment(f"… {len(text):,} more …" if kind == "skipped" else _escape_text(text), kind)
        for text, kind in _merge_adjacent(truncated)
    ]


def list_shared_ngrams(texts: tuple[str, str], settings: Settings) -> list[str]:
    """Return the n-grams that both texts contain, in the first text's spelling and order."""
    prefixes, n = [text[:MAX_NGRAM_CHARACTERS] for text in texts], settings.ngram
    units_by_text: list[list[tuple[object, str]]]  # each unit's key and display text
    if settings.unit == "word":
        from hf_dedup.text.words import get_segmenter

        segmented = map(get_segmenter(settings), normalise_texts(prefixes).to_pylist())
        units_by_text = [[(word, f"{word} ") for word in words if any(map(str.isalnum, word))] for words in segmented]
    else:
        tokenized = _split_words(prefixes, by_character=settings.unit == "char")
        units_by_text = [[(word.key, word.text + " " * bool(word.gap)) for word in words[1:]] for words in tokenized]
    ngrams_a, ngrams_b = (
        {tuple(key for key, _ in units[i : i + n]): units[i : i + n] for i in range(len(units) - n + 1)}
        for units in units_by_text
    )
    return ["".join(text for _, text in ngram).strip() for keys, ngram in ngrams_a.items() if keys in ngrams_b]


def _split_words(texts: list[str], *, by_character: bool = False) -> list[list[Word]]:
    """Return each text's words, preceded by an empty word whose gap is the text before the first token."""
    tokens, words_by_text = tokenize_texts(texts, by_character=by_character), []
    for text, (first, last) in zip(texts, pairwise(tokens.offsets), strict=True):
        data = text.encode()
        # One character may fold to several tokens, which then share its bytes.
        bounds = np.maximum.accumulate(np.c_[tokens.starts[first:last], tokens.ends[first:last]].ravel())
        parts = [data[start:end].decode() for start, end in pairwise([0, 0, *bounds.tolist(), len(data)])]
        words_by_text.append(list(map(Word, [0, *tokens.hashes[first:last].tolist()], parts[::2], parts[1::2])))
    return words_by_text


def _align_words(a: list[Word], b: list[Word]) -> tuple[list[Segment], list[Segment]]:
    left: list[Segment] = []
    right: list[Segment] = []
    matcher = SequenceMatcher(None, [word.key for word in a], [word.key for word in b])
    for opcode, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        run_a, run_b = a[a_start:a_end], b[b_start:b_end]
        for segments, words, other_words in ((left, run_a, run_b), (right, run_b, run_a)):
            if opcode != "equal":
                *parts, last_gap = [part for word in words for part in (word.text, word.gap)] or [""]
                segments += [Segment("".join(parts), "differs"), Segment(last_gap, "same")]
                continue
            ends_both_texts = (a_end, b_end) == (len(a), len(b))
            for position, (word, other) in enumerate(zip(words, other_words, strict=True), 1):
                precedes_change = position == len(words) and not ends_both_texts
                segments.append(Segment(word.text, "same" if word.text == other.text else "form"))
                segments.append(Segment(word.gap, "same" if word.gap == other.gap or precedes_change else "form"))
    return left, right


def _count_common_prefix(a: str, b: str) -> int:
    size = min(len(a), len(b))
    first, second = (np.frombuffer(text[:size].encode("utf-32-le"), np.uint32) for text in (a, b))
    return int(np.argmax(np.append(first != second, True)))


def _merge_adjacent(segments: list[Segment]) -> list[Segment]:
    runs = groupby((segment for segment in segments if segment.text), attrgetter("kind"))
    return [Segment("".join(segment.text for segment in run), kind) for kind, run in runs]


def _collapse_middle(segment: Segment, context: int) -> list[Segment]:
    text, kind = segment
    if kind not in ("same", "outside") or len(text) < 3 * context:
        return [segment]
    return [Segment(text[:context], kind), Segment(text[context:-context], "skipped"), Segment(text[-context:], kind)]


def _escape_text(text: str) -> str:
    return escape_control_characters(text.replace(TURN_SEPARATOR, "\n¶ ").replace("\r\n", "\n"))
