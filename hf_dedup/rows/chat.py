"""The chat parser: any stored form of a chat as a list of `Message`. Comparison, leak detection and export all use it.

The parser changes the structure and never the text. `turns.py` formats its result for comparison.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hf_dedup.rows.cells import decode_json_string, value_to_text
from hf_dedup.rows.layouts import NAMES, has_kind
from hf_dedup.rows.speakers import ROLE_BY_NAME, ROLES
from hf_dedup.rows.transcripts import TranscriptMode, parse_transcript

MESSAGE_KEYS: dict[str, list[str]] = NAMES["messages"]
PART_TYPES: dict[str, list[str]] = NAMES["parts"]
WIRE_KEYS = frozenset(MESSAGE_KEYS["wire_format"])
FUNCTION_KEYS = {"input": "arguments", "input_schema": "parameters"}  # Anthropic's names, and OpenAI's


@dataclass(slots=True)
class Message:
    role: str  # one of `ROLES`, or the speaker's name as written
    content: str = ""
    reasoning: str = ""  # from a key or a content part; think tags stay in `content`
    tool_calls: list[Any] = field(default_factory=list)  # see `parse_functions`
    media: list[Any] = field(default_factory=list)  # one entry for each image, audio, video or file part
    data: list[Any] = field(default_factory=list)  # a tool's JSON result, and content parts of unknown types
    extra: dict[str, Any] = field(default_factory=dict)  # all other keys, such as `weight` and `tool_call_id`


def parse_chat(value: Any, default_role: str = "", transcripts: TranscriptMode = "any") -> list[Message]:
    """Parse one field of a row.

    Args:
        value: A list of messages, exchanges, pairs or strings; one message; JSON text; or a rendered transcript.
        default_role: The role of a value that is plain text. Leave it empty if the field's name promises a chat.
        transcripts: Which strings to parse as rendered transcripts.

    Returns:
        The messages in order.

    >>> [(message.role, message.content) for message in parse_chat([{"from": "human", "value": "Hi"}, "Hello"])]
    [('user', 'Hi'), ('assistant', 'Hello')]
    """
    return [message for raw in iter_raw_messages(value, default_role, transcripts) for message in parse_message(raw)]


def iter_raw_messages(value: Any, default_role: str, transcripts: TranscriptMode) -> Iterator[dict[str, Any]]:
    """Yield each turn of `value` as a dict, with its keys as stored. `parse_chat` documents the parameters."""
    if isinstance(value, str) and (messages := parse_transcript(value, transcripts)):
        yield from messages
        return
    turns = value if default_role else decode_json_string(value)
    turns = turns if isinstance(turns, list) else [turns]
    if default_role and not any(map(is_message, turns)):
        yield {"role": default_role, "content": value_to_text(value)}
        return
    for index, turn in enumerate(turns):
        if isinstance(turn, str) and is_message(decoded := decode_json_string(turn)):
            turn = decoded
        if isinstance(turn, dict):
            yield turn
        elif isinstance(turn, list):  # a [question, answer] pair
            yield from iter_raw_messages(turn, "", "none")
        else:
            yield {"role": ("user", "assistant")[index % 2], "content": value_to_text(turn)}


def is_message(value: Any) -> bool:
    """Return whether `value` is a dict with a known role."""
    return isinstance(value, dict) and any(
        key.lower() in MESSAGE_KEYS["role"] and str(item).lower() in ROLE_BY_NAME for key, item in value.items()
    )


def parse_message(raw: dict[str, Any]) -> list[Message]:
    """Parse one stored turn. An exchange, or a user turn that carries tool results, gives several messages."""
    if len(raw) == 2:  # a role and a string, which is nearly every turn
        role, content = raw.get("role", raw.get("from")), raw.get("content", raw.get("value"))
        if isinstance(role, str) and isinstance(content, str) and ROLE_BY_NAME.get(role) in ROLES:
            return [Message(ROLE_BY_NAME[role], content)]
    keys = {key.lower(): item for key, item in raw.items() if item is not None}
    if role_names := _pop_values(keys, "role"):
        return _build_messages(str(role_names[0]), keys)
    if keys.get("type") in PART_TYPES["call"] + PART_TYPES["result"]:  # an item of OpenAI's Responses API
        return _build_messages("assistant" if keys["type"] in PART_TYPES["call"] else "user", {"content": [keys]})
    if keys.keys() & ROLE_BY_NAME.keys():
        return _parse_exchange(keys)
    return _build_messages("user", keys)


def parse_functions(value: Any) -> list[Any]:
    """Return tool calls or tool schemas as flat dicts with OpenAI's keys, and with JSON strings decoded.

    A value that is not a JSON object is returned unchanged.

    >>> parse_functions({"type": "tool_use", "id": "a", "name": "tide", "input": {"port": "Hull"}})
    [{'name': 'tide', 'arguments': {'port': 'Hull'}, 'id': 'a'}]
    """
    value = decode_json_string(value)
    if isinstance(value, list):
        return [function for item in value for function in parse_functions(item)]
    if not isinstance(value, dict):
        return [] if value is None or value == "" else [value]
    body = value["function"] if isinstance(value.get("function"), dict) else value
    omitted = ("id", "call_id", "status", "type") if "name" in body else ()  # a built-in tool has only a type
    function = {
        FUNCTION_KEYS.get(key, key): item
        for key, item in body.items()
        if item is not None and key not in omitted and key not in WIRE_KEYS
    }
    for key in function.keys() & FUNCTION_KEYS.values():
        function[key] = decode_json_string(function[key])
    if call_id := value.get("call_id") or value.get("id"):
        function["id"] = call_id
    return [function]


def parse_system_prompt(value: Any) -> str:
    """Return the text of a `system` column: a string, Anthropic's list of text parts, or Glaive's `SYSTEM: ...`."""
    if isinstance(value, list) and all(isinstance(part, dict) and "text" in part for part in value):
        value = [part["text"] for part in value]
    return value_to_text(value).removeprefix("SYSTEM: ")


def _pop_values(keys: dict[str, Any], kind: str) -> list[Any]:
    return [keys.pop(key) for key in MESSAGE_KEYS[kind] if key in keys]


def _parse_exchange(keys: dict[str, Any]) -> list[Message]:
    """Parse a dict such as {"human": ..., "assistant": ...}. Its other keys belong to the last speaker."""
    turns: list[tuple[str, dict[str, Any]]] = []
    for role in ("system", "user", "function_call", "tool", "assistant"):
        names = [name for name, known_role in ROLE_BY_NAME.items() if known_role == ROLE_BY_NAME[role]]
        if contents := [keys[name] for name in names if keys.get(name, "") != ""]:
            turns.append((role, {"content": contents[0] if len(contents) == 1 else contents}))
    turns = turns or [("user", {})]
    turns[-1][1].update({key: item for key, item in keys.items() if key not in ROLE_BY_NAME and key != "content"})
    if "content" in keys:
        turns.append(("user", {"content": keys["content"]}))
    return [message for role, turn in turns for message in _build_messages(role, turn)]


def _build_messages(role_name: str, keys: dict[str, Any]) -> list[Message]:
    """Build the messages of one turn from its lowercase `keys`, which are consumed."""
    role = ROLE_BY_NAME.get(role_name.lower(), role_name)
    reasoning, calls, contents = (_pop_values(keys, kind) for kind in ("reasoning", "calls", "content"))
    if ROLE_BY_NAME.get(role_name.lower()) == "call":
        role, calls, contents = "assistant", calls + contents, []
    message = Message(role, extra={key: item for key, item in keys.items() if key not in WIRE_KEYS})
    texts: list[Any] = []
    results: list[Message] = []
    for content in contents:
        if role == "tool" and not _is_text_or_parts(content):  # a result may be any JSON value
            message.data.append(content)
            continue
        for part in content if isinstance(content, list) else [content]:
            if not isinstance(part, dict):
                texts.append(part)
                continue
            part = {key: item for key, item in part.items() if item is not None and key not in WIRE_KEYS}
            part_type = part.get("type", "text")
            payload = [item for key, item in sorted(part.items()) if key not in ("type", *PART_TYPES["ids"])]
            if part_type in PART_TYPES["text"] and ("type" in part or "text" in part):
                part_texts = _pop_values(part, "content") + _pop_values(part, "reasoning")
                (reasoning if part_type in MESSAGE_KEYS["reasoning"] else texts).append(part_texts or payload)
                for key in sorted(part.keys() - {"type", *PART_TYPES["ids"]}) if part_texts else ():
                    message.extra[key] = [message.extra[key], part[key]] if key in message.extra else part[key]
            elif part_type in PART_TYPES["call"]:
                calls.append(payload[0] if len(payload) == 1 and "name" not in part else part)
            elif part_type in PART_TYPES["result"]:
                results += _parse_tool_result(part)
            elif has_kind(str(part_type).removeprefix("input_"), "media") or part_type in PART_TYPES["file"]:
                message.media.append(payload)
            elif part and part_type != "redacted_thinking":  # encrypted, and different in every copy
                message.data.append(part)
    message.content, message.reasoning = value_to_text(texts), value_to_text(reasoning)
    message.tool_calls = parse_functions(calls)
    if results and not (message.content or message.reasoning or message.tool_calls or message.media or message.data):
        results[-1].extra |= message.extra
        return results
    return [message, *results] if role == "assistant" else [*results, message]


def _parse_tool_result(part: dict[str, Any]) -> list[Message]:
    renamed = {"tool_use_id": "tool_call_id", "call_id": "tool_call_id", "output": "content"}
    keys = {renamed.get(key, key): item for key, item in part.items() if key not in ("type", "id", "status")}
    if keys.get("is_error") is False:
        del keys["is_error"]
    return _build_messages("tool", keys)


def _is_text_or_parts(content: Any) -> bool:
    if isinstance(content, list):
        return bool(content) and all(isinstance(part, dict) and {"type", "text"} & part.keys() for part in content)
    return isinstance(content, str)
