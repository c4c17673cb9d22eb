"""The semantic layer: rows with close embeddings."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.encoders import Encoder
from hf_dedup.encoders.catalogue import FITTED_THRESHOLD
from hf_dedup.encoders.int8 import INT8_NOISE, Int8Backend
from hf_dedup.encoders.neighbours import ROUNDING_ERROR
from hf_dedup.io.arrow_tables import drop_table_rows
from hf_dedup.layers.backend import NeighbourPairs
from hf_dedup.layers.lsh import unpack_pairs
from hf_dedup.layers.partition import Column, Partition
from hf_dedup.layers.partition import matrix_to_column as vectors_to_column
from hf_dedup.layers.search import MAX_INDIRECT_ROUNDS, DuplicateSearch, pack_pairs
from hf_dedup.profile import Profile
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, RowIndices, Vectors

__all__ = ["LAYER", "Embeddings", "column_to_vectors", "get_semantic_threshold", "vectors_to_column"]


class Embeddings(NamedTuple):
    """The uncentred vectors of all rows. A row that needed no embedding has zeros."""

    vectors: Vectors
    is_embedded: BoolArray
    encoder: Encoder


class SemanticLayer:
    """Scores each row against its nearest neighbours, and scores the earlier layers' undecided pairs with a cosine."""

    name = "semantic"

    def run(self, search: DuplicateSearch) -> None:
        search.add_embeddings(search.active_rows)
        is_searched = np.zeros(len(search.ranks), bool)
        _search_active_rows(search, is_searched)
        for _ in range(MAX_INDIRECT_ROUNDS):
            if not search.add_indirect_duplicates(self, uses_embeddings=True):
                break
            _search_active_rows(search, is_searched)

    def is_candidate(self, pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
        return np.asarray(pairs["semantic_similarity"].to_numpy() >= get_min_cosine(settings, profile))

    def compute_bucket_keys(self, partition: Partition, profile: Profile) -> None:
        return None


LAYER = SemanticLayer()


def column_to_vectors(column: Column, profile: Profile | None = None) -> Vectors:
    """Return the non-null rows of an embedding column as a matrix, centred by `profile` if one is given."""
    vectors: Vectors = pc.list_flatten(column).to_numpy().reshape(-1, column.type.list_size)
    return profile.centre_vectors(vectors) if profile else vectors


def get_semantic_threshold(settings: Settings, profile: Profile) -> float:
    """Return `settings.semantic_threshold`, or else the threshold of the model."""
    threshold = profile.semantic_threshold if settings.semantic_threshold is None else settings.semantic_threshold
    return FITTED_THRESHOLD if threshold is None else threshold


def get_min_cosine(settings: Settings, profile: Profile) -> float:
    """Return the lowest cosine of a candidate: the threshold minus the encoder's quantisation noise."""
    return 1 - (1 - get_semantic_threshold(settings, profile)) * _get_noise_factor(profile) - ROUNDING_ERROR


def get_max_neighbours(settings: Settings, profile: Profile) -> int:
    """Return the maximum number of candidates per row. Quantisation noise doubles `settings.neighbours`."""
    return settings.neighbours * (2 if _get_noise_factor(profile) > 1 else 1)


def select_nearest_pairs(neighbours: NeighbourPairs, settings: Settings, profile: Profile) -> RowIndices:
    """Return pairs[2, n] of each row and its `settings.neighbours` nearest rows, plus any that tie within the noise."""
    rows, matches, cosines = neighbours
    positions = np.arange(len(rows))
    ranks = positions - np.maximum.accumulate(np.where(np.diff(rows, prepend=-1), positions, 0))  # 0 is the row itself
    last_cosines = cosines[positions - np.maximum(ranks - settings.neighbours, 0)]
    is_selected = (ranks <= settings.neighbours) | (1 - cosines <= (1 - last_cosines) * _get_noise_factor(profile))
    is_selected &= (ranks <= get_max_neighbours(settings, profile)) & (rows != matches)
    return np.stack([rows[is_selected], matches[is_selected]])


def _search_active_rows(search: DuplicateSearch, is_searched: BoolArray) -> None:
    """Score the neighbours of each active row outside `is_searched`, and update `is_searched`."""
    settings, profile = search.settings, search.profile
    k, min_cosine = get_max_neighbours(settings, profile) + 1, get_min_cosine(settings, profile)
    # When a row is dropped, the copies that it had replaced become active again, and need another round.
    while len(query_rows := search.active_rows[~is_searched[search.active_rows]]):
        search.add_embeddings(query_rows)
        is_searched[query_rows] = True
        candidate_rows = search.active_rows
        if search.is_anchor is not None:
            candidate_rows = candidate_rows[search.is_anchor[candidate_rows]]
        neighbours = search.backend.find_neighbours(query_rows, candidate_rows, k, min_cosine, profile)
        new_pairs = search.pack_new_pairs(select_nearest_pairs(neighbours, settings, profile))
        is_provisional = _is_provisional(search.pairs, is_searched)
        pairs = unpack_pairs(np.append(new_pairs, pack_pairs(search.pairs)[is_provisional]))
        search.pairs = drop_table_rows(search.pairs, is_provisional)
        search.add_pairs(search.score_pairs(pairs, uses_embeddings=True))


def _is_provisional(pairs: pa.Table, is_embedded: BoolArray) -> BoolArray:
    """Return which pairs were scored without a cosine that is now available and could change their verdict."""
    rows, matches, cosines = (pairs[name].to_numpy() for name in ("row", "match", "semantic_similarity"))
    is_undecided = np.isnan(cosines) & (pairs["difference"].to_numpy() > Difference.trivial)
    return np.asarray(is_undecided & is_embedded[rows] & is_embedded[matches])


def _get_noise_factor(profile: Profile) -> float:
    """Return the factor by which quantisation can increase a cosine distance."""
    return 1 + INT8_NOISE if profile.backend == Int8Backend.name else 1
