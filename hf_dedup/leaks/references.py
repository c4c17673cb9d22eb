"""Load the references, the benchmarks that training rows must not repeat, from files, the Hub or short names."""

import hashlib
import os
import re
import tempfile
import tomllib
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.io import read_part
from hf_dedup.io.arrow_tables import concat_tables
from hf_dedup.io.hub import list_hub_configs, read_hub_file
from hf_dedup.io.nested_questions import flatten_questions
from hf_dedup.io.sources import read_test_tables
from hf_dedup.io.values import parse_json_value, to_table
from hf_dedup.leaks.items import Item, extract_items, get_checkable_mask
from hf_dedup.settings import Settings


class HubSource(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `benchmarks.toml`, which explains the fields."""

    id: str
    fields: dict[str, str]
    aliases: tuple[str, ...] = ()
    configs: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    archive: str | None = None


BENCHMARKS = msgspec.convert(
    tomllib.loads(Path(__file__).with_name("benchmarks.toml").read_text("utf-8")), dict[str, list[HubSource]]
)


@dataclass(frozen=True)
class Reference:
    """One benchmark. An item's id is its index in `items`."""

    name: str
    origin: str
    items: tuple[Item, ...]

    @property
    def texts(self) -> list[str]:
        return [item.text for item in self.items]

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self.items)).hexdigest()[:32]


def load_references(against: Any, settings: Settings) -> list[Reference]:
    """Load the references in `against`.

    Args:
        against: One source, a list of sources, a mapping of names to sources, or None. A source is anything that
            `clean` reads, the short name of a benchmark, or a `Reference`.
        settings: The run's settings. Its reader options do not apply to references.

    Raises:
        DedupError: A reference cannot be read completely, or has no item that can be checked.

    >>> rows = [{"question": "Which metal is liquid at room temperature?"}]
    >>> [(reference.name, len(reference.items)) for reference in load_references({"exam": rows}, Settings())]
    [('exam', 1)]
    """
    if against is None:
        return []
    if isinstance(against, Mapping | list | tuple) and not against:  # such as a glob that matched nothing
        raise DedupError("`against` holds no reference; give at least one reference, or leave it out")
    if _is_plain_mapping(against):
        return [_load_reference(str(name), source, settings) for name, source in against.items()]
    is_source_list = isinstance(against, list | tuple) and not any(map(_is_plain_mapping, against))  # dicts are rows
    sources: dict[str, Any] = {}
    for source in against if is_source_list else [against]:
        name = base_name = _get_default_name(source)
        number = 1
        while name in sources:
            number += 1
            name = f"{base_name}_{number}"
        sources[name] = source
    return load_references(sources, settings)


def _is_plain_mapping(source: Any) -> bool:
    """Exclude a `DatasetDict`, which is one source whose keys are splits."""
    return isinstance(source, Mapping) and not type(source).__name__.endswith("DatasetDict")


def _get_default_name(source: Any) -> str:
    if isinstance(source, Reference):
        return source.name
    if isinstance(source, str | os.PathLike):
        return re.split(r"[.:@]", Path(source).name)[0] or "reference"
    return "reference"


def _load_reference(name: str, source: Any, settings: Settings) -> Reference:
    if isinstance(source, Reference):
        return replace(source, name=name)
    # The reader options describe the training files, and a reference must be read completely.
    settings = replace(settings, columns=(), encoding=None, delimiter=None, bad_lines="error")
    try:
        if isinstance(source, str) and re.fullmatch(r"[\w+ -]+", source) and not os.path.exists(source):
            origin, tables = source, [_read_benchmark(source, settings)]
        else:
            origin, tables = read_test_tables(source, settings)
        items = [item for table in tables if len(table) for item in extract_items(flatten_questions(table))]
    except (DedupError, OSError) as error:
        hint = " (the option `encoding` does not apply to references)" if "`encoding`" in str(error) else ""
        raise DedupError(f"cannot load the reference {name}: {error}{hint}") from None
    if not get_checkable_mask(items).any():
        raise DedupError(
            f"the reference {name} has no item long enough to check, among {len(items):,}; "
            "its questions belong in a field such as `question`, `prompt` or `text`"
        )
    return Reference(name, origin, tuple(items))


def _read_benchmark(short_name: str, settings: Settings) -> pa.Table:
    key = re.sub("[-_ ]", "", short_name.lower()).replace("+", "plus")
    sources = next((sources for name, sources in BENCHMARKS.items() if key in (name, *sources[0].aliases)), None)
    if sources is None:
        raise DedupError(f"{short_name} is neither a file nor one of the short names: {', '.join(BENCHMARKS)}")
    table, *other_tables = (_read_hub_source(source, settings) for source in sources)
    for other_table in other_tables:
        is_new = pc.invert(pc.is_in(other_table["question"], table["question"]))
        table = concat_tables([table, other_table.filter(is_new)])
    return table


def _read_hub_source(source: HubSource, settings: Settings) -> pa.Table:
    """Read `source`, with its fields renamed to ours."""
    original_names = list(source.fields.values())
    tables = list(_iter_hub_tables(source, settings))
    if not tables or any(set(original_names) - set(table.column_names) for table in tables):
        raise DedupError(f"{source.id} no longer has the fields {', '.join(original_names)}; pass its items as a file")
    return concat_tables([table.select(original_names).rename_columns(list(source.fields)) for table in tables])


def _iter_hub_tables(source: HubSource, settings: Settings) -> Iterator[pa.Table]:
    if source.archive:
        yield from read_hub_file(source.id, source.archive, partial(_read_archive, source=source, settings=settings))
    elif source.files:
        read_fields = partial(_read_json_fields, names=set(source.fields.values()))
        yield from (read_hub_file(source.id, file_name, read_fields) for file_name in source.files)
    else:
        configs = source.configs or list_hub_configs(source.id)
        for split in source.splits:
            yield from (read_part(split, f"{source.id}:{config}:{split}", settings).table for config in configs)


def _read_archive(path: Path, source: HubSource, settings: Settings) -> list[pa.Table]:
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as directory:
        archive.extractall(directory)
        files = [file for split in source.splits for file in sorted(Path(directory, split).glob("*.csv"))]
        return [read_part("test", file, settings).table for file in files]


def _read_json_fields(path: Path, names: set[str]) -> pa.Table:
    """Keep only the fields `names` of each row: LiveCodeBench's rows carry gigabytes of test cases."""
    with path.open("rb") as file:
        rows = (
            map(parse_json_value, filter(bytes.strip, file))
            if path.suffix == ".jsonl"
            else parse_json_value(file.read())
        )
        return to_table([{name: value for name, value in row.items() if name in names} for row in rows])
