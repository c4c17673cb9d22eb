"""The conflict layer: equal texts with different labels, and pairs that a review label marks as the same.

It runs when the near layer does not, since the near layer includes it.
"""

import numpy as np
import pyarrow as pa

from hf_dedup.layers.exact import MATCHES_PER_KEY, find_equal_key_pairs
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.profile import Profile
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, RowIndices


class ConflictLayer:
    """Scores the rows with equal core hashes, and records only the conflicts and the labelled pairs."""

    name = "conflict"

    def run(self, search: DuplicateSearch) -> None:
        search.add_candidates(self, find_core_and_labelled_pairs(search))

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        return np.asarray(pairs["same_core"].to_numpy() & (pairs["difference"].to_numpy() == Difference.conflict))

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> None:
        return None


LAYER = ConflictLayer()


def find_core_and_labelled_pairs(search: DuplicateSearch) -> RowIndices:
    """Return pairs[2, n] of active rows that have equal core hashes or the review label "same"."""
    core_pairs = find_equal_key_pairs(search.keys.core_hashes, search.active_rows, MATCHES_PER_KEY)
    return np.hstack([core_pairs, search.labels.find_same_pairs(search.active_rows).T])
