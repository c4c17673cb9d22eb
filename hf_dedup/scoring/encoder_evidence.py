"""The evidence that needs the encoder. It is the costly part, so it is computed only where it can change a verdict."""

from collections.abc import Mapping

import numpy as np

from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.scoring.changes import CHANGE_CODES, Difference
from hf_dedup.scoring.courtesy import find_courtesy_changes
from hf_dedup.scoring.score import Features, add_cosine_feature, add_head_feature, compute_fitted_score
from hf_dedup.scoring.sides import (
    WORDING_COUNTS,
    SideComparison,
    extract_differing_sentences,
    find_reordered_operands,
    match_pattern,
)
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_byte_lengths
from hf_dedup.text.batch import TokenizedBatch
from hf_dedup.text.languages import get_pattern
from hf_dedup.typing import BoolArray, FloatArray

MIN_SCORE_FOR_HEAD = 0.43  # of the other features; under it the head seldom lifts a pair to a drop
MAX_SYNONYM_WORDS, CHARACTERS_PER_WORD = 4, 2  # removed and added content words together
MAX_REPLACED_SHARE = 0.3  # of the aligned terms, if more than one word is replaced
# The log-odds from which the pair head lifts a guard: for one replaced word or a moved phrase, and for other changes.
MIN_SMALL_CHANGE_LOGIT, MIN_LARGE_CHANGE_LOGIT = 1.75, 2.5
COMPOUND = r"\pL-\pL"
# A quotation, or a script that the head was not trained on.
UNSAFE_FOR_SYNONYMS = r"""["“”‘「《`]|\B'|[^\P{L}\p{Latin}\p{Han}]"""


def mark_courtesy_changes(
    a: TokenizedBatch, b: TokenizedBatch, comparisons: Mapping[str, SideComparison], encoder: CenteredEncoder
) -> None:
    """Set the change of each side that differs only in a greeting or closing to `courtesy`."""
    is_candidate = np.ones(a.row_count, bool)
    for comparison in comparisons.values():
        has_shared_body = comparison.has_any("body_end_a") & ~comparison.has_any("symbols")
        is_candidate &= has_shared_body | (comparison.difference <= Difference.trivial)
    for side, comparison in comparisons.items():
        mask = is_candidate & (comparison.difference > Difference.trivial)
        is_courtesy = find_courtesy_changes(a.texts[side], b.texts[side], comparison.counts, mask, encoder)
        comparison.changes[is_courtesy] = CHANGE_CODES["courtesy"]


def mark_synonym_candidates(a: TokenizedBatch, b: TokenizedBatch, prompt: SideComparison) -> None:
    """Set the change of prompts that the pair head may confirm as equivalent to `synonym`, for `add_encoder_features`.

    They replace a few common words, move a phrase, or add a word in the course of a rewording. The head underrates a
    changed preposition or question word, and a word that is added to a compound or is the only change.
    """
    counts, changes = prompt.counts, prompt.changes
    words = counts["only_a"] + counts["only_b"] - counts["characters"] * (1 - 1 / CHARACTERS_PER_WORD)
    changes_words = (changes == CHANGE_CODES["content_word"]) & (words > 0) & (words <= MAX_SYNONYM_WORDS)
    replaces_words = changes_words & prompt.has_any("only_a") & prompt.has_any("only_b")
    replaces_words &= (words <= 2) | (words <= MAX_REPLACED_SHARE * counts["shared"])
    # One added Chinese word is often an aspect marker or a whole predicate.
    adds_word = changes_words & (words == 1) & ~prompt.has_any("characters") & prompt.has_any(*WORDING_COUNTS)
    moves_phrase = (changes == CHANGE_CODES["word_order"]) & (words == 0)
    moves_phrase &= ~prompt.has_any("displacements", "crossed_names")
    moves_phrase &= ~find_reordered_operands(a, b, "prompt", moves_phrase)
    is_candidate = replaces_words | adds_word | moves_phrase
    is_candidate &= ~prompt.has_any("rare_a", "rare_b", "names_a", "names_b", "numbers", "typos", "relations")
    for texts in (a.texts["prompt"], b.texts["prompt"]):
        is_candidate &= ~match_pattern(texts, is_candidate & adds_word, COMPOUND)
        is_candidate &= ~match_pattern(texts, is_candidate, f"{get_pattern('word_task')}|{UNSAFE_FOR_SYNONYMS}")
    prompt.fallback_changes[:] = changes
    prompt.min_logits[:] = np.where(~adds_word & (words <= 2), MIN_SMALL_CHANGE_LOGIT, MIN_LARGE_CHANGE_LOGIT)
    changes[is_candidate] = CHANGE_CODES["synonym"]


