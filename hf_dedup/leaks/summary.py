"""Summarise a reference or an evaluation split for its entry in `Run.references` and in report.json."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.typing import BoolArray


def summarise_reference(
    name: str, origin: str, leaks: pa.Table, checked: BoolArray, overlaps: BoolArray
) -> dict[str, Any]:
    """Count and list the items of one reference by their outcome.

    Args:
        name: The reference's name.
        origin: Where it was loaded from.
        leaks: A `tables.LEAKS` table, which may hold the leaks of other references too.
        checked: Whether each item could be checked.
        overlaps: Whether each item overlaps a row by Tulu 3's measure.
    """
    hits = leaks.filter(pc.equal(leaks["leak_source"], name))
    drops = hits.filter(pc.equal(hits["verdict"], "drop"))
    too_short = np.flatnonzero(~checked).tolist()
    leaked_ids, dropped_count = sorted(set(drops["leak_row"].to_pylist())), pc.count_distinct(drops["row"]).as_py()
    return {
        "name": name,
        "origin": origin,
        "items": len(checked),
        "items_checked": len(checked) - len(too_short),
        "items_too_short": len(too_short),
        "too_short_ids": too_short,
        "items_leaked": len(leaked_ids),
        "leaked_ids": leaked_ids,
        "rows_dropped": dropped_count,
        "rows_review": pc.count_distinct(hits["row"]).as_py() - dropped_count,
        "tulu3_items": int(overlaps.sum()),
    }
