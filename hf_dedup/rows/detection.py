"""Detect the layout from a schema. Only names and types are used, so all batches of a dataset get the same layout."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.values import is_list_type
from hf_dedup.rows.conditional import find_conditional_fields
from hf_dedup.rows.layouts import (
    FIELDS,
    NAMES,
    Layout,
    find_option_fields,
    get_struct_keys,
    has_kind,
    is_id,
    is_media_field,
    is_message_type,
    matches_name,
    may_be_id,
    may_hold_text,
    may_hold_turns,
    normalise_name,
)
from hf_dedup.rows.metadata import is_container, is_metadata_field
from hf_dedup.tables import SCORES, SIDES

type FieldTypes = dict[str, pa.DataType]  # by dotted path


def detect_layout(schema: pa.Schema, columns: Sequence[str] = (), ignore: Sequence[str] = ()) -> Layout:
    """Detect which fields make up which side.

    Args:
        schema: The Arrow schema of the rows.
        columns: The only fields to compare, each as FIELD or SIDE=FIELD, with dots for nested fields.
        ignore: Columns to leave out.

    Returns:
        The layout. `DedupError` is raised if the rows have no text field, or if `columns` names a missing one.

    >>> detect_layout(pa.schema({"instruction": pa.string(), "output": pa.string()})).fields
    {'prompt': ('instruction',), 'response': ('output',)}
    """
    types = {field.name: field.type for field in schema}
    layout = _build_explicit_layout(types, columns) if columns else _Detector().detect_layout(types, ignore)
    if not layout.fields.keys() - {"label", "media"}:
        found = ", ".join(f"{name} ({data_type})" for name, data_type in types.items()) or "none"
        raise DedupError(f"found no text to compare; name a text field with `columns`. The columns are: {found}")
    return layout


def detect_legacy_layout(schema: pa.Schema, layout: Layout) -> Layout:
    """Return the layout that release 0.2 detected for the rows whose current layout is `layout`."""
    if layout.name == "columns" or not layout.fields:
        return replace(layout, metadata=())
    types = {field.name: field.type for field in schema}

    def list_used_columns(candidate: Layout) -> set[str]:
        paths = (*candidate.paths, *candidate.conditional, *candidate.metadata)
        return {path if path in types else path.partition(".")[0] for path in paths}

    # The `ignore` argument is not stored, but it accounts for every column that the layout could use and does not.
    ignore = list_used_columns(_Detector().detect_layout(types, ())) - list_used_columns(layout)
    return _Detector(is_legacy=True).detect_layout(types, sorted(ignore))


@dataclass(frozen=True)
class _Detector:
    is_legacy: bool = False  # reproduce release 0.2

    def detect_layout(self, types: FieldTypes, ignore: Sequence[str]) -> Layout:
        types = {name: data_type for name, data_type in types.items() if name not in ignore}
        generated = _find_generated_columns({*types, *ignore})
        user_types = {name: data_type for name, data_type in types.items() if name not in generated}
        layout = self.assign_sides(_select_content_columns(user_types))
        if not self.is_legacy:
            layout = _separate_metadata(layout, user_types)
        return replace(layout, conditional=tuple(sorted(find_conditional_fields(types, layout))))

    def assign_sides(self, types: FieldTypes) -> Layout:
        """Find a known layout among the columns, or else among their nested fields, and add the remaining fields."""
        types = types if self.is_legacy else dict(_unwrap_requests(types))
        layout = self._match_known_layout(types)
        if layout is None:
            types = dict(self._iter_leaves(types))
            layout = self._match_known_layout(types) or Layout("other", {})
        fields = {side: list(layout.fields.get(side, ())) for side in SIDES}
        assigned = layout.paths
        remaining = {path: data_type for path, data_type in types.items() if path not in assigned}
        for path in self._find_fields(remaining, "context") + self._find_fields(remaining, "tools") if assigned else ():
            fields["context"].append(path)
            del remaining[path]
        for path, data_type in sorted(self._iter_leaves(remaining), key=lambda leaf: leaf[0].lower()):
            is_ground_truth = bool(assigned) and not self.is_legacy and has_kind(path, "ground_truth")
            if is_media_field(path, data_type):
                fields["media"].append(path)
            elif has_kind(path, "label") or is_ground_truth or not may_hold_text(data_type):
                fields["label"].append(path)
            else:
                fields["context" if assigned else "prompt"].append(path)
        return Layout(layout.name, {side: tuple(paths) for side, paths in fields.items() if paths})

    def _find_fields(self, types: FieldTypes, kind: str) -> list[str]:
        """Return the fields of one kind, in the priority order of `names.toml`."""
        names = [name for name in FIELDS[kind] if not (self.is_legacy and name in NAMES["new_names"])]
        paths = [path for path in types if normalise_name(path) in names]
        return sorted(paths, key=lambda path: (names.index(normalise_name(path)), path))

    def _iter_leaves(self, types: FieldTypes) -> Iterator[tuple[str, pa.DataType]]:
        for path, data_type in types.items():
            is_atomic = is_media_field(path, data_type) or is_message_type(data_type) or has_kind(path, "label")
            if pa.types.is_struct(data_type) and not is_atomic:
                children = {f"{path}.{field.name}": field.type for field in data_type if not may_be_id(field.name)}
                yield from self._iter_leaves(children)
            else:
                yield path, data_type

    def _match_known_layout(self, types: FieldTypes) -> Layout | None:
        texts = {path: data_type for path, data_type in types.items() if may_hold_text(data_type)}
        chosen, rejected = self._find_fields(texts, "chosen")[:1], self._find_fields(texts, "rejected")[:1]
        preference = chosen + rejected if chosen and rejected else []
        prompts, chats = self._find_prompts(types, texts, has_preference=bool(preference))
        if not (prompts or chats or preference):
            return None

        choices = [] if chats else self._find_fields(types, "choices")[:1] or find_option_fields(types)
        unassigned = {path: data_type for path, data_type in types.items() if path not in choices}
        responses = self._find_fields(unassigned, "response")
        if prompts and has_kind(prompts[0], "text"):  # a number or a target answers a question, but labels plain text
            responses = [path for path in responses if path in texts and normalise_name(path) != "target"]
        answers = (preference + (self._find_fields(unassigned, "answer") if choices else []) + responses)[:1]
        # As in ms-swift, the chosen answer may be the ordinary response, or the end of the chat.
        if not preference and (self.is_legacy or not (answers or chats)):
            rejected = []
        has_plain_answer = bool(answers) and not (self.is_legacy or chats or choices or rejected)
        reasoning = self._find_fields(texts, "reasoning")[:1] if has_plain_answer else []

        leading = self._find_fields(texts, "history")[:1] + prompts + choices + chats
        turn_fields = [path for path in leading + answers if path not in choices and may_hold_turns(path, types[path])]
        leading_turns = [path for path in turn_fields if path in leading]
        fields = {
            "context": turn_fields,
            "prompt": leading + [path for path in turn_fields if path in answers],
            "response": leading_turns + reasoning + answers,
            # Both answers follow the same leading turns, so a swapped preference swaps the two sides exactly.
            "rejected": leading_turns + rejected if rejected else [],
        }
        if not (prompts or chats or turn_fields):  # two whole transcripts
            del fields["prompt"]
        name = (
            "dpo" if rejected else "multiple choice" if choices else self._name_layout(types, prompts, chats, answers)
        )
        return Layout(name, {side: tuple(paths) for side, paths in fields.items()})

    def _find_prompts(self, types: FieldTypes, texts: FieldTypes, has_preference: bool) -> tuple[list[str], list[str]]:
        """Return the prompt fields, and at most one chat field."""
        prompts = self._find_fields(texts, "prompt")
        chats = self._find_fields(texts, "chat")
        chats += [path for path, data_type in texts.items() if is_list_type(data_type) and is_message_type(data_type)]
        other_kinds = ("prompt", "history", "response", "chosen", "rejected")
        claimed = {path for kind in other_kinds for path in self._find_fields(texts, kind)}
        # Next to a prompt and a preference, a chat only restates them.
        chats = [] if prompts and has_preference else [path for path in chats if path not in claimed][:1]
        if chats or "assistant" not in map(normalise_name, types):  # `user` then names the author
            prompts = [path for path in prompts if normalise_name(path) not in ("user", "human")]
        if not (prompts or chats):
            prompts = (self._find_fields(texts, "text") or self._find_fields(texts, "source"))[:1]
        return prompts, chats

    def _name_layout(self, types: FieldTypes, prompts: list[str], chats: list[str], answers: list[str]) -> str:
        if (answers or chats) and any(pa.types.is_boolean(types[path]) for path in self._find_fields(types, "label")):
            return "kto"
        if not (answers or self.is_legacy):
            has_message_prompt = not chats and may_hold_turns(prompts[0], types[prompts[0]])
            if self._find_fields(types, "ground_truth") or (has_message_prompt and has_kind(prompts[0], "prompt")):
                return "rl"
        if chats:
            return "sharegpt" if "from" in get_struct_keys(types[chats[0]]) else "messages"
        if not answers:
            return "text"
        names_by_prompt = {"instruction": "alpaca", "question": "question/answer"}
        return names_by_prompt.get(normalise_name(prompts[0]), "prompt/completion")


def _find_generated_columns(names: set[str]) -> set[str]:
    """Return the columns that an earlier run or `map` function added."""
    base_names = {name: re.sub("^(dedup_)+", "", name) for name in names}
    count_copies = list(base_names.values()).count
    generated = {*SCORES.names, "fingerprint", "skeleton", "embedding", "minhash"}
    # Each run adds one copy of every column. If a common name has more copies than that, the first is the user's.
    run_count = max(count_copies("contamination_score"), count_copies("leak_score"))
    user_columns = {name for name in ("verdict", "reason", "group_size") if count_copies(name) > run_count}
    user_columns |= {"skeleton"} if count_copies("skeleton") > max(run_count, 1) else set()
    return {name for name, base_name in base_names.items() if base_name in generated} - user_columns


def _select_content_columns(types: FieldTypes) -> FieldTypes:
    """Leave out the columns whose names suggest metadata, unless the rows have no other text."""
    without_ids = {name: data_type for name, data_type in types.items() if not may_be_id(name)}
    is_source_content = any(has_kind(name, "made_from_source") for name in without_ids) and (
        "target" in map(normalise_name, without_ids)
        or not any(has_kind(name, "chat", "prompt", "text") for name in without_ids)
    )
    content = {
        name: data_type
        for name, data_type in without_ids.items()
        if (is_source_content and has_kind(name, "source")) or not matches_name(name, "top_level")
    }
    for candidates in (content, without_ids):
        if any(may_hold_text(data_type) and not has_kind(name, "label") for name, data_type in candidates.items()):
            return candidates
    return {name: data_type for name, data_type in types.items() if not is_id(name)}


def _unwrap_requests(types: FieldTypes) -> Iterator[tuple[str, pa.DataType]]:
    """Replace a prompt column that holds an API request, such as OpenAI's `input`, with its fields."""
    for path, data_type in types.items():
        is_prompt = has_kind(path, "prompt")
        if path == "input" and "non_preferred_output" in types and isinstance(data_type, pa.JsonType):
            yield from (("input.messages", data_type), ("input.tools", data_type))  # only some rows have tools
        elif is_prompt and pa.types.is_struct(data_type) and any(has_kind(key, "chat") for key in data_type.names):
            yield from ((f"{path}.{field.name}", field.type) for field in data_type)
        else:
            yield path, data_type


