"""Combine the fields of each row into one chat for export. The text is never normalized."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import pyarrow as pa

from hf_dedup.io.values import to_values
from hf_dedup.rows import cells
from hf_dedup.rows.assembly import get_default_role, get_transcript_mode
from hf_dedup.rows.chat import Message, is_message, parse_chat, parse_functions, parse_system_prompt
from hf_dedup.rows.choices import format_choice_fields
from hf_dedup.rows.layouts import Layout, find_option_fields, has_kind, normalise_name
from hf_dedup.rows.markup import remove_think_tags, strip_end_tokens
from hf_dedup.rows.metadata import extract_content
from hf_dedup.rows.sides import TURN_SEPARATOR, to_sides
from hf_dedup.rows.speakers import ROLES
from hf_dedup.rows.transcripts import parse_transcript

BATCH_ROWS = 4096
KTO_LABELS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False, "-1": False}


class UnsupportedRowError(Exception):
    """The output layout cannot represent a row. The message completes "left out for ..."."""


@dataclass(frozen=True)
class Chat:
    messages: list[Message]  # for a preference pair, with the chosen answer
    rejected: list[Message]  # the whole chat with the rejected answer, if there is one
    tools: list[dict[str, Any]]
    label: bool | None  # KTO's verdict on the answer


class ChatReader:
    """Reads the rows of one table as chats.

    Attributes:
        unused_fields: The content fields that no chat includes.
    """

    def __init__(self, table: pa.Table, layout: Layout) -> None:
        self._layout = layout
        fields = {side: layout.fields.get(side, ()) for side in ("context", "prompt", "response", "rejected", "label")}
        context = (*fields["context"], *layout.conditional)
        self._passages = [path for path in context if has_kind(path, "passage")]
        self._systems = [path for path in context if has_kind(path, "context") and path not in self._passages]
        self._conditional = [path for path in layout.conditional if path not in (*self._systems, *self._passages)]
        self._tools = [path for path in context if has_kind(path, "tools")]
        self._labels = [path for path in fields["label"] if _is_kto_label(table, path, layout)]
        self._reasoning = [path for path in fields["response"][:-1] if has_kind(path, "reasoning")]
        answers = [path for path in fields["response"] if get_default_role(path, fields) == "assistant"]
        self._answers = [path for path in answers if path not in self._reasoning]
        self._prompts = [path for path in fields["prompt"] if path not in answers]
        self._rejected = [path for path in fields["rejected"] if path not in self._prompts]
        self._question_fields = {*find_option_fields(self._prompts)}
        self._question_fields |= {path for path in self._prompts if has_kind(path, "prompt", "text", "choices")}
        self._paths = {*self._passages, *self._systems, *self._tools, *self._labels, *answers, *self._prompts}
        self._paths |= {*self._rejected, *self._conditional}
        self.unused_fields = [path for path in (*fields["context"], *fields["label"]) if path not in self._paths]
        self.unused_fields += [
            path for path in layout.metadata if path not in self._paths and _has_content(table, path, layout)
        ]

    def iter_chats(self, table: pa.Table) -> Iterator[Chat | UnsupportedRowError]:
        """Yield the chat of each row of `table`, or the reason why it has none."""
        for batch in table.to_batches(BATCH_ROWS):
            columns = {path: cells.get_field(batch, path) for path in self._paths}
            columns |= format_choice_fields(columns, self._layout.fields)
            values = {path: to_values(column) for path, column in columns.items()}
            # Only the sides tell which rows have media, and in which rows a conditional field is content.
            sides: list[dict[str, str]] = [{}] * len(batch)
            if self._conditional or "media" in self._layout.fields:
                sides = to_sides(pa.Table.from_batches([batch]), self._layout).select(["context", "media"]).to_pylist()
            for index, row_sides in enumerate(sides):
                try:
                    yield self._build_chat({path: column[index] for path, column in values.items()}, row_sides)
                except UnsupportedRowError as error:
                    yield error

    def _build_chat(self, row: dict[str, Any], sides: dict[str, str]) -> Chat:
        if sides.get("media"):
            raise UnsupportedRowError("an image, audio or video")
        system_prompt = "\n\n".join(filter(None, (parse_system_prompt(row[path]) for path in self._systems)))
        history = [
            message for path in self._prompts if has_kind(path, "history") for message in _parse_field(row[path])
        ]
        prompt, is_rendered = self._read_prompt(row)
        leading = _concatenate(_make_turn("system", system_prompt), history + prompt)
        chosen, rejected = (
            self._read_answer(row, paths, prompt, is_rendered) for paths in (self._answers, self._rejected)
        )
        for path in self._reasoning if chosen else ():
            reasoning = remove_think_tags(cells.value_to_text(row[path]))
            chosen[-1].reasoning = chosen[-1].reasoning or reasoning
        # The chat may already end with the answer that another field holds.
        if chosen and chosen[-1].content.strip() and _get_keys(leading[-1:]) == _get_keys(chosen[-1:]):
            last = leading.pop()
            chosen[-1] = replace(
                last, reasoning=last.reasoning or chosen[-1].reasoning, extra=chosen[-1].extra | last.extra
            )
        passage = self._read_passage(row, sides)
        messages = _finish_chat(_concatenate(leading, chosen), passage, must_end_with_answer=bool(self._answers))
        if rejected:
            if not self._answers:  # as in ms-swift, the rejected answer replaces all that follows the last user turn
                leading = leading[: max(index for index, message in enumerate(leading) if message.role == "user") + 1]
            rejected = _finish_chat(_concatenate(leading, rejected), passage, must_end_with_answer=True)
        tools = _check_functions([tool for path in self._tools for tool in parse_functions(row[path])])
        labels = (KTO_LABELS.get(cells.value_to_text(row[path]).strip().lower()) for path in self._labels)
        return Chat(messages, rejected, tools, next((label for label in labels if label is not None), None))

    def _read_prompt(self, row: dict[str, Any]) -> tuple[list[Message], bool]:
        """Return the turns of the prompt fields, and whether they came from a rendered transcript."""
        chat: list[Message] = []
        question, is_rendered = "", False
        for path in (path for path in self._prompts if not has_kind(path, "history")):
            value = row[path]
            if isinstance(value, str) and parse_transcript(value, get_transcript_mode(path, self._layout.fields)):
                chat, is_rendered = chat + _parse_field(value), True
            elif has_kind(path, "chat") or _has_messages(value):
                chat += _parse_field(value)
            elif text := cells.value_to_text(value):
                question += ("\n" if path in self._question_fields else "\n\n") * bool(question) + text
        # The chat may restate the question, as a user turn or as its system prompt.
        if not question or {("system", question.strip()), ("user", question.strip())} & set(_get_keys(chat)):
            return chat, is_rendered
        return _concatenate(_make_turn("user", question), chat), is_rendered

    def _read_answer(
        self, row: dict[str, Any], paths: list[str], prompt: list[Message], is_rendered: bool
    ) -> list[Message]:
        messages: list[Message] = []
        for path in paths:
            value = row[path]
            if _has_messages(value):
                messages += _parse_field(value)
            elif isinstance(value, dict | list):
                raise UnsupportedRowError("an answer that is not one text")
            else:
                text = cells.value_to_text(value)
                transcript = _parse_field(text) if parse_transcript(text) else []
                # A transcript that does not begin with the prompt is a dialogue that the answer quotes.
                is_whole_chat = transcript and _get_keys(transcript)[: len(prompt)] == _get_keys(prompt)
                text = strip_end_tokens(text) if is_rendered else text
                messages += transcript if is_whole_chat else _make_turn("assistant", text)
        return messages

    def _read_passage(self, row: dict[str, Any], sides: dict[str, str]) -> str:
        """Return the passages, and the fields such as `url` that are content in this row."""
        lines = [
            text if has_kind(path, "context") else f"{normalise_name(path)}: {text}"
            for path in self._passages
            if (text := cells.value_to_text(row[path]))
        ]
        for path in self._conditional:
            line = f"{normalise_name(path)}: {cells.value_to_text(row[path])}"
            lines += [line] if line in sides["context"].split(TURN_SEPARATOR) else []
        return "\n\n".join(lines)


def is_answer(message: Message) -> bool:
    return message.role == "assistant" and bool(message.content.strip() or message.tool_calls)


def _is_kto_label(table: pa.Table, path: str, layout: Layout) -> bool:
    """Return whether a field says if the answer is good. A `label` with more than two classes does not."""
    if normalise_name(path) not in ("label", "kto_tag") or "response" not in layout.fields:
        return False
    texts = (cells.column_to_text(cells.get_field(batch, path)).unique().to_pylist() for batch in table.to_batches())
    values = {text.strip().lower() for batch in texts for text in batch} - {""}
    return values <= KTO_LABELS.keys() or "false" in values


def _has_content(table: pa.Table, path: str, layout: Layout) -> bool:
    columns = (cells.get_field(batch, path) for batch in table.to_batches())
    return not all(cells.is_all_empty(extract_content(path, column, None, layout)) for column in columns)


def _has_messages(value: Any) -> bool:
    return any(map(is_message, value if isinstance(value, list) else [value]))


def _parse_field(value: Any) -> list[Message]:
    """Parse a chat, and raise `UnsupportedRowError` for anything that a text-only trainer cannot read."""
    messages = parse_chat(value) if value else []
    for message in messages:
        if message.role not in ROLES:
            raise UnsupportedRowError("a speaker that is not system, user, assistant or tool")
        if message.media or (message.data and message.role != "tool"):
            raise UnsupportedRowError("content that is not text or a tool call")
        if message.data:
            lines = [message.content, *(msgspec.json.encode(item).decode() for item in message.data)]
            message.content, message.data = "\n".join(filter(None, lines)), []
        _check_functions(message.tool_calls)
    return [message for message in messages if message != Message(message.role)]


def _check_functions(functions: list[Any]) -> list[dict[str, Any]]:
    if not all(isinstance(function, dict) and "name" in function for function in functions):
        raise UnsupportedRowError("a tool call or a tool that is not a JSON object with a name")
    return functions


def _make_turn(role: str, text: str) -> list[Message]:
    return [Message(role, text)] if text.strip() else []


def _get_keys(messages: list[Message]) -> list[tuple[str, str]]:
    """Return the values by which two fields are recognized to hold the same turns."""
    return [(message.role, message.content.strip()) for message in messages]


def _concatenate(first: list[Message], second: list[Message]) -> list[Message]:
    """Append `second` to `first`, unless it restates the turns of `first`, as a whole chat does its prompt."""
    if not (first and second):
        return first + second
    is_continuation = any(message.role != "system" for message in first) and is_answer(second[0])
    if is_continuation and _get_keys(first[:1]) != _get_keys(
        second[:1]
    ):  # a later turn may repeat the prompt by chance
        return first + second
    restated = set(_get_keys(second))
    missing = [message for message, key in zip(first, _get_keys(first), strict=True) if key not in restated]
    return (missing if all(message.role == "system" for message in missing) else first) + second


def _finish_chat(messages: list[Message], passage: str, *, must_end_with_answer: bool) -> list[Message]:
    """Check that the chat has a prompt and an answer, and put `passage` before the first user turn."""
    roles = [message.role for message in messages]
    if "user" not in roles:
        raise UnsupportedRowError("having no prompt")
    if not any(map(is_answer, messages[-1:] if must_end_with_answer else messages)):
        raise UnsupportedRowError("having no answer")
    if passage:
        index = roles.index("user")
        messages[index] = replace(messages[index], content=f"{passage}\n\n{messages[index].content}")
    return messages
