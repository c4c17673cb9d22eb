"""Validate the arguments of `compare`, `search` and `group`."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.settings import MODEL_OPTIONS, TEXT_OPTIONS, Settings
from hf_dedup.text.arrays import as_array


def build_text_settings(options: Mapping[str, Any]) -> Settings:
    """Build `Settings` from `options`, which may hold only text and model options."""
    for name in options:
        validate_choice("an option", name, TEXT_OPTIONS + MODEL_OPTIONS)
    return Settings.from_options(**options)


def validate_choice(parameter: str, value: Any, choices: Collection[str]) -> None:
    """Raise `DedupError` unless `value` is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise DedupError(f"{parameter} must be one of {', '.join(choices)}, got {value!r:.80}")


def validate_texts(parameter: str, texts: Any) -> pa.Array:
    """Convert a string or a column of strings to one array. A null becomes an empty string."""
    try:
        if isinstance(texts, Mapping | bytes):
            raise TypeError(f"got {type(texts).__name__}")
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            texts = pa.array([texts] if isinstance(texts, str) else list(texts), pa.large_string(), from_pandas=True)
        return as_array(texts)
    except (TypeError, UnicodeError, pa.ArrowException) as error:
        raise DedupError(f"{parameter} must be a text or a column of texts in valid Unicode: {error!s:.200}") from None
