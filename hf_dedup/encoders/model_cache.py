"""The disk cache of what is derived once from a model: its int8 form, or its token vectors."""

import functools
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64

from hf_dedup.errors import DedupError
from hf_dedup.runtime.progress import print_notice
from hf_dedup.runtime.resources import get_cache_directory

CHECKSUM_FILE = "checksum"


def get_models_directory() -> Path:
    return get_cache_directory() / "models"


def prepare_model_directory(
    name: str, description: str, build: Callable[[Path], None], is_current: Callable[[Path], bool] = Path.is_dir
) -> tuple[Path, str]:
    """Return the directory that `build` fills, and its checksum.

    The directory appears atomically, and concurrent processes build it once. It is rebuilt if its checksum is wrong or
    `is_current` returns False.
    """
    directory = get_models_directory() / name
    if not (checksum := _verify_checksum(directory, is_current)):
        from filelock import FileLock

        directory = _get_writable_directory() / name
        staging_directory = directory.with_name(f"{name}.draft")
        try:
            with FileLock(f"{directory}.lock"):
                if not (checksum := _verify_checksum(directory, is_current)):
                    print_notice(f"{description}; this happens once")
                    for stale in (staging_directory, directory):
                        shutil.rmtree(stale, ignore_errors=True)
                    staging_directory.mkdir()
                    build(staging_directory)
                    (staging_directory / CHECKSUM_FILE).write_text(checksum := _compute_checksum(staging_directory))
                    staging_directory.rename(directory)
        except OSError as error:
            raise DedupError(
                f"{description} failed: {error}. Free some space, or set HF_DEDUP_CACHE to a writable directory"
            ) from error
    return directory, checksum


def hash_files(directory: Path, files: Iterable[Path]) -> str:
    """Hash the content of `files` and their paths relative to `directory`."""
    state = xxh3_64()
    for path in sorted(files):
        state.update(path.relative_to(directory).as_posix().encode(errors="replace"))
        if path.stat().st_size:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                state.update(content)
    return state.hexdigest()


def _compute_checksum(directory: Path) -> str:
    return hash_files(directory, (path for path in directory.iterdir() if path.name != CHECKSUM_FILE))


def _verify_checksum(directory: Path, is_current: Callable[[Path], bool]) -> str | None:
    with suppress(OSError, ValueError):
        if (stored_checksum := (directory / CHECKSUM_FILE).read_text()) == _compute_checksum(directory) and is_current(
            directory
        ):
            return stored_checksum
    return None


def _get_writable_directory() -> Path:
    try:
        get_models_directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=get_models_directory()).close()
    except OSError:
        return Path(_get_temporary_directory().name)
    return get_models_directory()


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    print_notice(
        f"{get_cache_directory()} cannot be written, so every run prepares its model again; "
        "set HF_DEDUP_CACHE to a writable directory"
    )
    return tempfile.TemporaryDirectory(prefix="hf_dedup-", ignore_cleanup_errors=True)
