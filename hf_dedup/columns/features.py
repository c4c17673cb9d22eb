"""The `map` functions for the fingerprint, skeleton and embedding of a row."""

from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.columns.base import BatchFunction
from hf_dedup.encoders import MULTILINGUAL, get_model_identity, load_multilingual_encoder
from hf_dedup.layers.partition import matrix_to_column
from hf_dedup.rows.sides import get_compared_text
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import iter_batches
from hf_dedup.text.batch import TokenizedBatch, as_hex, select_compared_sides
from hf_dedup.text.masks import apply_masks
from hf_dedup.typing import PathLike

# The settings of this process's `add_embedding` calls. A column does not record its model, so these are tried on it.
used_embedding_settings: list[Settings] = []


def add_fingerprint(*, recipe: PathLike | None = None, **options: Any) -> BatchFunction:
    """Return a `map` function that adds `fingerprint`, a hash that is equal for rows that differ only in formatting.

    Args:
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`. `on`, `columns` and `masks` determine the value.

    >>> len(set(add_fingerprint()({"text": ["Good soup.", "ＧＯＯＤ soup!"]})["fingerprint"]))
    1
    """
    return FingerprintFunction(Settings.from_options(recipe, **options))


def add_skeleton(*, recipe: PathLike | None = None, **options: Any) -> BatchFunction:
    """Return a `map` function that adds `skeleton`, the stemmed content words in order.

    Args:
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`, such as `tokenizer` and `stop_words`.

    >>> add_skeleton()({"text": ["The 3 cats were running."]})["skeleton"]
    ['cat run']
    """
    from hf_dedup.text.words import get_segmenter_identity

    settings = Settings.from_options(recipe, **options)
    return SkeletonFunction(settings, get_segmenter_identity(settings))


def add_embedding(*, recipe: PathLike | None = None, **options: Any) -> BatchFunction:
    """Return a `map` function that adds `embedding`, a unit vector as a fixed-size list of float32.

    Args:
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`. The default `model` is the multilingual one, for any language.

    >>> len(add_embedding()({"text": ["Good soup."]})["embedding"][0])
    384
    """
    settings = Settings.from_options(recipe, **options)
    if settings not in used_embedding_settings:
        used_embedding_settings.append(settings)
    return EmbeddingFunction(settings, get_model_identity(settings.model or MULTILINGUAL))


class FingerprintFunction(BatchFunction):
    column_name = "fingerprint"

    def compute_column(self, sides: pa.Table) -> pa.Array:
        slices = list(iter_batches(select_compared_sides(sides, self.settings)))
        mapper = map_in_threads if len(slices) > 1 else map
        hashes = mapper(lambda rows: TokenizedBatch(rows).compute_fingerprints(), slices)
        return as_hex(np.concatenate([np.empty((0, 2), np.uint64), *hashes]))


class SkeletonFunction(BatchFunction):
    column_name = "skeleton"

    def compute_column(self, sides: pa.Table) -> pa.Array:
        from hf_dedup.text.skeleton import compute_skeletons

        return compute_skeletons(get_compared_text(sides, self.settings.on), self.settings)


class EmbeddingFunction(BatchFunction):
    column_name = "embedding"

    def compute_column(self, sides: pa.Table) -> pa.Array:
        texts = apply_masks(get_compared_text(sides, self.settings.on), self.settings.masks)
        return matrix_to_column(load_multilingual_encoder(self.settings).encode(texts.to_pylist()))
