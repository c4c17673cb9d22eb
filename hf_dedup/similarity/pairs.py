"""Compute similarity measures for one pair of texts or for two columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.errors import DedupError
from hf_dedup.kernels.bags import compute_simhashes
from hf_dedup.settings import Settings
from hf_dedup.similarity.arguments import build_text_settings, validate_choice, validate_texts
from hf_dedup.similarity.bags import (
    COEFFICIENTS,
    Bags,
    DocumentFrequencies,
    compute_similarity,
    count_ngrams,
    count_units,
    to_csr_arrays,
    weight_bags,
)
from hf_dedup.text.arrays import get_byte_lengths, split_by_size
from hf_dedup.text.masks import apply_masks
from hf_dedup.typing import DoubleArray, Vectors

NGRAM_MEASURES = (*COEFFICIENTS, "simhash")
MEASURES = (*NGRAM_MEASURES, "edit", "edit_distance", "skeleton", "embedding")
AUTO_MIN_UNITS = {1: 0, 2: 6, 3: 50}  # for ngram="auto": each n, and the minimum length of the shorter text
BATCH_BYTES = 1 << 22


def compare(
    a: Any,
    b: Any,
    *,
    measures: str | Sequence[str] | None = None,
    ngram: int | Sequence[int] | Mapping[int, float] | Literal["auto"] = 2,
    corpus: Any = None,
    pad: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Measure the similarity of two texts, or of two columns row by row. Time is linear in the text.

    Args:
        a: A text or a column of texts. A single text is compared with every row of a column.
        b: A text, or a column of the same length as `a`.
        measures: Names from `MEASURES`. The default is all, with `embedding` only if `model` is given.
        ngram: One n, a sequence of them, a mapping of n to its weight, or "auto" to choose n by length.
        corpus: Texts that give the n-grams their IDF weights.
        pad: Include the n-grams that extend past the ends of a text, as `clean` does.
        **options: The text and model options of `Settings`.

    Returns:
        For each measure, a number; or an array if `a` or `b` is a column.

    >>> compare("night", "nacht", measures=["dice", "edit_distance"], unit="char")
    {'dice': 0.25, 'edit_distance': 2}
    """
    settings, is_single_pair = build_text_settings(options), isinstance(a, str) and isinstance(b, str)
    if measures is None:
        measures = [name for name in MEASURES if name != "embedding" or settings.model]
    names = [measures] if isinstance(measures, str) else list(measures)
    for name in names or [""]:
        validate_choice("a measure", name, MEASURES)
    left, right = _broadcast_texts(a, b)
    weights = _normalise_ngram_weights(ngram)
    frequencies = {}
    if corpus is not None:
        texts = validate_texts("corpus", corpus)
        for n in weights:
            frequencies[n] = DocumentFrequencies.from_bags(count_ngrams(texts, replace(settings, ngram=n), pad))
    comparator = _Comparator(names, settings, None if ngram == "auto" else weights, frequencies, pad)
    spans = list(split_by_size(get_byte_lengths(left) + get_byte_lengths(right), BATCH_BYTES)) or [slice(0)]
    batches = [comparator.compare_batch(left[span], right[span]) for span in spans]
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
    return {name: values.item() for name, values in columns.items()} if is_single_pair else columns


def embed_texts(texts: pa.Array, settings: Settings) -> Vectors:
    """Embed with `settings.model`, or else the multilingual model, so that a result does not depend on other rows."""
    from hf_dedup.encoders import load_multilingual_encoder

    return load_multilingual_encoder(settings).encode(apply_masks(texts, settings.masks).to_pylist())


