"""The forward pass of the learned pair head.

Every function takes NumPy arrays or torch tensors, so that training and inference share one definition. Matrix products
are stacked per text or per pair, so a pair's logits do not depend on the other pairs in its batch.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

type Tensor = Any  # numpy.ndarray or torch.Tensor
type Weights = Mapping[str, Tensor]

OUTPUTS = ("same_request", "equivalent")
MATCH_FEATURE_COUNT = 7  # per token, in addition to one best cosine per encoder layer
CONVOLUTIONS = ("convolution_1", "convolution_2")


class TokenBatch(NamedTuple):
    """Texts padded to one length."""

    ids: Tensor  # [texts, tokens]; -1 for padding
    states: Tensor  # [texts, tokens, layers * dimension]; a unit vector per layer


def compute_logits(xp: ModuleType, weights: Weights, a: TokenBatch, b: TokenBatch, layer_count: int) -> Tensor:
    """Return logits of shape [pairs, len(OUTPUTS)]. Swapping `a` and `b` gives the same result.

    `xp` is the `numpy` or `torch` module.
    """
    dimension = a.states.shape[-1] // layer_count
    layers = [slice(start, start + dimension) for start in range(0, layer_count * dimension, dimension)]
    cosines = [a.states[..., layer] @ b.states[..., layer].mT for layer in layers]
    a, b = (TokenBatch(text.ids, apply_dense(weights, "projection", text.states)) for text in (a, b))
    pooled_a = _pool_tokens(xp, weights, _compare_tokens(xp, a, b, cosines), a.ids)
    pooled_b = _pool_tokens(xp, weights, _compare_tokens(xp, b, a, [matrix.mT for matrix in cosines]), b.ids)
    pair = xp.concatenate([pooled_a + pooled_b, abs(pooled_a - pooled_b)], axis=-1)[:, None]
    return apply_dense(weights, "output", apply_dense(weights, "pair", pair).clip(0))[:, 0]


def compute_courtesy_logits(weights: Weights, vectors: Tensor) -> Tensor:
    """Return, for each sentence embedding, the log-odds that its text is only a greeting, a thanks or a closing."""
    hidden = apply_dense(weights, "courtesy_hidden", vectors[:, None]).clip(0)
    return apply_dense(weights, "courtesy_output", hidden)[:, 0, 0]


def apply_dense(weights: Weights, name: str, inputs: Tensor) -> Tensor:
    """Apply the affine layer `name` to the last axis of `inputs`."""
    return inputs @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _compare_tokens(xp: ModuleType, text: TokenBatch, other: TokenBatch, cosines: list[Tensor]) -> Tensor:
    """Describe each token of `text` by its most similar token in `other`. The states are already projected."""
    dtype = cosines[0].dtype
    is_valid = (text.ids >= 0)[:, :, None] & (other.ids >= 0)[:, None, :]
    is_equal = xp.asarray(text.ids[:, :, None] == other.ids[:, None, :], dtype=dtype)
    cosines = [xp.where(is_valid, matrix, -1.0) for matrix in cosines]
    similarity = sum(cosines[1:], cosines[0])
    is_match = xp.asarray((similarity == xp.amax(similarity, axis=2, keepdims=True)) & is_valid, dtype=dtype)
    match = is_match / is_match.sum(axis=2, keepdims=True).clip(1)
    is_mutual = similarity == xp.amax(similarity, axis=1, keepdims=True)
    match_position = (match * xp.cumsum(xp.ones_like(match), axis=2)).sum(axis=2)
    step = match_position - xp.roll(match_position, 1, 1)
    follows_previous = xp.asarray(step == 1, dtype=dtype)
    features = [
        *(4 * (1 - xp.amax(matrix, axis=2)) for matrix in cosines),
        xp.amax(is_equal, axis=2),
        (match * is_equal).sum(axis=2),
        (match * is_mutual).sum(axis=2),
        follows_previous,
        xp.asarray(step < 0, dtype=dtype),
        xp.tanh(step / 8),
        xp.tanh((match @ match.sum(axis=1)[:, :, None])[..., 0] - 1),  # other tokens that have the same match
    ]
    difference = text.states - match @ other.states
    return xp.concatenate([xp.stack(features, axis=-1), text.states, difference, abs(difference)], axis=-1)


def _pool_tokens(xp: ModuleType, weights: Weights, features: Tensor, ids: Tensor) -> Tensor:
    """Apply the residual convolutions of width 3, and return the maximum, mean and sum over the tokens."""
    mask = xp.asarray(ids >= 0, dtype=features.dtype)[..., None]
    hidden = apply_dense(weights, "token", features).clip(0) * mask
    for name in CONVOLUTIONS:
        edge = xp.zeros_like(hidden[:, :1])
        padded = xp.concatenate([edge, hidden, edge], axis=1)
        window = xp.concatenate([padded[:, :-2], hidden, padded[:, 2:]], axis=-1)
        hidden = (hidden + apply_dense(weights, name, window).clip(0)) * mask
    total = hidden.sum(axis=1)
    return xp.concatenate([xp.amax(hidden, axis=1), total / mask.sum(axis=1), total / 32], axis=-1)
