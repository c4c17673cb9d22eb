"""Run the pipeline on a batch preceded by its candidate stored rows, and reduce the result to the batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.index.binding import DEFAULT_MODEL
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.layers.partition import Column, Partition
from hf_dedup.pipeline import StepTimer, run_pipeline
from hf_dedup.profile import Profile
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.run import Run
from hf_dedup.scoring.decide import RULES
from hf_dedup.tables import (
    FINDINGS,
    INDEX_PREFIX,
    SIDES,
    PartOffsets,
    decode_names,
    encode_names,
    remap_rows,
    replace_columns,
)
from hf_dedup.text.arrays import take_values

STORED_PART = "\0stored"  # the part name of the stored rows during a run; no input part can have it
FEATURE_LAYERS = {"skeleton": "template", "embedding": "semantic"}  # the stored features, and the layer of each


@dataclass(frozen=True)
class StoredContext:
    """What an index contributes to the run of a batch."""

    rows: pa.Table  # the candidate rows, ordered by serial
    source_offsets: PartOffsets  # see `Catalogue.get_source_offsets`
    eval_splits: list[Corpus]  # of earlier batches
    profile: Profile | None  # None for an empty index


def run_batch(batch: Partition, stored: StoredContext, against: Any, timer: StepTimer) -> Run:
    """Return the run of `batch` alone. A match among the stored rows becomes a finding that quotes its text.

    `Run.groups` still includes the stored rows, for `groups.assign_group_ids`.
    """
    corpus, features = batch.corpus, {}
    if len(stored.rows):
        stored_corpus = Corpus.from_sides(stored.rows.select(SIDES), STORED_PART)
        corpus = Corpus.from_corpora([stored_corpus, corpus], stored_row_count=len(stored.rows))
        features = _get_precomputed_features(stored.rows, batch)
    backend, splits = LocalBackend(corpus, batch.settings, features), stored.eval_splits
    run = run_pipeline(backend, against, stored.profile, timer, stored_splits=splits, default_model=DEFAULT_MODEL)
    return _remove_stored_rows(run, stored) if len(stored.rows) else run


def _get_precomputed_features(stored_rows: pa.Table, batch: Partition) -> dict[str, Column]:
    """Return the stored features followed by those of `batch`, with nulls where the lookup did not compute them."""
    features = {}
    for name in FEATURE_LAYERS.keys() & set(stored_rows.column_names):
        column = stored_rows[name]
        new_values = batch.get_column(name) if name in batch.features else pa.nulls(len(batch.rows), column.type)
        features[name] = pa.chunked_array([*column.chunks, new_values.cast(column.type)])
    return features


def _remove_stored_rows(run: Run, stored: StoredContext) -> Run:
    stored_count = len(stored.rows)
    batch_rows = np.arange(len(run.sides)) - stored_count
    pairs = run.pairs.filter(run.pairs["row"].to_numpy() >= stored_count)  # a stored row stays even if it ranks lower
    has_stored_match = pairs["match"].to_numpy() < stored_count
    batch_pairs = remap_rows(pairs.filter(~has_stored_match), batch_rows)
    findings = pa.concat_tables([run.findings, _convert_pairs_to_findings(pairs.filter(has_stored_match))])
    findings = _rename_stored_matches(_add_match_texts(findings, run.sides), stored)
    scores, families = _renumber_families(_rename_stored_matches(run.scores[stored_count:], stored), run.families)
    return replace(
        run,
        parts=run.parts[1:],
        layouts=run.layouts[1:],
        sides=run.sides[stored_count:],
        scores=scores,
        pairs=replace_columns(batch_pairs, match=batch_rows[batch_pairs["match"].to_numpy()]),
        leaks=remap_rows(run.leaks, batch_rows),
        findings=remap_rows(findings, batch_rows),
        families=families,
        model_labels=remap_rows(run.model_labels.filter(pc.field("row") >= stored_count), batch_rows),
    )


def _convert_pairs_to_findings(pairs: pa.Table) -> pa.Table:
    pairs = pairs.filter(pc.is_valid(pairs["reason"]))
    columns = {
        **{name: pairs[name] for name in ("row", "verdict", "reason", "score")},
        "match_source": pa.repeat(STORED_PART, len(pairs)),
        "match_row": pairs["match"],
        "detail": decode_names(encode_names(pairs["rule"], RULES), (description for _, description in RULES.values())),
    }
    return pa.table(dict.fromkeys(FINDINGS.names, pa.nulls(len(pairs))) | columns, FINDINGS)


def _add_match_texts(findings: pa.Table, sides: pa.Table) -> pa.Table:
    is_stored = pc.equal(findings["match_source"], STORED_PART).fill_null(False)
    stored_findings = findings.filter(is_stored)
    texts = take_values(get_compared_text(sides, "row"), stored_findings["match_row"].to_numpy())
    return pa.concat_tables([findings.filter(pc.invert(is_stored)), replace_columns(stored_findings, match_text=texts)])


def _rename_stored_matches(table: pa.Table, stored: StoredContext) -> pa.Table:
    """Replace each match in `STORED_PART` by `index:SOURCE` and its row in that source."""
    is_stored = pc.equal(table["match_source"], STORED_PART).fill_null(False)
    positions = pc.if_else(is_stored, table["match_row"], 0).to_numpy()
    sources, rows = stored.source_offsets.locate_rows(stored.rows["serial"].to_numpy()[positions])
    sources = pc.binary_join_element_wise(INDEX_PREFIX, sources, "")
    return replace_columns(
        table,
        match_source=pc.if_else(is_stored, sources, table["match_source"]),
        match_row=pc.if_else(is_stored, rows, table["match_row"]),
    )


def _renumber_families(scores: pa.Table, families: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Keep the families that have a member in the batch, and number and count them within the batch."""
    ids = scores["template_id"].fill_null(-1).to_numpy()
    members = np.flatnonzero(ids >= 0)
    old_ids, first_members, sizes = np.unique(ids[members], return_index=True, return_counts=True)
    new_columns = {"template_id": np.arange(len(old_ids)), "leader": members[first_members], "size": sizes}
    return (
        replace_columns(scores, template_id=pa.array(np.searchsorted(old_ids, ids), mask=ids < 0)),
        replace_columns(families.take(old_ids), **new_columns),
    )
