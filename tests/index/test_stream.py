import io
import tempfile
import tracemalloc
from itertools import count, islice

import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, Features, Image, IterableDataset, Value

from hf_dedup import DedupError, clean
from hf_dedup.index import Index, Stream

LEXICAL = {"layers": ["exact", "near"]}


def make_stream(rows):
    return Dataset.from_dict({"text": rows}).to_iterable_dataset()


def test_every_pass_gives_the_verdicts_of_one_run(make_texts):
    rows = make_texts(500)
    expected, stream = clean(rows, **LEXICAL), Stream(make_stream(rows), batch_size=64, **LEXICAL)
    kept = stream.kept
    assert list(kept) == list(kept) == list(expected.kept)
    columns = ["text", "verdict", "reason", "match_source", "match_row", "source_row"]
    assert list(stream.removed.select_columns(columns)) == list(expected.removed.select_columns(columns))
    assert [row["verdict"] for row in stream.scored] == expected.scored["verdict"][:]


def test_infinite_stream_is_read_lazily(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    infinite_source = IterableDataset.from_generator(lambda: ({"text": f"Row {number // 2}"} for number in count()))
    rows = iter(clean(infinite_source, batch_size=10, **LEXICAL).kept)
    assert [row["text"] for row in islice(rows, 12)] == [f"Row {number}" for number in range(12)]
    assert len(list(tmp_path.glob("hf-dedup-*"))) == 1
    rows.close()
    assert not list(tmp_path.glob("hf-dedup-*"))


def test_repeated_batch_is_dropped():
    rows = ["Good soup.", "Cold tea."]
    assert [row["text"] for row in Stream(make_stream(rows * 3), batch_size=2, **LEXICAL).kept] == rows


def test_persistent_index_stores_the_stream_and_a_second_pass_gives_the_same_rows(tmp_path, make_texts):
    rows = make_texts(200)
    Index(tmp_path).add(rows[:50], **LEXICAL)
    kept = Stream(make_stream(rows), index=tmp_path, batch_size=32).kept
    next(iter(kept))  # an interrupted pass loses nothing
    expected = [row["text"] for row in clean(rows, **LEXICAL).scored if row["verdict"] != "drop"][
        len(clean(rows[:50], **LEXICAL).kept) :
    ]
    assert [row["text"] for row in kept] == [row["text"] for row in kept] == expected
    assert len(Index(tmp_path).check(rows).kept) == 0


def test_memory_does_not_grow_with_the_stream(make_texts):
    (filler,) = make_texts(1)
    source = IterableDataset.from_generator(lambda: ({"text": f"{number} {filler * 5}"} for number in range(4000)))
    allocated_bytes = []
    tracemalloc.start()
    for number, _ in enumerate(Stream(source, batch_size=200, layers=["exact"]).kept):
        if number in (900, 3900):
            allocated_bytes.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())
    tracemalloc.stop()
    assert allocated_bytes[1] - allocated_bytes[0] < 0.2 * 3000 * len(filler * 5)


def test_features_images_and_late_columns_are_preserved():
    image = pytest.importorskip("PIL.Image").new("RGB", (2, 2))
    image.save(file := io.BytesIO(), "png")
    features = Features({"text": Value("string"), "label": ClassLabel(names=["bad", "good"]), "image": Image()})
    rows = {"text": ["Good soup.", "good soup"], "label": [1, 1], "image": [{"bytes": file.getvalue()}] * 2}
    stream = Stream(Dataset.from_dict(rows, features).to_iterable_dataset(), batch_size=1, **LEXICAL)
    assert stream.kept.features == features
    assert [(row["label"], row["image"].size) for row in stream.kept] == [(1, (2, 2))]
    ragged = IterableDataset.from_generator(lambda: iter([{"text": "Good soup."}, {"text": "Cold tea.", "id": "007"}]))
    assert list(Stream(ragged, **LEXICAL).kept)[1] == {"text": "Cold tea.", "id": "007"}


def test_leaks_are_dropped_in_every_batch():
    leak = "A ferry makes 6 crossings a day and carries 45 cars on each. How many cars does it carry in a day?"
    stream = Stream(
        make_stream([leak, "Good soup.", f"Solve this. {leak}"]), against={"exam": [leak]}, batch_size=2, **LEXICAL
    )
    assert [(row["source_row"], row["match_source"]) for row in stream.removed] == [(0, "exam"), (2, "exam")]


@pytest.mark.parametrize("options", [{"batch_size": 0}, {"layer": "exact"}, {"size": 10}])
def test_invalid_options_are_rejected_before_any_row_is_read(options):
    with pytest.raises(DedupError):
        Stream(make_stream(["Good soup."]), **options)
