"""The protocol of a layer, and the lookup of layers by name."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.errors import DedupError
from hf_dedup.layers.partition import Partition
from hf_dedup.profile import Profile
from hf_dedup.runtime.plugins import import_object
from hf_dedup.settings import LAYERS, Settings
from hf_dedup.typing import BoolArray

if TYPE_CHECKING:
    from hf_dedup.layers.search import DuplicateSearch

POSITION_BITS = 24  # an index overwrites the low bits of a bucket key with the row's position in its segment


@dataclass(frozen=True, kw_only=True)
class BucketKeys:
    """The keys under which an index stores rows for one layer, and the limits of a lookup.

    Attributes:
        keys: uint64[bands, rows]. Rows share a bucket if their keys in one band are equal above `POSITION_BITS`.
        depth: A lookup reads the first row of a bucket and its last `depth` rows.
        sketches: uint8[rows, width], stored with the rows to filter a bucket without reading text.
        min_agreement: The number of equal sketch positions that a candidate needs.
        max_matches: The number of candidates per new row, by descending agreement. None for no limit.
        min_limited_size: Buckets with fewer rows are exempt from `max_matches`.
    """

    keys: NDArray[np.uint64]
    depth: int
    sketches: NDArray[np.uint8] | None = None
    min_agreement: int = 0
    max_matches: int | None = None
    min_limited_size: int = 0


@runtime_checkable
class Layer(Protocol):
    """One way to find similar rows. A layer that reads rows only through `search.backend` runs on every engine."""

    name: str

    def run(self, search: "DuplicateSearch") -> None:
        """Find candidates among `search.active_rows`, and record them with `search.add_candidates`."""

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        """Return which scored pairs meet this layer's threshold. `pairs` has a boolean column `same_core`."""

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> BucketKeys | None:
        """Return the keys by which an index finds this layer's candidates, or None if it needs none.

        An index always looks up fingerprints and core hashes, and the embeddings if it stores any.
        """


def load_layers(settings: Settings) -> list[Layer]:
    """Return the layers of `settings.layers` in execution order: the cheapest first, so that later ones get fewer rows.

    A name in `LAYERS` is the `LAYER` attribute of that module in this package. MODULE:NAME names a layer class or
    instance, which runs after the near layer. Without the near layer, the conflict layer replaces it.
    """
    layers: list[Layer] = []
    for name in LAYERS:
        if name in settings.layers:
            layers.append(import_module(f"{__package__}.{name}").LAYER)
        elif name == "near":
            layers.append(import_module(f"{__package__}.conflict").LAYER)
        if name == "near":
            layers += [_import_layer(path) for path in sorted(set(settings.layers).difference(LAYERS))]
    names = [layer.name for layer in layers]
    if repeated_names := {name for name in names if names.count(name) > 1}:
        raise DedupError(f"two layers have the name {min(repeated_names)!r}; each needs its own `name` attribute")
    return layers


def _import_layer(path: str) -> Layer:
    imported = import_object(path, "layer", "check that its directory is on PYTHONPATH")
    layer = imported() if isinstance(imported, type) else imported
    if not isinstance(layer, Layer):
        raise DedupError(f"the layer {path!r} must have name, run, is_candidate and compute_bucket_keys")
    return layer
