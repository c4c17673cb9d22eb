"""Cluster short texts at a fixed similarity threshold, or assign them to given seeds."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.encoders.neighbours import find_neighbours, fit_centroids
from hf_dedup.errors import DedupError
from hf_dedup.kernels.duplicate_resolution import assign_kept_rows
from hf_dedup.layers.lsh import find_lsh_pairs, sort_unique
from hf_dedup.settings import Settings
from hf_dedup.similarity.arguments import build_text_settings, validate_choice, validate_texts
from hf_dedup.similarity.bags import compute_similarity, count_ngrams, weight_bags
from hf_dedup.similarity.inverted_index import search
from hf_dedup.similarity.pairs import embed_texts
from hf_dedup.text.arrays import split_by_size
from hf_dedup.text.minhash import compute_sketches
from hf_dedup.typing import IntArray, RowIndices

type Similarities = NDArray[np.floating[Any]]

# By measure: a member's minimum similarity to its representative, and to a seed.
DEFAULT_THRESHOLDS = {"embedding": (0.8, 0.5), "jaccard": (0.5, 0.1)}
NEIGHBOUR_COUNT = 16
MAX_ROUNDS = 8  # one search returns only some of a text's matches, so a large group needs several rounds
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Grouping:
    """The result of `group`."""

    groups: pa.Table  # `group`, `size`, and the representative's `row` (null for a seed) and `text`
    rows: pa.Table  # for each text: its `group`, or null, and its `similarity` to the representative


class _Metric(NamedTuple):
    find_candidates: Callable[[RowIndices], tuple[RowIndices, RowIndices]]
    compare_pairs: Callable[[RowIndices, RowIndices], Similarities]


def group(
    texts: Any, seeds: Any = None, *, measure: str = "embedding", threshold: float | None = None, **options: Any
) -> Grouping:
    """Cluster texts around representatives, or assign each text to its closest seed. Time is about linear.

    Every member reaches `threshold` against its own representative, so groups do not chain.

    Args:
        texts: A column of texts.
        seeds: Texts to use as the representatives.
        measure: "embedding" or "jaccard".
        threshold: The minimum similarity to the representative. The default depends on `measure` and `seeds`.
        **options: The text and model options of `Settings`.

    Returns:
        The groups, largest first or in the order of `seeds`, and each text's group. A text without a match has none.

    >>> group(["far too salty", "Far too salty!", "late again"], measure="jaccard").rows["group"].to_pylist()
    [0, 0, None]
    """
    validate_choice("measure", measure, DEFAULT_THRESHOLDS)
    settings, column = build_text_settings(options), validate_texts("texts", texts)
    min_similarity = DEFAULT_THRESHOLDS[measure][seeds is not None] if threshold is None else threshold
    if not isinstance(min_similarity, Real) or not 0 < min_similarity <= 1:
        raise DedupError(f"threshold must be above 0 and at most 1, got {threshold!r}")
    # Sorted, so that the result does not depend on the order of the rows.
    unique = pc.unique(column.filter(pc.not_equal(pc.utf8_trim_whitespace(column), ""))).sort()
    inverse = pc.index_in(column, unique).fill_null(-1).to_numpy()
    if seeds is None:
        counts = np.bincount(inverse[inverse >= 0], minlength=len(unique))
        if measure == "embedding":
            metric = _create_cosine_metric(unique, settings)
        else:
            metric = _create_jaccard_metric(unique, settings, min_similarity)
        leaders, similarity = _assign_representatives(metric, counts, min_similarity - TOLERANCE)
        sizes = np.bincount(leaders, counts, len(unique))
        group_leaders = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]
        id_by_leader = np.full(len(unique), -1)
        id_by_leader[group_leaders] = np.arange(len(group_leaders))
        group_ids, representatives = id_by_leader[leaders], unique.take(group_leaders)
        representative_rows = pc.index_in(representatives, column).cast(pa.int64())
    else:
        if not len(representatives := validate_texts("seeds", seeds)):
            raise DedupError("seeds is empty; pass at least one text, or omit it to find groups")
        group_ids, similarity = _find_closest_seeds(unique, representatives, measure, settings, options)
        group_ids[similarity < min_similarity - TOLERANCE] = -1
        representative_rows = pa.nulls(len(representatives), pa.int64())
    group_ids, similarity = np.append(group_ids, -1)[inverse], np.append(similarity, 0)[inverse].clip(0, 1).round(6)
    groups = {
        "group": np.arange(len(representatives)),
        "size": np.bincount(group_ids[group_ids >= 0], minlength=len(representatives)),
        "row": representative_rows,
        "text": representatives,
    }
    rows = {"group": pa.array(group_ids, mask=group_ids < 0), "similarity": pa.array(similarity, mask=group_ids < 0)}
    return Grouping(pa.table(groups), pa.table(rows))


def _assign_representatives(metric: _Metric, counts: IntArray, threshold: float) -> tuple[RowIndices, Similarities]:
    """Return each text's representative and the similarity to it. Texts with more close neighbours take priority."""
    indices = np.arange(len(counts))
    leaders, similarity = indices.copy(), np.ones(len(counts))
    for _ in range(MAX_ROUNDS if len(counts) > 1 else 0):
        a, b = metric.find_candidates(np.flatnonzero(leaders == indices))
        edges = sort_unique(np.concatenate([a << 32 | b, b << 32 | a])[np.tile(a != b, 2)])
        a, b = edges >> 32, edges & 0xFFFFFFFF
        scores = _compare_in_batches(metric, a, b)
        is_close = scores >= threshold
        a, b, scores = a[is_close], b[is_close], scores[is_close]
        if not len(a):
            break
        sizes = np.bincount(leaders, counts, len(counts))
        ranks = np.argsort(np.lexsort((-sizes, -(sizes + np.bincount(a, scores * sizes[b], len(counts))))))
        order = np.lexsort((-scores, ranks[a]))
        order = order[ranks[a[order]] > ranks[b[order]]]
        parents = indices.copy()
        assign_kept_rows(a[order], b[order], np.zeros(len(order), bool), parents, np.full(len(counts), -1))
        moved = np.flatnonzero(parents[leaders] != leaders)
        new_leaders = parents[leaders[moved]]
        scores = _compare_in_batches(metric, moved, new_leaders)
        leaders[moved] = np.where(scores >= threshold, new_leaders, moved)
        similarity[moved] = np.where(scores >= threshold, scores, 1)
    return leaders, similarity


