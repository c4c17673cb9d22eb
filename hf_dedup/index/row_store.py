"""The stored rows of an open index: lookup, insertion, deletion, and the rebuilding of outdated keys."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import Encoder
from hf_dedup.index.catalogue import Catalogue
from hf_dedup.index.keys import compute_index_keys, compute_keys_version
from hf_dedup.index.lookup import find_bucket_candidates, find_semantic_candidates, has_stored_fingerprint
from hf_dedup.index.segment import MAX_SEGMENT_ROWS, Segment, select_segments_to_merge
from hf_dedup.layers.keys import SAMPLE_ROWS, find_common_ngrams
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.layers.partition import Partition
from hf_dedup.profile import Profile
from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES, replace_columns
from hf_dedup.text.arrays import take_rows
from hf_dedup.text.batch import select_compared_sides
from hf_dedup.typing import BoolArray, IntArray


class RowStore:
    """Operations on all segments of a catalogue."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.segments = catalogue, catalogue.segments
        self.profile = Profile.from_dict(catalogue["profile"] or {})

    def set_profile(self, settings: Settings, profile: Profile) -> None:
        """Record the profile and the keys version of new rows. Each segment has its own centroids."""
        self.profile = replace(profile, centroids=None)
        self.catalogue["profile"] = self.profile.to_dict()
        self.catalogue["keys_version"] = compute_keys_version(settings)

    def find_candidates(self, batch: Partition, encoder: Encoder | None) -> IntArray:
        """Return the sorted serials of the stored rows that any layer proposes for `batch`.

        With an `encoder`, the rows of `batch` that are not exact copies of stored rows get the feature `embedding`.
        """
        keys = compute_index_keys(batch.corpus.sides, batch.settings, self.profile)
        # One stored row is always included, so that a batch of only blank rows is not refused as a wrong `columns`.
        serials = [find_bucket_candidates(self.segments, keys), self.segments[0].rows["serial"][:1].to_numpy()]
        if encoder and len(query_rows := np.flatnonzero(~has_stored_fingerprint(self.segments, keys))):
            batch.add_embeddings(query_rows, encoder)
            queries = self.profile.centre_vectors(batch.features["embedding"][query_rows])
            serials.append(find_semantic_candidates(self.segments, queries, batch.settings, self.profile))
        return sort_unique(np.concatenate(serials))

    def read_rows(self, serials: IntArray) -> pa.Table:
        """Return those of `serials` that are still stored, ordered by serial."""
        tables = [take_rows(segment.rows, np.flatnonzero(segment.mark_serials(serials))) for segment in self.segments]
        return pa.concat_tables(tables).sort_by("serial") if tables else pa.table({})

    def insert_rows(self, rows: pa.Table, settings: Settings) -> None:
        """Store `rows`, which has `serial`, `id`, the sides, and `skeleton` and `embedding` if their layers are on."""
        for start in range(0, len(rows), MAX_SEGMENT_ROWS):
            self._write_segment(rows[start : start + MAX_SEGMENT_ROWS], settings)
        if segments := select_segments_to_merge(self.segments):
            self._merge_segments(segments, np.ones(sum(len(segment.rows) for segment in segments), bool))

    def delete_rows(self, mark_rows: Callable[[Segment], BoolArray]) -> int:
        """Rewrite each segment without the rows that `mark_rows` selects, and return their number."""
        deletions = [(segment, is_deleted) for segment in self.segments if (is_deleted := mark_rows(segment)).any()]
        for segment, is_deleted in deletions:
            serials = segment.get_serials(np.flatnonzero(is_deleted))
            self.catalogue.execute_many("DELETE FROM group_members WHERE serial = ?", serials[:, None].tolist())
            self._merge_segments([segment], ~is_deleted)
        return sum(int(is_deleted.sum()) for _, is_deleted in deletions)

    def rebuild_outdated_keys(self, settings: Settings) -> None:
        """Recompute all keys and skeletons from the stored text if the keys version has changed."""
        if not self.segments or self.catalogue["keys_version"] == compute_keys_version(settings):
            return
        print_notice(f"the release or a word list has changed, so the keys of {self.catalogue.directory} are rebuilt")
        old_segments, common_ngrams = list(self.segments), self.profile.common_ngrams
        if len(common_ngrams):
            sample = old_segments[0].rows.select(SIDES)[:SAMPLE_ROWS]
            common_ngrams = find_common_ngrams(select_compared_sides(sample, settings), settings)
        self.set_profile(settings, replace(self.profile, common_ngrams=common_ngrams))
        for rows in (segment.rows for segment in old_segments):
            if "skeleton" in rows.column_names:
                partition = Partition(Corpus.from_sides(rows.select(SIDES)), settings)
                partition.add_skeletons()
                rows = replace_columns(rows, skeleton=partition.get_column("skeleton"))
            self._write_segment(rows, settings)
        self.catalogue.delete_segments(old_segments)

    def _write_segment(self, rows: pa.Table, settings: Settings) -> None:
        keys = compute_index_keys(rows.select(SIDES), settings, self.profile)
        columns = dict(zip(rows.column_names, rows.columns, strict=True)) | keys.get_columns()
        with self.catalogue.create_segment() as segment:
            segment.write_rows(pa.table(columns), keys.get_bands(), self.profile)

    def _merge_segments(self, sources: Sequence[Segment], is_kept: BoolArray) -> None:
        if is_kept.any():
            with self.catalogue.create_segment() as segment:
                segment.write_merged(sources, is_kept, self.profile)
        self.catalogue.delete_segments(sources)
