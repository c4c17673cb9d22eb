"""Build the shell command that repeats a run."""

import shlex
from typing import Any

from hf_dedup.io import Part
from hf_dedup.publish.origins import is_file_name
from hf_dedup.run import Run
from hf_dedup.tables import INDEX_PREFIX


def build_command(run: Run) -> str:
    """Return the `hf-dedup clean` command for `run`. DATA and REFERENCE are placeholders for in-memory inputs."""
    arguments = ["hf-dedup", "clean", *_format_inputs(run.parts)]
    for reference in run.references:
        is_eval_split = reference["name"] in run.offsets.names or reference["name"].startswith(INDEX_PREFIX)
        if not is_eval_split:
            arguments += ["--against", f"{reference['name']}={reference['origin'] or 'REFERENCE'}"]
    for name, value in run.settings.get_overrides().items():
        arguments += _format_option(f"--{name.replace('_', '-')}", value)
    return shlex.join([*arguments, "-o", "cleaned"])


def _format_inputs(parts: list[Part]) -> list[str]:
    """Return one argument per source. A directory or Hub id given as NAME=DATA has parts train_NAME, test_NAME."""
    parts_by_source: dict[str | int, list[Part]] = {}
    for part_index, part in enumerate(parts):
        has_splits = part.origin and not is_file_name(part.origin)
        parts_by_source.setdefault(part.origin if has_splits else part_index, []).append(part)
    has_default_name = [part.name for part in parts] == ["train"]
    arguments = []
    for first, *others in parts_by_source.values():
        name = first.name
        while name and not all(other.name.endswith(f"_{name}") for other in others):
            name = name.partition("_")[2]
        origin = first.origin or "DATA"
        arguments.append(f"{name}={origin}" if name and not has_default_name else origin)
    return arguments


def _format_option(flag: str, value: Any) -> list[str]:
    if value is True:
        return [flag]
    if isinstance(value, dict):
        value = [f"{name}={entry}" for name, entry in value.items()]
    values = (value or [""]) if isinstance(value, list | tuple) else [value]
    return [argument for entry in values for argument in (flag, str(entry))]
