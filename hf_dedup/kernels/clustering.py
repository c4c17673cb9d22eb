"""Agglomerative clustering on a sparse graph, and cuts of the resulting merge tree."""

import heapq
from typing import NamedTuple

import numpy as np

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.request_score import Network, Prompts, Scratch, compute_dot_product, score_prompt_pair
from hf_dedup.typing import BoolArray, FloatArray, IntArray, RowIndices

EXEMPLAR_COUNT = 3  # members that stand for a cluster, which bounds the cost of comparing two clusters
# An edge is queued again only if its loss grew by this factor. Otherwise every merge into a hub would requeue all of
# the hub's edges, which is quadratic.
LOSS_TOLERANCE = 1.05
HALF_DISCOUNT_GAP = 0.018  # a score this far below 1 gets half of its discount
CONTEXT_DISTANCE = 1.0  # squared; added between prompts with different contexts or media, which the vectors omit


class Forest(NamedTuple):
    """The state of a clustering of n prompts. A cluster is identified by its root."""

    roots: IntArray  # a union-find structure
    sizes: IntArray  # by root
    exemplars: IntArray  # [n, EXEMPLAR_COUNT]: by root, the lowest members, padded with n
    norms: FloatArray  # by root, the norm of the mean vector
    merges: IntArray  # [n, 2]: the absorbed root and the surviving root of each merge, in order
    similarities: FloatArray  # by merge, the mean cosine between the two clusters
    losses: FloatArray  # by merge, the increase in the sum of squared distances to the cluster means
    merge_count: IntArray  # one element


class Scorer(NamedTuple):
    """Everything that scores a pair of prompts."""

    prompts: Prompts
    network: Network
    scratch: Scratch
    known_pairs: IntArray  # sorted, as `lower << 32 | higher`; their scores replace the network's
    known_scores: FloatArray
    discounts: FloatArray  # by prompt; see `discount_scores`


def create_forest(count: int) -> Forest:
    exemplars = np.full((count, EXEMPLAR_COUNT), count)
    exemplars[:, 0] = np.arange(count)
    return Forest(
        np.arange(count),
        np.ones(count, np.int64),
        exemplars,
        np.ones(count, np.float32),
        np.empty((count, 2), np.int64),
        np.empty(count, np.float32),
        np.empty(count, np.float32),
        np.zeros(1, np.int64),
    )


