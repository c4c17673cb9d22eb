"""A SentencePiece unigram tokeniser whose tables are plain arrays, so that they load at once, and mean pooling.

The vocabulary is an open-addressed table of every prefix of every piece: `keys` (uint64, 0 where free, a power of two
long) holds a prefix's hash, and `pieces` (int32) its id, or -1 where it is only a prefix.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.typing import FloatArray, IntArray

SPACE = 0x2581  # starts each word
UNKNOWN_SCORE = -40.0  # below any piece's log-probability
MIX = np.uint64(0x9E3779B97F4A7C15)

CodePoints = NDArray[np.uint32]
PrefixHashes = NDArray[np.uint64]
PieceIds = NDArray[np.int32]


@inline_kernel
def _extend_hash(key: np.uint64, code: np.uint32) -> np.uint64:
    mixed = (key + np.uint64(code) + np.uint64(1)) * MIX
    return mixed ^ (mixed >> np.uint64(32))


@inline_kernel
def _find_prefix_slot(keys: PrefixHashes, key: np.uint64) -> np.int64:
    slot = np.int64(key >> np.uint64(8)) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def index_pieces(codes: CodePoints, offsets: IntArray, keys: PrefixHashes, pieces: PieceIds) -> None:
    """Insert the pieces, given as code points, into an empty table that has more slots than `codes` has values."""
    for piece in range(len(offsets) - 1):
        key = np.uint64(0)
        for index in range(offsets[piece], offsets[piece + 1]):
            key = _extend_hash(key, codes[index])
            keys[_find_prefix_slot(keys, key)] = key
        pieces[_find_prefix_slot(keys, key)] = piece


@kernel
def normalise_code_points(
    codes: CodePoints, offsets: IntArray, spellings: CodePoints, starts: IntArray
) -> tuple[CodePoints, IntArray]:
    """Replace each code by `spellings[starts[code]:starts[code + 1]]`, and open each word with one SPACE."""
    size = len(offsets)
    for code in codes:
        size += starts[code + 1] - starts[code]
    normalised, ends, size = np.empty(size, np.uint32), np.zeros_like(offsets), 0
    for text in range(len(offsets) - 1):
        after_space = True
        for code in codes[offsets[text] : offsets[text + 1]]:
            for index in range(starts[code], starts[code + 1]):
                if spellings[index] != SPACE:
                    normalised[size] = SPACE
                    size += after_space
                    normalised[size] = spellings[index]
                    size += 1
                after_space = spellings[index] == SPACE
        ends[text + 1] = size
    return normalised[:size], ends


@kernel
def segment_texts(
    codes: CodePoints, offsets: IntArray, keys: PrefixHashes, pieces: PieceIds, scores: FloatArray
) -> tuple[PieceIds, IntArray]:
    """Return the most likely pieces of each text, by Viterbi's algorithm. An uncovered character is -1."""
    max_length = np.diff(offsets).max() + 1
    best_score, piece_start, last_piece = (
        np.empty(max_length),
        np.empty(max_length, np.int64),
        np.empty(max_length, np.int32),
    )
    ids, ends, count = np.empty(len(codes), np.int32), np.zeros_like(offsets), 0
    for row in range(len(offsets) - 1):
        text = codes[offsets[row] : offsets[row + 1]]
        best_score[0], best_score[1 : len(text) + 1] = 0, -np.inf
        for start in range(len(text)):
            if best_score[start] + UNKNOWN_SCORE > best_score[start + 1]:
                best_score[start + 1], piece_start[start + 1], last_piece[start + 1] = (
                    best_score[start] + UNKNOWN_SCORE,
                    start,
                    -1,
                )
            key = np.uint64(0)
            for end in range(start + 1, len(text) + 1):
                key = _extend_hash(key, text[end - 1])
                slot = _find_prefix_slot(keys, key)
                if keys[slot] == 0:
                    break
                piece = pieces[slot]
                if piece >= 0 and best_score[start] + scores[piece] > best_score[end]:
                    best_score[end], piece_start[end], last_piece[end] = best_score[start] + scores[piece], start, piece
                if end < len(text) and text[end] == SPACE:  # no piece spans two words
                    break
        end = len(text)
        while end:
            ids[count], end = last_piece[end], piece_start[end]
            count += 1
        ids[ends[row] : count] = ids[ends[row] : count][::-1].copy()
        ends[row + 1] = count
    return ids[:count], ends


@kernel
def pool_vectors(
    ids: PieceIds, offsets: IntArray, window: int, table: NDArray[np.int8], weights: FloatArray
) -> FloatArray:
    """Return float32[texts, dimension]: the weighted sum of the `table` rows of each text's first `window` pieces."""
    sums = np.zeros((len(offsets) - 1, table.shape[1]), np.float32)
    for text in range(len(sums)):
        total = sums[text]
        for piece in ids[offsets[text] : offsets[text + 1]][:window]:
            if piece >= 0:
                vector, weight = table[piece], weights[piece]
                for column in range(len(total)):
                    total[column] += weight * np.float32(vector[column])
    return sums
