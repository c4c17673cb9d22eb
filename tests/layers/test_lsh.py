import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dedup.layers.lsh import MAX_BUCKET_SIZE, choose_band_shape, find_first_rows, find_lsh_pairs, is_in_array
from hf_dedup.text.minhash import PERMUTATIONS


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8, 0.99, 1.0])
def test_bands_reach_99_percent_recall_at_the_threshold(threshold):
    band_count, width = choose_band_shape(threshold)
    assert band_count * width <= PERMUTATIONS
    assert 1 - (1 - threshold**width) ** band_count >= 0.99


def test_oversized_bucket_gives_each_row_one_match():
    later, earlier = find_lsh_pairs(np.zeros((50 * MAX_BUCKET_SIZE, PERMUTATIONS), np.uint8), 0.8)
    assert later.tolist() == list(range(1, 50 * MAX_BUCKET_SIZE))
    assert not earlier.any()


@pytest.mark.parametrize("size", [0, 1, 50])
def test_is_in_array_equals_numpy_isin(size):
    values, others = np.arange(-2, 62), np.random.default_rng(0).integers(60, size=size)
    assert np.array_equal(is_in_array(values, pa.array(others)), np.isin(values, others))


@given(st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1), max_size=80))
def test_find_first_rows_equals_list_index(labels):
    assert find_first_rows(np.array(labels, np.int64)).tolist() == list(map(labels.index, labels))
