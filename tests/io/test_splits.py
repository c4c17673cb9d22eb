"""Which rows are an evaluation split: by name, by the dataset card, and by a split column."""

import json
from pathlib import Path

import pandas as pd
import pytest
from datasets import Dataset, DatasetDict

from hf_dedup import check, clean
from hf_dedup.errors import DedupError
from hf_dedup.io import read_parts
from hf_dedup.io.files import read_file
from hf_dedup.io.split_names import Split, classify_names
from hf_dedup.settings import Settings

QUESTION, OTHER = "Which strait separates Sicily from the mainland?", "Name a tree that keeps its needles."
EXACT = {"layers": ["exact"]}
AMBIGUOUS_NAMES = [
    "test_generation", "dev_ops", "drug_testing", "code_eval_sft", "model_eval", "data_validation", "api-dev",
    "evaluation_rubrics", "train_val", "benchmark", "药物测试数据", "测试数据生成",
]  # fmt: skip


def get_reasons(data, **options):
    return {name: split["reason"][:] for name, split in clean(data, **EXACT, **options).scored.items()}


def read_texts(data, **options):
    return {part.name: part.table["text"].to_pylist() for part in read_parts(data, Settings.from_options(**options))}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[
            (name, "test")
            for name in ("test", "Testing", "test_v2", "test_hard", "gsm8k_test", "math_test", "测试", "问答测试集")
        ],
        *[(name, "holdout") for name in ("holdout", "held-out", "qa_heldout", "留出集")],
        *[(name, "train") for name in ("human_eval_train", "train_eval_tips", "训练数据")],
        ("cmrc2018_dev", "dev"),
        ("validation_matched", "validation"),
        ("squad_devset", "dev"),
        *[(name, None) for name in ("web_dev", "unit_tests", "devops", "latest", "验证码", "测试用例", "household")],
    ],
)
def test_an_unambiguous_name_gives_its_split(name, expected):
    assert classify_names([name, "train"])[name] == (expected and Split(expected))


def test_a_topic_before_test_is_a_split_only_beside_a_training_split():
    assert classify_names(["chat", "driving_test"])["driving_test"].is_ambiguous
    assert classify_names(["train_sft", "test_sft"])["test_sft"] == Split("test")


@pytest.mark.parametrize("name", AMBIGUOUS_NAMES)
def test_an_ambiguous_name_stops_and_asks_for_eval_splits(write_files, name):
    paths = write_files("a/train.jsonl", f"a/{name}.jsonl")
    write_files("b/train.jsonl", f"b/{name}/0.jsonl")
    for data in ("a", "b", paths, {"train": ["a"], name: ["b"]}, {"source": "a"}):
        with pytest.raises(DedupError, match=f"whether {name}.*eval_splits"):
            read_texts(data)
    assert read_texts(paths[1]) == {"train": paths[1:]}


def test_eval_splits_resolves_an_ambiguous_name_either_way(write_files):
    write_files("d/chat.jsonl", "d/dev_ops.jsonl", text=QUESTION)
    assert get_reasons("d", eval_splits=["dev_ops"]) == {"train": ["leak"], "dev_ops": [None]}
    reasons = get_reasons("d", eval_splits=[], against={"exam": [{"question": QUESTION}]})
    assert reasons == {"train": ["leak"], "dev_ops": ["leak"]}


def test_a_holdout_file_is_an_evaluation_split(write_files):
    write_files("d/holdout.jsonl", "d/train.jsonl", text=QUESTION)
    assert get_reasons("d") == {"train": ["leak"], "holdout": [None]}


def test_directories_in_a_list_of_files_name_the_splits(write_files):
    paths = write_files("d/test/botany.jsonl", "d/train/botany.jsonl", text=QUESTION)
    assert get_reasons(paths) == {"test_botany": [None], "botany": ["leak"]}


def test_a_source_named_test_stays_evaluation_when_its_files_have_different_columns(write_files):
    write_files("d/a.jsonl", text=QUESTION)
    write_files("d/b.jsonl", column="prompt", text=OTHER)
    reasons = get_reasons({"train": [QUESTION, OTHER], "test": "d"})
    assert reasons == {"train": ["leak", "leak"], "test_a": [None], "test_b": [None]}


def write_card(directory, *configs):
    Path(directory, "README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\nA card.\n")


def test_the_card_declares_the_splits(write_files):
    write_files("d/corpus.jsonl", "d/final.jsonl", text=QUESTION)
    write_files("d/more/test_generation.jsonl", text=OTHER)
    data_files = [{"split": "train", "path": ["corpus.jsonl", "more/**"]}, {"split": "test", "path": "fin*"}]
    write_card("d", {"config_name": "main", "data_files": data_files})
    assert get_reasons("d") == {"train": ["leak", None], "test": [None]}
    assert not check("d", **EXACT).passed


