"""Score each row's similarity to the configured topics, and fit the off-topic threshold."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pyarrow as pa

from hf_dedup.layers.semantic import Embeddings
from hf_dedup.profile import Profile
from hf_dedup.tables import build_findings
from hf_dedup.typing import FloatArray, RowIndices, Vectors

BACKGROUND_PATH = files("hf_dedup.encoders") / "calibration.txt"  # texts on unrelated subjects
SAMPLE_ROWS = 20_000
FEEDBACK_SHARE = 0.03  # of the sample: the closest rows, which are added to a topic's vector
MIN_TOP_ROWS = 3
THRESHOLD_FRACTION = 0.1  # of the distance from the background similarity to that of the top rows


def fit_topics(profile: Profile, embeddings: Embeddings, topics: tuple[str, ...], sample: RowIndices) -> Profile:
    """Return `profile` with a vector for each topic and a threshold. `sample` must be ordered by content hash.

    A phrase that names a subject is worded unlike the rows on that subject, so its closest rows are added to its
    vector (Rocchio feedback). The distribution of similarities cannot show whether any row is off topic, because any
    distribution can be split. The threshold is therefore set just above the similarity of unrelated texts.
    """
    vectors, phrase_vectors = embeddings.vectors[sample[:SAMPLE_ROWS]], embeddings.encoder.encode(topics)
    feedback_count = int(FEEDBACK_SHARE * len(vectors))
    feedback_rows = (
        np.argsort(-_compute_max_cosines(vectors, phrase[None]), kind="stable")[:feedback_count]
        for phrase in phrase_vectors
    )
    centroids = phrase_vectors + np.stack([vectors[rows].sum(axis=0) for rows in feedback_rows])
    centroids /= np.maximum(np.linalg.norm(centroids, axis=1, keepdims=True), 1e-6)
    profile = replace(profile, topics=dict(zip(topics, centroids.tolist(), strict=True)))
    if not len(vectors):
        return replace(profile, topic_threshold=None)
    background = embeddings.encoder.encode(BACKGROUND_PATH.read_text(encoding="utf-8").splitlines())
    low = float(np.median(_compute_max_cosines(background, centroids)))
    high = float(np.median(np.sort(_compute_max_cosines(vectors, centroids))[-max(feedback_count, MIN_TOP_ROWS) :]))
    return replace(profile, topic_threshold=round(low + THRESHOLD_FRACTION * max(high - low, 0), 3))


def compute_topic_similarity(embeddings: Embeddings, profile: Profile) -> FloatArray:
    """Return each row's highest cosine to a topic. Vectors are not centred, because the corpus mean is its topic."""
    return _compute_max_cosines(embeddings.vectors, np.array(list(profile.topics.values()), np.float32))


def find_off_topic_rows(rows: RowIndices, similarity: FloatArray, threshold: float) -> pa.Table:
    """Return findings for the `rows` whose `similarity` is below `threshold`."""
    is_below = similarity < np.float32(threshold)
    details = [f"its best similarity to a topic is {value:.3f}, under {threshold:g}" for value in similarity[is_below]]
    return build_findings(rows[is_below], "drop", "off_topic", details, score=1 - similarity[is_below], filter="topics")


def _compute_max_cosines(vectors: Vectors, targets: Vectors) -> FloatArray:
    # Unlike a matrix product, `einsum` rounds a row's result independently of the batch.
    cosines: FloatArray = np.einsum("ij,kj->ik", vectors, targets).max(axis=1).clip(0, 1)
    return cosines
