"""Candidates for large sets of near copies.

A layer gives each row only a few candidates, and a row is dropped only for a direct match that is kept. In a large set
of copies, most of a row's candidates are dropped themselves, so the row must also be compared with the kept rows.
"""

import numpy as np
import pyarrow as pa

from hf_dedup.kernels.clustering import find_components
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.scoring.resolve import find_best_entries
from hf_dedup.scoring.sides import Difference
from hf_dedup.tables import DROP, VERDICTS, encode_names
from hf_dedup.typing import IntArray, RowIndices


def find_indirect_pairs(pairs: pa.Table, ranks: IntArray, kept_rows: RowIndices, near_threshold: float) -> RowIndices:
    """Return pairs[2, n] of rows that may be duplicates; their number is linear in `pairs`.

    These are the kept rows of each duplicate pair, if they differ. In addition, within each connected component of
    duplicate and near pairs that contains an inexact duplicate, each row is paired with the component's first row
    and with the row that has the most duplicates.
    """
    endpoints = kept_rows[np.stack([pairs["row"].to_numpy(), pairs["match"].to_numpy()])]
    is_drop = encode_names(pairs["verdict"], VERDICTS) == DROP
    is_drop &= pairs["difference"].to_numpy() != Difference.none
    is_edge = (is_drop | (pairs["ngram_similarity"].to_numpy() >= near_threshold)) & (endpoints[0] != endpoints[1])
    if not (is_drop.any() and is_edge.any()):
        return np.empty((2, 0), np.int64)
    row_count, edges = len(ranks), endpoints[:, is_edge]
    first_rows = np.argsort(ranks)[find_components(row_count, *ranks[edges])[ranks]]  # of each row's component
    duplicate_counts = np.bincount(endpoints[1, is_drop], minlength=row_count)
    nodes = sort_unique(edges.ravel())
    hub_indices = find_best_entries(first_rows[nodes], row_count, -duplicate_counts[nodes], ranks[nodes])
    # Dropped rows are included, since they need a new match if theirs is dropped. Otherwise each round would resolve
    # only one link of a chain.
    rows = sort_unique(np.append(nodes, pairs["row"].to_numpy()[is_drop]))
    rows = rows[hub_indices[first_rows[kept_rows[rows]]] >= 0]
    components = first_rows[kept_rows[rows]]
    hubs = nodes[hub_indices[components]]
    has_duplicates = np.tile(duplicate_counts[hubs] > 0, 2)
    candidates = np.hstack([[rows, components], [rows, hubs]])[:, has_duplicates]
    return np.hstack([endpoints[:, is_drop & is_edge], candidates[:, kept_rows[candidates[0]] != candidates[1]]])
