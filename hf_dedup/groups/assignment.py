"""Assign whole clusters of rows to a test split of a given size and class balance."""

import numpy as np

from hf_dedup.kernels.clustering import choose_clusters, find_components
from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.typing import BoolArray, IntArray


def join_labels(*labelings: IntArray) -> IntArray:
    """Return the first row that shared labels connect each row to. The label -1 connects nothing."""
    rows = np.arange(len(labelings[0]))
    links = [np.where(labels < 0, rows, find_first_rows(labels)) for labels in labelings]
    return find_components(len(rows), np.tile(rows, len(links)), np.concatenate(links))


def assign_test_rows(clusters: IntArray, classes: IntArray, test_count: int, priorities: IntArray) -> BoolArray:
    """Return a mask of about `test_count` rows that consists of whole clusters.

    Args:
        clusters: For each row, the first row of its cluster.
        classes: For each row, a class number from 0. The result has each class's share of all rows, as far as possible.
        test_count: The target number of rows.
        priorities: A random permutation of the rows. Clusters are tried in the order of their first row's priority, so
            a cluster's chance does not depend on its size while it fits.
    """
    quotas = np.bincount(classes) * test_count / len(classes)
    # Largest remainder rounding. Ties are broken at random, since many rare classes can have equal quotas.
    targets = quotas.astype(np.int64)
    targets[np.lexsort((priorities[: len(quotas)], targets - quotas))[: test_count - targets.sum()]] += 1
    entries, counts = np.unique(priorities[clusters] * len(targets) + classes, return_counts=True)
    ordered_priorities, starts = np.unique(entries // len(targets), return_index=True)
    is_chosen = np.zeros(len(clusters), bool)
    is_chosen[ordered_priorities] = choose_clusters(
        np.append(starts, len(entries)), entries % len(targets), counts, targets
    )
    return is_chosen[priorities[clusters]]
