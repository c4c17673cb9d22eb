"""The state that the layers share: the rows that are still compared, and the scored pairs."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import Encoder
from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.encoders.neighbours import compute_inner_products
from hf_dedup.io.arrow_tables import spill_table
from hf_dedup.layers.backend import Backend, LocalBackend
from hf_dedup.layers.base import Layer, load_layers
from hf_dedup.layers.embedding import fit_embedding_profile
from hf_dedup.layers.indirect import find_indirect_pairs
from hf_dedup.layers.keys import RowKeys, add_row_keys, get_row_keys
from hf_dedup.layers.lsh import is_in_array, sort_unique, unpack_pairs
from hf_dedup.layers.partition import Partition, column_to_matrix
from hf_dedup.profile import Profile
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.scoring.decide import decide_pairs
from hf_dedup.scoring.evidence import EVIDENCE_SCHEMA, compute_evidence
from hf_dedup.scoring.labels import Labels
from hf_dedup.scoring.resolve import find_kept_rows
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import Settings
from hf_dedup.tables import DROP, FAMILIES, VERDICTS, encode_names, replace_columns
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MAX_INDIRECT_ROUNDS = 6  # of `add_indirect_duplicates` per layer; two or three resolve a set of near copies


class DuplicateSearch:
    """The search for similar rows in one corpus. Each layer's `run` adds pairs, and duplicates become inactive.

    Args:
        backend: Holds the rows.
        ranks: Each row's priority. Of two duplicates, the row with the lower rank is kept.
        profile: Used as it is. Default: one is fitted on the corpus.
        labels: Review labels, which override verdicts.
        is_anchor: If given, only pairs of an anchor and another row are recorded. Anchors must have the lowest ranks.

    Attributes:
        active_rows: The rows that are neither excluded nor known duplicates, in rank order.
        kept_rows: For each row, the active row that it duplicates, or its own index.
        pairs: The scored pairs. `match` has the lower rank.
        encoder: Set it before a layer needs embeddings.
        template_ids: Each row's template family, or -1.
        families: `tables.FAMILIES`.
    """

    def __init__(
        self,
        backend: Backend,
        ranks: IntArray,
        *,
        profile: Profile | None = None,
        labels: Labels | None = None,
        is_anchor: BoolArray | None = None,
    ) -> None:
        self.backend, self.settings, self.ranks, self.is_anchor = backend, backend.settings, ranks, is_anchor
        self.profile, self.fits_profile, self.labels = profile or Profile(), profile is None, labels or Labels()
        self.encoder: LazyEncoder | None = None
        self.is_embedded = np.zeros(len(ranks), bool)
        self._has_skeletons = self._has_embeddings = False

        backend.update_partitions(partial(add_row_keys, common_ngrams=self.profile.common_ngrams))
        keys = backend.map_partitions(get_row_keys)
        self.keys = keys[0] if len(keys) == 1 else RowKeys(*map(np.concatenate, zip(*keys, strict=True)))
        self.active_rows = np.empty(len(ranks), np.int64)
        self.active_rows[ranks] = np.arange(len(ranks))
        self.kept_rows = np.arange(len(ranks))
        self.exclude_rows(self.keys.is_blank)
        self.pairs = create_empty_pairs()
        self.template_ids, self.families = np.full(len(ranks), -1), FAMILIES.empty_table()

    def exclude_rows(self, is_excluded: BoolArray) -> None:
        """Exclude rows from every comparison. Call it before the first layer."""
        self.active_rows = self._included_rows = self.active_rows[~is_excluded[self.active_rows]]

    def sample_rows(self, max_rows: int | None = None) -> RowIndices:
        """Return active rows ordered by content hash, so that any prefix is a random sample on every engine."""
        hashes = self.keys.fingerprints[self.active_rows, 1]
        positions = np.arange(len(hashes))
        if max_rows and max_rows < len(hashes):
            positions = np.argpartition(hashes, max_rows)[:max_rows]
        return np.asarray(self.active_rows[positions[np.argsort(hashes[positions], kind="stable")]])

    def add_skeletons(self) -> None:
        """Compute the feature `skeleton` for all rows, once."""
        if not self._has_skeletons:
            self.backend.update_partitions(Partition.add_skeletons)
            self._has_skeletons = True

    def add_embeddings(self, rows: RowIndices) -> None:
        """Compute the feature `embedding` for `rows`.

        The first call also completes the profile, from the active rows, so `rows` must then include those.
        """
        if self.encoder is None:
            raise ValueError("DuplicateSearch.encoder must be set before embeddings are requested")
        if self._has_embeddings and self.is_embedded[rows].all():
            return
        self.is_embedded[rows] = True
        task = partial(_embed_partition, self.encoder, self.is_embedded.copy())
        self.backend.update_partitions(task, uses_encoder=True)
        if not self._has_embeddings:
            self._has_embeddings = True
            self.profile = fit_embedding_profile(
                self.backend, self.encoder, self.sample_rows(), self.profile, centroids_only=not self.fits_profile
            )

    def pack_new_pairs(self, pairs: RowIndices) -> IntArray:
        """Return the distinct values `row << 32 | match` of the pairs[2, n] that are not recorded yet.

        Pairs of two rows from an index are omitted, since those were compared when they were stored.
        """
        first, second = pairs[:, pairs.max(axis=0, initial=0) >= self.backend.corpus.stored_row_count]
        is_first_later = self.ranks[first] > self.ranks[second]
        packed = sort_unique(np.where(is_first_later, first << 32 | second, second << 32 | first))
        return packed[~is_in_array(packed, pa.array(pack_pairs(self.pairs)))]

    def score_pairs(self, pairs: RowIndices, *, uses_embeddings: bool = False) -> pa.Table:
        """Return the evidence and verdict of each of pairs[2, n], whose second row must have the lower rank."""
        if not pairs.size:
            return create_empty_pairs()
        scored = []
        for evidence in self.iter_evidence(pairs, self.settings, uses_embeddings=uses_embeddings):
            match_keys = (self.labels.keys[match] for match in evidence["match"].to_numpy())
            evidence = evidence.append_column("labelled", self.labels.get_pair_labels(evidence["row"], match_keys))
            scored.append(spill_table(decide_pairs(evidence, self.settings)))
        return pa.concat_tables(scored)

    def iter_evidence(self, pairs: RowIndices, settings: Settings, *, uses_embeddings: bool) -> Iterator[pa.Table]:
        """Yield the evidence on pairs[2, n] in batches. `settings` may differ from the search's in its thresholds."""
        columns = [*self.backend.side_names, *(["embedding"] if uses_embeddings else [])]
        if "template" in settings.layers:
            self.add_skeletons()
            columns.append("skeleton")
        task = partial(compute_pair_evidence, settings, self.profile, self.encoder if uses_embeddings else None)
        batches = self.backend.split_pairs(pairs)
        tables = self.backend.map_rows(batches, columns, task, uses_encoder=uses_embeddings)
        for (rows, matches), evidence in zip(batches, tables, strict=True):
            yield replace_columns(evidence, row=rows, match=matches)

    def add_candidates(self, layer: Layer, pairs: RowIndices) -> None:
        """Score pairs[2, n], and record those that `layer.is_candidate` accepts or that are labelled the same."""
        scored = self.score_pairs(unpack_pairs(self.pack_new_pairs(pairs)))
        self.add_pairs(
            scored.filter(self._is_candidate(layer, scored) | scored["labelled"].fill_null(False).to_numpy())
        )

    def add_indirect_duplicates(self, layer: Layer, *, uses_embeddings: bool = False) -> bool:
        """Score the result of `find_indirect_pairs`, record the duplicates, and return whether there were any.

        A duplicate must meet the threshold of `layer`, or differ only trivially.
        """
        if self.is_anchor is not None:  # anchors are not compared with each other, so there are no chains
            return False
        candidates = find_indirect_pairs(self.pairs, self.ranks, self.kept_rows, self.settings.near_threshold)
        if uses_embeddings:
            candidates = candidates[:, self.is_embedded[candidates].all(axis=0)]
        if not candidates.size:
            return False
        scored = self.score_pairs(unpack_pairs(self.pack_new_pairs(candidates)), uses_embeddings=uses_embeddings)
        is_accepted = self._is_candidate(layer, scored) | (scored["difference"].to_numpy() <= Difference.trivial)
        duplicates = scored.filter(is_accepted & (encode_names(scored["verdict"], VERDICTS) == DROP))
        self.add_pairs(duplicates)
        return bool(len(duplicates))

    def add_pairs(self, pairs: pa.Table) -> None:
        """Record scored pairs, and update `kept_rows` and `active_rows`.

        Until the semantic layer has run, only trivial copies become inactive: it scores the other pairs again.
        """
        if self.is_anchor is not None:
            is_crossing = ~self.is_anchor[pairs["row"].to_numpy()] & self.is_anchor[pairs["match"].to_numpy()]
            pairs = pairs.filter(is_crossing | (pairs["difference"].to_numpy() == Difference.none))
        self.pairs = pa.concat_tables([self.pairs, pairs])
        final_pairs = self.pairs.select(["row", "match", "score", "difference", "verdict"])
        if "semantic" in self.settings.layers and not self._has_embeddings:
            final_pairs = final_pairs.filter(final_pairs["difference"].to_numpy() <= Difference.trivial)
        self.kept_rows, _ = find_kept_rows(final_pairs, self.ranks)
        self.active_rows = self._included_rows[self.kept_rows[self._included_rows] == self._included_rows]

    def _is_candidate(self, layer: Layer, pairs: pa.Table) -> BoolArray:
        return layer.is_candidate(append_same_core(pairs, self.keys.core_hashes), self.settings, self.profile)


