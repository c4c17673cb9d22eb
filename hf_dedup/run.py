"""The complete outcome of one run, as Arrow tables. Results, cards, reports and explanations are views of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from hf_dedup.io import Part
from hf_dedup.profile import Profile
from hf_dedup.rows.sides import Layout, get_compared_text
from hf_dedup.settings import Settings
from hf_dedup.tables import MODEL_LABELS, PartOffsets


@dataclass(frozen=True, kw_only=True)
class Run:
    parts: list[Part]
    layouts: list[Layout]  # one for each part
    sides: pa.Table  # one row for each input row, with all parts concatenated
    scores: pa.Table  # likewise: fingerprint, skeleton and embedding where their layers ran, then `tables.SCORES`
    pairs: pa.Table  # every scored pair: `row`, `match`, its evidence, `score`, `rule`, `verdict` and `reason`
    leaks: pa.Table  # `tables.LEAKS`
    findings: pa.Table  # `tables.FINDINGS`
    families: pa.Table  # `tables.FAMILIES`
    settings: Settings
    profile: Profile
    references: list[dict[str, Any]]  # one JSON summary for each reference and evaluation split
    weights: dict[str, dict[str, float]]  # by score name, then by feature
    seconds: dict[str, float] = field(default_factory=dict)  # by step
    groups: pa.Table | None = None  # `groups.schema.GROUPS`; None in a run stored before 0.3.0
    model_labels: pa.Table = field(default_factory=MODEL_LABELS.empty_table)

    @cached_property
    def offsets(self) -> PartOffsets:
        return PartOffsets.from_sizes({part.name: len(part.table) for part in self.parts})

    def locate_row(self, row: int) -> tuple[Part, int]:
        """Return the part that holds `row`, and the row's index within it."""
        part_index = self.offsets.get_part_index(row)
        return self.parts[part_index], int(row - self.offsets.starts[part_index])

    def find_row(self, source: str, source_row: int) -> int | None:
        """Invert `locate_row`. Return None if `source` is not the name of a part, as for a reference."""
        names = self.offsets.names
        return int(self.offsets.starts[names.index(source)]) + source_row if source in names else None

    def get_text(self, row: int) -> str:
        return str(get_compared_text(self.sides[row : row + 1], "row")[0].as_py())

    def get_scored_table(self, part_index: int) -> pa.Table:
        """Return the rows of one part with the score columns appended."""
        table = self.parts[part_index].table
        scores = self.scores.slice(self.offsets.starts[part_index], len(table))
        for name, column in zip(scores.column_names, scores.columns, strict=True):
            table = table.append_column(self.column_names[name], column)
        return table

    @cached_property
    def column_names(self) -> dict[str, str]:
        """The output name of each score column."""
        existing_names = {name for part in self.parts for name in part.table.column_names}
        return {name: get_unused_column_name(name, existing_names) for name in self.scores.column_names}


def get_output_column_name(name: str, existing_names: set[str]) -> str:
    """Return the name that `get_unused_column_name` last chose for `name`, given the resulting columns."""
    return get_unused_column_name(name, existing_names).removeprefix("dedup_")


def get_unused_column_name(name: str, existing_names: set[str]) -> str:
    """Prefix `name` with `dedup_` until it differs from all `existing_names`."""
    while name in existing_names:
        name = f"dedup_{name}"
    return name
