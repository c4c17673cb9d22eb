"""Convert a column of chats to sides: system turns to context, user and tool turns to prompt, the rest to response.

Messages that are only a role and a text are converted in Arrow. All others go through the parser in `chat.py`.
"""

import pickle
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.json_rows import extract_fields
from hf_dedup.io.values import is_list_type, to_values
from hf_dedup.rows import cells, markup
from hf_dedup.rows.chat import (
    MESSAGE_KEYS,
    PART_TYPES,
    WIRE_KEYS,
    Message,
    iter_raw_messages,
    parse_functions,
    parse_message,
)
from hf_dedup.rows.layouts import is_id, is_string
from hf_dedup.rows.legacy_format import format_legacy_functions, format_legacy_turns
from hf_dedup.rows.speakers import (
    ASSISTANT,
    CALL,
    NAMED,
    SIDE_BY_SPEAKER,
    SPEAKER_BY_NAME,
    USER,
    Turn,
    TurnColumns,
    build_turn_notes,
)
from hf_dedup.rows.transcripts import TranscriptMode, may_be_transcripts
from hf_dedup.text.arrays import contains_ascii, get_byte_lengths
from hf_dedup.typing import BoolArray, IntArray

# One text column for each of "context", "prompt", "response", "media" and "notes", and for "history" if requested.
type ChatSides = dict[str, pa.Array]
type ToolCache = dict[Hashable, str]  # the formatted schemas of one column, by `_list_value_keys`

TURN_SEPARATOR = "\x1e"  # the ASCII record separator
MAX_CACHED_TOOLS = 1 << 14
TEXT_SIDES = ("context", "prompt", "response")
IGNORED_KEYS = {*MESSAGE_KEYS["not_content"], *MESSAGE_KEYS["weight"], *WIRE_KEYS}
PLAIN_PART_TYPES = [name for name in PART_TYPES["text"] if name not in MESSAGE_KEYS["reasoning"]]
WEIGHT_SPELLINGS = {"true": "1", "1.0": "1", "false": "0", "0.0": "0"}


