"""The ray engine against the local one, on two real Ray nodes on loopback."""

import gc
import gzip
import json
import os
import pickle
import random
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, load_dataset

from hf_dedup import DedupError, clean
from hf_dedup.distributed import cluster as engine
from hf_dedup.distributed import collection, shuffles
from hf_dedup.distributed.session import connect_to_ray, isolate_nodes

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.xdist_group("ray")

RECIPES = Path(__file__).parents[2] / "recipes"
LEXICAL = {"layers": ["exact", "near"]}
NODE_OPTIONS = {"num_cpus": 1, "object_store_memory": 300 << 20}
# One failed heartbeat a second, three times, and a node is dead: Ray's default timeout would add a minute.
FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_failure_threshold": 3,
}


@pytest.fixture(scope="module")
def nodes():
    from ray.cluster_utils import Cluster

    with isolate_nodes():
        cluster = Cluster()
        try:
            # The GPU is only Ray's count: it shows where the encoder is sent, and the CPU does the work.
            cluster.add_node(**NODE_OPTIONS, num_gpus=1, include_dashboard=False, _system_config=FAST_HEALTH_CHECKS)
            cluster.add_node(**NODE_OPTIONS)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def connection(nodes):
    """One connection serves all tests, so that their workers start once."""
    with connect_to_ray(nodes.address):
        assert len(collection.list_node_resources("CPU")) == 2
        yield


def make_texts(count, seed, length=12):
    generator = random.Random(seed)
    words = [
        "".join(generator.choices("bdfgklmnprstvz", k=3)) + generator.choice(["ana", "ori", "ule"]) for _ in range(3000)
    ]
    return [" ".join(generator.sample(words, length)) for _ in range(count)]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(lines) if path.suffix == ".gz" else lines)
    return path


def assert_equal_runs(actual, expected):
    for name in ("scores", "leaks", "families", "groups"):
        assert getattr(actual.run, name).to_pylist() == getattr(expected.run, name).to_pylist()
    pair_columns = ["row", "match", "score", "rule"]
    assert actual.run.pairs.select(pair_columns).to_pylist() == expected.run.pairs.select(pair_columns).to_pylist()
    # The driver has no text to sample phrases from.
    for key in expected.report.keys() - {"seconds", "command", "parts", "phrases"}:
        assert json.dumps(actual.report[key]) == json.dumps(expected.report[key])


def test_all_layers_leaks_and_files_equal_the_local_run(connection, tmp_path, monkeypatch):
    sample = [json.loads(line) for line in (RECIPES / "sample.jsonl").read_text(encoding="utf-8").splitlines()]
    filler = [{"instruction": text, "input": "", "output": "zebu"} for text in make_texts(150, 0)]
    write_jsonl(
        tmp_path / "in" / "train-001.jsonl.gz", [row | {"id": 1} for row in sample[::2] + filler + sample[22:23]]
    )
    write_jsonl(tmp_path / "in" / "train-002.jsonl", [row | {"id": "x"} for row in sample[1::2]])
    write_jsonl(
        tmp_path / "in" / "test.jsonl",
        [sample[26] | {"output": "The emu."}, {"instruction": "Hum.", "input": "", "output": "Hm."}],
    )
    options = {"against": RECIPES / "sample_benchmark.jsonl", "keep": "longest", "max_per_template": 3, "device": "cpu"}
    collected, collect = [], collection.DistributedCollection.collect_items
    monkeypatch.setattr(
        collection.DistributedCollection, "collect_items", lambda self: collected.append(collect(self)) or collected[-1]
    )

    actual = clean(tmp_path / "in", engine="ray", out=tmp_path / "actual", **options)
    expected = clean(tmp_path / "in", **options)
    assert {"exact", "near", "semantic", "template", "leak", "empty"} <= expected.report["reasons"].keys()
    assert [summary["rows_dropped"] > 0 for summary in expected.report["references"]] == [True, True]
    assert_equal_runs(actual, expected)

    driver_bytes = pickle.dumps(collected)
    assert b"zebu" not in driver_bytes
    assert np.float32(expected.scored["train"][20]["embedding"]).tobytes() not in driver_bytes

    expected.save(tmp_path / "expected")
    for file in (tmp_path / "expected" / "kept").iterdir():
        assert (tmp_path / "actual" / "kept" / file.name).read_bytes() == file.read_bytes()
    assert len(list((tmp_path / "actual" / "data").glob("train-*"))) > 2
    for config in ("default", "removed"):
        loaded = [load_dataset(str(tmp_path / name), config, cache_dir=tmp_path) for name in ("actual", "expected")]
        assert {name: list(rows) for name, rows in loaded[0].items()} == {n: list(r) for n, r in loaded[1].items()}
    assert len(clean(tmp_path / "actual", layers=["exact"]).scored["train"]) == len(expected.kept["train"])


