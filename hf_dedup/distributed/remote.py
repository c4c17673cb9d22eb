"""Input files behind fsspec URLs. The driver mirrors them as empty local files, so that listing works as for paths."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hf_dedup.errors import DedupError
from hf_dedup.io.files import read_file
from hf_dedup.io.part import FileTable
from hf_dedup.settings import Settings

URL_PATTERN = re.compile(r"[a-z][\w+.-]*(::|://)\S", re.IGNORECASE)
METADATA_FILES = ("README.md", "dataset_dict.json", "dataset_info.json", "state.json")  # a listing reads their content


def is_url(source: Any) -> bool:
    """Return whether `source` is a string with a protocol."""
    return isinstance(source, str) and bool(URL_PATTERN.match(source))


def resolve_url(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL or path, and the path in it."""
    from fsspec.core import url_to_fs

    try:
        file_system, path = url_to_fs(url)
    except (ImportError, ValueError, OSError) as error:  # such as a missing s3fs
        raise DedupError(f"cannot open a {url.partition(':')[0]} URL: {error}") from None
    return file_system, path


class InputFile(NamedTuple):
    """A file that a worker can read."""

    path: str
    size: int
    name: str  # for messages and format detection
    file_system: Any = None  # None for a path that every node can access

    @contextmanager
    def open_table(self, settings: Settings) -> Iterator[FileTable]:
        """Read the file on a worker. The shard can copy its records until the block ends."""
        if self.file_system is None:
            yield read_file(Path(self.path), settings)
            return
        with tempfile.TemporaryDirectory(prefix="hf-dedup-") as directory:
            local_copy = Path(directory, Path(self.name).name)
            self.file_system.get_file(self.path, str(local_copy))
            try:
                file_table = read_file(local_copy, settings)
            except DedupError as error:
                raise DedupError(str(error).replace(str(local_copy), self.name)) from None
            yield file_table


class UrlMirror:
    """A local directory with one placeholder file for each remote file."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._files: dict[Path, InputFile] = {}
        self._roots: dict[Any, tuple[Path, str]] = {}  # by file system: its mirror directory and its URL prefix

    def replace_urls(self, data: Any, *, download: bool = False) -> Any:
        """Return `data` with a mirrored path for each URL. With `download`, the mirrored files have their content."""
        if isinstance(data, Mapping) and any(map(is_url, data.values())):
            return {name: self.replace_urls(source, download=download) for name, source in data.items()}
        has_urls = isinstance(data, list | tuple) and any(map(is_url, data))
        # Any other list is a list of texts.
        if has_urls and (download or all(is_url(item) or os.path.exists(str(item)) for item in data)):
            return [self.replace_urls(source, download=download) for source in data]
        return self._mirror_url(data, download) if is_url(data) else data

    def get_file(self, path: Path) -> InputFile:
        """Return the remote file that `path` mirrors, or else the local file."""
        return self._files.get(path) or InputFile(os.path.abspath(path), path.stat().st_size, str(path))

    def get_origin(self, path: str) -> str:
        """Return the URL that `path` mirrors, without credentials or a query, or else `path`."""
        for root, url_prefix in self._roots.values():
            if path.startswith(f"{root}/"):
                return url_prefix + path.removeprefix(f"{root}/")
        return path

    def _mirror_url(self, url: str, download: bool) -> str:
        file_system, path = resolve_url(url)
        url_prefix = f"{url.rpartition('::')[2].partition(':')[0]}://{'/' * path.startswith('/')}"
        root, _ = self._roots.setdefault(file_system, (self.directory / str(len(self._roots)), url_prefix))

        def get_local_path(remote_path: str) -> Path:
            remote_path = re.sub(r"^\w+://([^/]*@)?([^?]*).*", r"\2", remote_path)  # an HTTP path is a whole URL
            return root.joinpath(*(name for name in remote_path.split("/") if name != ".."))

        try:
            if file_system.isfile(path) and not ("*" in path or path.endswith("/")):
                entries = {path: file_system.info(path)}
            else:
                entries = (file_system.glob if glob.has_magic(path) else file_system.find)(path, detail=True)
            for name, info in entries.items():
                if info["type"] == "file":
                    (stub := get_local_path(name)).parent.mkdir(parents=True, exist_ok=True)
                    stub.write_bytes(file_system.cat_file(name) if download or stub.name in METADATA_FILES else b"")
                    self._files[stub] = InputFile(name, info["size"] or 0, self.get_origin(str(stub)), file_system)
        except OSError as error:
            raise DedupError(f"cannot list {self.get_origin(str(get_local_path(path)))}: {error}") from None
        if not entries:
            raise DedupError(f"there is no data file or directory {self.get_origin(str(get_local_path(path)))}")
        return str(get_local_path(path))
