"""Find rows that are empty, have a blank response, or prefer a response to an equal one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.tables import build_findings
from hf_dedup.text.blank import is_blank
from hf_dedup.typing import BoolArray


def find_defects(sides: pa.Table, has_response: BoolArray) -> pa.Table:
    """Return `tables.FINDINGS` for `sides`. `has_response` marks the rows whose layout expects a response."""
    blank = {side: is_blank(sides[side]) for side in sides.column_names if side != "label"}
    is_empty = np.logical_and.reduce(list(blank.values()))
    is_unanswered = has_response & blank["response"] & ~is_empty
    is_tie = ~blank["rejected"]
    if is_tie.any():
        is_tie &= pc.equal(*(pc.utf8_trim_whitespace(sides[side]) for side in ("response", "rejected"))).to_numpy()
    return pa.concat_tables(
        [
            build_findings(np.flatnonzero(is_empty), "drop", "empty", "the row has no text"),
            build_findings(np.flatnonzero(is_unanswered), "review", "empty", "the response is blank"),
            build_findings(np.flatnonzero(is_tie), "review", "conflict", "chosen and rejected are the same"),
        ]
    )
