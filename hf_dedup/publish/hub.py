"""Push the kept rows and the card to a dataset repository in one commit."""

from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Features
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # the HTTP library that the client uses

from hf_dedup.errors import DedupError
from hf_dedup.publish import splits
from hf_dedup.publish.card import ensure_list, format_card, parse_card, render_card
from hf_dedup.publish.export import export_run
from hf_dedup.publish.splits import Config
from hf_dedup.run import Run
from hf_dedup.runtime.progress import print_notice

DATA_FILE_SUFFIXES = {".parquet", ".arrow", ".jsonl", ".json", ".csv", ".tsv"}
MAX_SHARD_BYTES = 500_000_000  # the default of `Dataset.push_to_hub`
MEDIA_ROW_GROUP_ROWS = 100  # as in `datasets`; the size of a row is unknown until its files are read


def push_run(
    run: Run,
    repo_id: str,
    *,
    private: bool = True,
    token: str | None = None,
    overwrite: bool = False,
    with_features: bool = False,
    with_removed: bool = False,
    layout: str | None = None,
) -> str:
    """Publish the kept rows and the card. A split larger than 500 MB is divided into shards.

    Args:
        run: The run to publish.
        repo_id: The dataset repository, such as "me/clean-data". It is created if it does not exist.
        private: The visibility of a new repository.
        token: A token with write access. Default: the cached login, or `HF_TOKEN`.
        overwrite: Allow replacing data that hf-dedup did not write.
        with_features: Include the `skeleton` and `embedding` columns.
        with_removed: Add the dropped rows, including benchmark leaks, as the config "removed".
        layout: Add a config of this name with one split of all training rows, as `export_run` writes them.

    Returns:
        The URL of the repository.

    Example:
        `push_run(result.run, "me/clean-data", layout="messages")`
    """
    if not any(mask.any() for mask in splits.get_kept_masks(run)):
        raise DedupError("no row was kept, and the Hub cannot load an empty dataset; nothing was pushed")
    try:
        with TemporaryDirectory(prefix="hf-dedup-") as temporary_directory:
            directory = Path(temporary_directory)
            config_names = ["default", "removed"] if with_removed else ["default"]
            configs = _write_configs(run, config_names, with_features, directory)
            if layout:
                configs.append(_write_layout_config(run, layout, directory))
            api = HfApi(token=token)
            url = api.create_repo(repo_id, repo_type="dataset", private=private, exist_ok=True)
            _commit_files(api, url.repo_id, run, configs, directory, private=private, overwrite=overwrite)
    except DedupError:
        raise
    except (OSError, httpx.HTTPError, RuntimeError, ValueError) as error:  # a failed upload raises RuntimeError
        is_unauthorized = isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403)
        advice = "; use a token with write access (`hf auth login`, or HF_TOKEN)" if is_unauthorized else ""
        raise DedupError(f"could not push to {repo_id}{advice}: {error}") from error
    return str(url)


def _write_configs(run: Run, config_names: list[str], with_features: bool, directory: Path) -> list[Config]:
    schema = splits.build_shared_schema(run)
    for column in () if with_features else run.column_names.keys() & {"skeleton", "embedding"}:
        schema = schema.remove(schema.get_field_index(run.column_names[column]))
    has_media_files = any(map(require_storage_embed, Features.from_arrow_schema(schema).values()))
    configs = []
    for config_name in config_names:
        hashes: dict[str, str] = {}
        for path, part_index, mask in splits.list_split_files(run, config_name):
            tables = splits.iter_row_groups(run.get_scored_table(part_index), mask, schema)
            hashes |= _write_shards(_embed_media_files(tables) if has_media_files else tables, schema, directory, path)
        if hashes:
            configs.append(splits.build_config_entry(config_name, hashes))
    return configs


