import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import ClassLabel, Dataset, Features, Image, Value, load_dataset

from hf_dedup import clean, tables
from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import to_records
from hf_dedup.publish import splits
from hf_dedup.publish.output_directory import load_run, save_run
from hf_dedup.publish.summary import summarise_run
from hf_dedup.settings import Settings

DROP = {"verdict": "drop", "reason": "exact"}
MIXED = {
    "alpaca": [{"id": 2**62 + 1, "instruction": "Q", "output": "007", "reason": "mine"}] * 2,
    "chat": [{"id": "NA", "messages": [{"role": "user", "content": "Q"}]}],
    "tools": [{"id": 0.5, "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": []}]}],
}


def test_kept_and_removed_rows_load_and_add_up_to_the_input(make_run, tmp_path):
    source = tmp_path / "rows.jsonl"
    source.write_text('{"text": "a"}\n{"text":  "a"}\nbroken\n{"text":"b"}\n')
    run = make_run(
        {"train": source}, {1: DROP, 2: {"verdict": "review"}}, settings=Settings.from_options(bad_lines="set_aside")
    )
    out = tmp_path / "out"
    save_run(run, out)
    assert load_dataset(str(out), split="train")["source_row"] == [0, 2]
    assert load_dataset(str(out), "removed", split="train")["source_row"] == [1]
    assert (out / "kept" / "rows.jsonl").read_text() == '{"text": "a"}\n{"text":"b"}\n'
    report = json.loads((out / "report.json").read_text())
    assert (report["rows_kept"], report["rows_dropped"], report["rows_set_aside"]) == (2, 1, 1)
    assert summarise_run(load_run(out))["rows_set_aside"] == 1


def test_a_rewritten_directory_loads_its_new_rows(make_run, tmp_path):
    for text in ("one", "two"):
        save_run(make_run({"train": [text]}), tmp_path / "out", overwrite=True)
        assert load_dataset(str(tmp_path / "out"), split="train")["text"] == [text]


def test_a_part_with_nothing_kept_is_left_out_of_the_dataset(make_run, tmp_path):
    save_run(make_run({"a": ["x"], "b": ["x"]}, {1: DROP}), tmp_path / "out")
    assert list(load_dataset(str(tmp_path / "out"))) == ["a"]
    assert list(load_dataset(str(tmp_path / "out"), "removed")) == ["b"]


@pytest.mark.parametrize("rows", [0, 2])
def test_with_nothing_kept_the_directory_loads_a_placeholder(make_run, tmp_path, rows):
    data = pa.table({"text": pa.array(["x"] * rows, pa.string())})
    save_run(make_run({"train": data}, dict.fromkeys(range(rows), DROP)), tmp_path / "out")
    loaded = load_dataset(str(tmp_path / "out"))
    assert {split: rows[:] for split, rows in loaded.items()} == {"nothing_kept": {"note": ["No row was kept."]}}
    assert pq.read_metadata(tmp_path / "out/data/train.parquet").num_rows == 0
    assert load_run(tmp_path / "out").parts[0].table == data


def test_any_part_name_makes_a_split(make_run, tmp_path):
    names = ["zh-en", "zh en", "ZH_EN", "all", "../up", "训练", "2024", "no", "", "x" * 300]
    save_run(make_run({name: [f"row of {name}"] for name in names}), tmp_path / "out")
    assert [rows["text"][0] for rows in load_dataset(str(tmp_path / "out")).values()] == [f"row of {n}" for n in names]
    assert [part.name for part in load_run(tmp_path / "out").parts] == names
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_parts_of_different_layouts_load_with_their_own_values(make_run, tmp_path):
    save_run(make_run(MIXED, {1: DROP}), tmp_path / "out")
    loaded = load_dataset(str(tmp_path / "out"))
    for name, (row, *_) in MIXED.items():
        assert {key: loaded[name][0][key] for key in row} == row
    assert loaded["chat"][0]["instruction"] is None
    assert load_dataset(str(tmp_path / "out"), "removed")["alpaca"]["dedup_reason"] == ["exact"]


def test_features_pass_through_undecoded(make_run, tmp_path):
    features = Features({"text": Value("string"), "label": ClassLabel(names=["a", "b"]), "image": Image(decode=False)})
    rows = Dataset.from_dict({"text": ["x"], "label": [1], "image": [{"bytes": b"no picture", "path": None}]}, features)
    save_run(make_run({"train": rows, "more": ["y"]}), tmp_path / "out")
    loaded = load_dataset(str(tmp_path / "out"))
    assert {name: loaded["train"].features[name] for name in features} == features
    assert (loaded["train"][0]["image"]["bytes"], loaded["more"][0]["image"]) == (b"no picture", None)
    assert Features.from_arrow_schema(load_run(tmp_path / "out").parts[0].table.schema) == features


