"""Apply the user's named regular expressions and length limits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.tables import FINDINGS, build_findings
from hf_dedup.text.batch import CONTENT_SIDES, has_text
from hf_dedup.text.masks import validate_pattern

TEXT_SIDES = (*CONTENT_SIDES, "context")


def find_rule_violations(sides: pa.Table, settings: Settings) -> pa.Table:
    """Return findings for the rows that match a rule or violate a length limit.

    A rule named SIDE:NAME, or a limit given by side, reads that side. Any other reads all text, regardless of `on`.
    """
    texts = {side: sides[side] for side in TEXT_SIDES if has_text(sides[side])}
    rule_findings = _match_rules(texts, settings.rules)
    return pa.concat_tables([FINDINGS.empty_table(), *rule_findings, *_check_lengths(texts, len(sides), settings)])


def _match_rules(texts: dict[str, pa.ChunkedArray], rules: dict[str, str]) -> list[pa.Table]:
    """Match with Arrow's RE2, which does not backtrack: time is linear in the text for any pattern."""
    if not rules:
        return []
    for name, pattern in rules.items():
        validate_pattern(pattern, f"the rule {name!r}")
    lines = {side: pc.replace_substring(text, TURN_SEPARATOR, "\n") for side, text in texts.items()}

    def match_rule(job: tuple[str, str]) -> pa.Table:
        name, side = job
        rows = np.flatnonzero(pc.match_substring_regex(lines[side], rules[name]).to_numpy())
        return build_findings(rows, "drop", "rule", f"the {side} matches the rule {name}", filter=f"rules.{name}")

    jobs = [(name, side) for name in rules for side in _get_rule_sides(name) if side in lines]
    return list(map_in_threads(match_rule, jobs))


def _get_rule_sides(name: str) -> tuple[str, ...]:
    side, separator, _ = name.partition(":")
    return (side,) if separator and side in TEXT_SIDES else TEXT_SIDES


def _check_lengths(texts: dict[str, pa.ChunkedArray], row_count: int, settings: Settings) -> Iterator[pa.Table]:
    """Yield the findings of each length limit. A blank side or row is reported as `empty`, not as too short."""
    min_lengths, max_lengths = _get_limits(settings.min_length), _get_limits(settings.max_length)
    for scope in min_lengths | max_lengths:
        min_length, max_length = min_lengths.get(scope, 0), max_lengths.get(scope, np.inf)
        if scope not in ("row", *TEXT_SIDES):
            raise DedupError(f"a length limit names {scope!r}; expected one of row, {', '.join(TEXT_SIDES)}")
        if min_length > max_length:
            raise DedupError(f"min_length={min_length} exceeds max_length={max_length} for the {scope}")
        columns = (text for side, text in texts.items() if scope in ("row", side))
        lengths = sum((pc.utf8_length(text).to_numpy() for text in columns), np.zeros(row_count, np.int64))
        for option, is_outside, bound in (
            ("min_length", (lengths > 0) & (lengths < min_length), f"fewer than {min_length}"),
            ("max_length", lengths > max_length, f"more than {max_length}"),
        ):
            detail = f"the {scope} has {bound} characters"
            yield build_findings(np.flatnonzero(is_outside), "drop", "rule", detail, filter=option)


def _get_limits(option: int | Mapping[Any, int] | None) -> dict[str, int]:
    """Return the limits of `min_length` or `max_length` by side, where "row" stands for all text."""
    return dict(option) if isinstance(option, Mapping) else {"row": option} if option else {}
