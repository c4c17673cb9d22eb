"""The slots of a template family: statistics that validate it, and its pattern, sample fillings and keywords."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.kernels import families as kernels
from hf_dedup.kernels.tokens import NUMBER, STARTS_CLAUSE
from hf_dedup.layers.lsh import is_in_array
from hf_dedup.layers.partition import Column
from hf_dedup.tables import FAMILIES
from hf_dedup.text.arrays import as_array, get_byte_lengths, split_by_size, take_values, to_buffers
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import DoubleArray, IntArray, RowIndices

SLOT_MARKER = "▁"  # a pattern has an underscore where the row's own text has this character
SAMPLE_SIZE = 9  # members per family
KEYWORD_COUNT = 3
MIN_FREE_TEXT_TOKENS = 4.5  # fillings of this mean length are longer than a name or a term


class FamilySample(NamedTuple):
    """The sampled members of consecutive families."""

    texts: pa.Array
    tokens: Tokens
    family_offsets: IntArray  # into `texts`; each family starts with its leader
    fillings: IntArray  # shape [3, n]: text, first token and end token, ordered by family, slot and text


class SlotStatistics(NamedTuple):
    """One value per candidate family, measured on its sampled members."""

    frame_share: DoubleArray  # of the tokens, numbers excluded, that all members have
    optional_share: DoubleArray  # of the slots that some member leaves empty
    max_fillings: DoubleArray  # distinct fillings of one slot, ignoring stop words and moved words
    max_stop_words: DoubleArray  # the largest mean number of stop words in a slot's fillings
    has_free_text: DoubleArray  # 1 if a slot starts a clause, is long and contains stop words


def describe_families(family_ids: IntArray, skeletons: Column, texts: Column) -> pa.Table:
    """Return `tables.FAMILIES`."""
    sizes = np.bincount(family_ids[family_ids >= 0])
    members, offsets = sample_members(family_ids, SAMPLE_SIZE)
    leaders, last_members = members[offsets[:-1]], members[offsets[1:] - 1]
    patterns = [pattern for sample in _iter_samples(family_ids, texts) for pattern in _extract_patterns(sample)]
    columns = {
        "template_id": np.arange(len(sizes)),
        "leader": leaders,
        "size": sizes,
        "name": _choose_keywords(take_values(skeletons, leaders), take_values(skeletons, last_members)),
        "pattern": [pattern for pattern, _ in patterns],
        "slots": [fillings for _, fillings in patterns],
    }
    return pa.table(columns, FAMILIES)


def sample_members(family_ids: IntArray, max_members: int) -> tuple[RowIndices, IntArray]:
    """Return up to `max_members` evenly spaced rows per family, first and last included, and each family's offset."""
    members = np.flatnonzero(family_ids >= 0)
    members = members[np.argsort(family_ids[members], kind="stable")]
    sizes = np.bincount(family_ids[members])
    sample_sizes = np.minimum(sizes, max_members)
    offsets = np.concatenate([[0], np.cumsum(sample_sizes)]).astype(np.int64)
    family = np.repeat(np.arange(len(sizes)), sample_sizes)
    steps = np.arange(offsets[-1]) - offsets[family]
    positions = steps * (sizes[family] - 1) // np.maximum(sample_sizes[family] - 1, 1)
    return members[(np.cumsum(sizes) - sizes)[family] + positions], offsets


def measure_slots(family_ids: IntArray, texts: Column, stop_word_hashes: pa.Array) -> SlotStatistics:
    """Measure how much each candidate family resembles a filled template."""
    batches = (_measure_sample(sample, stop_word_hashes) for sample in _iter_samples(family_ids, texts))
    return SlotStatistics(*np.hstack([np.empty((len(SlotStatistics._fields), 0)), *batches]))


def mask_numbers(tokens: Tokens) -> NDArray[np.uint64]:
    """Return the token hashes, with one hash for all numbers."""
    return np.where(tokens.kinds == NUMBER, np.uint64(1), tokens.hashes)


