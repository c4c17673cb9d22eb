"""Format multiple-choice rows as text: lettered choices, and the text of the correct one."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

import pyarrow as pa

from hf_dedup.io.values import to_values
from hf_dedup.rows import cells
from hf_dedup.rows.layouts import find_option_fields, has_kind


def format_choice_fields(columns: Mapping[str, pa.Array], fields: Mapping[str, Sequence[str]]) -> dict[str, pa.Array]:
    """Return the text of the choice and answer fields by path, or an empty dict if the layout has no choices.

    Args:
        columns: The values of each field, by path.
        fields: The layout's fields by side. The first choice field gets all choices, and the others are empty.
    """
    prompts = fields.get("prompt", ())
    paths = [path for path in prompts if has_kind(path, "choices")][:1] or find_option_fields(prompts)
    if not paths:
        return {}
    empty = cells.make_empty_texts(len(columns[paths[0]]))
    answer_paths = [path for path in fields.get("response", ()) if has_kind(path, "answer", "response")][-1:]
    answers = cells.column_to_text(columns[answer_paths[0]]) if answer_paths else empty
    choices, answers = _format_choices([columns[path] for path in paths], answers)
    return {**dict.fromkeys(paths, empty), paths[0]: choices, **dict.fromkeys(answer_paths, answers)}


def _format_choices(columns: list[pa.Array], answers: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each row's choices, one per line, and its answer text. `columns` is one list column, or one per choice."""
    choice_texts, answer_texts = [], []
    for values, answer in zip(zip(*map(to_values, columns), strict=True), answers.to_pylist(), strict=True):
        choices = cells.decode_json_string(values[0]) if len(columns) == 1 else list(values)
        if not isinstance(choices, list | dict):  # already formatted
            choice_texts.append(cells.value_to_text(choices))
            answer_texts.append(answer)
            continue
        labels, texts = _split_labels(choices)
        letters = [ascii_uppercase[index] if index < 26 else str(index + 1) for index in range(len(texts))]
        choice_texts.append("\n".join(f"{letter}. {text}" for letter, text in zip(letters, texts, strict=True) if text))
        # Later entries take priority: a choice's own label, then its letter, then its zero-based index.
        text_by_key = {
            key.upper(): text
            for keys in (map(str, range(len(texts))), ascii_uppercase, labels)
            for key, text in zip(keys, texts, strict=False)
        }
        answer_texts.append(text_by_key.get(answer.strip().upper()) or answer)
    return pa.array(choice_texts, cells.TEXT_TYPE), pa.array(answer_texts, cells.TEXT_TYPE)


def _split_labels(choices: list[Any] | dict[str, Any]) -> tuple[list[str], list[str]]:
    """Return the choices' own labels, if they have any, and their texts."""
    labels: list[Any] = []
    if isinstance(choices, list):
        texts = choices
        if all(isinstance(choice, dict) and "text" in choice for choice in choices):
            labels, texts = [choice.get("label") for choice in choices], [choice["text"] for choice in choices]
    elif isinstance(choices.get("text"), list):
        labels, texts = choices.get("label") or [], choices["text"]
    else:
        labels = sorted(key for key, text in choices.items() if text is not None)
        texts = [choices[label] for label in labels]
    return list(map(cells.value_to_text, labels)), list(map(cells.value_to_text, texts))
