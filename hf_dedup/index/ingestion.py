"""The steps for one batch: identify it, look up its candidates, run the pipeline, and store the kept rows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.index.batch_identity import compute_digest, get_default_name, get_row_ids
from hf_dedup.index.batch_run import FEATURE_LAYERS, StoredContext, run_batch
from hf_dedup.index.binding import get_bound_options, load_index_encoder, resolve_settings
from hf_dedup.index.catalogue import BatchRecord, Catalogue, open_catalogue
from hf_dedup.index.eval_splits import load_eval_splits, report_stored_leaks, save_eval_splits
from hf_dedup.index.groups import assign_group_ids, save_group_members
from hf_dedup.index.keys import compute_index_keys
from hf_dedup.index.lookup import find_bucket_candidates
from hf_dedup.index.migration import LegacyBatch, list_legacy_batches
from hf_dedup.index.row_store import RowStore
from hf_dedup.layers.partition import Partition
from hf_dedup.pipeline import StepTimer
from hf_dedup.recipes import resolve_against
from hf_dedup.run import Run
from hf_dedup.runtime.progress import print_notice
from hf_dedup.tables import SIDES
from hf_dedup.typing import BoolArray, IntArray


def process_batch(
    directory: Path,
    data: Any,
    against: Any,
    options: dict[str, Any],
    *,
    name: str | None = None,
    previous_batch: str = "",
    is_dry_run: bool = False,
) -> tuple[Run, BatchRecord]:
    """Clean `data` against the index in `directory`, and store its kept rows, in one transaction.

    Args:
        directory: The index.
        data: Any input that `clean` accepts.
        against: The references.
        options: `recipe` and the fields of `Settings`.
        name: The batch name. Default: derived from the content.
        previous_batch: In a stream, the name of the preceding batch, so that a recurring batch counts as new.
        is_dry_run: Store nothing.
    """
    timer, options = StepTimer(), dict(options)
    recipe = options.pop("recipe", None)
    with open_catalogue(directory, create=not is_dry_run) as catalogue:
        settings, store = resolve_settings(catalogue, recipe, options), RowStore(catalogue)
        with timer("read"):
            corpus = Corpus.from_data(data, settings)
            batch, ids = Partition(corpus, settings), get_row_ids(corpus)
            hash_sides = partial(compute_digest, corpus.part_offsets, ids=ids, previous_batch=previous_batch)
            digest, legacy_batches = hash_sides(corpus.sides), list_legacy_batches(corpus, catalogue)
            legacy_digests = [(hash_sides(legacy.legacy_sides), legacy.serials) for legacy in legacy_batches]
        existing = None if is_dry_run else _find_existing_batch(catalogue, name, digest, legacy_digests)
        if existing and not previous_batch:
            print_notice(f"these rows were added before as the batch {existing.name}, and get the same verdicts again")

        with timer("index"):
            is_empty, first_serial = not catalogue.segments, existing.first_serial if existing else catalogue["serials"]
            serials = _find_candidates(store, batch, legacy_batches, existing)
            rows = store.read_rows(serials)
            for legacy in legacy_batches:
                rows = legacy.upgrade_rows(rows, settings)
            eval_splits, profile = (
                load_eval_splits(catalogue, first_serial, corpus, settings),
                None if is_empty else store.profile,
            )
            stored = StoredContext(rows, catalogue.get_source_offsets(), eval_splits, profile)
        run = run_batch(batch, stored, resolve_against(against, recipe), timer)
        with timer("groups"):
            run = assign_group_ids(
                run, catalogue, rows["serial"].to_numpy() if len(rows) else serials[:0], first_serial
            )
        with timer("leaks"):
            run = report_stored_leaks(run, catalogue, first_serial, corpus)

        name = name or get_default_name(corpus, digest, bool(previous_batch))
        record = existing or BatchRecord(name, digest, first_serial, np.zeros(len(ids), bool), serials)
        if not is_dry_run:
            with timer("store"):
                if not existing:
                    catalogue.insert_batch(record, corpus.part_offsets)
                save_eval_splits(catalogue, record.name, corpus)
                if is_empty:
                    catalogue["settings"] = get_bound_options(settings)
                    store.set_profile(settings, run.profile)
                is_kept = pc.not_equal(run.scores["verdict"], "drop").to_numpy() & ~corpus.eval_mask
                _store_kept_rows(store, record, is_kept, run, ids)
    run.seconds.update(timer)
    return run, record


def _find_existing_batch(
    catalogue: Catalogue, name: str | None, digest: str, legacy_digests: list[tuple[str, range]]
) -> BatchRecord | None:
    """Return the batch called `name`, or without a name the one with this content.

    Each of `legacy_digests` is valid for the batches whose first serial is in its range.
    """
    for candidate_digest, serials in [(digest, range(catalogue["serials"] + 1)), *legacy_digests]:
        record = catalogue.find_batch(name, candidate_digest)
        if record and record.digest == candidate_digest and record.first_serial in serials:
            return record
    if name and catalogue.find_batch(name):
        raise DedupError(f"the index has other rows as the batch {name!r}; remove that batch, or choose another name")
    return None


def _find_candidates(
    store: RowStore, batch: Partition, legacy_batches: list[LegacyBatch], existing: BatchRecord | None
) -> IntArray:
    """Return the serials of the stored rows to compare `batch` with: for a repeated batch, the same as before."""
    encoder = load_index_encoder(store.catalogue, batch.settings)
    store.rebuild_outdated_keys(batch.settings)
    if existing:
        return existing.compared_serials
    if not store.segments:
        return np.empty(0, np.int64)
    serials = store.find_candidates(batch, encoder)
    for legacy in legacy_batches:
        legacy_keys = compute_index_keys(legacy.legacy_sides, batch.settings, store.profile)
        serials = np.union1d(serials, find_bucket_candidates(store.segments, legacy_keys))
    return serials


def _store_kept_rows(store: RowStore, record: BatchRecord, is_kept: BoolArray, run: Run, ids: pa.ChunkedArray) -> None:
    """Make the stored rows of the batch equal `is_kept`. A repeat differs only with other options or references."""
    if (is_kept == record.is_stored).all():
        return
    if len(dropped_serials := record.serials[record.is_stored & ~is_kept]):
        store.delete_rows(lambda segment: segment.mark_serials(dropped_serials))
    columns = {"serial": record.serials, "id": ids, **{side: run.sides[side] for side in SIDES}}
    columns |= {name: run.scores[name] for name, layer in FEATURE_LAYERS.items() if layer in run.settings.layers}
    store.insert_rows(pa.table(columns).filter(is_kept & ~record.is_stored), run.settings)
    save_group_members(store.catalogue, record.serials, run.scores["group_id"], is_kept & ~record.is_stored)
    store.catalogue.set_stored_rows(record.name, is_kept)
