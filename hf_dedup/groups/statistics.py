"""Describe how well selections of different sizes cover a run's prompts."""

import numpy as np

from hf_dedup.corpus import Corpus
from hf_dedup.groups.schema import has_tree_columns
from hf_dedup.groups.selection import has_merge_tree, mark_selection_findings, order_eliminations
from hf_dedup.run import Run
from hf_dedup.tables import DROP, VERDICTS, encode_names

CURVE_POINTS = 20


def compute_coverage_curve(run: Run) -> list[tuple[int, float]]:
    """Return (size, coverage) for evenly spaced values of `size`, or nothing for a run without a merge tree.

    Each selected row represents a cluster of prompts. Coverage is the share of the variance of the prompts' embeddings
    that lies between those clusters: 1 if every distinct prompt is kept, and 0 for a single row.
    """
    if run.groups is None or not has_tree_columns(run.groups):
        return []
    is_candidate = encode_names(run.scores["verdict"], VERDICTS) != DROP
    is_candidate[run.findings["row"].to_numpy()[mark_selection_findings(run.findings)]] = True
    is_candidate &= ~Corpus.from_run(run).eval_mask
    if not has_merge_tree(run.groups, is_candidate):
        return []
    ties = np.zeros(len(is_candidate), np.int64)  # which row of a cluster survives does not change the coverage
    losses = np.append(0, order_eliminations(run.groups, is_candidate, ties, ties, prefers_centre=True).losses)
    sizes = np.unique(np.linspace(1, len(losses), CURVE_POINTS).round().astype(int))
    return [(size, round(1 - float(losses[-size]), 4)) for size in sizes.tolist()]
