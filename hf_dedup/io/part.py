"""Input rows as Arrow tables, with the file and line that each row came from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from hf_dedup.typing import BoolArray, RowIndices


class BrokenRecord(NamedTuple):
    """A record that could not be parsed, with its original bytes."""

    line: int
    cause: str
    record: bytes


@dataclass(frozen=True)
class Shard:
    """The rows that were read from one file: all of them, one sheet's, or one split's."""

    path: Path
    row_count: int
    write_rows: Callable[[BoolArray, Path], None]  # copies the file; the mask has one entry for each row of the file
    line_numbers: pa.ChunkedArray | None = None  # each row's first line, from 1; None for a format without lines
    broken_records: tuple[BrokenRecord, ...] = ()
    read_legacy_table: Callable[[], pa.Table] | None = None  # the rows as release 0.1.0 read them, if that differs
    file_rows: RowIndices | None = None  # each row's index in the file; None if the shard is the whole file
    file_row_count: int = 0  # set together with `file_rows`
    sheet_name: str = ""  # set only if several sheets of the workbook were read
    unread: tuple[str, ...] = ()  # see `Part.unread`

    def select_rows(self, rows: RowIndices) -> "Shard":
        """Return a shard of the same file that has only the rows at the indices `rows`."""
        return replace(
            self,
            row_count=len(rows),
            line_numbers=None if self.line_numbers is None else self.line_numbers.take(rows),
            read_legacy_table=self.read_legacy_table and partial(_read_selected_rows, self.read_legacy_table, rows),
            file_rows=rows if self.file_rows is None else self.file_rows[rows],
            file_row_count=self.row_count if self.file_rows is None else self.file_row_count,
        )

    def get_location(self, row: int) -> str:
        """Return `file:line` for `row`, or `file[index]` if the format has no lines."""
        if self.line_numbers is None:
            return f"{self.path}[{row if self.file_rows is None else self.file_rows[row]}]"
        return f"{self.path}:{self.line_numbers[row]}" + (f" (sheet {self.sheet_name})" if self.sheet_name else "")


def _read_selected_rows(read_table: Callable[[], pa.Table], rows: RowIndices) -> pa.Table:
    return read_table().take(rows)


type FileTable = tuple[pa.Table, Shard]


@dataclass(frozen=True)
class Part:
    """One split or named input."""

    name: str
    table: pa.Table
    origin: str = ""  # the path, glob or Hub id that the user gave; empty for data in memory
    card: str | None = None  # the text of the source's dataset card
    shards: tuple[Shard, ...] = ()  # their rows, concatenated, are `table`
    root: Path = Path()  # a shard's path relative to `root` is its path in kept/
    kept_subdirectory: str = ""  # separates the copies in kept/ if the files of two parts have the same name
    manifests: dict[Path, bytes] = field(default_factory=dict)  # small files to write beside the kept shards
    unread: tuple[str, ...] = ()  # one "path: reason" for each file, sheet or config of the source that was skipped
    is_split_ambiguous: bool = False  # the rows may be training or evaluation data, so `eval_splits` must be set

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(shard.path for shard in self.shards)

    @property
    def set_aside_count(self) -> int:
        """The number of broken records that are not in `table`."""
        return sum(len(shard.broken_records) for shard in self.shards)

    def get_location(self, row: int) -> str:
        """Return the file and line of `row`, or `name[row]` for data in memory."""
        shard_row = int(row)
        for shard in self.shards:
            if shard_row < shard.row_count:
                return shard.get_location(shard_row)
            shard_row -= shard.row_count
        return f"{self.name}[{row}]"
