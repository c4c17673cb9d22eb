import numpy as np
import pytest

from hf_dedup.layers.backend import find_neighbour_pairs
from hf_dedup.layers.semantic import get_max_neighbours, get_min_cosine, select_nearest_pairs
from hf_dedup.profile import Profile
from hf_dedup.settings import Settings

INT8, FLOAT32 = "openvino-int8", "torch-cpu-float32"


def find_candidates(cosines, backend, **options):
    """Return the indices of the `cosines` whose rows become candidates of one query row."""
    cosines = np.array([1, *cosines])
    vectors = np.column_stack([cosines, np.diag(np.sqrt(1 - cosines**2))]).astype(np.float32)
    limits = Settings.from_options(**options), Profile(backend=backend, semantic_threshold=0.8)
    rows = np.arange(len(vectors))
    neighbours = find_neighbour_pairs(vectors, rows[:1], rows, get_max_neighbours(*limits) + 1, get_min_cosine(*limits))
    return (select_nearest_pairs(neighbours, *limits)[1] - 1).tolist()


@pytest.mark.parametrize(("backend", "expected"), [(INT8, [0, 1]), (FLOAT32, [0])])
def test_only_int8_accepts_cosines_slightly_below_the_threshold(backend, expected):
    assert find_candidates([0.8, 0.79, 0.78], backend) == expected
    assert find_candidates([0.99, 0.9895, 0.988], backend, semantic_threshold=0.99) == expected


@pytest.mark.parametrize(("backend", "expected"), [(INT8, [0, 1, 2]), (FLOAT32, [0, 1])])
def test_only_int8_adds_rows_that_nearly_tie_with_the_last_neighbour(backend, expected):
    assert find_candidates([0.95, 0.9, 0.895, 0.89], backend, neighbours=2) == expected


def test_ties_at_most_double_the_neighbour_count():
    assert find_candidates(np.linspace(0.9, 0.899, 30), INT8, neighbours=3) == list(range(6))
