"""The `Layout` type, and the predicates that classify a field by its name and Arrow type."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.io.values import is_list_type

NAMES = tomllib.loads(Path(__file__).with_name("names.toml").read_text(encoding="utf-8"))
FIELDS: dict[str, list[str]] = NAMES["fields"]
NAME_PATTERNS = {key: re.compile(pattern) for key, pattern in NAMES["not_content"].items()}
OPTION_NAME = re.compile(r"(?:(?:option|choice|选项)_?)?([a-j])")


@dataclass(frozen=True)
class Layout:
    """The dotted paths of the fields that make up each side. A chat is listed under every side that it feeds."""

    name: str
    fields: dict[str, tuple[str, ...]]
    conditional: tuple[str, ...] = ()  # fields that are content in the rows that refer to them
    metadata: tuple[str, ...] = ()  # fields that are ignored in the rows where the value looks like metadata

    @property
    def paths(self) -> set[str]:
        return {path for paths in self.fields.values() for path in paths}

    @property
    def expects_response(self) -> bool:
        """Whether a blank response is a defect. It is not in plain text, or in a set of RL prompts."""
        return "response" in self.fields and self.name != "rl"

    def as_dict(self) -> dict[str, Any]:
        """Return the layout as JSON values."""
        stored = {"name": self.name, "fields": {side: list(paths) for side, paths in self.fields.items()}}
        optional = {"conditional": self.conditional, "metadata": self.metadata}
        return stored | {key: list(paths) for key, paths in optional.items() if paths}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Layout":
        """Restore a layout from the `as_dict` of this or an earlier release."""
        fields = {side: tuple(paths) for side, paths in stored["fields"].items()}
        return cls(stored["name"], fields, tuple(stored.get("conditional", ())), tuple(stored.get("metadata", ())))


@lru_cache(maxsize=4096)
def normalise_name(path: str) -> str:
    """Return the last component of `path` in snake_case."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path.rpartition(".")[2])
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def has_kind(path: str, *kinds: str) -> bool:
    """Return whether `names.toml` lists the field's name under one of `kinds`."""
    return any(normalise_name(path) in FIELDS[kind] for kind in kinds)


def matches_name(path: str, pattern_name: str) -> bool:
    """Return whether the field's name matches a pattern of the `not_content` table in `names.toml`."""
    return bool(NAME_PATTERNS[pattern_name].fullmatch(normalise_name(path)))


@lru_cache(maxsize=4096)  # called for each key of each irregular message
def may_be_id(name: str) -> bool:
    """Return whether the name suggests a record id or a timestamp, at any depth."""
    is_candidate = matches_name(name, "anywhere") and not matches_name(name, "unless")
    return is_candidate and not has_kind(name, "label", "media", "subject")


@lru_cache(maxsize=4096)
def is_id(name: str) -> bool:
    """Return whether the name alone marks a record id or a timestamp: `updated_at` does, `updated_sql` does not."""
    return may_be_id(name) and (matches_name(name, "unambiguous") or not matches_name(name, "ambiguous"))


def find_option_fields(paths: Iterable[str]) -> list[str]:
    """Return the fields A, B, C... of a multiple-choice row, in order."""
    by_letter = {match[1]: path for path in paths if (match := OPTION_NAME.fullmatch(normalise_name(path)))}
    return [by_letter[letter] for letter in sorted(by_letter)] if {"a", "b"} <= by_letter.keys() else []


def is_string(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def get_item_type(data_type: pa.DataType) -> pa.DataType:
    """Return the innermost value type of nested lists and dictionaries."""
    is_wrapper = is_list_type(data_type) or pa.types.is_dictionary(data_type)
    return get_item_type(data_type.value_type) if is_wrapper else data_type


def get_struct_keys(data_type: pa.DataType) -> set[str]:
    """Return the normalized keys of a struct or a list of structs."""
    item_type = get_item_type(data_type)
    return {normalise_name(field.name) for field in item_type} if pa.types.is_struct(item_type) else set()


def is_message_type(data_type: pa.DataType) -> bool:
    return all(get_struct_keys(data_type) & set(NAMES["messages"][key]) for key in ("role", "content"))


def is_media_field(path: str, data_type: pa.DataType) -> bool:
    is_binary = get_item_type(data_type) in (pa.binary(), pa.large_binary())
    return has_kind(path, "media") or "bytes" in get_struct_keys(data_type) or is_binary


def may_hold_turns(path: str, data_type: pa.DataType) -> bool:
    """Return whether the field's values may be chats or single messages."""
    is_json = isinstance(get_item_type(data_type), pa.JsonType)
    return has_kind(path, "chat", "history") or is_message_type(data_type) or is_json


def may_hold_text(data_type: pa.DataType) -> bool:
    """Return whether the type can hold text. The null type counts, because another batch of that column may."""
    item_type = get_item_type(data_type)
    if pa.types.is_struct(item_type):
        return any(may_hold_text(field.type) for field in item_type)
    return is_string(item_type) or pa.types.is_null(item_type) or isinstance(item_type, pa.JsonType | pa.MapType)
