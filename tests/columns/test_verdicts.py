import pytest
from datasets import Dataset, DatasetDict, load_from_disk

from hf_dedup import (
    DedupError,
    add_contamination,
    add_embedding,
    add_fingerprint,
    add_skeleton,
    add_verdict,
    clean,
    is_clean,
)
from hf_dedup.encoders import MULTILINGUAL

LEXICAL = {"layers": "exact,near"}
FIRST_ITEM = "Which river flows through the old town of Lublin in eastern Poland?"
SECOND_ITEM = "Name the enzyme that unwinds the double helix during replication of a cell."


def map_verdicts(dataset, map_options=None, **options):
    return dataset.map(add_verdict(dataset, **options), with_indices=True, batched=True, **(map_options or {}))


@pytest.mark.parametrize(
    "map_options", [{}, {"batch_size": 1}, pytest.param({"batch_size": 4, "num_proc": 2}, marks=pytest.mark.forks)]
)
def test_the_columns_equal_those_of_clean(data, sample_benchmark, map_options):
    expected = clean(data, against={"exam": sample_benchmark})
    mapped = map_verdicts(data, map_options, against={"exam": sample_benchmark})
    assert (mapped.features, mapped.to_list()) == (expected.scored.features, expected.scored.to_list())
    assert mapped.filter(is_clean)["output"][:] == expected.kept["output"][:]


@pytest.mark.parametrize("format_name", ["arrow", "pandas", "numpy"])
def test_any_format_and_row_order_gives_the_verdicts_of_clean(data, format_name):
    shuffled = data.shuffle(seed=0)
    mapped = map_verdicts(shuffled.with_format(format_name), **LEXICAL).with_format(None)
    assert mapped["verdict"][:] == clean(shuffled, **LEXICAL).scored["verdict"][:]


def test_existing_feature_columns_are_reused(data, monkeypatch):
    featured = data
    for step in (add_fingerprint(), add_skeleton(), add_embedding()):
        featured = featured.map(step, batched=True)
    marker = featured[1]["embedding"][::-1]  # row 1 is outside the sample that identifies the column
    featured = featured.map(lambda _, row: {"embedding": marker} if row == 1 else _, with_indices=True)
    seen = []
    monkeypatch.setattr("hf_dedup.columns.verdicts.LocalBackend", record_backends(seen))
    mapped = map_verdicts(featured)
    assert seen[0].partition.features["embedding"][1].tolist() == marker
    assert set(seen[0].partition.precomputed) == {"fingerprint", "skeleton", "embedding"}
    assert not [name for name in mapped.column_names if name.startswith("dedup_")]
    assert mapped["verdict"][:] == clean(data, model=MULTILINGUAL).scored["verdict"][:]


def record_backends(backends):
    from hf_dedup.layers.backend import LocalBackend

    def create_backend(*arguments):
        backends.append(LocalBackend(*arguments))
        return backends[-1]

    return create_backend


def test_a_users_own_embedding_column_is_not_taken_for_ours():
    rows = Dataset.from_dict({"text": ["Good soup.", "Late train."], "embedding": [[1.0, 0.0]] * 2})
    mapped = map_verdicts(rows)
    assert (mapped["embedding"][:], len(mapped[0]["dedup_embedding"])) == ([[1.0, 0.0]] * 2, 384)


def test_a_rerun_hits_the_cache_until_an_option_or_a_label_changes(data, tmp_path, monkeypatch):
    data.save_to_disk(tmp_path / "data")
    labels, backends = tmp_path / "labels.jsonl", []
    labels.write_text('{"a": "unknown row", "label": "bad"}\n')
    monkeypatch.setattr("hf_dedup.columns.verdicts.LocalBackend", record_backends(backends))

    def list_cache_files(**options):
        return map_verdicts(load_from_disk(tmp_path / "data"), labels=labels, **LEXICAL, **options).cache_files

    first = list_cache_files()
    assert (list_cache_files(), len(backends)) == (first, 1)
    assert list_cache_files(keep="longest") != first
    labels.write_text('{"a": "another row", "label": "bad"}\n')
    assert list_cache_files() != first


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.shuffle(seed=0),
        lambda rows: rows.select([*range(len(rows)), 0]),
        lambda rows: rows.map(lambda row: {"output": f"{row['output']}!"}),
        lambda rows: rows.remove_columns("output"),
    ],
)
def test_another_dataset_is_refused(data, change):
    with pytest.raises(DedupError, match="differ from the dataset"):
        change(data).map(add_verdict(data, **LEXICAL), with_indices=True, batched=True)


def test_a_wrong_call_names_the_right_one(data):
    with pytest.raises(DedupError, match="with_indices=True"):
        data.map(add_verdict(data, **LEXICAL), batched=True)
    with pytest.raises(DedupError, match="one Dataset"):
        add_verdict(DatasetDict(train=data))


def test_an_empty_dataset_stays_empty(data):
    assert len(map_verdicts(data.select([]), **LEXICAL).filter(is_clean)) == 0


def test_a_second_reference_does_not_lift_the_drops_of_the_first():
    rows = Dataset.from_dict({"text": [FIRST_ITEM, SECOND_ITEM, "Good soup."]})
    for name, item in (("first", FIRST_ITEM), ("second", SECOND_ITEM)):
        rows = rows.map(add_contamination({name: [item]}, **LEXICAL), batched=True)
    assert rows.filter(is_clean)["text"][:] == ["Good soup."]
    assert rows["leak_source"][:] == rows["match_source"][:] == ["first", "second", None]


def test_no_later_step_lifts_the_drops_of_clean():
    scored = clean(["Good soup.", "good soup!", FIRST_ITEM], **LEXICAL).scored
    mapped = scored.map(add_contamination({"exam": [FIRST_ITEM]}, **LEXICAL), batched=True)
    assert mapped.filter(is_clean)["text"][:] == ["Good soup."]
    cleaned_again = clean(mapped.select([1, 2]), **LEXICAL).scored
    assert len(cleaned_again.filter(is_clean)) == 0


def test_a_row_that_an_earlier_step_dropped_is_no_match():
    rows = Dataset.from_dict({"text": ["Good soup!!!", "Good soup.", "good soup"]})
    rows = rows.map(add_contamination({"exam": [FIRST_ITEM]}, rules={"shout": "!!!"}, **LEXICAL), batched=True)
    mapped = map_verdicts(rows, **LEXICAL)
    assert (mapped["reason"][:], mapped["match_row"][:]) == (["rule", None, "exact"], [None, None, 1])


def test_add_contamination_applies_row_filters_and_refuses_corpus_filters():
    function = add_contamination({"exam": [FIRST_ITEM]}, recipe="adverts", min_length=5, **LEXICAL)
    assert function({"text": ["Write to sales@example.com", "Hi", "Good soup."]})["verdict"] == ["drop", "drop", "keep"]
    for option in ({"topics": ["food"]}, {"size": 2}, {"passages": True}):
        with pytest.raises(DedupError, match=f"cannot apply {next(iter(option))}"):
            add_contamination({"exam": [FIRST_ITEM]}, **option)
