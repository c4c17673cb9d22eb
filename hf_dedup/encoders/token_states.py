"""The hidden states of a BERT-like encoder, one vector per token and layer, for the pair head."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.encoder import Encoder
from hf_dedup.encoders.gpu import FixedShapeBackend
from hf_dedup.encoders.int8 import Int8Backend, get_compiled_model, import_openvino, infer_batch
from hf_dedup.encoders.pytorch import TorchBackend
from hf_dedup.encoders.tokenization import ModelTokenizer, batch_by_width
from hf_dedup.typing import FloatArray, IntArray

CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 512, 8192
NORMS_PER_LAYER = 2  # after the attention and after the feed-forward block; one more follows the embeddings


@dataclass(frozen=True)
class TokenStates:
    """The tokens of several texts, concatenated. Text i has the tokens offsets[i]:offsets[i + 1]."""

    ids: IntArray
    states: NDArray[np.float16]  # [tokens, layers * dimension]; a unit vector per layer
    offsets: IntArray


@dataclass(frozen=True)
class _LayerOutputs:
    """A graph transformation that replaces the model's output by that of `layers`. Later layers are then not run."""

    layers: tuple[int, ...]

    def __call__(self, model: Any) -> Any:
        openvino = import_openvino()
        norms = [node for node in model.get_ordered_ops() if node.get_type_name() == "MVN"]
        outputs = []
        for layer in self.layers:
            node = norms[NORMS_PER_LAYER * layer]
            for operation in ("Multiply", "Add"):  # the layer norm's scale and bias
                consumers = (target.get_node() for target in node.output(0).get_target_inputs())
                node = next(consumer for consumer in consumers if consumer.get_type_name() == operation)
            outputs.append(node.output(0))
        return openvino.Model([openvino.opset13.concat(outputs, -1)], model.get_parameters())


class TokenStateEncoder:
    """Computes the states of `layers`, counted from 1, on the back end of a sentence encoder."""

    def __init__(self, backend: Int8Backend | TorchBackend, tokenizer: ModelTokenizer, layers: tuple[int, ...]) -> None:
        self.backend, self.tokenizer, self.layers = backend, tokenizer, layers
        on_cpu = isinstance(backend, Int8Backend) or backend.on_cpu
        self.batch_tokens = CPU_BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS
        self._thread_state = threading.local()

    def encode_ids(self, token_ids: Sequence[Sequence[int]]) -> TokenStates:
        """Return the states of each list of `token_ids`. Batches have no padding, so texts do not affect each other."""
        offsets = np.cumsum([0, *map(len, token_ids)])
        ids = np.empty(offsets[-1], np.int64)
        states = np.empty((offsets[-1], len(self.layers) * self.backend.dimension), np.float16)
        for texts in batch_by_width(map(len, token_ids), self.batch_tokens):
            batch = np.array([token_ids[text] for text in texts], np.int64)
            hidden = self._run_model(batch).reshape(*batch.shape, len(self.layers), -1)
            hidden /= np.sqrt(np.einsum("...i,...i", hidden, hidden))[..., None]
            tokens = offsets[texts, None] + np.arange(batch.shape[1])
            ids[tokens], states[tokens] = batch, hidden.reshape(*batch.shape, -1)
        return TokenStates(ids, states, offsets)

    def _run_model(self, ids: IntArray) -> FloatArray:
        if isinstance(self.backend, Int8Backend):
            model = get_compiled_model(self.backend.directory / "model.xml", _LayerOutputs(self.layers))
            return infer_batch(model, self._thread_state, ids)
        import torch

        transformer = self.backend.model[0].auto_model
        # A GPU's rounding depends on the batch shape, so there the shape must depend only on the width.
        shape = ids.shape if self.backend.on_cpu else (max(self.batch_tokens // ids.shape[1], 1), ids.shape[1])

        def run_transformer() -> Any:
            with torch.inference_mode():
                batch = torch.from_numpy(np.resize(ids, shape)).to(transformer.device)
                hidden = transformer(input_ids=batch, output_hidden_states=True).hidden_states
                return torch.cat([hidden[layer][: len(ids)] for layer in self.layers], -1).float().cpu().numpy()

        return np.asarray(self.backend.call_model(run_transformer))


def create_token_state_encoder(encoder: Encoder, layers: tuple[int, ...]) -> TokenStateEncoder | None:
    """Return a `TokenStateEncoder` on the model of `encoder`, or None if that is not a transformer."""
    backend = encoder.implementation
    backend = backend.original if isinstance(backend, FixedShapeBackend) else backend
    if isinstance(backend, Int8Backend | TorchBackend) and backend.tokenizer:
        return TokenStateEncoder(backend, backend.tokenizer, layers)
    return None
