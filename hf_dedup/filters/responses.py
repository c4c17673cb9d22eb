"""Detect defects of generated responses: truncation, repetition loops, echoed prompts and stock refusals.

These checks run by default. One kernel pass over the responses selects a few candidates, and only those are matched
against the patterns in each language's `[defects]` table.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.kernels.loops import find_dominant_loops
from hf_dedup.kernels.responses import match_prompt_edges, scan_last_turns
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.tables import FINDINGS, build_findings
from hf_dedup.text.arrays import as_array, get_byte_lengths, get_row_bytes, slice_bytes, split_by_size, to_buffers
from hf_dedup.text.batch import has_text
from hf_dedup.text.languages import list_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MIN_TEXT_BYTES = 16  # a shorter response is not judged: a greeting is often answered with the same greeting
MIN_REPEATED_LINES = 5
MIN_SHORT_LOOP_BYTES, SHORT_PERIOD_BYTES = 100, 8  # laughter and "la la la" are short loops with a short period
MIN_LONG_RESPONSE_BYTES = 600  # a token limit is rarely lower, and people often omit a short answer's final period
MAX_REFUSAL_BYTES = 600  # a longer response usually answers after its disclaimer
BATCH_BYTES = 8 << 20

# The patterns avoid Unicode classes such as \pL, which take milliseconds to compile for every batch.
NEGATIVE_LABEL = r"(?i)(^|: )false$"  # a KTO row that is meant to show a bad response
PROSE_LINE = r"^[^\s=<>{}|;][^=<>{}|;]*$|[.!?。！？] ?[^=<>{}|;]*$"
MIN_SENTENCE = r"[A-Za-z]\S* +\S+ +\S+ +\S|[一-龥].{5}"
LIST_ITEM = r"^\s*([-*•#]|\d+[.)、]|\w[.)] )"
CODE_OR_DIALOGUE_LINE = r"^\s|^[A-Z][a-z]+: "
UNFINISHED_CLAUSE = r"([A-Za-z]+ ){7}[a-z]+,|[一-龥]{4}[，、][一-龥]+[，、]|[A-Za-z]{3} \S+ \S+ [=+×(]"
UNFINISHED_SENTENCE = r"[a-z]{3}[.!?] [A-Z][\w'’,-]*( [\w'’,-]+)* [a-z]+,?|[一-龥][。！？] ?[一-龥，、]{2,}"
UNFINISHED_PARAGRAPH = r"[.!?。！？]\s*\n([A-Z][\w'’,-]*( [\w'’,-]+){7,} [a-z]+,?|[一-龥，、]{15,})"
EMPTY_LAST_ITEM = r"(?m)^\d+\. .*[A-Za-z一-龥].*\n+\d+\.\z"
OPEN_CODE_BLOCK = r"```[\w+#-]*[ \t\r]*\n([^`]|`[^`]|``[^`])*$"
CODE = r"[<>{}=;|\[\]\\\"]|\w\(|\b(None|null|true|false|True|False)\b"
IS_FINAL_BYTE = np.isin(np.arange(256), list(b"!?\"')]}>`*;%$"))  # a response that ends with one of these is complete


@dataclass(frozen=True)
class _Turns:
    """The last turn of each text. Offsets are in bytes from the start of the text."""

    texts: pa.Array
    starts: IntArray
    ends: IntArray
    last_line_starts: IntArray
    fence_counts: IntArray
    repeated_line_counts: IntArray

    @property
    def lengths(self) -> IntArray:
        return self.ends - self.starts

    def get_texts(self, rows: RowIndices) -> pa.Array:
        return slice_bytes(self.texts.take(rows), self.starts[rows], self.ends[rows])

    def get_last_lines(self, rows: RowIndices) -> pa.Array:
        return slice_bytes(self.texts.take(rows), self.last_line_starts[rows], self.ends[rows])


def find_response_defects(sides: pa.Table, *, refusals: bool = False) -> pa.Table:
    """Return a `defect` finding for each row of `sides` whose last response is truncated, loops or echoes its prompt.

    With `refusals`, stock refusals are defects too. A row's result does not depend on the other rows.
    """
    if not has_text(sides["response"]):
        return FINDINGS.empty_table()

    def check_batch(span: slice) -> pa.Table:
        prompts, contexts, labels = (as_array(sides[side][span]) for side in ("prompt", "context", "label"))
        responses = _scan_turns(as_array(sides["response"][span]))
        rows_by_detail = {
            "the response repeats itself in a loop": _find_loops(prompts, responses),
            "the response ends inside a code block": _find_open_code_blocks(prompts, responses),
            "the response ends inside its reasoning": _find_open_reasoning(responses),
            "the response ends in the middle of a sentence": _find_unfinished_sentences(prompts, responses),
            **_find_echoes(prompts, responses, contexts),
        }
        if refusals:
            rows_by_detail["the response is a stock refusal"] = _find_refusals(prompts, responses)
        rows = np.concatenate(list(rows_by_detail.values()))
        details = [detail for detail, detail_rows in rows_by_detail.items() for _ in detail_rows]
        findings = build_findings(rows + span.start, "drop", "defect", details)
        return findings.filter(~_match(labels.take(rows), NEGATIVE_LABEL))

    spans = list(split_by_size(get_row_bytes(sides.select(["prompt", "response", "context"])), BATCH_BYTES))
    return pa.concat_tables((map_in_threads if len(spans) > 1 else map)(check_batch, spans))


def _scan_turns(texts: pa.Array) -> _Turns:
    return _Turns(texts, *scan_last_turns(*to_buffers(texts), ord(TURN_SEPARATOR)))


@cache
def _get_pattern(name: str) -> str:
    """Return one pattern that matches any of the entries `name` of all languages."""
    return "(" + "|".join(f"(?:{pattern})" for patterns in list_values("defects", name) for pattern in patterns) + ")"


def _match(texts: pa.Array, pattern: str) -> BoolArray:
    if not len(texts):  # compiling a pattern takes longer than scanning a batch
        return np.zeros(0, bool)
    is_match: BoolArray = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
    return is_match


def _match_ending(texts: pa.Array, *patterns: str) -> BoolArray:
    """Match `patterns` at the end of `texts`. With one anchor for all, RE2 reads backwards and stops early."""
    return _match(texts, f"(?:{'|'.join(patterns)})$")


def _find_loops(prompts: pa.Array, responses: _Turns) -> RowIndices:
    """Find repeated prose. Repeated digits, markup or code count only in a long loop that ends the response."""
    starts, ends, periods = find_dominant_loops(*to_buffers(responses.texts)).T
    loops = np.flatnonzero((periods >= SHORT_PERIOD_BYTES) | (ends - starts >= MIN_SHORT_LOOP_BYTES))
    is_runaway = (ends >= responses.ends) & (ends - starts >= MIN_LONG_RESPONSE_BYTES) & (starts < responses.ends - 4)
    units = [
        responses.texts[row]
        .as_buffer()[starts[row] : ends[row]][: 2 * periods[row]]
        .to_pybytes()
        .decode(errors="ignore")
        for row in loops
    ]
    is_prose = np.array([any(map(str.isalpha, unit)) for unit in units], bool) & ~_match(as_array(units), CODE)
    lists = np.flatnonzero(responses.repeated_line_counts >= MIN_REPEATED_LINES)
    rows = np.union1d(loops[is_prose | is_runaway[loops]], lists[~_match(responses.get_texts(lists), CODE)])
    requests = prompts.take(rows)
    has_looping_prompt = find_dominant_loops(*to_buffers(requests))[:, 2] > 0
    return rows[~has_looping_prompt & ~_match(requests, _get_pattern("repetition_requests"))]


def _find_open_code_blocks(prompts: pa.Array, responses: _Turns) -> RowIndices:
    """Find an unclosed code fence. If the prompt has one too, the response's fence closes that."""
    rows = np.flatnonzero(responses.fence_counts % 2)
    is_opened_by_prompt = _scan_turns(prompts.take(rows)).fence_counts % 2 == 1
    is_open: BoolArray = ~is_opened_by_prompt & _match(responses.get_texts(rows), OPEN_CODE_BLOCK)
    return rows[is_open]


