"""Exact top-k n-gram search with an inverted index."""

from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from hf_dedup.errors import DedupError
from hf_dedup.kernels.bags import find_best_matches
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.similarity.arguments import build_text_settings, validate_choice, validate_texts
from hf_dedup.similarity.bags import (
    COEFFICIENTS,
    Bags,
    DocumentFrequencies,
    compute_squared_norms,
    count_ngrams,
    to_csr_arrays,
    weight_bags,
)

QUERY_BATCH_SIZE = 256
MAX_K = 1000  # the kernel orders a query's results by insertion sort


class NgramIndex:
    """An inverted n-gram index. The search is exact, and its scores equal those of `compare(query, row)`.

    Args:
        corpus: A column of texts.
        measure: "cosine", "jaccard", "dice" or "containment" of the query.
        idf: Weight n-grams by their inverse document frequency in `corpus`.
        pad: Include the n-grams that extend past the ends of a text.
        **options: The text options of `Settings`.

    >>> NgramIndex(["cold tea", "hot soup"], ngram=1).search("soup")["row"].to_pylist()
    [1]
    """

    def __init__(
        self, corpus: Any, *, measure: str = "cosine", idf: bool = True, pad: bool = False, **options: Any
    ) -> None:
        validate_choice("measure", measure, COEFFICIENTS)
        self.measure, self.pad, self.settings = measure, pad, build_text_settings(options)
        self.texts = validate_texts("corpus", corpus)
        counts = count_ngrams(self.texts, self.settings, pad)
        self._vocabulary = DocumentFrequencies.from_bags(counts)
        self._frequencies = self._vocabulary if idf else None
        bags = weight_bags(counts, measure, self._frequencies)
        self._squared_norms = compute_squared_norms(bags)
        self._postings = to_csr_arrays(self._map_to_vocabulary(bags).tocsc())

    def search(self, queries: Any, k: int = 5) -> pa.Table:
        """Return `query`, `row`, `score` and `text` of the top `k` rows for each of `queries`, best first.

        Rows that share no n-gram with a query are omitted.
        """
        if not isinstance(k, Integral) or not 1 <= k <= MAX_K:
            raise DedupError(f"k must be an integer from 1 to {MAX_K:,}, got {k!r}")
        counts = count_ngrams(validate_texts("queries", queries), self.settings, self.pad)
        bags = weight_bags(counts, self.measure, self._frequencies)
        alpha, beta, gamma = COEFFICIENTS[self.measure]
        query_terms, row_terms = alpha * compute_squared_norms(bags), beta * self._squared_norms
        bags = self._map_to_vocabulary(bags)

        def search_batch(start: int) -> tuple[NDArray[Any], ...]:
            span = slice(start, start + QUERY_BATCH_SIZE)
            batch = to_csr_arrays(bags[span])
            scores, rows = find_best_matches(batch, self._postings, query_terms[span], row_terms, float(gamma), int(k))
            return np.nonzero(rows >= 0)[0] + start, rows[rows >= 0], scores[rows >= 0].round(6)

        batches = map_in_threads(search_batch, range(0, max(len(query_terms), 1), QUERY_BATCH_SIZE))
        query, row, score = map(np.concatenate, zip(*batches, strict=True))
        return pa.table({"query": query, "row": row, "score": score, "text": self.texts.take(row)})

    def _map_to_vocabulary(self, bags: Bags) -> Bags:
        """Renumber the columns: one for each n-gram of the corpus, and a last one for unknown n-grams."""
        shape = bags.shape[0], len(self._vocabulary.ngrams) + 1
        return sparse.csr_array((bags.data, self._vocabulary.find_indices(bags.indices), bags.indptr), shape=shape)


def search(corpus: Any, queries: Any, k: int = 5, **options: Any) -> pa.Table:
    """Find the rows that share the most n-grams with each query.

    A query's cost is linear in the rows that share an n-gram with it. To search repeatedly, build an `NgramIndex`.

    Args:
        corpus: A column of texts.
        queries: A text or a column of texts.
        k: The maximum number of rows for each query.
        **options: The options of `NgramIndex`.

    Returns:
        The columns `query`, `row`, `score` and `text`, best first for each query.

    >>> search(["cold tea", "hot soup", "hot tea"], "hot soup please", k=1)["text"].to_pylist()
    ['hot soup']
    """
    return NgramIndex(corpus, **options).search(queries, k)
