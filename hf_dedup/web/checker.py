"""Load the references and the model once, and answer the API's requests with them."""

import threading
from collections import defaultdict
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field

from hf_dedup.encoders import load_multilingual_encoder
from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import to_records
from hf_dedup.io.values import to_table
from hf_dedup.leaks.references import load_references
from hf_dedup.leaks.scanner import Scanner
from hf_dedup.rows.sides import detect_layout, iter_strings, to_sides
from hf_dedup.settings import MODEL_OPTIONS, TEXT_OPTIONS, Settings
from hf_dedup.similarity import compare

InputRow = str | dict[str, Any]


class Leak(BaseModel):
    reference: str
    item: int = Field(description="The item's 0-based row in its reference. Its text stays on the server.")
    kind: str = Field(description="verbatim, renumbered, reworded, translated or solution.")
    score: float
    verdict: Literal["review", "drop"]
    field: str = Field(description="The string that holds the hit, such as messages[2].content; text for a plain row.")
    start: int = Field(description="Where the hit begins in that string, in Unicode code points.")
    end: int
    span: str = Field(description="The hit itself.")


class RowResult(BaseModel):
    verdict: Literal["keep", "review", "drop"]
    leaks: list[Leak] = Field(description="The highest score first.")


class Checker:
    """A thread-safe scanner and encoder. They serve one call at a time, since each call uses all cores."""

    def __init__(self, against: Any, settings: Settings) -> None:
        self.settings, self.references = settings, load_references(against, settings)
        self.encoder = load_multilingual_encoder(settings) if "semantic" in settings.layers else None
        self.scanner = Scanner(self.references, settings, self.encoder) if self.references else None
        self._lock = threading.Lock()

    def compare_texts(self, a: str, b: str, measures: list[str], **overrides: Any) -> dict[str, Any]:
        """Return the value of each measure, under the server's settings with `overrides` applied."""
        options = {name: getattr(self.settings, name) for name in TEXT_OPTIONS + MODEL_OPTIONS} | overrides
        if "embedding" not in measures:
            return compare(a, b, measures=measures, **options)
        if self.encoder is None:
            raise DedupError("this server has no embedding model; start it with the semantic layer")
        with self._lock:
            if not self.encoder.reads([a, b]).all():
                raise DedupError(
                    f"the model reads at most {self.encoder.window} tokens, and only those that it knows, so it would "
                    "skip part of a text; leave embedding out of the measures"
                )
            return compare(a, b, measures=measures, **options)

    def check_rows(self, rows: list[InputRow]) -> list[RowResult]:
        """Scan `rows` for leaks. Each schema is scanned separately, so that no result depends on the other rows."""
        if self.scanner is None:
            raise DedupError("this server has no references; start it with --against")
        records = [{"text": row} if isinstance(row, str) else row for row in rows]
        indices_by_schema = defaultdict(list)
        for index, record in enumerate(records):
            indices_by_schema[to_table([record]).schema].append(index)
        leaks_by_row: list[list[Leak]] = [[] for _ in rows]
        for indices in indices_by_schema.values():
            table = to_table([records[index] for index in indices])
            sides = self._extract_sides(table, indices[0])
            with self._lock:
                leaks = self.scanner.scan(table, sides)
            for leak in leaks.to_pylist():
                leaks_by_row[indices[leak["row"]]].append(
                    self._build_leak(leak, to_records(table.slice(leak["row"], 1))[0])
                )
        return [RowResult(verdict=leaks[0].verdict if leaks else "keep", leaks=leaks) for leaks in leaks_by_row]

    def _extract_sides(self, table: pa.Table, index: int) -> pa.Table:
        try:
            return to_sides(table, detect_layout(table.schema, self.settings.columns))
        except DedupError as error:
            raise DedupError(f"rows[{index}]: {error}") from None

    def _build_leak(self, leak: dict[str, Any], record: dict[str, Any]) -> Leak:
        return Leak(
            reference=leak["leak_source"],
            item=leak["leak_row"],
            kind=leak["leak_kind"],
            score=round(leak["score"], 6),
            verdict=leak["verdict"] if "leak" in self.settings.drop else "review",
            span=dict(iter_strings(record))[leak["field"]][leak["start"] : leak["end"]],
            **{name: leak[name] for name in ("field", "start", "end")},
        )