def _find_open_reasoning(responses: _Turns) -> RowIndices:
    data, offsets = to_buffers(responses.texts)
    rows = np.flatnonzero(responses.lengths)
    rows = rows[np.isin(data[offsets[rows] + responses.starts[rows]], list(b"< \n"))]
    texts = responses.get_texts(rows)
    return rows[_match(texts, r"^\s*<think(ing)?>") & ~_match(texts, r"</think(ing)?>")]


def _find_unfinished_sentences(prompts: pa.Array, responses: _Turns) -> RowIndices:
    data, offsets = to_buffers(responses.texts)
    rows = np.flatnonzero(responses.lengths >= MIN_TEXT_BYTES)
    last_bytes = data[(offsets[rows] + responses.ends[rows])[:, None] + np.arange(-3, 0)]
    has_full_stop = (last_bytes[:, 2] == ord(".")) & (
        last_bytes[:, 1] > ord("9")
    )  # a list marker ends with a digit and "."
    has_full_stop |= (last_bytes == list("。".encode())).all(axis=1)
    rows = rows[~IS_FINAL_BYTE[last_bytes[:, 2]] & ~has_full_stop]

    lines = responses.get_last_lines(rows)
    is_dangling = _match_ending(lines, _get_pattern("dangling_endings"))
    is_dangling[is_dangling] = ~_match(lines.filter(is_dangling), f"{LIST_ITEM}|{_get_pattern('stranding_words')}")
    is_unfinished = is_dangling | _match_ending(lines, _get_pattern("unfinished_endings"), UNFINISHED_CLAUSE)
    candidates = lines.filter(is_unfinished)
    is_unfinished[is_unfinished] = _match(candidates, PROSE_LINE) & _match(candidates, MIN_SENTENCE)
    is_marker = responses.ends[rows] - responses.last_line_starts[rows] <= len("99.")
    is_unfinished[is_marker] |= _match(responses.get_texts(rows[is_marker]), EMPTY_LAST_ITEM)

    is_long = responses.lengths[rows] >= MIN_LONG_RESPONSE_BYTES
    is_short_hit = is_unfinished & ~is_long
    is_unfinished[is_short_hit] = ~_match(prompts.take(rows[is_short_hit]), _get_pattern("fragment_requests"))
    is_long[is_long] = ~_match(lines.filter(is_long), CODE_OR_DIALOGUE_LINE)
    long_texts = responses.get_texts(rows[is_long])
    is_unfinished[is_long] |= _match_ending(long_texts, UNFINISHED_SENTENCE, UNFINISHED_PARAGRAPH)
    rows = rows[is_unfinished]
    # A repeated phrase can end in a comma. Whether the repetition is a defect is for `_find_loops` to decide.
    _, loop_ends, _ = find_dominant_loops(*to_buffers(responses.texts.take(rows))).T
    ends_in_loop: BoolArray = loop_ends >= responses.ends[rows]
    return np.compress(~ends_in_loop, rows)