def test_configs_are_not_pooled(write_files):
    write_files("d/small/train-0.jsonl", "d/all/train-0.jsonl", text=QUESTION)
    write_files("d/all/train-1.jsonl", text=OTHER)
    small, full = {"config_name": "small", "data_files": "small/*"}, {"config_name": "all", "data_dir": "all"}
    write_card("d", small, full)
    with pytest.raises(DedupError, match=r"d:CONFIG.*small, all"):
        read_texts("d")
    with pytest.raises(DedupError, match="small, all"):
        read_texts("d:large")
    assert clean("d:all", **EXACT).kept["text"][:] == [QUESTION, OTHER]
    assert check("d:small", against={"exam": [OTHER]}, **EXACT).passed

    write_card("d", small | {"default": True}, full)
    assert read_texts("d") == {"train": [QUESTION]}
    with pytest.raises(DedupError, match="d:all"):
        check("d", against={"exam": [OTHER]}, **EXACT)


def test_files_outside_the_card_and_splits_without_files_are_unread(write_files):
    write_files("d/a.jsonl", "d/extra.jsonl")
    write_card("d", {"data_files": [{"split": "train", "path": "a.*"}, {"split": "test", "path": "../*/gone.*"}]})
    (part,) = read_parts("d", Settings())
    assert ["'test'" in part.unread[0], "extra.jsonl" in part.unread[1]] == [True, True]


def test_a_card_without_its_files_is_ignored_and_a_malformed_one_is_an_error(write_files):
    paths = write_files("d/a.jsonl")
    write_card("d", {"data_files": "data/*.parquet"})
    assert read_texts("d") == {"train": paths}
    write_card("d", {"data_files": [{"path": 7}]})
    with pytest.raises(DedupError, match="malformed"):
        read_texts("d")


ROWS = pd.DataFrame(
    {"text": [QUESTION, QUESTION, OTHER, "Why is ice slippery?"], "split": ["train", "Test", "train", "validation"]}
)
WRITERS = {
    "a.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "a.json": lambda path: ROWS.to_json(path, orient="records"),
    "a.csv": lambda path: ROWS.to_csv(path, index=False),
    "a.xlsx": lambda path: ROWS.to_excel(path, index=False),
    "a.parquet": lambda path: ROWS.astype({"split": "category"}).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_split_column_divides_a_file_whose_copy_stays_one_file(tmp_path, name):
    WRITERS[name](tmp_path / name)
    result = clean(tmp_path / name, **EXACT)
    result.save(tmp_path / "out")
    reasons = {name: split["reason"][:] for name, split in result.scored.items()}
    assert reasons == {"train": ["leak", None], "test": [None], "validation": [None]}
    assert read_texts(tmp_path / "out/kept" / name, eval_splits=[]) == {"train": list(ROWS["text"][1:])}


def test_a_divided_part_keeps_each_rows_location(tmp_path):
    locations = []
    for name in ("a.csv", "a.parquet"):
        WRITERS[name](tmp_path / name)
        locations += [Path(part.get_location(0)).name for part in read_parts(tmp_path / name, Settings())[1:]]
    assert locations == ["a.csv:3", "a.csv:5", "a.parquet[1]", "a.parquet[3]"]


def test_a_split_column_in_declared_training_data_is_ambiguous(tmp_path):
    WRITERS["a.csv"](tmp_path / "train.csv")
    for data in (tmp_path / "train.csv", DatasetDict(train=Dataset.from_pandas(ROWS))):
        with pytest.raises(DedupError, match=r"whether test, validation.*eval_splits"):
            read_texts(data)
        assert list(read_texts(data, eval_splits=["test"])) == ["train", "test", "validation"]
        assert list(read_texts(data, eval_splits=[])) == ["train"]


def test_other_columns_and_single_splits_divide_nothing():
    assert list(read_texts(ROWS)) == ["train", "test", "validation"]
    assert list(read_texts(ROWS.rename(columns={"split": "partition"}))) == ["train", "test", "validation"]
    for rows in (ROWS.rename(columns={"split": "label"}), ROWS[1:2], ROWS.assign(split=["a", "b", None, "train"])):
        assert list(read_texts(rows)) == ["train"]


def test_an_engine_that_cannot_divide_a_file_rejects_it(tmp_path):
    WRITERS["a.csv"](tmp_path / "a.csv")
    with pytest.raises(DedupError, match="column 'split'; use the local engine"):
        read_file(tmp_path / "a.csv", Settings())
    assert len(read_file(tmp_path / "a.csv", Settings.from_options(eval_splits=[]))[0]) == len(ROWS)


def test_ancestors_of_unrelated_files_name_no_split(write_files):
    paths = write_files("home/test/botany.jsonl", "srv/dev_ops/chats.jsonl", text=QUESTION)
    assert get_reasons(paths) == {"botany": [None], "chats": ["exact"]}
