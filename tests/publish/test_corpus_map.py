from itertools import combinations

import numpy as np
import pytest

from hf_dedup.publish.corpus_map import MARKER_HEIGHT, MARKER_WIDTH, build_corpus_map, project_vectors


def normalise(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def test_clusters_stay_separate_although_two_principal_components_cannot_show_them():
    random = np.random.default_rng(0)
    labels = np.repeat(np.arange(30), 12)
    vectors = normalise(random.standard_normal((30, 64))[labels] + 0.6 * random.standard_normal((len(labels), 64)))
    coordinates = project_vectors(vectors)
    distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=2)
    np.fill_diagonal(distances, np.inf)
    assert (labels[distances.argmin(axis=1)] == labels).mean() > 0.95
    assert np.array_equal(coordinates, project_vectors(vectors))


@pytest.mark.parametrize("dimension_count", [1, 8])
def test_equal_vectors_get_finite_coordinates(dimension_count):
    coordinates = project_vectors(normalise(np.ones((12, dimension_count))))
    assert ((coordinates >= 0) & (coordinates <= 1)).all()


def test_the_markers_of_coincident_groups_do_not_overlap(make_run):
    run = make_run({"train": ["x"] * 24}, {row: {"group_id": row % 8} for row in range(24)})
    corpus_map = build_corpus_map(run, list(range(8)))
    assert [point.label for point in corpus_map.points] == [row % 8 for row in range(24)]
    assert [marker.label for marker in corpus_map.markers] == list(range(8))
    for first, second in combinations(corpus_map.markers, 2):
        assert np.hypot((first.x - second.x) / MARKER_WIDTH, (first.y - second.y) / MARKER_HEIGHT) > 0.9
