"""`Index`: a corpus on disk that new batches are cleaned against."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.index.catalogue import open_catalogue
from hf_dedup.index.ingestion import process_batch
from hf_dedup.index.row_store import RowStore
from hf_dedup.index.segment import Segment
from hf_dedup.io.sources import has_named_parts
from hf_dedup.result import Result
from hf_dedup.tables import INDEX_PREFIX, SIDES, PartOffsets
from hf_dedup.typing import BoolArray, IntArray, PathLike


class Index:
    """The kept rows of earlier batches, with the keys and vectors needed to compare new rows with them.

    Each call locks the directory and is atomic. The first batch fixes the options that the stored keys depend on, so
    later calls may omit them.

    Args:
        directory: The index directory. The first `add` creates it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = Index(directory).add(["Good soup."], layers=["exact"])
    ...     Index(directory).add(["good soup", "Cold tea."]).kept["text"][:]
    ['Cold tea.']
    """

    def __init__(self, directory: PathLike) -> None:
        self.directory = Path(directory).expanduser()

    def add(self, data: Any, *, batch: str | None = None, against: Any = None, **options: Any) -> Result:
        """Clean `data` against the index and itself, and store the kept rows.

        Adding a batch again gives the same verdicts and stores nothing, so a job that failed can be repeated.

        Args:
            data: Any input that `clean` accepts.
            batch: The name that identifies the batch. Default: its content identifies it.
            against: References, as in `clean`.
            **options: `recipe` and the fields of `Settings`.

        Returns:
            The result for `data`. A stored match has the `match_source` "index:BATCH".
        """
        if batch is not None and not (batch.isprintable() and batch.strip() and "/" not in batch):
            raise DedupError(f"batch must be a name of printable characters other than /, got {batch!r}")
        run, _ = process_batch(self.directory, data, against, options, name=batch)
        return Result(run, several=has_named_parts(data, run.parts))

    def check(self, data: Any, *, against: Any = None, **options: Any) -> Result:
        """Return the result that `add` would give `data` as a new batch, and store nothing."""
        run, _ = process_batch(self.directory, data, against, options, is_dry_run=True)
        return Result(run, several=has_named_parts(data, run.parts))

    def remove(self, *, ids: Iterable[Any] | None = None, batch: str | None = None) -> int:
        """Delete stored rows, including their text.

        Args:
            ids: Values of the input's `id` column, or SOURCE:ROW as `rows` reports them.
            batch: Alone, deletes that whole batch. With `ids`, deletes only the rows of that batch with those ids.

        Returns:
            The number of deleted rows.
        """
        with open_catalogue(self.directory) as catalogue:
            record = None if batch is None else catalogue.get_batch(batch)
            if ids is None:
                if record is None:
                    return 0
                catalogue.delete_batch(record.name)
                return RowStore(catalogue).delete_rows(lambda segment: segment.mark_serials(record.serials))
            id_strings = [str(row_id) for row_id in ([ids] if isinstance(ids, str | int) else ids)]
            serials = _parse_row_ids(id_strings, catalogue.get_source_offsets())

            def mark_rows(segment: Segment) -> BoolArray:
                has_id = pc.is_in(segment.rows["id"], pa.array(id_strings, pa.large_string())).to_numpy()
                is_selected: BoolArray = has_id | segment.mark_serials(serials)
                return is_selected & segment.mark_serials(record.serials) if record else is_selected

            return RowStore(catalogue).delete_rows(mark_rows)

    def batches(self) -> list[dict[str, Any]]:
        """Return each batch's `name`, `added` (UTC), `rows_in` and `rows_stored`, oldest first."""
        with open_catalogue(self.directory) as catalogue:
            records = catalogue.execute("SELECT name, added, first, rows FROM batches ORDER BY first, rows").fetchall()
            ends, stored_counts = [first + rows for *_, first, rows in records], np.zeros(len(records), np.int64)
            for segment in catalogue.segments:
                stored_counts += np.bincount(
                    np.searchsorted(ends, segment.rows["serial"], "right"), minlength=len(ends)
                )
        return [
            {"name": name, "added": added, "rows_in": row_count, "rows_stored": stored_count}
            for (name, added, _, row_count), stored_count in zip(records, stored_counts.tolist(), strict=True)
        ]

    def rows(self, batch: str | None = None) -> Iterator[dict[str, Any]]:
        """Yield the stored rows, or those of `batch`: `source`, `row`, `id`, `fingerprint` and the non-empty sides."""
        with open_catalogue(self.directory) as catalogue:
            offsets, record = catalogue.get_source_offsets(), None if batch is None else catalogue.get_batch(batch)
            tables = [segment.rows.select(["serial", "id", "fingerprint", *SIDES]) for segment in catalogue.segments]
        # The lock is released here. A memory-mapped file remains readable if another process deletes it.
        for rows in (rows for table in tables for rows in table.to_batches(1024)):
            if record:
                positions = rows["serial"].to_numpy() - record.first_serial
                rows = rows.filter((positions >= 0) & (positions < len(record.is_stored)))
            sources, source_rows = offsets.locate_rows(rows["serial"].to_numpy())
            values = rows.drop_columns("serial").to_pylist()
            for source, source_row, row in zip(sources.to_pylist(), source_rows.tolist(), values, strict=True):
                yield {"source": source, "row": source_row} | {
                    name: value for name, value in row.items() if value != ""
                }


def _parse_row_ids(ids: list[str], offsets: PartOffsets) -> IntArray:
    """Return the serials of those `ids` that have the form SOURCE:ROW."""
    spans, serials = dict(zip(offsets.names, pairwise(offsets.starts.tolist()), strict=True)), []
    for source, _, row in (row_id.removeprefix(INDEX_PREFIX).rpartition(":") for row_id in ids):
        if source in spans and row.isdecimal() and spans[source][0] + int(row) < spans[source][1]:
            serials.append(spans[source][0] + int(row))
    return np.array(serials, np.int64)
