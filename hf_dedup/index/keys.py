"""The bucket keys under which an index stores rows, and a version that detects when they must be recomputed."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from hf_dedup import text
from hf_dedup.corpus import Corpus
from hf_dedup.layers.base import POSITION_BITS, BucketKeys, load_layers
from hf_dedup.layers.keys import add_row_keys, get_row_keys
from hf_dedup.layers.partition import Partition, matrix_to_column
from hf_dedup.layers.request_keys import compute_request_keys
from hf_dedup.profile import Profile
from hf_dedup.rows.sides import SIDES_SCHEMA
from hf_dedup.settings import Settings
from hf_dedup.text.batch import as_hex
from hf_dedup.text.characters import get_character_table
from hf_dedup.version import __version__

POSITION_MASK = np.uint64((1 << POSITION_BITS) - 1)
PROBE_PATH = Path(__file__).with_name("probe.txt")


@dataclass(frozen=True)
class IndexKeys:
    """The keys of some rows. A segment stores the bands in the order of `by_layer`."""

    by_layer: dict[str, BucketKeys]  # "exact" is first: its bands are the fingerprint and the core hash
    fingerprints: NDArray[np.uint64]

    def get_bands(self) -> NDArray[np.uint64]:
        """Return uint64[bands, rows] for all layers, with the position bits cleared."""
        return np.concatenate([buckets.keys for buckets in self.by_layer.values()]) & ~POSITION_MASK

    def get_columns(self) -> dict[str, pa.Array]:
        """Return the columns that a segment stores with the rows: the fingerprint, and each layer's sketch."""
        sketches = {name: buckets.sketches for name, buckets in self.by_layer.items()}
        columns = {
            f"{name}_sketch": matrix_to_column(matrix) for name, matrix in sketches.items() if matrix is not None
        }
        return {"fingerprint": as_hex(self.fingerprints), **columns}


def compute_index_keys(sides: pa.Table, settings: Settings, profile: Profile) -> IndexKeys:
    """Return the keys of each row of `sides` for `settings.layers`."""
    partition = Partition(Corpus.from_sides(sides), settings)
    add_row_keys(partition, profile.common_ngrams)
    fingerprints, core_hashes, *_ = get_row_keys(partition)
    by_layer = {"exact": BucketKeys(keys=np.stack([fingerprints[:, 0], core_hashes]), depth=1)}
    for layer in load_layers(settings):
        if buckets := layer.compute_bucket_keys(partition, profile):
            by_layer[layer.name] = buckets
    # Rows with the same prompt share a group even if no layer proposes them.
    by_layer["request"] = BucketKeys(
        keys=compute_request_keys(sides, settings)[None], depth=settings.max_per_group or 0
    )
    return IndexKeys(by_layer, fingerprints)


def compute_keys_version(settings: Settings) -> str:
    """Return a hash that changes whenever stored keys might differ from newly computed ones.

    The keys of the probe texts detect a change of hashes or bands. No probe covers every rule, so the release, the
    character folding table and the word lists are hashed too.
    """
    probes = pa.array(PROBE_PATH.read_text(encoding="utf-8").splitlines(), pa.large_string())
    keys = compute_index_keys(pa.table(dict.fromkeys(SIDES_SCHEMA.names, probes), SIDES_SCHEMA), settings, Profile())
    digest = hashlib.sha256(keys.get_bands().tobytes())
    digest.update(__version__.encode() + xxh3_128_digest(get_character_table().data))
    for path in sorted(Path(text.__file__).parent.rglob("*.toml")):
        digest.update(path.read_bytes())
    if "template" in settings.layers:
        from hf_dedup.text.skeleton import compute_skeletons  # slow import: the stemmer and the segmenter
        from hf_dedup.text.words import get_segmenter_identity

        digest.update(
            ascii([get_segmenter_identity(settings), compute_skeletons(probes, settings).to_pylist()]).encode()
        )
    return digest.hexdigest()[:32]