@inline_kernel
def _find_root(roots: IntArray, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@kernel
def find_roots(roots: IntArray) -> IntArray:
    """Return the root of each node of a union-find structure."""
    result = np.empty(len(roots), np.int64)
    for node in range(len(roots)):
        result[node] = _find_root(roots, node)
    return result


@kernel
def find_components(count: int, a: RowIndices, b: RowIndices) -> IntArray:
    """Return the lowest node of each node's connected component, in a graph of `count` nodes."""
    roots = np.arange(count)
    for edge in range(len(a)):
        first, second = _find_root(roots, a[edge]), _find_root(roots, b[edge])
        roots[max(first, second)] = min(first, second)
    return find_roots(roots)


@kernel
def join_within_limit(roots: IntArray, sizes: IntArray, a: RowIndices, b: RowIndices, max_size: int) -> IntArray:
    """Join the components of a union-find structure along the edges (a, b) in order, unless that exceeds `max_size`.

    `sizes` is indexed by root. Both arrays are overwritten. Return each node's root.
    """
    for edge in range(len(a)):
        first, second = _find_root(roots, a[edge]), _find_root(roots, b[edge])
        if first != second and sizes[first] + sizes[second] <= max_size:
            roots[second] = first
            sizes[first] += sizes[second]
    return find_roots(roots)


@kernel
def _join_clusters(forest: Forest, a: int, b: int) -> None:
    """Merge two roots. The larger cluster's root survives, so a root lies in the densest part of its cluster."""
    sizes = forest.sizes
    root, absorbed = (a, b) if (sizes[a], b) > (sizes[b], a) else (b, a)
    forest.roots[absorbed] = root
    sizes[root] += sizes[absorbed]
    exemplars = forest.exemplars[root]
    for member in forest.exemplars[absorbed]:
        for index in range(EXEMPLAR_COUNT):
            if member < exemplars[index]:
                member, exemplars[index] = exemplars[index], member
    merge = forest.merge_count[0]
    forest.merges[merge, 0], forest.merges[merge, 1], forest.merge_count[0] = absorbed, root, merge + 1


@inline_kernel
def _discount_score(score: float, discounts: FloatArray, a: int, b: int) -> float:
    """Reduce `score` by the mean discount of two prompts. A score near 1 is spared, so that near copies still merge."""
    uncertainty = (1 - score) / (1 - score + score * HALF_DISCOUNT_GAP)
    return float(score * (1 - uncertainty * (discounts[a] + discounts[b]) / 2))


@kernel
def discount_scores(scores: FloatArray, discounts: FloatArray, a: RowIndices, b: RowIndices) -> FloatArray:
    """Return the scores of the edges (a, b), reduced by the `discounts` of their prompts."""
    discounted = np.empty_like(scores)
    for edge in range(len(scores)):
        discounted[edge] = _discount_score(scores[edge], discounts, a[edge], b[edge])
    return discounted


@kernel
def _compute_average_score(forest: Forest, scorer: Scorer, a: int, b: int) -> float:
    """Return the mean score between the exemplars of two roots.

    For a single prompt the best score has half of the weight, because a rewording is often close to one member only.
    """
    total, best, count = 0.0, 0.0, 0
    for first in forest.exemplars[a, : min(forest.sizes[a], EXEMPLAR_COUNT)]:
        for second in forest.exemplars[b, : min(forest.sizes[b], EXEMPLAR_COUNT)]:
            pair = min(first, second) << 32 | max(first, second)
            index = np.searchsorted(scorer.known_pairs, pair)
            if index < len(scorer.known_pairs) and scorer.known_pairs[index] == pair:
                score = float(scorer.known_scores[index])
            else:
                score = score_prompt_pair(scorer.prompts, scorer.network, first, second, scorer.scratch)
            score = _discount_score(score, scorer.discounts, first, second)
            total, best, count = total + score, max(best, score), count + 1
    return (total / count + best) / 2 if min(forest.sizes[a], forest.sizes[b]) == 1 else total / count


@kernel
def merge_by_average_score(
    forest: Forest, scorer: Scorer, a: RowIndices, b: RowIndices, scores: FloatArray, min_score: float
) -> None:
    """Merge clusters along the edges (a, b) while their average linkage reaches `min_score`, best first.

    The edges must be sorted by descending `scores`. An edge's score is an optimistic estimate of the linkage of its
    clusters: the linkage is computed when the edge is next, and the edge is queued again if it is then no longer best.
    Prompts must be in a random order, so that the exemplars are a uniform sample.
    """
    queue = [(0.0, 0, 0, 0) for _ in range(0)]  # (-linkage, root, root, the version for which it was computed)
    versions = {-1: 0}  # by pair of roots, so that parallel edges between two clusters are evaluated once
    edge = 0
    while True:
        edge_score = float(scores[edge]) if edge < len(scores) else 0.0
        if queue and -queue[0][0] >= edge_score:
            _, first, second, known_version = heapq.heappop(queue)
        elif edge < len(scores) and edge_score >= min_score:
            first, second, known_version = a[edge], b[edge], -1
            edge += 1
        else:
            return
        first, second = _find_root(forest.roots, first), _find_root(forest.roots, second)
        if first == second:
            continue
        # The linkage depends only on the exemplars, and any change lowers their sum.
        version = forest.exemplars[first].sum() + forest.exemplars[second].sum()
        if version == known_version or forest.sizes[first] + forest.sizes[second] == 2:
            _join_clusters(forest, first, second)
            continue
        pair = min(first, second) << 32 | max(first, second)
        if pair in versions and versions[pair] == version:
            continue
        versions[pair] = version
        linkage = _compute_average_score(forest, scorer, first, second)
        if linkage >= min_score:
            heapq.heappush(queue, (-linkage, first, second, version))


@kernel
def _compute_ward_loss(prompts: Prompts, norms: FloatArray, sizes: IntArray, a: int, b: int) -> tuple[float, float]:
    """Return the loss of merging two roots, and the mean cosine between their members."""
    similarity = compute_dot_product(prompts.vectors, a, b) * norms[a] * norms[b]
    distance = max(norms[a] ** 2 + norms[b] ** 2 - 2 * similarity, 0.0)
    distance += CONTEXT_DISTANCE * (prompts.context_keys[a] != prompts.context_keys[b])
    return distance * sizes[a] * sizes[b] / (sizes[a] + sizes[b]), similarity


@kernel
def _average_vectors(forest: Forest, prompts: Prompts, sizes: IntArray, merge: int) -> None:
    """Record a merge's loss, and overwrite the root's vector with the direction of the merged cluster's mean."""
    absorbed, root, norms = forest.merges[merge, 0], forest.merges[merge, 1], forest.norms
    forest.losses[merge], forest.similarities[merge] = _compute_ward_loss(prompts, norms, sizes, absorbed, root)
    share = sizes[absorbed] / (sizes[absorbed] + sizes[root])
    absorbed_weight, root_weight = share * norms[absorbed], (1 - share) * norms[root]
    squared_norm = absorbed_weight**2 + root_weight**2 + 2 * share * (1 - share) * forest.similarities[merge]
    norms[root] = np.sqrt(max(squared_norm, 1e-6))
    absorbed_weight, root_weight = np.float32(absorbed_weight / norms[root]), np.float32(root_weight / norms[root])
    source, target = prompts.vectors[absorbed], prompts.vectors[root]
    for index in range(len(target)):
        target[index] = root_weight * target[index] + absorbed_weight * source[index]
    sizes[root] += sizes[absorbed]


@kernel
def compute_cluster_means(forest: Forest, prompts: Prompts) -> None:
    """Replay the merges so far on `prompts.vectors`, in place. Call this once, before `merge_by_ward_loss`."""
    sizes = np.ones(len(forest.sizes), np.int64)
    for merge in range(forest.merge_count[0]):
        _average_vectors(forest, prompts, sizes, merge)


@kernel
def merge_by_ward_loss(forest: Forest, prompts: Prompts, a: RowIndices, b: RowIndices, merge_limit: int) -> None:
    """Merge along the edges (a, b) between roots, lowest Ward loss first, up to `merge_limit` merges in all."""
    sizes = forest.sizes.copy()  # `_average_vectors` needs the sizes before a merge
    queue = [
        (_compute_ward_loss(prompts, forest.norms, sizes, a[edge], b[edge])[0], edge, sizes[a[edge]] + sizes[b[edge]])
        for edge in range(len(a))
    ]
    heapq.heapify(queue)
    while queue and forest.merge_count[0] < merge_limit:
        known_loss, edge, known_size = heapq.heappop(queue)
        first, second = _find_root(forest.roots, a[edge]), _find_root(forest.roots, b[edge])
        if first == second:
            continue
        size = sizes[first] + sizes[second]
        if size != known_size:
            loss = _compute_ward_loss(prompts, forest.norms, sizes, first, second)[0]
            if loss > known_loss * LOSS_TOLERANCE + 1e-6:
                heapq.heappush(queue, (loss, edge, size))
                continue
        _join_clusters(forest, first, second)
        _average_vectors(forest, prompts, sizes, forest.merge_count[0] - 1)


@kernel
def eliminate_rows(children: RowIndices, parents: RowIndices, survivors: RowIndices, ranks: IntArray) -> IntArray:
    """Replay the merges of `children` into `parents`. Where both clusters have a surviving row, eliminate one.

    `survivors` has each row's own index, or -1 for a row that cannot be selected; it is overwritten. The row with the
    lower rank survives, or on a tie the parent's. Return int64[3, k]: the merge, the eliminated row and the surviving
    row of each elimination.
    """
    eliminations, count = np.empty((3, len(children)), np.int64), 0
    for merge in range(len(children)):
        loser, winner = survivors[children[merge]], survivors[parents[merge]]
        if winner < 0 or (loser >= 0 and ranks[loser] < ranks[winner]):
            loser, winner = winner, loser
        survivors[parents[merge]] = winner
        if loser >= 0:
            eliminations[0, count], eliminations[1, count], eliminations[2, count] = merge, loser, winner
            count += 1
    return eliminations[:, :count]


@kernel
def choose_clusters(offsets: IntArray, classes: IntArray, counts: IntArray, targets: IntArray) -> BoolArray:
    """Choose clusters greedily, so that their rows of each class add up to `targets`.

    Cluster i has `counts[j]` rows of class `classes[j]` for j in offsets[i]:offsets[i + 1]. The first pass takes the
    clusters that exceed no target. Later passes allow a growing excess, as long as the total deviation falls.
    """
    is_chosen, remaining, allowance = np.zeros(len(offsets) - 1, np.bool_), targets.copy(), 0
    while allowance <= 2 * targets.sum():
        for cluster in range(len(is_chosen)):
            gain = excess = 0
            for entry in range(offsets[cluster], offsets[cluster + 1]):
                needed = min(max(remaining[classes[entry]], 0), counts[entry])
                gain, excess = gain + needed, excess + counts[entry] - needed
            if not is_chosen[cluster] and excess <= allowance and excess < gain:
                is_chosen[cluster] = True
                for entry in range(offsets[cluster], offsets[cluster + 1]):
                    remaining[classes[entry]] -= counts[entry]
        allowance = 2 * allowance + 1
    return is_chosen
