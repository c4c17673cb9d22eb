"""Convert anything that a user may pass as data into parts."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.arrow_tables import concat_tables
from hf_dedup.io.conversion import read_in_memory
from hf_dedup.io.directories import Listing, get_name_components, get_shard_stem, list_files, split_config_suffix
from hf_dedup.io.files import FORMATS, read_tables, split_format_suffix
from hf_dedup.io.hub import HUB_ID, load_from_hub
from hf_dedup.io.part import FileTable, Part
from hf_dedup.io.split_column import divide_part, find_split_column
from hf_dedup.io.split_names import (
    SPLIT_WORD,
    Split,
    classify_names,
    classify_paths,
    find_split_words,
    is_eval_split_name,
)
from hf_dedup.io.validation import validate_part
from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings
from hf_dedup.typing import PathLike

type FileReader = Callable[[Path, Settings], FileTable]


def read_parts(data: Any, settings: Settings, read_file: FileReader | None = None) -> list[Part]:
    """Read `data` as one part for each split or named source. A single source with one split is always `train`.

    Args:
        data: A path, glob or Hub id, data in memory, a list of paths, or a mapping of names to any of these.
        settings: The reader options, and `eval_splits`.
        read_file: Replaces the file readers, for an engine that reads on other machines.

    Raises:
        DedupError: The data cannot be read, or `eval_splits` is unset and a part may or may not be for evaluation.

    >>> [part.name for part in read_parts({"web": ["Good soup."], "test": ["Cold tea."]}, Settings())]
    ['web', 'test']
    """
    parts = _SourceReader(settings, read_file).read_source(data)
    if not has_named_parts(data, parts):
        parts = [replace(parts[0], name="train", is_split_ambiguous=False)]
    parts = list(map(validate_part, _rename_duplicates(parts)))
    if settings.eval_splits is None or set(settings.eval_splits) - {"", *(part.name for part in parts)}:
        parts = _divide_by_split_columns(parts, is_mapping=isinstance(data, Mapping))
    if settings.eval_splits is None and (ambiguous := [part.name for part in parts if part.is_split_ambiguous]):
        raise DedupError(
            f"cannot tell whether {', '.join(ambiguous)} is training data or an evaluation split. List the evaluation "
            f'splits in `eval_splits` (--eval-splits NAME, or "" for none); '
            f"the parts are {', '.join(part.name for part in parts)}"
        )
    for part in parts:
        for entry in part.unread:
            print_notice(f"not read: {entry}")
    return _assign_kept_subdirectories(parts)


def has_named_parts(data: Any, parts: Sized) -> bool:
    """Return whether `parts` keep their names, so that a result has `DatasetDict`s. A mapping of one name does."""
    return len(parts) != 1 or isinstance(data, Mapping)


def read_part(name: str, source: Any, settings: Settings) -> Part:
    """Read `source` as one part called `name`: its test split if it has one, or else all its rows."""
    parts = _read_test_parts(source, settings)
    shards = tuple(shard for part in parts for shard in part.shards) if all(part.shards for part in parts) else ()
    return validate_part(
        replace(parts[0], name=name, table=concat_tables([part.table for part in parts]), shards=shards)
    )


def read_test_tables(source: Any, settings: Settings) -> tuple[str, list[pa.Table]]:
    """Read the same rows as `read_part`, but keep benchmarks with different columns apart.

    Returns:
        The origin of `source`, and one table for each run of files or sheets with the same columns.
    """
    parts = _read_test_parts(source, settings)
    groups: list[list[pa.Table]] = []
    for table in (validate_part(part).table for part in parts):
        if not groups or set(groups[-1][0].column_names) != set(table.column_names):
            groups.append([])
        groups[-1].append(table)
    return parts[0].origin, list(map(concat_tables, groups))


def _read_test_parts(source: Any, settings: Settings) -> list[Part]:
    parts = _SourceReader(settings, test_only=True).read_source(source)
    if unread := [entry for part in parts for entry in part.unread]:
        raise DedupError(f"some data would not be read: {'; '.join(unread)}. Select the files to read with a glob")
    return parts


@dataclass(frozen=True)
class _SourceReader:
    settings: Settings
    read_file: FileReader | None = None
    test_only: bool = False  # read a reference: only test splits, and one part for each file or sheet

    def read_source(self, source: Any) -> list[Part]:
        if isinstance(source, str | os.PathLike):
            return self._read_location(source)
        if isinstance(source, Listing):
            return self._read_listing(source)
        if isinstance(source, Mapping):
            if not source:
                raise DedupError("the mapping of names to data is empty")
            return self._read_named_sources([(str(name), value) for name, value in self._select_splits(source).items()])
        if isinstance(source, list | tuple) and source and all(map(_is_path, source)):
            return self._read_named_sources(_name_paths(source))
        return [Part("train", read_in_memory(source))]

    def _read_named_sources(self, named_sources: list[tuple[str, Any]]) -> list[Part]:
        splits_by_name = classify_names(name for name, _ in named_sources)
        parts = []
        for name, source in named_sources:
            source_parts, split = self.read_source(source), splits_by_name[name]
            is_name_explicit = bool(find_split_words(name)) or name in (self.settings.eval_splits or ())
            has_own_splits = any(is_eval_split_name(part.name) or part.is_split_ambiguous for part in source_parts)
            if has_own_splits and not (is_name_explicit and len(source_parts) == 1):
                # The split's name comes first, where it outweighs any split word in `name`.
                parts += [replace(part, name=f"{part.name}_{name}") for part in source_parts]
                continue
            is_ambiguous = bool(split and split.is_ambiguous)
            for part in source_parts:
                if len(source_parts) == 1:
                    part_name = name
                elif split and split != Split("train"):
                    part_name = f"{name}_{part.name.removeprefix('train_')}"
                else:
                    part_name = f"{part.name}_{name}"
                parts.append(replace(part, name=part_name, is_split_ambiguous=is_ambiguous))
        return parts

    def _read_location(self, source: PathLike) -> list[Part]:
        if listing := list_files(source, test_only=self.test_only):
            return self._read_listing(listing)
        origin = os.fspath(source)
        hub_id = HUB_ID.fullmatch(origin) if isinstance(source, str) and not _has_format_suffix(origin) else None
        if not hub_id:
            raise DedupError(
                f"there is no data file or directory {origin!r:.300}. A Hub id is org/name; texts go in a list"
            )
        datasets, card = load_from_hub(hub_id)
        return [replace(part, origin=origin, card=card) for part in self.read_source(datasets)]

    def _read_listing(self, listing: Listing) -> list[Part]:
        tables_by_split: dict[Split, list[FileTable]] = {}
        for name, paths in listing.splits.items():
            file_split = Split(name, name in listing.ambiguous_splits)
            for path in paths:
                for split, table in self._read_sheet_splits(path, file_split):
                    tables_by_split.setdefault(split, []).append(table)
        parts = [
            part for split, tables in tables_by_split.items() for part in self._merge_shards(split, tables, listing)
        ]
        return [replace(parts[0], unread=(*listing.unread, *parts[0].unread)), *parts[1:]]

    def _read_sheet_splits(self, path: Path, file_split: Split) -> list[tuple[Split, FileTable]]:
        """Read the tables of `path`. In a workbook of training data, a sheet's name may give another split."""
        tables = [self.read_file(path, self.settings)] if self.read_file else read_tables(path, self.settings)
        if not self.read_file and not any(len(table) for table, _ in tables):
            print_notice(f"{path} has no rows")
        sheet_splits = classify_paths([[shard.sheet_name] for _, shard in tables])
        if self.test_only and Split("test") in sheet_splits:
            is_skipped = [find_split_words(shard.sheet_name) == ["train"] for _, shard in tables]
            if any(is_skipped):
                print_notice(f"{path}: the training sheets are not part of the reference, because its test sheet is")
            return [(file_split, table) for table, skipped in zip(tables, is_skipped, strict=True) if not skipped]
        if file_split != Split("train"):
            return [(file_split, table) for table in tables]
        return list(zip(sheet_splits, tables, strict=True))

    def _merge_shards(self, split: Split, tables: list[FileTable], listing: Listing) -> list[Part]:
        """Merge the shards of `split` into one part. Tables with different columns each become a part."""
        column_sets = [set(table.column_names) for table, _ in tables if len(table)]
        all_columns = max(column_sets, key=len, default=set())
        if not self.test_only and all(columns <= all_columns for columns in column_sets):
            groups = [(split.name, tables)]
        else:
            groups = [
                (_prefix_name(split.name, shard.sheet_name or get_shard_stem(shard.path)), [(table, shard)])
                for table, shard in tables
            ]
        return [
            Part(
                name,
                concat_tables([table for table, _ in group]),
                listing.origin,
                listing.card,
                tuple(shard for _, shard in group),
                listing.root,
                manifests=listing.manifests,
                unread=tuple(entry for _, shard in group for entry in shard.unread),
                is_split_ambiguous=split.is_ambiguous,
            )
            for name, group in groups
        ]

    def _select_splits(self, splits: Mapping[Any, Any]) -> Mapping[Any, Any]:
        if not (self.test_only and "test" in splits):
            return splits
        if other_names := [str(name) for name in splits if name != "test"]:
            print_notice(f"only the split test is a reference, not {', '.join(other_names)}")
        return {"test": splits["test"]}


