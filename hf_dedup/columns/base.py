"""The base class of the `map` functions that need one batch at a time."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.columns.batches import read_batch, update_batch
from hf_dedup.corpus import Corpus, list_option_columns
from hf_dedup.io import Part
from hf_dedup.rows.sides import detect_layout
from hf_dedup.run import get_unused_column_name
from hf_dedup.settings import Settings


@cache
def hash_package() -> str:
    """Hash this package's files. `datasets` hashes an importable class by name, so its cache would outlive a change."""
    files = sorted(path for path in Path(__file__).parents[1].rglob("*.*") if "__pycache__" not in path.parts)
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def to_corpus(table: pa.Table, settings: Settings) -> Corpus:
    """Wrap one batch. Only the schema determines the layout, so all batches of a dataset get the same one."""
    layout = detect_layout(table.schema, settings.columns, list_option_columns(settings))
    return Corpus.from_layouts([Part("train", table)], [layout], [False])


@dataclass(frozen=True)
class BatchFunction(ABC):
    """A function for `map(..., batched=True)` that adds one column."""

    settings: Settings
    input_hash: str = ""  # identifies the word lists or the model that the values depend on
    package_hash: str = field(default_factory=hash_package)

    @property
    @abstractmethod
    def column_name(self) -> str: ...

    @abstractmethod
    def compute_column(self, sides: pa.Table) -> pa.Array: ...

    def __call__(self, batch: Any) -> Any:
        table = read_batch(batch)
        name = get_unused_column_name(self.column_name, set(table.column_names))
        return update_batch(batch, {name: self.compute_column(to_corpus(table, self.settings).sides)})
