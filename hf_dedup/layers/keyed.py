"""A base class for layers whose candidates are the rows with an equal key."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from hf_dedup.layers.base import BucketKeys
from hf_dedup.layers.exact import MATCHES_PER_KEY, find_equal_key_pairs
from hf_dedup.layers.lsh import MAX_BUCKET_SIZE
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.profile import Profile
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray


class KeyedLayer(ABC):
    """Implements `Layer` from `name` and `compute_keys`. The pair scorer decides the verdict of each candidate."""

    name: str

    @abstractmethod
    def compute_keys(self, texts: list[str]) -> Iterable[str]:
        """Return one key per text. A key must depend on its text only."""

    def run(self, search: DuplicateSearch) -> None:
        hashes = np.concatenate(search.backend.map_partitions(self._hash_keys))
        search.add_candidates(self, find_equal_key_pairs(hashes, search.active_rows, MATCHES_PER_KEY))

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        return np.ones(len(pairs), bool)  # there is no threshold

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> BucketKeys:
        return BucketKeys(keys=self._hash_keys(partition)[None], depth=MAX_BUCKET_SIZE)

    def _hash_keys(self, partition: Partition) -> NDArray[np.uint64]:
        keys = self.compute_keys(partition.masked_text.to_pylist())
        return np.fromiter((xxh3_64_intdigest(key.encode()) for key in keys), np.uint64, len(partition.text))
