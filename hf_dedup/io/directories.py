"""List the data files of a path, a directory or a glob, by split."""

import glob
import json
import os
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from hf_dedup.errors import DedupError
from hf_dedup.io.cards import Config, match_config_files, parse_configs
from hf_dedup.io.discovery import find_files, format_paths, is_output_directory, select_data_files, sort_paths
from hf_dedup.io.files import FORMATS, split_format_suffix
from hf_dedup.io.split_names import SPLIT_WORD, classify_names, classify_paths, find_split_words
from hf_dedup.runtime.progress import print_notice
from hf_dedup.typing import PathLike

CONFIG_NAME = re.compile(r"[\w.+=-]+")
SHARD_NUMBER = re.compile(r"[-_.]\d+[-_]of[-_]\d+.*|[-_.]0\d\d+$")


@dataclass(frozen=True)
class Listing:
    """The files of one source, by split."""

    root: Path
    splits: dict[str, list[Path]]
    origin: str = ""
    card: str | None = None
    manifests: dict[Path, bytes] = field(default_factory=dict)  # by path relative to `root`
    unread: tuple[str, ...] = ()  # see `Part.unread`
    ambiguous_splits: frozenset[str] = frozenset()


def list_files(source: PathLike, *, test_only: bool = False) -> Listing | None:
    """List the files of `source`.

    Args:
        source: A file, a directory, `DIRECTORY:CONFIG` or a glob.
        test_only: List a reference: one split, `test`, with the test files of each benchmark in `source`.

    Returns:
        The listing, or None if `source` matches no file.
    """
    origin = os.fspath(source)
    location, config_name = split_config_suffix(origin)
    path = Path(os.path.expanduser(location))
    if location and os.path.isdir(path):
        readme = path / "README.md"
        card = readme.read_text(encoding="utf-8-sig", errors="replace") if readme.is_file() else None
        listing = replace(_list_directory(path, card, config_name, test_only), card=card)
    elif location and os.path.exists(path):
        listing = Listing(path.parent, {"train": [path]})
    elif matches := sort_paths(Path(match) for match in glob.glob(str(path), recursive=True) if os.path.isfile(match)):
        files, unread = select_data_files(matches)
        root = Path(os.path.commonpath([file.parent for file in files or matches]))
        listing = replace(_group_by_name(root, files, test_only), unread=tuple(unread))
    else:
        return None
    if not any(listing.splits.values()):
        raise DedupError("; ".join([f"{origin} holds no data files ({', '.join(FORMATS)})", *listing.unread]))
    return replace(listing, origin=origin)


def split_config_suffix(origin: str) -> tuple[str, str | None]:
    """Split `DIRECTORY:CONFIG` into the directory and the config. Return `(origin, None)` for anything else."""
    directory, _, config = origin.rpartition(":")
    if not (directory and CONFIG_NAME.fullmatch(config)):
        return origin, None
    has_card = os.path.isfile(os.path.join(os.path.expanduser(directory), "README.md"))
    return (directory, config) if has_card and not os.path.exists(os.path.expanduser(origin)) else (origin, None)


def get_shard_stem(path: Path) -> str:
    """Return the stem of `path` without its shard number.

    >>> get_shard_stem(Path("train-00001-of-00004.parquet"))
    'train'
    """
    return SHARD_NUMBER.sub("", split_format_suffix(path)[0])


def get_name_components(root: Path, file: Path) -> list[str]:
    """Return the names that can indicate the split of `file`: its directories below `root`, and its stem."""
    return [*file.relative_to(root).parent.parts, get_shard_stem(file)]