def _measure_sample(sample: FamilySample, stop_word_hashes: pa.Array) -> DoubleArray:
    """Return the fields of `SlotStatistics`, stacked."""
    _, tokens, offsets, (filling_texts, filling_starts, filling_ends) = sample
    family_count, lengths, is_word = len(offsets) - 1, np.diff(tokens.offsets), tokens.kinds != NUMBER
    text_families = np.repeat(np.arange(family_count), np.diff(offsets))
    token_families, is_leader = np.repeat(text_families, lengths), np.isin(np.arange(offsets[-1]), offsets)
    filling_slots = np.cumsum(is_leader[filling_texts]) - 1
    slot_families = text_families[filling_texts[is_leader[filling_texts]]]

    def sum_by_filling(token_values: NDArray[Any]) -> NDArray[np.uint64]:
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(token_values, dtype=np.uint64)])
        return np.asarray(sums[filling_ends] - sums[filling_starts])

    def average_by_slot(filling_values: NDArray[Any]) -> DoubleArray:
        return np.bincount(filling_slots, filling_values) / np.bincount(filling_slots)

    filling_words = np.bincount(text_families[filling_texts], sum_by_filling(is_word), family_count)
    frame_share = 1 - filling_words / np.maximum(np.bincount(token_families, is_word, family_count), 1)
    is_optional = np.bincount(filling_slots, filling_starts == filling_ends) > 0
    slot_counts = np.maximum(np.bincount(slot_families, minlength=family_count), 1)
    optional_share = np.bincount(slot_families, is_optional, family_count) / slot_counts

    token_keys, is_in_leader = tokens.hashes + token_families.astype(np.uint64), np.repeat(is_leader, lengths)
    is_moved = ~is_in_leader & is_word & is_in_array(token_keys, pa.array(token_keys[is_in_leader]))
    is_stop_word = is_in_array(tokens.hashes, stop_word_hashes)
    filling_hashes = sum_by_filling(np.where(is_moved | is_stop_word, 0, tokens.hashes))
    _, distinct = np.unique(filling_hashes + filling_slots.astype(np.uint64), return_index=True)
    filling_counts = np.bincount(filling_slots[distinct], filling_hashes[distinct] != 0, len(slot_families))
    stop_word_counts = average_by_slot(sum_by_filling(is_stop_word))
    starts_clause = average_by_slot(np.append(tokens.flags & STARTS_CLAUSE, 0)[filling_starts] > 0) > 0.5
    is_long = average_by_slot(sum_by_filling(is_word)) >= MIN_FREE_TEXT_TOKENS

    slot_values = filling_counts, stop_word_counts, starts_clause & is_long & (stop_word_counts >= 0.5)
    maxima = np.zeros((len(slot_values), family_count))
    for family_maxima, values in zip(maxima, slot_values, strict=True):
        np.maximum.at(family_maxima, slot_families, values)
    return np.stack([frame_share, optional_share, *maxima])


def _iter_samples(family_ids: IntArray, texts: Column) -> Iterator[FamilySample]:
    members, offsets = sample_members(family_ids, SAMPLE_SIZE)
    family_bytes = np.add.reduceat(get_byte_lengths(texts)[members], offsets[:-1]) if len(members) else members
    for families in split_by_size(family_bytes):
        batch_offsets = offsets[families.start : families.stop + 1]
        batch_texts = as_array(take_values(texts, members[batch_offsets[0] : batch_offsets[-1]]))
        tokens, batch_offsets = tokenize_texts(batch_texts), batch_offsets - batch_offsets[0]
        symbols = mask_numbers(tokens).astype(np.uint32)
        fillings = kernels.find_slots(symbols, tokens.hashes, tokens.offsets, batch_offsets)
        yield FamilySample(batch_texts, tokens, batch_offsets, fillings.T)


def _extract_patterns(sample: FamilySample) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield each family's leader text with `SLOT_MARKER` in each slot, and the distinct fillings of each slot."""
    texts, tokens, family_offsets, (filling_texts, first_tokens, end_tokens) = sample
    data, text_offsets = to_buffers(texts)
    # An empty filling is located at the end of the previous token.
    bases, has_previous_token = text_offsets[filling_texts], end_tokens > tokens.offsets[filling_texts]
    ends = bases + np.where(has_previous_token, tokens.ends[end_tokens - 1], 0)
    starts = np.where(end_tokens > first_tokens, bases + tokens.starts[np.minimum(first_tokens, end_tokens - 1)], ends)
    content, byte_ranges = data.tobytes(), list(zip(starts.tolist(), ends.tolist(), strict=True))
    filling_families = np.searchsorted(family_offsets, filling_texts, "right")
    filling_offsets = np.searchsorted(filling_families, np.arange(len(family_offsets)), "right")
    families = zip(pairwise(family_offsets.tolist()), pairwise(filling_offsets.tolist()), strict=True)
    for (leader, next_leader), (first_filling, end_filling) in families:
        frame_parts, slots, position, member_count = [], [], int(text_offsets[leader]), next_leader - leader
        for filling in range(first_filling, end_filling, member_count):
            frame_parts.append(content[position : byte_ranges[filling][0]])
            position = byte_ranges[filling][1]
            slot_ranges = byte_ranges[filling : filling + member_count]
            slots.append(list(dict.fromkeys(content[start:end].decode() for start, end in slot_ranges)))
        frame_parts.append(content[position : text_offsets[leader + 1]])
        yield SLOT_MARKER.join(part.decode().replace(SLOT_MARKER, "_") for part in frame_parts), slots


def _choose_keywords(first_skeletons: pa.Array, last_skeletons: pa.Array) -> list[str]:
    """Name each frame by the words that the fewest other frames contain, preferring long words, in frame order."""
    frames = []
    for first, last in zip(first_skeletons.to_pylist(), last_skeletons.to_pylist(), strict=True):
        last_words = set(last.split())
        frames.append([word for word in dict.fromkeys(first.split()) if word in last_words])
    frame_counts = Counter(word for frame in frames for word in frame)
    names = []
    for frame in frames:
        keywords = sorted(frame, key=lambda word: (len(word) < 2, frame_counts[word], -len(word)))[:KEYWORD_COUNT]
        names.append(" ".join(sorted(keywords, key=frame.index)))
    return names
