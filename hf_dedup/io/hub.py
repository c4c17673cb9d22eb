"""Load datasets and files from the Hugging Face Hub. An id has the form org/name[:config[:split]][@revision]."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io.cards import parse_configs
from hf_dedup.runtime.progress import print_notice

HUB_ID = re.compile(
    r"(?P<repo>\w[\w.-]*/[\w.-]+)(:(?P<config>[^:@]*)(:(?P<split>[^@]+))?)?(@(?P<revision>.+))?", re.ASCII
)


def load_from_hub(hub_id: re.Match[str]) -> tuple[dict[str, Any], str | None]:
    """Load a match of `HUB_ID`. Return its datasets by split, and the text of its card if there is one."""
    from huggingface_hub import hf_hub_download

    repo, config, split, revision = hub_id.group("repo", "config", "split", "revision")
    try:
        loaded = _load_dataset(repo, config or None, split=split, revision=revision)
    except Exception as error:  # the client, its HTTP library and each format's builder raise their own types
        _check_access(repo, error)
        raise DedupError(
            f"{hub_id.string} is no file or directory, and loading it from the Hub failed: {error.__cause__ or error}\n"
            "A Hub id has the form org/name[:config[:split]][@revision]."
        ) from error
    card = None
    with suppress(OSError):  # the repository has no card, or the data came from the cache without a network
        path = hf_hub_download(repo, "README.md", repo_type="dataset", revision=revision)
        card = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if not config and len(configs := parse_configs(card, repo)) > 1:
        print_notice(
            f"{repo}: only the default config is read, not {', '.join(c.name for c in configs if not c.is_default)}"
        )
    return {split: loaded} if split else {str(name): dataset for name, dataset in loaded.items()}, card


def _load_dataset(repo: str, config: str | None, **options: Any) -> Any:
    from datasets import load_dataset

    try:
        return load_dataset(repo, config, **options)
    except (pa.ArrowInvalid, json.JSONDecodeError, OSError) as error:
        # Arrow reports a truncated file as a plain OSError without errno. Any other is a network or system error.
        if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
            raise
        print_notice(f"cannot read the cached copy of {repo} ({error}); downloading it again")
        return load_dataset(repo, config, download_mode="force_redownload", **options)


def list_hub_configs(repo: str) -> list[str]:
    """Return the names of the configs of the dataset `repo`."""
    from datasets import get_dataset_config_names

    try:
        return list(get_dataset_config_names(repo))
    except Exception as error:
        _check_access(repo, error)
        raise DedupError(f"cannot list the configs of {repo} on the Hub: {error}") from error


def read_hub_file[Content](repo: str, file_name: str, read: Callable[[Path], Content]) -> Content:
    """Download `file_name` from the dataset `repo`, and return `read(path)`. A damaged cached copy is replaced."""
    try:
        return read(_download_file(repo, file_name, force_download=False))
    except (BadZipFile, ValueError) as error:
        if error.__cause__:  # the download itself failed
            raise
        print_notice(f"cannot read the cached copy of {repo}/{file_name} ({error}); downloading it again")
    try:
        return read(_download_file(repo, file_name, force_download=True))
    except (BadZipFile, ValueError) as error:
        raise DedupError(f"cannot read {repo}/{file_name}: {error}") from None


def _download_file(repo: str, file_name: str, *, force_download: bool) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file_name, repo_type="dataset", force_download=force_download))
    except Exception as error:
        _check_access(repo, error)
        raise DedupError(f"cannot download {file_name} from {repo} on the Hub: {error}") from error


def _check_access(repo: str, error: BaseException) -> None:
    """Raise `DedupError` with instructions if `error` was caused by a gated repository."""
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        raise DedupError(
            f"{repo} is a gated dataset: accept its terms at https://huggingface.co/datasets/{repo}, "
            "then run `hf auth login` or set HF_TOKEN"
        ) from error