def find_similar_pairs(
    sides: pa.Table,
    ranks: IntArray,
    settings: Settings,
    *,
    encoder: Encoder | None = None,
    profile: Profile | None = None,
    labels: Labels | None = None,
    is_anchor: BoolArray | None = None,
    is_excluded: BoolArray | None = None,
) -> pa.Table:
    """Run `settings.layers` on a table of sides in this process, and return the scored pairs.

    The semantic layer needs `encoder`. Rows in `is_excluded` are not compared. See `DuplicateSearch` for the rest.
    """
    backend = LocalBackend(Corpus.from_sides(sides), settings)
    search = DuplicateSearch(backend, ranks, profile=profile, labels=labels, is_anchor=is_anchor)
    search.encoder = LazyEncoder(encoder) if encoder else None
    if is_excluded is not None:
        search.exclude_rows(is_excluded)
    for layer in load_layers(settings):
        layer.run(search)
    return search.pairs


@cache
def create_empty_pairs() -> pa.Table:
    """Return a table of scored pairs with no rows."""
    schema = pa.schema([*EVIDENCE_SCHEMA, ("skeleton_similarity", pa.float32()), ("labelled", pa.bool_())])
    return decide_pairs(schema.empty_table(), Settings())


def pack_pairs(pairs: pa.Table) -> IntArray:
    """Return `row << 32 | match` for each pair."""
    return np.asarray(pairs["row"].to_numpy() << 32 | pairs["match"].to_numpy())


