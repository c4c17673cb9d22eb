import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset, Features, Image, Value, load_dataset
from huggingface_hub import DatasetCard
from typer.testing import CliRunner

from hf_dedup import clean, tables
from hf_dedup.cli import app
from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.publish import splits
from hf_dedup.publish.hub import push_run
from hf_dedup.publish.output_directory import load_run, save_run

LEAK = {1: {"verdict": "drop", "reason": "leak"}}


def encode_parquet(**columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue()


def read_card(hub):
    return DatasetCard(hub.repos["me/data"].files["README.md"].decode())


@pytest.fixture
def run(make_run):
    return make_run({"train": ["a kept row", "the benchmark item", "another row"]}, LEAK)


def test_a_push_is_one_private_commit_that_loads_again(hub, run):
    assert push_run(run, "data") == f"{hub.url}/datasets/me/data"
    repo = hub.repos["me/data"]
    assert (repo.private, repo.commits, set(repo.files)) == (True, 1, {"README.md", "data/train.parquet"})
    loaded = load_dataset("me/data", split="train")
    assert loaded["text"] == ["a kept row", "another row"]
    assert loaded.column_names == ["text", "fingerprint", *tables.SCORES.names]


def test_a_push_can_be_cleaned_again_by_its_hub_id(hub):
    rows = [{"text": text, "reason": "mine"} for text in ("Good soup.", "good soup!", "Cold tea.")]
    first = clean(rows, layers="exact")
    first.push_to_hub("me/data")
    second = clean("me/data", layers="exact")
    assert second.kept["text"] == ["Good soup.", "Cold tea."]
    assert second.run.layouts == first.run.layouts
    second.push_to_hub("me/data")
    assert read_card(hub).text.count("## Cleaning") == 1 and "hf-dedup clean me/data" in read_card(hub).text


def test_removed_rows_reference_text_paths_and_the_token_are_not_uploaded(hub, make_run, reference, tmp_path):
    source = tmp_path / "client" / "rows.txt"
    source.parent.mkdir()
    source.write_text("a kept row\nthe benchmark item\n")
    leaks = pa.Table.from_pylist([{"row": 1, "item": "the benchmark item"}], tables.LEAKS)
    references = [reference | {"origin": str(tmp_path / "client" / "quiz.jsonl")}]
    push_run(make_run({"train": source}, LEAK, leaks=leaks, references=references), "me/data", token=hub.token)
    files = hub.repos["me/data"].files
    rows = pq.read_table(io.BytesIO(files["data/train.parquet"]))
    uploaded = f"{files} {rows.to_pylist()} {rows.schema.metadata}"
    assert "a kept row" in uploaded and "rows.txt" in uploaded
    assert [secret for secret in ("benchmark item", "client", tmp_path.name, hub.token) if secret in uploaded] == []


def test_optional_data_is_uploaded_on_request_and_deleted_by_a_plain_push(hub, run):
    push_run(run, "me/data", private=False, with_features=True, with_removed=True)
    assert not hub.repos["me/data"].private
    assert {"skeleton", "embedding"} < set(load_dataset("me/data", split="train").column_names)
    assert load_dataset("me/data", "removed", split="train")["text"] == ["the benchmark item"]
    push_run(run, "me/data")
    assert set(hub.repos["me/data"].files) == {"README.md", "data/train.parquet"}
    assert [config["config_name"] for config in read_card(hub).data.configs] == ["default"]


def test_a_second_push_replaces_only_our_section_and_data(hub, run, make_run):
    card = "---\nlicense: mit\nconfigs:\n- config_name: raw\n  data_files: raw/*\n---\nBefore.\n"
    hub.add_repo(
        "me/data", {"README.md": card.encode(), "raw/a.parquet": encode_parquet(x=[1]), "data/notes.md": b"mine"}
    )
    push_run(run, "me/data")
    files = hub.repos["me/data"].files
    files["README.md"] += b"\nAfter.\n"
    push_run(make_run({"zh-1": [{"prompt": "问", "completion": "答"}]}), "me/data")
    assert set(files) == {"README.md", "raw/a.parquet", "data/notes.md", "data/zh_1.parquet"}
    card = read_card(hub)
    assert card.data.license == "mit"
    assert card.text.strip().startswith("Before.") and card.text.strip().endswith("After.")
    assert card.text.count("## Cleaning") == 1 and "Of 1 rows" in card.text
    assert load_dataset("me/data")["zh_1"]["completion"] == ["答"]
    assert load_dataset("me/data", "raw", split="train")["x"] == [1]


def test_the_source_card_is_inherited_once(hub, make_run):
    source = "---\nlicense: cc-by-4.0\ntags: [chat]\ndataset_info:\n  features: []\n---\nCollected by the town library."
    run = make_run({"train": Part("train", pa.table({"text": ["a row"]}), card=source)})
    push_run(run, "me/data")
    push_run(run, "me/data")
    card = read_card(hub)
    assert (card.data.license, card.data.tags) == ("cc-by-4.0", ["chat", "hf-dedup"])
    assert card.text.count("Collected by the town library.") == 1
    assert load_dataset("me/data", split="train")["text"] == ["a row"]


@pytest.mark.parametrize("made_by", ["datasets", "hand", "a change to ours", "another default"])
def test_data_that_we_did_not_write_needs_overwrite(hub, run, made_by):
    if made_by == "datasets":
        Dataset.from_dict({"x": [1]}).push_to_hub("me/data")
    elif made_by == "hand":
        hub.add_repo("me/data", {"train.csv": b"x\n1\n"})
    elif made_by == "another default":
        card = b"---\nconfigs:\n- config_name: raw\n  default: true\n  data_files: raw/*\n---\n"
        hub.add_repo("me/data", {"README.md": card, "raw/a.parquet": encode_parquet(x=[1])})
    else:
        push_run(run, "me/data")
        hub.repos["me/data"].files["data/train.parquet"] = encode_parquet(x=[1])
    before = dict(hub.repos["me/data"].files)
    with pytest.raises(DedupError, match=r"did not write.*overwrite"):
        push_run(run, "me/data")
    assert hub.repos["me/data"].files == before
    push_run(run, "me/data", overwrite=True)
    assert hub.repos["me/data"].files.keys() >= before.keys()
    assert load_dataset("me/data", split="train")["text"] == ["a kept row", "another row"]


def test_pushing_to_a_public_repository_prints_a_notice(hub, run, capsys):
    hub.add_repo("me/data", {}, private=False)
    push_run(run, "me/data")
    assert "is public" in capsys.readouterr().err


def test_a_refused_token_is_explained_and_not_shown(hub, run):
    with pytest.raises(DedupError, match="use a token with write access") as error:
        push_run(run, "me/data", token="hf_expired")
    assert "hf_expired" not in str(error.value)
    assert not hub.repos


@pytest.mark.parametrize("step", ["upload", "commit"])
def test_a_failed_push_changes_neither_the_repository_nor_the_output_directory(hub, run, make_run, tmp_path, step):
    push_run(make_run({"train": ["an earlier row"]}), "me/data")
    before = dict(hub.repos["me/data"].files)
    save_run(run, tmp_path / "out")
    hub.before[step] = lambda: 400
    with pytest.raises(DedupError, match="could not push"):
        push_run(run, "me/data")
    assert hub.repos["me/data"].files == before
    hub.before.clear()
    push_run(load_run(tmp_path / "out"), "me/data")
    assert load_dataset("me/data", split="train")["text"] == ["a kept row", "another row"]


def test_the_command_pushes_privately_and_a_failed_push_keeps_its_output(hub, jsonl, tmp_path):
    data = jsonl([{"text": text} for text in ("Good soup.", "good soup!", "Cold tea.")])

    def run_clean(*arguments):
        CliRunner().invoke(app, ["clean", str(data), "--layers", "exact", *arguments], catch_exceptions=False)

    run_clean("--push", "me/data")
    run_clean("--push", "me/open", "--public")
    assert [(repo.private, repo.commits) for repo in hub.repos.values()] == [(True, 1), (False, 1)]
    assert load_dataset("me/data", split="train")["text"] == ["Good soup.", "Cold tea."]
    hub.before["commit"] = lambda: 400
    with pytest.raises(DedupError, match="could not push"):
        run_clean("--push", "me/other", "-o", str(tmp_path / "out"))
    assert load_run(tmp_path / "out").scores["verdict"].to_pylist() == ["keep", "drop", "keep"]


def test_an_edit_made_during_the_push_is_not_lost(hub, run):
    hub.add_repo("me/data", {"README.md": b"One."})
    hub.before["upload"] = lambda: hub.repos["me/data"].files.update({"README.md": b"Two."})
    with pytest.raises(DedupError, match="commit has happened"):
        push_run(run, "me/data")
    assert hub.repos["me/data"].files == {"README.md": b"Two."}


def test_images_are_uploaded_as_bytes_without_their_directory(hub, make_run, tmp_path):
    (tmp_path / "cat.png").write_bytes(b"pixels")
    features = Features({"text": Value("string"), "image": Image(decode=False)})
    rows = Dataset.from_dict({"text": ["a cat"], "image": [str(tmp_path / "cat.png")]}, features)
    push_run(make_run({"train": rows}), "me/data")
    assert load_dataset("me/data", split="train")[0]["image"] == {"bytes": b"pixels", "path": "cat.png"}


def test_nothing_kept_or_a_bad_name_creates_no_repository(hub, run, make_run):
    with pytest.raises(DedupError, match="no row was kept"):
        push_run(make_run({"train": ["x"]}, {0: LEAK[1]}), "me/data")
    with pytest.raises(DedupError, match="could not push"):
        push_run(run, "not a/repo/id")
    assert not hub.repos


def test_a_large_split_is_sharded_and_a_later_push_deletes_stale_shards(hub, make_run, monkeypatch):
    rows = [{"prompt": f"{index:03} " + "x" * 996, "completion": "ok"} for index in range(60)]
    monkeypatch.setattr(splits, "ROW_GROUP_ROWS", 10)
    monkeypatch.setattr("hf_dedup.publish.hub.MAX_SHARD_BYTES", 28_000)  # two row groups
    push_run(make_run({"train": rows}), "me/data", layout="messages")
    files = hub.repos["me/data"].files
    assert sorted(name for name in files if name.startswith("data/")) == [
        f"data/train-0000{index}-of-00003.parquet" for index in range(3)
    ]
    assert sum(name.startswith("messages/") for name in files) == 3
    assert load_dataset("me/data", split="train")["prompt"] == [row["prompt"] for row in rows]
    assert len(load_dataset("me/data", "messages", split="train")) == 60
    push_run(make_run({"train": rows[:5]}), "me/data")
    assert set(files) == {"README.md", "data/train.parquet"}
