"""Decide whether a field with a metadata-like name really holds metadata. `names.toml` has the rules.

The decision uses the row's own values only, so `clean`, `map` batches, Ray partitions and an index all agree.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.values import to_values
from hf_dedup.rows import cells
from hf_dedup.rows.layouts import NAMES, Layout, has_kind, is_string, matches_name, may_hold_text, normalise_name
from hf_dedup.typing import BoolArray, RowIndices

CONTAINERS: dict[str, str] = NAMES["containers"]
PATTERNS = {f"${name}": pattern for name, pattern in NAMES["patterns"].items()}


@dataclass(frozen=True)
class MetadataRule:
    """A `[[metadata]]` entry of `names.toml`, which documents the attributes."""

    names: str
    value: Sequence[str] = ()
    content: str = ""
    unless: str = ""
    layouts: str = "all"

    def applies_to(self, layout: Layout) -> bool:
        conditions = {"all": True, "known": layout.name != "other", "with response": "response" in layout.fields}
        return conditions[self.layouts]

    def match_rows(self, texts: pa.Array, prompts: pa.Array | None) -> BoolArray:
        """Return which `texts` look like metadata, given the prompt of each one's row."""
        is_metadata = np.ones(len(texts), bool)
        for pattern in self.value:
            is_metadata &= cells.match_pattern(texts, PATTERNS.get(pattern, pattern))
        if self.content:
            is_metadata &= ~cells.match_pattern(texts, PATTERNS.get(self.content, self.content))
        if self.unless and prompts is not None and is_metadata.any():
            is_metadata &= ~cells.match_pattern(prompts, self.unless)
        return is_metadata


RULES = [MetadataRule(**rule) for rule in NAMES["metadata"]]


def is_container(path: str) -> bool:
    """Return whether the field's name suggests nested metadata, as `metadata` and `extra_info` do."""
    return any(re.fullmatch(CONTAINERS[kind], normalise_name(path)) for kind in ("metadata", "extra"))


def is_metadata_field(path: str, layout: Layout) -> bool:
    """Return whether a rule may accept the field's values as metadata."""
    return bool(_find_rules(path, layout))


def extract_content(path: str, column: pa.Array, prompts: pa.Array | None, layout: Layout) -> pa.Array:
    """Return the text of a `Layout.metadata` field in the rows where it is content, and "" in the others.

    Without `prompts`, only the values are tested.
    """
    rules = _find_rules(path, layout)
    if not rules:
        return _extract_nested_content(path, column, prompts, layout)
    # A rule without a `value` pattern only rejects prose, so numbers need not be formatted to be tested.
    accepts_all = any(not rule.value and not (rule.content and may_hold_text(column.type)) for rule in rules)
    if accepts_all or pa.types.is_timestamp(column.type):
        return cells.make_empty_texts(len(column))
    texts = cells.column_to_text(column)
    return cells.clear_texts(texts, _match_any_rule(rules, texts, prompts))


@lru_cache(maxsize=4096)
def _find_rules_by_name(name: str) -> list[MetadataRule]:
    if has_kind(name, "subject", "label", "ground_truth") or matches_name(name, "unless"):
        return []
    return [rule for rule in RULES if re.fullmatch(rule.names, name)]


def _find_rules(path: str, layout: Layout) -> list[MetadataRule]:
    return [rule for rule in _find_rules_by_name(normalise_name(path)) if rule.applies_to(layout)]


def _match_any_rule(rules: list[MetadataRule], texts: pa.Array, prompts: pa.Array | None) -> BoolArray:
    is_metadata = np.zeros(len(texts), bool)
    for rule in rules:
        if not is_metadata.all():
            is_metadata |= rule.match_rows(texts, prompts)
    return is_metadata


def _extract_nested_content(path: str, column: pa.Array, prompts: pa.Array | None, layout: Layout) -> pa.Array:
    """Return a `key: value` line for each value in a container that is content."""
    defaults_to_content = bool(re.fullmatch(CONTAINERS["extra"], normalise_name(path)))
    tables = []
    for key, rows, texts in _iter_nested_values(column, ""):
        if f"{path}.{key}" in layout.conditional:
            continue
        is_content = np.asarray(cells.is_non_empty(texts))
        if rules := _find_rules(key, layout) if key else []:
            row_prompts = prompts.take(rows) if prompts is not None and any(rule.unless for rule in rules) else None
            is_content = is_content & ~_match_any_rule(rules, texts, row_prompts)
        if not (defaults_to_content or _is_content_key(key)):
            is_content = is_content & cells.match_pattern(texts, CONTAINERS["prose"])
        if is_content.any():
            lines = cells.add_prefix(f"{key}: " if key else "", texts.filter(is_content))
            tables.append(pa.table({"row": rows[is_content], "line": lines}))
    if not tables:
        return cells.make_empty_texts(len(column))
    table = pa.concat_tables(tables).sort_by([("row", "ascending"), ("line", "ascending")])
    offsets = np.searchsorted(table["row"].to_numpy(), np.arange(len(column) + 1))
    return cells.join_items(table["line"].combine_chunks(), offsets, "\n")


def _is_content_key(key: str) -> bool:
    is_author = normalise_name(key) in ("user", "human")
    return not is_author and has_kind(key, "prompt", "response", "ground_truth", "choices", "passage", "subject")


def _iter_nested_values(column: pa.Array, key: str) -> Iterator[tuple[str, RowIndices, pa.Array]]:
    """Yield (dotted key, rows, texts) for the leaves of structs, JSON values and JSON strings."""
    if pa.types.is_struct(column.type):
        for name in column.type.names:
            yield from _iter_nested_values(pc.struct_field(column, [name]), f"{key}.{name}" if key else name)
        return
    is_json_string = is_string(column.type) and cells.match_pattern(cells.column_to_text(column), r"^\s*\{").any()
    if not (is_json_string or isinstance(column.type, pa.JsonType)):
        yield key, np.arange(len(column)), cells.column_to_text(column)
        return
    texts_by_key: dict[str, dict[int, str]] = defaultdict(dict)
    for row, value in enumerate(to_values(column)):
        for leaf_key, leaf in _flatten_value(value, key):
            texts_by_key[leaf_key][row] = cells.value_to_text(leaf)
    for leaf_key, texts in texts_by_key.items():
        yield leaf_key, np.fromiter(texts, np.int64), pa.array(texts.values(), cells.TEXT_TYPE)


def _flatten_value(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(decoded := cells.decode_json_string(value), dict):
        for name, item in decoded.items():
            yield from _flatten_value(item, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, value
