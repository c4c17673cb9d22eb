"""Write output files atomically, without replacing an input or a file that another program wrote."""

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hf_dedup.errors import DedupError
from hf_dedup.typing import PathLike


def check_output_file(
    path: PathLike,
    *,
    inputs: Iterable[PathLike] = (),
    overwrite: bool = False,
    is_own_file: Callable[[Path], bool] | None = None,
) -> None:
    """Raise `DedupError` unless `path` may be written. Call it before the work starts.

    Args:
        path: The output file. It may be replaced if it is empty, if `is_own_file` accepts it, or with `overwrite`.
        inputs: Files, directories and glob patterns that the command reads. These are never replaced, even with
            `overwrite`. Entries that are not local paths, such as Hub ids, are ignored.
        overwrite: Allow replacing a file that hf-dedup did not write.
        is_own_file: Tells from an existing file's content whether hf-dedup wrote it as this kind of output.

    Example:
        `check_output_file("report.json", inputs=["data/*.jsonl"], is_own_file=is_json_report)`
    """
    target = Path(path)
    if target.is_dir():
        raise DedupError(f"{path} is a directory; give the path of a file")
    if not target.exists():
        check_parent_directory(target)
    if not target.is_file():  # a new file, or a stream such as /dev/stdout
        return
    is_own = is_own_file is not None and is_own_file(target)
    for source in _expand_inputs(inputs):
        # An earlier report inside an input directory is an output, but any other file there may be data.
        if target.samefile(source) or (not is_own and _is_inside_directory(target, source)):
            raise DedupError(f"{path} is an input of this command and is never replaced; choose another output path")
    if not (is_own or overwrite or target.stat().st_size == 0):
        raise DedupError(f"{path} already exists; choose another path, or replace it with --overwrite (overwrite=True)")
    if not os.access(target, os.W_OK):  # a rename would ignore the file's own permissions
        raise DedupError(f"{path} is read-only; choose another path")


def check_parent_directory(path: Path) -> None:
    """Raise `DedupError` unless the closest existing ancestor of `path` is a writable directory."""
    parent = next(filter(os.path.exists, Path(os.path.realpath(path)).parents))
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise DedupError(f"cannot create {path}: {parent} is not a writable directory")


@contextmanager
def replace_file(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` when the block succeeds.

    If the block raises or the process is killed, `path` is unchanged. Parent directories are created, a symbolic link
    is followed, an existing file keeps its permissions, and an `OSError` becomes a `DedupError`.

    Example:
        `with replace_file("train.parquet") as temporary_path: pq.write_table(table, temporary_path)`
    """
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or pipe cannot be renamed over
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".hf-dedup-", dir=target.parent) as temporary_directory:
            temporary_path = Path(temporary_directory, Path(path).name)
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())  # some file systems report a full disk only here
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
    except OSError as error:
        raise DedupError(f"could not write {path}: {error.strerror or error}") from error


def write_file(path: PathLike, content: str | bytes) -> None:
    """Replace `path` atomically with `content`. Text is written as UTF-8."""
    with replace_file(path) as temporary_path:
        temporary_path.write_bytes(_encode_content(content))


def append_to_file(path: PathLike, content: str | bytes) -> None:
    """Append `content` to `path` and flush it to disk. If the write fails, truncate the file to its earlier size."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab", buffering=0) as file:
            is_regular_file, original_size = os.path.isfile(path), os.fstat(file.fileno()).st_size
            try:
                remaining = memoryview(_encode_content(content))
                while remaining:
                    remaining = remaining[file.write(remaining) :]
                if is_regular_file:
                    os.fsync(file.fileno())
            except BaseException:
                if is_regular_file:
                    file.truncate(original_size)
                raise
    except OSError as error:
        raise DedupError(f"could not write {path}: {error.strerror or error}") from error


def _encode_content(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _expand_inputs(inputs: Iterable[PathLike]) -> Iterator[str]:
    for source in map(os.path.expanduser, filter(None, inputs)):
        matches = [source] if os.path.exists(source) else glob.iglob(source, recursive=True)
        yield from filter(os.path.exists, matches)


def _is_inside_directory(path: Path, directory: str) -> bool:
    """Check the path as written and as resolved, because a file in `directory` may be a symbolic link."""
    parents = {*Path(os.path.abspath(path)).parents, *path.resolve().parents}
    return os.path.isdir(directory) and any(parent.exists() and parent.samefile(directory) for parent in parents)
