"""Represent texts as sparse n-gram vectors, weighted so that every n-gram measure is one formula on dot products."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from hf_dedup.kernels.bags import CsrArrays
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_byte_lengths, split_by_size
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.ngrams import extract_ngrams
from hf_dedup.typing import DoubleArray, IntArray

type Bags = Any  # a SciPy CSR array with a row for each text and a column for each 32-bit n-gram hash

COLUMN_COUNT = 1 << 32
# (α, β, γ) in: measure = a·b / (α a·a + β b·b + γ a·b), for rows a and b from `weight_bags`
COEFFICIENTS = {"jaccard": (1, 1, -1), "dice": (0.5, 0.5, 0), "containment": (1, 0, 0), "cosine": (1, 0, 0)}


@dataclass(frozen=True)
class DocumentFrequencies:
    """The number of texts of a corpus that contain each n-gram."""

    ngrams: IntArray  # sorted
    counts: IntArray  # one for each n-gram, then 0 for unknown n-grams
    text_count: int

    @classmethod
    def from_bags(cls, bags: Bags) -> Self:
        ngrams, counts = np.unique(bags.indices, return_counts=True)
        return cls(ngrams, np.append(counts, 0), bags.shape[0])

    def find_indices(self, ngrams: IntArray) -> IntArray:
        """Return the index of each of `ngrams` in `self.ngrams`, or `len(self.ngrams)` if it is unknown."""
        indices = np.searchsorted(self.ngrams, ngrams)
        is_known = indices < len(self.ngrams)
        is_known[is_known] = self.ngrams[indices[is_known]] == ngrams[is_known]
        return np.where(is_known, indices, len(self.ngrams))

    def get_counts(self, ngrams: IntArray) -> IntArray:
        return self.counts[self.find_indices(ngrams)]

    def compute_idf(self, ngrams: IntArray) -> DoubleArray:
        """Return the IDF with scikit-learn's smoothing, under which an unknown n-gram has the highest weight."""
        return np.log((1 + self.text_count) / (1 + self.get_counts(ngrams))) + 1


def count_ngrams(texts: pa.Array, settings: Settings, pad: bool) -> Bags:
    """Count each text's n-grams. Without `pad`, only texts of fewer than n units keep their padded n-grams."""

    def count_batch(span: slice) -> Bags:
        ngrams, offsets = extract_ngrams(apply_masks(texts[span], settings.masks), settings)
        lengths, padding = np.diff(offsets), settings.ngram - 1
        trimmed = np.where((lengths > 2 * padding) & (not pad), padding, 0)
        indices = np.arange(len(ngrams))
        starts, ends = np.repeat(offsets[:-1] + trimmed, lengths), np.repeat(offsets[1:] - trimmed, lengths)
        columns = ngrams[(indices >= starts) & (indices < ends)].astype(np.int64)
        offsets = np.append(0, np.cumsum(lengths - 2 * trimmed))
        bags = sparse.csr_array((np.ones(len(columns)), columns, offsets), shape=(len(lengths), COLUMN_COUNT))
        bags.sum_duplicates()
        return bags

    spans = list(split_by_size(get_byte_lengths(texts))) or [slice(0)]
    if len(spans) == 1:
        return count_batch(spans[0])
    map_batches = map if settings.unit == "word" else map_in_threads  # a user's tokenizer may not be thread-safe
    return sparse.vstack(list(map_batches(count_batch, spans)), format="csr")


def count_units(texts: pa.Array, settings: Settings) -> IntArray:
    """Return the length of each text in `settings.unit`."""
    return np.diff(extract_ngrams(apply_masks(texts, settings.masks), replace(settings, ngram=1))[1])


def weight_bags(counts: Bags, measure: str, frequencies: DocumentFrequencies | None) -> Bags:
    """Return unit TF-IDF rows for the cosine, and otherwise rows whose dot product is the IDF sum of shared n-grams."""
    idf = frequencies.compute_idf(counts.indices) if frequencies else np.ones(counts.nnz)
    if measure != "cosine":
        return _replace_values(counts, np.sqrt(idf))
    bags = _replace_values(counts, counts.data * idf)
    return _replace_values(bags, bags.data / np.repeat(np.sqrt(compute_squared_norms(bags)), np.diff(bags.indptr)))


def compute_similarity(a: Bags, b: Bags, measure: str) -> DoubleArray:
    """Return `measure` for corresponding rows of two results of `weight_bags`; 0 for disjoint rows."""
    alpha, beta, gamma = COEFFICIENTS[measure]
    products = a.multiply(b)
    dot_products = sum_rows(products, products.data)
    denominators = alpha * compute_squared_norms(a) + beta * compute_squared_norms(b) + gamma * dot_products
    similarity: DoubleArray = dot_products / np.where(dot_products > 0, denominators, 1)
    return similarity


def compute_squared_norms(bags: Bags) -> DoubleArray:
    return sum_rows(bags, bags.data**2)


def to_csr_arrays(bags: Bags) -> CsrArrays:
    return bags.data, bags.indices.astype(np.int64, copy=False), bags.indptr.astype(np.int64, copy=False)


def sum_rows(bags: Bags, values: NDArray[Any]) -> DoubleArray:
    """Sum `values`, which has one value for each stored entry of `bags`, by row."""
    rows = np.repeat(np.arange(bags.shape[0]), np.diff(bags.indptr))
    return np.bincount(rows, values, bags.shape[0]).astype(np.float64)


def _replace_values(bags: Bags, values: DoubleArray) -> Bags:
    return sparse.csr_array((values, bags.indices, bags.indptr), shape=bags.shape)
