"""A picklable handle on the model of a run."""

from typing import Any

from hf_dedup.encoders.encoder import Encoder, Model, load_encoder


class LazyEncoder:
    """Loads a model on first use. It pickles without the loaded encoder, so a cluster's driver never loads one."""

    def __init__(self, model: Model | Encoder, device: str | None = None, prompt: str = "") -> None:
        self.model, self.device, self.prompt = model, device, prompt
        self._encoder = model if isinstance(model, Encoder) else None

    def load(self) -> Encoder:
        """Return the encoder. Each process loads a model once."""
        self._encoder = self._encoder or load_encoder(self.model, self.device, self.prompt)
        return self._encoder

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyEncoder, (self.model, self.device, self.prompt)