def test_transcripts_and_blank_responses_equal_the_local_run(connection):
    pair = {side: f"Human: Name the longest river.\n\nAssistant: {side}" for side in ("chosen", "rejected")}
    answers = [{"prompt": "Name an owl.", "response": response} for response in ("", "Barn owl.")]
    data, options = {"pairs": [pair], "answers": answers, "test": [pair]}, LEXICAL | {"on": "prompt"}
    actual = clean(data, engine="ray", **options)
    assert actual.run.scores["verdict"].to_pylist() == ["drop", "drop", "keep", "keep"]
    assert_equal_runs(actual, clean(data, **options))


def test_long_texts_with_static_vectors_equal_the_local_run(connection, long_texts):
    actual, expected = (clean(long_texts, recipe="fast", engine=engine) for engine in ("ray", "local"))
    assert np.array_equal(actual.run.profile.common_directions, expected.run.profile.common_directions)
    assert_equal_runs(actual, expected)


def test_custom_layer_and_selection_equal_the_local_run(connection, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "layers")
    ray.cloudpickle.register_pickle_by_value(import_module("last_words"))  # the workers started without that path
    rows = [f"Explain how a {word} gathers distant light." for word in ("telescope", "telesccope")]
    rows += make_texts(400, 0)
    options = {"layers": ["exact", "last_words:LastWordsLayer"], "size": 300}
    actual = clean(rows, engine="ray", **options)
    assert actual.run.pairs.select(["row", "match", "verdict"]).to_pylist()[0] == {
        "row": 1,
        "match": 0,
        "verdict": "drop",
    }
    assert actual.report["rows_kept"] == 300
    assert_equal_runs(actual, clean(rows, **options))


def test_corpus_without_rows_gives_an_empty_output(connection):
    assert clean(Dataset.from_dict({"text": ["owl"]}).select([]), engine="ray", **LEXICAL).report["rows_in"] == 0


def test_null_column_is_not_part_of_the_layout(connection, tmp_path):
    rows = [{"prompt": None, "text": text} for text in ("Good soup.", "Please, good soup.", "Cold tea.")]
    data = {"file": write_jsonl(tmp_path / "rows.jsonl", rows), "memory": rows}
    actual = clean(data, engine="ray", **LEXICAL)
    assert [part["fields"] for part in actual.report["parts"]] == [{"prompt": ["text"]}] * 2
    assert_equal_runs(actual, clean(data, **LEXICAL))


def test_urls_are_read_and_written(connection, tmp_path):
    pytest.importorskip("aiohttp")  # fsspec's HTTP client
    write_jsonl(tmp_path / "site" / "rows.jsonl", [{"text": text} for text in ("Good soup.", "Cold tea.", "good soup")])
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever).start()
    try:
        url, out = f"http://127.0.0.1:{server.server_port}/rows.jsonl", (tmp_path / "out").as_uri()
        data = {"web": f"{url}?key=secret", "mine": Dataset.from_dict({"text": ["COLD TEA", "Warm bread."]})}
        result = clean(data, engine="ray", out=out, layers=["exact"])
    finally:
        server.shutdown()
        server.server_close()
    assert [rows["text"][:] for rows in result.kept.values()] == [["Good soup.", "Cold tea."], ["Warm bread."]]
    assert result.report["parts"][0]["origin"] == url
    assert len((tmp_path / "out" / "kept" / "rows.jsonl").read_text().splitlines()) == 2
    with pytest.raises(DedupError, match="not empty"):
        clean(data, engine="ray", out=out)


