"""Read the configs and splits that a dataset card declares."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_dedup.errors import DedupError

FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)^---", re.DOTALL | re.MULTILINE)
CONFIGS_KEY = re.compile(r"^configs\s*:", re.MULTILINE)


class Config(NamedTuple):
    name: str
    is_default: bool
    data_directory: str
    patterns_by_split: dict[str, list[str]]  # empty if the files' names give the splits


def parse_configs(card: str | None, origin: str) -> list[Config]:
    """Parse the `configs` in the YAML header of `card`. `origin` names the dataset in the error for a malformed one."""
    if not (header := FRONT_MATTER.match(card or "")) or not CONFIGS_KEY.search(header[1]):
        return []
    import yaml

    try:
        entries = yaml.safe_load(header[1])["configs"] or []
        # Old cards list only the names of their configs.
        return [_parse_config(entry) for entry in entries if not isinstance(entry, str)]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, RecursionError) as error:
        raise DedupError(f"the `configs` in the README.md of {origin} are malformed ({error!r:.200})") from None


def _parse_config(entry: dict[str, Any]) -> Config:
    name, data_files = str(entry.get("config_name", "default")), entry.get("data_files") or []
    if isinstance(data_files, dict):
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    patterns_by_split: dict[str, list[str]] = {}
    for item in _as_list(data_files):
        split, patterns = ("train", item) if isinstance(item, str) else (str(item["split"]), item["path"])
        patterns_by_split.setdefault(split, []).extend(map(os.fspath, _as_list(patterns)))
    is_default = bool(entry.get("default")) or name == "default"
    return Config(name, is_default, os.fspath(entry.get("data_dir") or ""), patterns_by_split)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def match_config_files(config: Config, root: Path, files: Sequence[Path]) -> dict[str | None, list[Path]]:
    """Return those of `files`, all below `root`, that belong to each split of `config`.

    The only key is None if the config declares no splits.
    """
    directory = root / config.data_directory
    if not config.patterns_by_split:
        return {None: [file for file in files if file.is_relative_to(directory)]}
    files_by_split: dict[str | None, list[Path]] = {}
    for split, patterns in config.patterns_by_split.items():
        recursive_patterns = (re.sub(r"\*\*(?=[^/])", "**/*", pattern) for pattern in patterns)  # as in data/**.csv
        matches = {
            directory / match
            for pattern in recursive_patterns
            for match in glob.glob(pattern, root_dir=directory, recursive=True)
        }
        files_by_split[split] = [file for file in files if file in matches]
    return files_by_split
