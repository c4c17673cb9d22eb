"""The interface of a learned pair scorer, and its implementation by a small head on the encoder's token states.

To add a scorer, implement `PairScorer` and return it from `load_pair_scorer`.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file
from xxhash import xxh3_64_hexdigest

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, Encoder, vector_cache
from hf_dedup.encoders.token_states import TokenStateEncoder, TokenStates, create_token_state_encoder
from hf_dedup.encoders.tokenization import batch_by_width
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.scoring import pair_head
from hf_dedup.text.arrays import get_byte_lengths, split_by_size
from hf_dedup.typing import FloatArray, IntArray

HEAD_DIRECTORY = Path(__file__).with_name("heads")
HEAD_LAYERS = {ENGLISH: (1, 3), MULTILINGUAL: (2, 4)}  # early layers, so the encoder's other layers need not run
MAX_TOKENS = 96  # per text; the heads were trained on none longer
WIDTH_STEP = 4  # pairs are padded to a multiple of this many tokens
BATCH_TOKENS = 1024
BLOCK_BYTES = 1 << 18  # of pair text per thread; its token states take at most about 100 MB


class PairLogits(NamedTuple):
    """Log-odds for each pair. NaN where the scorer cannot read a text."""

    same_request: FloatArray  # the texts ask for the same thing
    equivalent: FloatArray  # stricter: no word of them was replaced by a related word with another meaning


class PairScorer(Protocol):
    def score_pairs(self, a: pa.Array, b: pa.Array) -> PairLogits:
        """Compare text i of `a` with text i of `b`. The result must be symmetric and independent of other pairs."""

    def score_courtesy(self, texts: Sequence[str]) -> FloatArray:
        """Return, for each lower-case phrase, the log-odds that it is only a greeting, a thanks or a closing."""


class HeadScorer:
    """A `PairScorer` that runs `pair_head` in NumPy, and keeps its logits in the embedding cache."""

    def __init__(self, encoder: Encoder, path: Path, layers: tuple[int, ...]) -> None:
        self.encoder, self.layers = encoder, layers
        self.weights = {name: tensor.astype(np.float32) for name, tensor in load_file(path).items()}
        self.checksum = xxh3_64_hexdigest(path.read_bytes())

    @cached_property
    def token_encoder(self) -> TokenStateEncoder | None:
        return create_token_state_encoder(self.encoder, self.layers)

    def score_pairs(self, a: pa.Array, b: pa.Array) -> PairLogits:
        logits = np.full((len(a), len(pair_head.OUTPUTS)), np.nan, np.float32)
        coded = pa.concat_arrays([a, b]).dictionary_encode()
        texts, pairs = coded.dictionary.to_pylist(), coded.indices.to_numpy().astype(np.int64).reshape(2, -1).T
        cache_key = self.encoder.implementation.cache_key if vector_cache.get_max_bytes() else None
        key_texts = (repr(sorted([texts[first], texts[second]])) for first, second in pairs.tolist())
        keys = vector_cache.hash_texts(key_texts, f"{cache_key} pair head {self.checksum}")
        missing = np.arange(len(pairs))
        if cache_key:
            missing = vector_cache.fill_cached_vectors(logits, keys, missing)
        if len(missing) and (token_encoder := self.token_encoder):
            missing = missing[_order_by_shared_texts(pairs[missing], len(texts))]
            sizes = get_byte_lengths(coded.dictionary)[pairs[missing]].sum(axis=1)
            blocks = [pairs[missing[span]] for span in split_by_size(sizes, BLOCK_BYTES)]
            results = map_in_threads(lambda block: self._score_block(token_encoder, texts, block), blocks)
            logits[missing] = np.concatenate(list(results))
            if cache_key:
                vector_cache.store_vectors(keys[missing], logits[missing])
        return PairLogits(*logits.T)

    def score_courtesy(self, texts: Sequence[str]) -> FloatArray:
        logits: FloatArray = pair_head.compute_courtesy_logits(self.weights, self.encoder.encode(texts)).round(3)
        logits[~self.encoder.reads(texts)] = np.nan
        return logits

    def _score_block(self, token_encoder: TokenStateEncoder, texts: list[str], pairs: IntArray) -> FloatArray:
        """Encode each distinct text of `pairs` once, and run the head on batches of one padded width."""
        text_indices, pairs = np.unique(pairs, return_inverse=True)
        token_ids = token_encoder.tokenizer.encode_texts([texts[index] for index in text_indices.tolist()])
        lengths = np.fromiter(map(len, token_ids), np.int64)[pairs].max(axis=1)
        readable = np.flatnonzero(lengths <= MAX_TOKENS)
        text_indices, readable_pairs = np.unique(pairs[readable], return_inverse=True)
        encoded = token_encoder.encode_ids([token_ids[index] for index in text_indices.tolist()])
        widths = get_padded_width(lengths[readable])
        logits = np.full((len(pairs), len(pair_head.OUTPUTS)), np.nan, np.float32)
        for batch in batch_by_width(widths.tolist(), BATCH_TOKENS):
            sides = [pad_texts(encoded, side, widths[batch[0]]) for side in readable_pairs[batch].T]
            a, b = (pair_head.TokenBatch(ids, states.astype(np.float32)) for ids, states in sides)
            logits[readable[batch]] = pair_head.compute_logits(np, self.weights, a, b, len(self.layers))
        return logits.round(3)  # the last bits vary with the processor, and must not change a verdict


def get_head_path(model: str) -> Path:
    return HEAD_DIRECTORY / f"{model.rpartition('/')[2]}.safetensors"


def get_padded_width(lengths: IntArray) -> IntArray:
    """Return a width above each of `lengths`: the head expects every text to end in padding."""
    return (lengths // WIDTH_STEP + 1) * WIDTH_STEP


def pad_texts(encoded: TokenStates, texts: IntArray, width: int) -> pair_head.TokenBatch:
    """Gather `texts` into a batch of `width` tokens each. The states of padding tokens are arbitrary."""
    tokens, ends = encoded.offsets[texts, None] + np.arange(width), encoded.offsets[texts + 1, None]
    clipped = np.minimum(tokens, ends - 1)
    return pair_head.TokenBatch(np.where(tokens < ends, encoded.ids[clipped], -1), encoded.states[clipped])


@cache
def load_pair_scorer(encoder: Encoder) -> PairScorer | None:
    """Return the scorer for `encoder`, or None if there is none. Pairs are then scored by their features alone."""
    model = encoder.name.partition("@")[0]
    if model not in HEAD_LAYERS or encoder.prompt:
        return None
    return HeadScorer(encoder, get_head_path(model), HEAD_LAYERS[model])


def _order_by_shared_texts(pairs: IntArray, text_count: int) -> IntArray:
    """Return an order of `pairs` in which those that share a text are close, so that few texts are encoded twice."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    graph = csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(text_count, text_count))
    positions = np.argsort(reverse_cuthill_mckee(graph))
    return np.argsort(positions[pairs].min(axis=1), kind="stable")
