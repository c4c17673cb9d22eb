"""The order of a run's steps."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus, rank_rows
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import spill_table
from hf_dedup.layers.backend import Backend, LocalBackend
from hf_dedup.layers.base import load_layers
from hf_dedup.layers.embedding import select_encoder
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.leaks.detection import find_leaks, load_corpus_references
from hf_dedup.pipeline.filtering import run_corpus_filters, run_row_filters
from hf_dedup.pipeline.grouping import can_cluster_embeddings, find_groups
from hf_dedup.pipeline.timing import StepTimer
from hf_dedup.pipeline.verdicts import Evidence, decide_verdicts
from hf_dedup.profile import Profile
from hf_dedup.run import Run
from hf_dedup.scoring.labels import Labels, read_label_records, resolve_label_keys
from hf_dedup.scoring.resolve import get_dropped_mask
from hf_dedup.scoring.score import get_weights
from hf_dedup.settings import Settings
from hf_dedup.text.batch import as_hex
from hf_dedup.typing import IntArray

CACHED_LOAD_SECONDS = 1.0  # a converted model opens sooner
WARM_UP_TEXTS = [  # copies, near copies and a template family
    f"{verb} a short letter about the rent of {number} pounds to the new manager of the office."
    for verb in ("Write", "Please write", "WRITE")
    for number in range(12)
]


def run_pipeline(
    backend: Backend,
    against: Any = None,
    profile: Profile | None = None,
    timer: StepTimer | None = None,
    *,
    stored_splits: Sequence[Corpus] = (),
    default_model: str | None = None,
) -> Run:
    """Give every row of `backend.corpus` a verdict.

    Args:
        backend: Holds the corpus and the settings.
        against: The references, in any form that `clean` accepts.
        profile: Used as it is. Default: one is fitted on the corpus.
        timer: Accumulates the time of each step.
        stored_splits: The evaluation splits of an index's earlier batches.
        default_model: The model for duplicates and groups if `settings.model` is None. Default: by language. Unlike
            `settings.model`, it does not affect leaks.
    """
    corpus, settings, timer = backend.corpus, backend.settings, StepTimer() if timer is None else timer
    layers, weights, row_count = load_layers(settings), get_weights(settings), len(corpus.sides)
    clusters_embeddings = can_cluster_embeddings(backend)
    with timer("read"):
        references = load_corpus_references(against, corpus, settings)
        labels = _load_labels(backend)
    with timer("filters"):
        findings = run_row_filters(backend, labels)
        is_filtered = get_dropped_mask(findings, row_count, settings)
    with timer("exact"):
        search = DuplicateSearch(backend, _compute_ranks(backend), profile=profile, labels=labels)
        _require_text(search)
    if settings.needs_encoder:
        with timer("semantic"):
            search.encoder = select_encoder(backend, search.sample_rows(), search.profile, default_model)
            if isinstance(backend, LocalBackend) and not settings.model:
                _load_default_encoder(search.encoder)
    # Leaks are found before duplicates, so that a row's leaks do not depend on other rows, and no duplicate's match is
    # a dropped leak.
    with timer("leaks"):
        leak_report = find_leaks(backend, references, stored_splits, labels)
    search.exclude_rows(corpus.eval_mask | is_filtered | get_dropped_mask(leak_report.leaks, row_count, settings))
    for layer in layers:
        with timer(layer.name):
            layer.run(search)

    features = {"fingerprint": spill_table(pa.table({"hex": as_hex(search.keys.fingerprints)}))["hex"]}
    if "template" in settings.layers:
        features["skeleton"] = backend.get_output_column("skeleton")
    if search.encoder:
        with timer("semantic"):
            search.add_embeddings(search.active_rows)
            search.add_embeddings(
                np.flatnonzero(corpus.eval_mask | (search.keys.is_blank & ~is_filtered))
            )  # all kept rows
            features["embedding"] = backend.get_output_column("embedding")
    with timer("filters"):
        filtered = run_corpus_filters(search)
    with timer("groups"):
        groups = spill_table(find_groups(search, uses_embeddings=clusters_embeddings))
    with timer("resolve"):
        findings = pa.concat_tables([findings, filtered.findings])
        evidence = Evidence(search.ranks, search.pairs, leak_report.leaks, findings, search.template_ids, groups)
        scores, findings = decide_verdicts(backend, evidence, labels, settings)
    return Run(
        parts=corpus.parts,
        layouts=corpus.layouts,
        sides=corpus.sides,
        scores=pa.table(features | filtered.features | dict(zip(scores.column_names, scores.columns, strict=True))),
        pairs=search.pairs,
        leaks=leak_report.leaks,
        findings=findings,
        families=search.families,
        settings=settings,
        profile=filtered.profile,
        references=leak_report.summaries,
        weights=weights | leak_report.weights,
        seconds=dict(timer),
        groups=groups,
        model_labels=labels.build_model_table(),
    )


def _load_default_encoder(encoder: LazyEncoder) -> None:
    """Load `encoder`. While a first use downloads and converts its model, compile the kernels of the later steps."""

    def compile_kernels() -> None:
        settings = Settings.from_options(layers="exact,near,template", size=2)
        run_pipeline(LocalBackend(Corpus.from_data(WARM_UP_TEXTS, settings), settings))

    timer = threading.Timer(CACHED_LOAD_SECONDS, compile_kernels)
    timer.daemon = True  # so that an error or an interrupt ends the process at once
    timer.start()
    try:
        encoder.load()
    finally:
        timer.cancel()
    timer.join()


def _load_labels(backend: Backend) -> Labels:
    """Read the labels file in this process, and compute the rows' keys where the rows are."""
    if not backend.settings.labels:
        return Labels()
    labels = Labels.from_records(read_label_records(backend.settings.labels), [])
    keys = backend.map_partitions(lambda partition: resolve_label_keys(partition.corpus, labels.by_subject))
    return replace(labels, keys=[key for partition_keys in keys for key in partition_keys])


def _compute_ranks(backend: Backend) -> IntArray:
    keep, on = backend.settings.keep, backend.settings.on
    if keep == "first" and on != "prompt":
        return np.arange(len(backend.corpus.sides))
    backend.corpus.require_keep_column(keep)
    return rank_rows(np.hstack(backend.map_partitions(lambda partition: partition.corpus.compute_rank_keys(keep, on))))


def _require_text(search: DuplicateSearch) -> None:
    corpus = search.backend.corpus
    if len(corpus.sides) and not len(search.active_rows):
        fields = sorted({path for layout in corpus.layouts for paths in layout.fields.values() for path in paths})
        raise DedupError(f"no {search.settings.on} has any text in {', '.join(fields)}; check `columns` and `on`")
