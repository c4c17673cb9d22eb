"""Split a chat that was rendered into one string back into messages. `names.toml` has the templates."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from hf_dedup.rows.cells import match_pattern
from hf_dedup.rows.layouts import NAMES
from hf_dedup.rows.markup import LEADING_TOKENS, START_TOKEN, strip_end_tokens
from hf_dedup.rows.speakers import ROLE_BY_NAME
from hf_dedup.typing import BoolArray

# Which strings count as transcripts. With "prompt", one without special tokens must end with an empty assistant turn:
# otherwise it is a dialogue that the prompt quotes.
type TranscriptMode = Literal["none", "prompt", "any"]


@dataclass(frozen=True)
class ChatTemplate:
    """A `[[templates]]` entry of `names.toml`, which documents the attributes."""

    start: str
    marker: str
    replace: Sequence[Sequence[str]] = ()
    roles: dict[str, str] = field(default_factory=dict)
    plain: bool = False
    requires_assistant: bool = False

    def split_turns(self, text: str) -> list[tuple[str, str]]:
        """Return (role, text) for each turn, or an empty list if `text` does not use this template."""
        for pattern, replacement in self.replace:
            text = re.sub(pattern, replacement, text)
        if not re.match(self.marker, text):
            return []
        _, *pieces = re.split(self.marker, text)
        roles = [self.roles.get(name.lower()) or ROLE_BY_NAME.get(name.lower(), name) for name in pieces[::2]]
        if (self.plain or self.requires_assistant) and not {"user", "assistant"} <= set(roles):
            return []
        return [(role, strip_end_tokens(piece).lstrip()) for role, piece in zip(roles, pieces[1::2], strict=True)]


TEMPLATES = [ChatTemplate(**template) for template in NAMES["templates"]]
MIN_ROWS_FOR_ARROW_REGEX = (
    512  # Arrow compiles a pattern on every call, which costs more than testing fewer rows in Python
)
# Valid for both `re` and RE2.
TRANSCRIPT_START = rf"^\s*(?:{'|'.join([START_TOKEN, *(template.start for template in TEMPLATES)])})"
_TRANSCRIPT_START = re.compile(TRANSCRIPT_START, re.ASCII)
GLAIVE_CALL = re.compile(r"""(?s)\s*\{\s*"name":\s*"([^"]+)",\s*"arguments":\s*'(.*)'\s*\}""")


def may_be_transcripts(texts: pa.Array) -> BoolArray:
    """Return which texts begin like a rendered chat."""
    if len(texts) >= MIN_ROWS_FOR_ARROW_REGEX:
        return match_pattern(texts, TRANSCRIPT_START)
    return np.array([bool(_TRANSCRIPT_START.match(text)) for text in texts.to_pylist()], bool)


def parse_transcript(text: str, mode: TranscriptMode = "any") -> list[dict[str, Any]]:
    """Return the messages of a rendered chat, or an empty list if `text` is not one.

    A final empty assistant turn is the template's generation prompt, and is omitted.

    >>> parse_transcript("<s>[INST] Hi [/INST] Hello</s>")
    [{'role': 'user', 'content': 'Hi'}, {'role': 'assistant', 'content': 'Hello'}]
    """
    if mode == "none" or not _TRANSCRIPT_START.match(text):
        return []
    text = LEADING_TOKENS.sub("", text, count=1)
    for template in TEMPLATES:
        if turns := template.split_turns(text):
            awaits_response = turns[-1] in (("assistant", ""), ("assistant", "<think>"))
            if template.plain and mode == "prompt" and not awaits_response:
                return []
            return [
                message for turn in (turns[:-1] if awaits_response else turns) for message in _build_messages(*turn)
            ]
    return []


def _build_messages(role: str, text: str) -> Iterator[dict[str, Any]]:
    """Recover the tool calls and tool results that the template wrote as tags."""
    content, results = _split_trailing_elements(text, "tool_response") if role in ("user", "tool") else (text, [])
    if results and not content:
        yield from ({"role": "tool", "content": result} for result in results)
        return
    content, calls = _split_trailing_elements(text, "tool_call") if role == "assistant" else (text, [])
    if role == "assistant" and not calls and "<functioncall>" in text:
        content, _, call = text.partition("<functioncall>")
        match = GLAIVE_CALL.fullmatch(call)  # Glaive puts the arguments in single quotes, which is not valid JSON
        glaive_call = {"name": match[1], "arguments": match[2]} if match else call.strip()
        yield {"role": role, "content": content.strip(), "tool_calls": [glaive_call]}
    elif calls and all(call.startswith("{") for call in calls):
        yield {"role": role, "content": content, "tool_calls": calls}
    else:
        yield {"role": role, "content": text}


def _split_trailing_elements(text: str, tag: str) -> tuple[str, list[str]]:
    """Return the text before a trailing run of `<tag>` elements, and the content of each element."""
    before, *elements = text.split(f"<{tag}>")
    contents = [element.partition(f"</{tag}>") for element in elements]
    if not contents or not all(closing_tag and not after.strip() for _, closing_tag, after in contents):
        return text, []
    return before.strip(), [content.strip() for content, _, _ in contents]
