"""`clean`: validate the options, and run the pipeline locally, against an index, on a stream or on a cluster."""

import sys
from typing import Any, Literal

from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.io.sources import has_named_parts
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.pipeline import StepTimer, run_pipeline
from hf_dedup.profile import Profile
from hf_dedup.recipes import resolve_against
from hf_dedup.result import Result
from hf_dedup.settings import Settings
from hf_dedup.typing import PathLike


def clean(
    data: Any,
    *,
    against: Any = None,
    recipe: PathLike | None = None,
    profile: Profile | None = None,
    index: PathLike | None = None,
    engine: Literal["local", "ray"] = "local",
    **options: Any,
) -> Result:
    """Give every row a verdict: keep, review or drop.

    Time and memory are linear in the text size. Embedding takes most of the time of a default run.

    Args:
        data: A `Dataset`, `DatasetDict`, `IterableDataset`, list of rows, file, directory or Hub id, or a mapping
            from part names to those.
        against: References whose items must not leak into `data`, in the same forms.
        recipe: A TOML file of options, or the name of a shipped one.
        profile: The `run.profile` of an earlier result, to reuse instead of fitting one on `data`.
        index: An index directory. Rows are also compared with its rows, and then stored under the name `batch`.
        engine: "ray" runs on a cluster, and also accepts `address`, `out` and `overwrite`.
        **options: Fields of `Settings`. They override the recipe.

    Returns:
        A `Result`. For an `IterableDataset`, a `Stream`, which has the same `kept`, `scored` and `removed`.

    >>> clean(["Good soup.", "good soup!", "Cold tea."], layers=["exact"]).kept["text"][:]
    ['Good soup.', 'Cold tea.']
    """
    is_stream = "datasets" in sys.modules and isinstance(data, sys.modules["datasets"].IterableDataset)
    if engine not in ("local", "ray"):
        raise DedupError(f"engine must be local or ray, not {engine!r}")
    if engine == "ray" and (index or is_stream):
        raise DedupError("`index` and an IterableDataset need the local engine, got engine='ray'")
    if profile and (engine == "ray" or index or is_stream):
        raise DedupError("`profile` cannot be used with an index, a stream or engine='ray': each fits its own")
    against = resolve_against(against, recipe)
    if engine == "ray":
        from hf_dedup.distributed import clean_on_ray

        return clean_on_ray(data, against=against, recipe=recipe, **options)
    if is_stream or index:
        from hf_dedup.index import Index, Stream

        if index and not is_stream:
            return Index(index).add(data, against=against, recipe=recipe, **options)
        return Stream(data, against=against, index=index, recipe=recipe, **options)  # type: ignore[return-value]

    settings, timer = Settings.from_options(recipe, **options), StepTimer()
    with timer("read"):
        corpus = Corpus.from_data(data, settings)
    run = run_pipeline(LocalBackend(corpus, settings), against, profile, timer)
    return Result(run, several=has_named_parts(data, run.parts))
