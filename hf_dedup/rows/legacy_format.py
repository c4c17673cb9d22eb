"""Format messages and tools as releases 0.1 and 0.2 did. Do not change: stored labels and indexes hash this text."""

from typing import Any

from hf_dedup.rows import cells
from hf_dedup.rows.chat import MESSAGE_KEYS, PART_TYPES
from hf_dedup.rows.layouts import has_kind, may_be_id
from hf_dedup.rows.speakers import ASSISTANT, CALL, NAMED, SIDE_BY_SPEAKER, SPEAKER_BY_NAME, TOOL, USER, Turn

KNOWN_KEYS = {key for kind in ("role", "content", "reasoning", "calls", "not_content") for key in MESSAGE_KEYS[kind]}


def format_legacy_turns(raw: dict[str, Any]) -> list[Turn]:
    """Format one message, or an exchange such as {"human": ..., "assistant": ...}."""
    keys = {key.lower(): item for key, item in raw.items() if item is not None}
    role = next((str(keys[key]) for key in MESSAGE_KEYS["role"] if key in keys), None)
    if role is None and keys.keys() & SPEAKER_BY_NAME.keys():
        turns = [_format_message(key, {"content": keys[key]}) for key in sorted(keys) if not may_be_id(key)]
        return sorted(turns, key=lambda turn: SIDE_BY_SPEAKER.index(SIDE_BY_SPEAKER[turn.speaker]))
    return [_format_message(role or "user", keys)]


def format_legacy_functions(value: Any) -> str:
    """Format tool calls or tool schemas as canonical JSON, one per line."""
    value = cells.decode_json_string(value)
    if isinstance(value, list):
        return "\n".join(filter(None, map(format_legacy_functions, value)))
    if not isinstance(value, dict):
        return cells.value_to_text(value)
    body = value["function"] if isinstance(value.get("function"), dict) else value
    return cells.to_canonical_json(
        {key: cells.decode_json_string(item) for key, item in body.items() if key not in PART_TYPES["ids"]}
    )


def _format_message(role: str, keys: dict[str, Any]) -> Turn:
    speaker = SPEAKER_BY_NAME.get(role.lower(), NAMED)
    lines, media, part_types = [cells.value_to_text(keys.get(key)) for key in MESSAGE_KEYS["reasoning"]], [], []
    for content in (keys[key] for key in MESSAGE_KEYS["content"] if key in keys):
        if speaker == CALL:
            lines.append(format_legacy_functions(content))
            continue
        for part in content if isinstance(content, list) else [content]:
            text, media_hash = _format_part(part)
            lines.append(text)
            media.append(media_hash)
            part_types += [part.get("type")] if isinstance(part, dict) else []
    calls = [format_legacy_functions(keys.get(key)) for key in MESSAGE_KEYS["calls"]]
    extra = cells.value_to_text({key: item for key, item in keys.items() if not (key in KNOWN_KEYS or may_be_id(key))})
    text = "\n".join(filter(None, [*lines, *calls, extra]))
    if speaker == NAMED:
        text = text and f"{role}: {text}"
    elif speaker == ASSISTANT and (any(calls) or any(part_type in PART_TYPES["call"] for part_type in part_types)):
        speaker = CALL
    elif speaker == USER and any(part_type in PART_TYPES["result"] for part_type in part_types):
        speaker = TOOL
    return Turn(speaker, text, " ".join(filter(None, media)), cells.value_to_text(keys.get("name")))


def _format_part(part: Any) -> tuple[str, str]:
    """Return the text and the media hash of one content part."""
    if not isinstance(part, dict) or not isinstance(part.get("type") or part.get("text"), str):
        return cells.value_to_text(part), ""
    part_type = part.get("type") or "text"
    payload = {key: item for key, item in part.items() if item is not None and key not in ("type", *PART_TYPES["ids"])}
    items = [payload[key] for key in sorted(payload)]
    if has_kind(part_type.removeprefix("input_"), "media") or part_type in PART_TYPES["file"]:
        return "", cells.hash_media(items)
    if part_type in PART_TYPES["call"]:
        return format_legacy_functions(items[0] if len(items) == 1 and "name" not in payload else payload), ""
    return cells.value_to_text(items if part_type in PART_TYPES["text"] else part | {"tool_use_id": None}), ""
