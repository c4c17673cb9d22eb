"""The input of a run: its parts, their layouts, one table of sides, and the priority of each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.io import Part, read_parts
from hf_dedup.io.split_names import is_eval_split_name
from hf_dedup.rows.sides import SIDES_SCHEMA, TURN_SEPARATOR, Layout, detect_layout, to_sides
from hf_dedup.run import Run
from hf_dedup.settings import Settings
from hf_dedup.tables import PartOffsets
from hf_dedup.text.blank import is_blank
from hf_dedup.typing import BoolArray, DoubleArray, IntArray, RowIndices

NULL_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Corpus:
    """Parts concatenated into one sequence of rows.

    Attributes:
        parts: The input tables.
        layouts: One per part.
        sides: One row per input row.
        is_eval_part: Whether each part is an evaluation split.
        stored_row_count: The number of leading rows that come from an index. They rank first and are never changed.
    """

    parts: list[Part]
    layouts: list[Layout]
    sides: pa.Table
    is_eval_part: list[bool]
    stored_row_count: int = 0

    @classmethod
    def from_data(cls, data: Any, settings: Settings) -> "Corpus":
        """Read any input that `clean` accepts."""
        return cls.from_parts(read_parts(data, settings), settings)

    @classmethod
    def from_parts(cls, parts: list[Part], settings: Settings) -> "Corpus":
        """Detect the layout of each part, and split its rows into sides."""
        layouts = [detect_part_layout(part, settings) for part in parts]
        return cls.from_layouts(parts, layouts, mark_eval_parts([part.name for part in parts], settings))

    @classmethod
    def from_layouts(cls, parts: list[Part], layouts: list[Layout], is_eval_part: list[bool]) -> "Corpus":
        """Split the rows of parts whose layouts are known into sides."""
        sides = [to_sides(part.table, layout) for part, layout in zip(parts, layouts, strict=True)]
        return cls(parts, layouts, _concat_sides(sides), is_eval_part)

    @classmethod
    def from_run(cls, run: Run) -> "Corpus":
        """Return the corpus of a finished run. Its evaluation splits are the parts that it checked for leaks."""
        checked_names = {summary["name"] for summary in run.references}
        return cls(run.parts, run.layouts, run.sides, [part.name in checked_names for part in run.parts])

    @classmethod
    def from_sides(cls, sides: pa.Table, name: str = "train") -> "Corpus":
        """Wrap sides whose source rows are not available, as one part with a null column."""
        table = create_null_table(pa.schema({name: pa.null()}), len(sides))
        return cls([Part(name, table)], [Layout("sides", {})], sides, [False])

    @classmethod
    def from_corpora(cls, corpora: Sequence["Corpus"], stored_row_count: int = 0) -> "Corpus":
        """Concatenate corpora, without a copy."""
        return cls(
            [part for corpus in corpora for part in corpus.parts],
            [layout for corpus in corpora for layout in corpus.layouts],
            _concat_sides([corpus.sides for corpus in corpora]),
            [is_eval for corpus in corpora for is_eval in corpus.is_eval_part],
            stored_row_count,
        )

    @cached_property
    def part_offsets(self) -> PartOffsets:
        """The first row of each part."""
        return PartOffsets.from_sizes({part.name: len(part.table) for part in self.parts})

    @cached_property
    def eval_mask(self) -> BoolArray:
        """Whether each row is in an evaluation split."""
        return self.expand_part_mask(self.is_eval_part)

    def select_part(self, index: int) -> "Corpus":
        """Return one part as a corpus, without a copy."""
        start, end = self.part_offsets.starts[index : index + 2].tolist()
        return Corpus([self.parts[index]], [self.layouts[index]], self.sides[start:end], [self.is_eval_part[index]])

    def list_eval_splits(self) -> "list[Corpus]":
        """Return each evaluation split that has rows, as a corpus."""
        return [self.select_part(i) for i, part in enumerate(self.parts) if self.is_eval_part[i] and len(part.table)]

    def list_training_parts(self) -> list[tuple[Part, slice]]:
        """Return the parts that are neither evaluation splits nor stored rows, each with its range of rows."""
        parts = zip(self.parts, self.is_eval_part, pairwise(self.part_offsets.starts.tolist()), strict=True)
        return [
            (part, slice(*span)) for part, is_eval, span in parts if not is_eval and span[0] >= self.stored_row_count
        ]

    def split_rows_by_part(self, rows: RowIndices) -> list[RowIndices]:
        """Return the elements of `rows` that are in each part, in their given order."""
        return [rows[(start <= rows) & (rows < end)] for start, end in pairwise(self.part_offsets.starts)]

    def expand_part_mask(self, part_mask: list[bool]) -> BoolArray:
        """Repeat each part's value for its rows."""
        return np.repeat(np.array(part_mask, bool), np.diff(self.part_offsets.starts))

    def require_column(self, column: str, option: str) -> None:
        """Raise `DedupError` unless some part has `column`, which the option `option` names."""
        existing = dict.fromkeys(name for part in self.parts for name in part.table.column_names)
        if column not in existing:
            raise DedupError(f"{option} names the column {column!r}, but the columns are {', '.join(existing)}")

    def require_keep_column(self, keep: str) -> None:
        """Raise `DedupError` if the policy `keep` names a column that no part has."""
        if ":" in keep:
            self.require_column(keep.partition(":")[2], "keep")

    def compute_ranks(self, keep: str, on: str = "row") -> IntArray:
        """Return each row's priority under the policy `keep`. Rank 0 is the highest, and the earlier row wins a tie."""
        self.require_keep_column(keep)
        return rank_rows(self.compute_rank_keys(keep, on))

    def compute_rank_keys(self, keep: str, on: str) -> DoubleArray:
        """Return the sort keys for `rank_rows`, of shape [2, rows]. A row's keys depend on that row only.

        With `on="prompt"`, a row with an unanswered prompt ranks after every row without one.
        """
        keys = np.zeros((2, len(self.sides)))
        if keep != "first":
            keys[0] = -self._compute_keep_scores(keep)  # a missing value is NaN, which sorts last
            keys[0, : self.stored_row_count] = -np.inf
        if on == "prompt":
            keys[1] = self._count_unanswered_turns()
        return keys

    def _count_unanswered_turns(self) -> IntArray:
        prompt_counts, response_counts = (
            pc.count_substring(self.sides[side], TURN_SEPARATOR).to_numpy() + 1 for side in ("prompt", "response")
        )
        counts: IntArray = np.maximum(prompt_counts - response_counts * ~is_blank(self.sides["response"]), 0)
        # An index stores no layouts, so with stored rows every row is assumed to need a response.
        needs_response = [bool(self.stored_row_count) or layout.expects_response for layout in self.layouts]
        return counts * self.expand_part_mask(needs_response)

    def _compute_keep_scores(self, keep: str) -> DoubleArray:
        if keep == "longest":
            lengths = (pc.utf8_length(self.sides[side]).to_numpy() for side in ("context", "prompt", "response"))
            return sum(lengths, np.zeros(len(self.sides)))
        direction, _, column = keep.partition(":")
        return np.concatenate([_parse_numbers(part, column) for part in self.parts]) * (1 if direction == "max" else -1)


