"""Selection of the kept rows from verified duplicate pairs."""

from hf_dedup.kernels import kernel
from hf_dedup.typing import BoolArray, IntArray, RowIndices


@kernel
def assign_kept_rows(
    rows: RowIndices, matches: RowIndices, is_same_text: BoolArray, kept_rows: RowIndices, deciding_pairs: IntArray
) -> None:
    """Set kept_rows[row] to the kept row that `row` duplicates, and deciding_pairs[row] to the index of that pair.

    The pairs must be sorted by the rank of their row, then by descending score. A row is dropped only if its match is
    kept, or if its match has the same text, so drops are not transitive.
    """
    for pair in range(len(rows)):
        row, match = rows[pair], matches[pair]
        if kept_rows[row] == row:
            if kept_rows[match] == match:
                kept_rows[row], deciding_pairs[row] = match, pair
            elif is_same_text[pair]:
                kept_rows[row], deciding_pairs[row] = kept_rows[match], deciding_pairs[match]
