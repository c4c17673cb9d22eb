"""Assemble the sides of one record batch from its fields."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.io.values import to_values
from hf_dedup.rows import cells, markup
from hf_dedup.rows.chat import parse_system_prompt
from hf_dedup.rows.choices import format_choice_fields
from hf_dedup.rows.conditional import ReferringTexts, SidesMode, select_content
from hf_dedup.rows.layouts import (
    NAMES,
    Layout,
    find_option_fields,
    has_kind,
    is_string,
    may_hold_text,
    may_hold_turns,
    normalise_name,
)
from hf_dedup.rows.metadata import extract_content
from hf_dedup.rows.transcripts import TranscriptMode
from hf_dedup.rows.turns import TURN_SEPARATOR, ChatSides, ChatSplitter, ToolCache, format_tools
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import get_byte_lengths


def get_default_role(path: str, fields: Mapping[str, Collection[str]]) -> str:
    """Return the role of a value that is plain text, or "" if the field's name promises a chat."""
    if has_kind(path, "chat", "history"):
        return ""
    is_answer = path in fields.get("response", ()) and has_kind(path, "response", "chosen")
    return "assistant" if is_answer or path not in fields.get("prompt", ()) else "user"


def get_transcript_mode(path: str, fields: Mapping[str, Collection[str]]) -> TranscriptMode:
    """Return which strings of a prompt, response or rejected field count as rendered chats."""
    if has_kind(path, "chat", "history", "chosen", "rejected"):
        return "any"
    if get_default_role(path, fields) == "assistant":
        return "none"
    is_whole_row = len(fields["prompt"]) == 1 and set(fields.get("response", ())) <= {path}
    return "any" if is_whole_row else "prompt"


