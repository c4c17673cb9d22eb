"""The encoder interface that the rest of the package uses, and the choice of its back end."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders import callables, vector_cache
from hf_dedup.encoders.catalogue import MULTILINGUAL, STATIC, THRESHOLDS
from hf_dedup.encoders.gpu import create_gpu_backend
from hf_dedup.encoders.gpu_search import set_search_device
from hf_dedup.encoders.int8 import CONVERSION_VERSION, has_native_int8, load_int8
from hf_dedup.encoders.model2vec import Model2VecBackend, is_model2vec
from hf_dedup.encoders.pytorch import TorchBackend, get_default_device, load_model
from hf_dedup.encoders.sources import ModelSource, locate_model
from hf_dedup.errors import DedupError
from hf_dedup.runtime.plugins import get_import_path, hash_state
from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import get_cpu_count
from hf_dedup.settings import Settings
from hf_dedup.version import __version__

ROWS_PER_CORE = 1024  # embedded between two writes to the cache: a few seconds of work


class SupportsEncode(Protocol):
    def encode(self, texts: list[str], /) -> Any: ...


Model = str | os.PathLike[str] | Callable[[list[str]], Any] | SupportsEncode


class Backend(Protocol):
    name: str
    dimension: int
    window: int

    @property
    def cache_key(self) -> str | None:
        """The namespace of this back end's vectors in the cache, or None if they are not cached."""

    def embed(self, texts: list[str]) -> NDArray[np.float32]: ...

    def reads(self, texts: list[str]) -> Sequence[bool]: ...


class Encoder:
    """Encodes texts as unit vectors. Create one with `load_encoder`."""

    def __init__(self, name: str, revision: str, backend: Backend, prompt: str = "") -> None:
        self.prompt = prompt
        self.name, self.revision, self.implementation = name, revision, backend
        self.backend, self.dimension, self.window = backend.name, backend.dimension, backend.window
        self.threshold = THRESHOLDS.get(name.partition("@")[0])

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return float32[len(texts), dimension] unit vectors, with zeros where the model returns a zero vector.

        Each distinct text is embedded once, and only on a cache miss. Memory beyond the result is about 100 bytes a
        text.
        """
        return self._compute_with_cache(texts, "", self.dimension, self._embed_texts)

    def reads(self, texts: Sequence[str]) -> NDArray[np.bool_]:
        """Return False for each text that exceeds the model's window or has content outside its vocabulary."""
        return (
            self._compute_with_cache(
                texts, f" reads {__version__}", 1, lambda batch: np.c_[self.implementation.reads(batch)]
            )[:, 0]
            > 0
        )

    def add_prompt(self, prompt: str) -> "Encoder":
        """Return an encoder on the same back end that puts `prompt` before every text."""
        return Encoder(self.name, self.revision, self.implementation, prompt)

    def _compute_with_cache(
        self, texts: Sequence[str], label: str, width: int, compute: Callable[[list[str]], Any]
    ) -> NDArray[np.float32]:
        """Return `width` values for each text. `compute` receives each distinct text that is not in the cache."""
        texts = [self.prompt + text for text in texts] if self.prompt else texts
        cache_key = self.implementation.cache_key if vector_cache.get_max_bytes() else None
        keys = vector_cache.hash_texts(texts, f"{cache_key}{label}")
        _, first_rows, key_indices = np.unique(keys, return_index=True, return_inverse=True)
        values = np.empty((len(keys), width), np.float32)
        # Sorting by length fills the batches, and keeps the records of one batch adjacent in the cache.
        missing = first_rows[np.lexsort((first_rows, np.fromiter(map(len, texts), np.int64)[first_rows]))]
        if cache_key:
            missing = vector_cache.fill_cached_vectors(values, keys, missing)
        with show_progress("reading" if label else "embedding", len(missing)) as advance:
            for rows in _split_into_blocks(missing):
                values[rows] = compute([texts[row] for row in rows.tolist()])
                if cache_key:
                    vector_cache.store_vectors(keys[rows], values[rows])
                advance(len(rows))
        originals = first_rows[key_indices]
        for rows in _split_into_blocks(np.flatnonzero(originals != np.arange(len(keys)))):
            values[rows] = values[originals[rows]]
        return values

    def _embed_texts(self, texts: list[str]) -> NDArray[np.float32]:
        vectors = self.implementation.embed(texts)
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        if not np.isfinite(norms).all():
            raise DedupError(f"the model {self.name} returned a vector that holds NaN or infinity")
        vectors /= np.where(norms > 0, norms, 1)
        return vectors


