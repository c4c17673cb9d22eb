"""Find the rows of other layouts in a table that merges several, as `concatenate_datasets` does."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from hf_dedup.rows.layouts import Layout, has_kind, may_hold_text
from hf_dedup.typing import BoolArray


def iter_other_layout_rows(batch: pa.RecordBatch, layout: Layout) -> Iterator[tuple[pa.Array, pa.Table]]:
    """Yield (mask, rows) for the rows that lack the prompt or response of `layout`, but have another chat or response.

    The rows of one mask have the same null turn fields, and `rows` omits those, so that their own layout is detected.
    """
    context, prompt, response, rejected = (
        {path for path in layout.fields.get(side, ()) if path in batch.schema.names}
        for side in ("context", "prompt", "response", "rejected")
    )
    unused = {name for name in context - response if has_kind(name, "chat", "response")}
    unused = {name for name in unused if may_hold_text(batch.schema.field(name).type)}
    if not unused or layout.name == "columns":
        return
    is_valid = {name: np.asarray(batch[name].is_valid()) for name in sorted(prompt | response | rejected | unused)}

    def has_any(names: set[str]) -> BoolArray:
        return np.asarray(np.logical_or.reduce([is_valid[name] for name in names]) if names else True)

    is_other = has_any(unused) & ~(has_any(response) & has_any(prompt - response))
    patterns = np.stack(list(is_valid.values()), axis=1)
    used_names = {path.partition(".")[0] for path in (*layout.paths, *layout.conditional, *layout.metadata)}
    for pattern in np.unique(patterns[is_other], axis=0):
        null_names = {name for name, has_value in zip(is_valid, pattern, strict=True) if not has_value}
        names = [name for name in batch.schema.names if name in (used_names | layout.paths) - null_names]
        mask = pa.array((patterns == pattern).all(axis=1))
        yield mask, pa.table(batch.select(names).filter(mask))
