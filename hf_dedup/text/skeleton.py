"""A text's skeleton is its content words in order. Two skeletons are compared by word edit distance."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import Stemmer
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from hf_dedup.runtime.resources import get_cpu_count, map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import Texts, as_array, get_byte_lengths, split_by_size
from hf_dedup.text.languages import list_words
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.tokens import normalise_texts
from hf_dedup.text.words import HAN, get_segmenter, splits_only_chinese

BATCH_BYTES = 8 << 20  # Python processes each distinct word of a batch once, so large batches are cheaper
MAX_CACHED_WORDS = 1 << 18
MAX_COMPARED_WORDS = 4096  # edit distance is quadratic: longer skeletons are compared in this many words at a time

_CONTENT = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:'\p{L}[\p{L}\p{M}]*)*|\p{Co}")  # a word, or a mask's placeholder
_CHINESE_NUMBER = re.compile("第?[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]*个?")


def compute_skeletons(texts: Texts, settings: Settings) -> pa.Array:
    """Return each text's folded and stemmed words, joined by spaces, without stop words or numbers."""
    array = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else as_array(texts)
    segment = get_segmenter(settings)

    def segment_batch(span: slice) -> pa.Array:
        return _segment_texts(normalise_texts(apply_masks(as_array(array[span]), settings.masks)), segment, settings)

    # A user's tokenizer may not be safe in threads, so segmenting stays in this one.
    batches = map(segment_batch, split_by_size(get_byte_lengths(array), BATCH_BYTES))
    extract_content = partial(_extract_content_words, settings=settings, word_cache={})
    return as_array(pa.chunked_array(map_in_threads(extract_content, batches), pa.large_string()))


def compute_skeleton_similarity(a: Texts, b: Texts) -> NDArray[np.float32]:
    """Return 1 - word edit distance / longer length for each pair. An empty skeleton scores 0."""
    a, b = as_array(a), as_array(b)
    if len(a) != len(b):
        raise ValueError(f"{len(a)} skeletons cannot be paired with {len(b)}")
    similarity = np.zeros(len(a), np.float32)
    for span in split_by_size(get_byte_lengths(a) + get_byte_lengths(b), BATCH_BYTES):
        word_ids, offsets = encode_words(pa.concat_arrays([a[span], b[span]]))
        # rapidfuzz is fastest on strings, so each word becomes one character from above the surrogates.
        characters = (word_ids % (0x110000 - 0xE000) + 0xE000).astype("<u4").tobytes().decode("utf-32-le")
        sequences = [characters[start:end] for start, end in pairwise(offsets.tolist())]
        similarity[span] = compute_edit_similarity(sequences[: len(sequences) // 2], sequences[len(sequences) // 2 :])
    return similarity


def compute_edit_similarity(a: list[str], b: list[str]) -> NDArray[np.float32]:
    """Return 1 - Levenshtein distance / longer length; a lower bound past `MAX_COMPARED_WORDS` edits."""
    longer = np.maximum(*(np.fromiter(map(len, side), np.int64, len(side)) for side in (a, b)))
    if not len(longer):
        return np.zeros(0, np.float32)
    edits = cpdist(a, b, scorer=Levenshtein.distance, score_cutoff=MAX_COMPARED_WORDS, workers=get_cpu_count())
    edits = edits.astype(np.int64)
    for pair in np.flatnonzero(edits > MAX_COMPARED_WORDS):
        count = -(-longer[pair] // MAX_COMPARED_WORDS)
        pieces = [
            [text[start:end] for start, end in pairwise(np.linspace(0, len(text), count + 1, dtype=int))]
            for text in (a[pair], b[pair])
        ]
        edits[pair] = sum(map(Levenshtein.distance, *pieces))
    return np.where(longer > 0, 1 - np.minimum(edits / np.maximum(longer, 1), 1), 0).astype(np.float32)


def encode_words(skeletons: pa.Array) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """Return an id for each word of `skeletons`, valid within this call, and n + 1 offsets into the ids."""
    words, offsets = _split_words(skeletons)
    present = get_byte_lengths(words.dictionary)[words.indices.to_numpy()] > 0
    return words.indices.to_numpy()[present].astype(np.uint32), _filter_offsets(present, offsets)


@lru_cache(maxsize=8)
def get_stop_words(extra_words: tuple[str, ...] = ()) -> frozenset[str]:
    """Return the shipped stop words and the folded `extra_words`."""
    return frozenset([*list_words("stop_words"), *_fold_words(extra_words)])


def _segment_texts(folded: pa.Array, segment: Callable[[str], list[str]], settings: Settings) -> pa.Array:
    """Return the `folded` texts with spaces between their words."""
    if not splits_only_chinese(settings):
        return as_array([" ".join("_".join(word.split()) for word in segment(text)) for text in folded.to_pylist()])
    chinese = pc.match_substring_regex(folded, f"[{HAN}]")
    segmented = as_array([" ".join(segment(text)) for text in folded.filter(chinese).to_pylist()])
    return pc.replace_with_mask(folded, chinese, segmented)


def _extract_content_words(spaced: pa.Array, settings: Settings, word_cache: dict[str, str]) -> pa.Array:
    """Reduce segmented texts to skeletons. `word_cache` holds the reduced words of earlier batches."""
    stop_words, stem = get_stop_words(settings.stop_words), Stemmer.Stemmer("english", 0).stemWord
    protected_words = {"_".join(word.split()) for word in _fold_words(settings.words)} - stop_words

    def reduce_word(piece: str) -> str:
        if piece in protected_words:
            return piece
        words = [piece] if piece.isalpha() else _CONTENT.findall(piece)
        words = [word for word in words if word not in stop_words and not _CHINESE_NUMBER.fullmatch(word)]
        return " ".join([stem(word) if word.isascii() else word for word in words])

    pieces, offsets = _split_words(spaced)
    distinct = pieces.dictionary.to_pylist()
    forms = [
        word_cache[piece] if piece in word_cache else unicodedata.normalize("NFC", reduce_word(piece))
        for piece in distinct
    ]
    if len(word_cache) < MAX_CACHED_WORDS:
        word_cache.update(zip(distinct, forms, strict=True))
    vocabulary = as_array(forms)
    word_ids = pieces.indices.to_numpy()
    kept = get_byte_lengths(vocabulary)[word_ids] > 0
    words = pa.LargeListArray.from_arrays(_filter_offsets(kept, offsets), vocabulary.take(word_ids[kept]))
    return pc.binary_join(words, pa.scalar(" ", pa.large_string()))


def _split_words(texts: pa.Array) -> tuple[pa.DictionaryArray, NDArray[np.int64]]:
    lists = pc.ascii_split_whitespace(texts)
    return lists.flatten().dictionary_encode(), lists.offsets.to_numpy()


def _filter_offsets(kept: NDArray[np.bool_], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(kept)]).astype(np.int64)[offsets]


def _fold_words(words: tuple[str, ...]) -> list[str]:
    return list(normalise_texts(words).to_pylist())
