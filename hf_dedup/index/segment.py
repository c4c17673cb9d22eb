"""Segments: immutable, memory-mapped files of stored rows.

N.rows.arrow has each row's `serial`, `id`, sides and features. N.keys.arrow has one sorted record batch per band.
N.faiss has the IVF index of a large segment.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.errors import DedupError
from hf_dedup.index.keys import POSITION_MASK
from hf_dedup.index.vectors import write_ivf_index
from hf_dedup.profile import Profile
from hf_dedup.publish.splits import slice_row_groups
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices

MAX_SEGMENT_ROWS = 1 << 20  # bounds the time and memory of one merge
MIN_MERGED_SEGMENTS = 4
KEYS_SCHEMA = pa.schema({"key": pa.uint64()})
FILE_SUFFIXES = ("rows.arrow", "keys.arrow", "faiss")


@dataclass(frozen=True)
class Segment:
    """The files of one segment. A *position* is the index of a row within the segment."""

    directory: Path
    number: int

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with one of `FILE_SUFFIXES`."""
        return self.directory / f"{self.number}.{suffix}"

    @property
    def files(self) -> list[Path]:
        return [path for path in map(self.get_path, FILE_SUFFIXES) if path.exists()]

    @property
    def size(self) -> int:
        """The total size of the files in bytes."""
        return sum(path.stat().st_size for path in self.files)

    @cached_property
    def rows(self) -> pa.Table:
        return _map_table(self.get_path("rows.arrow"))

    @cached_property
    def bands(self) -> list[NDArray[np.uint64]]:
        """The sorted keys of each band, with the row's position in the low bits."""
        return [band.to_numpy() for band in _map_table(self.get_path("keys.arrow"))["key"].chunks]

    def get_serials(self, positions: RowIndices) -> IntArray:
        """Return the serial of each position."""
        return np.asarray(take_values(self.rows["serial"], positions).to_numpy())

    def mark_serials(self, serials: IntArray) -> BoolArray:
        """Return which rows have one of `serials`."""
        return np.asarray(pc.is_in(self.rows["serial"], pa.array(serials, pa.int64())).to_numpy())

    def read_buckets(self, band: int, keys: NDArray[np.uint64], depth: int) -> tuple[IntArray, RowIndices, IntArray]:
        """Find the first row and the last `depth` rows in the bucket of each of `keys`.

        Returns:
            For each row found: the index in `keys`, the position, and the size of the bucket.
        """
        stored_keys = self.bands[band]
        starts, ends = np.searchsorted(stored_keys, keys), np.searchsorted(stored_keys, keys | POSITION_MASK, "right")
        counts = np.minimum(ends - starts, depth + 1)
        queries = np.repeat(np.arange(len(keys)), counts)
        distances_from_end = np.cumsum(counts)[queries] - np.arange(len(queries))
        entries = np.where(distances_from_end == counts[queries], starts[queries], ends[queries] - distances_from_end)
        return queries, (stored_keys[entries] & POSITION_MASK).astype(np.int64), (ends - starts)[queries]

    def write_rows(self, rows: pa.Table, bands: NDArray[np.uint64], profile: Profile) -> None:
        """Write new rows with the result of `IndexKeys.get_bands`."""
        positions = np.arange(len(rows), dtype=np.uint64)
        self._write_files(rows, np.ones(len(rows), bool), (band | positions for band in bands), profile)

    def write_merged(self, sources: Sequence["Segment"], is_kept: BoolArray, profile: Profile) -> None:
        """Write the rows `is_kept` of the concatenated `sources`. No key is recomputed."""
        new_positions = np.cumsum(is_kept).astype(np.uint64) - np.uint64(1)
        starts = np.cumsum([0, *(len(source.rows) for source in sources)], dtype=np.uint64)

        def merge_bands() -> Iterator[NDArray[np.uint64]]:
            for band in zip(*(source.bands for source in sources), strict=True):
                keys = np.concatenate([keys + start for keys, start in zip(band, starts, strict=False)])
                old_positions = keys & POSITION_MASK
                yield (keys - old_positions + new_positions[old_positions])[is_kept[old_positions]]

        self._write_files(pa.concat_tables(source.rows for source in sources), is_kept, merge_bands(), profile)

    def _write_files(
        self, rows: pa.Table, is_kept: BoolArray, bands: Iterable[NDArray[np.uint64]], profile: Profile
    ) -> None:
        with pa.ipc.new_file(self.get_path("rows.arrow"), rows.schema) as writer:
            for span in slice_row_groups(rows):
                writer.write_table(rows[span].filter(is_kept[span]).combine_chunks())
        with pa.ipc.new_file(self.get_path("keys.arrow"), KEYS_SCHEMA) as writer:
            for band in bands:
                writer.write_batch(pa.record_batch([np.sort(band)], KEYS_SCHEMA))
        if "embedding" in rows.column_names:
            write_ivf_index(self.rows["embedding"], profile, self.get_path("faiss"))
        # The catalogue must refer to these files only after they are durable.
        for path in (*self.files, self.directory) if os.name == "posix" else self.files:
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def select_segments_to_merge(segments: Sequence[Segment]) -> Sequence[Segment]:
    """Return the last segments if enough have a similar size. Segment count and rewrites per row are then O(log n)."""
    count = row_count = 0
    for segment in reversed(segments):
        if (count and len(segment.rows) > 2 * row_count) or row_count + len(segment.rows) > MAX_SEGMENT_ROWS:
            break
        count, row_count = count + 1, row_count + len(segment.rows)
    return segments[-count:] if count >= MIN_MERGED_SEGMENTS else []


def _map_table(path: Path) -> pa.Table:
    try:
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).read_all()
    except (pa.ArrowException, OSError) as error:
        raise DedupError(f"the index file {path} is damaged ({error}); restore the index from a backup") from None
