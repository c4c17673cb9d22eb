"""The SQLite database that lists an index's batches and segments. Its commit is the only step that changes an index.

Every input row has a *serial*: a number that is unique in the index and is never reused.
"""

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hf_dedup.errors import DedupError
from hf_dedup.index.segment import FILE_SUFFIXES, Segment
from hf_dedup.runtime.progress import print_notice
from hf_dedup.tables import PartOffsets
from hf_dedup.typing import BoolArray, IntArray
from hf_dedup.version import __version__

FORMAT = 1  # incremented when earlier releases can no longer read the index
DATABASE_FILE, LOCK_FILE, SEGMENT_DIRECTORY = "catalogue.sqlite", "lock", "segments"
SEGMENT_FILE_PATTERN = re.compile(rf"(\d+)\.({'|'.join(FILE_SUFFIXES)})")
LOCK_NOTICE_SECONDS = 2.0  # a longer wait for the lock prints a notice


@dataclass(frozen=True)
class BatchRecord:
    """One row of the table `batches`."""

    name: str
    digest: str
    first_serial: int
    is_stored: BoolArray  # per input row
    compared_serials: IntArray  # the stored rows that were candidates, so that a repeat gets the same verdicts

    @property
    def serials(self) -> IntArray:
        """The serial of each input row."""
        return self.first_serial + np.arange(len(self.is_stored))


class Catalogue:
    """An open transaction on the database. `catalogue[name]` is a JSON value of the table `facts`, or None."""

    def __init__(self, directory: Path, database: sqlite3.Connection) -> None:
        self.directory, self.execute, self.execute_many = directory, database.execute, database.executemany
        self.segments = []
        for number, size in self.execute("SELECT number, size FROM segments ORDER BY number"):
            self.segments.append(segment := Segment(directory / SEGMENT_DIRECTORY, int(number)))
            if segment.size != size:
                raise DedupError(f"the index {directory} is damaged: {segment.get_path('*')} are missing or truncated")

    def __getitem__(self, name: str) -> Any:
        record = self.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return record and json.loads(record[0])

    def __setitem__(self, name: str, value: Any) -> None:
        self.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    def find_batch(self, name: str | None, digest: str = "") -> BatchRecord | None:
        """Return the batch called `name`, or if `name` is None the first batch with `digest`."""
        query = f"SELECT name, digest, first, rows, accepted, met FROM batches WHERE {'name' if name else 'digest'} = ?"
        if not (record := self.execute(f"{query} ORDER BY first", [name or digest]).fetchone()):
            return None
        name, digest, first_serial, row_count, stored_bits, compared_serials = record
        is_stored = np.unpackbits(np.frombuffer(stored_bits, np.uint8), count=row_count).astype(bool)
        return BatchRecord(str(name), digest, first_serial, is_stored, np.frombuffer(compared_serials, "<i8"))

    def get_batch(self, name: str) -> BatchRecord:
        """Return the batch called `name`, or raise `DedupError`."""
        if not (batch := self.find_batch(name)):
            raise DedupError(f"the index {self.directory} has no batch called {name!r}")
        return batch

    def insert_batch(self, batch: BatchRecord, offsets: PartOffsets) -> None:
        """Record a new batch and its parts."""
        stored_bits, serials = np.packbits(batch.is_stored).tobytes(), batch.compared_serials.astype("<i8").tobytes()
        self.execute(
            "INSERT INTO batches (name, digest, first, rows, accepted, met) VALUES (?, ?, ?, ?, ?, ?)",
            [batch.name, batch.digest, batch.first_serial, len(batch.is_stored), stored_bits, serials],
        )
        for part_name, (start, end) in zip(offsets.names, pairwise(offsets.starts.tolist()), strict=True):
            source = f"{batch.name}/{part_name}" if len(offsets.names) > 1 else batch.name
            values = [source, batch.name, batch.first_serial + start, end - start]
            self.execute("INSERT INTO sources VALUES (?, ?, ?, ?)", values)
        self["serials"], self["written_by"] = batch.first_serial + len(batch.is_stored), __version__

    def set_stored_rows(self, name: str, is_stored: BoolArray) -> None:
        """Record which rows of the batch `name` are stored."""
        self.execute("UPDATE batches SET accepted = ? WHERE name = ?", [np.packbits(is_stored).tobytes(), name])

    def delete_batch(self, name: str) -> None:
        """Delete the records of a batch. Its evaluation splits move to the next batch that also contained them."""
        self.execute("DELETE FROM batches WHERE name = ?", [name])
        self.execute("DELETE FROM sources WHERE batch = ?", [name])
        next_owner = (
            "SELECT batch, part FROM held_out AS other "
            "WHERE other.digest = held_out.digest AND other.batch != :name ORDER BY rowid"
        )
        self.execute(
            f"UPDATE held_out SET (batch, part) = ({next_owner}) "
            f"WHERE batch = :name AND data NOT NULL AND EXISTS ({next_owner})",
            {"name": name},
        )
        self.execute("DELETE FROM held_out WHERE batch = ?", [name])

    def get_source_offsets(self) -> PartOffsets:
        """Return the offsets that map a serial to its source name and its row in that source."""
        sources = self.execute("SELECT name, first FROM sources WHERE rows > 0 ORDER BY first").fetchall()
        return PartOffsets([name for name, _ in sources], np.array([*(first for _, first in sources), self["serials"]]))

    @contextmanager
    def create_segment(self) -> Iterator[Segment]:
        """Yield a new segment to write, and record it when the block ends."""
        number = self.execute("INSERT INTO segments DEFAULT VALUES").lastrowid or 0
        yield (segment := Segment(self.directory / SEGMENT_DIRECTORY, number))
        self.execute("UPDATE segments SET size = ? WHERE number = ?", [segment.size, number])
        self.segments.append(segment)

    def delete_segments(self, segments: Sequence[Segment]) -> None:
        """Delete the records of `segments`. Their files are deleted after the commit."""
        for segment in segments:
            self.execute("DELETE FROM segments WHERE number = ?", [segment.number])
            self.segments.remove(segment)


