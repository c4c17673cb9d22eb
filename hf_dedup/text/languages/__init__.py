"""Word lists and patterns, in one TOML file per language.

The lists of all languages apply to every text, because rows often mix languages. `en.toml` documents the keys.
"""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

LANGUAGE_DIRECTORY = Path(__file__).parent


@cache
def load_languages() -> dict[str, dict[str, Any]]:
    """Return the parsed language files by language code, in alphabetical order."""
    paths = sorted(LANGUAGE_DIRECTORY.glob("*.toml"))
    return {path.stem: tomllib.loads(path.read_text(encoding="utf-8")) for path in paths}


def list_words(key: str) -> list[str]:
    """Return the whitespace-separated words under `key` in all language files.

    Example:
        >>> {"the", "的"} <= set(list_words("stop_words"))
        True
    """
    return [word for language in load_languages().values() for word in language.get(key, "").split()]


def list_values(table: str, key: str) -> list[Any]:
    """Return the value of `key` in `[table]` from each language file that defines it."""
    return [language[table][key] for language in load_languages().values() if key in language.get(table, {})]


def get_pattern(key: str, table: str = "patterns") -> str:
    """Return an RE2 expression that matches wherever the expression `key` in `[table]` of any language matches."""
    return "|".join(f"(?:{pattern})" for pattern in list_values(table, key))
