"""The order of the filters: those that read one row run before the layers, and those that compare rows after them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.filters.known_bad import find_known_bad_neighbours, load_known_bad
from hf_dedup.filters.passages import build_passage_findings, find_passages, mark_contained_rows
from hf_dedup.filters.screening import remove_exempt_findings, screen_rows
from hf_dedup.filters.topics import compute_topic_similarity, find_off_topic_rows, fit_topics
from hf_dedup.layers.backend import Backend
from hf_dedup.layers.partition import Partition
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.layers.semantic import Embeddings
from hf_dedup.profile import Profile
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.scoring.labels import Labels
from hf_dedup.scoring.resolve import get_dropped_mask
from hf_dedup.tables import FINDINGS, remap_rows
from hf_dedup.typing import RowIndices

CORPUS_FILTERS = ("topics", "anomaly_share", "known_bad", "passages")  # options that need all rows in one partition


class FilterResult(NamedTuple):
    """The findings of the corpus filters, the profile with the fitted topics, and any new output columns."""

    findings: pa.Table
    profile: Profile
    features: dict[str, pa.Array]


def run_row_filters(backend: Backend, labels: Labels) -> pa.Table:
    """Return the findings that depend on one row only."""
    return pa.concat_tables(backend.map_partitions(partial(_filter_partition_rows, labels)))


def run_corpus_filters(search: DuplicateSearch) -> FilterResult:
    """Run `CORPUS_FILTERS` on the active rows. The back end must have a single partition."""
    if not any(getattr(search.settings, option) for option in CORPUS_FILTERS):
        return FilterResult(FINDINGS.empty_table(), search.profile, {})
    (result,) = search.backend.map_partitions(partial(_filter_corpus, search))
    return result


def _filter_partition_rows(labels: Labels, partition: Partition) -> pa.Table:
    findings = screen_rows(partition.corpus, partition.settings, replace(labels, keys=labels.keys[partition.span]))
    return remap_rows(findings, partition.rows)


def _filter_corpus(search: DuplicateSearch, partition: Partition) -> FilterResult:
    """Run each filter on the rows that the previous ones keep, so that a finding's match is not dropped."""
    corpus, settings, profile = partition.corpus, partition.settings, search.profile
    findings, features, is_dropped = [FINDINGS.empty_table()], {}, np.zeros(len(search.ranks), bool)

    def add_findings(new_findings: pa.Table) -> None:
        findings.append(remove_exempt_findings(new_findings, corpus, search.labels))
        is_dropped[get_dropped_mask(findings[-1], len(is_dropped), settings)] = True

    def remove_dropped(rows: RowIndices) -> RowIndices:
        return rows[~is_dropped[rows]]

    if search.encoder:
        embeddings = Embeddings(partition.features["embedding"], search.is_embedded, search.encoder.load())
    if settings.topics:
        if search.fits_profile or profile.topic_threshold is None or profile.topics.keys() != set(settings.topics):
            profile = fit_topics(profile, embeddings, settings.topics, remove_dropped(search.sample_rows()))
        threshold = profile.topic_threshold if settings.topic_threshold is None else settings.topic_threshold
        similarities, rows = compute_topic_similarity(embeddings, profile), remove_dropped(search.active_rows)
        add_findings(find_off_topic_rows(rows, similarities[rows], threshold or 0))
        # A copy that was never embedded has the similarity of its original.
        rows = np.where(search.is_embedded, np.arange(len(is_dropped)), search.kept_rows)
        features["topic_similarity"] = pa.array(similarities[rows], mask=~search.is_embedded[rows])
    if settings.known_bad:
        bad_rows, encoder = load_known_bad(corpus, settings), CenteredEncoder(embeddings.encoder, profile)
        add_findings(
            find_known_bad_neighbours(bad_rows, embeddings.vectors, remove_dropped(search.active_rows), encoder)
        )
    if settings.anomaly_share:
        from hf_dedup.filters.anomalies import find_anomalies  # slow import: SciPy

        rows = remove_dropped(search.sample_rows())
        add_findings(find_anomalies(partition.text, embeddings.vectors, rows, settings.anomaly_share))
    if settings.passages:
        add_findings(_find_shared_passages(search, remove_dropped(search.active_rows)))
    return FilterResult(pa.concat_tables(findings), profile, features)


def _find_shared_passages(search: DuplicateSearch, active_rows: RowIndices) -> pa.Table:
    """Return the passage findings. With `keep="longest"`, a row that is contained in a longer one is dropped."""
    corpus, settings, labels = search.backend.corpus, search.settings, search.labels
    passages = find_passages(corpus, active_rows, settings)
    is_labelled_same = labels.get_pair_labels(
        passages["row"], (labels.keys[row] for row in passages["match"].to_numpy())
    )
    passages = passages.filter(is_labelled_same.fill_null(True))
    should_drop = np.zeros(len(passages), bool)
    if settings.keep == "longest":
        rows, matches = passages["row"].to_numpy(), passages["match"].to_numpy()
        should_drop = mark_contained_rows(passages, corpus.sides, settings)
        # Do not drop the match of a non-identical duplicate: the longer row may not contain that duplicate.
        fingerprints = search.keys.fingerprints
        should_drop &= ~np.isin(rows, search.kept_rows[(fingerprints != fingerprints[search.kept_rows]).any(axis=1)])
        should_drop &= ~np.isin(matches, rows[should_drop])
    return build_passage_findings(passages, should_drop, corpus)
