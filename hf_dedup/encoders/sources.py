"""Locate the files and the revision of a named model, and download them if needed."""

import functools
import glob
import json
import os
import posixpath
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from hf_dedup.encoders.model_cache import hash_files
from hf_dedup.errors import DedupError
from hf_dedup.runtime.progress import print_notice

CONFIG_PATTERNS = ["*.json", "*.txt", "*.model"]
WEIGHT_PATTERNS = ["*.safetensors", "*pytorch_model*.bin"]  # by preference
# The same weights for other runtimes, training state and documentation.
UNUSED_PATTERNS = [
    "onnx/*", "openvino/*", "coreml/*", "*.onnx*", "*.h5", "*.msgpack", "*.ot", "*.gguf", "*.tflite", "*.mlpackage/*",
    "*.pt", "*.pth", "*.ckpt", "*.png", "*.jpg", "*.webp", "*.gif", "*.pdf", "*.md", "*.py", "*checkpoint*/*", ".*",
]  # fmt: skip
TOKENIZER_PATTERNS = ["tokenizer.json", "vocab.*", "*.model"]


class ModelSource(NamedTuple):
    name: str
    directory: Path
    revision: str  # the Hub's commit, or a hash of a directory's content


def locate_model(name: str) -> ModelSource:
    """Locate `name`, a directory or a Hub id with an optional `@revision`. A cached model needs no network."""
    directory = Path(os.path.expanduser(name))
    if os.path.isdir(directory):
        return ModelSource(name, directory.resolve(), _get_directory_revision(directory.resolve()))
    from huggingface_hub.errors import HFValidationError

    if "/" not in name:  # the short form that sentence-transformers takes
        name = f"sentence-transformers/{name}"
    repository, _, revision = name.partition("@")
    try:
        snapshot = _find_cached_snapshot(repository, revision or None) or _download_snapshot(
            repository, revision or None
        )
    except HFValidationError:
        raise DedupError(f"the model {name!r} is neither a directory, a Hub id nor MODULE:FUNCTION") from None
    return ModelSource(name, snapshot, snapshot.name)


def _get_directory_revision(directory: Path) -> str:
    if not any(os.path.isfile(directory / name) for name in ("modules.json", "config.json")):
        raise DedupError(f"the directory {directory} holds no model: it has neither modules.json nor config.json")
    files = {
        path
        for pattern in CONFIG_PATTERNS + WEIGHT_PATTERNS
        for depth in ("", "*/")
        for path in directory.glob(depth + pattern)
    }
    try:
        return _hash_content(
            directory, frozenset((path, path.stat().st_size, path.stat().st_ctime_ns) for path in files)
        )
    except OSError as error:
        raise DedupError(f"cannot read the model in {directory}: {error}") from None


@functools.cache
def _hash_content(directory: Path, file_stats: frozenset[tuple[Path, int, int]]) -> str:
    return hash_files(directory, (path for path, *_ in file_stats))


def _find_cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """Return the cached snapshot if it is complete. One without its pooling module would give other vectors."""
    from huggingface_hub import try_to_load_from_cache

    modules, config = (
        try_to_load_from_cache(repository, name, revision=revision) for name in ("modules.json", "config.json")
    )
    if isinstance(modules, str):
        directory = Path(modules).parent
        module_list = json.loads(Path(modules).read_bytes())
        first_module, *other_modules = (
            directory / module["path"] for module in module_list if not module["type"].endswith("Normalize")
        )
    elif modules is not None and isinstance(config, str):  # the Hub is known to have no modules.json
        directory = first_module = Path(config).parent
        other_modules = []
    else:
        return None
    is_complete = (
        _has_files(first_module, WEIGHT_PATTERNS)
        and _has_files(first_module, TOKENIZER_PATTERNS)
        and all(map(_is_complete_module, other_modules))
    )
    return directory if is_complete else None


def list_download_stages(files: list[str]) -> tuple[list[str], list[str]]:
    """Split the needed `files` of a repository into supporting files and top-level weights.

    The top-level weights are downloaded last, so their presence marks a complete download.
    """
    safetensors_directories = {posixpath.dirname(name) for name in files if name.endswith(".safetensors")}
    needed = [
        name
        for name in files
        if not any(fnmatch(name, pattern) for pattern in UNUSED_PATTERNS)
        and not (name.endswith(".bin") and posixpath.dirname(name) in safetensors_directories)
    ]
    weights = [name for name in needed if "/" not in name and name.endswith((".safetensors", ".bin"))]
    return [name for name in needed if name not in weights], weights


def declares_remote_code(directory: Path) -> bool:
    """Return whether the model's config maps a class to code in its repository."""
    config = directory / "config.json"
    return config.is_file() and b'"auto_map"' in config.read_bytes()


def _download_snapshot(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, model_info, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    try:
        files = [file.rfilename for file in model_info(repository, revision=revision, timeout=10).siblings or ()]
        print_notice(f"downloading {repository}; this happens once")
        for names in list_download_stages(files):
            directory = snapshot_download(repository, revision=revision, allow_patterns=list(map(glob.escape, names)))
        with suppress(EntryNotFoundError):  # records in the Hub's cache that the file does not exist
            hf_hub_download(repository, "modules.json", revision=revision)
    except HFValidationError:
        raise
    except Exception as error:  # the Hub's own errors, and those of whichever HTTP client it uses
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DedupError(
            f"the model {repository} is not on this computer and could not be downloaded ({cause}). Check its name "
            "and the network, or give a model's directory as --model; --layers exact,near,template needs no model"
        ) from error
    return Path(directory)


def _is_complete_module(directory: Path) -> bool:
    return _has_files(directory, WEIGHT_PATTERNS) if directory.name.endswith("Dense") else directory.is_dir()


def _has_files(directory: Path, patterns: list[str]) -> bool:
    return any(any(directory.glob(pattern)) for pattern in patterns)
