"""Project a sample of a run's embeddings to two dimensions for the report.

The layout follows UMAP: points start at their first two principal components, are attracted by their nearest
neighbours and are repelled by random other points. Importing a library for this would take longer than the layout.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.layers.semantic import column_to_vectors
from hf_dedup.run import Run
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import DoubleArray, RowIndices, Vectors

SAMPLE_SIZE = 1200
MIN_POINT_COUNT = 10
MAX_POINTS_PER_GROUP = 15  # rows of each labelled group that are always in the sample
NEIGHBOUR_COUNT = 8
NEGATIVE_SAMPLE_COUNT = 6
EPOCH_COUNT = 200
MAX_DISPLACEMENT_PER_EPOCH = 2.0
MARKER_WIDTH, MARKER_HEIGHT = 0.042, 0.064  # as shares of the map's size

type Positions = NDArray[np.complex128]  # x + iy


class MapPoint(NamedTuple):
    x: float  # both from 0 to 1
    y: float
    label: int  # index into the labelled groups, or -1


class CorpusMap(NamedTuple):
    points: list[MapPoint]
    markers: list[MapPoint]  # next to the most central point of each labelled group that has an embedded row


def build_corpus_map(run: Run, labelled_group_ids: list[int]) -> CorpusMap | None:
    """Return a map of at most about `SAMPLE_SIZE` embedded rows, or None if the run has too few.

    Args:
        run: The run whose `embedding` column is sampled.
        labelled_group_ids: The groups to mark. Some rows of each are always in the sample.
    """
    if "embedding" not in run.scores.column_names:
        return None
    embedded_rows = np.flatnonzero(run.scores["embedding"].is_valid().to_numpy())
    if len(embedded_rows) < MIN_POINT_COUNT:
        return None
    random = np.random.default_rng(0)
    labels = pc.index_in(run.scores["group_id"], pa.array(labelled_group_ids, pa.int64())).fill_null(-1).to_numpy()

    def sample_rows(rows: RowIndices, count: int) -> RowIndices:
        return random.choice(rows, min(count, len(rows)), replace=False)

    members = [embedded_rows[labels[embedded_rows] == label] for label in range(len(labelled_group_ids))]
    samples = [sample_rows(embedded_rows, SAMPLE_SIZE), *(sample_rows(rows, MAX_POINTS_PER_GROUP) for rows in members)]
    rows = np.unique(np.concatenate(samples))
    coordinates = project_vectors(column_to_vectors(take_values(run.scores["embedding"], rows), run.profile))
    points = [MapPoint(x, y, label) for (x, y), label in zip(coordinates.tolist(), labels[rows].tolist(), strict=True)]
    markers: list[MapPoint] = []
    for label in np.unique(labels[rows][labels[rows] >= 0]):
        indices = np.flatnonzero(labels[rows] == label)
        offsets = coordinates[indices] - np.median(coordinates[indices], axis=0)
        markers.append(_position_marker(points[indices[np.argmin(np.linalg.norm(offsets, axis=1))]], markers))
    return CorpusMap(points, markers)


def project_vectors(vectors: Vectors) -> DoubleArray:
    """Return coordinates of shape [rows, 2], from 0 to 1, at which similar unit `vectors` are close together."""
    random, count = np.random.default_rng(0), len(vectors)
    neighbours = find_neighbours(vectors, vectors, min(NEIGHBOUR_COUNT, count // 4) + 1)[1]
    sources, targets = np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]
    sources, targets = np.append(sources, targets), np.append(targets, sources)
    degrees = np.maximum(np.bincount(sources, minlength=count), 1)
    positions = _compute_initial_positions(vectors, random)
    for learning_rate in np.linspace(1, 0, EPOCH_COUNT, endpoint=False):
        offsets = positions[targets] - positions[sources]
        forces = offsets / np.sqrt(1 + _square_norms(offsets))
        attraction = np.bincount(sources, forces.real, count) + 1j * np.bincount(sources, forces.imag, count)
        offsets = positions[:, None] - positions[random.integers(count, size=(count, NEGATIVE_SAMPLE_COUNT))]
        distances = _square_norms(offsets)
        repulsion = (offsets / ((0.05 + distances) * (1 + distances))).sum(axis=1)
        steps = attraction / degrees + repulsion
        positions += learning_rate * steps * np.minimum(1, MAX_DISPLACEMENT_PER_EPOCH / (np.abs(steps) + 1e-9))
    coordinates = np.c_[positions.real, positions.imag]
    scaled: DoubleArray = (coordinates - coordinates.min(axis=0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-9)
    return scaled


def _position_marker(point: MapPoint, markers: list[MapPoint]) -> MapPoint:
    """Return the closest position beside `point` that is inside the map and overlaps none of `markers`."""
    steps = sorted(product(range(-3, 4), repeat=2), key=lambda step: (math.hypot(*step), step[1]))[1:]
    for x_step, y_step in steps:
        x, y = point.x + x_step * MARKER_WIDTH, point.y + y_step * MARKER_HEIGHT
        distances = (math.hypot((x - other.x) / MARKER_WIDTH, (y - other.y) / MARKER_HEIGHT) for other in markers)
        if 0 <= x <= 1 and 0 <= y <= 1 and min(distances, default=1) > 0.95:
            return MapPoint(x, y, point.label)
    return point


def _compute_initial_positions(vectors: Vectors, random: np.random.Generator) -> Positions:
    """Return the first two principal components, by power iteration, with noise that separates equal vectors."""
    centred = vectors - vectors.mean(axis=0)
    scores = random.standard_normal((len(vectors), 2)).astype(np.float32)
    for _ in range(8):
        scores = np.linalg.qr(centred @ (centred.T @ scores))[0]
    coordinates = scores * (3 * len(vectors) ** 0.5) + random.normal(0, 0.01, scores.shape)
    positions: Positions = coordinates[:, 0] + 1j * coordinates[:, 1]
    return positions


def _square_norms(offsets: Positions) -> DoubleArray:
    return offsets.real**2 + offsets.imag**2
