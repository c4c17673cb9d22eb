"""Write a chat in the layout that a trainer reads."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import msgspec

from hf_dedup.errors import DedupError
from hf_dedup.publish.chats import Chat, UnsupportedRowError, is_answer
from hf_dedup.rows.cells import value_to_text
from hf_dedup.rows.chat import MESSAGE_KEYS, Message
from hf_dedup.rows.markup import add_think_block, split_think_block
from hf_dedup.rows.turns import normalise_weight
from hf_dedup.typing import Record

# The training objectives of each layout. The first is the default.
OBJECTIVES = {
    "messages": ("sft", "dpo", "kto"),
    "preference": ("dpo",),
    "kto": ("kto",),
    "sharegpt": ("sft", "dpo", "kto"),
    "openai": ("sft", "dpo"),
}
REASONING_FORMATS = ("tags", "reasoning_content", "thinking", "omit")
SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}
TOOL_RESULT_SEPARATOR = "\n</tool_response>\n<tool_response>\n"  # as LLaMA-Factory joins parallel results


@dataclass(frozen=True)
class RecordFormatter:
    """Formats chats as the records of one layout. `export.export_run` documents the attributes."""

    layout: str
    objective: str
    reasoning: str

    @classmethod
    def from_options(cls, layout: str, objective: str | None, reasoning: str) -> "RecordFormatter":
        """Validate the options, and fill in the layout's default objective."""
        if layout not in OBJECTIVES:
            raise DedupError(f"layout must be one of {', '.join(OBJECTIVES)}, got {layout!r}")
        if objective not in (None, *OBJECTIVES[layout]):
            raise DedupError(
                f"objective must be {' or '.join(OBJECTIVES[layout])} for layout {layout!r}, got {objective!r}"
            )
        formats = ("tags", "omit") if layout in ("sharegpt", "openai") else REASONING_FORMATS  # no key for reasoning
        if reasoning not in formats:
            raise DedupError(f"reasoning must be one of {', '.join(formats)} for layout {layout!r}, got {reasoning!r}")
        return cls(layout, objective or OBJECTIVES[layout][0], reasoning)

    def format_chat(self, chat: Chat | UnsupportedRowError) -> list[Record]:
        """Return the records of one row, or raise `UnsupportedRowError`. For KTO, a preference pair gives two."""
        if isinstance(chat, UnsupportedRowError):
            raise chat
        messages, rejected = self._prepare_messages(chat.messages), self._prepare_messages(chat.rejected)
        if rejected == messages and self.objective != "sft":
            raise UnsupportedRowError("two equal answers")
        if self.objective == "dpo":
            records = [self._format_preference(*_split_preference(messages, rejected))]
        elif self.objective == "kto":
            if chat.label is None and not rejected:
                raise UnsupportedRowError("having no label and no rejected answer")
            examples = [(messages, True), (rejected, False)] if rejected else [(messages, bool(chat.label))]
            records = [self._format_labelled(*example) for example in examples]
        elif chat.label is False:
            raise UnsupportedRowError("an answer that is labelled false")
        else:
            records = [self._format_example(messages)]
        tools = [{"type": "function", "function": _omit_id(tool)} for tool in chat.tools]
        for record in records:
            if self.layout == "sharegpt":  # LLaMA-Factory reads a JSON string, from every row
                record["tools"] = _encode_json([tool["function"] for tool in tools]) if tools else ""
            elif tools:
                record.get("input", record)["tools"] = tools
        return records

    def list_columns(self) -> list[str]:
        """Return the keys that a record may have."""
        preference_columns = {
            "messages": ["messages", "rejected_response", "tools"],
            "preference": ["prompt", "chosen", "rejected", "tools"],
            "sharegpt": ["conversations", "chosen", "rejected", "tools"],
            "openai": ["input", "preferred_output", "non_preferred_output"],
        }
        if self.objective == "dpo":
            return preference_columns[self.layout]
        turn_columns = {"kto": ["prompt", "completion"], "sharegpt": ["conversations"]}.get(self.layout, ["messages"])
        return [*turn_columns, *["label"] * (self.objective == "kto"), "tools"]

    def build_dataset_info(self, file_name: str) -> Record:
        """Return the entry of LLaMA-Factory's dataset_info.json for a `sharegpt` file."""
        extra_columns = {"sft": {}, "dpo": {"chosen": "chosen", "rejected": "rejected"}, "kto": {"kto_tag": "label"}}
        columns = {"messages": "conversations", "tools": "tools", **extra_columns[self.objective]}
        ranking = {"ranking": True} if self.objective == "dpo" else {}
        return {"file_name": file_name, "formatting": "sharegpt", **ranking, "columns": columns}

    def _prepare_messages(self, messages: list[Message]) -> list[Message]:
        prepared: list[Message] = []
        for message in messages:
            previous = prepared[-1] if prepared else None
            # ShareGPT and ms-swift store each call as a turn of its own, but templates expect one assistant turn.
            is_bare_call = message.tool_calls and not (message.content or message.reasoning)
            if previous and is_bare_call and previous.role == "assistant" and previous.extra == message.extra:
                prepared[-1] = replace(previous, tool_calls=previous.tool_calls + message.tool_calls)
            else:
                prepared.append(self._move_reasoning(message))
        return prepared

    def _move_reasoning(self, message: Message) -> Message:
        if not message.reasoning and (self.reasoning == "tags" or message.role != "assistant"):
            return message
        tagged, answer = split_think_block(message.content)
        reasoning = "\n".join(dict.fromkeys(filter(None, [message.reasoning.strip(), tagged])))
        if self.reasoning == "tags":
            return replace(message, content=add_think_block(reasoning, answer), reasoning="")
        return replace(message, content=answer, reasoning="" if self.reasoning == "omit" else reasoning)

    def _format_messages(self, messages: list[Message]) -> list[Record]:
        if self.layout == "sharegpt":
            return _format_sharegpt_turns(messages)
        if self.layout == "openai":
            return list(_format_openai_messages(messages))
        return [
            {"role": message.role, "content": message.content}
            | ({self.reasoning: message.reasoning} if message.reasoning else {})
            | ({"tool_calls": list(map(_format_call, message.tool_calls))} if message.tool_calls else {})
            | message.extra
            for message in messages
        ]

    def _format_example(self, messages: list[Message]) -> Record:
        if self.layout in ("sharegpt", "openai"):  # they reject turns after the last answer, which are never trained on
            messages = messages[
                : max((index + 1 for index, message in enumerate(messages) if is_answer(message)), default=0)
            ]
            if not messages:
                raise UnsupportedRowError("having no answer")
        return {"conversations" if self.layout == "sharegpt" else "messages": self._format_messages(messages)}

    def _format_labelled(self, messages: list[Message], label: bool) -> Record:
        if not is_answer(messages[-1]):
            raise UnsupportedRowError("having no answer")
        if self.layout != "kto":
            return self._format_example(messages) | {"label": label}
        turns = self._format_messages(messages)
        return {"prompt": turns[:-1], "completion": turns[-1:], "label": label}

    def _format_preference(self, prompt: list[Message], chosen: list[Message], rejected: list[Message]) -> Record:
        if self.layout == "preference":
            sides = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
            return {name: self._format_messages(messages) for name, messages in sides.items()}
        chosen_turns, rejected_turns = (self._format_messages(prompt + answer) for answer in (chosen, rejected))
        if self.layout == "messages":
            follows_last_user_turn = prompt[-1].role == "user" and all(message.role != "user" for message in chosen)
            if follows_last_user_turn and len(rejected) == 1 and not (rejected[0].tool_calls or rejected[0].reasoning):
                return {"messages": chosen_turns, "rejected_response": rejected[0].content}
            raise UnsupportedRowError("a rejected answer that is not one text after the last user turn")
        if len(chosen) > 1 or len(rejected) > 1:
            raise UnsupportedRowError("answers of several turns")
        if self.layout == "sharegpt":
            return {"conversations": chosen_turns[:-1], "chosen": chosen_turns[-1], "rejected": rejected_turns[-1]}
        outputs = {"preferred_output": chosen_turns[-1:], "non_preferred_output": rejected_turns[-1:]}
        return {"input": {"messages": chosen_turns[:-1]}, **outputs}


