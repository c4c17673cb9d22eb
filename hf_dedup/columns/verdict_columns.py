"""Read the verdicts of earlier steps from a batch, and merge new ones into them. No step lifts an earlier drop."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.run import get_output_column_name, get_unused_column_name
from hf_dedup.tables import DROP, KEEP, VERDICTS, encode_names
from hf_dedup.typing import BoolArray

# Columns that only this package writes. They distinguish its `verdict` from a user's column of that name.
MARKER_COLUMNS = ("contamination_score", "match_source", "leak_source", "leak_score")
# Columns that describe one finding, and so come from the same step as the verdict.
FINDING_COLUMNS = (
    "verdict", "reason", "contamination_score", "ngram_similarity", "skeleton_similarity", "semantic_similarity",
    "match_source", "match_row",
)  # fmt: skip


def is_clean(rows: Mapping[str, Any]) -> Any:
    """Return whether no step has dropped a row. For `Dataset.filter`, batched or not.

    Args:
        rows: One row or a batch, with the columns of `add_verdict`, `add_contamination` or `Result.scored`.

    Returns:
        A bool, or a list of them for a batch.

    >>> is_clean({"verdict": ["keep", "review", "drop"]})
    [True, True, False]
    """
    column_names = set(rows.column_names if isinstance(rows, pa.Table) else rows)
    names = list_verdict_columns(column_names) or [get_output_column_name("verdict", column_names)]
    if names[0] not in column_names:
        raise DedupError("is_clean needs a `verdict` column; `map` with add_verdict or add_contamination first")
    columns = [rows[name].to_pylist() if isinstance(rows, pa.Table) else rows[name] for name in names]
    first = columns[0]
    if isinstance(first, Iterable) and not isinstance(first, str) and getattr(first, "ndim", 1) > 0:
        return [_has_no_drop(verdicts) for verdicts in zip(*columns, strict=True)]
    return _has_no_drop(columns)


def list_verdict_columns(column_names: Collection[str]) -> list[str]:
    """Return the verdict columns that this package added, oldest first. `clean` adds a new one on every run."""
    step_count = max(len(_list_prefixed_names(name, column_names)) for name in MARKER_COLUMNS)
    return _list_prefixed_names("verdict", column_names)[-step_count:] if step_count else []


def get_earlier_drops(table: pa.Table) -> BoolArray:
    """Return whether an earlier step dropped each row of `table`."""
    is_dropped = np.zeros(len(table), bool)
    for name in list_verdict_columns(table.column_names):
        is_dropped |= encode_names(table[name], VERDICTS) == DROP
    return is_dropped


def merge_verdicts(table: pa.Table, scores: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return `scores` by output name. If `table` has earlier verdicts, each row keeps the stricter of the two."""
    existing = set(table.column_names)
    if not (verdict_columns := list_verdict_columns(existing)):
        return {get_unused_column_name(name, existing): column for name, column in scores.items()}
    earlier_codes = encode_names(table[verdict_columns[-1]], VERDICTS)
    new_codes = encode_names(scores["verdict"], VERDICTS)
    has_new_reason = pc.is_valid(scores["reason"]).to_numpy(zero_copy_only=False)
    is_earlier = (earlier_codes >= new_codes) & ~((earlier_codes == KEEP) & has_new_reason)
    merged = {}
    for name, new in scores.items():
        output_name = get_output_column_name(name, existing)
        if output_name not in existing or not _has_same_kind(table[output_name].type, new.type):
            merged[get_unused_column_name(name, existing)] = new
            continue
        earlier = table[output_name].combine_chunks().cast(new.type)
        if name.startswith("leak_"):
            merged[output_name] = pc.coalesce(pc.if_else(is_earlier, earlier, new), new, earlier)
        else:
            merged[output_name] = pc.if_else(is_earlier, earlier, new) if name in FINDING_COLUMNS else new
    return merged


def _has_same_kind(earlier: pa.DataType, new: pa.DataType) -> bool:
    """Return whether the types differ only as they do after a round trip through Python or pandas."""
    return bool(pa.types.is_null(earlier) or pa.types.is_primitive(earlier) == pa.types.is_primitive(new))


def _list_prefixed_names(name: str, column_names: Collection[str]) -> list[str]:
    return [name, *_list_prefixed_names(f"dedup_{name}", column_names)] if name in column_names else []


def _has_no_drop(verdicts: Iterable[Any]) -> bool:
    return all(str(verdict) != "drop" for verdict in verdicts)  # a null may be None, NaN or pandas' NA
