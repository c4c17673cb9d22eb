"""`hf-dedup cache`: show or clear the cached embeddings and models."""

import shutil
from typing import Annotated

import typer

from hf_dedup.errors import DedupError


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the cached embeddings.")] = False,
    clear_models: Annotated[bool, typer.Option("--clear-models", help="Delete the converted models.")] = False,
) -> None:
    """Show the size of the cache of embeddings and converted models, or clear it."""
    from hf_dedup.encoders.model_cache import get_models_directory
    from hf_dedup.encoders.vector_cache import get_cache_path, get_max_bytes

    limit = f"at most {get_max_bytes() / 1e6:,.0f} MB" if get_max_bytes() else "turned off"
    caches = [
        ("embeddings", get_cache_path().parent, clear, limit),
        ("models", get_models_directory(), clear_models, ""),
    ]
    for label, directory, should_clear, remark in caches:
        if should_clear and directory.exists():
            try:
                shutil.rmtree(directory)
            except OSError as error:
                raise DedupError(f"cannot clear {directory}: {error}") from None
        size = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
        typer.echo(f"{label:<10} {size / 1e6:>9,.1f} MB  {directory}  {remark}".rstrip())