def _split_preference(chosen: list[Message], rejected: list[Message]) -> tuple[list[Message], ...]:
    """Split two whole chats into their common prompt and the two answers."""
    if not rejected:
        raise UnsupportedRowError("having no rejected answer")
    length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(chosen[:-1], rejected[:-1], strict=False)))
    if not length or chosen[length].role != "assistant" or rejected[length].role != "assistant":
        raise UnsupportedRowError("answers to two different prompts")
    return chosen[:length], chosen[length:], rejected[length:]


def _encode_json(value: Any) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)


def _omit_id(function: Record) -> Record:
    return {key: item for key, item in function.items() if key != "id"}


def _format_call(call: Record) -> Record:
    """Format a call for chat templates, which read `arguments` as an object."""
    function = _omit_id(call) | {"arguments": call.get("arguments", {})}
    return ({"id": call["id"]} if "id" in call else {}) | {"type": "function", "function": function}


def _is_masked(message: Message) -> bool:
    """Return whether `message` is an assistant turn that the source excludes from the loss."""
    weights = (value_to_text(message.extra[key]) for key in MESSAGE_KEYS["weight"] if key in message.extra)
    return message.role == "assistant" and any(normalise_weight(weight, True) == "0" for weight in weights)


def _order_tool_results(messages: list[Message]) -> list[Message]:
    """Sort the results of parallel calls into the order of the calls, for a layout that has no call ids."""
    ordered = list(messages)
    for index, message in enumerate(messages):
        call_ids = [call.get("id") for call in message.tool_calls]
        results = messages[index + 1 : index + 1 + len(call_ids)]
        if len(call_ids) > 1 and all(result.extra.get("tool_call_id", "") in call_ids for result in results):
            results.sort(key=lambda result: call_ids.index(result.extra["tool_call_id"]))
            ordered[index + 1 : index + 1 + len(results)] = results
    return ordered


