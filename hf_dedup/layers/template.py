"""The template layer: families of three or more rows that fill the slots of one frame.

MinHash buckets propose candidates, and an alignment with the family's anchor row decides, so families do not chain.
"""

from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.kernels import families as kernels
from hf_dedup.kernels.ngrams import hash_sequences
from hf_dedup.kernels.tokens import BREAK, CJK, STARTS_SENTENCE, WORD
from hf_dedup.layers.backend import apply_to_rows
from hf_dedup.layers.base import BucketKeys
from hf_dedup.layers.lsh import is_in_array
from hf_dedup.layers.partition import Column, Partition
from hf_dedup.layers.patterns import describe_families, mask_numbers, measure_slots, sample_members
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.profile import Profile
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.tables import FAMILIES, replace_columns
from hf_dedup.text.arrays import as_array, get_byte_lengths, split_by_size, take_values
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.minhash import compute_signatures
from hf_dedup.text.ngrams import hash_ngrams
from hf_dedup.text.skeleton import encode_words, get_stop_words
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MIN_FAMILY_SIZE = 3
# Fewer rows than this may be rewordings or share a phrase by chance, so they need a long frame and a real slot.
MIN_LARGE_FAMILY_SIZE = 10
MAX_OPTIONAL_SHARE = 0.3  # of a small family's slots that some member leaves empty
MIN_CLAUSE_STOP_WORDS = 2  # a filling with this many stop words is a clause, such as a question on a passage
FRAME_TOLERANCE = 0.9  # a whole family shares slightly less text than any two members
BAND_COUNT = 24  # of two MinHash values each: rows that share a third of their bigrams collide with probability 0.94
MIN_EQUAL_BANDS = 3  # rows of one template agree in more bands, and unrelated rows in fewer
WORD_WEIGHT, CHARACTER_WEIGHT = 4, 2  # of a content word and a Chinese character; any other token weighs 1
FRAME_LIMITS = kernels.FrameLimits(similarity=0.0, frame=12, slot=28, sentence=10, long_frame=28)
# The text after "Question:" is a sentence of its own, and a question mark becomes a token, like the end of a turn.
PUNCTUATION_REPLACEMENTS = {":": "\n", "：": "\n", "?": TURN_SEPARATOR, "？": TURN_SEPARATOR}


class TemplateLayer:
    """Sets `search.template_ids` and `search.families`, and adds no pairs.

    A copy joins its original's family. Evaluation rows join families too, after all training rows.
    """

    name = "template"

    def run(self, search: DuplicateSearch) -> None:
        search.add_skeletons()
        eval_rows = np.flatnonzero(search.backend.corpus.eval_mask & ~search.keys.is_blank)
        rows, task = np.append(search.active_rows, eval_rows), partial(_find_families_in_rows, search.settings)
        search.template_ids[rows], families = apply_to_rows(search.backend, rows, ["skeleton", "text"], task)
        search.template_ids = ids = search.template_ids[search.kept_rows]
        sizes = np.bincount(ids[ids >= 0], minlength=len(families))
        search.families = replace_columns(families, leader=rows[families["leader"].to_numpy()], size=sizes)

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        return np.zeros(len(pairs), bool)

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> BucketKeys:
        keys, cap = compute_template_keys(partition.masked_text), partition.settings.max_per_template or 0
        return BucketKeys(
            keys=keys.astype(np.uint64) << np.uint64(32),
            depth=max(kernels.BUCKET_DEPTH, cap),
            sketches=keys.T.astype(np.uint8),
            min_agreement=MIN_EQUAL_BANDS,
            max_matches=MIN_LARGE_FAMILY_SIZE + cap,  # enough stored members to detect a family and to apply its cap
        )


LAYER = TemplateLayer()


def find_families(skeletons: Column, texts: Column, settings: Settings) -> tuple[IntArray, pa.Table]:
    """Find the template families among rows that are in rank order.

    Returns:
        Each row's family id or -1, and `tables.FAMILIES`. Families are numbered by their first member, the leader.
    """
    row_count = len(texts)
    if row_count < MIN_FAMILY_SIZE:
        return np.full(row_count, -1, np.int64), FAMILIES.empty_table()
    masked_texts = apply_masks(texts, settings.masks)
    symbol_rows, keys, text_hashes = _encode_rows(as_array(skeletons), masked_texts, settings)
    links = np.stack(list(map_in_threads(kernels.link_equal_keys, keys)), axis=1)
    limits = FRAME_LIMITS._replace(similarity=float(settings.template_threshold))
    anchors, frame_weights = kernels.assign_anchors(symbol_rows, links, limits)

    is_distinct = np.zeros(row_count, bool)  # a text counts once, even with several contexts or labels
    is_distinct[np.unique(text_hashes, return_index=True)[1]] = True
    sizes = np.bincount(anchors[is_distinct], minlength=row_count)[anchors]
    has_long_frame = is_distinct & (frame_weights >= limits.long_frame)  # false for the anchor itself
    long_frame_counts = np.bincount(anchors[has_long_frame], minlength=row_count)[anchors]
    is_large_enough = (sizes >= MIN_FAMILY_SIZE) & (long_frame_counts >= MIN_FAMILY_SIZE - 1)
    candidate_ids = _number_anchors(anchors, is_distinct & (is_large_enough | (sizes >= MIN_LARGE_FAMILY_SIZE)))

    # Rewordings also cluster around an anchor, but each differs from it at other positions.
    slots = measure_slots(candidate_ids, masked_texts, _hash_stop_words(settings.stop_words))
    has_frame = slots.frame_share * (1 - slots.optional_share / 2) >= FRAME_TOLERANCE * settings.template_threshold
    has_slots = (slots.max_fillings >= MIN_FAMILY_SIZE) & (slots.optional_share <= MAX_OPTIONAL_SHARE)
    has_slots &= slots.max_stop_words < MIN_CLAUSE_STOP_WORDS
    is_large = np.bincount(candidate_ids[candidate_ids >= 0]) >= MIN_LARGE_FAMILY_SIZE
    accepted_ids = np.flatnonzero(has_frame & (slots.has_free_text == 0) & (has_slots | is_large))
    family_ids = _number_anchors(anchors, np.isin(anchors, anchors[np.isin(candidate_ids, accepted_ids)]))
    return family_ids, describe_families(family_ids, skeletons, texts)


