from hypothesis import given
from hypothesis import strategies as st

from hf_dedup.text.arrays import as_array, contains_ascii


@given(st.lists(st.text("ab\n中", max_size=5), max_size=8), st.text("ab\n", min_size=1, max_size=3))
def test_contains_ascii_equals_the_in_operator_on_a_slice(texts, substring):
    sliced = as_array([substring, *texts, substring])[1:-1]
    assert contains_ascii(sliced, substring).tolist() == [substring in text for text in texts]
