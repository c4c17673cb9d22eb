"""Evaluation splits across batches: storage for checking later batches, and the check of rows stored before a split."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus, detect_part_layout
from hf_dedup.index.batch_run import STORED_PART
from hf_dedup.index.catalogue import Catalogue
from hf_dedup.index.migration import END_SERIAL_ENTRIES
from hf_dedup.index.segment import Segment
from hf_dedup.io import Part
from hf_dedup.leaks.detection import match_eval_splits
from hf_dedup.rows.sides import Layout
from hf_dedup.run import Run
from hf_dedup.runtime.progress import print_notice
from hf_dedup.scoring.labels import Labels, compute_content_key, compute_row_keys
from hf_dedup.settings import Settings
from hf_dedup.tables import INDEX_PREFIX, SIDES
from hf_dedup.text.printable import escape_control_characters

MESSAGES_TYPE = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
BLOB_ROWS = 256  # SQLite limits the size of one value, and rows may contain images


def save_eval_splits(catalogue: Catalogue, batch_name: str, batch: Corpus) -> None:
    """Store the evaluation splits of `batch`. For a split that is already stored, only add this batch as an owner."""
    for digest, split in _hash_splits(batch):
        owners = catalogue.execute("SELECT batch FROM held_out WHERE digest = ?", [digest]).fetchall()
        if (batch_name,) not in owners:
            (part,), layout = split.parts, json.dumps(split.layouts[0].as_dict())
            for blob in [None] if owners else map(_serialise_rows, part.table.to_batches(BLOB_ROWS)):
                values = batch_name, part.name, digest, layout, blob
                catalogue.execute("INSERT INTO held_out VALUES (?, ?, ?, ?, ?)", values)


def load_eval_splits(catalogue: Catalogue, end_serial: int, batch: Corpus, settings: Settings) -> list[Corpus]:
    """Return the splits of the batches before `end_serial`, except those that `batch` also contains."""
    if not batch.list_training_parts():
        return []
    records = catalogue.execute(
        "SELECT batch, part, held_out.digest, layout, first, data FROM held_out JOIN batches ON name = batch "
        "WHERE data NOT NULL AND first < ? ORDER BY held_out.rowid",
        [end_serial],
    )
    batch_digests, splits = {digest for digest, _ in _hash_splits(batch)}, []
    for (batch_name, name, digest, layout_json, first_serial), chunks in groupby(records, lambda record: record[:5]):
        if digest in batch_digests:
            continue
        table = pa.concat_tables(pa.ipc.open_stream(blob).read_all() for *_, blob in chunks)
        part, layout = Part(f"{INDEX_PREFIX}{batch_name}/{name}", table), Layout.from_dict(json.loads(layout_json))
        if first_serial < catalogue[END_SERIAL_ENTRIES["0.2"]] and layout.name != "columns":
            layout = detect_part_layout(part, replace(settings, columns=()))  # layout detection has changed since
        splits.append(Corpus.from_layouts([part], [layout], [True]))
    return splits


def report_stored_leaks(run: Run, catalogue: Catalogue, end_serial: int, batch: Corpus) -> Run:
    """Add `stored_rows` to the summary of each split of `batch`: the rows before `end_serial` that leak it.

    Those rows remain in the index.
    """
    additions = {}
    first_owner = "SELECT min(first) FROM batches WHERE name IN (SELECT batch FROM held_out WHERE digest = ?)"
    for digest, split in _hash_splits(batch):
        (stored_since,) = catalogue.execute(first_owner, [digest]).fetchone()  # later rows were checked when added
        end = end_serial if stored_since is None else min(end_serial, stored_since)
        serials = [
            s for segment in catalogue.segments for s in _find_leaking_serials(segment, end, split, run.settings)
        ]
        if serials:
            sources, rows = catalogue.get_source_offsets().locate_rows(np.sort(serials))
            ids = [f"{source}:{row}" for source, row in zip(sources.to_pylist(), rows.tolist(), strict=True)]
            additions[name := split.parts[0].name] = {"stored_rows": ids}
            message = (
                f"rows that the index already holds leak {name}: {len(ids):,}, first {ids[0]}. The report lists them "
                "as stored_rows; `hf-dedup index remove --id` deletes one from the index"
            )
            print_notice(escape_control_characters(message))
    return replace(run, references=[summary | additions.get(summary["name"], {}) for summary in run.references])


def _find_leaking_serials(segment: Segment, end_serial: int, split: Corpus, settings: Settings) -> list[int]:
    """Compare words only, since the index has embeddings of whole rows and not of their questions."""
    rows = segment.rows.select(["serial", *SIDES])
    rows = rows.filter(pc.less(rows["serial"], end_serial))
    if not len(rows):
        return []
    # Layouts are not stored. Treating each row as a conversation about its context makes every turn a question.
    table = pa.table({"messages": pa.repeat(pa.scalar([], MESSAGES_TYPE), len(rows)), "context": rows["context"]})
    training = replace(Corpus.from_sides(rows.select(SIDES)), parts=[Part(STORED_PART, table)])
    leaks = match_eval_splits(training, split, settings, None, Labels())
    return list(rows["serial"].take(leaks.filter(pc.equal(leaks["verdict"], "drop"))["row"]).to_pylist())


def _hash_splits(batch: Corpus) -> Iterator[tuple[str, Corpus]]:
    return ((compute_content_key(compute_row_keys(split.sides)), split) for split in batch.list_eval_splits())


def _serialise_rows(rows: pa.RecordBatch) -> bytes:
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), rows.schema) as stream:
        stream.write_batch(rows)
    return bytes(buffer.getvalue())
