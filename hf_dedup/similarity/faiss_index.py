"""Attach a FAISS index to a dataset, with support for text queries."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import faiss
import numpy as np
import pyarrow.compute as pc
from datasets import Dataset

from hf_dedup.encoders import load_multilingual_encoder
from hf_dedup.errors import DedupError
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import as_array
from hf_dedup.text.masks import apply_masks
from hf_dedup.typing import Vectors

BATCH_ROWS = 16_384


class TextSearchDataset(Dataset):  # type: ignore[misc]
    """A `Dataset` whose index on `indexed_column` also takes texts, and encodes them with that column's model."""

    indexed_column: str
    get_query_settings: Callable[[], Settings]

    def search(self, index_name: str, query: Any, k: int = 10, **kwargs: Any) -> Any:
        if index_name == self.indexed_column and isinstance(query, str):
            [query] = self._encode_queries([query])
        return super().search(index_name, query, k, **kwargs)

    def search_batch(self, index_name: str, queries: Any, k: int = 10, **kwargs: Any) -> Any:
        if index_name == self.indexed_column and len(queries) and isinstance(queries[0], str):
            queries = self._encode_queries(list(queries))
        return super().search_batch(index_name, queries, k, **kwargs)

    @cached_property
    def _query_settings(self) -> Settings:
        return self.get_query_settings()

    def _encode_queries(self, queries: list[str]) -> Vectors:
        texts = apply_masks(as_array(queries), self._query_settings.masks)
        vectors = load_multilingual_encoder(self._query_settings).encode(texts.to_pylist())
        if vectors.shape[1] != (dimension := self.get_index(self.indexed_column).faiss_index.d):
            raise DedupError(f"the model gives {vectors.shape[1]} dimensions, but the index has {dimension}")
        return vectors


def add_index(dataset: Dataset, column: str, get_query_settings: Callable[[], Settings]) -> Dataset:
    """Return a copy of `dataset` with an exact inner-product index on `column`.

    `get_query_settings` is called at the first text query, and returns the settings that name the column's model.
    """
    indexed = copy.deepcopy(dataset)  # shares the immutable Arrow tables
    indexed.__class__ = TextSearchDataset
    indexed.indexed_column, indexed.get_query_settings = column, get_query_settings
    width = getattr(dataset.features[column], "length", -1)
    index = faiss.IndexFlatIP(width if width > 0 else len(dataset[0][column]) if len(dataset) else 1)
    for batch in dataset.with_format("arrow", columns=[column]).iter(BATCH_ROWS):
        if batch[column].null_count:
            raise DedupError(f"dropped rows have a null {column}; run `filter(is_clean)` first")
        index.add(pc.list_flatten(batch[column]).to_numpy().reshape(-1, index.d))
    # `add_faiss_index` would add every row to the filled index again, so it is attached with zero rows.
    indexed.add_faiss_index_from_external_arrays(np.empty((0, index.d), np.float32), column, custom_index=index)
    return indexed