def _format_sharegpt_turns(messages: list[Message]) -> list[Record]:
    turns: list[Record] = []
    for message in _order_tool_results(messages):
        role, text = SHAREGPT_ROLES[message.role], message.content
        if _is_masked(message):
            raise UnsupportedRowError("a loss mask, which the layout cannot hold")
        if message.tool_calls:
            calls = [_format_call(call)["function"] for call in message.tool_calls]
            calls_json = _encode_json(calls[0] if len(calls) == 1 else calls)
            # LLaMA-Factory accepts text before the calls only if they are in these tags.
            role, text = "function_call", f"{text}<tool_call>{calls_json}</tool_call>" if text else calls_json
        if turns and role == turns[-1]["from"] and role in ("observation", "system"):
            turns[-1]["value"] += (TOOL_RESULT_SEPARATOR if role == "observation" else "\n\n") + text
        else:
            turns.append({"from": role, "value": text})
    roles = [turn["from"] for turn in (turns[1:] if turns[0]["from"] == "system" else turns)]
    if not (set(roles[::2]) <= {"human", "observation"} and set(roles[1::2]) <= {"gpt", "function_call"}):
        raise UnsupportedRowError("turns that do not alternate")
    return turns


def _format_openai_messages(messages: list[Message]) -> Iterator[Record]:
    """Yield messages with only the keys that OpenAI accepts, and with an id for every call and result."""
    pending_ids: list[str] = []
    for index, message in enumerate(messages):
        record: Record = {"role": message.role, "content": message.content}
        if message.tool_calls:
            pending_ids = [
                str(call.get("id", f"call_{index}_{offset}")) for offset, call in enumerate(message.tool_calls)
            ]
            record |= {"content": message.content or None, "tool_calls": []}
            for call_id, call in zip(pending_ids, message.tool_calls, strict=True):
                arguments = call.get("arguments", {})
                function = {
                    "name": call["name"],
                    "arguments": arguments if isinstance(arguments, str) else _encode_json(arguments),
                }
                record["tool_calls"].append({"id": call_id, "type": "function", "function": function})
        if message.role == "tool":
            if not pending_ids:
                raise UnsupportedRowError("a tool result without a call")
            call_id = str(message.extra.get("tool_call_id"))
            record["tool_call_id"] = pending_ids.pop(pending_ids.index(call_id) if call_id in pending_ids else 0)
        elif "name" in message.extra:
            record["name"] = message.extra["name"]
        yield record | ({"weight": 0} if _is_masked(message) else {})
