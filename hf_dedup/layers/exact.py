"""The exact layer: rows with equal fingerprints."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.profile import Profile
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, RowIndices

MATCHES_PER_KEY = 3  # for keys that ignore some differences: the first row with a key may have another label, say


class ExactLayer:
    """Pairs each row with the first row that has its fingerprint."""

    name = "exact"

    def run(self, search: DuplicateSearch) -> None:
        pairs = find_equal_key_pairs(search.keys.fingerprints[:, 0], search.active_rows)
        search.add_pairs(search.score_pairs(pairs))

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        return np.asarray(pairs["difference"].to_numpy() == Difference.none)

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> None:
        return None


LAYER = ExactLayer()


def find_equal_key_pairs(keys: NDArray[np.uint64], rows: RowIndices, max_matches: int = 1) -> RowIndices:
    """Return pairs[2, n] that join each of `rows` to the first `max_matches` earlier `rows` with an equal key.

    >>> find_equal_key_pairs(np.array([7, 5, 7], np.uint64), np.arange(3)).tolist()
    [[2], [0]]
    """
    pairs = []
    for _ in range(max_matches):
        first_positions = find_first_rows(keys[rows])
        is_duplicate = first_positions != np.arange(len(rows))
        pairs.append(np.stack([rows[is_duplicate], rows[first_positions[is_duplicate]]]))
        rows = rows[is_duplicate]
    return np.hstack(pairs)
