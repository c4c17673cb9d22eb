"""Find the solutions of coding items in rows: with renamed identifiers, restructured, or in another language."""

import keyword
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.kernels import leak_code as kernels
from hf_dedup.kernels.containment import compute_ngram_keys
from hf_dedup.kernels.leak_code import CALL, DISTANCE, END, HASH, KIND, LITERAL, MEMBER, START, SYMBOL, VARIABLE
from hf_dedup.leaks.bags import SeedIndex, build_bags
from hf_dedup.leaks.items import DEFINITION
from hf_dedup.leaks.pairs import Pairs
from hf_dedup.leaks.terms import Terms
from hf_dedup.text.arrays import Texts, to_buffers
from hf_dedup.typing import BoolArray, IntArray

NAME, STRUCTURE, OPERATIONS = range(3)  # rows of the key matrix
STRUCTURE_LENGTH, OPERATIONS_LENGTH = 5, 3  # tokens per n-gram
# Tokens that are spelled alike in most languages, and so survive a translation.
PORTABLE_TOKENS = "+ - * / % < > = ^ for while if return"
MIN_SOLUTION_TOKENS = 25  # a shorter one is a textbook one-liner; a recursive factorial has 24
DEFINITION_WORDS = "def", "function", "fn", "func"
CODE_LINE = DEFINITION + r"|\n[ \t]+return\b"


class CodeTerms:
    """The code tokens of `texts`, with the keys of their names, structure and operations."""

    def __init__(self, texts: Texts) -> None:
        self.tokens, self.offsets = _tokenize_code(texts)
        self.lengths: IntArray = np.diff(self.offsets)
        hashes, kinds = self.tokens[HASH], self.tokens[KIND]
        self.is_keyword = np.isin(hashes, _hash_tokens(" ".join(keyword.kwlist)))
        self.is_operation = (kinds == LITERAL) | np.isin(hashes, _hash_tokens(PORTABLE_TOKENS))
        # Renaming changes variables and the functions that the code defines, but not library calls.
        self.is_defined = np.isin(np.roll(hashes, 1), _hash_tokens(" ".join(DEFINITION_WORDS))) & (kinds == CALL)
        is_renamable = ((kinds == VARIABLE) & ~self.is_keyword) | self.is_defined
        structure = np.where(is_renamable, self.tokens[DISTANCE], hashes)
        self.keys = np.zeros((3, len(hashes)), np.int64)
        self.keys[NAME] = _compute_keys(hashes, 1)
        self.keys[STRUCTURE] = _compute_keys(structure, STRUCTURE_LENGTH)
        self.keys[OPERATIONS, self.is_operation] = _compute_keys(hashes[self.is_operation], OPERATIONS_LENGTH)

    @cached_property
    def text_ids(self) -> IntArray:
        """The index of each token's text."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def count_preceding(self, is_counted: BoolArray) -> IntArray:
        """Return, for each token, how many earlier tokens of its text are counted."""
        totals = np.r_[0, np.cumsum(is_counted)]
        counts: IntArray = totals[:-1] - totals[self.offsets[self.text_ids]]
        return counts


class SolutionIndex:
    """An index of the `solutions` of the `questions`, which are in the references `reference_ids`."""

    def __init__(self, solutions: Sequence[str], questions: IntArray, reference_ids: IntArray) -> None:
        self.questions, self.code = questions, (code := CodeTerms(solutions))
        kinds, byte_counts = code.tokens[KIND], code.tokens[END] - code.tokens[START]
        # Short names, such as i, n and arr, occur in any code.
        name_weights = np.clip((byte_counts - 1) / 8, 0.05, 1) * (
            (kinds != SYMBOL) & (kinds != MEMBER) & ~code.is_keyword
        )
        has_structure = code.count_preceding(np.ones(len(kinds), bool)) >= STRUCTURE_LENGTH - 1
        has_operations = code.is_operation & (code.count_preceding(code.is_operation) >= OPERATIONS_LENGTH - 1)
        self.bags = {
            name: build_bags(code, reference_ids, weights, slice(key_row, key_row + 1))
            for name, key_row, weights in (
                ("names", NAME, name_weights * ~code.is_defined),
                ("function", NAME, np.clip((byte_counts - 3) / 12, 0.05, 1) * code.is_defined),
                ("structure", STRUCTURE, 0.2 * has_structure),
                ("operations", OPERATIONS, 0.4 * has_operations),
            )
        }
        bag_kinds = list(self.bags.values())
        self.seeds = SeedIndex(
            bag_kinds, code.lengths >= MIN_SOLUTION_TOKENS, min_share=0.2, min_weight=1.0, max_postings=32
        )

    @staticmethod
    def find_suspect_rows(rows: Terms) -> IntArray:
        """Return the rows that may hold code. This is fast enough for every row."""
        keywords = np.flatnonzero(rows.match_words("return", *DEFINITION_WORDS))
        suspects: IntArray = np.unique(np.searchsorted(rows.offsets, keywords, "right") - 1)
        return suspects[np.asarray(pc.match_substring_regex(rows.texts.take(suspects), CODE_LINE))]

    def find_solutions(self, texts: pa.Array, row_indices: IntArray) -> Pairs:
        """Return the measured pairs of a solution and one of the rows `row_indices` of `texts`."""
        rows = CodeTerms(texts.take(row_indices))
        row, solution, position = self.seeds.find_seeds(rows, 6 + rows.lengths // 100)
        radius = 3 * self.code.lengths[solution] + 30
        start = rows.offsets[row] + np.maximum(position - radius, 0)
        end = rows.offsets[row] + np.minimum(position + radius, rows.lengths[row])
        ranges = np.stack([start, end, end, end], axis=1)
        pairs = Pairs(row=row_indices[row], question=self.questions[solution])
        for name, bags in self.bags.items():
            pairs[name] = bags.measure_coverage(rows, solution, ranges)
            pairs[f"{name}_size"] = np.log1p(np.minimum(bags.totals[solution], 12))
        spans = [self.bags[name].locate_spans(rows, solution, start, end) for name in ("structure", "names")]
        first = np.minimum(np.maximum(spans[0][0] - STRUCTURE_LENGTH + 1, start), spans[1][0])
        last = np.maximum(spans[0][1], spans[1][1])
        return Pairs(pairs, start_byte=rows.tokens[START, first], end_byte=rows.tokens[END, last - 1])


def _tokenize_code(texts: Texts) -> tuple[IntArray, IntArray]:
    data, offsets = to_buffers(texts)
    tokens = np.empty((5, offsets[-1] - offsets[0]), np.int64)
    token_offsets = kernels.tokenize_code(data, offsets, tokens)
    return tokens[:, : token_offsets[-1]], token_offsets


@cache
def _hash_tokens(code: str) -> IntArray:
    hashes: IntArray = _tokenize_code([code])[0][HASH]
    return hashes


def _compute_keys(values: IntArray, length: int) -> IntArray:
    keys: IntArray = compute_ngram_keys(values.astype(np.uint64), length)[0]
    return keys
