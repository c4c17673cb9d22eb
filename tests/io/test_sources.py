"""Directories, globs, Hub ids and data in memory become the right parts."""

import pickle

import datasets
import huggingface_hub
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, Image, Value

from hf_dedup.errors import DedupError
from hf_dedup.io import read_part, read_parts, validation
from hf_dedup.io.conversion import batch_to_table, to_dataset, to_records
from hf_dedup.io.kept_records import write_kept_files
from hf_dedup.settings import Settings

SETTINGS = Settings()


def read_texts(data):
    return {part.name: part.table.column(0).to_pylist() for part in read_parts(data, SETTINGS)}


def list_relative_paths(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def create_image_dataset():
    features = Features({"text": Value("string"), "label": ClassLabel(names=["no", "yes"]), "image": Image()})
    rows = [
        {"text": str(index), "label": index % 2, "image": {"bytes": b"no picture", "path": None}} for index in range(6)
    ]
    return Dataset.from_list(rows, features)


def test_one_source_is_train_whatever_it_is_called(write_files):
    write_files("test.jsonl")
    for source in ("test.jsonl", ["test.jsonl"], "*.jsonl", "."):
        assert read_texts(source) == {"train": ["test.jsonl"]}


def test_a_directory_gives_its_splits_with_shards_in_numeric_order(write_files, tmp_path):
    train = write_files("d/latest-2.jsonl", "d/latest-10.jsonl")
    test = write_files("d/test/0.jsonl")
    write_files("d/.cache/x.jsonl", "d/dataset_info.json", "d/notes.txt", "d/README.md")
    assert read_texts("d") == read_texts("d/**/*.jsonl") == {"train": train, "test": test}
    part = read_parts("d", SETTINGS)[0]
    assert (part.origin, part.get_location(1), "README" in part.card) == ("d", "d/latest-10.jsonl:1", True)
    write_kept_files([pickle.loads(pickle.dumps(part))], [np.array([False, True])], tmp_path / "out")
    assert [(tmp_path / "out/kept" / name[2:]).read_text().count("\n") for name in train] == [0, 1]


def test_files_with_other_columns_are_not_shards_of_one_part(write_files):
    write_files("d/a.jsonl")
    write_files("d/b.jsonl", column="prompt")
    assert read_texts("d") == {"train_a": ["d/a.jsonl"], "train_b": ["d/b.jsonl"]}


def test_a_list_of_paths_is_named_by_stems_and_numbered_shards_come_together(write_files):
    paths = write_files("web-00000-of-00002.jsonl", "web-00001-of-00002.jsonl", "v1.jsonl", "old/v1.jsonl")
    assert read_texts(paths) == {"web": paths[:2], "v1": ["v1.jsonl"], "v1_3": ["old/v1.jsonl"]}


def test_named_sources_keep_their_evaluation_splits_and_their_copies_apart(write_files, tmp_path):
    write_files("a/train.jsonl", "a/test.jsonl", "b/train.jsonl")
    parts = read_parts({"a": "a", "../b": "b", "c": ["in memory"]}, SETTINGS)
    assert [part.name for part in parts] == ["train_a", "test_a", "../b", "c"]
    for part in parts:
        write_kept_files([part], [np.array([True])], tmp_path / "out")
    assert list_relative_paths(tmp_path / "out/kept") == [
        "___b/train.jsonl",
        "test_a/test.jsonl",
        "train_a/train.jsonl",
    ]


def test_a_reference_is_its_test_split_or_else_all_rows(write_files):
    paths = write_files("d/train.jsonl", "d/dev.jsonl")
    assert read_part("exam", "d", SETTINGS).table["text"].to_pylist() == paths
    assert read_part("exam", write_files("d/test.jsonl")[0][0], SETTINGS).table["text"].to_pylist() == ["d/test.jsonl"]
    assert read_part("exam", {"train": ["a"], "test": ["b"]}, SETTINGS).table["text"].to_pylist() == ["b"]


def test_an_earlier_output_reads_as_its_kept_rows(write_files, tmp_path):
    write_files(
        "out/README.md", "out/report.json", "out/pairs.parquet", "out/kept/a.jsonl", "out/data/x", "source.jsonl"
    )
    for name in ("web", "train"):
        pq.write_table(pa.table({"text": [name]}), f"out/data/{name}.parquet")
    assert list(read_texts("out").items()) == [("train", ["train"]), ("web", ["web"])]
    assert read_texts(tmp_path) == {"train": ["source.jsonl"]}


def test_a_saved_dataset_is_read_and_copied_without_writing_beside_it(tmp_path):
    DatasetDict(train=create_image_dataset(), check=create_image_dataset()).save_to_disk(
        tmp_path / "in", num_shards={"train": 2, "check": 1}
    )
    before = list_relative_paths(tmp_path / "in")
    for part in read_parts(tmp_path / "in", SETTINGS):
        assert to_dataset(part.table).features == create_image_dataset().features
        write_kept_files([part], [np.arange(6) > 3], tmp_path / "out")
    copy = datasets.load_from_disk(tmp_path / "out/kept")
    assert {name: list(split["text"]) for name, split in copy.items()} == {"train": ["4", "5"], "check": ["4", "5"]}
    assert list_relative_paths(tmp_path / "in") == before


@pytest.mark.parametrize("rows", [[5, 0, 5, 2], [1, 2], []])
def test_a_selection_gives_its_own_rows_with_images_undecoded(rows):
    table = read_parts(create_image_dataset().select(rows).with_format("numpy"), SETTINGS)[0].table
    assert table["text"].to_pylist() == list(map(str, rows))
    assert [image["bytes"] for image in table["image"].to_pylist()] == [b"no picture"] * len(rows)
    assert to_dataset(table).features == create_image_dataset().features


def test_an_indexed_dataset_and_a_stream_are_read():
    dataset = Dataset.from_dict({"text": ["a", "b"], "vector": [[1.0], [0.5]]})
    assert (
        read_texts(dataset.to_iterable_dataset())
        == read_texts(dataset.add_faiss_index("vector"))
        == {"train": ["a", "b"]}
    )


def test_frames_and_lists_keep_their_values():
    rows = [
        {"text": "a", "code": "007", "n": 1},
        {"text": None, "code": 7, "n": 2},
        {"text": "c", "code": None, "n": 3},
    ]
    frame = pd.DataFrame(rows, index=[9, 8, 7]).astype({"text": "category"})
    for source in (rows, frame, iter(rows)):
        assert to_records(read_parts(source, SETTINGS)[0].table) == rows
    for source in (["a", None, "c"], frame["text"], np.array(["a", None, "c"])):
        assert read_texts(source) == {"train": ["a", None, "c"]}
    assert read_texts(["open notes.txt", "."]) == {"train": ["open notes.txt", "."]}
    assert read_texts([]) == {"train": []}


@pytest.mark.parametrize("form", [None, "numpy", "pandas", "arrow"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_batch_in_any_format_becomes_the_same_table(form, stream):
    rows = [{"text": "a", "turns": [{"n": 1}]}, {"text": "b", "turns": [{"n": 2}, {"n": 3}]}]
    dataset, batch_rows = Dataset.from_list(rows), []
    dataset = (dataset.to_iterable_dataset() if stream else dataset).with_format(form)
    list(
        dataset.filter(
            lambda batch: batch_rows.extend(to_records(batch_to_table(batch))) or np.ones(2, bool), batched=True
        )
    )
    assert batch_rows == rows


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("data/missing.jsonl.gz", "no data file or directory"),
        ("just some text " * 500, "texts go in a list"),
        ("", "no data file"),
        (["a.jsonl", "b.jsonl"], "no data file or directory 'a.jsonl'"),
        (".", "holds no data files"),
        ({}, "empty"),
        (7, "cannot read rows from"),
        (["a", 1], "only texts"),
        (pd.DataFrame([["a", "b"]], columns=["x", "x"]), "two columns called 'x'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_source_that_is_not_data_says_so(write_files, source, cause):
    with pytest.raises(DedupError, match=cause):
        read_parts(source, SETTINGS)


def test_a_row_in_memory_past_the_limit_is_named(monkeypatch):
    monkeypatch.setattr(validation, "MAX_ROW_BYTES", 100)
    assert len(read_parts(["fits " * 10] * 9, SETTINGS)[0].table) == 9
    with pytest.raises(DedupError, match=r"train\[2\]: the row is over the limit"):
        read_parts(["a", "b", "long " * 30, "c"], SETTINGS)


def test_a_hub_id_names_config_split_and_revision(write_files, monkeypatch):
    def load_dataset(repo, config, *, split, revision):
        if repo != "org/name":
            raise FileNotFoundError("no such dataset")
        splits = {name: Dataset.from_dict({"text": [f"{config} {name} {revision}"]}) for name in ("train", "test")}
        return splits[split] if split else DatasetDict(splits)

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: write_files("card.md")[0])
    assert read_texts("org/name") == {"train": ["None train None"], "test": ["None test None"]}
    assert read_texts("org/name:zh:test@refs/pr/1") == {"train": ["zh test refs/pr/1"]}
    assert read_texts("org/name::test") == {"train": ["None test None"]}
    exam = read_part("exam", "org/name:zh", SETTINGS)
    assert (exam.table["text"].to_pylist(), exam.origin, "card" in exam.card) == (["zh test None"], "org/name:zh", True)
    with pytest.raises(DedupError, match=r"org/other is no file or directory.*no such dataset"):
        read_texts("org/other")


def test_a_damaged_hub_cache_is_downloaded_again(monkeypatch):
    def load_dataset(repo, config, *, split, revision, download_mode=None):
        if download_mode != "force_redownload":
            pa.ipc.open_stream(b"damaged").read_all()
        return Dataset.from_dict({"text": ["a"]})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: "missing.md")
    assert read_texts("org/name::train") == {"train": ["a"]}