def _prefix_name(split_name: str, name: str) -> str:
    has_prefix = name.startswith(split_name) and (name == split_name or SPLIT_WORD.match(name))
    return name if has_prefix else f"{split_name}_{name}"


def _divide_by_split_columns(parts: list[Part], *, is_mapping: bool) -> list[Part]:
    names, divided = [part.name for part in parts], []
    for part in parts:
        column = None if is_eval_split_name(part.name, names) else find_split_column(part.table)
        declared_names = [get_shard_stem(file) for file in part.files]
        if is_mapping or (part.origin and not part.files):  # the user or the Hub named the split
            declared_names.append(part.name)
        is_declared_training = any("train" in find_split_words(name) for name in declared_names)
        if column and (column.has_training_rows or (len(parts) > 1 and not is_declared_training)):
            divided += divide_part(part, column, is_declared_training=is_declared_training)
        else:
            divided.append(part)
    return _rename_duplicates(divided)


def _rename_duplicates(parts: list[Part]) -> list[Part]:
    names = _make_unique(part.name for part in parts)
    return [replace(part, name=name) for part, name in zip(parts, names, strict=True)]


def _assign_kept_subdirectories(parts: list[Part]) -> list[Part]:
    """Give each part a subdirectory of kept/ if two files would otherwise be copied to the same path."""
    shards = [(str(shard.path.relative_to(part.root)).lower(), shard) for part in parts for shard in part.shards]
    copies = Counter(path for path, shard in shards if shard.file_rows is None)
    # The shards of one divided file have the same writer, and make one copy.
    copies.update(
        path for path, _ in {(path, id(shard.write_rows)) for path, shard in shards if shard.file_rows is not None}
    )
    if max(copies.values(), default=1) == 1:
        return parts
    subdirectories = _make_unique(re.sub(r"[^\w-]", "_", part.name).lower() for part in parts)
    return [replace(part, kept_subdirectory=name) for part, name in zip(parts, subdirectories, strict=True)]


