"""The parameters that a run fits on its whole corpus. With the same profile, every engine finds the same pairs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.typing import Vectors

# Of a vector's squared norm. An English sentence has slightly less than this along the common directions.
MAX_COMMON_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Fitted parameters. The field names are stored in output directories and indexes."""

    common_ngrams: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))  # sorted
    model: str | None = None
    revision: str | None = None
    backend: str | None = None
    semantic_threshold: float | None = None
    cosine_scale: float = 1.0  # multiplies 1 - cosine, to match the range of the models that the score was fitted on
    mean: Vectors | None = None  # subtracted from the embeddings if `Settings.centre` is set
    common_directions: Vectors | None = None  # orthonormal rows; see `layers.embedding.fit_common_directions`
    centroids: Vectors | None = None  # of the IVF cells; None if an exact search is fast enough
    topics: dict[str, list[float]] = field(default_factory=dict)  # each phrase's vector, moved towards its nearest rows
    topic_threshold: float | None = None

    def centre_vectors(self, vectors: Vectors) -> Vectors:
        """Return the unit vectors that the semantic layer compares: `vectors` itself if there is nothing to remove."""
        if self.mean is not None:
            centred = vectors - self.mean
        elif self.common_directions is not None:
            centred = _limit_common_share(vectors, self.common_directions)
        else:
            return vectors
        centred /= np.maximum(np.sqrt(np.einsum("ij,ij->i", centred, centred)), 1e-6)[:, None]
        return centred

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Profile":
        """Invert `to_dict`."""
        values = dict(stored)
        for name in ("common_ngrams", "mean", "common_directions", "centroids"):
            if values.get(name) is not None:
                values[name] = np.array(values[name], np.uint32 if name == "common_ngrams" else np.float32)
        return cls(**values)


def _limit_common_share(vectors: Vectors, directions: Vectors) -> Vectors:
    """Shrink unit vectors along `directions` until those hold at most `MAX_COMMON_SHARE` of the squared norm."""
    components = np.einsum("ij,kj->ik", vectors, directions)  # a matrix product's rounding depends on the batch size
    share = np.clip(np.square(components).sum(axis=1, keepdims=True), MAX_COMMON_SHARE, 0.999)
    factors = np.sqrt(MAX_COMMON_SHARE / (1 - MAX_COMMON_SHARE) * (1 - share) / share)
    shrunk: Vectors = np.einsum("ik,kj->ij", components * (factors - 1), directions)
    shrunk += vectors
    return shrunk
