"""Build one merge tree over distinct prompts. Groups, split clusters and subsets of any size are cuts of it.

The lower levels use average linkage on the request score, which decides what counts as the same request. The upper
levels use Ward's criterion on the vectors, which spreads a small subset over the corpus in proportion to its mass.
"""

import json
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from hf_dedup.groups.prompts import NEIGHBOUR_COUNT, find_prompt_neighbours, search_subset
from hf_dedup.kernels.clustering import (
    Forest,
    Scorer,
    compute_cluster_means,
    create_forest,
    discount_scores,
    find_roots,
    merge_by_average_score,
    merge_by_ward_loss,
)
from hf_dedup.kernels.request_score import (
    MAX_GUARDED_SCORE,
    Network,
    Prompts,
    allocate_scratch,
    compute_pair_features,
    is_guarded,
    score_prompt_pairs,
)
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.typing import FloatArray, IntArray, RowIndices

WEIGHTS_PATH = files("hf_dedup.groups") / "weights.json"

GROUP_SCORE = 0.55  # the minimum average request score within a group
SPLIT_SCORE = 0.03  # the same for a split cluster; lower, because a needless merge costs a split almost nothing
MIN_EDGE_COSINE = 0.55
# Scores are discounted from the first density, and fully at the second for a prompt with this many likely matches.
DISCOUNTED_DENSITIES, FULL_DISCOUNT_MATCH_COUNT, MAX_DISCOUNT = (0.7, 0.8), 5, 0.75
MAX_FLOOD_ROUNDS = 6
WARD_NEIGHBOUR_COUNT = 4
WARD_ROUND_SHARE = 0.6  # of the clusters are merged away before their neighbours are searched again
EDGE_BATCH_SIZE = 1 << 16

# The pair head costs half as much per term as embedding, so it reads at most this many terms, or this share of all.
MIN_HEAD_TERMS, HEAD_TERM_SHARE = 80_000, 0.06
MAX_HEAD_PROMPT_TERMS = 80  # the head cannot read a longer prompt
MAX_HEAD_LOGIT = 3.0  # the head is seldom more certain, so it cannot decide a pair that is further from `GROUP_SCORE`

type Edges = tuple[RowIndices, RowIndices]
type ScoredEdges = tuple[RowIndices, RowIndices, FloatArray]


class PairHead(NamedTuple):
    compute_logits: Callable[[RowIndices, RowIndices], FloatArray]  # for pairs of prompts; NaN if it cannot read one
    weight: float  # of these log-odds, which are added to the network's


class Hierarchy(NamedTuple):
    forest: Forest  # fully merged
    group_roots: IntArray  # by prompt
    split_roots: IntArray


@cache
def load_network() -> Network:
    """Load the weights that `benchmarks/fit_groups.py` fitted."""
    weights = json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))
    hidden_weights, hidden_biases, output_weights = (
        np.array(weights[name], np.float32) for name in Network._fields[:3]
    )
    return Network(hidden_weights, hidden_biases, output_weights, weights["output_bias"])