def test_worker_error_has_no_traceback(connection, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"text": "Good soup."}\n{"text": \n{"text": "Tea."}\n')
    with pytest.raises(DedupError, match=r"^file:///\S+/rows.jsonl:2") as error:
        clean(tmp_path.as_uri(), engine="ray", **LEXICAL)
    assert "Traceback" not in str(error.value)


def test_template_layer_is_rejected_without_enough_memory(connection, monkeypatch):
    monkeypatch.setattr(engine, "TEMPLATE_MEMORY_FACTOR", 1 << 50)
    with pytest.raises(DedupError, match="template layer runs on one node"):
        clean(["Good soup."], engine="ray")


def test_shuffle_handles_tasks_that_yield_nothing(connection):
    sent = collection.DistributedCollection.from_items(enumerate("abcd")).flat_map(
        lambda key, item: [(0, item)] * (key % 2)
    )
    assert sent.reduce_by_key(lambda key, items: [(key, sorted(items))], 2).collect_items() == [["b", "d"]]


def test_encoder_runs_on_the_gpu_node_in_one_persistent_process(connection):
    processes = (
        collection.DistributedCollection.from_items(enumerate("abc"))
        .flat_map(lambda key, _: [(key, os.getpid())], uses_gpu=True)
        .collect_items()
    )
    assert len(set(processes)) == 1

    def encode_gpu_count_and_length(texts):
        return np.array([[len(ray.get_gpu_ids()), len(text) - 4] for text in texts], np.float32)

    result = clean(["Soup", "Cold tea"], engine="ray", layers=["semantic"], model=encode_gpu_count_and_length)
    assert np.allclose(result.scored["embedding"][:], [[1, 0], [17**-0.5, 4 * 17**-0.5]])


def test_oversized_bucket_and_ivf_search_survive_the_loss_of_a_node(nodes, connection, tmp_path, monkeypatch):
    def encode_bag_of_words(texts):
        from zlib import crc32

        vectors = np.zeros((len(texts), 32), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.lower().split():
                vector += np.sin(crc32(word.encode()) % 100_003 * np.arange(1, 33) ** 2)
        return vectors

    distinct, (shared,) = make_texts(10_000, 1), make_texts(1, 2, length=40)
    rows = [*distinct, *(f"{shared} {number}" for number in range(3000)), *[shared] * 2000]
    rows += [" ".join(sorted(text.split())) for text in distinct[:100]] + [f"Please {text}" for text in distinct[:300]]
    random.Random(0).shuffle(rows)
    path = write_jsonl(tmp_path / "rows.jsonl", [{"text": text} for text in rows])
    options = {
        "layers": ["exact", "near", "semantic"],
        "model": encode_bag_of_words,
        "semantic_threshold": 0.9,
        "neighbours": 2,
        "device": "cpu",
    }

    search, (lost_node,) = shuffles.shuffle_by_cell, nodes.worker_nodes

    def kill_and_search(*arguments):  # by now the node holds pieces with their embeddings
        monkeypatch.setattr(shuffles, "shuffle_by_cell", search)
        gc.collect()  # recovery must not depend on garbage
        threading.Timer(0.05, lost_node.kill_raylet, [False]).start()
        return search(*arguments)

    monkeypatch.setattr(shuffles, "shuffle_by_cell", kill_and_search)
    actual = clean(path, engine="ray", out=tmp_path / "out", **options)
    assert "raylet" not in lost_node.all_processes
    expected = clean(path, **options)
    assert expected.run.profile.centroids is not None
    assert len(expected.run.pairs) < 4 * len(rows)
    assert_equal_runs(actual, expected)
