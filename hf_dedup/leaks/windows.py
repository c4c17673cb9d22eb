"""Find the window of a pair: the whole sentences of a row that may hold the question."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels.tokens import BREAK, CAPITAL, CJK, STARTS_CLAUSE, STARTS_SENTENCE, WORD
from hf_dedup.leaks.pairs import Pairs
from hf_dedup.leaks.terms import Terms
from hf_dedup.text.arrays import to_buffers
from hf_dedup.typing import BoolArray, IntArray

LABEL_ENDINGS = [*b".:)", 0xE3, 0xEF]  # the last two are the first bytes of CJK punctuation
MAX_CHOICE_TOKENS = 60
FULL_WIDTH_QUESTION_MARK = "？".encode()


class Windows(NamedTuple):
    """Token positions for each pair. Without a list of choices, `choices_start` and `choices_end` equal `last`."""

    first: IntArray
    last: IntArray  # exclusive
    choices_start: IntArray
    choices_end: IntArray
    core_first: IntArray  # the sentences that the matching span itself is in
    core_last: IntArray


class SegmentedTerms(Terms):
    """Terms with the boundaries of their turns, lines and sentences."""

    @cached_property
    def is_break(self) -> BoolArray:
        """Whether each token separates two turns or fields."""
        is_break: BoolArray = self.tokens.kinds == BREAK
        return is_break

    @cached_property
    def turn_starts(self) -> IntArray:
        """The sorted positions at which a turn starts or ends."""
        breaks = np.flatnonzero(self.is_break)
        return np.unique(np.r_[self.offsets, breaks, breaks + 1])

    @cached_property
    def sentence_starts(self) -> IntArray:
        return np.union1d(np.flatnonzero(self.tokens.flags & STARTS_SENTENCE), self.turn_starts)

    @cached_property
    def is_clause_boundary(self) -> BoolArray:
        """Whether a clause starts or ends before each token, and after the last."""
        is_boundary = np.append(self.tokens.flags & STARTS_CLAUSE > 0, True)
        is_boundary[self.turn_starts] = True
        return is_boundary

    @cached_property
    def line_starts(self) -> IntArray:
        return np.union1d(
            self.find_next_tokens(np.flatnonzero(to_buffers(self.texts)[0] == ord("\n"))), self.turn_starts
        )

    @cached_property
    def labels(self) -> IntArray:
        """The positions of the labels of choices, such as "B." or "(C)", and a sentinel."""
        data, offsets = to_buffers(self.texts)
        tokens = np.flatnonzero((self.tokens.flags & CAPITAL > 0) & (self.tokens.ends - self.tokens.starts == 1))
        starts = offsets[self.text_ids[tokens]] + self.tokens.starts[tokens]
        has_ending = (starts + 1 < offsets[self.text_ids[tokens] + 1]) & np.isin(
            data.take(starts + 1, mode="clip"), LABEL_ENDINGS
        )
        return np.append(tokens[has_ending & (data[starts] <= ord("J"))], len(self.text_ids))

    @cached_property
    def choice_lists(self) -> IntArray:
        """The positions of each label A that a label B follows closely, and a sentinel."""
        labels = self.labels[:-1]
        is_list = self.match_words("a")[labels[:-1]] & self.match_words("b")[labels[1:]]
        is_list &= (np.diff(labels) <= MAX_CHOICE_TOKENS) & (np.diff(self.text_ids[labels]) == 0)
        return np.append(labels[:-1][is_list], len(self.text_ids))

    @cached_property
    def _question_ends(self) -> IntArray:
        data, (first, second, third) = to_buffers(self.texts)[0], FULL_WIDTH_QUESTION_MARK
        leads = np.flatnonzero(data[:-2] == first)
        leads = leads[(data[leads + 1] == second) & (data[leads + 2] == third)]
        return self.find_next_tokens(np.union1d(np.flatnonzero(data == ord("?")), leads))

    @cached_property
    def _chinese_lead(self) -> IntArray:
        return compute_prefix_sums(3 * (self.tokens.kinds == CJK) - (self.tokens.kinds == WORD))

    def find_next_tokens(self, byte_positions: IntArray) -> IntArray:
        """Return the first token at or after each position in the texts' buffer."""
        offsets = to_buffers(self.texts)[1]
        return np.searchsorted(offsets[self.text_ids] + self.tokens.starts, byte_positions)

    def has_question_mark(self, starts: IntArray, ends: IntArray) -> BoolArray:
        """Return whether a question mark is in each token range, or directly after it."""
        return np.searchsorted(self._question_ends, ends, "right") > np.searchsorted(
            self._question_ends, starts, "right"
        )

    def is_chinese(self, starts: IntArray, ends: IntArray) -> BoolArray:
        """Return whether each token range has one Chinese character per three words. Formulas stay in Latin letters."""
        return self._chinese_lead[ends] > self._chinese_lead[starts]

    def get_turn_bounds(self, positions: IntArray) -> tuple[IntArray, IntArray]:
        """Return the token range of the turn at each position."""
        index = np.searchsorted(self.turn_starts, positions, "right")
        return self.turn_starts[index - 1], self.turn_starts[index]

    def get_byte_ranges(self, starts: IntArray, ends: IntArray) -> tuple[IntArray, IntArray]:
        """Return the bytes within its text of each token range."""
        return self.tokens.starts[starts].astype(np.int64), self.tokens.ends[ends - 1].astype(np.int64)