def append_same_core(pairs: pa.Table, core_hashes: NDArray[np.uint64]) -> pa.Table:
    """Append the column `same_core`, which `Layer.is_candidate` reads: whether the two core hashes are equal."""
    row_hashes, match_hashes = (core_hashes[pairs[name].to_numpy()] for name in ("row", "match"))
    return pairs.append_column("same_core", pa.array(row_hashes == match_hashes))


def compute_pair_evidence(
    settings: Settings, profile: Profile, encoder: LazyEncoder | None, table: pa.Table, pairs: RowIndices
) -> pa.Table:
    """Return `compute_evidence` and `skeleton_similarity` for pairs[2, n].

    `table` has the compared sides, optionally `skeleton`, and with an `encoder` also `embedding`.
    """
    rows, matches = pairs
    centered_encoder, cosines, skeleton_similarity = None, None, np.full(len(rows), np.nan, np.float32)
    if encoder:
        centered_encoder = CenteredEncoder(encoder.load(), profile)
        vectors = profile.centre_vectors(column_to_matrix(table["embedding"]))
        cosines = compute_inner_products(vectors, vectors, rows, matches).clip(0, 1)
    if "skeleton" in table.column_names:
        from hf_dedup.text.skeleton import compute_skeleton_similarity  # slow import: the stemmer and the segmenter

        skeleton_similarity = compute_skeleton_similarity(*(take_values(table["skeleton"], side) for side in pairs))
    sides = table.select([name for name in table.column_names if name not in ("embedding", "skeleton")])
    evidence = compute_evidence(sides, rows, matches, settings, centered_encoder, cosines)
    return evidence.append_column("skeleton_similarity", pa.array(skeleton_similarity))


def _embed_partition(encoder: LazyEncoder, is_requested: BoolArray, partition: Partition) -> None:
    partition.add_embeddings(np.flatnonzero(is_requested[partition.span]), encoder.load())
