"""Replace matches of user-supplied regular expressions by placeholder tokens."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError

FIRST_PLACEHOLDER = 0xF0000  # private use: each such character is a token of its own


def apply_masks(texts: Any, masks: Sequence[str]) -> Any:
    """Replace every match of a mask in an Arrow array by that mask's token. RE2 runs in linear time."""
    for index, pattern in enumerate(masks):
        validate_pattern(pattern, f"the mask {pattern!r}")
        texts = pc.replace_substring_regex(texts, pattern, chr(FIRST_PLACEHOLDER + index))
    return texts


def validate_pattern(pattern: str, description: str) -> None:
    """Raise if `pattern` is invalid or matches empty text. `description` names it in the message."""
    try:
        matches_empty = pc.match_substring_regex(pa.array([""]), pattern)[0].as_py()
    except pa.ArrowInvalid as error:
        raise DedupError(
            f"{description} is not valid in RE2 ({error}), which has no look-around or back-references"
        ) from None
    if matches_empty:
        raise DedupError(f"{description} matches empty text; make it match at least one character")