def build_hierarchy(prompts: Prompts, head: PairHead | None = None) -> Hierarchy:
    """Cluster `prompts`, which must be in a random order, and overwrite their vectors with cluster means.

    `head` refines a bounded number of undecided pairs. Time is linear in the prompts, apart from the neighbour search.
    """
    network, count = load_network(), len(prompts.vectors)
    forest, nodes = create_forest(count), np.arange(count)
    cosines, neighbours = find_prompt_neighbours(prompts)
    edges = _score_edges(prompts, network, _list_edges(nodes, np.where(cosines >= MIN_EDGE_COSINE, neighbours, -1)))
    neighbours = neighbours[:, : WARD_NEIGHBOUR_COUNT + 1].copy()
    del cosines
    known_pairs, known_scores = np.empty(0, np.int64), np.empty(0, np.float32)
    if head:
        edges, known_pairs, known_scores = _refine_edges(prompts, edges, head)
    discounts = _compute_discounts(prompts, edges)
    edges = _discount_edges(edges, discounts)
    scorer = Scorer(prompts, network, allocate_scratch(), known_pairs, known_scores, discounts)
    cuts = []
    for min_score in (GROUP_SCORE, SPLIT_SCORE):
        merge_by_average_score(forest, scorer, *edges, min_score)
        # All neighbours of a large cluster's members can be members too, which hides the clusters next to it.
        for _ in range(MAX_FLOOD_ROUNDS):
            roots = np.flatnonzero((forest.roots == nodes) & (forest.sizes > NEIGHBOUR_COUNT // 2))
            merge_count = forest.merge_count[0]
            root_edges = _list_edges(roots, search_subset(prompts.vectors, roots, NEIGHBOUR_COUNT)[1])
            scored_edges = _discount_edges(_score_edges(prompts, network, root_edges), discounts)
            merge_by_average_score(forest, scorer, *scored_edges, min_score)
            if forest.merge_count[0] == merge_count:
                break
        cuts.append(find_roots(forest.roots))
    del edges

    compute_cluster_means(forest, prompts)
    ward_edges = _list_edges(cuts[-1], np.where(neighbours >= 0, cuts[-1][neighbours], -1))
    while (cluster_count := count - forest.merge_count[0]) > 1:
        merge_limit = forest.merge_count[0] + max(int(WARD_ROUND_SHARE * cluster_count), 1)
        merge_by_ward_loss(forest, prompts, *ward_edges, merge_limit)
        roots = np.flatnonzero(forest.roots == nodes)
        ward_edges = _list_edges(roots, search_subset(prompts.vectors, roots, WARD_NEIGHBOUR_COUNT)[1])
    return Hierarchy(forest, *cuts)


def _list_edges(nodes: RowIndices, neighbours: RowIndices) -> Edges:
    """Return each undirected edge between a node and one of its `neighbours` once. Padding is -1."""
    is_edge = (neighbours >= 0) & (neighbours != nodes[:, None])
    a, b = np.repeat(nodes, is_edge.sum(axis=1)), neighbours[is_edge]
    edges = sort_unique(np.minimum(a, b) << 32 | np.maximum(a, b))
    return edges >> 32, edges & 0xFFFFFFFF


def _score_edges(prompts: Prompts, network: Network, edges: Edges) -> ScoredEdges:
    """Return the edges that reach `SPLIT_SCORE` with their scores, best first."""
    a, b = edges

    def score_batch(start: int) -> FloatArray:
        span = slice(start, start + EDGE_BATCH_SIZE)
        return score_prompt_pairs(prompts, network, a[span], b[span], allocate_scratch())

    scores = np.concatenate([np.empty(0, np.float32), *map_in_threads(score_batch, range(0, len(a), EDGE_BATCH_SIZE))])
    return _sort_edges(a, b, scores)


def _sort_edges(a: RowIndices, b: RowIndices, scores: FloatArray) -> ScoredEdges:
    order = np.flatnonzero(scores >= SPLIT_SCORE)
    order = order[np.argsort(-scores[order], kind="stable")]
    return a[order], b[order], scores[order]


def _compute_discounts(prompts: Prompts, edges: ScoredEdges) -> FloatArray:
    """Return the share by which each prompt's scores are reduced, because it has many matches in a dense region.

    There, different requests lie as close together as rewordings do elsewhere, so a match is weaker evidence.
    """
    a, b, scores = edges
    match_counts = np.bincount(np.append(a, b), np.tile(scores, 2), len(prompts.vectors))
    ambiguity = np.log(match_counts.clip(1, FULL_DISCOUNT_MATCH_COUNT)) / np.log(FULL_DISCOUNT_MATCH_COUNT)
    return np.asarray(ambiguity * np.interp(prompts.densities, DISCOUNTED_DENSITIES, (0, MAX_DISCOUNT)), np.float32)


def _discount_edges(edges: ScoredEdges, discounts: FloatArray) -> ScoredEdges:
    a, b, scores = edges
    return _sort_edges(a, b, discount_scores(scores, discounts, a, b))


def _refine_edges(prompts: Prompts, edges: ScoredEdges, head: PairHead) -> tuple[ScoredEdges, IntArray, FloatArray]:
    """Blend the head into the scores of the least certain edges. Return all edges, and `Scorer`'s known pairs.

    A prompt's best edge decides whether it is grouped at all, so those edges come first.
    """
    a, b, scores = edges
    is_best = np.zeros(len(a), bool)
    is_best[np.unique(np.stack([a, b], axis=1), return_index=True)[1] // 2] = True
    lengths, logits = np.diff(prompts.offsets), _to_logits(scores)
    is_undecided = abs(logits - _to_logits(np.array(GROUP_SCORE, np.float32))) < head.weight * MAX_HEAD_LOGIT
    undecided = np.flatnonzero(is_undecided & (np.maximum(lengths[a], lengths[b]) <= MAX_HEAD_PROMPT_TERMS))
    undecided = undecided[np.lexsort((abs(scores[undecided] - GROUP_SCORE), ~is_best[undecided]))]
    max_terms = max(MIN_HEAD_TERMS, HEAD_TERM_SHARE * lengths.clip(max=MAX_HEAD_PROMPT_TERMS).sum())
    chosen = undecided[np.cumsum(lengths[a[undecided]] + lengths[b[undecided]]) <= max_terms]
    chosen = chosen[np.lexsort((b[chosen], a[chosen]))]
    if len(chosen):
        logits = logits[chosen] + np.float32(head.weight) * head.compute_logits(a[chosen], b[chosen])
        scores[chosen] = np.where(np.isnan(logits), scores[chosen], 1 / (1 + np.exp(-logits)))
        features = compute_pair_features(prompts, a[chosen], b[chosen], allocate_scratch())
        guarded = chosen[list(map(is_guarded, features))]  # the head must not override the guards
        scores[guarded] = scores[guarded].clip(max=MAX_GUARDED_SCORE)
    return _sort_edges(a, b, scores), a[chosen] << 32 | b[chosen], scores[chosen]


def _to_logits(scores: FloatArray) -> FloatArray:
    return np.asarray(np.log(scores / np.maximum(1 - scores, 1e-7)))
