"""Prepare distinct prompts for clustering: their terms, vectors and nearest neighbours."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.encoders.neighbours import find_neighbours, fit_centroids
from hf_dedup.io.arrow_tables import allocate_matrix
from hf_dedup.kernels.request_score import Prompts, count_documents, encode_terms, project_terms
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.text.arrays import get_byte_lengths, split_by_size, to_buffers
from hf_dedup.text.tokens import tokenize_texts
from hf_dedup.typing import FloatArray, RowIndices, Vectors

NEIGHBOUR_COUNT = 12
DENSITY_RANGE = (0.2, 0.85)  # the range that the network was fitted on
IDF_PRIOR_PROMPTS = 200  # added to the corpus size, so that no term of a tiny corpus counts as common
LEXICAL_DIMENSION = 256
LEXICAL_BASE_COSINE = 0.4  # of prompts without a shared term, which puts TF-IDF cosines in a model's range


def build_prompts(
    texts: pa.Array, context_keys: NDArray[np.uint64], vectors: Vectors | None, cosine_scale: float = 1.0
) -> Prompts:
    """Tokenize `texts`. Without `vectors`, use hashed TF-IDF vectors. `find_prompt_neighbours` fills the densities."""

    def encode_batch(span: slice) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
        hashes, kinds, starts, ends, offsets, flags = tokenize_texts(texts[span])
        return encode_terms(*to_buffers(texts[span]), hashes, kinds, starts, ends, offsets, flags), np.diff(offsets)

    batches = map_in_threads(encode_batch, split_by_size(get_byte_lengths(texts)))
    terms, term_counts = map(np.concatenate, zip(*batches, strict=True))
    offsets, corpus_size = np.append(0, np.cumsum(term_counts)), len(texts) + IDF_PRIOR_PROMPTS
    idf = (np.log(corpus_size / (count_documents(terms, offsets) + 0.5)) / np.log(corpus_size / 1.5)).astype(np.float32)
    if vectors is None:
        vectors = np.asarray(allocate_matrix(len(texts), LEXICAL_DIMENSION))
        project_terms(terms, offsets, idf, vectors)
        vectors[:, 0] = 0
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors) / (1 - LEXICAL_BASE_COSINE))
        vectors /= np.maximum(norms, 1e-6)[:, None]
        vectors[:, 0] = np.sqrt(LEXICAL_BASE_COSINE)
    is_question = pc.match_substring_regex(texts, "[?？]").to_numpy(zero_copy_only=False)
    densities = np.full(len(texts), DENSITY_RANGE[0], np.float32)
    return Prompts(terms, offsets, idf, is_question, context_keys, vectors, densities, float(cosine_scale))


def find_prompt_neighbours(prompts: Prompts) -> tuple[FloatArray, RowIndices]:
    """Return each prompt's rescaled cosines to its nearest prompts, and their indices. Fill `prompts.densities`."""
    cosines, neighbours = search_subset(prompts.vectors, np.arange(len(prompts.vectors)), NEIGHBOUR_COUNT)
    cosines = 1 - (1 - cosines) * np.float32(prompts.cosine_scale)
    prompts.densities[:] = cosines[:, -1].clip(*DENSITY_RANGE).round(3)
    return cosines, neighbours


def search_subset(vectors: Vectors, rows: RowIndices, k: int) -> tuple[FloatArray, RowIndices]:
    """Search `rows`, which must be in a random order, for each one's `k` nearest others and the row itself."""
    return find_neighbours(vectors, vectors, k + 1, fit_centroids(vectors, rows), query_rows=rows, candidate_rows=rows)