def _embed_media_files(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
    """Replace the local path of each image or audio value by the file's bytes and base name."""
    for table in tables:
        for start in range(0, len(table), MEDIA_ROW_GROUP_ROWS):
            yield embed_table_storage(table.slice(start, MEDIA_ROW_GROUP_ROWS), remote_files=False)


def _write_layout_config(run: Run, layout: str, directory: Path) -> Config:
    exported_path = directory / "export.parquet"
    export_run(run, exported_path, layout=layout)
    with pq.ParquetFile(exported_path) as file:
        tables = map(file.read_row_group, range(file.num_row_groups))
        hashes = _write_shards(tables, file.schema_arrow, directory, f"{layout}/train.parquet")
    return splits.build_config_entry(layout, hashes)


def _write_shards(tables: Iterable[pa.Table], schema: pa.Schema, directory: Path, path: str) -> dict[str, str]:
    """Write one split, and return the SHA-256 of each shard by its path in the repository."""
    shards = splits.write_shards(tables, schema, directory / path, MAX_SHARD_BYTES)
    return {shard.relative_to(directory).as_posix(): splits.compute_sha256(shard) for shard in shards}


def _commit_files(
    api: HfApi, repo_id: str, run: Run, configs: list[Config], directory: Path, *, private: bool, overwrite: bool
) -> None:
    info = api.dataset_info(repo_id)
    at_head: dict[str, Any] = {"repo_type": "dataset", "revision": info.sha}
    tree = api.list_repo_tree(repo_id, recursive=True, **at_head)
    remote_hashes = {file.path: file.lfs.sha256 if file.lfs else None for file in tree if isinstance(file, RepoFile)}
    card_path = api.hf_hub_download(repo_id, "README.md", **at_head) if "README.md" in remote_hashes else None
    metadata, prose = parse_card(Path(card_path).read_text(encoding="utf-8") if card_path else "")

    remote_configs = ensure_list(metadata.get("configs"))
    previous_configs = [config for config in remote_configs if _is_own_config(config, remote_hashes)]
    foreign_configs = [config for config in remote_configs if config not in previous_configs]
    previous_files = {path for config in previous_configs for path in _get_file_patterns(config)}
    new_files = {path for config in configs for path in _get_file_patterns(config)}
    foreign_files = remote_hashes.keys() - previous_files
    conflict = _find_conflict(configs, foreign_configs, foreign_files, declares_configs=bool(remote_configs))
    if conflict and not overwrite:
        raise DedupError(
            f"{repo_id} has {conflict}, which hf-dedup did not write; push to another repository, "
            "or replace it with --push-overwrite (overwrite=True)"
        )
    new_names = {config["config_name"] for config in configs}
    retained_configs = [
        _omit_key(config, "default") for config in foreign_configs if config.get("config_name") not in new_names
    ]
    metadata = _remove_dataset_info(metadata, new_names | {config["config_name"] for config in previous_configs})
    card = render_card(run, configs + retained_configs, format_card(metadata, prose))

    if private and not info.private:
        print_notice(f"{repo_id} already exists and is public; it stays public")
    operations: list[CommitOperation] = [
        CommitOperationAdd("README.md", card.encode(errors="replace")),
        *(CommitOperationAdd(path, directory / path) for path in sorted(new_files)),
        *(CommitOperationDelete(path) for path in sorted(previous_files - new_files)),
    ]
    # `parent_commit` makes the commit fail if someone else has pushed since the card was read.
    api.create_commit(
        repo_id, operations, commit_message="Clean with hf-dedup", repo_type="dataset", parent_commit=info.sha
    )


def _remove_dataset_info(metadata: dict[str, Any], config_names: set[str]) -> dict[str, Any]:
    """Remove the declared features of the replaced configs, which would prevent the new rows from loading."""
    entries = ensure_list(metadata.get("dataset_info"))
    retained = [entry for entry in entries if entry.get("config_name", "default") not in config_names]
    return _omit_key(metadata, "dataset_info") | ({"dataset_info": retained} if retained else {})


def _omit_key(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name != key}


def _get_file_patterns(config: Config) -> list[str]:
    entries = ensure_list(config.get("data_files"))
    return [path for entry in entries for path in ensure_list(entry.get("path") if isinstance(entry, dict) else entry)]


def _is_own_config(config: Config, remote_hashes: dict[str, str | None]) -> bool:
    """Return whether hf-dedup wrote `config` and its files are unchanged."""
    description, paths = str(config.get("description")), _get_file_patterns(config)
    if not (description.startswith(splits.SIGNATURE) and remote_hashes.keys() >= set(paths)):
        return False
    hashes = {path: sha256 for path in paths if (sha256 := remote_hashes[path])}  # known only for LFS files
    return len(hashes) < len(paths) or description == splits.build_config_entry("", hashes)["description"]


def _find_conflict(
    configs: list[Config], foreign_configs: list[Config], foreign_files: set[str], *, declares_configs: bool
) -> str | None:
    """Describe the first foreign config or file that `configs` would replace, hide or mix with."""
    names = {config["config_name"] for config in configs}
    paths = [path for config in configs for path in _get_file_patterns(config)]
    for foreign in foreign_configs:
        has_same_name = foreign.get("default") or foreign.get("config_name") in names
        if has_same_name or any(fnmatch(path, pattern) for path in paths for pattern in _get_file_patterns(foreign)):
            return f"the config {foreign.get('config_name')!r}"
    for path in sorted(foreign_files):
        # If the card declares no config, the repository's data files form the default config.
        if path in paths or (not declares_configs and DATA_FILE_SUFFIXES.intersection(Path(path).suffixes)):
            return f"the file {path}"
    return None
