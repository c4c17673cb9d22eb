import pytest

from hf_dedup import DedupError
from hf_dedup.runtime.resources import get_cpu_count


def test_a_count_of_threads_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("HF_DEDUP_THREADS", "all")
    with pytest.raises(DedupError, match=r"HF_DEDUP_THREADS .* not 'all'"):
        get_cpu_count()