def _compare_in_batches(metric: _Metric, a: RowIndices, b: RowIndices) -> Similarities:
    batches = (metric.compare_pairs(a[span], b[span]) for span in split_by_size(np.zeros_like(a)))
    return np.concatenate([np.empty(0), *batches])


def _create_cosine_metric(texts: pa.Array, settings: Settings) -> _Metric:
    vectors = embed_texts(texts, settings)
    centroids = fit_centroids(vectors, np.random.default_rng(0).permutation(len(vectors)))

    def find_candidates(rows: RowIndices) -> tuple[RowIndices, RowIndices]:
        _, matches = find_neighbours(vectors, vectors, NEIGHBOUR_COUNT, centroids, query_rows=rows, candidate_rows=rows)
        return rows[np.nonzero(matches >= 0)[0]], matches[matches >= 0]

    return _Metric(find_candidates, lambda a, b: np.einsum("ij,ij->i", vectors[a], vectors[b]))


def _create_jaccard_metric(texts: pa.Array, settings: Settings, threshold: float) -> _Metric:
    sets = weight_bags(count_ngrams(texts, settings, pad=True), "jaccard", None)
    sketches = compute_sketches(sets.indices.astype(np.uint32), sets.indptr.astype(np.int64))
    return _Metric(
        lambda rows: find_lsh_pairs(sketches, threshold, rows),
        lambda a, b: compute_similarity(sets[a], sets[b], "jaccard"),
    )


def _find_closest_seeds(
    texts: pa.Array, seeds: pa.Array, measure: str, settings: Settings, options: dict[str, Any]
) -> tuple[RowIndices, Similarities]:
    if measure == "embedding":
        cosines, matches = find_neighbours(embed_texts(texts, settings), embed_texts(seeds, settings), 1)
        return matches[:, 0], cosines[:, 0]
    hits = search(seeds, texts, 1, measure=measure, idf=False, pad=True, **options)
    seed_indices, similarity = np.full(len(texts), -1), np.zeros(len(texts))
    seed_indices[hits["query"].to_numpy()], similarity[hits["query"].to_numpy()] = hits["row"], hits["score"]
    return seed_indices, similarity
