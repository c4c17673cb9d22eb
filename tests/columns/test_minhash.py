import shutil
import subprocess
import time

import pytest
from datasets import Dataset
from datasketch import MinHashLSH

from hf_dedup import DedupError, add_minhash, build_lsh_index, to_minhash

LONG_TEXT = " ".join(f"word{letter}{other}" for letter in "abcdefgh" for other in "abcdefgh")
TEXTS = [LONG_TEXT, "Cold tea.", "", f"{LONG_TEXT} thanks", "", "这家店的包子很好吃", "這家店的包子很好吃！"]


@pytest.fixture(scope="module")
def rows():
    return Dataset.from_dict({"text": TEXTS}).map(add_minhash(), batched=True, batch_size=3)


@pytest.fixture
def redis_config(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    socket_path = tmp_path_factory.mktemp("redis") / "socket"
    command = ["redis-server", "--port", "0", "--unixsocket", socket_path, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        deadline = time.monotonic() + 30
        while not socket_path.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        yield {"type": "redis", "basename": b"rows", "redis": {"unix_socket_path": str(socket_path)}}
        server.terminate()


def query_all(index, rows):
    return [sorted(index.query(to_minhash(values))) for values in rows["minhash"]]


def test_the_index_is_datasketchs_and_finds_near_copies_but_no_empty_rows(rows):
    index = build_lsh_index(rows)
    assert type(index) is MinHashLSH
    assert query_all(index, rows) == [[0, 3], [1], [], [0, 3], [], [5, 6], [5, 6]]


def test_keys_are_the_row_indices_after_a_selection(rows, monkeypatch):
    monkeypatch.setattr("hf_dedup.columns.minhash.BATCH_ROWS", 2)
    assert query_all(build_lsh_index(rows.select([3, 1, 0])), rows)[0] == [0, 2]


def test_an_index_in_redis_is_shared_and_never_mixed_with_another(rows, redis_config):
    build_lsh_index(rows, storage_config=redis_config)
    assert query_all(MinHashLSH(0.8, 128, storage_config=redis_config), rows) == query_all(build_lsh_index(rows), rows)
    with pytest.raises(DedupError, match="already holds an index"):
        build_lsh_index(rows, storage_config=redis_config)


def test_a_missing_column_and_an_impossible_threshold_are_named(rows):
    with pytest.raises(DedupError, match="add_minhash"):
        build_lsh_index(rows.remove_columns("minhash"))
    with pytest.raises(DedupError, match=r"threshold=0\.99"):
        build_lsh_index(rows, threshold=0.99)