@dataclass(frozen=True)
class _Comparator:
    measures: list[str]
    settings: Settings
    ngram_weights: dict[int, float] | None  # by n; None chooses n by length
    frequencies: dict[int, DocumentFrequencies]  # by n; empty without a corpus
    pad: bool

    def compare_batch(self, a: pa.Array, b: pa.Array) -> dict[str, NDArray[Any]]:
        from hf_dedup.text.skeleton import compute_edit_similarity, compute_skeleton_similarity, compute_skeletons

        scores = self._compare_ngrams(a, b)
        if "edit" in self.measures or "edit_distance" in self.measures:
            max_lengths = np.maximum(pc.utf8_length(a).to_numpy(), pc.utf8_length(b).to_numpy())
            edit_similarity = compute_edit_similarity(a.to_pylist(), b.to_pylist()).astype(np.float64)
            edit_counts = np.rint((1 - edit_similarity) * max_lengths)
            scores["edit"] = 1 - edit_counts / np.maximum(max_lengths, 1)
        if "skeleton" in self.measures:
            scores["skeleton"] = compute_skeleton_similarity(
                compute_skeletons(a, self.settings), compute_skeletons(b, self.settings)
            )
        if "embedding" in self.measures:
            scores["embedding"] = np.einsum("ij,ij->i", embed_texts(a, self.settings), embed_texts(b, self.settings))
        # Equal texts score 1 even if they have no token, as with punctuation alone.
        is_equal = pc.equal(a, b).to_numpy(zero_copy_only=False)
        scores = {
            name: np.where(is_equal, 1, values.astype(np.float64).clip(0, 1).round(6))
            for name, values in scores.items()
        }
        return scores | ({"edit_distance": edit_counts.astype(np.int64)} if "edit" in scores else {})

    def _compare_ngrams(self, a: pa.Array, b: pa.Array) -> dict[str, NDArray[Any]]:
        scores = {name: np.zeros(len(a)) for name in NGRAM_MEASURES if name in self.measures}
        if not scores:
            return scores
        weights: Mapping[int, Any] | None = self.ngram_weights
        if weights is None:
            min_lengths = np.minimum(count_units(a, self.settings), count_units(b, self.settings))
            bins = np.digitize(min_lengths, list(AUTO_MIN_UNITS.values())) - 1
            weights = {n: bins == index for index, n in enumerate(AUTO_MIN_UNITS) if index in bins}
        for n, weight in weights.items():
            counts = [count_ngrams(texts, replace(self.settings, ngram=n), self.pad) for texts in (a, b)]
            for name in scores:
                weighting = name.replace("simhash", "cosine")
                left, right = (weight_bags(bags, weighting, self.frequencies.get(n)) for bags in counts)
                scores[name] += weight * (
                    _compare_simhashes(left, right) if name == "simhash" else compute_similarity(left, right, name)
                )
        return scores


def _compare_simhashes(a: Bags, b: Bags) -> DoubleArray:
    """Return the share of equal bits in the SimHashes of corresponding rows."""
    distances = np.bitwise_count(compute_simhashes(to_csr_arrays(a)) ^ compute_simhashes(to_csr_arrays(b)))
    return np.where((np.diff(a.indptr) > 0) & (np.diff(b.indptr) > 0), 1 - distances / 64, 0)


def _broadcast_texts(a: Any, b: Any) -> tuple[pa.Array, pa.Array]:
    left, right = validate_texts("a", a), validate_texts("b", b)
    if isinstance(a, str):
        left = pa.repeat(left[0], len(right))
    if isinstance(b, str):
        right = pa.repeat(right[0], len(left))
    if len(left) != len(right):
        raise DedupError(f"a has {len(left):,} texts and b has {len(right):,}; to compare all pairs, use `search`")
    return left, right


def _normalise_ngram_weights(ngram: Any) -> dict[int, float]:
    """Convert the `ngram` argument to a weight for each n. The weights sum to 1."""
    if not isinstance(ngram, Mapping):
        sizes = AUTO_MIN_UNITS if ngram == "auto" else ngram if isinstance(ngram, list | tuple | range) else [ngram]
        ngram = dict.fromkeys(sizes, 1)
    is_valid = all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in ngram.values())
    if not is_valid or not any(ngram.values()):
        raise DedupError(f"ngram needs at least one n, with non-negative weights that are not all 0; got {ngram!r:.80}")
    weights = {Settings.from_options(ngram=n).ngram: float(weight) for n, weight in ngram.items()}
    return {n: weight / sum(weights.values()) for n, weight in weights.items()}
