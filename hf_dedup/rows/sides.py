"""Convert rows of any layout to the six text columns that are compared, the sides."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.arrow_tables import concat_tables
from hf_dedup.io.part import Part
from hf_dedup.rows import cells
from hf_dedup.rows.assembly import SideAssembler
from hf_dedup.rows.conditional import SidesMode
from hf_dedup.rows.detection import detect_layout, detect_legacy_layout
from hf_dedup.rows.layouts import FIELDS, Layout, matches_name
from hf_dedup.rows.mixed_layouts import iter_other_layout_rows
from hf_dedup.rows.turns import TURN_SEPARATOR, ToolCache
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import BATCH_BYTES, as_array

__all__ = [
    "LEGACY_RELEASES",
    "SIDES_SCHEMA",
    "TURN_SEPARATOR",
    "Layout",
    "detect_layout",
    "get_compared_text",
    "iter_strings",
    "remove_annotations",
    "to_legacy_sides",
    "to_sides",
]

type LegacyRelease = Literal["0.1", "0.2"]

LEGACY_RELEASES: tuple[LegacyRelease, ...] = ("0.2", "0.1")
SIDES_SCHEMA = pa.schema(dict.fromkeys(SIDES, cells.TEXT_TYPE))


def to_sides(table: pa.Table, layout: Layout, mode: SidesMode = "whole") -> pa.Table:
    """Split every row into its sides. A row's sides depend on that row and `layout` only.

    Args:
        table: The rows.
        layout: The result of `detect_layout`.
        mode: "question" leaves out of the context whatever a question does not refer to.

    Returns:
        A table with `SIDES_SCHEMA` and the chunks of `table`, with "" for a missing side. Plain text is not copied.

    >>> table = pa.table({"text": ["<|im_start|>user\\nHi<|im_end|><|im_start|>assistant\\nHello<|im_end|>"]})
    >>> to_sides(table, detect_layout(table.schema)).select(["prompt", "response"]).to_pylist()
    [{'prompt': 'Hi', 'response': 'Hello'}]
    """
    batches = table.to_batches()
    empty = cells.make_empty_texts(max(map(len, batches), default=0))  # shared by all missing sides
    tool_caches: dict[str, ToolCache] = {}

    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        sides = SideAssembler(batch, layout, mode, tool_caches).build_sides()
        for mask, rows in () if mode in LEGACY_RELEASES else iter_other_layout_rows(batch, layout):
            other_sides = to_sides(rows, detect_layout(rows.schema), mode)
            sides = {side: pc.replace_with_mask(sides[side], mask, as_array(other_sides[side])) for side in SIDES}
        columns = [empty.slice(0, len(batch)) if cells.is_all_empty(sides[side]) else sides[side] for side in SIDES]
        return pa.RecordBatch.from_arrays(columns, schema=SIDES_SCHEMA)

    converted = map_in_threads(convert_batch, batches) if table.nbytes > BATCH_BYTES else map(convert_batch, batches)
    return pa.Table.from_batches(list(converted), SIDES_SCHEMA)


def to_legacy_sides(parts: Iterable[Part], layouts: Iterable[Layout], release: LegacyRelease = "0.1") -> pa.Table:
    """Return the sides that an earlier `release` computed. Its labels, baselines and indexes identify rows by them."""
    tables = []
    for part, layout in zip(parts, layouts, strict=True):
        layout = detect_legacy_layout(part.table.schema, layout)
        if release == "0.1" and layout.name != "columns":  # it took names such as `modified_code` for timestamps
            fields = {
                side: tuple(path for path in paths if not matches_name(path, "unless"))
                for side, paths in layout.fields.items()
            }
            layout = replace(layout, fields=fields)
        tables.append(to_sides(_read_legacy_table(part) if release == "0.1" else part.table, layout, release))
    return pa.concat_tables(tables)


def get_compared_text(sides: pa.Table, on: str) -> pa.ChunkedArray:
    """Return the text to embed and skeletonize. For "row", the context is used only if the rest is empty."""
    if on != "row":
        return sides[on]
    chunks = []
    for batch in sides.to_batches():
        text = cells.join_columns((batch[side] for side in ("prompt", "response", "rejected")), "\n", len(batch))
        if not cells.is_all_empty(batch["context"]) and (has_text := cells.is_non_empty(text)).false_count:
            text = pc.if_else(has_text, text, batch["context"])
        chunks.append(text)
    return pa.chunked_array(chunks, cells.TEXT_TYPE)


def remove_annotations(contexts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the `context` side without the fields that only describe a row, such as `subject: anatomy`.

    >>> remove_annotations(pa.chunked_array([["Be brief.\\x1esubject: anatomy"]], cells.TEXT_TYPE)).to_pylist()
    ['Be brief.']
    """
    if all(map(cells.is_all_empty, contexts.chunks)):
        return contexts
    annotation = rf"(^|\x1e)({'|'.join(FIELDS['aside'])}): [^\x1e]*"
    return pc.utf8_ltrim(pc.replace_substring_regex(contexts, annotation, ""), TURN_SEPARATOR)


def iter_strings(record: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield (path, text) for every string in a row, with paths such as `messages[2].content`."""
    if isinstance(record, str):
        yield path, record
    elif isinstance(record, dict):
        for key, value in record.items():
            yield from iter_strings(value, f"{path}.{key}" if path else key)
    elif isinstance(record, list | tuple):
        for index, value in enumerate(record):
            yield from iter_strings(value, f"{path}[{index}]")


def _read_legacy_table(part: Part) -> pa.Table:
    if not any(shard.read_legacy_table for shard in part.shards):
        return part.table
    starts = accumulate((shard.row_count for shard in part.shards), initial=0)
    return concat_tables(
        [
            shard.read_legacy_table() if shard.read_legacy_table else part.table.slice(start, shard.row_count)
            for shard, start in zip(part.shards, starts, strict=False)
        ]
    )
