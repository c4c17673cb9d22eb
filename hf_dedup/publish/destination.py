"""Validate the path of an output directory, and replace the directory atomically."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from hf_dedup.errors import DedupError
from hf_dedup.publish.state import read_manifest
from hf_dedup.runtime.files import check_parent_directory
from hf_dedup.typing import PathLike


class _Destination(NamedTuple):
    """An output directory and the hidden sibling paths that are used to replace it."""

    directory: Path
    staging: Path
    backup: Path
    lock: Path

    @classmethod
    def from_path(cls, out: PathLike) -> "_Destination":
        directory = Path(os.path.realpath(out))
        siblings = (directory.parent / f".{directory.name}.hf-dedup-{suffix}" for suffix in ("new", "old", "lock"))
        return cls(directory, *siblings)


def check_destination(out: PathLike, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Raise `DedupError` unless an output directory may be written at `out`.

    Args:
        out: The output directory.
        inputs: The inputs of the run, which `out` must not overlap. Entries that are not local paths are ignored.
        overwrite: Allow replacing an earlier output of hf-dedup.
    """
    destination = _resolve_destination(out, inputs)
    recover_destination(out)
    _check_existing_content(destination.directory, out, overwrite)


def recover_destination(out: PathLike) -> None:
    """Restore the earlier output at `out` if a process was killed between the two renames of an overwrite.

    Call this before reading any file in `out`, such as `labels.jsonl`. It does nothing in any other state.
    """
    destination = _Destination.from_path(out)
    if os.path.exists(destination.backup) and not os.path.exists(destination.directory):
        with _hold_lock(destination.lock):
            _recover_replacement(destination)


@contextmanager
def replace_directory(out: PathLike, inputs: Iterable[PathLike], overwrite: bool) -> Iterator[Path]:
    """Yield an empty staging directory, and rename it to `out` when the block succeeds.

    The arguments are those of `check_destination`. Files that the user added to an earlier output are preserved.
    """
    destination = _resolve_destination(out, inputs)
    try:
        # While the lock is held, an existing staging or backup directory belongs to a process that was killed.
        with _hold_lock(destination.lock):
            _recover_replacement(destination)
            _check_existing_content(destination.directory, out, overwrite)
            destination.staging.mkdir()
            try:
                yield destination.staging
                if destination.directory.exists():
                    _copy_user_files(destination.directory, destination.staging)
                    destination.directory.rename(destination.backup)
                destination.staging.rename(destination.directory)
            finally:
                _recover_replacement(destination)
    except OSError as error:
        raise DedupError(f"could not write {out}: {error}") from error


def _resolve_destination(out: PathLike, inputs: Iterable[PathLike]) -> _Destination:
    destination = _Destination.from_path(out)
    directory = destination.directory
    for input_path in filter(os.path.exists, map(os.path.expanduser, inputs)):
        resolved = Path(input_path).resolve()
        if directory.is_relative_to(resolved) or resolved.is_relative_to(directory):
            raise DedupError(f"the output {out} overlaps the input {input_path}; choose another directory")
    if os.path.ismount(directory) or Path.cwd().is_relative_to(directory):
        raise DedupError(f"{out} is a mount point or contains the working directory; choose a subdirectory of it")
    check_parent_directory(Path(out))
    return destination


def _check_existing_content(directory: Path, out: PathLike, overwrite: bool) -> None:
    if not os.path.lexists(directory):
        return
    if not (directory.is_dir() and os.access(directory, os.R_OK)):
        raise DedupError(f"{out} exists and is not a readable directory; choose another path")
    if not any(directory.iterdir()):
        return
    if read_manifest(directory) is None:
        raise DedupError(
            f"{out} is not empty and is not an output of hf-dedup, so it is never replaced; choose another directory"
        )
    if not overwrite:
        raise DedupError(f"{out} contains an earlier output; replace it with --overwrite (overwrite=True)")


@contextmanager
def _hold_lock(path: Path) -> Iterator[None]:
    """Hold a file lock, and delete its file before release. `FileLock` detects a deleted file and creates a new one."""
    with FileLock(path):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                path.unlink()


def _recover_replacement(destination: _Destination) -> None:
    """Roll back an unfinished replacement. The backup is deleted only after the staging directory was renamed."""
    if destination.backup.exists() and destination.staging.exists():
        destination.backup.rename(destination.directory)
    for leftover in filter(Path.exists, (destination.backup, destination.staging)):
        shutil.rmtree(leftover)


def _copy_user_files(directory: Path, staging: Path) -> None:
    """Copy every file that the manifest does not list, such as review labels, into the staging directory."""
    manifest = read_manifest(directory)
    own_files = {Path(name) for name in manifest["files"]} if manifest else set()
    own_directories = {parent for path in own_files for parent in path.parents}
    for path in sorted(directory.rglob("*")):
        relative_path = path.relative_to(directory)
        target = staging / relative_path
        if path.is_dir() and not path.is_symlink():
            if relative_path not in own_directories:
                target.mkdir(parents=True, exist_ok=True)
        elif relative_path not in own_files:
            if os.path.lexists(target):
                raise DedupError(f"{path} was not written by hf-dedup, and the new output uses that path; move it")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target, follow_symlinks=False)
    shutil.copymode(directory, staging)