def _separate_metadata(layout: Layout, types: FieldTypes) -> Layout:
    """List the fields that may be metadata in `Layout.metadata`, and take them off the sides."""
    if layout.name == "other":
        required = {path for path in layout.fields.get("prompt", ()) if not is_metadata_field(path, layout)}
        required = required or set(layout.fields.get("prompt", ()))
    else:
        required = {path for side in ("prompt", "response", "rejected") for path in layout.fields.get(side, ())}
    assigned, parents = layout.paths, {path.rpartition(".")[0] for path in required}

    def iter_metadata_fields(candidates: FieldTypes, is_nested: bool) -> Iterator[str]:
        for path, data_type in candidates.items():
            if path in required or has_kind(path, "label", "media"):
                continue
            # A nested `index` or `source` is content, as in an answer span.
            is_candidate = not is_nested or may_be_id(path) or not matches_name(path, "top_level")
            if is_candidate and path not in parents and (is_container(path) or is_metadata_field(path, layout)):
                yield path
            elif pa.types.is_struct(data_type) and path not in assigned:
                yield from iter_metadata_fields({f"{path}.{field.name}": field.type for field in data_type}, True)

    metadata = set(iter_metadata_fields(types, False))
    prefixes = tuple(f"{path}." for path in metadata)
    fields = {
        side: tuple(path for path in paths if path not in metadata and not path.startswith(prefixes))
        for side, paths in layout.fields.items()
    }
    return Layout(layout.name, {side: paths for side, paths in fields.items() if paths}, (), tuple(sorted(metadata)))


