"""Batches added to an index get the same verdicts as one run over all rows."""

from pathlib import Path

import numpy as np
import pytest
from xxhash import xxh32_intdigest

from hf_dedup import DedupError, Result, clean
from hf_dedup.encoders import neighbours
from hf_dedup.index import Index

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BENCHMARK = Path(__file__).parents[2] / "recipes" / "sample_benchmark.jsonl"
LEXICAL = {"layers": ["exact", "near"]}


def get_outcomes(result, start=0):
    """Return each row's verdict, reason and match. The name of a batch is the index of its first row."""
    starts = {"train": start}
    return [
        (row["verdict"], row["reason"], source and row["match_row"] + int(starts.get(source, source[6:])))
        for row in result.run.scores.select(["verdict", "reason", "match_source", "match_row"]).to_pylist()
        for source in [row["match_source"]]
    ]


def add_in_batches(index, rows, size, **options):
    starts = range(0, len(rows), size)
    return [
        outcome
        for start in starts
        for outcome in get_outcomes(index.add(rows[start : start + size], batch=str(start), **options), start)
    ]


def encode_bag_of_words(texts):
    vectors = np.zeros((len(texts), 64), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in text.lower().split():
            vector[xxh32_intdigest(word.encode()) % 64] += 1 if xxh32_intdigest(word.encode(), 1) % 2 else -1
    return vectors


def test_all_layers_find_rows_of_earlier_batches(tmp_path, sample):
    expected = get_outcomes(clean(sample, model=MULTILINGUAL))
    batched = add_in_batches(Index(tmp_path), sample, 1)
    assert {"exact", "near", "semantic", "template"} <= {reason for _, reason, _ in batched}
    # A family needs three members, so its second member is added before the family exists.
    second = [reason for _, reason, _ in expected].index("template")
    assert batched[:second] + batched[second + 1 :] == expected[:second] + expected[second + 1 :]


@pytest.mark.parametrize("size", [37, 400])
def test_batches_of_any_size_agree_with_one_run(tmp_path, make_texts, size):
    rows = make_texts(800)
    expected = get_outcomes(clean(rows, **LEXICAL))
    assert len({outcome[:2] for outcome in expected}) == 4
    assert [outcome[:2] for outcome in add_in_batches(Index(tmp_path), rows, size, **LEXICAL)] == [
        outcome[:2] for outcome in expected
    ]
    assert len(list(tmp_path.glob("segments/*.rows.arrow"))) <= 5


def test_large_segment_is_searched_through_its_faiss_file(tmp_path, make_texts, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT_ROWS", 1000)
    rows, options = (
        make_texts(3000, duplicate_share=0),
        {"layers": ["semantic"], "model": encode_bag_of_words, "review_threshold": 0},
    )
    Index(tmp_path).add(rows, batch="old", **options)
    assert len(list(tmp_path.glob("segments/*.faiss"))) == 1
    shuffled = [" ".join(sorted(row.split())) for row in rows[::30]]
    assert Index(tmp_path).check(shuffled, **options).scored["match_row"][:] == list(range(0, 3000, 30))


def test_stored_rows_are_not_embedded_again(tmp_path, make_texts):
    encoded_texts = []

    def record_texts(texts):
        encoded_texts.extend(texts)
        return encode_bag_of_words(texts)

    rows = make_texts(50, duplicate_share=0)
    Index(tmp_path).add(rows[:40], model=record_texts)
    encoded_texts.clear()
    result = Index(tmp_path).add([*rows[40:], rows[0].upper()], model=record_texts)
    assert sorted(encoded_texts) == sorted(rows[40:])
    assert result.scored[-1]["embedding"] is None


def test_stored_match_has_its_batch_name_and_text(tmp_path):
    index = Index(tmp_path / "index")
    index.add({"web": ["Cold tea."], "books": ["Warm bread.", "Good soup."]}, batch="train", **LEXICAL)
    result = index.add(["Fresh fish.", "GOOD SOUP!", "fresh fish"])
    assert result.kept["text"][:] == ["Fresh fish."]
    assert [(row["match_source"], row["match_row"]) for row in result.removed] == [
        ("index:train/books", 1),
        ("train", 0),
    ]
    assert result.run.findings["match_text"][0].as_py() == "Good soup."
    result.save(tmp_path / "out")
    assert Result.load(tmp_path / "out").run.scores == result.run.scores


@pytest.mark.parametrize("keep", ["longest", "max:stars"])
def test_stored_row_is_kept_under_any_keep_policy(tmp_path, keep):
    Index(tmp_path).add([{"text": "Good soup", "stars": 1}], keep=keep, columns="text", **LEXICAL)
    rows = [{"text": text, "stars": len(text)} for text in ("Good soup!!!", "Cold tea", "Cold tea!!!")]
    assert Index(tmp_path).add(rows, keep=keep, columns="text").kept["text"][:] == ["Cold tea!!!"]


@pytest.mark.parametrize("prompt", ["Name an owl.", "Please name an owl."])
def test_row_with_a_response_is_kept_beside_a_stored_row_without(tmp_path, prompt):
    index = Index(tmp_path)
    index.add([{"prompt": "Name an owl.", "response": ""}], batch="blank", on="prompt", **LEXICAL)
    rows = [{"prompt": prompt, "response": text} for text in ("", "Barn owl.", "Snowy owl.")]
    result = index.add(rows, batch="answered")
    assert result.kept["response"][:] == ["Barn owl."]
    assert min(result.run.pairs["row"].to_pylist()) == 0
    assert index.check(rows).removed["match_source"][:] == ["index:answered"] * 3


def test_stored_members_count_towards_max_per_template(tmp_path):
    frame = "Next month I travel to {} for three days on business, so which local dishes should I try in the evenings?"
    rows = [
        frame.format(city)
        for city in ["Lyon", "Porto", "Graz", "Ghent", "Turin", "Basel", "Leeds", "Cork", "Brno", "Split"]
    ]
    options = {"layers": ["exact", "template"], "max_per_template": 4}
    kept = [len(Index(tmp_path).add(part, **options).kept) for part in (rows[:3], rows[3:7], rows[7:])]
    assert kept == [3, 1, 0]


def test_leaks_and_evaluation_rows_are_not_stored(tmp_path, sample):
    index = Index(tmp_path)
    index.add([{"instruction": "Name a fish.", "output": "Cod."}, sample[0]], batch="first", **LEXICAL)
    result = index.add({"train": sample[1:], "test": sample[:1]}, batch="second", against=BENCHMARK)
    assert result.report["reasons"]["leak"]["drop"] >= 3
    assert len(result.kept["test"]) == 1
    assert [batch["rows_stored"] for batch in index.batches()] == [2, len(result.kept["train"])]


def test_later_batch_is_checked_against_an_earlier_evaluation_split(tmp_path):
    index, test = Index(tmp_path / "index"), [{"question": "Name a bird that cannot fly.", "answer": "Kiwi"}]
    index.add({"train": ["Good soup."], "test": test}, batch="first", **LEXICAL)
    later = [{"instruction": task, "output": "Emu"} for task in ("Name a fish.", "name a bird that cannot fly")]
    result = index.add(later, batch="second")
    assert [(row["source_row"], row["leak_source"]) for row in result.removed] == [(1, "index:first/test")]
    result.save(tmp_path / "out")
    assert "--against" not in result.report["command"]
    assert "cannot fly" in str(Result.load(tmp_path / "out").explain(1))
    assert [summary["name"] for summary in index.check({"train": later, "test": test}).run.references] == ["test"]
    index.remove(batch="first")
    assert index.check(later).scored["leak_source"][:] == [None, None]
    assert b"cannot fly" not in (index.directory / "catalogue.sqlite").read_bytes()


def test_split_is_stored_until_every_batch_that_contained_it_is_removed(tmp_path):
    index, question = Index(tmp_path), "Name a bird that cannot fly."
    for name in ("first", "second", "third"):
        index.add({"train": [f"Good {name} soup."], "test": [question]}, batch=name, **LEXICAL)
    assert index.check([question]).scored["leak_source"][:] == ["index:first/test"]
    for name, source in (("first", "index:second/test"), ("second", "index:third/test"), ("third", None)):
        index.remove(batch=name)
        assert index.check([question]).scored["leak_source"][:] == [source]


def test_stored_rows_that_leak_a_later_split_are_reported(tmp_path, capsys):
    index, question = Index(tmp_path / "index"), "Name a bird that cannot fly."
    index.add([{"instruction": task, "output": "Emu"} for task in ("Name a fish.", question)], batch="tasks", **LEXICAL)
    index.add(
        [{"messages": ["Good morning.", "Hello.", question.upper(), "Moa"], "system": "Be brief."}], batch="chats"
    )
    read = [
        {"context": passage, "question": "Who won the race?", "answer": "Ann"} for passage in ("Ann ran.", "Bo sat.")
    ]
    index.add(read, batch="read")
    later = {"train": ["Good soup."], "test": [{"question": question, "answer": "Kiwi"}], "dev": read[1:]}
    for result in (index.check(later), index.add(later, batch="later"), index.add(later, batch="later")):
        assert [summary["stored_rows"] for summary in result.report["references"]] == [
            ["tasks:1", "chats:0"],
            ["read:1"],
        ]
    assert "already holds leak test: 2, first tasks:1" in capsys.readouterr().err
    result.save(tmp_path / "out")
    assert "already holds leak test: 2" in (tmp_path / "out/report.html").read_text()
    assert index.remove(ids=["tasks:1", "chats:0", "read:1"]) == 3
    assert not any("stored_rows" in summary for summary in index.check(later).report["references"])


def test_oversized_bucket_gives_each_row_few_pairs(tmp_path, make_texts):
    (shared,) = make_texts(1)
    rows = [f"{shared} number {number}" for number in range(3000)]
    Index(tmp_path).add([*make_texts(4000, seed=1, duplicate_share=0), *rows[:2000]], **LEXICAL)
    result = Index(tmp_path).add([*rows[2000:], f"Please {rows[700]}"])
    assert result.removed["source_row"][:] == [1000]
    assert len(result.run.findings) + len(result.run.pairs) < 10 * 1000


def test_blank_and_empty_batches_are_accepted(tmp_path):
    from datasets import Dataset

    empty_dataset = Dataset.from_dict({"text": ["x"]}).select([])
    assert len(Index(tmp_path).add(empty_dataset, batch="none", **LEXICAL).kept) == 0
    Index(tmp_path).add(["Good soup."])
    assert Index(tmp_path).add(["", " "]).removed["reason"][:] == ["empty", "empty"]
    assert len(Index(tmp_path).add(empty_dataset, batch="none again").kept) == 0
    assert [batch["rows_stored"] for batch in Index(tmp_path).batches()] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("option", "value"),
    [("layers", ["exact"]), ("ngram", 3), ("on", "prompt"), ("near_threshold", 0.7), ("masks", ["x"])],
)
def test_changed_bound_option_is_rejected_by_name(tmp_path, option, value):
    Index(tmp_path).add(["Good soup."], **LEXICAL)
    with pytest.raises(DedupError, match=f"built with {option}="):
        Index(tmp_path).add(["Cold tea."], **{option: value})
    assert len(Index(tmp_path).batches()) == 1


def test_another_model_is_rejected_and_a_recorded_function_is_not_imported(tmp_path):
    Index(tmp_path).add(["Good soup."], model=encode_bag_of_words)
    with pytest.raises(DedupError, match=r"built with model=.*encode_bag_of_words.*MiniLM"):
        Index(tmp_path).add(["Cold tea."])
