"""Fields that are content only in some rows, such as a `url` that the prompt refers to. `names.toml` has the rules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.rows.layouts import FIELDS, NAMES, Layout, has_kind, normalise_name

# Which sides to compute: those that deduplication compares, only what a question refers to, or an earlier release's.
type SidesMode = Literal["whole", "question", "0.1", "0.2"]


@dataclass(frozen=True)
class ConditionalRule:
    """A `[[conditional]]` entry of `names.toml`, which documents the attributes."""

    names: str
    side: str = "context"
    beside: str = ""
    asked: str = ""
    about: str = ""
    value: str = ""
    byline: bool = False  # the field is already on a side, and the rule removes it from the rows that do not match
    added: bool = False


RULES = [ConditionalRule(**rule) for rule in NAMES["conditional"]]


@dataclass(frozen=True)
class ReferringTexts:
    """The text columns of a batch that may refer to a field."""

    instructions: list[pa.Array]
    user_turns: list[pa.Array]
    other_turns: list[pa.Array]  # system prompts and assistant turns


def find_rules(path: str, layout: Layout) -> Iterator[ConditionalRule]:
    """Yield the rules that apply to a field of rows with this layout."""
    for rule in RULES:
        if not re.fullmatch(rule.names, normalise_name(path)):
            continue
        assigned = layout.paths
        is_plain_text = layout.name == "text" and has_kind(layout.fields["prompt"][0], "text")
        applies = (is_plain_text and path in assigned) if rule.byline else path not in assigned
        if applies and (not rule.beside or any(re.fullmatch(rule.beside, normalise_name(other)) for other in assigned)):
            yield rule


def find_conditional_fields(types: dict[str, pa.DataType], layout: Layout) -> Iterator[str]:
    """Yield the paths for `Layout.conditional`, given the type of each column."""
    assigned = layout.paths
    for name, data_type in types.items():
        keys = data_type.names if pa.types.is_struct(data_type) else ()
        if normalise_name(name) in ("meta", "metadata") and name not in assigned:
            keys = ("context", "passage", *FIELDS["in_metadata"]) if isinstance(data_type, pa.JsonType) else keys
            yield from {f"{name}.{key}" for key in keys if has_kind(key, "passage", "in_metadata")} - assigned
        else:
            paths = [f"{name}.{key}" for key in keys] if normalise_name(name) == "translation" else [name]
            yield from (path for path in paths if any(find_rules(path, layout)))


def select_content(
    path: str, texts: pa.Array, layout: Layout, referring: ReferringTexts, mode: SidesMode
) -> Iterator[tuple[str, pa.Array]]:
    """Yield each side that a conditional field feeds, and its `texts` with null in the rows where it is not content."""
    if has_kind(path, "passage"):
        yield "context", texts
    elif has_kind(path, "in_metadata") and mode in ("whole", "0.2"):
        yield "label" if has_kind(path, "label") else "context", texts
    for rule in find_rules(path, layout):
        if (mode == "0.1" and rule.added) or (mode == "question" and not rule.about):
            continue
        if not (rule.asked or rule.about or rule.value):
            yield rule.side, texts
            continue
        conditions = _iter_conditions(rule, texts, referring, mode)
        if matches := [pc.match_substring_regex(column, pattern) for column, pattern in conditions if pattern]:
            side = "label" if path in layout.fields.get("label", ()) else rule.side
            yield side, pc.if_else(reduce(pc.or_, matches), texts, None)


def _iter_conditions(
    rule: ConditionalRule, texts: pa.Array, referring: ReferringTexts, mode: SidesMode
) -> Iterator[tuple[pa.Array, str]]:
    """Yield (column, pattern) pairs. The field is content in the rows where any pair matches."""
    if not rule.asked or referring.instructions or (referring.user_turns and mode != "0.1"):
        yield texts, rule.value
    if mode == "question":  # a false match would hide a leak, so only the strict pattern is used
        yield from ((column, rule.about) for column in referring.instructions + referring.user_turns)
        return
    yield from ((column, rule.asked or rule.about) for column in referring.instructions)
    if mode != "0.1":
        yield from ((column, rule.about if rule.value else rule.asked or rule.about) for column in referring.user_turns)
        yield from ((column, rule.about) for column in referring.other_turns if not rule.value)
