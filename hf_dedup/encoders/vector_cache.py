"""The disk cache of embeddings and of `Encoder.reads`, keyed by text, model revision and back end.

One SQLite file provides atomic writes and locking between runs. Each record has a checksum, so a damaged record is a
cache miss. Connections are closed after each call, because they must not cross a fork.
"""

import math
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_digest

from hf_dedup.errors import DedupError
from hf_dedup.runtime.resources import get_cache_directory

DEFAULT_MAX_CACHE_GB = 4.0  # about 2.4 million vectors of a default model
KEY_DTYPE = np.dtype([("slot", "<i8"), ("check", "<u8")])  # `slot` finds the record and `check` seeds its checksum
MAX_KEYS_PER_QUERY = 4096
CHECKSUM_BYTES = 8
TYPICAL_RECORD_BYTES = 1536  # of a default model's vector; a smaller record must not evict many of those
CREATE_SCHEMA_SQL = """
    PRAGMA synchronous = OFF;
    PRAGMA page_size = 32768;
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS vectors (age INTEGER PRIMARY KEY, slot INTEGER UNIQUE, record BLOB);
"""
# Through `age`, so that records are read in the order of the file and no page is read twice.
SELECT_RECORDS_SQL = (
    "SELECT slot, CAST(record AS BLOB) FROM vectors WHERE age IN (SELECT age FROM vectors WHERE slot IN ({}))"
)


def get_cache_path() -> Path:
    return get_cache_directory() / "embeddings" / "vectors.sqlite"


def get_max_bytes() -> int:
    """Return the size limit of the cache, from `HF_DEDUP_CACHE_GB`. Zero disables the cache."""
    requested = os.environ.get("HF_DEDUP_CACHE_GB") or DEFAULT_MAX_CACHE_GB
    with suppress(ValueError):
        if 0 <= float(requested) < math.inf:
            return int(float(requested) * 1e9)
    raise DedupError(f"HF_DEDUP_CACHE_GB must be a number of gigabytes, or 0 for no cache, not {requested!r}")


def hash_texts(texts: Iterable[str], namespace: str) -> NDArray[np.void]:
    """Return a 128-bit key for each of `texts` within `namespace`."""
    seed = xxh3_64_intdigest(namespace.encode(errors="surrogatepass"))
    return np.fromiter((xxh3_128_digest(text.encode(errors="surrogatepass"), seed) for text in texts), "V16")


def fill_cached_vectors(
    vectors: NDArray[np.float32], keys: NDArray[np.void], rows: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Copy the cached vectors of `rows` into `vectors`, and return the rows that are not cached, in order."""
    is_cached = np.zeros(len(vectors), bool)
    with _recover_from_cache_errors(), _open_database() as database:
        for start in range(0, len(rows), MAX_KEYS_PER_QUERY):
            batch = rows[start : start + MAX_KEYS_PER_QUERY]
            slots, checks = (keys[batch].view(KEY_DTYPE)[field].tolist() for field in ("slot", "check"))
            records = dict(database.execute(SELECT_RECORDS_SQL.format(",".join("?" * len(slots))), slots))
            hits, values = [], []
            for row, slot, check in zip(batch.tolist(), slots, checks, strict=True):
                record = records.get(slot) or b""
                if record[:CHECKSUM_BYTES] == xxh3_64_digest(value := record[CHECKSUM_BYTES:], check):
                    hits.append(row)
                    values.append(value)
            vectors[hits] = np.frombuffer(b"".join(values), np.float32).reshape(len(hits), vectors.shape[1])
            is_cached[hits] = True
    return rows[~is_cached[rows]]


def store_vectors(keys: NDArray[np.void], vectors: NDArray[np.float32]) -> None:
    """Insert `vectors`, then evict the oldest records until the file is within its size limit."""
    records = [
        (slot, xxh3_64_digest(value, check) + value)
        for (slot, check), value in zip(keys.view(KEY_DTYPE).tolist(), map(np.ndarray.tobytes, vectors), strict=True)
    ]
    max_bytes = get_max_bytes()
    with _recover_from_cache_errors(), _open_database() as database:
        database.executescript(CREATE_SCHEMA_SQL)
        with database:
            database.executemany("REPLACE INTO vectors (slot, record) VALUES (?, ?)", records)
        while (excess := get_cache_path().stat().st_size - max_bytes) > 0:
            with database:
                oldest = "DELETE FROM vectors WHERE age IN (SELECT age FROM vectors ORDER BY age LIMIT ?)"
                if not database.execute(oldest, [excess // max(vectors[0].nbytes, TYPICAL_RECORD_BYTES) + 1]).rowcount:
                    break


def _open_database() -> closing[sqlite3.Connection]:
    get_cache_path().parent.mkdir(parents=True, exist_ok=True)
    return closing(sqlite3.connect(get_cache_path(), timeout=30))


@contextmanager
def _recover_from_cache_errors() -> Iterator[None]:
    """Suppress cache errors, and delete a damaged file. The caller recomputes whatever is missing."""
    try:
        yield
    except (OSError, sqlite3.OperationalError):  # empty, read-only, full or busy
        pass
    except (sqlite3.DatabaseError, UnicodeDecodeError):  # damaged; SQLite's message may quote the damage
        with suppress(OSError):
            get_cache_path().unlink()
