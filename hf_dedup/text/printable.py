"""Make users' text safe to print in a terminal."""

import re

# Control characters could move the cursor or retitle the window, and direction marks could reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def make_excerpt(text: str, length: int = 100) -> str:
    """Return at most `length` characters from the start of `text`, on one line."""
    line = " ".join(text[: 4 * length].replace("\x1e", " | ").split())
    return escape_control_characters(line if len(line) <= length else line[: length - 1] + "…")