class SideAssembler:
    """Collects the texts that each field contributes to each side, and joins them."""

    def __init__(
        self, batch: pa.RecordBatch, layout: Layout, mode: SidesMode, tool_caches: dict[str, ToolCache]
    ) -> None:
        self._batch, self._layout, self._mode, self._tool_caches = batch, layout, mode, tool_caches
        self._is_legacy = mode in ("0.1", "0.2")
        self._fields = {side: layout.fields.get(side, ()) for side in SIDES}
        self._path_sets = {side: set(paths) for side, paths in self._fields.items()}  # rows may have 10,000 fields
        self._columns = {path: cells.get_field(batch, path) for path in layout.paths}
        self._choices = format_choice_fields(self._columns, self._fields)
        turn_paths = {*self._fields["prompt"], *self._fields["response"], *self._fields["rejected"]}
        turn_paths -= self._choices.keys()
        self._chat_paths = {path for path in turn_paths if may_hold_turns(path, self._columns[path].type)}
        # As in ms-swift, no field holds the chosen answer alone: it is the end of a chat.
        self._is_chosen_in_chat = (
            bool(self._fields["rejected"])
            and not self._is_legacy
            and all(path in self._fields["rejected"] for path in self._fields["response"])
        )
        self._split = {path: self._split_field(path) for path in sorted(turn_paths)}
        self._texts = {side: {path: self._format_field(side, path) for path in self._fields[side]} for side in SIDES}

    def build_sides(self) -> dict[str, pa.Array]:
        """Return one text column for each of `SIDES`."""
        self._texts["media"] |= {path: sides["media"] for path, sides in self._split.items()}
        if not self._is_legacy:
            self._add_transcript_turns()
            self._merge_response_fields()
        prompts = self._join_prompt()
        self._add_conditional_fields(prompts)
        if self._mode == "whole":
            self._add_metadata_fields(prompts)
            self._remove_repeated_fields(prompts)
        if self._mode in ("whole", "0.2"):
            self._add_notes()
        sides = {side: self._join_side(side) for side in SIDES if side != "prompt"}
        if not self._is_legacy:
            prompts = _remove_media_placeholders(prompts, sides["media"])
            if self._fields["rejected"]:
                sides["rejected"] = self._finish_rejected(sides["rejected"])
        return sides | {"prompt": prompts}

    def _split_field(self, path: str) -> ChatSides:
        role, transcripts = get_default_role(path, self._path_sets), get_transcript_mode(path, self._path_sets)
        if self._is_legacy and normalise_name(path) in NAMES["new_names"]:  # it was an unnamed chat or plain text
            role = "user" if path in self._path_sets["prompt"] else "assistant"
        splitter = ChatSplitter(role, transcripts, self._is_legacy, self._is_chosen_in_chat)
        column = self._columns[path]
        if path in self._chat_paths:
            return splitter.split_chats(column)
        return splitter.split_texts(cells.column_to_text(column))

    def _format_field(self, side: str, path: str) -> pa.Array:
        column = self._columns[path]
        if path in self._choices:
            return self._choices[path]
        if path in self._chat_paths and side not in ("label", "media"):
            is_history = side == "rejected" and self._is_chosen_in_chat and path in self._fields["response"]
            return self._split[path]["history" if is_history else "response" if side == "rejected" else side]
        if path in self._split and side in ("prompt", "response", "rejected"):
            is_prompt = get_default_role(path, self._path_sets) == "user"
            return self._split[path]["prompt" if is_prompt else "response"]
        if side == "context" and has_kind(path, "tools"):
            return format_tools(column, self._tool_caches.setdefault(path, {}), self._is_legacy)
        if side == "context" and not self._is_legacy and has_kind(path, "context") and not has_kind(path, "passage"):
            return _format_system_prompts(column)
        return _format_column(side, path, column)

    def _join_side(self, side: str) -> pa.Array:
        return cells.join_columns(self._texts[side].values(), TURN_SEPARATOR, len(self._batch))

    def _add_transcript_turns(self) -> None:
        """Add the turns of rendered chats to the sides that their text fields are not listed under."""
        for path, sides in self._split.items():
            if path in self._chat_paths or not any(path in self._path_sets[side] for side in ("prompt", "response")):
                continue
            if self._mode == "whole":
                self._texts["context"][f"system of {path}"] = sides["context"]
            if path not in self._path_sets["prompt"]:
                self._texts["prompt"][f"turns of {path}"] = sides["prompt"]
            elif path not in self._path_sets["response"] and not cells.is_all_empty(sides["response"]):
                for side in ("response", "rejected") if self._fields["rejected"] else ("response",):
                    self._texts[side] = {f"turns of {path}": sides["response"], **self._texts[side]}

    def _merge_response_fields(self) -> None:
        """Put a reasoning column in front of the answer, and drop an answer that the chat already ends with."""
        texts, paths = self._texts["response"], self._fields["response"]
        if len(paths) < 2:
            return
        previous, answers = texts[paths[-2]], texts[paths[-1]]
        if has_kind(paths[-2], "reasoning"):
            merged = list(map(_prepend_reasoning, previous.to_pylist(), answers.to_pylist()))
            del texts[paths[-2]]
            texts[paths[-1]] = pa.array(merged, cells.TEXT_TYPE)
        elif has_kind(paths[-2], "chat") and not self._fields["rejected"]:
            texts[paths[-1]] = cells.clear_texts(answers, pc.equal(previous, answers))

    def _join_prompt(self) -> pa.Array:
        """Join an instruction, its input and its choices into one turn. Every other field is a turn of its own."""
        texts, row_count = self._texts["prompt"], len(self._batch)
        paths = [path for path in texts if has_kind(path, "prompt", "text", "choices")] + find_option_fields(texts)
        if not paths:
            return self._join_side("prompt")
        question = cells.join_columns((text for path, text in texts.items() if path in paths), "\n", row_count)
        turns = []
        for path, text in texts.items():
            if path == paths[0]:
                turns.append(question)
            elif has_kind(path, "history"):
                turns.append(text)
            elif path not in paths:  # a chat often restates the `prompt` column
                turns.append(cells.clear_texts(text, pc.equal(text, question)))
        return cells.join_columns(turns, TURN_SEPARATOR, row_count)

    def _add_conditional_fields(self, prompts: pa.Array) -> None:
        has_instruction = any(has_kind(path, "prompt") for path in self._fields["prompt"])
        has_user_turns = bool(self._chat_paths) and not has_instruction
        contexts = self._texts["context"]
        other_turns = [
            contexts[path] for path in contexts if path in self._chat_paths or "system" in normalise_name(path)
        ]
        other_turns += [self._split[path]["response"] for path in self._chat_paths]
        referring = ReferringTexts([prompts] * has_instruction, [prompts] * has_user_turns, other_turns)
        for path in self._layout.conditional:
            values = cells.column_to_text(cells.get_field(self._batch, path))
            for side, texts in select_content(path, values, self._layout, referring, self._mode):
                if texts.null_count < len(texts) or path in self._fields[side]:
                    self._texts[side][path] = _format_column(side, path, texts)

    def _add_metadata_fields(self, prompts: pa.Array) -> None:
        for path in self._layout.metadata:
            column = cells.get_field(self._batch, path)
            side = "context" if may_hold_text(column.type) or pa.types.is_struct(column.type) else "label"
            texts = _format_column(side, path, extract_content(path, column, prompts, self._layout))
            if path in self._texts[side]:  # a conditional rule has already added it in some rows
                texts = cells.clear_texts(texts, cells.is_non_empty(self._texts[side][path]))
            self._texts[side][f"content of {path}"] = texts

    def _remove_repeated_fields(self, prompts: pa.Array) -> None:
        """Remove from the context an extra column that only repeats the row's prompt or response."""
        paths = [
            path
            for path in self._fields["context"]
            if path not in self._split and not has_kind(path, "context", "tools", "passage")
        ]
        responses = self._join_side("response") if paths else None
        for path in paths:
            column = self._columns[path]
            if may_hold_turns(path, column.type):
                sides = ChatSplitter("assistant").split_chats(column)
            else:
                sides = ChatSplitter("assistant").split_texts(cells.column_to_text(column))
            has_no_prompt = pc.invert(cells.is_non_empty(sides["prompt"]))
            has_same_prompt = pc.or_(has_no_prompt, _match_texts(sides["prompt"], prompts))
            is_repeat = pc.and_(_match_texts(sides["response"], responses), has_same_prompt)
            # Any other column may choose between the prompt and the response, as `winner` does.
            if any(has_kind(word, "prompt") for word in normalise_name(path).split("_")):
                is_repeat = pc.or_(is_repeat, pc.and_(_match_texts(sides["response"], prompts), has_no_prompt))
            if has_kind(path, "text"):
                is_repeat = pc.or_(is_repeat, _is_concatenation(sides["response"], prompts, responses))
            # The system prompt of a restated chat is not in any other field.
            self._texts["context"][path] = pc.if_else(is_repeat, sides["context"], self._texts["context"][path])

    def _add_notes(self) -> None:
        contexts = self._texts["context"]
        for path in (*self._fields["context"], *self._fields["prompt"], *self._fields["response"]):
            if path in self._split and (path in self._path_sets["context"] or path not in self._chat_paths):
                contexts[f"notes on {path}"] = self._split[path]["notes"]
        if self._layout.name == "other" and not self._choices:
            contexts["blank fields"] = self._note_blank_fields()
        answer_paths = [
            path for side in ("response", "rejected") for path in self._fields[side][-1:] if path in self._split
        ]
        if len(answer_paths) == 2 and not self._is_legacy:
            # The prompt and the context come from the chosen chat. Keep those of the rejected one where they differ.
            chosen, rejected = (self._split[path] for path in answer_paths)
            for side in ("context", "prompt"):
                contexts[f"rejected {side}"] = cells.clear_texts(rejected[side], pc.equal(rejected[side], chosen[side]))

    def _note_blank_fields(self) -> pa.Array:
        """Name the empty fields before a row's last text, so that equal texts in different fields do not match.

        A null is not noted, because it must give the same sides as a column that another batch lacks.
        """
        notes, has_later_text = [], np.zeros(len(self._batch), bool)
        for path in reversed(self._fields["prompt"]):
            has_text = get_byte_lengths(self._texts["prompt"][path]) > 0
            if (is_noted := has_later_text & ~has_text & np.asarray(self._columns[path].is_valid())).any():
                notes.append(pc.if_else(is_noted, pa.scalar(f"blank: {normalise_name(path)}", cells.TEXT_TYPE), ""))
            has_later_text |= has_text
        return cells.join_columns(reversed(notes), "\n", len(self._batch))

    def _finish_rejected(self, texts: pa.Array) -> pa.Array:
        """Clear the leading turns in a row without a rejected answer, or whose rejected chat restates them."""
        own = self._split.get(self._fields["rejected"][-1])
        if own is None:
            return texts
        is_complete = pc.invert(cells.is_non_empty(own["response"]))
        if self._is_chosen_in_chat:
            is_complete = pc.or_(is_complete, cells.is_non_empty(own["prompt"]))
        return pc.if_else(is_complete, own["response"], texts)


