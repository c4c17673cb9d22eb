import numpy as np

from hf_dedup.layers.exact import find_equal_key_pairs

KEYS, ROWS = np.array([7, 5, 7, 5, 7, 9], np.uint64), np.array([4, 3, 2, 1, 0, 5])


def test_row_is_paired_with_the_first_equal_key_in_the_given_order():
    assert find_equal_key_pairs(KEYS, ROWS).tolist() == [[2, 1, 0], [4, 3, 4]]


def test_max_matches_adds_the_next_rows_with_that_key():
    assert find_equal_key_pairs(KEYS, ROWS, max_matches=2).tolist() == [[2, 1, 0, 0], [4, 3, 4, 2]]