def _list_directory(directory: Path, card: str | None, config_name: str | None, test_only: bool) -> Listing:
    if config_name is None and any((directory / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return _list_saved_dataset(directory, test_only)
    if config_name is None and is_output_directory(directory):
        shards = groupby(sorted((directory / "data").glob("*.parquet")), get_shard_stem)
        splits = sorted(((name, list(files)) for name, files in shards), key=lambda split: split[0] != "train")
        return _list_declared_splits(directory / "data", dict(splits), test_only)
    all_files = find_files(directory)
    # A card may have been copied without its files, or with those of one config.
    configs = [
        config
        for config in parse_configs(card, str(directory))
        if any(match_config_files(config, directory, all_files).values())
    ]
    if configs or config_name is not None:
        return _list_card_configs(directory, all_files, configs, config_name, test_only)
    files, unread = select_data_files(all_files, prefer_tables=True)
    return replace(_group_by_name(directory, files, test_only), unread=tuple(unread))


def _list_card_configs(
    directory: Path, all_files: list[Path], configs: list[Config], config_name: str | None, test_only: bool
) -> Listing:
    """List one config, as `load_dataset` does, since configs often repeat each other's rows. A reference has all."""
    if config_name is not None:
        selected = [config for config in configs if config.name == config_name]
    else:
        selected = (
            configs if test_only or len(configs) == 1 else [config for config in configs if config.is_default][:1]
        )
    if not selected:
        names = ", ".join(config.name for config in configs) or "none"
        raise DedupError(f"name a config of {directory} as {directory}:CONFIG; those with files are: {names}")
    listings = [_list_config(directory, all_files, config, test_only) for config in selected]
    unread = [entry for listing in listings for entry in listing.unread]
    if test_only:
        test_files = list(dict.fromkeys(file for listing in listings for file in listing.splits["test"]))
        listings = [Listing(directory, {"test": test_files})]
    if config_name is None:
        declared_files = _get_config_files(selected, directory, all_files)
        for config in configs:
            if own_files := _get_config_files([config], directory, all_files) - declared_files:
                unread.append(f"{directory}:{config.name}: only the default config is read; name this one to read it")
                declared_files |= own_files
        other_files, unsupported = select_data_files(file for file in all_files if file not in declared_files)
        unread += unsupported
        if other_files:
            unread.append(f"{format_paths(other_files)}: not in the card's `configs`; name the files to read them")
    return replace(listings[0], unread=tuple(unread))


def _get_config_files(configs: Iterable[Config], directory: Path, all_files: list[Path]) -> set[Path]:
    splits = (files for config in configs for files in match_config_files(config, directory, all_files).values())
    return set(chain.from_iterable(splits))


def _list_config(directory: Path, all_files: list[Path], config: Config, test_only: bool) -> Listing:
    splits, unread = {}, []
    for split, candidates in match_config_files(config, directory, all_files).items():
        files, skipped = select_data_files(candidates, prefer_tables=split is None)
        unread += skipped
        if split is None:
            return replace(_group_by_name(directory, files, test_only), unread=tuple(unread))
        if files:
            splits[split] = files
        elif not skipped and not (test_only and split == "train"):
            unread.append(f"{directory}: no file matches the split {split!r} of the config {config.name!r}")
    return replace(_list_declared_splits(directory, splits, test_only), unread=tuple(unread))


def _list_declared_splits(root: Path, splits: dict[str, list[Path]], test_only: bool) -> Listing:
    if test_only:
        if "test" in splits and len(splits) > 1:
            print_notice(
                f"{root}: only the split test is a reference, not {', '.join(sorted(splits.keys() - {'test'}))}"
            )
        return Listing(root, {"test": splits.get("test") or list(chain.from_iterable(splits.values()))})
    ambiguous = frozenset(name for name, split in classify_names(splits).items() if split and split.is_ambiguous)
    return Listing(root, splits, ambiguous_splits=ambiguous)


def _group_by_name(root: Path, files: list[Path], test_only: bool) -> Listing:
    paths = [get_name_components(root, file) for file in files]
    file_splits = classify_paths(paths)
    splits: dict[str, list[Path]] = {"train": []}
    for file, split in zip(files, file_splits, strict=True):
        # A reference holds evaluation data, so a split word there is meant as one.
        words = find_split_words(split.name) if test_only else None
        splits.setdefault(words[-1] if words else split.name, []).append(file)
    if test_only:
        return Listing(root, {"test": _select_test_files(splits, dict(zip(files, paths, strict=True)))})
    ambiguous = frozenset(split.name for split in file_splits if split.is_ambiguous)
    return Listing(root, {name: files for name, files in splits.items() if files}, ambiguous_splits=ambiguous)


def _select_test_files(splits: dict[str, list[Path]], paths: dict[Path, list[str]]) -> list[Path]:
    """Leave out a file only if it is another split of a benchmark whose test split is there.

    So `gsm8k_train` is left out beside `gsm8k_test`, but `human_eval` and `hellaswag_val` are benchmarks themselves.
    """
    test_files = splits.get("test", [])
    test_keys = {_get_benchmark_key(paths[file]) for file in test_files}
    test_directories = {directory for directory, _ in test_keys}
    selected, skipped = list(test_files), list[Path]()
    for split, files in splits.items():
        for file in files if split != "test" else ():
            directory, benchmark = key = _get_benchmark_key(paths[file])
            is_other_split = benchmark is not None and (
                key in test_keys
                or (not benchmark and directory in test_directories)  # train beside gsm8k_test
                or (split == "train" and (directory, "") in test_keys)  # auxiliary_train beside test
            )
            (skipped if is_other_split else selected).append(file)
    if skipped:
        print_notice(f"not part of the reference, because their test split is: {format_paths(skipped)}")
    return selected


def _get_benchmark_key(path: Sequence[str]) -> tuple[tuple[str, ...], str | None]:
    """Find the first component with a split word. Return the directories above it, and its name without that word."""
    for index, component in enumerate(path):
        # In human_eval/test.jsonl, the directory names the benchmark.
        is_benchmark_name = index + 1 < len(path) and not SPLIT_WORD.sub("", path[index + 1].lower())
        if SPLIT_WORD.search(component.lower()) and not is_benchmark_name:
            return tuple(path[:index]), re.sub(r"[\W_]+", "", SPLIT_WORD.sub("", component.lower()))
    return tuple(path), None


def _list_saved_dataset(directory: Path, test_only: bool) -> Listing:
    """List a `save_to_disk` directory. With its manifests beside the kept shards, `load_from_disk` reads those too."""
    splits, manifests = {}, {}
    try:
        subdirectories = {"train": Path()}
        if (index_file := directory / "dataset_dict.json").is_file():
            manifests[Path(index_file.name)] = index_file.read_bytes()
            subdirectories = {name: _check_file_name(name) for name in json.loads(index_file.read_bytes())["splits"]}
        for name, subdirectory in subdirectories.items():
            split_directory = directory / subdirectory
            state: dict[str, Any] = json.loads((split_directory / "state.json").read_bytes())
            splits[name] = [split_directory / _check_file_name(file["filename"]) for file in state["_data_files"]]
            state["_fingerprint"] = uuid.uuid4().hex[:16]
            manifests[subdirectory / "state.json"] = json.dumps(state).encode()
            manifests[subdirectory / "dataset_info.json"] = (split_directory / "dataset_info.json").read_bytes()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DedupError(f"{directory} looks like the output of save_to_disk, but is incomplete ({error!r})") from None
    return replace(_list_declared_splits(directory, splits, test_only), manifests=manifests)


def _check_file_name(name: str) -> Path:
    """Reject a name in a manifest that would put the copy outside kept/."""
    if Path(name).name != name or name == "..":
        raise ValueError(f"{name} is not a plain file name")
    return Path(name)
