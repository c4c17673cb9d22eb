"""A back end for a user's function from texts to vectors, or for an object with such an `encode` method."""

import inspect
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from hf_dedup.encoders.catalogue import PROBE
from hf_dedup.errors import DedupError
from hf_dedup.runtime.plugins import get_import_path, import_object

IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


class CallableBackend:
    name = "callable"
    window = 512  # unknown; this only sets the length of the chunks of long rows
    cache_key = None

    def __init__(self, model: Any) -> None:
        self.function, self.label = getattr(model, "encode", model), get_import_path(model)
        if not callable(self.function) or inspect.isclass(model):
            raise DedupError(f"the model {self.label} is not a name, a function or an object with an encode method")
        self.dimension = 0
        self.probe = self.embed([PROBE])
        self.dimension = self.probe.shape[1]

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        output = self.function(texts)
        try:
            vectors = np.array(output, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise DedupError(f"the model {self.label} must return an array of numbers: {error}") from None
        if vectors.ndim != 2 or not vectors.size or vectors.shape != (len(texts), self.dimension or vectors.shape[1]):
            raise DedupError(
                f"the model {self.label} returned the shape {vectors.shape} for {len(texts)} texts; "
                "it must return one vector for each text, always of one length"
            )
        return vectors

    def reads(self, texts: list[str]) -> list[bool]:
        return [True] * len(texts)


def resolve_model(model: Any) -> Any:
    """Import `model` if it is a MODULE:FUNCTION string, and return any other value unchanged."""
    is_path = isinstance(model, str) and IMPORT_PATH.fullmatch(model)
    return import_object(model, "model", "is its directory on PYTHONPATH?") if is_path else model


def hash_code(model: Any, extra: bytes = b"") -> str:
    """Hash the code of `model` and its source file, which covers the helper functions in that file."""
    function = getattr(model, "encode", getattr(model, "func", model))  # `func` is what a partial calls
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    state = xxh3_64(get_import_path(model).encode() + extra)
    if code:
        state.update(code.co_code + repr((code.co_names, [c for c in code.co_consts if np.isscalar(c)])).encode())
        with suppress(OSError):  # defined interactively
            state.update(Path(code.co_filename).read_bytes())
    return state.hexdigest()