def _find_echoes(prompts: pa.Array, responses: _Turns, contexts: pa.Array) -> dict[str, RowIndices]:
    """Find responses that repeat the instruction, and those that return an input which they were to rewrite."""
    prompt_starts, chats = np.zeros(len(prompts), np.int64), np.flatnonzero(responses.starts)
    prompt_starts[chats] = _scan_turns(prompts.take(chats)).starts
    is_prefix, is_suffix = match_prompt_edges(
        *to_buffers(prompts), prompt_starts, *to_buffers(responses.texts), responses.starts, responses.ends
    ) & (responses.lengths >= MIN_TEXT_BYTES)

    # An instruction in the context or an earlier turn can make the unchanged text the right answer.
    echoes = np.flatnonzero(is_prefix)
    earlier_turns = slice_bytes(prompts.take(echoes), np.zeros_like(echoes), prompt_starts[echoes])
    exemptions = f"{_get_pattern('checking_requests')}|{_get_pattern('repetition_requests')}"
    echoes = echoes[~_match(contexts.take(echoes), exemptions) & ~_match(earlier_turns, exemptions)]

    copies = np.flatnonzero(is_suffix & ~is_prefix)
    requests = pc.utf8_rtrim_whitespace(prompts.take(copies))
    instructions = slice_bytes(requests, prompt_starts[copies], get_byte_lengths(requests) - responses.lengths[copies])
    copies = copies[_match(instructions, _get_pattern("rewriting_requests")) & ~_match(instructions, exemptions)]
    return {
        "the response only repeats the prompt": echoes,
        "the response repeats the text that it should rewrite": copies,
    }


def _find_refusals(prompts: pa.Array, responses: _Turns) -> RowIndices:
    rows = np.flatnonzero(responses.lengths)
    answers = pc.replace_substring_regex(responses.get_texts(rows), r"(?s)^\s*<think>.*?</think>\s*", "")
    is_short = get_byte_lengths(answers) <= MAX_REFUSAL_BYTES
    rows, answers = rows[is_short], answers.filter(is_short)
    is_disclaimer = _match(answers, _get_pattern("disclaimers")) & ~_match(answers, _get_pattern("contrast_words"))
    rows = rows[is_disclaimer | _match(answers, _get_pattern("refusals"))]
    # The prompt may ask for a refusal, or supply one to edit.
    return rows[~_match(prompts.take(rows), _get_pattern("refusal_requests"))]
