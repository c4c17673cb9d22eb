"""Kernels on weighted bags of n-grams, stored as the three arrays of a CSR matrix."""

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import kernel
from hf_dedup.typing import DoubleArray, IntArray

type CsrArrays = tuple[DoubleArray, IntArray, IntArray]  # values, their columns, and n + 1 offsets into both


@kernel
def compute_simhashes(bags: CsrArrays) -> NDArray[np.uint64]:
    """Return each row's SimHash: bit i is set if the n-grams whose SplitMix64 hash has bit i outweigh the others."""
    weights, ngrams, offsets = bags
    simhashes, votes = np.zeros(len(offsets) - 1, np.uint64), np.empty(64)
    for row in range(len(simhashes)):
        votes[:] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            bits = np.uint64(ngrams[entry]) + np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            weight = weights[entry]
            for bit in range(64):
                votes[bit] += weight if bits >> np.uint64(bit) & np.uint64(1) else -weight
        for bit in range(64):
            simhashes[row] |= np.uint64(votes[bit] > 0) << np.uint64(bit)
    return simhashes


@kernel
def find_best_matches(
    queries: CsrArrays, postings: CsrArrays, query_terms: DoubleArray, row_terms: DoubleArray, gamma: float, k: int
) -> tuple[DoubleArray, IntArray]:
    """Return the scores and indices of each query's top `k` rows, padded with 0 and -1. Ties go to the lower row.

    `postings` lists the rows of each column of `queries`. A row whose dot product with the query is s scores
    s / (query_terms[query] + row_terms[row] + gamma * s).
    """
    weights, ngrams, offsets = queries
    posting_weights, posting_rows, posting_offsets = postings
    scores, matches = np.zeros((len(offsets) - 1, k)), np.full((len(offsets) - 1, k), -1)
    products, candidates = np.zeros(len(row_terms)), np.empty(len(row_terms) + 1, np.int64)
    for query in range(len(scores)):
        candidate_count = 0
        for entry in range(offsets[query], offsets[query + 1]):
            for posting in range(posting_offsets[ngrams[entry]], posting_offsets[ngrams[entry] + 1]):
                row = posting_rows[posting]
                candidates[candidate_count] = row
                candidate_count += products[row] == 0
                products[row] += weights[entry] * posting_weights[posting]
        top_scores, top_rows = scores[query], matches[query]
        for row in candidates[:candidate_count]:
            score = products[row] / (query_terms[query] + row_terms[row] + gamma * products[row])
            products[row], rank = 0, k
            while rank and (
                score > top_scores[rank - 1] or (score == top_scores[rank - 1] and row < top_rows[rank - 1])
            ):
                rank -= 1
                if rank + 1 < k:
                    top_scores[rank + 1], top_rows[rank + 1] = top_scores[rank], top_rows[rank]
                top_scores[rank], top_rows[rank] = score, row
    return scores, matches
