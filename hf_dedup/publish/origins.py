"""Rewrite the local paths of a run: absolute for storage, and base names only for the Hub."""

import glob
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hf_dedup.io.directories import split_config_suffix
from hf_dedup.io.files import FORMATS, split_format_suffix
from hf_dedup.io.hub import HUB_ID
from hf_dedup.run import Run

# The directories of an absolute, home or dot path, or of a relative path to a JSON Lines file, within prose.
DIRECTORY_PREFIX = re.compile(
    r"(?<![\w.~])(?:[~.]*|[A-Za-z]:)(?:[/\\][^\s/\\]+)+[/\\]|(?:[^\s/\\]+[/\\])+(?=\S+\.jsonl)"
)


def strip_local_paths(run: Run) -> Run:
    """Return `run` with each local path reduced to its base name. Hub ids are unchanged."""
    run = _map_origins(run, get_public_name)
    settings = run.settings
    settings = replace(
        settings,
        labels=settings.labels and _get_base_name(settings.labels),
        dictionaries=tuple(map(_get_base_name, settings.dictionaries)),
        known_bad=tuple(entry if "=" in entry else get_public_name(entry) for entry in settings.known_bad),
        calibration=settings.calibration and DIRECTORY_PREFIX.sub("", settings.calibration),
    )
    return replace(run, settings=settings)


def make_paths_absolute(run: Run) -> Run:
    """Return `run` with absolute origins. From another working directory, `data/train` would look like a Hub id."""
    return _map_origins(run, _make_absolute)


def is_file_name(origin: str) -> bool:
    """Return whether `origin` names one data file, and not a directory, a glob pattern or a Hub id."""
    return split_format_suffix(Path(origin))[1] in FORMATS and not glob.has_magic(origin)


def get_public_name(origin: str) -> str:
    """Return `origin` if it is a Hub id, and otherwise its base name."""
    is_hub_id = HUB_ID.fullmatch(origin) and not (
        is_file_name(origin) or os.path.exists(split_config_suffix(origin)[0])
    )
    return origin if is_hub_id else _get_base_name(origin)


def _make_absolute(origin: str) -> str:
    origin = os.path.expanduser(origin)
    path, config = split_config_suffix(origin)
    if os.path.exists(path):
        return os.path.abspath(path) + (f":{config}" if config else "")
    return os.path.join(glob.escape(os.getcwd()), origin) if glob.glob(origin, recursive=True) else origin


def _map_origins(run: Run, transform: Callable[[str], str]) -> Run:
    model = run.settings.model
    return replace(
        run,
        parts=[replace(part, origin=transform(part.origin)) for part in run.parts],
        references=[{**reference, "origin": transform(reference["origin"])} for reference in run.references],
        settings=replace(run.settings, model=transform(model) if isinstance(model, str) else model),
        profile=replace(run.profile, model=run.profile.model and transform(run.profile.model)),
    )


def _get_base_name(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
