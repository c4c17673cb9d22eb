"""Read recipes: TOML files that hold options, and the references and limits of `clean` and `check`."""

import glob
import tomllib
from pathlib import Path
from typing import Any

from hf_dedup.errors import DedupError
from hf_dedup.typing import PathLike

RECIPE_DIRECTORY = Path(__file__).parent
# Entries that are arguments of `clean` and `check`, and not fields of `Settings`.
ARGUMENT_KEYS = (
    "against", "max_leaks", "max_duplicate_share", "max_template_share", "max_filtered_rows", "strict", "baseline",
)  # fmt: skip
PATH_KEYS = ("labels", "dictionaries", "baseline")
SOURCE_KEYS = ("against", "known_bad")  # paths, or else short names, Hub ids or COLUMN=VALUE


def list_shipped_recipes() -> dict[str, Path]:
    """Return the path of each shipped recipe, by name."""
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.toml"))}


def read_recipe_options(recipe: PathLike | None) -> dict[str, Any]:
    """Return the entries of `recipe` that are `Settings` fields, with paths resolved against its directory."""
    return {name: value for name, value in _load_recipe(recipe).items() if name not in ARGUMENT_KEYS}


def read_recipe_arguments(recipe: PathLike | None) -> dict[str, Any]:
    """Return the entries of `recipe` that are in `ARGUMENT_KEYS`, with paths resolved against its directory."""
    return {name: value for name, value in _load_recipe(recipe).items() if name in ARGUMENT_KEYS}


def resolve_against(against: Any, recipe: PathLike | None) -> Any:
    """Return `against`, or the references of `recipe` if `against` is None."""
    return read_recipe_arguments(recipe).get("against") if against is None else against


def _load_recipe(recipe: PathLike | None) -> dict[str, Any]:
    if not recipe:
        return {}
    shipped = list_shipped_recipes()
    path = shipped.get(str(recipe), Path(recipe))
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DedupError(f"cannot read the recipe {recipe} ({error.strerror}); shipped: {', '.join(shipped)}") from None
    except ValueError as error:
        raise DedupError(f"the recipe {recipe} is not valid UTF-8 TOML: {error}") from None
    for name in entries.keys() & {*PATH_KEYS, *SOURCE_KEYS}:
        entries[name] = _resolve_paths(name, entries[name], path)
    return entries


def _resolve_paths(name: str, value: Any, recipe_path: Path) -> Any:
    """Prefix each path in `value`, a string or a list or table of strings, with the directory of `recipe_path`."""
    directory = recipe_path.parent
    match value:
        case list():
            return [_resolve_paths(name, entry, recipe_path) for entry in value]
        case dict():
            return {key: _resolve_paths(name, entry, recipe_path) for key, entry in value.items()}
        case str():
            is_path = name in PATH_KEYS or any(glob.iglob(value, root_dir=directory, recursive=True))
            return str(directory / value) if value and (is_path or (directory / value).exists()) else value
    raise DedupError(f"`{name}` in the recipe {recipe_path} must hold strings, got {value!r}")
