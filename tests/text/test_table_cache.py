import numpy as np
import pytest

from hf_dedup.text.table_cache import cache_table


@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:-1] + b"\x07", lambda data: b""])
def test_a_damaged_table_is_rebuilt_once(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE", str(tmp_path))
    builds = []

    def get_squares():
        builds.append(1)
        return np.arange(100) ** 2

    expected = cache_table(get_squares)().tolist()
    [path] = (tmp_path / "tables").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache_table(get_squares)().tolist() == cache_table(get_squares)().tolist() == expected
    assert len(builds) == 2
