"""A back end for Model2Vec models, such as minishlab/potion-base-8M, on their Rust library."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.tokenization import ModelTokenizer, load_tokenizer, truncate_text
from hf_dedup.errors import DedupError

WINDOW = 512


class Model2VecBackend:
    name = "model2vec"
    window = WINDOW
    cache_key = None  # embedding is faster than a cache lookup

    def __init__(self, directory: Path) -> None:
        from model2vec_rs import StaticModel

        try:
            self.directory, self.model = directory, StaticModel.from_pretrained(directory, max_length=WINDOW)
        except (OSError, ValueError, RuntimeError) as error:
            raise DedupError(f"cannot load the Model2Vec model in {directory}: {error}") from None
        self.dimension = self.model.dim

    @cached_property
    def tokenizer(self) -> ModelTokenizer:
        return ModelTokenizer(load_tokenizer(self.directory / "tokenizer.json"), WINDOW)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        return self.model.encode([truncate_text(text, WINDOW) for text in texts])

    def reads(self, texts: list[str]) -> Sequence[bool]:
        max_characters = WINDOW * self.model.tokenizer.median_token_length  # the library also cuts by characters
        return [
            is_complete and len(text) <= max_characters
            for text, is_complete in zip(texts, self.tokenizer.reads(texts), strict=True)
        ]


def is_model2vec(directory: Path) -> bool:
    """Return whether `directory` holds weights and a config whose `model_type` is "model2vec" or absent."""
    with suppress(OSError, ValueError, AttributeError):
        model_type = json.loads((directory / "config.json").read_bytes()).get("model_type", "model2vec")
        return model_type == "model2vec" and (directory / "model.safetensors").exists()
    return False