def add_encoder_features(
    a: TokenizedBatch,
    b: TokenizedBatch,
    comparisons: Mapping[str, SideComparison],
    features: dict[str, Features],
    is_droppable: BoolArray,
    row_cosines: FloatArray,
    encoder: CenteredEncoder,
    settings: Settings,
) -> BoolArray:
    """Add `closeness` and `head` to the `features` of each side, and revert the synonym candidates that fail.

    A side gets its `closeness` from `row_cosines` if the differing sentences are the whole row. Otherwise they are
    encoded, but only for `is_droppable` pairs that could still reach a threshold.

    Returns:
        The pairs whose differing sentences the encoder cannot read.
    """
    is_fitted = settings.score == "fitted"
    min_score = min(settings.review_threshold, settings.drop_threshold, MIN_SCORE_FOR_HEAD) if is_fitted else 0
    is_open = is_droppable.copy()
    is_scored = {side: comparison.difference > Difference.trivial for side, comparison in comparisons.items()}
    for side in comparisons:
        max_score = compute_fitted_score(add_cosine_feature(features[side], np.ones_like(row_cosines)), settings)
        is_open &= (max_score >= min_score) | ~is_scored[side]
    row_sizes = [sum(get_byte_lengths(batch.texts[side]) for side in comparisons) for batch in (a, b)]
    is_unread = np.zeros(a.row_count, bool)
    for side, comparison in comparisons.items():
        texts_a = extract_differing_sentences(a.texts[side], comparison.counts, "a")
        texts_b = extract_differing_sentences(b.texts[side], comparison.counts, "b")
        sizes = get_byte_lengths(texts_a), get_byte_lengths(texts_b)
        is_whole_row = (sizes[0] == row_sizes[0]) & (sizes[1] == row_sizes[1])
        cosines = np.where(is_whole_row, row_cosines, np.float32(np.nan))
        if (mask := is_open & is_scored[side] & ~is_whole_row & is_fitted).any():
            cosines[mask] = encoder.compute_cosines(texts_a.filter(mask).to_pylist(), texts_b.filter(mask).to_pylist())
        features[side] = add_cosine_feature(features[side], encoder.rescale_cosines(cosines))
        score = compute_fitted_score(features[side], settings)
        is_open &= (score >= min_score) | ~is_scored[side]
        logits = np.full(a.row_count, np.nan, np.float32)
        if (mask := is_open & is_scored[side]).any():
            is_unread[mask] |= ~(encoder.can_encode(texts_a.filter(mask)) & encoder.can_encode(texts_b.filter(mask)))
            mask &= is_fitted & ~is_unread & (np.minimum(*sizes) > 0) & (score >= MIN_SCORE_FOR_HEAD)
            logits[mask] = encoder.score_pairs(texts_a.filter(mask), texts_b.filter(mask)).equivalent
            features[side] = add_head_feature(features[side], logits)
        is_rejected = (comparison.changes == CHANGE_CODES["synonym"]) & ~(logits >= comparison.min_logits)
        comparison.changes[is_rejected] = comparison.fallback_changes[is_rejected]
    return is_unread
