"""The verdicts that `clean` would give labelled pairs: whether a layer proposes each pair, and how it is scored."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.layers.base import load_layers
from hf_dedup.layers.embedding import select_encoder
from hf_dedup.layers.search import DuplicateSearch, append_same_core
from hf_dedup.layers.semantic import get_semantic_threshold
from hf_dedup.profile import Profile
from hf_dedup.scoring.decide import decide_pairs
from hf_dedup.settings import LAYERS, Settings
from hf_dedup.tables import KEEP, VERDICTS, encode_names
from hf_dedup.typing import BoolArray, FloatArray, IntArray


class PairEvaluator:
    """Scores independent pairs. Pair `i` is the rows `i` and `pair_count + i` of `sides`."""

    def __init__(self, sides: pa.Table, settings: Settings, profile: Profile | None) -> None:
        self.pair_count, backend = len(sides) // 2, LocalBackend(Corpus.from_sides(sides), settings)
        self._search = search = DuplicateSearch(backend, np.arange(len(sides)), profile=profile)
        self.is_comparable = ~search.keys.is_blank.reshape(2, -1).any(axis=0)
        if "semantic" in settings.layers:
            search.encoder = select_encoder(backend, search.sample_rows(), search.profile)
            search.add_embeddings(search.active_rows)
        self.profile = search.profile

    def compute_evidence(self, pair_indices: IntArray, settings: Settings) -> pa.Table:
        """Return the evidence on these pairs under `settings`, with the column `same_core`."""
        search, pairs = self._search, np.stack([pair_indices + self.pair_count, pair_indices])
        evidence = search.iter_evidence(pairs, settings, uses_embeddings=search.encoder is not None)
        return append_same_core(pa.concat_tables(evidence), search.keys.core_hashes)

    def compute_full_evidence(self, pair_indices: IntArray, settings: Settings) -> pa.Table:
        """Return evidence for any thresholds and guards. The scorer otherwise skips what `settings` rules out."""
        return self.compute_evidence(pair_indices, replace(settings, review_threshold=0, guards="none"))

    def compute_verdicts(self, pair_indices: IntArray, settings: Settings) -> NDArray[np.int32]:
        """Return the verdict code of each pair under `settings`."""
        return score_candidates(self.compute_evidence(pair_indices, settings), settings, self.profile)[0]


def get_candidate_mask(pairs: pa.Table, settings: Settings, profile: Profile) -> BoolArray:
    """Return which pairs meet the threshold of a built-in layer. `pairs` must have the column `same_core`.

    Custom layers are not imported, because `settings` may come from a stored run.
    """
    layers = load_layers(replace(settings, layers=tuple(name for name in settings.layers if name in LAYERS)))
    return np.asarray(np.logical_or.reduce([layer.is_candidate(pairs, settings, profile) for layer in layers]))


def score_candidates(pairs: pa.Table, settings: Settings, profile: Profile) -> tuple[NDArray[np.int32], FloatArray]:
    """Return each pair's verdict code and score. A pair that no layer proposes is kept."""
    decided = decide_pairs(pairs, settings)
    verdicts = np.where(get_candidate_mask(pairs, settings, profile), encode_names(decided["verdict"], VERDICTS), KEEP)
    return verdicts, decided["score"].to_numpy()


def compute_max_thresholds(pairs: pa.Table, verdict: str, settings: Settings, profile: Profile) -> FloatArray:
    """Return the highest threshold at which each pair gets at least `verdict`: its score, or ±inf if a rule decides."""
    code = VERDICTS.index(verdict)
    loosest, scores = score_candidates(pairs, replace(settings, drop_threshold=0, review_threshold=0), profile)
    strictest, _ = score_candidates(pairs, replace(settings, drop_threshold=2, review_threshold=2), profile)
    return np.select([strictest >= code, loosest >= code], [np.float32(np.inf), scores], np.float32(-np.inf))


def list_lower_thresholds(settings: Settings, profile: Profile) -> tuple[str, list[float]]:
    """Return the name of the candidate threshold that limits recall, and lower values that keep a run affordable."""
    if "semantic" in settings.layers:
        distance = 1 - get_semantic_threshold(settings, profile)
        return "semantic_threshold", [round(max(1 - distance * factor, 0), 3) for factor in (1.25, 1.5, 2)]
    thresholds = [threshold for threshold in (0.7, 0.6, 0.5, 0.4) if threshold < settings.near_threshold]
    return "near_threshold", thresholds if "near" in settings.layers else []
