"""The GPU back end, which feeds token ids to the model in batches of a few fixed shapes.

`SentenceTransformer.encode` leaves a GPU waiting for Python. A GPU also selects its kernels, and so its rounding, by
the batch shape. Here only the length of a text determines that shape, so its vector does not depend on the other texts.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.catalogue import PROBE
from hf_dedup.encoders.pytorch import TorchBackend
from hf_dedup.encoders.tokenization import ModelTokenizer, batch_by_width
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import IntArray

BATCH_TOKENS = 1 << 15
CHUNK_TEXTS = 2048  # a multiple of the rows in any batch
MIN_WIDTH = 32
MIN_COSINE = 0.999  # to `encode`, which differs by its rounding alone


class FixedShapeBackend:
    def __init__(self, original: TorchBackend, tokenizer: ModelTokenizer) -> None:
        import torch

        self.original, self.tokenizer, self.reads = original, tokenizer, original.reads
        self.name, self.dimension, self.window = original.name, original.dimension, original.window
        self.constants, self.padding = original.get_constant_features(), original.model.tokenizer.pad_token_id or 0
        device = original.model.device
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        self.cache_key = original.cache_key and f"{original.cache_key} {device_name} {torch.__version__} {BATCH_TOKENS}"

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """Embed `texts` in chunks, while another thread tokenises the following chunks."""
        chunks = (texts[start : start + CHUNK_TEXTS] for start in range(0, len(texts), CHUNK_TEXTS))
        results = [self._embed_ids(ids) for ids in map_in_threads(self.tokenizer.encode_texts, chunks, 1)]
        return np.concatenate([vectors.cpu().numpy()[order] for vectors, order in results])

    def _embed_ids(self, ids: list[list[int]]) -> tuple[Any, IntArray]:
        """Return the vectors as a tensor on the device, and the order that restores that of `ids`."""
        import torch

        widths = [min(max(1 << (len(tokens) - 1).bit_length(), MIN_WIDTH), self.window) for tokens in ids]
        batches = batch_by_width(widths, BATCH_TOKENS)
        outputs = self.original.call_model(
            lambda: [self._embed_batch([ids[row] for row in rows], widths[rows[0]]) for rows in batches]
        )
        return torch.cat(outputs), np.argsort(np.concatenate(batches))

    def _embed_batch(self, ids: Sequence[Sequence[int]], width: int) -> Any:
        """Embed one padded batch. One row is always padding, because transformers uses another kernel without any."""
        import torch

        lengths = np.ones(max(BATCH_TOKENS // width, 1) + 1, np.int64)
        lengths[: len(ids)] = list(map(len, ids))
        mask = np.arange(width) < lengths[:, None]
        tokens = np.full(mask.shape, self.padding, np.int64)
        tokens[: len(ids)][mask[: len(ids)]] = np.fromiter(chain.from_iterable(ids), np.int64)
        model = self.original.model
        tokens, mask = torch.from_numpy(np.stack([tokens, mask])).to(model.device)
        with torch.inference_mode():
            features = model({**self.constants, "input_ids": tokens, "attention_mask": mask})
        return features["sentence_embedding"][: len(ids)].float()


def create_gpu_backend(original: TorchBackend) -> FixedShapeBackend | TorchBackend:
    """Return a `FixedShapeBackend`, or `original` if the model's own `encode` gives different vectors."""
    if original.tokenizer:
        with suppress(Exception):  # a model that needs other inputs fails in its own way
            fixed = FixedShapeBackend(original, original.tokenizer)
            [vector] = fixed.embed([PROBE])
            if vector @ original.probe[0] >= MIN_COSINE * np.linalg.norm(vector):
                return fixed
    return original