def _iter_all_paths(types: FieldTypes) -> Iterator[tuple[str, pa.DataType]]:
    for path, data_type in types.items():
        yield path, data_type
        if pa.types.is_struct(data_type):
            yield from _iter_all_paths({f"{path}.{field.name}": field.type for field in data_type})


def _resolve_field(name: str, types: FieldTypes) -> tuple[str, pa.DataType]:
    """Return the field that `name` refers to. Any path inside JSON or a null column is accepted."""
    all_types = dict(_iter_all_paths(types))
    for path in sorted(all_types, key=lambda path: path != name):
        if path.lower() == name.lower():
            return path, all_types[path]
    for path, data_type in all_types.items():
        if name.startswith(f"{path}.") and (pa.types.is_null(data_type) or isinstance(data_type, pa.JsonType)):
            return name, data_type
    raise DedupError(f"there is no column {name!r}; the columns are: {', '.join(all_types)}")


def _build_explicit_layout(types: FieldTypes, columns: Sequence[str]) -> Layout:
    explicit: dict[str, list[str]] = {side: [] for side in SIDES}
    without_side: FieldTypes = {}
    for column in columns:
        side, equals_sign, name = column.partition("=")
        if not equals_sign or column in types:
            without_side.update([_resolve_field(column, types)])
        elif side in SIDES:
            explicit[side].append(_resolve_field(name, types)[0])
        else:
            raise DedupError(f"there is no side {side!r} in columns={column!r}; the sides are: {', '.join(SIDES)}")
    detected = _Detector().assign_sides(without_side).fields
    if not explicit["prompt"] and not detected.keys() - {"label", "media"}:
        detected = {"prompt": tuple(without_side)}  # fields that the user names are text, even if they are numbers
    fields = {side: (*paths, *detected.get(side, ())) for side, paths in explicit.items()}
    return Layout("columns", {side: paths for side, paths in fields.items() if paths})
