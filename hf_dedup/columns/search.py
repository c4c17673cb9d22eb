"""`build_index`: a dataset's FAISS index on the column that `add_embedding` added."""

from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hf_dedup.columns.features import used_embedding_settings
from hf_dedup.columns.reuse import SAMPLE_ROWS, find_embedding_settings, list_model_candidates
from hf_dedup.errors import DedupError
from hf_dedup.run import get_output_column_name
from hf_dedup.settings import Settings

if TYPE_CHECKING:
    from datasets import Dataset


def build_index(dataset: "Dataset", *, column: str | None = None, **options: Any) -> "Dataset":
    """Return the same rows with an exact inner-product FAISS index, which takes vectors or texts as queries.

    `dataset` is not changed, because an indexed dataset refuses `filter`, `select` and `save_to_disk`.

    Args:
        dataset: Rows with an embedding column.
        column: Default: the one that `add_embedding` added, `embedding` or `dedup_embedding`.
        **options: `model`, `model_prompt` and `device`, for text queries. By default the model is identified among
            those of this process's `add_embedding` calls and the two default models.

    >>> from datasets import Dataset
    >>> from hf_dedup import add_embedding
    >>> rows = Dataset.from_dict({"text": ["Good soup.", "Late train."]}).map(add_embedding(), batched=True)
    >>> build_index(rows).get_nearest_examples("embedding", "The railway is delayed.", k=1).examples["text"]
    ['Late train.']
    """
    from hf_dedup.similarity.faiss_index import add_index

    if not hasattr(dataset, "add_faiss_index"):
        raise DedupError(f"only a Dataset can hold an index, and this is a {type(dataset).__name__}")
    column = column or get_output_column_name("embedding", set(dataset.column_names))
    if column not in dataset.column_names:
        raise DedupError(f"there is no column {column!r} to index; run `map(add_embedding(), batched=True)` first")
    sample = dataset.with_format("arrow")[:SAMPLE_ROWS]  # `select` refuses a dataset that has an index
    return add_index(dataset, column, partial(_identify_model, sample, column, Settings.from_options(**options)))


def _identify_model(table: pa.Table, column: str, settings: Settings) -> Settings:
    if settings.model:
        return settings
    candidates = [*reversed(used_embedding_settings), *list_model_candidates(settings, table[column].type)]
    if matching_settings := find_embedding_settings(table, column, candidates):
        return matching_settings
    raise DedupError(f"cannot tell which model produced the column {column!r}; pass `model` to build_index")
