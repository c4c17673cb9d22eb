"""Detect texts without a visible character."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.text.arrays import get_byte_lengths, get_first_bytes, split_by_size, take_values
from hf_dedup.text.batch import has_text
from hf_dedup.typing import BoolArray

BATCH_BYTES = 8 << 20
VISIBLE_PATTERNS = "[!-~一-龥]", r"[^\s\pZ\pC]"  # the second is complete, but takes 2 ms to compile
# Leading UTF-8 bytes of printable ASCII and of Han characters.
IS_VISIBLE_LEAD_BYTE = np.isin(np.arange(256), [*range(0x21, 0x7F), *range(0xE4, 0xEA)])


def is_blank(texts: pa.ChunkedArray) -> BoolArray:
    """Return a mask of the `texts` that contain only whitespace and control characters."""
    if not has_text(texts):
        return np.ones(len(texts), bool)
    blank = ~IS_VISIBLE_LEAD_BYTE[get_first_bytes(texts)]
    for pattern in VISIBLE_PATTERNS:
        undecided_rows = np.flatnonzero(blank)
        # Batched, because in some corpora every row starts with a space and `take_values` copies.
        for span in split_by_size(get_byte_lengths(texts)[undecided_rows], BATCH_BYTES):
            rows = undecided_rows[span]
            blank[rows] = ~pc.match_substring_regex(take_values(texts, rows), pattern).to_numpy(False)
    return blank