def compute_prefix_sums(values: NDArray[Any]) -> NDArray[Any]:
    """Return the running totals of `values` from zero, so that the sum of a range is one subtraction."""
    return np.concatenate([[0], np.cumsum(values)])


def narrow_windows(pairs: Pairs) -> Pairs:
    """Return the core of each window that has other sentences too. A list of choices stays with its question."""
    has_choices = pairs["choices_start"] < pairs["choices_end"]
    ends = {
        name: np.where(has_choices, pairs[name], pairs["core_last"])
        for name in ("last", "choices_start", "choices_end")
    }
    is_narrower = (pairs["core_first"] > pairs["first"]) | (ends["last"] < pairs["last"])
    return Pairs(pairs, first=pairs["core_first"], **ends).take_pairs(is_narrower)


def find_windows(
    rows: SegmentedTerms, start: IntArray, end: IntArray, expected_lengths: IntArray, has_lines: BoolArray
) -> Windows:
    """Widen each span to whole sentences, and to their neighbours while it is shorter than its question.

    Args:
        rows: The rows.
        start: The first token of each span.
        end: The end of each span.
        expected_lengths: The token count of each question in the language of its span.
        has_lines: Whether each question has several lines. If not, a window grows only within its line.
    """
    turn_start, turn_end = rows.get_turn_bounds(start)[0], rows.get_turn_bounds(end - 1)[1]
    choices_start = rows.choice_lists[np.searchsorted(rows.choice_lists, start, "right")]
    has_choices = choices_start < np.minimum(turn_end, end + expected_lengths + 8)
    limit = np.where(has_choices, choices_start, turn_end)

    starts, lines = rows.sentence_starts, rows.line_starts
    end = np.minimum(end, limit)
    first = np.maximum(starts[np.searchsorted(starts, start, "right") - 1], start - expected_lengths - 8)
    last = np.minimum(starts[np.searchsorted(starts, end)], np.minimum(end + expected_lengths + 8, limit))
    core = first, last
    lowest = np.where(has_lines, turn_start, lines[np.searchsorted(lines, first, "right") - 1])
    highest = np.where(has_lines, limit, np.minimum(lines[np.searchsorted(lines, last)], limit))
    for _ in range(3):  # a sentence is added if that brings the length closer to 1.1 times the expected one
        later = np.minimum(starts.take(np.searchsorted(starts, last, "right"), mode="clip"), highest)
        last = np.where(later + last - 2 * first < 2.2 * expected_lengths, later, last)
        earlier = np.maximum(starts.take(np.searchsorted(starts, first) - 1, mode="clip"), lowest)
        first = np.where(2 * last - earlier - first < 2.2 * expected_lengths, earlier, first)
    is_short_turn = limit - turn_start <= 1.5 * expected_lengths + 4
    first, last = np.where(is_short_turn, turn_start, first), np.where(is_short_turn, limit, last)

    # A list of choices ends with the line of its last label.
    label = np.searchsorted(rows.labels, choices_start)
    for _ in range(9):
        following = rows.labels.take(label + 1, mode="clip")
        next_list = rows.choice_lists.take(np.searchsorted(rows.choice_lists, choices_start, "right"), mode="clip")
        label += following < np.minimum(np.minimum(turn_end, next_list), rows.labels[label] + MAX_CHOICE_TOKENS)
    line_end = lines.take(np.searchsorted(lines, rows.labels[label], "right"), mode="clip")
    choices_end = np.minimum(line_end, rows.labels[label] + MAX_CHOICE_TOKENS)
    return Windows(
        first, last, np.where(has_choices, choices_start, last), np.where(has_choices, choices_end, last), *core
    )
