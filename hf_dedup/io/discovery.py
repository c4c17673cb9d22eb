"""Find the files below a directory, and separate data from the files that are skipped."""

import mimetypes
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hf_dedup.errors import DedupError
from hf_dedup.io.files import FORMATS, describe_unsupported_format, split_format_suffix
from hf_dedup.runtime.progress import print_notice

# Documentation, manifests, and the marker and lock files of other tools. These are not worth a notice.
METADATA_FILE = re.compile(
    r"(?i)(readme|licen[cs]e|notice|requirements|changelog)([-_.][\w-]+)?\.(txt|md|rst)|readme|licen[cs]e|notice|makefile"
    r"|dataset_infos?\.json|_success|_(common_)?metadata|\._.*|~\$.*|\.~lock.*|thumbs\.db|desktop\.ini"
)
NON_DATA_SUFFIXES = {
    ".bib", ".cff", ".cfg", ".crc", ".css", ".html", ".ini", ".ipynb", ".js", ".lock", ".log", ".md", ".md5", ".pdf",
    ".py", ".pyc", ".rst", ".sh", ".sha256", ".toml", ".yaml", ".yml",
}  # fmt: skip
MEDIA_TYPES = ("image/", "audio/", "video/", "font/")
TOOL_DIRECTORIES = {".git", ".cache", ".huggingface", "__MACOSX", "__pycache__"}
MAX_LISTED_PATHS = 5


def is_output_directory(directory: Path) -> bool:
    """Return whether `directory` was written by `Result.save`."""
    return all((directory / name).exists() for name in ("README.md", "report.json", "pairs.parquet"))


def sort_paths(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` with numbers in numeric order: part-2 before part-10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def format_paths(paths: Sequence[Path]) -> str:
    """List the first few of `paths` for a message."""
    omitted_count = len(paths) - MAX_LISTED_PATHS
    return ", ".join(map(str, paths[:MAX_LISTED_PATHS])) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def find_files(root: Path) -> list[Path]:
    """Return all files below `root` in numeric order, following links. Each real directory is visited once."""
    files, skipped, visited = [], [], set()
    directories, linked_directories = [root], list[Path]()
    while directories or linked_directories:  # links come last, so that a file is found under its real path
        directory = directories.pop() if directories else linked_directories.pop(0)
        real_path = directory.resolve()
        is_hidden_or_output = directory != root and (directory.name.startswith(".") or is_output_directory(directory))
        if is_hidden_or_output or real_path in visited:
            skipped.append(directory)
            continue
        visited.add(real_path)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError as error:
            raise DedupError(f"cannot list {directory}: {error.strerror}") from None
        for entry in entries:
            if not os.path.isdir(entry):
                files.append(directory / entry.name)
            elif entry.name not in TOOL_DIRECTORIES:
                (linked_directories if entry.is_symlink() else directories).append(directory / entry.name)
    if skipped:
        print_notice(f"skipped hidden, output or already visited directories: {format_paths(sort_paths(skipped))}")
    return sort_paths(files)


def select_data_files(files: Iterable[Path], *, prefer_tables: bool = False) -> tuple[list[Path], list[str]]:
    """Separate the readable data files from the others.

    Args:
        files: The candidates.
        prefer_tables: Skip `.txt` files if there are data files of another format.

    Returns:
        The data files, and the entries for `Part.unread`. Files that hold no rows, such as code and images, get only
        a notice.
    """
    data_files, non_data_files = [], []
    unread_by_reason: dict[str, list[Path]] = {}
    for file in files:
        suffix = split_format_suffix(file)[1]
        if METADATA_FILE.fullmatch(file.name) or (file.name.startswith(".") and suffix not in FORMATS):
            continue
        if file.name.startswith("."):
            unread_by_reason.setdefault("hidden files are skipped", []).append(file)
        elif suffix in FORMATS:
            data_files.append(file)
        elif suffix in NON_DATA_SUFFIXES or (mimetypes.guess_type(f"a{suffix}")[0] or "").startswith(MEDIA_TYPES):
            non_data_files.append(file)
        else:
            unread_by_reason.setdefault(describe_unsupported_format(file), []).append(file)
    text_files = [file for file in data_files if split_format_suffix(file)[1] == ".txt"]
    if prefer_tables and 0 < len(text_files) < len(data_files):
        unread_by_reason[".txt files are skipped beside other data files; name them to read them"] = text_files
        data_files = [file for file in data_files if split_format_suffix(file)[1] != ".txt"]
    if non_data_files:
        print_notice(f"skipped files that hold no rows: {format_paths(non_data_files)}")
    return data_files, [f"{format_paths(paths)}: {reason}" for reason, paths in unread_by_reason.items()]
