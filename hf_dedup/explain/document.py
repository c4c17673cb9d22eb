"""The formatted content of an explanation, which the terminal and HTML renderers share."""

from collections.abc import Sequence
from typing import NamedTuple

from hf_dedup.explain.comparison import Comparison


class TextTable(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


class Document(NamedTuple):
    row_name: str
    verdict: str
    reason: str | None
    sentences: list[str]
    comparison: Comparison
    properties: dict[str, str]
    tables: list[TextTable]
