import json
import subprocess
import sys

import numpy as np
import pytest
from datasets import Dataset, List, Value, load_from_disk
from datasets.fingerprint import Hasher

from hf_dedup import (
    DedupError,
    add_contamination,
    add_embedding,
    add_fingerprint,
    add_skeleton,
    build_index,
    clean,
    is_clean,
)
from hf_dedup.scoring.labels import compute_row_keys


@pytest.fixture(scope="module")
def steps(sample_benchmark):
    return [add_fingerprint(), add_skeleton(), add_embedding(), add_contamination({"exam": sample_benchmark})]


def apply_steps(data, steps, **options):
    for step in steps:
        data = data.map(step, batched=True, **options)
    return data


@pytest.fixture(scope="module")
def mapped(data, steps):
    return apply_steps(data, steps)


def test_the_columns_are_those_of_clean(mapped, data, sample_benchmark):
    scored = clean(data, against={"exam": sample_benchmark}).scored
    for name in ("fingerprint", "skeleton", "leak_source", "leak_row", "leak_score"):
        assert mapped[name][:] == scored[name][:]
    assert all(theirs in (None, ours) for ours, theirs in zip(mapped["embedding"], scored["embedding"], strict=True))
    assert mapped.features["embedding"] == List(Value("float32"), length=384)
    assert np.linalg.norm(mapped[0]["embedding"]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_any_batch_size_gives_the_same_columns(mapped, data, steps, batch_size, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")
    actual = apply_steps(data, steps, batch_size=batch_size)
    assert (actual.features, actual.to_list()) == (mapped.features, mapped.to_list())


FORK_SCRIPT = """
import json, sys
import numpy as np
from datasets import Dataset
from hf_dedup import *
data = Dataset.from_list([json.loads(line) for line in open(sys.argv[1], encoding="utf-8")])
clean(data, against=sys.argv[2]).indexed.search("embedding", np.ones(384, np.float32))
serial = forked = data
for step in (add_fingerprint(), add_skeleton(), add_embedding(), add_contamination(sys.argv[2])):
    serial, forked = serial.map(step, batched=True), forked.map(step, batched=True, batch_size=5, num_proc=2)
assert forked.to_list() == serial.to_list()
"""


def test_workers_give_the_same_columns_after_the_parent_used_the_encoder_and_faiss(
    sample, sample_benchmark, monkeypatch
):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, sample, sample_benchmark], check=True, timeout=300)


def test_streams_and_the_arrow_format_give_the_same_columns(mapped, data, steps):
    assert apply_steps(data.with_format("arrow"), steps).with_format(None).to_list() == mapped.to_list()
    stream = apply_steps(data.to_iterable_dataset(), steps, batch_size=4).filter(is_clean)
    expected = mapped.filter(is_clean).to_list()
    for _ in range(2):
        assert [row | {"embedding": list(row["embedding"])} for row in stream] == expected


def test_is_clean_drops_leaks_and_empty_rows_batched_or_not(mapped):
    kept = [row["output"] for row in mapped if row["reason"] not in ("leak", "empty") or row["verdict"] == "review"]
    assert len(kept) == len(mapped) - 4
    for data, batched in ((mapped, False), (mapped, True), (mapped.with_format("arrow"), True)):
        assert data.filter(is_clean, batched=batched).with_format(None)["output"][:] == kept


def test_is_clean_reads_our_verdict_and_not_the_users():
    assert is_clean({"verdict": "drop", "dedup_verdict": "keep"})
    with pytest.raises(DedupError, match="add_contamination"):
        is_clean({"text": "owl"})


def test_a_rerun_hits_the_cache_until_a_setting_or_a_word_list_changes(data, tmp_path):
    data.save_to_disk(tmp_path / "data")
    words = tmp_path / "words.txt"
    words.write_text("肉夹馍 10 n\n", encoding="utf-8")

    def list_cache_files(**options):
        return load_from_disk(tmp_path / "data").map(add_skeleton(**options), batched=True).cache_files

    first = list_cache_files(dictionaries=words)
    assert list_cache_files(dictionaries=words) == first
    assert list_cache_files(dictionaries=words, search_mode=True) != first
    words.write_text("牛肉面 10 n\n", encoding="utf-8")
    assert list_cache_files(dictionaries=words) != first


def test_use_does_not_change_a_functions_hash(mapped, steps, sample_benchmark):
    assert Hasher.hash(steps[2]) == Hasher.hash(add_embedding())
    assert Hasher.hash(steps[3]) == Hasher.hash(add_contamination({"exam": sample_benchmark}))


def test_forgetting_batched_says_so(data):
    with pytest.raises(DedupError, match="batched=True"):
        data.map(add_fingerprint())


def test_build_index_follows_a_filter_and_leaves_its_input_unindexed(mapped):
    kept = mapped.filter(is_clean).shuffle(seed=1)
    scores, rows = build_index(kept).get_nearest_examples("embedding", np.array(kept[5]["embedding"], np.float32), k=1)
    assert rows["embedding"] == [kept[5]["embedding"]]
    assert scores[0] == pytest.approx(1, abs=1e-5)
    assert not kept.list_indexes()


def test_build_index_refuses_rows_without_an_embedding(data):
    with pytest.raises(DedupError, match="add_embedding"):
        build_index(data)
    with pytest.raises(DedupError, match="is_clean"):
        build_index(clean(data).scored)


@pytest.mark.parametrize("stream", [False, True])
def test_a_pandas_batch_keeps_its_columns(stream):
    rows = Dataset.from_dict({"id": [1, 2], "text": ["owl", "cat"]})
    frames = (rows.to_iterable_dataset() if stream else rows).with_format("pandas")
    assert list(apply_steps(frames, [add_fingerprint()]).with_format(None)) == list(
        apply_steps(rows, [add_fingerprint()])
    )


def test_the_index_is_on_our_embedding_beside_the_users_own():
    rows = apply_steps(Dataset.from_list([{"text": "owl", "embedding": [1.0, 0.0]}]), [add_embedding()])
    assert build_index(rows).get_index("dedup_embedding").faiss_index.d == 384
    assert build_index(rows, column="embedding").get_index("embedding").faiss_index.d == 2


@pytest.mark.parametrize("batched", [False, True])
def test_a_row_without_a_verdict_is_clean(batched):
    rows = Dataset.from_dict({"verdict": [None, "drop", "keep"]})
    assert rows.filter(is_clean, batched=batched)["verdict"][:] == [None, "keep"]


def test_add_contamination_applies_the_labels_that_it_read_when_it_was_created(tmp_path):
    texts, labels = ["Good soup.", "Cold tea.", "Warm bread."], tmp_path / "labels.jsonl"
    keys = compute_row_keys(clean(texts, layers="exact").run.sides)
    labels.write_text(json.dumps({"a": keys[1], "label": "bad"}) + "\n")
    function = add_contamination(
        {"exam": ["Which river flows through the old town of Lublin?"]}, layers="exact", labels=labels
    )
    labels.unlink()
    scored = Dataset.from_dict({"text": texts}).map(function, batched=True, batch_size=2)
    assert scored["verdict"][:] == ["keep", "drop", "keep"]
