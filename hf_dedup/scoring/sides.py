"""Compare one side (prompt, response or rejected response) of pairs of rows, and classify the change."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.kernels.alignment import MAX_CHANGED_TERMS
from hf_dedup.kernels.ngrams import hash_sequences
from hf_dedup.kernels.tokens import NUMBER
from hf_dedup.scoring.changes import DIFFERENCE_BY_CODE, ChangeCodes, select_most_severe_changes
from hf_dedup.scoring.changes import Difference as Difference
from hf_dedup.text.arrays import slice_bytes
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.differences import DifferenceCounts, count_differences
from hf_dedup.text.languages import get_pattern
from hf_dedup.text.ngrams import Ngrams, count_overlaps, hash_ngrams
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import BoolArray, FloatArray

MAX_TYPOS = 3
WORDING_COUNTS = (
    "synonyms", "light_words", "question_words", "pronouns", "links", "inflections", "moved", "substitutions",
)  # fmt: skip
# A response edits its prompt if this share of its words is from the prompt, and it repeats this share of the sentence.
MIN_SHARE_FROM_PROMPT, MIN_SHARE_REPEATED = 0.6, 0.4


@dataclass
class SideComparison:
    """The alignment counts and the kind of change of one side, for each pair."""

    counts: DifferenceCounts
    changes: ChangeCodes
    # For the pairs marked `synonym`: the pair scorer's log-odds that confirm it, and their change otherwise.
    min_logits: FloatArray
    fallback_changes: ChangeCodes

    @property
    def difference(self) -> NDArray[np.int8]:
        return DIFFERENCE_BY_CODE[self.changes]

    def has_any(self, *count_names: str) -> BoolArray:
        mask: BoolArray = np.logical_or.reduce([self.counts[name] > 0 for name in count_names])
        return mask


def compare_side(a: TokenizedBatch, b: TokenizedBatch, side: str) -> SideComparison:
    """Align `side` of row i of `a` with that of row i of `b`, and apply the guards that need no other side."""
    counts = count_differences(a.texts[side], a.get_tokens(side), b.texts[side], b.get_tokens(side))
    unchanged = np.zeros(a.row_count, np.int8)
    comparison = SideComparison(counts, unchanged, np.zeros(a.row_count, np.float32), unchanged.copy())
    has_any = comparison.has_any
    changes_content = has_any("only_a", "only_b", "numbers")
    replaces_one_word = (counts["only_a"] == 1) & (counts["only_b"] == 1)
    changes_plurality = has_any("inflections") & has_any("light_words", "synonyms")  # a cat, cats
    reorders = has_any("inner_blocks", "displacements") | ((counts["moved_blocks"] > 1) & has_any("crossed_names"))
    reorders |= has_any("moved") & (has_any("relations") | (side != "prompt"))  # in a response, order may be the answer
    reorders |= find_reordered_operands(a, b, side, has_any("moved") & ~reorders)
    masks = {
        "filler": (a.digests[side] != b.digests[side]).any(axis=1),
        "wording": has_any(*WORDING_COUNTS),
        "content_word": changes_content | (counts["typos"] > MAX_TYPOS),
        "function_word": has_any("question_words", "substitutions") | changes_plurality,
        "word_order": reorders,
        "length": counts["only_a"] + counts["only_b"] > MAX_CHANGED_TERMS,
        "role": has_any("reversals", "changed_objects"),
        "name": has_any("names_a") & has_any("names_b"),
        "rare_word": (has_any("rare_a") & has_any("rare_b")) | (has_any("rare_a", "rare_b") & replaces_one_word),
        "symbol": has_any("symbols"),
        "negation": has_any("negations"),
        "number": counts["numbers"] > 1,
    }
    comparison.changes = select_most_severe_changes(masks, comparison.changes)
    if side == "prompt" and "response" in a.texts:
        is_minor = has_any("inner_edits", *WORDING_COUNTS) & (comparison.difference <= Difference.wording)
        if is_minor.any():
            is_edited = is_minor & (is_edited_by_response(a, counts, "a") | is_edited_by_response(b, counts, "b"))
            comparison.changes = select_most_severe_changes({"verbatim_task": is_edited}, comparison.changes)
    return comparison


def find_reordered_operands(a: TokenizedBatch, b: TokenizedBatch, side: str, has_moves: BoolArray) -> BoolArray:
    """Return the pairs whose sequences of numbers differ, and those in `has_moves` that compare two things."""
    is_renumbered: BoolArray = _hash_numbers(a, side) != _hash_numbers(b, side)
    return is_renumbered | match_pattern(a.texts[side], has_moves, get_pattern("comparison"))


def match_pattern(texts: pa.Array, mask: BoolArray, pattern: str) -> BoolArray:
    """Return which of the `texts` selected by `mask` match the RE2 expression `pattern`."""
    matches = mask.copy()
    if mask.any():  # Arrow compiles the pattern on every call, which costs more than matching a few texts
        matches[mask] = pc.match_substring_regex(texts.filter(mask), pattern).to_numpy(False)
    return matches


def extract_differing_sentences(texts: pa.Array, counts: DifferenceCounts, which: str) -> pa.Array:
    """Return each text from its first differing sentence to its last. `which` is "a" or "b"."""
    return slice_bytes(texts, counts[f"start_{which}"], counts[f"end_{which}"])


def is_edited_by_response(batch: TokenizedBatch, counts: DifferenceCounts, which: str) -> BoolArray:
    """Return whether the response rewrites the prompt's differing sentences, so that a typo in them is the task."""

    def hash_words(tokens: Tokens) -> Ngrams:
        return hash_ngrams(tokens.hashes, tokens.offsets, 1)

    response = hash_words(batch.get_tokens("response"))
    sentences = hash_words(tokenize_texts(extract_differing_sentences(batch.texts["prompt"], counts, which)))
    from_prompt, response_size, _ = count_overlaps(response, hash_words(batch.get_tokens("prompt"))).T
    repeated, _, sentence_size = count_overlaps(response, sentences).T
    repeats = (repeated >= MIN_SHARE_REPEATED * sentence_size) | ((response_size <= 3) & (repeated == response_size))
    is_edited: BoolArray = (response_size > 0) & (from_prompt >= MIN_SHARE_FROM_PROMPT * response_size) & repeats
    return is_edited


def _hash_numbers(batch: TokenizedBatch, side: str) -> NDArray[np.uint64]:
    """Return a hash of each text's numbers, in order."""
    tokens = batch.get_tokens(side)
    return hash_sequences(tokens.hashes, tokens.offsets, tokens.kinds == NUMBER)[:, 0]
