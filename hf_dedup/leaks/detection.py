"""Leak detection for a corpus on any back end: against the references, and against its own evaluation splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID, uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import choose_model
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.errors import DedupError
from hf_dedup.layers.backend import Backend
from hf_dedup.layers.partition import Partition
from hf_dedup.leaks.eval_splits import find_split_leaks
from hf_dedup.leaks.summary import summarise_reference
from hf_dedup.scoring.labels import Labels, compute_content_key, resolve_label_keys
from hf_dedup.settings import Settings
from hf_dedup.tables import LEAKS, remap_rows, replace_columns
from hf_dedup.text.arrays import iter_batches
from hf_dedup.text.blank import is_blank
from hf_dedup.text.tokens import tokenize_texts
from hf_dedup.typing import BoolArray

if TYPE_CHECKING:  # imported on first use, since they load word lists and weights
    from hf_dedup.leaks.references import Reference
    from hf_dedup.leaks.scanner import Scanner


@dataclass(frozen=True)
class LeakReport:
    """`tables.LEAKS`, one summary per reference and evaluation split, and the weights of the leak score."""

    leaks: pa.Table
    summaries: list[dict[str, Any]] = field(default_factory=list)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)


class _PartitionLeaks(NamedTuple):
    leaks: pa.Table
    overlaps: BoolArray  # Tulu 3's measure, per item


def load_corpus_references(against: Any, corpus: Corpus, settings: Settings) -> "list[Reference]":
    """Load `against`, and check that no reference has the name of a part of `corpus`."""
    if against is None:
        return []
    from hf_dedup.leaks.references import load_references

    references = load_references(against, settings)
    if shared_names := {reference.name for reference in references} & set(corpus.part_offsets.names):
        raise DedupError(f"{min(shared_names)!r} names both a reference and a part of the data; rename one of them")
    return references


def find_leaks(
    backend: Backend, references: "list[Reference]", stored_splits: Sequence[Corpus], labels: Labels
) -> LeakReport:
    """Find the training rows that leak an item of a reference or of an evaluation split.

    The scans choose their own models, so the language of other training rows does not affect a row's result.

    Args:
        backend: Holds the rows.
        references: From `load_corpus_references`.
        stored_splits: The evaluation splits of an index's earlier batches. The corpus's own are added to them.
        labels: Review labels, which override verdicts.
    """
    report = _find_reference_leaks(backend, references, labels) if references else LeakReport(LEAKS.empty_table())
    if not (splits := [*_collect_eval_splits(backend), *stored_splits]):
        return report
    split_report = _find_eval_split_leaks(backend, Corpus.from_corpora(splits), labels)
    leaks = pa.concat_tables([report.leaks, split_report.leaks])
    return replace(report, leaks=leaks, summaries=report.summaries + split_report.summaries)


def scan_training_rows(scanner: "Scanner", corpus: Corpus) -> pa.Table:
    """Return the `LEAKS` of the training rows of `corpus`."""
    leaks = [
        remap_rows(scanner.scan(part.table, corpus.sides[span]), np.arange(span.start, span.stop))
        for part, span in corpus.list_training_parts()
    ]
    return pa.concat_tables([LEAKS.empty_table(), *leaks])


def apply_leak_labels(leaks: pa.Table, labels: Labels) -> pa.Table:
    """Remove the leaks that are labelled "different", and set the verdict of those labelled "same" to drop."""
    is_same = labels.get_pair_labels(leaks["row"], (compute_content_key([item.as_py()]) for item in leaks["item"]))
    verdicts = pc.if_else(is_same.fill_null(False), "drop", leaks["verdict"])
    return replace_columns(leaks, verdict=verdicts).filter(is_same.fill_null(True))


def match_eval_splits(
    training: Corpus, splits: Corpus, settings: Settings, encoder: LazyEncoder | None, labels: Labels
) -> pa.Table:
    """Return the `LEAKS` of the rows of `training` against `splits`. Only the label records of `labels` are used."""
    corpus = Corpus.from_corpora([training, splits])
    if labels.keys:
        labels = replace(labels, keys=resolve_label_keys(corpus, labels.by_subject))
    loaded_encoder = encoder.load() if encoder else None
    return find_split_leaks(
        corpus.parts, corpus.part_offsets, corpus.sides, corpus.eval_mask, settings, loaded_encoder, labels
    )


@dataclass(frozen=True)
class _ReferenceScan:
    """Scans partitions against the references. A worker process builds the scanner once for all its partitions."""

    references: "list[Reference]"
    settings: Settings
    scan_id: UUID = field(default_factory=uuid4)

    @cached_property
    def scanner(self) -> "Scanner":
        from hf_dedup.leaks.scanner import Scanner

        return Scanner(self.references, self.settings)

    def scan_partition(self, partition: Partition) -> _PartitionLeaks:
        leaks = remap_rows(scan_training_rows(self.scanner, partition.corpus), partition.rows)
        return _PartitionLeaks(leaks, self.scanner.tulu3.overlaps)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_scan, (self.references, self.settings, self.scan_id)


_latest_scan: _ReferenceScan | None = None


def _restore_scan(references: "list[Reference]", settings: Settings, scan_id: UUID) -> _ReferenceScan:
    global _latest_scan
    if _latest_scan is None or _latest_scan.scan_id != scan_id:
        _latest_scan = _ReferenceScan(references, settings, scan_id)
    return _latest_scan


def _find_reference_leaks(backend: Backend, references: "list[Reference]", labels: Labels) -> LeakReport:
    scan = _ReferenceScan(references, backend.settings)
    results = backend.map_partitions(scan.scan_partition, uses_encoder="semantic" in backend.settings.layers)
    leaks, scanner = apply_leak_labels(pa.concat_tables(result.leaks for result in results), labels), scan.scanner
    scanner.tulu3.overlaps |= np.logical_or.reduce([result.overlaps for result in results])
    return LeakReport(leaks, scanner.summarise_references(leaks), {"leak": scanner.weights})


def _collect_eval_splits(backend: Backend) -> list[Corpus]:
    """Return the corpus's evaluation splits with their values, which a cluster gathers from its partitions."""
    if not backend.corpus.eval_mask.any():
        return []
    slices_by_partition = backend.map_partitions(lambda partition: partition.corpus.list_eval_splits())
    all_slices, splits = (split for slices in slices_by_partition for split in slices), []
    for _, slices in groupby(all_slices, lambda split: split.parts[0].name):
        joined = Corpus.from_corpora(list(slices))
        part = replace(joined.parts[0], table=pa.concat_tables(part.table for part in joined.parts))
        splits.append(Corpus([part], joined.layouts[:1], joined.sides, [True]))
    return splits


