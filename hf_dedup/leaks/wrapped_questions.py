"""Find evaluation questions that a training row contains token for token, inside a wrapper or in any turn.

Splits are meant to resemble each other, so the shorter a question is, the more clearly it must be delimited.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.leaks.questions import Questions
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.text.arrays import as_array, iter_batches
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import BoolArray, IntArray

# Lengths are in words. A question of this length matches...
MIN_LINE_WORDS = 4  # as a line of the prompt
MIN_SENTENCE_WORDS = 6  # as sentences of the prompt, if it is phrased as a request
MIN_NON_PROMPT_WORDS = 8  # likewise in a system prompt or a response
MIN_SUBSTRING_MATCH_WORDS = 12  # anywhere, unless its last sentence continues
MIN_SELF_CONTAINED_WORDS = 20  # even if it is a follow-up turn, or refers to other text
WORDS_PER_HAN_CHARACTER = 0.6
MAX_WRAPPER_LENGTH = 400  # characters; a longer shared text is a passage, unless most evaluation rows have it
ANCHOR_TOKENS = 4
HASH_BASE = np.uint64(0x9E3779B97F4A7C15)

HAN = re.compile("[\u3400-\u9fff]")
SENTENCE_SPLIT = re.compile(r"(?<=[.?!:]\s)|(?<=[。？！：\n])")
SENTENCE_BREAK = re.compile(r"[\n.?!:。？！：\"“”「」]")
CHOICE_LINE = re.compile(r"\n[A-Z]\. ")
REQUEST = re.compile(
    r"(?i)[?？]|(^|[.\n] *)(wh(at|y|o|ich|en|ere)|how|write|find|solve|compute|calculate|determine|evaluate|prove|name"
    r"|list|give|explain|describe|create|tell|suggest|implement)\b|[请求写]|计算|证明|解释|列[出举]|什么|多少|如何|怎[么样]"
)
FINAL_REQUEST = re.compile(
    r"(?i)(^|, )(write|find|solve|compute|calculate|determine|evaluate|prove|name|how m(any|uch))\b"
    r"|(^|，)(请|求|计算|证明)|[^\"”.]\s?[?？]$"
)
REFERS_TO_OTHER_TEXT = re.compile(
    r"(?i)^[^\n:：]*(\b(following|below|above|given)\b|以下|下[面列]|给定)[^\n:：]*$|[:：]\s*$"
)
INSTRUCTION = re.compile(
    r"(?i)\b(answer|question|problem|step by step|reason(ing)?|respond|response|solution|result|boxed)s?\b|^\s*[QA]:"
    r"|回答|解答|答案|问题|题目|逐步|一步|推理|^\s*[问答][:：]"
)


class QuestionMatch(NamedTuple):
    row: int  # the training row
    question_index: int  # into `Questions`
    text: str  # the matching text as the training row has it


class _Query(NamedTuple):
    """A text to search for, derived from an evaluation question."""

    text: str
    question_index: int
    required_texts: tuple[str, ...]  # the passage, choices and other fields, which the row must also contain
    is_whole_prompt: bool


def find_wrapped_questions(questions: Questions, sides: pa.Table, is_eval: BoolArray) -> list[QuestionMatch]:
    """Return the longest evaluation question that each training row contains.

    The result for a row depends on that row and the evaluation rows only.
    """
    queries = _build_queries(questions, is_eval)
    if not queries:
        return []
    searcher = _SequenceSearcher([query.text for query in queries])
    stock_phrases = _find_common_phrases(searcher, queries)
    media = questions.sides["media"]
    matches: dict[int, QuestionMatch] = {}
    first_row = 0
    for batch in iter_batches(sides):
        for side in ("prompt", "context", "response", "rejected"):
            for index, query_indices, before, text, after in searcher.search(as_array(batch[side])):
                row = first_row + index
                if is_eval[row] or (row in matches and len(matches[row].text) >= len(text)):
                    continue
                is_whole_turn = side == "prompt" and not (before.token or after.token)
                for query in (queries[query_index] for query_index in query_indices):
                    if is_whole_turn and (query.is_whole_prompt or not questions.has_turns[row]):
                        continue  # the pair scorer decides, because it also reads case and punctuation
                    if (
                        (
                            is_whole_turn
                            or (query.text not in stock_phrases and _is_delimited(query, side, before, after))
                        )
                        and batch["media"][index].as_py() == media[query.question_index].as_py()
                        and _contains_texts(batch.slice(index, 1), query.required_texts)
                    ):
                        matches[row] = QuestionMatch(row, query.question_index, text)
                        break
        first_row += len(batch)
    return sorted(matches.values())


def _build_queries(questions: Questions, is_eval: BoolArray) -> list[_Query]:
    indices = np.flatnonzero(is_eval[questions.rows] & ~questions.is_uncertain)
    selected = questions.sides.take(indices)
    queries = []
    for index, prompt, context in zip(
        indices.tolist(), *selected.select(["prompt", "context"]).to_pydict().values(), strict=True
    ):
        passages = tuple(re.sub(r"^\w+: ", "", text) for text in context.split(TURN_SEPARATOR) if text)
        first, *later_turns = turns = prompt.split(TURN_SEPARATOR)
        if later_turns and not questions.has_turns[questions.rows[index]]:
            longest = max(turns, key=len)
            queries.append(_Query(longest, index, (*passages, *(turn for turn in turns if turn != longest)), False))
            continue
        if not later_turns or _count_words(first) >= MIN_SENTENCE_WORDS:
            queries.append(_Query(first, index, passages, not later_turns))
        for turn in later_turns:
            if _count_words(turn) >= MIN_SELF_CONTAINED_WORDS and turn[0] not in "[{":  # JSON is a tool's result
                queries.append(_Query(turn, index, passages, False))
        stem, *choices = CHOICE_LINE.split(first)
        if len(choices) > 1:  # the choices may be in another order or format
            queries.append(_Query(stem, index, (*passages, *choices), False))
    queries += _unwrap_queries([query for query in queries if query.is_whole_prompt])
    return [query for query in queries if _count_words(query.text) >= MIN_LINE_WORDS]


def _unwrap_queries(queries: list[_Query]) -> Iterator[_Query]:
    """Yield the evaluation questions without the instructions that precede or follow them."""
    sentences_by_text = {query.text: SENTENCE_SPLIT.split(query.text) for query in queries}
    counts = Counter(
        sentence for sentences in sentences_by_text.values() for sentence in set(map(str.strip, sentences))
    )
    text_count = len(sentences_by_text)

    def is_wrapper_sentence(sentence: str) -> bool:
        is_instruction = bool(INSTRUCTION.search(sentence)) and not re.search(r"[\d?？\"“]", sentence)
        return is_instruction or not sentence.strip() or counts[sentence.strip()] >= max(2, text_count / 10)

    def count_wrapper_sentences(sentences: Sequence[str]) -> int:
        wrapper = list(takewhile(is_wrapper_sentence, sentences))
        is_common = all(counts[sentence.strip()] >= max(10, text_count / 2) for sentence in wrapper if sentence.strip())
        is_short = sum(map(len, wrapper)) <= MAX_WRAPPER_LENGTH
        return len(wrapper) if (is_short or is_common) and any(map(INSTRUCTION.search, wrapper)) else 0

    for query in queries:
        sentences = sentences_by_text[query.text]
        start, end = count_wrapper_sentences(sentences), len(sentences) - count_wrapper_sentences(sentences[::-1])
        text = "".join(sentences[start:end]).strip()
        # If the rest does not end with a request, it is the input of a task that the wrapper states.
        sentences = SENTENCE_SPLIT.split(CHOICE_LINE.split(text)[0].strip())
        is_question = FINAL_REQUEST.search(next(filter(None, reversed(sentences)), ""))
        if text != query.text.strip() and is_question and _count_words(text) >= MIN_SENTENCE_WORDS:
            yield query._replace(text=text, is_whole_prompt=False)


def _find_common_phrases(searcher: "_SequenceSearcher", queries: list[_Query]) -> set[str]:
    """Return the short questions that at least two other evaluation questions contain."""
    texts = pa.array(sorted({query.text for query in queries if query.is_whole_prompt}), pa.large_string())
    containing_texts = defaultdict(set)
    for index, query_indices, before, _, after in searcher.search(texts):
        for query_index in query_indices if before.token or after.token else ():
            containing_texts[queries[query_index].text].add(index)
    return {
        text
        for text, found in containing_texts.items()
        if len(found) > 1 and _count_words(text) < MIN_SUBSTRING_MATCH_WORDS
    }


def _is_delimited(query: _Query, side: str, before: "_MatchBoundary", after: "_MatchBoundary") -> bool:
    """Return whether a match is the question itself, and not part of a different one."""
    word_count, is_request = _count_words(query.text), bool(REQUEST.search(query.text))
    if word_count < MIN_SELF_CONTAINED_WORDS and not query.required_texts and REFERS_TO_OTHER_TEXT.search(query.text):
        return False
    starts_sentence, ends_sentence = (not gap.token or bool(SENTENCE_BREAK.search(gap.text)) for gap in (before, after))
    if word_count >= MIN_SUBSTRING_MATCH_WORDS:
        return ends_sentence or after.token[0].isupper() or after.token[0] == "<"
    if is_request and word_count >= (MIN_SENTENCE_WORDS if side == "prompt" else MIN_NON_PROMPT_WORDS):
        return starts_sentence and ends_sentence
    starts_line = not before.token or re.search("[\n:：]", before.text)
    return side == "prompt" and bool(starts_line and (not after.token or "\n" in after.text))


def _contains_texts(row: pa.Table, texts: Sequence[str]) -> bool:
    if not texts:
        return True
    row_text = " ".join(" ".join(row[side][0].as_py() for side in ("context", "prompt")).split())
    return all(" ".join(text.split()) in row_text for text in texts)


def _count_words(text: str) -> float:
    without_han, han_count = HAN.subn(" ", text)
    return len(re.findall(r"\w+", without_han)) + WORDS_PER_HAN_CHARACTER * han_count


class _MatchBoundary(NamedTuple):
    """The separator and token adjacent to a match."""

    text: str  # the spaces and punctuation up to the neighbouring token
    token: str  # that token; empty at the start or end of a turn

    @classmethod
    def from_texts(cls, text: str, token: str) -> "_MatchBoundary":
        return cls(text, "" if token == TURN_SEPARATOR else token)


class _SequenceSearcher:
    """Finds many token sequences in texts, in time linear in the texts.

    Each sequence is located by its rarest n-gram and verified with a rolling hash.
    """

    def __init__(self, texts: list[str]) -> None:
        tokens = tokenize_texts(texts)
        hashes, lengths = _RollingHashes(tokens), np.diff(tokens.offsets)
        ngrams = hashes.hash_ngrams()
        _, ngram_ids, counts = np.unique(ngrams, return_inverse=True, return_counts=True)
        frequencies = counts[ngram_ids]
        self._queries_by_hash: dict[int, list[int]] = defaultdict(list)
        anchors = set()
        for index, key in enumerate(hashes.hash_spans(tokens.offsets[:-1], lengths).tolist()):
            if (length := int(lengths[index])) >= ANCHOR_TOKENS:
                start = tokens.offsets[index]
                offset = int(frequencies[start : start + length - ANCHOR_TOKENS + 1].argmin())
                anchors.add((int(ngrams[start + offset]), offset, length))
                self._queries_by_hash[key].append(index)
        table = np.array(sorted(anchors), np.uint64).reshape(-1, 3)
        self._anchors, self._offsets, self._lengths = table[:, 0].copy(), *table[:, 1:].T.astype(np.int64)
        self._keys = np.fromiter(self._queries_by_hash, np.uint64)
        self._has_anchor = np.zeros(1 << 22, bool)  # by the top bits, to skip most binary searches
        self._has_anchor[self._anchors >> 42] = True

    def search(self, texts: pa.Array) -> Iterator[tuple[int, list[int], _MatchBoundary, str, _MatchBoundary]]:
        """Yield (text index, sequence indices, gap before, matching text, gap after) for every occurrence."""
        tokens = tokenize_texts(texts)
        hashes = _RollingHashes(tokens)
        ngrams = hashes.hash_ngrams()
        positions = np.flatnonzero(self._has_anchor[ngrams >> 42])
        first, last = (np.searchsorted(self._anchors, ngrams[positions], side) for side in ("left", "right"))
        counts = last - first
        entries = np.repeat(last - np.cumsum(counts), counts) + np.arange(counts.sum())
        positions = np.repeat(positions, counts)
        indices = np.searchsorted(tokens.offsets, positions, "right") - 1
        starts, lengths = positions - self._offsets[entries], self._lengths[entries]
        is_in_bounds = (starts >= tokens.offsets[indices]) & (starts + lengths <= tokens.offsets[indices + 1])
        indices, starts, lengths = indices[is_in_bounds], starts[is_in_bounds], lengths[is_in_bounds]
        keys = hashes.hash_spans(starts, lengths)
        for match in np.flatnonzero(np.isin(keys, self._keys)):
            index, start, end = int(indices[match]), starts[match], starts[match] + lengths[match]
            data = memoryview(texts[index].as_buffer())
            previous = (tokens.starts[start - 1], tokens.ends[start - 1]) if start > tokens.offsets[index] else (0, 0)
            following = (tokens.starts[end], tokens.ends[end]) if end < tokens.offsets[index + 1] else (len(data),) * 2
            bounds = [*previous, tokens.starts[start], tokens.ends[end - 1], *following]
            pieces = [bytes(data[left:right]).decode(errors="replace") for left, right in pairwise(bounds)]
            before, after = (
                _MatchBoundary.from_texts(pieces[1], pieces[0]),
                _MatchBoundary.from_texts(pieces[3], pieces[4]),
            )
            yield index, self._queries_by_hash[int(keys[match])], before, pieces[2], after


class _RollingHashes:
    """Polynomial hashes, modulo 2**64, of any span of a token array."""

    def __init__(self, tokens: Tokens) -> None:
        count = len(tokens.hashes) + 1
        self._inverse_powers = np.cumprod(np.full(count, pow(int(HASH_BASE), -1, 1 << 64), np.uint64))
        self._sums = np.zeros(count, np.uint64)
        np.cumsum(tokens.hashes * np.cumprod(np.full(count - 1, HASH_BASE)), out=self._sums[1:])

    def hash_spans(self, starts: IntArray, lengths: IntArray) -> NDArray[np.uint64]:
        hashes: NDArray[np.uint64] = (self._sums[starts + lengths] - self._sums[starts]) * self._inverse_powers[starts]
        return hashes

    def hash_ngrams(self) -> NDArray[np.uint64]:
        """Hash the `ANCHOR_TOKENS` tokens that start at each position."""
        return (self._sums[ANCHOR_TOKENS:] - self._sums[:-ANCHOR_TOKENS]) * self._inverse_powers[:-ANCHOR_TOKENS]