@pytest.mark.parametrize(
    "column",
    [
        pa.array([{}, {}]),
        pa.array([[{"a": {}}], None]),
        pa.array(["b", "a"]).dictionary_encode(),
        pa.array(["b", "a"], pa.string_view()),
        pa.array([0, 1], pa.timestamp("s")),
        pa.array([2**64 - 1, 0], pa.uint64()),
        pa.array([[], None], pa.list_(pa.null())),
        pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
        pa.array([b"\xff", None]),
    ],
    ids=lambda column: str(column.type),
)
def test_columns_of_any_type_round_trip(make_run, tmp_path, column):
    table = pa.table({"text": ["a", "b"], "odd.name": column})
    save_run(make_run({"train": table}, {1: DROP}), tmp_path / "out")
    assert load_run(tmp_path / "out").parts[0].table.to_pylist() == table.to_pylist()
    assert load_dataset(str(tmp_path / "out"), split="train")["odd.name"] == column.to_pylist()[:1]


def test_load_restores_the_whole_run(make_run, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "ROW_GROUP_ROWS", 7)
    dropped = np.flatnonzero(np.random.default_rng(0).random(54) < 0.4)
    leak = {"row": 1, "leak_source": "quiz", "leak_row": 0, "score": 0.5, "verdict": "review", "start": 0, "end": 1}
    pairs = clean(["a cup", "A cup", "a pot", "A pot"], layers="exact").run.pairs
    pairs = pairs.set_column(pairs.schema.get_field_index("row"), "row", pa.array([1, 6]))
    run = make_run(
        {**MIXED, "text": [f"row {index}" for index in range(50)]},
        dict.fromkeys(dropped.tolist(), DROP),
        pairs=pairs,
        leaks=pa.Table.from_pylist([leak | {"item": "item", "evidence": [("containment", 1.0)]}], tables.LEAKS),
        findings=pa.Table.from_pylist([{"row": 2, "detail": "blank"}], tables.FINDINGS),
        families=pa.Table.from_pylist([{"template_id": 0, "slots": [["a", "b"]]}], tables.FAMILIES),
        settings=Settings.from_options(layers="exact", rules={"url": "http"}, drop=[]),
        references=[reference],
        seconds={"read": 0.5},
    )
    run = replace(run, profile=replace(run.profile, model="org/model", mean=np.array([0.1, 0.2], np.float32)))
    save_run(run, tmp_path / "out")
    loaded = load_run(tmp_path / "out")
    for name in ("layouts", "sides", "scores", "leaks", "findings", "families", "settings"):
        assert getattr(loaded, name) == getattr(run, name), name
    assert repr(loaded.pairs.to_pylist()) == repr(pairs.to_pylist())  # NaN != NaN
    assert [part.table for part in loaded.parts] == [part.table for part in run.parts]
    assert to_records(loaded.parts[2].table) == MIXED["tools"]
    assert loaded.profile.to_dict() == run.profile.to_dict()
    assert summarise_run(loaded) == summarise_run(run)
    source_columns = {"source": "text", "source_row": 2, "match_source": "chat", "match_row": 0}
    assert pq.read_table(tmp_path / "out/pairs.parquet").to_pylist()[1].items() > source_columns.items()


def test_a_real_run_with_every_layer_is_restored(tmp_path):
    item = "A baker fills 14 trays with 9 rolls each and sells all but 17 of them. How many rolls did the baker sell?"
    parcels = [f"Parcel {n} has left our depot and should reach {town} in two days." for n, town in enumerate("ABCD")]
    data = {"train": [*parcels, parcels[0].lower(), f"Quiz: {item}", ""], "test": ["Where is my parcel?"], **MIXED}
    run = clean(data, against={"quiz": [item]}).run
    assert len(run.pairs) and len(run.leaks) and len(run.findings)
    save_run(run, tmp_path / "out")
    loaded = load_run(tmp_path / "out")
    for name in ("sides", "scores", "pairs", "leaks", "findings", "families"):
        assert repr(getattr(loaded, name).to_pylist()) == repr(getattr(run, name).to_pylist()), name  # NaN != NaN
    assert json.dumps(summarise_run(loaded)) == json.dumps(summarise_run(run))
    assert sum(load_dataset(str(tmp_path / "out")).num_rows.values()) == summarise_run(run)["rows_kept"]


def test_load_refuses_what_it_cannot_read(make_run, tmp_path):
    with pytest.raises(DedupError, match=r"no readable run/run\.json"):
        load_run(tmp_path)
    out = tmp_path / "out"
    save_run(make_run({"train": ["a", "b"]}), out)
    pq.write_table(pq.read_table(out / "data/train.parquet")[1:], out / "data/train.parquet")
    with pytest.raises(DedupError, match="incomplete or was changed"):
        load_run(out)
    (out / "run/run.json").write_text('{"hf_dedup_format": 99, "version": "7.1.0"}')
    with pytest.raises(DedupError, match=r"hf-dedup 7\.1\.0 in format 99"):
        load_run(out)