def rank_rows(keys: DoubleArray) -> IntArray:
    """Convert the result of `Corpus.compute_rank_keys` to ranks."""
    return np.argsort(np.lexsort(keys)) if keys.any() else np.arange(keys.shape[1])


def mark_eval_parts(names: Sequence[str], settings: Settings) -> list[bool]:
    """Return whether each part is an evaluation split: by `settings.eval_splits`, or else by its name."""
    if settings.eval_splits is None:
        return [is_eval_split_name(name, names) for name in names]
    if unknown := set(settings.eval_splits) - {*names, ""}:
        raise DedupError(f"eval_splits names {min(unknown)!r}, but the parts are {', '.join(names)}")
    return [name in settings.eval_splits for name in names]


def list_option_columns(settings: Settings) -> list[str]:
    """Return the columns that `keep` and `known_bad` name. They are metadata, and are not compared."""
    columns = [entry.partition("=")[0] for entry in settings.known_bad if "=" in entry]
    return [*columns, *([settings.keep.partition(":")[2]] if ":" in settings.keep else [])]


def find_non_null_columns(table: pa.Table) -> set[str]:
    """Return the names of the columns that have at least one value."""
    return {name for name in table.column_names if table[name].null_count < len(table)}


def detect_part_layout(part: Part, settings: Settings, non_null_columns: set[str] | None = None) -> Layout:
    """Detect the layout of `part`. Pass `non_null_columns` if its table is a placeholder of nulls."""
    if not len(part.table) and not part.table.column_names:
        return Layout("empty", {})
    # The splits of a merged data set have each other's columns, filled with nulls.
    non_null_columns = find_non_null_columns(part.table) if non_null_columns is None else non_null_columns
    null_columns = [name for name in part.table.column_names if len(part.table) and name not in non_null_columns]
    try:
        return detect_layout(part.table.schema, settings.columns, [*list_option_columns(settings), *null_columns])
    except DedupError as error:
        raise DedupError(f"{part.origin or part.name}: {error}") from None


def create_null_table(schema: pa.Schema, row_count: int) -> pa.Table:
    """Return `row_count` null rows. All chunks share one buffer, so the memory use is constant."""
    chunk = pa.table([pa.nulls(min(row_count, NULL_CHUNK_ROWS), field.type) for field in schema], schema=schema)
    return pa.concat_tables([chunk] * (row_count // NULL_CHUNK_ROWS + 1))[:row_count]


def _concat_sides(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables) if tables else SIDES_SCHEMA.empty_table()


def _parse_numbers(part: Part, column: str) -> DoubleArray:
    """Return a column of numbers, times, or strings of either, as floats. Missing values are NaN."""
    if column not in part.table.column_names:
        return np.full(len(part.table), np.nan)
    values = part.table[column]
    try:
        if pa.types.is_temporal(values.type):
            values = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        elif not pa.types.is_primitive(values.type):  # strings, as from a CSV file
            values = pc.utf8_trim(values.cast(pa.large_string()), ' "')
            values = pc.if_else(pc.equal(values, ""), None, values)
            if pc.any(pc.match_substring_regex(values, r"^\d{4}-\d\d-\d\d")).as_py():
                return np.array([_parse_timestamp(text) if text else np.nan for text in values.to_pylist()])
        numbers: DoubleArray = values.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowException, ValueError) as error:
        raise DedupError(f"keep needs numbers or ISO dates in the column {column!r} of {part.name}: {error}") from None
    return numbers


def _parse_timestamp(text: str) -> float:
    """Return the POSIX time of an ISO date. The default time zone is UTC."""
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
