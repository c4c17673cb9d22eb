"""The schemas of the Arrow tables that pass between pipeline steps, and helpers for them.

`row` and `match` index the concatenation of all parts. `source_row`, `match_row` and `leak_row` index one part.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.settings import Side
from hf_dedup.typing import IntArray, RowIndices

INDEX_PREFIX = "index:"  # marks a source in an index, so that a batch named "train" differs from the split
SIDES: tuple[str, ...] = get_args(Side)
VERDICTS = ("keep", "review", "drop")
KEEP, REVIEW, DROP = range(3)

# The columns added to every scored row, besides fingerprint, skeleton and embedding.
SCORES = pa.schema(
    {
        "verdict": pa.string(),
        "reason": pa.string(),
        "contamination_score": pa.float32(),
        "ngram_similarity": pa.float32(),
        "skeleton_similarity": pa.float32(),
        "semantic_similarity": pa.float32(),
        "match_source": pa.string(),
        "match_row": pa.int64(),
        "leak_source": pa.string(),
        "leak_row": pa.int64(),
        "leak_score": pa.float32(),
        "leak_kind": pa.string(),
        "template_id": pa.int64(),
        "group_id": pa.int64(),
        "group_size": pa.int64(),
        "source_row": pa.int64(),
    }
)

# The results of filters and single-row checks. A row may have several findings.
FINDINGS = pa.schema(
    {
        "row": pa.int64(),
        "verdict": pa.string(),  # the strictest verdict; `Settings.drop` may lower it to review
        "reason": pa.string(),
        "score": pa.float32(),
        "match_source": pa.string(),
        "match_row": pa.int64(),
        "detail": pa.string(),  # a sentence for `explain`
        "filter": pa.string(),  # the option, or `rules.NAME`, that enabled the check; null if it always runs
        "match_text": pa.large_string(),  # set if the match is a row of an index
    }
)


# For each row, the best match in each reference, and any further items that reach the drop threshold.
LEAKS = pa.schema(
    {
        "row": pa.int64(),
        "leak_source": pa.string(),
        "leak_row": pa.int64(),
        "score": pa.float32(),
        "verdict": pa.string(),  # review or drop
        "ngram_similarity": pa.float32(),
        "semantic_similarity": pa.float32(),
        "field": pa.string(),  # the path of the string that holds the hit, such as messages[2].content
        "start": pa.int64(),  # that string's [start:end] is the hit
        "end": pa.int64(),
        "item": pa.large_string(),  # benchmark text, which is never published
        "evidence": pa.map_(pa.string(), pa.float32()),  # the score's features by name
        "leak_kind": pa.string(),  # verbatim, renumbered, reworded, translated or solution
    }
)

# The rows on which a language model's label is in force.
MODEL_LABELS = pa.schema({"row": pa.int64(), "label": pa.string(), "model": pa.string(), "reason": pa.string()})

# One row for each template family.
FAMILIES = pa.schema(
    {
        "template_id": pa.int64(),
        "leader": pa.int64(),  # the representative member
        "size": pa.int64(),
        "name": pa.string(),  # a few keywords
        "pattern": pa.string(),  # the shared text, with ▁ for each slot
        "slots": pa.list_(pa.list_(pa.string())),  # sample values of each slot
    }
)


@dataclass(frozen=True)
class PartOffsets:
    """The name and row range of each part in the concatenation of all parts."""

    names: Sequence[str]
    starts: IntArray  # the first row of each part, then the total row count

    @classmethod
    def from_sizes(cls, row_counts: Mapping[str, int]) -> Self:
        return cls(list(row_counts), np.cumsum([0, *row_counts.values()], dtype=np.int64))

    def get_part_index(self, rows: RowIndices | int) -> Any:
        """Return the index of the part that holds each of `rows`."""
        return np.searchsorted(self.starts, rows, side="right") - 1

    def locate_rows(self, rows: RowIndices) -> tuple[pa.Array, RowIndices]:
        """Return the part name of each of `rows`, and its index within that part."""
        part_indices = self.get_part_index(rows)
        return decode_names(part_indices, self.names), rows - self.starts[part_indices]

    def get_match_rows(self, table: pa.Table) -> RowIndices:
        """Return the row that each `match_source` and `match_row` identify, or -1 if it is in no part."""
        part_indices = encode_names(table["match_source"], self.names)
        return np.where(part_indices >= 0, self.starts[part_indices] + table["match_row"].fill_null(0).to_numpy(), -1)


def decode_names(codes: NDArray[Any], names: Iterable[str]) -> pa.Array:
    """Return `names[code]` for each of `codes`, and null for -1."""
    return pa.array(list(names), pa.string()).take(pa.array(codes, mask=codes < 0))


def encode_names(column: pa.ChunkedArray, names: Iterable[str]) -> NDArray[np.int32]:
    """Return the index in `names` of each value of `column`, and -1 for any other value."""
    codes: NDArray[np.int32] = pc.index_in(column, pa.array(list(names), column.type)).fill_null(-1).to_numpy()
    return codes


def build_findings(rows: RowIndices, verdict: str, reason: str, detail: Any, **columns: Any) -> pa.Table:
    """Build one finding for each of `rows`. `detail` and `columns` are each a string or an array."""
    defaults = dict.fromkeys(FINDINGS.names) | {"row": rows, "verdict": verdict, "reason": reason, "detail": detail}
    arrays = {
        name: pa.repeat(pa.scalar(value, FINDINGS.field(name).type), len(rows))
        if isinstance(value, str | None)
        else value
        for name, value in (defaults | columns).items()
    }
    return pa.table(arrays, FINDINGS)


def replace_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """Return `table` with the values of `columns` replaced, under the same schema."""
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names}, table.schema)


def remap_rows(table: pa.Table, rows: RowIndices) -> pa.Table:
    """Replace each `row` of `table`, an index into `rows`, by the value at that index."""
    return replace_columns(table, row=rows[table["row"].to_numpy()])