@contextmanager
def open_catalogue(directory: Path, *, create: bool = False) -> Iterator[Catalogue]:
    """Lock the index and yield its catalogue. Changes are committed unless the block raises."""
    _prepare_directory(directory, create)
    try:
        with (
            _hold_lock(directory),
            closing(sqlite3.connect(directory / DATABASE_FILE, isolation_level=None)) as database,
        ):
            _prepare_database(directory, database)
            _delete_orphaned_files(directory, database)
            try:
                with database:
                    database.execute("BEGIN")
                    yield Catalogue(directory, database)
            finally:
                _delete_orphaned_files(directory, database)
    except sqlite3.Error as error:
        raise DedupError(f"cannot use {directory / DATABASE_FILE}: {error}") from None


def _prepare_directory(directory: Path, create: bool) -> None:
    if (directory / DATABASE_FILE).is_file():
        return
    if not create:
        raise DedupError(f"there is no index at {directory}; adding a batch creates one")
    own_names = (DATABASE_FILE, LOCK_FILE, SEGMENT_DIRECTORY)  # a concurrent writer may be creating them
    if directory.exists() and not (
        directory.is_dir() and all(path.name.startswith(own_names) for path in directory.iterdir())
    ):
        raise DedupError(f"{directory} is neither an index nor an empty directory; choose another path")
    directory.mkdir(parents=True, exist_ok=True)


@contextmanager
def _hold_lock(directory: Path) -> Iterator[None]:
    lock = FileLock(directory / LOCK_FILE)
    try:
        acquired_lock = lock.acquire(LOCK_NOTICE_SECONDS)
    except Timeout:
        print_notice(f"waiting for another process to release the lock on the index {directory}")
        acquired_lock = lock.acquire()
    with acquired_lock:
        yield


def _prepare_database(directory: Path, database: sqlite3.Connection) -> None:
    """Check the format version, and create any missing tables."""
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise DedupError(
            f"the index {directory} has format {version}, and hf-dedup {__version__} reads up to {FORMAT}; "
            "upgrade hf-dedup"
        )
    if not version:
        if any((directory / SEGMENT_DIRECTORY).glob("*")):  # with a new database they would be deleted as orphans
            raise DedupError(
                f"the index {directory} is damaged: it has segments, but {DATABASE_FILE} is missing or empty"
            )
        schema = Path(__file__).with_name("catalogue.sql").read_text(encoding="utf-8")
        database.executescript(f"BEGIN; {schema}\nPRAGMA user_version = {FORMAT}; COMMIT;")
    # Indexes of release 0.1.0 lack this table. `data` is some rows of an evaluation split as an Arrow stream, or null
    # if an earlier batch stores that split.
    database.execute("CREATE TABLE IF NOT EXISTS held_out (batch TEXT, part TEXT, digest TEXT, layout TEXT, data BLOB)")
    # Indexes of releases before 0.3.0 lack this table; see `index.groups`.
    database.execute("CREATE TABLE IF NOT EXISTS group_members (serial INTEGER PRIMARY KEY, group_id INTEGER NOT NULL)")
    database.execute("CREATE INDEX IF NOT EXISTS group_ids ON group_members (group_id)")
    database.execute("PRAGMA secure_delete = ON")
    (directory / SEGMENT_DIRECTORY).mkdir(exist_ok=True)


def _delete_orphaned_files(directory: Path, database: sqlite3.Connection) -> None:
    """Delete the files of segments that were replaced, or that a killed process never committed."""
    numbers = {number for (number,) in database.execute("SELECT number FROM segments")}
    for path in (directory / SEGMENT_DIRECTORY).iterdir():
        if (match := SEGMENT_FILE_PATTERN.fullmatch(path.name)) and int(match[1]) not in numbers:
            path.unlink()