def _format_column(side: str, path: str, column: pa.Array) -> pa.Array:
    if side == "media":
        return pa.array((cells.hash_media([value]) for value in to_values(column)), cells.TEXT_TYPE)
    texts = cells.column_to_text(column)
    # Extra fields are prefixed with their names, so that one value under two names does not match.
    is_extra = side in ("context", "label") and not has_kind(path, side)
    return cells.add_prefix(f"{normalise_name(path)}: ", texts) if is_extra else texts


def _format_system_prompts(column: pa.Array) -> pa.Array:
    if is_string(column.type) and not pc.starts_with(texts := cells.column_to_text(column), "SYSTEM: ").true_count:
        return texts
    return pa.array(map(parse_system_prompt, to_values(column)), cells.TEXT_TYPE)


def _prepend_reasoning(reasoning: str, answer: str) -> str:
    reasoning = markup.remove_think_tags(reasoning)
    return (
        answer
        if markup.split_think_block(answer)[0] == reasoning.strip()
        else markup.add_think_block(reasoning, answer)
    )


def _match_texts(texts: pa.Array, others: pa.Array) -> pa.Array:
    return pc.equal(pc.utf8_trim_whitespace(texts), pc.utf8_trim_whitespace(others))


def _is_concatenation(texts: pa.Array, prompts: pa.Array, responses: pa.Array) -> pa.Array:
    """Return which texts are the prompt followed by the response, apart from whitespace."""
    rows = zip(texts.to_pylist(), prompts.to_pylist(), responses.to_pylist(), strict=True)
    return pa.array([text.split() == prompt.split() + response.split() for text, prompt, response in rows], pa.bool_())


def _remove_media_placeholders(prompts: pa.Array, media: pa.Array) -> pa.Array:
    """Remove tokens such as `<image>` at the start or end of a line, in the rows that have media."""
    if cells.is_all_empty(media):
        return prompts
    placeholders = rf"(?:(?:{markup.MEDIA_PLACEHOLDER})[ \n]*)+"
    stripped = pc.replace_substring_regex(prompts, rf"(?m)(^|\x1e){placeholders}", r"\1")
    stripped = pc.replace_substring_regex(stripped, rf"(?m)[ \n]*{placeholders}($|\x1e)", r"\1")
    return pc.if_else(cells.is_non_empty(media), stripped, prompts)
