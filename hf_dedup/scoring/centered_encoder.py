"""An encoder as one run uses it: with the profile's centring and scale, its pair scorer, and a lock."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import Encoder
from hf_dedup.profile import Profile
from hf_dedup.scoring.pair_scorer import PairLogits, load_pair_scorer
from hf_dedup.typing import BoolArray, FloatArray
from hf_dedup.typing import Vectors as Vectors

_encoder_lock = threading.Lock()  # pairs are scored in threads, and a user's encoder may not be thread-safe


@dataclass(frozen=True)
class CenteredEncoder:
    encoder: Encoder
    profile: Profile

    @property
    def has_pair_scorer(self) -> bool:
        return load_pair_scorer(self.encoder) is not None

    def compute_cosines(self, a: Sequence[str], b: Sequence[str]) -> FloatArray:
        """Return the cosine of text i of `a` and text i of `b`."""
        with _encoder_lock:
            vectors = self.profile.centre_vectors(self.encoder.encode([*a, *b]))
        return compute_paired_cosines(vectors[: len(a)], vectors[len(a) :])

    def can_encode(self, texts: pa.Array) -> BoolArray:
        """Return `Encoder.reads` for `texts`, checking each distinct text once."""
        coded = texts.dictionary_encode()
        with _encoder_lock:
            is_readable: BoolArray = self.encoder.reads(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
        return is_readable

    def score_pairs(self, a: pa.Array, b: pa.Array) -> PairLogits:
        """Return `PairScorer.score_pairs`, or NaN if the encoder has no pair scorer."""
        if not len(a) or not (scorer := load_pair_scorer(self.encoder)):
            return PairLogits(*np.full((len(PairLogits._fields), len(a)), np.nan, np.float32))
        with _encoder_lock:
            return scorer.score_pairs(a, b)

    def score_courtesy(self, texts: Sequence[str]) -> FloatArray:
        """Return `PairScorer.score_courtesy`, or NaN if the encoder has no pair scorer."""
        if not (scorer := load_pair_scorer(self.encoder)):
            return np.full(len(texts), np.nan, np.float32)
        with _encoder_lock:
            return scorer.score_courtesy(texts)

    def rescale_cosines(self, cosines: FloatArray) -> FloatArray:
        """Map `cosines` to the range of the models that the score was fitted on."""
        distances: FloatArray = np.minimum((1 - cosines) * np.float32(self.profile.cosine_scale), 1)
        return 1 - distances


def compute_paired_cosines(a: Vectors, b: Vectors) -> FloatArray:
    """Return the dot product of row i of `a` and row i of `b`, clipped to [0, 1]."""
    products: FloatArray = np.einsum("ij,ij->i", a, b)
    return np.clip(products, 0, 1)