def _make_unique(names: Iterable[str]) -> list[str]:
    unique_names: dict[str, None] = {}
    for number, name in enumerate(names, 1):
        while name in unique_names:
            name = f"{name}_{number}"
        unique_names[name] = None
    return list(unique_names)


def _has_format_suffix(name: str) -> bool:
    return split_format_suffix(Path(name))[1] in FORMATS


def _is_path(item: Any) -> bool:
    """Distinguish an item of a list of paths from an item of a list of texts."""
    if isinstance(item, str):
        exists = os.path.exists(split_config_suffix(item)[0])
        return bool(item.strip("./")) and (exists or (_has_format_suffix(item) and len(item.split()) == 1))
    return isinstance(item, os.PathLike)


def _name_paths(sources: Sequence[PathLike]) -> list[tuple[str, Any]]:
    """Name each path by its stem. Numbered shards in one directory, as a shell's glob gives them, are one source."""
    groups: dict[tuple[Path, str, int], list[PathLike]] = {}
    for index, source in enumerate(sources):
        path = Path(source)
        is_shard = path.is_file() and get_shard_stem(path) != split_format_suffix(path)[0]
        groups.setdefault((path.parent, get_shard_stem(path), -1 if is_shard else index), []).append(source)
    # In `data/*/*.jsonl`, the directories below the common one may name the splits.
    first_paths = [Path(os.path.abspath(group[0])) for group in groups.values()]
    root = Path(os.path.commonpath([path.parent for path in first_paths]))
    directories = [get_name_components(root, path)[:-1] for path in first_paths]
    # Files from unrelated trees have ancestors with any names, so deeper ones count only beside a training directory.
    has_train = any(find_split_words(name) == ["train"] for names in directories for name in names)
    directory_splits = classify_paths([names if has_train else names[:1] for names in directories])
    named_sources: list[tuple[str, Any]] = []
    for ((directory, name, _), group), split in zip(groups.items(), directory_splits, strict=True):
        split = split if Path(group[0]).is_file() and not find_split_words(name) else Split("train")
        if len(group) == 1 and split == Split("train"):
            named_sources.append((name, group[0]))
        else:
            ambiguous = frozenset([split.name] if split.is_ambiguous else [])
            listing = Listing(
                directory, {split.name: list(map(Path, group))}, _create_glob(group), ambiguous_splits=ambiguous
            )
            named_sources.append((name, listing))
    return named_sources


def _create_glob(shards: Sequence[PathLike]) -> str:
    """Return a glob that matches `shards`. Their directory is not an input: it may hold other files, and the output."""
    paths = [str(Path(shard)) for shard in shards]
    if len(paths) == 1:
        return paths[0]
    prefix = os.path.commonprefix(paths)  # noqa: RUF071
    suffix = os.path.commonprefix([path.removeprefix(prefix)[::-1] for path in paths])[::-1]  # noqa: RUF071
    return f"{glob.escape(prefix)}*{glob.escape(suffix)}"