def _find_eval_split_leaks(backend: Backend, splits: Corpus, labels: Labels) -> LeakReport:
    settings, encoder = backend.settings, None
    if "semantic" in settings.layers:
        model = settings.model or choose_model(splits.sides["prompt"].to_pylist())
        encoder = LazyEncoder(model, settings.device, settings.model_prompt)
    task = partial(_scan_against_splits, splits, labels, encoder)
    results = backend.map_partitions(task, uses_encoder=bool(encoder))
    leaks = apply_leak_labels(pa.concat_tables(result.leaks for result in results), labels)
    overlaps = np.logical_or.reduce([result.overlaps for result in results])
    is_checked, starts = ~is_blank(splits.sides["prompt"]), splits.part_offsets.starts
    summaries = [
        summarise_reference(part.name, part.origin, leaks, is_checked[start:end], overlaps[start:end])
        for part, start, end in zip(splits.parts, starts, starts[1:], strict=False)
    ]
    return LeakReport(leaks, summaries)


def _scan_against_splits(
    splits: Corpus, labels: Labels, encoder: LazyEncoder | None, partition: Partition
) -> _PartitionLeaks:
    from hf_dedup.leaks.tulu import Tulu3

    corpus = partition.corpus
    spans = {part.name: span for part, span in corpus.list_training_parts() if len(part.table)}
    if not spans:
        return _PartitionLeaks(LEAKS.empty_table(), np.zeros(len(splits.sides), bool))
    training = Corpus.from_corpora([corpus.select_part(i) for i, part in enumerate(corpus.parts) if part.name in spans])
    leaks = match_eval_splits(training, splits, partition.settings, encoder, labels)
    tulu3 = Tulu3(splits.sides["prompt"].to_pylist())
    for batch in iter_batches(training.sides.select(["prompt"])):
        tulu3.add_rows(tokenize_texts(batch["prompt"]))
    rows = np.concatenate([partition.rows[span] for span in spans.values()])
    return _PartitionLeaks(remap_rows(leaks, rows), tulu3.overlaps)
