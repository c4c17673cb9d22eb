"""Recognise feature columns that a dataset already has, by recomputing a sample of their values."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.columns.base import BatchFunction, to_corpus
from hf_dedup.columns.features import EmbeddingFunction, used_embedding_settings
from hf_dedup.encoders import ENGLISH, MULTILINGUAL
from hf_dedup.layers.partition import column_to_matrix
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import take_rows

SAMPLE_ROWS = 16
MIN_MEAN_COSINE = 0.98  # the same model on another back end gives 0.99 or more
DEFAULT_DIMENSION = 384  # of both default models


def is_column_of(function: BatchFunction, table: pa.Table, name: str) -> bool:
    """Return whether `function` gives the values of the column `name`, on an evenly spaced sample of `table`."""
    rows = np.flatnonzero(pc.is_valid(table[name]))
    if not len(rows):
        return False
    sample = take_rows(table, rows[:: -(-len(rows) // SAMPLE_ROWS)])
    expected = function.compute_column(to_corpus(sample, function.settings).sides)
    if not pa.types.is_fixed_size_list(expected.type):
        return bool(sample[name].to_pylist() == expected.to_pylist())
    if sample[name].type != expected.type:
        return False
    return bool(np.vecdot(column_to_matrix(sample[name]), column_to_matrix(expected)).mean() >= MIN_MEAN_COSINE)


def find_embedding_settings(table: pa.Table, name: str, candidates: Iterable[Settings]) -> Settings | None:
    """Return the first of `candidates` under which `add_embedding` gives the column `name`, or None."""
    if not pa.types.is_fixed_size_list(table[name].type):
        return None
    return next((settings for settings in candidates if is_column_of(EmbeddingFunction(settings), table, name)), None)


def list_model_candidates(settings: Settings, column_type: pa.DataType) -> list[Settings]:
    """Return `settings` with each model that may have produced a column of `column_type`, the most likely first."""
    if settings.model:
        return [settings]
    models = [(used.model or MULTILINGUAL, used.model_prompt) for used in reversed(used_embedding_settings)]
    if getattr(column_type, "list_size", 0) == DEFAULT_DIMENSION:
        models += [(MULTILINGUAL, ""), (ENGLISH, "")]
    return [replace(settings, model=model, model_prompt=prompt) for model, prompt in models]
