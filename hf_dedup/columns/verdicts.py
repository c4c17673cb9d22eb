"""`add_verdict`: all of `clean`, as a function for `Dataset.map`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.columns.base import hash_package
from hf_dedup.columns.batches import read_batch, update_batch
from hf_dedup.columns.contamination import hash_inputs
from hf_dedup.columns.features import FingerprintFunction, SkeletonFunction
from hf_dedup.columns.reuse import find_embedding_settings, is_column_of, list_model_candidates
from hf_dedup.columns.verdict_columns import get_earlier_drops, merge_verdicts
from hf_dedup.corpus import Corpus
from hf_dedup.encoders import ENGLISH, MULTILINGUAL
from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import read_in_memory
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.pipeline import run_pipeline
from hf_dedup.recipes import resolve_against
from hf_dedup.run import get_output_column_name
from hf_dedup.settings import Settings
from hf_dedup.tables import replace_columns
from hf_dedup.text.arrays import take_rows
from hf_dedup.typing import PathLike, RowIndices

if TYPE_CHECKING:
    from datasets import Dataset


def add_verdict(
    dataset: "Dataset", *, against: Any = None, recipe: PathLike | None = None, **options: Any
) -> "VerdictFunction":
    """Clean `dataset`, and return a function for its `map(..., with_indices=True, batched=True)` that adds the columns.

    The work is done here, once, and stored in the `datasets` cache. Existing `fingerprint`, `skeleton` and `embedding`
    columns are reused. Rows that an earlier step dropped stay dropped, and are not the match of any other row.

    Args:
        dataset: The rows. The function refuses a batch of any other dataset.
        against: The references, in any form that `clean` accepts.
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`.

    >>> from datasets import Dataset
    >>> rows = Dataset.from_dict({"text": ["Good soup.", "good soup!", "Cold tea."]})
    >>> rows.map(add_verdict(rows, layers="exact"), with_indices=True, batched=True)["verdict"][:]
    ['keep', 'drop', 'keep']
    """
    from datasets import Dataset

    from hf_dedup.leaks.references import load_references
    from hf_dedup.text.words import get_segmenter_identity

    if not isinstance(dataset, Dataset):
        raise DedupError(
            f"add_verdict takes one Dataset, got a {type(dataset).__name__}. Pass a split, with any evaluation split "
            "in `against`, or use `clean`"
        )
    if not dataset.column_names:
        raise DedupError("the dataset has no columns")
    settings, against = Settings.from_options(recipe, **options), resolve_against(against, recipe)
    references = [] if against is None else load_references(against, settings)
    key = (settings, hash_inputs(settings, references), get_segmenter_identity(settings), hash_package())
    # A `map` over one batch gives the result a cache file and a fingerprint that derive from those of `dataset`.
    one_column = dataset.select_columns(dataset.column_names[0]).with_format("arrow")
    scores = one_column.map(
        _ScoringJob(key, dataset, {reference.name: reference for reference in references} or None, settings),
        batched=True,
        batch_size=None,
        desc="Cleaning",
    )
    return VerdictFunction(dataset.with_format(None), scores.data)


@dataclass(frozen=True)
class VerdictFunction:
    dataset: "Dataset"
    scores: Any  # a `datasets.table.Table`, which pickles as a path if it is memory-mapped

    def __call__(self, batch: Any, indices: Sequence[int] | None = None) -> Any:
        table = read_batch(batch)
        if not isinstance(indices, Sequence):
            raise DedupError("add_verdict needs `map(..., with_indices=True, batched=True)`")
        span = slice(indices[0], indices[-1] + 1)
        if span.stop > len(self.dataset) or not _has_same_texts(self.dataset.with_format("arrow")[span], table):
            raise DedupError(
                f"rows {span.start} to {span.stop - 1} differ from the dataset that add_verdict was built on; call it "
                "again after any filter, shuffle or change of the text"
            )
        scores = self.scores.fast_slice(span.start, len(indices))
        columns = {name: scores[name].combine_chunks() for name in scores.column_names}
        return update_batch(batch, merge_verdicts(table, columns))


@dataclass(frozen=True)
class _ScoringJob:
    key: tuple[Any, ...]
    dataset: "Dataset"
    against: Any
    settings: Settings

    def __getstate__(self) -> tuple[Any, ...]:
        """Return what `datasets` hashes. The job runs in this process, so it is never unpickled."""
        return self.key

    def __call__(self, _: pa.Table) -> pa.Table:
        table = read_in_memory(self.dataset)
        existing, model_settings = _find_feature_columns(table, self.settings)
        # A default model is not written to the settings, where it would also replace the models of the leak scan.
        is_default = not self.settings.model and model_settings.model in (ENGLISH, MULTILINGUAL)
        settings, default_model = (self.settings, str(model_settings.model)) if is_default else (model_settings, None)
        rows = np.flatnonzero(~get_earlier_drops(table))
        active = take_rows(table, rows).cast(table.schema) if len(rows) < len(table) else table
        precomputed = {feature: active[name] for feature, name in existing.items()}
        corpus = Corpus.from_data(active, settings)
        if len(corpus.parts) > 1:
            raise DedupError(
                f"the dataset has the splits {', '.join(corpus.part_offsets.names)}; pass one, or set eval_splits=[]"
            )
        scores = run_pipeline(
            LocalBackend(corpus, settings, precomputed), self.against, default_model=default_model
        ).scores
        scores = scores.drop_columns([feature for feature in existing if feature in scores.column_names])
        return _expand_scores(scores, rows, len(table)) if len(rows) < len(table) else scores


def _find_feature_columns(table: pa.Table, settings: Settings) -> tuple[dict[str, str], Settings]:
    """Return the name of each reusable column, and `settings` with the model of a reusable embedding column."""
    columns, existing = set(table.column_names), {}
    for function in (FingerprintFunction(settings), SkeletonFunction(settings)):
        name = get_output_column_name(function.column_name, columns)
        if name in columns and is_column_of(function, table, name):
            existing[function.column_name] = name
    if (name := get_output_column_name("embedding", columns)) in columns and settings.needs_encoder:
        candidates = list_model_candidates(settings, table[name].type)
        if matching_settings := find_embedding_settings(table, name, candidates):
            settings, existing["embedding"] = matching_settings, name
    return existing, settings


def _expand_scores(scores: pa.Table, rows: RowIndices, row_count: int) -> pa.Table:
    """Convert the scores of the subset `rows` to those of all `row_count` rows, with nulls for the others."""
    is_own_match = pc.equal(scores["match_source"], "train")
    match_rows = pa.array(rows).take(pc.if_else(is_own_match, scores["match_row"], None))
    scores = replace_columns(scores, match_row=pc.coalesce(match_rows, scores["match_row"]))
    positions = np.full(row_count, -1)
    positions[rows] = np.arange(len(rows))
    return replace_columns(scores.take(pa.array(positions, mask=positions < 0)), source_row=np.arange(row_count))


def _has_same_texts(expected: pa.Table, actual: pa.Table) -> bool:
    """Return whether `actual` has each text column of `expected`, with equal values. Formats may change the types."""
    names = [field.name for field in expected.schema if any(word in str(field.type) for word in ("string", "json"))]
    return set(names) <= set(actual.column_names) and all(
        actual[name].equals(expected[name]) or actual[name].to_pylist() == expected[name].to_pylist() for name in names
    )
