"""Texts as tokens: a CJK character, a word, a number, an operator or an emoji. Sentence punctuation is left out."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.errors import DedupError
from hf_dedup.kernels import tokens as kernels
from hf_dedup.text.arrays import Texts, from_buffers, to_buffers
from hf_dedup.text.characters import get_character_table

MAX_TEXT_BYTES = 2**31 - 1 - kernels.LOOKAHEAD_PADDING


class Tokens(NamedTuple):
    """The concatenated tokens of n texts. Those of text i are at offsets[i]:offsets[i + 1]."""

    hashes: NDArray[np.uint64]
    kinds: NDArray[np.uint8]
    starts: NDArray[np.int32]  # in bytes, within the token's own text
    ends: NDArray[np.int32]
    offsets: NDArray[np.int64]
    flags: NDArray[np.uint8]

    def take_texts(self, texts: NDArray[np.int64]) -> "Tokens":
        """Return the tokens of `texts`, which may repeat. Arrow copies each text's values as one string."""

        def gather_values(values: NDArray[Any]) -> NDArray[Any]:
            data, offsets = to_buffers(from_buffers(values.view(np.uint8), self.offsets * values.itemsize).take(texts))
            return np.array(data[: offsets[-1]].view(values.dtype))  # writable, as the kernels were compiled for

        by_token: list[NDArray[Any]] = [self.hashes, self.kinds, self.starts, self.ends, self.flags]
        hashes, kinds, starts, ends, flags = map(gather_values, by_token)
        return Tokens(hashes, kinds, starts, ends, np.append(0, np.cumsum(np.diff(self.offsets)[texts])), flags)


def tokenize_texts(texts: Texts, *, by_character: bool = False) -> Tokens:
    """Fold case, width and Chinese script, and split. With `by_character`, words and numbers are split too."""
    data, offsets = to_buffers(texts)
    capacity = offsets[-1] - offsets[0]
    hashes, kinds, flags = np.empty(capacity, np.uint64), np.empty(capacity, np.uint8), np.empty(capacity, np.uint8)
    starts, ends = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    token_offsets = np.empty(len(offsets), np.int64)
    kernels.tokenize_texts(
        data, offsets, get_character_table(), by_character, *_allocate_scratch(offsets), hashes, kinds, starts, ends,
        flags, token_offsets,
    )  # fmt: skip
    token_count = token_offsets[-1]
    return Tokens(
        hashes[:token_count],
        kinds[:token_count],
        starts[:token_count],
        ends[:token_count],
        token_offsets,
        flags[:token_count],
    )


def normalise_texts(texts: Texts) -> pa.Array:
    """Fold `texts` as tokens are folded, but keep spacing and punctuation. Accents become combining marks."""
    data, offsets = to_buffers(texts)
    folded, folded_offsets = np.empty(4 * (offsets[-1] - offsets[0]), np.uint8), np.empty(len(offsets), np.int64)
    kernels.normalise_texts(data, offsets, get_character_table(), *_allocate_scratch(offsets), folded, folded_offsets)
    return from_buffers(folded[: folded_offsets[-1]], folded_offsets)


def _allocate_scratch(offsets: NDArray[np.int64]) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
    max_bytes = int(np.diff(offsets).max(initial=0))
    if max_bytes > MAX_TEXT_BYTES:
        raise DedupError(f"a text of {max_bytes:,} bytes is over the limit of {MAX_TEXT_BYTES:,}; split it")
    return np.empty(max_bytes + kernels.LOOKAHEAD_PADDING, np.uint32), np.empty(
        max_bytes + kernels.LOOKAHEAD_PADDING, np.int32
    )
