"""The choice of a run's model, and the part of the profile that is fitted on its embeddings."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, choose_model
from hf_dedup.encoders.catalogue import FITTED_THRESHOLD, STATIC
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.encoders.neighbours import TRAINING_ROWS_PER_CELL, compute_cell_count, fit_centroids
from hf_dedup.layers.backend import Backend, apply_to_rows
from hf_dedup.layers.partition import column_to_matrix
from hf_dedup.profile import Profile
from hf_dedup.scoring.centered_encoder import compute_paired_cosines
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_byte_lengths, take_values
from hf_dedup.typing import IntArray, RowIndices, Vectors

SAMPLE_ROWS = 2000
MIN_LONG_TEXT_BYTES, MIN_LONG_TEXTS = 400, 30  # for `fit_common_directions`
LANGUAGE_COUNT = 2
DEFAULT_UNRELATED_DISTANCE = 0.85  # 1 - cosine of unrelated rows under the default models
MAX_COSINE_SCALE = 10.0


def select_encoder(
    backend: Backend, sample_rows: RowIndices, profile: Profile, default_model: str | None = None
) -> LazyEncoder:
    """Return the first model that the settings, `profile` or `default_model` name.

    Without any, return the English model if the `sample_rows` of every part are English, or else the multilingual one.
    """
    settings = backend.settings
    if model := settings.model or profile.model or default_model:
        return LazyEncoder(model, settings.device, settings.model_prompt)
    samples = [rows[:SAMPLE_ROWS] for rows in backend.corpus.split_rows_by_part(sample_rows) if len(rows)]
    models = set(backend.map_rows(samples, ["text"], _choose_sample_model))
    is_english = models <= {ENGLISH} and "".join(settings.topics).isascii()
    return LazyEncoder(ENGLISH if is_english else MULTILINGUAL, settings.device)


def _choose_sample_model(table: pa.Table, rows: RowIndices) -> str:
    return choose_model(take_values(table["text"], rows).to_pylist())


def fit_embedding_profile(
    backend: Backend, encoder: LazyEncoder, sample_rows: RowIndices, profile: Profile, *, centroids_only: bool
) -> Profile:
    """Return `profile` with the model, the centring, the threshold and the IVF centroids.

    Args:
        backend: Has the feature `embedding`.
        encoder: The encoder of the embeddings.
        sample_rows: All rows that will be searched, ordered by content hash.
        profile: The profile so far.
        centroids_only: Keep every value of `profile`, and fit centroids only if it has none.
    """
    if centroids_only and profile.centroids is not None:
        return profile
    settings, row_count = backend.settings, len(sample_rows)
    training_rows = sample_rows[: max(SAMPLE_ROWS, compute_cell_count(row_count) * TRAINING_ROWS_PER_CELL)]
    task = partial(_fit_profile, settings, profile, None if centroids_only else encoder, row_count)
    return apply_to_rows(backend, training_rows, ["embedding", "text"], task, uses_encoder=not centroids_only)


def _fit_profile(
    settings: Settings, profile: Profile, encoder: LazyEncoder | None, row_count: int, table: pa.Table, rows: RowIndices
) -> Profile:
    vectors = column_to_matrix(table["embedding"])[rows]
    if encoder:
        text_bytes = get_byte_lengths(table["text"])[rows[:SAMPLE_ROWS]]
        profile = _fit_cosine_range(settings, profile, encoder, vectors[:SAMPLE_ROWS], text_bytes)
    return replace(profile, centroids=fit_centroids(profile.centre_vectors(vectors), np.arange(row_count)))


def _fit_cosine_range(
    settings: Settings, profile: Profile, lazy_encoder: LazyEncoder, vectors: Vectors, text_bytes: IntArray
) -> Profile:
    encoder = lazy_encoder.load()
    profile = replace(profile, model=encoder.name, revision=encoder.revision, backend=encoder.backend)
    if settings.centre and len(vectors) > 1:
        profile = replace(profile, mean=vectors.mean(axis=0))
    elif encoder.name == STATIC:
        profile = replace(profile, common_directions=fit_common_directions(vectors[text_bytes >= MIN_LONG_TEXT_BYTES]))
    threshold = encoder.threshold
    if threshold is None:  # an unknown model: scale the default threshold by the distance between unrelated rows
        vectors, distance = profile.centre_vectors(vectors), DEFAULT_UNRELATED_DISTANCE
        if len(vectors) > 1:
            distance = 1 - float(np.median(compute_paired_cosines(vectors[1:], vectors[:-1])))
        relative_distance = min(max(distance / DEFAULT_UNRELATED_DISTANCE, 1 / MAX_COSINE_SCALE), 1)
        threshold = round(1 - (1 - FITTED_THRESHOLD) * relative_distance, 4)
    cosine_scale = round((1 - FITTED_THRESHOLD) / (1 - threshold), 3)
    return replace(profile, semantic_threshold=threshold, cosine_scale=cosine_scale)


def fit_common_directions(long_text_vectors: Vectors) -> Vectors | None:
    """Return the principal directions of the static vectors of long texts, one per language.

    A static vector is a sum over tokens, so it approaches the average vector as the text gets longer. Unrelated English
    texts of 3 kB have a cosine of 0.9.
    """
    if len(long_text_vectors) < MIN_LONG_TEXTS:
        return None
    _, directions = np.linalg.eigh(long_text_vectors.T.astype(np.float64) @ long_text_vectors)
    return np.ascontiguousarray(directions[:, -LANGUAGE_COUNT:].T, np.float32)