_loaded_encoders: dict[tuple[object, str | None], Encoder] = {}


def load_encoder(model: Model, device: str | None = None, prompt: str = "") -> Encoder:
    """Load an encoder. A process loads each model once; the first use of a Hub model downloads and converts it.

    Args:
        model: A Hub id, a directory, "static", MODULE:FUNCTION, a function or an object with `encode`.
        device: A torch device such as "cpu" or "cuda". By default, a GPU if there is one.
        prompt: A prefix that the model requires before every text, such as "query: ".

    Returns:
        An `Encoder`.

    >>> load_encoder(lambda texts: [[len(text), 0] for text in texts]).encode(["owl"]).tolist()
    [[1.0, 0.0]]
    """
    model = callables.resolve_model(model)
    source = _find_source(model)
    key = (source or id(model), device)  # an encoder references its object, so the id is not reused
    if key not in _loaded_encoders:
        _loaded_encoders[key] = (
            Encoder(source.name, source.revision, _create_backend(source, device)) if source else _wrap_object(model)
        )
    return _loaded_encoders[key].add_prompt(prompt) if prompt else _loaded_encoders[key]


def load_multilingual_encoder(settings: Settings) -> Encoder:
    """Load `settings.model`, or the multilingual default, for a caller that cannot inspect the whole corpus."""
    return load_encoder(settings.model or MULTILINGUAL, settings.device, settings.model_prompt)


def get_model_identity(model: Model) -> str:
    """Return a string that changes with the weights or code of `model`. A missing model is downloaded, not loaded."""
    model = callables.resolve_model(model)
    if source := _find_source(model):
        return f"{source.name} {source.revision} {CONVERSION_VERSION}"
    return f"{get_import_path(model)} {callables.hash_code(model)} {hash_state(model)}"


def _find_source(model: Model) -> ModelSource | None:
    if model == STATIC:
        return locate_model(MULTILINGUAL)._replace(name=STATIC)
    return locate_model(os.fspath(model)) if isinstance(model, str | os.PathLike) else None


def _wrap_object(model: Model) -> Encoder:
    """Wrap a user's object. Its revision depends on its code and, through one probe vector, on its weights."""
    is_transformer = any(base.__name__ == "SentenceTransformer" for base in type(model).__mro__)
    backend = TorchBackend(model, None) if is_transformer else callables.CallableBackend(model)
    sample = backend.probe.round(2) + 0  # coarse, and without -0.0, so that another CPU's rounding gives the same
    return Encoder(get_import_path(model), callables.hash_code(model, sample.tobytes()), backend)


def _create_backend(source: ModelSource, device: str | None) -> Backend:
    if source.name == STATIC:
        from hf_dedup.encoders.static import StaticBackend  # it imports Numba

        return StaticBackend(source)
    if is_model2vec(source.directory):
        return Model2VecBackend(source.directory)
    device = device or get_default_device()
    if device == "cpu" and has_native_int8() and (int8 := load_int8(source)):
        return int8
    original = TorchBackend(load_model(source.directory, device), source.revision)
    if original.on_cpu:
        return original
    set_search_device(original.model.device)
    return create_gpu_backend(original)


def _split_into_blocks(rows: NDArray[np.intp]) -> Iterator[NDArray[np.intp]]:
    size = ROWS_PER_CORE * get_cpu_count()
    return (rows[start : start + size] for start in range(0, len(rows), size))