@dataclass(frozen=True)
class ChatSplitter:
    """Splits the values of one field. `chat.parse_chat` documents `default_role` and `transcripts`."""

    default_role: str = ""
    transcripts: TranscriptMode = "any"
    is_legacy: bool = False  # reproduce releases 0.1 and 0.2
    with_history: bool = False  # add "history": the assistant turns that precede the last user turn

    def split_chats(self, column: pa.Array) -> ChatSides:
        """Return the sides of a column whose values may be chats."""
        result = self.split_in_arrow(column)
        return self.split_in_python(column) if result is None else self._reparse_rows(*result, column)

    def split_texts(self, texts: pa.Array) -> ChatSides:
        """Return the sides of a text column. Only transcripts and texts with markup are parsed."""
        names = [*TEXT_SIDES, "media", "notes", *["history"] * self.with_history]
        sides = dict.fromkeys(names, cells.make_empty_texts(len(texts)))
        sides["prompt" if self.default_role == "user" else "response"] = texts
        if self.is_legacy:
            return sides
        needs_parsing = _has_markup(texts)
        if self.transcripts != "none":
            needs_parsing |= may_be_transcripts(texts)
        return self._reparse_rows(sides, needs_parsing, texts)

    def split_in_python(self, column: pa.Array) -> ChatSides:
        transcripts: TranscriptMode = "none" if self.is_legacy else self.transcripts
        chats = [
            [turn for raw in iter_raw_messages(value, self.default_role, transcripts) for turn in self._to_turns(raw)]
            for value in to_values(column)
        ]
        turns = TurnColumns.from_turns([turn for chat in chats for turn in chat])
        return self._join_turns(turns, np.cumsum([0, *map(len, chats)]))

    def split_in_arrow(self, column: pa.Array) -> tuple[ChatSides, BoolArray] | None:
        """Return the sides of lists of messages, or None for another type.

        The mask marks the rows with an unknown role. Their sides are invalid, and need `split_in_python`.
        """
        messages = column.flatten() if is_list_type(column.type) else pa.nulls(0)
        keys = {name.lower(): values for name, values in extract_fields(messages).items()}
        role, content = (_pop_first(keys, MESSAGE_KEYS[kind]) for kind in ("role", "content"))
        if role is None or content is None or not is_string(role.type) or not (extracted := _extract_texts(content)):
            return None
        texts, needs_parsing = extracted
        roles = cells.column_to_text(role).dictionary_encode()
        speaker_by_role = [SPEAKER_BY_NAME.get(name.lower(), NAMED) for name in roles.dictionary.to_pylist()]
        speakers = np.array(speaker_by_role, np.int8)[roles.indices.to_numpy()]
        ignored_keys = MESSAGE_KEYS["not_content"] if self.is_legacy else IGNORED_KEYS
        for key, values in keys.items():
            if key not in ignored_keys and not is_id(key):
                needs_parsing |= np.asarray(values.is_valid())
        empty, offsets = cells.make_empty_texts(len(texts)), cells.get_item_offsets(column)
        names = cells.column_to_text(keys["name"]) if "name" in keys else empty
        weights = empty if self.is_legacy else _format_weight_columns(keys, speakers >= ASSISTANT)
        turns = TurnColumns(speakers, texts, empty, names, weights)
        has_unknown_role = _any_per_row(speakers == NAMED, offsets)

        needs_parsing |= (speakers == CALL) | _has_markup(texts)
        if (needs_parsing := needs_parsing & (speakers != NAMED)).any():
            parsed = [self._to_turns(raw) for raw in to_values(messages.filter(needs_parsing))]
            turn_counts = np.ones(len(texts), np.int64)  # a message with tool results becomes several turns
            turn_counts[needs_parsing] = list(map(len, parsed))
            indices = np.repeat(np.arange(len(texts)), turn_counts)
            is_parsed = needs_parsing[indices]
            indices[is_parsed] = len(texts) + np.arange(is_parsed.sum())
            parsed_turns = TurnColumns.from_turns([turn for message in parsed for turn in message])
            turns = turns.append_turns(parsed_turns).take_turns(indices)
            offsets = np.append(0, np.cumsum(turn_counts))[offsets]
        return self._join_turns(turns, offsets), has_unknown_role

    def _to_turns(self, raw: dict[str, Any]) -> list[Turn]:
        return format_legacy_turns(raw) if self.is_legacy else list(map(format_message, parse_message(raw)))

    def _reparse_rows(self, sides: ChatSides, mask: BoolArray, column: pa.Array) -> ChatSides:
        if not mask.any():
            return sides
        parsed = self.split_in_python(column.filter(mask))
        return {side: pc.replace_with_mask(texts, pa.array(mask), parsed[side]) for side, texts in sides.items()}

    def _join_turns(self, turns: TurnColumns, offsets: IntArray) -> ChatSides:
        """Join the turns of each chat by side. Chat i has the turns from offsets[i] to offsets[i + 1]."""
        side_indices = np.array([TEXT_SIDES.index(side) for side in SIDE_BY_SPEAKER], np.int8)[turns.speakers]
        sides = {
            side: cells.join_items(turns.texts, offsets, TURN_SEPARATOR, side_indices == index)
            for index, side in enumerate(TEXT_SIDES)
        }
        sides["media"] = cells.join_items(turns.media, offsets, " ")
        if self.with_history:
            user_turn_counts = np.append(0, np.cumsum(turns.speakers == USER))
            precedes_user = user_turn_counts[1:] < np.repeat(user_turn_counts[offsets[1:]], np.diff(offsets))
            is_history = precedes_user & (turns.speakers >= ASSISTANT)
            sides["history"] = cells.join_items(turns.texts, offsets, TURN_SEPARATOR, is_history)
        non_empty = np.flatnonzero(get_byte_lengths(turns.texts) + get_byte_lengths(turns.media))
        if len(non_empty) < len(turns.speakers):
            turns, offsets = turns.take_turns(non_empty), np.searchsorted(non_empty, offsets)
        return sides | {"notes": build_turn_notes(turns, offsets, self.default_role == "assistant")}


def format_message(message: Message) -> Turn:
    """Format a message for comparison, in one form for all APIs and templates."""
    speaker = SPEAKER_BY_NAME.get(message.role, NAMED)
    text, reasoning, media = message.content, message.reasoning, message.media
    if "<" in text:
        text, paths = markup.extract_inline_media(markup.strip_special_tokens(text))
        media = [*media, *paths]
        if speaker == ASSISTANT:
            tagged_reasoning, text = markup.split_think_block(text)
            if tagged_reasoning != reasoning.strip():  # some datasets store the reasoning both ways
                reasoning = f"{reasoning}\n{tagged_reasoning}"
    lines = [text, *map(cells.to_canonical_json, message.data), *map(_format_function, message.tool_calls)]
    name = weight = ""
    if extra := message.extra:
        content = {key: item for key, item in extra.items() if not (key in IGNORED_KEYS or is_id(key))}
        lines.append(cells.value_to_text(content))
        name = cells.value_to_text(extra.get("name"))
        weights = (cells.value_to_text(extra[key]) for key in MESSAGE_KEYS["weight"] if key in extra)
        weight = " ".join(filter(None, (normalise_weight(text, speaker == ASSISTANT) for text in weights)))
    text = markup.add_think_block(reasoning, "\n".join(filter(None, lines)))
    if speaker == NAMED:
        text = text and f"{message.role}: {text}"
    elif speaker == ASSISTANT and message.tool_calls:
        speaker = CALL
    return Turn(speaker, text, cells.hash_media(media), name, weight)


