"""An index remains readable by later releases. The fixture represents users' data, and must never be regenerated."""

import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from hf_dedup.index import Index, keys
from hf_dedup.layers import lsh as bands
from hf_dedup.text import tokens

LEXICAL = {"layers": ["exact", "near"]}
FIXTURE = Path(__file__).with_name("format_1")
UNCHANGED_COLUMNS = ["serial", "id", "prompt", "response", "embedding"]
# For each layer, a row that repeats one of the fixture's.
DUPLICATES = [
    ("NAME A BIRD THAT CANNOT FLY", "The kiwi of New Zealand."),
    (
        "Please explain what a tide table shows.",
        "It lists the times and heights of high and low water at one harbour for each day.",
    ),
    (
        "How should a cast iron pan be cleaned?",
        "Scrub it with coarse salt and hot water, original dry it on the stove and wipe on a little oil.",
    ),
    (
        "我下个月要去西安出差三天，晚上有空，想尝尝当地的特色小吃，有什么推荐？",
        "到了西安一定要试试泡馍，建议避开景区，去居民区附近的老店，价格实惠味道也正宗。",
    ),
]


def read_segments(directory):
    return [pa.ipc.open_file(path).read_all() for path in sorted(directory.glob("segments/*.rows.arrow"))]


def change_character_folding(monkeypatch):
    """Fold 绿 differently. It occurs in the fixture, but not in the probe texts."""
    table = tokens.get_character_table().copy()
    table[ord("绿")] = table[ord("青")]
    table.flags.writeable = False
    for module in (tokens, keys):
        monkeypatch.setattr(module, "get_character_table", lambda: table)


def change_band_shape(monkeypatch):
    monkeypatch.setattr(bands, "MIN_RECALL", 0.9)


def change_version(monkeypatch):
    monkeypatch.setattr(keys, "__version__", "99.0")


@pytest.mark.parametrize("change", [change_character_folding, change_band_shape, change_version])
def test_format_1_is_fully_readable_after_each_kind_of_change(tmp_path, monkeypatch, capsys, change):
    index = Index(shutil.copytree(FIXTURE, tmp_path / "index"))
    listed = [(batch["name"], batch["rows_in"], batch["rows_stored"]) for batch in index.batches()]
    assert listed == [("first", 8, 7), ("second", 7, 7)]
    rows = list(index.rows())
    copies = [(row["prompt"], row.get("response", "")) for row in rows]
    batch = [{"instruction": prompt, "output": response} for prompt, response in DUPLICATES + copies]

    def assert_all_rows_match():
        scores = index.check(batch).run.scores.to_pylist()
        matches = [(row["reason"], row["match_source"], row["match_row"]) for row in scores]
        assert matches[len(DUPLICATES) :] == [("exact", f"index:{row['source']}", row["row"]) for row in rows]
        assert [match for _, *match in matches[: len(DUPLICATES)]] == [
            ["index:second", 5], ["index:first", 2], ["index:first", 4], ["index:second", 0]
        ]  # fmt: skip
        assert scores[2]["semantic_similarity"] > 0.8
        assert scores[3]["template_id"] is not None
        current, original = (
            pa.concat_tables(read_segments(directory)).select(UNCHANGED_COLUMNS)
            for directory in (index.directory, FIXTURE)
        )
        assert current.sort_by("serial") == original

    assert_all_rows_match()
    capsys.readouterr()
    change(monkeypatch)
    assert_all_rows_match()
    assert "rebuilt" in capsys.readouterr().err
    assert len(index.add([{"instruction": "Name a fish.", "output": "Cod."}]).kept) == 1
    assert index.remove(batch="first") == 7


def test_keys_are_rebuilt_once_when_hashing_changes(tmp_path, make_texts, monkeypatch, capsys):
    rows, add_row_keys = make_texts(50, duplicate_share=0), keys.add_row_keys

    def add_inverted_keys(partition, common_ngrams):
        add_row_keys(partition, common_ngrams)
        for name in ("fingerprints", "core_hashes", "sketch"):
            partition.features[name] = ~partition.features[name]

    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(keys, "add_row_keys", add_inverted_keys)
        Index(tmp_path).add(rows, **LEXICAL)
    for is_first in (True, False):
        assert len(Index(tmp_path).check(rows).kept) == 0
        assert ("rebuilt" in capsys.readouterr().err) == is_first


def test_index_files_are_sqlite_and_arrow():
    assert (FIXTURE / "catalogue.sqlite").read_bytes().startswith(b"SQLite format 3")
    assert {"fingerprint", "near_sketch", "skeleton", "embedding", "prompt"} <= set(
        read_segments(FIXTURE)[0].column_names
    )