def select_most_varied(skeletons: Column, family_ids: IntArray, n: int) -> BoolArray:
    """Return which rows are kept if each family keeps `n`: its first, then greedily those with the most new words.

    Rows with the family id -1 are all kept.
    """
    is_kept = family_ids < 0
    members, offsets = sample_members(family_ids, len(family_ids))
    is_kept[members] = kernels.select_most_varied(*encode_words(as_array(take_values(skeletons, members))), offsets, n)
    return is_kept


def compute_template_keys(texts: Column) -> NDArray[np.uint32]:
    """Return uint32[bands, rows]. Rows of one template probably agree in several bands. A key depends on one row."""
    spans = split_by_size(get_byte_lengths(texts))
    keys = map_in_threads(lambda span: _hash_bands(_tokenize_sentences(texts[span])), spans)
    return np.hstack([np.empty((BAND_COUNT + 1, 0), np.uint32), *keys])


def _find_families_in_rows(settings: Settings, table: pa.Table, rows: RowIndices) -> tuple[IntArray, pa.Table]:
    return find_families(take_values(table["skeleton"], rows), take_values(table["text"], rows), settings)


def _encode_rows(
    skeletons: pa.Array, texts: Column, settings: Settings
) -> tuple[kernels.SymbolRows, NDArray[np.uint32], NDArray[np.uint64]]:
    """Return the kernel's input, the result of `compute_template_keys`, and a hash of each text."""
    keys, text_hashes = np.empty((BAND_COUNT + 1, len(texts)), np.uint32), np.empty(len(texts), np.uint64)
    stop_word_hashes, weights = _hash_stop_words(settings.stop_words), np.ones(256, np.uint8)
    weights[[WORD, CJK, BREAK]] = WORD_WEIGHT, CHARACTER_WEIGHT, kernels.ENDS_QUESTION

    def encode_batch(span: slice) -> tuple[NDArray[np.uint32], NDArray[np.uint8], IntArray]:
        tokens = _tokenize_sentences(texts[span])
        keys[:, span], text_hashes[span] = _hash_bands(tokens), _hash_texts(tokens.hashes, tokens.offsets)
        traits = np.where(is_in_array(tokens.hashes, stop_word_hashes), 1, weights[tokens.kinds])
        traits |= (tokens.flags & STARTS_SENTENCE > 0) * np.uint8(kernels.NEW_SENTENCE)
        return mask_numbers(tokens).astype(np.uint32), traits, np.diff(tokens.offsets)

    batches = map_in_threads(encode_batch, split_by_size(get_byte_lengths(texts)))
    symbols, traits, lengths = map(np.concatenate, zip(*batches, strict=True))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return kernels.SymbolRows(symbols, traits, offsets, *encode_words(skeletons)), keys, text_hashes


def _tokenize_sentences(texts: Column) -> Tokens:
    for punctuation, replacement in PUNCTUATION_REPLACEMENTS.items():
        texts = pc.replace_substring(texts, punctuation, replacement)
    return tokenize_texts(texts)


def _hash_bands(tokens: Tokens) -> NDArray[np.uint32]:
    """Return the MinHash bands, and one more band that is equal for rows that differ only in their numbers."""
    hashes = mask_numbers(tokens)
    signatures = compute_signatures(*hash_ngrams(hashes, tokens.offsets, 2)).T
    bands = signatures[:BAND_COUNT] * np.uint32(0x9E3779B1) + signatures[BAND_COUNT : 2 * BAND_COUNT]
    return np.vstack([bands, _hash_texts(hashes, tokens.offsets).astype(np.uint32)])


def _hash_texts(token_hashes: NDArray[np.uint64], offsets: IntArray) -> NDArray[np.uint64]:
    return hash_sequences(token_hashes, offsets, np.ones(len(token_hashes), bool))[:, 0]


@lru_cache(maxsize=8)
def _hash_stop_words(extra_words: tuple[str, ...]) -> pa.Array:
    """Return the token hashes of the stop words that are a single token."""
    tokens = tokenize_texts(sorted(get_stop_words(extra_words)))
    return pa.array(tokens.hashes[tokens.offsets[:-1][np.diff(tokens.offsets) == 1]])


def _number_anchors(anchors: NDArray[np.int32], is_member: BoolArray) -> IntArray:
    """Return the members' anchors numbered in order of appearance, and -1 for the other rows."""
    ids = np.full(len(anchors), -1, np.int64)
    ids[is_member] = pa.array(anchors[is_member]).dictionary_encode().indices.to_numpy()
    return ids