def normalise_weight(text: str, is_assistant: bool) -> str:
    """Return a loss mask or weight in one spelling, or "" for the default: 1 for the assistant, 0 for other roles."""
    weight = WEIGHT_SPELLINGS.get(text.lower(), text)
    return "" if weight == ("1" if is_assistant else "0") else weight


def format_tools(column: pa.Array, cache: ToolCache, is_legacy: bool) -> pa.Array:
    """Format each row's tool schemas, one per line. Rows share a few tools, so `cache` keeps them between batches."""
    if is_list_type(column.type):
        return cells.join_items(format_tools(column.flatten(), cache, is_legacy), cells.get_item_offsets(column), "\n")

    keys = _list_value_keys(column)
    texts = {key: cache.get(key) for key in keys}
    missing = {key: index for index, key in enumerate(keys) if texts[key] is None}
    for key, tool in zip(missing, to_values(column.take(np.fromiter(missing.values(), np.int64))), strict=True):
        text = format_legacy_functions(tool) if is_legacy else "\n".join(map(_format_function, parse_functions(tool)))
        texts[key] = text
        if len(cache) < MAX_CACHED_TOOLS:
            cache[key] = text
    return pa.array([texts[key] for key in keys], cells.TEXT_TYPE)


def _list_value_keys(column: pa.Array) -> list[Hashable]:
    """Return keys that are equal only for equal values of one column, without decoding JSON."""
    if pa.types.is_struct(column.type):
        return list(zip(column.is_valid().to_pylist(), *map(_list_value_keys, column.flatten()), strict=True))
    if isinstance(column.type, pa.JsonType):
        return list(column.storage.to_pylist())
    return list(column.to_pylist() if is_string(column.type) else map(pickle.dumps, to_values(column)))


def _format_function(function: Any) -> str:
    is_object = isinstance(function, dict)
    return cells.to_canonical_json(function | {"id": None}) if is_object else cells.value_to_text(function)


def _format_weight_columns(keys: dict[str, pa.Array], is_assistant: BoolArray) -> pa.Array:
    """Compute `Turn.weight` for a whole column of messages."""
    columns = []
    for key in filter(keys.__contains__, MESSAGE_KEYS["weight"]):
        encoded = cells.column_to_text(keys[key]).dictionary_encode()
        weights = [normalise_weight(text, flag) for text in encoded.dictionary.to_pylist() for flag in (False, True)]
        columns.append(pa.array(weights, cells.TEXT_TYPE).take(2 * encoded.indices.to_numpy() + is_assistant))
    return cells.join_columns(columns, " ", len(is_assistant))


def _has_markup(texts: pa.Array) -> BoolArray:
    """Return which texts may have markup."""
    mask = contains_ascii(texts, "<")
    if mask.any():
        mask[mask] = cells.match_pattern(texts.filter(mask), markup.MARKUP_PATTERN)
    return mask


def _pop_first(columns: dict[str, pa.Array], names: list[str]) -> pa.Array | None:
    return next((columns.pop(name) for name in names if name in columns), None)


def _extract_texts(content: pa.Array) -> tuple[pa.Array, BoolArray] | None:
    """Return each message's string or joined text parts, and a mask of the messages that hold anything else."""
    if is_string(content.type):
        return cells.column_to_text(content), np.zeros(len(content), bool)
    parts = extract_fields(content.flatten()) if is_list_type(content.type) else {}
    part_types, texts = parts.pop("type", None), _pop_first(parts, ["text", "value"])
    if part_types is None or texts is None or not (is_string(part_types.type) and is_string(texts.type)):
        return None
    is_text = np.asarray(pc.is_in(cells.column_to_text(part_types), pa.array(PLAIN_PART_TYPES, cells.TEXT_TYPE)))
    is_other = np.logical_or.reduce([~is_text, *(np.asarray(values.is_valid()) for values in parts.values())])
    offsets = cells.get_item_offsets(content)
    is_empty_list = (np.diff(offsets) == 0) & np.asarray(content.is_valid())  # a tool may return []
    return cells.join_items(cells.column_to_text(texts), offsets, "\n"), _any_per_row(is_other, offsets) | is_empty_list


def _any_per_row(item_mask: BoolArray, offsets: IntArray) -> BoolArray:
    return np.diff(np.searchsorted(np.flatnonzero(item_mask), offsets)) > 0
