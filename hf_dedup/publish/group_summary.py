"""Count the distinct requests of a run: the `groups` entry of `report.json`."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.groups.schema import has_tree_columns
from hf_dedup.run import Run
from hf_dedup.typing import IntArray

MAX_LISTED_GROUPS = 8


def summarise_groups(run: Run) -> dict[str, Any]:
    """Return the number, sizes and largest members of the groups among the kept training rows."""
    ids = run.scores["group_id"].combine_chunks()
    if (pc.max(ids).as_py() or 0) >= len(ids):  # the ids of an index are too sparse for `bincount`
        ids = ids.dictionary_encode().indices
    group_ids = ids.fill_null(-1).to_numpy()
    is_training = ~Corpus.from_run(run).eval_mask
    rows = np.flatnonzero(is_training & (group_ids >= 0) & pc.not_equal(run.scores["verdict"], "drop").to_numpy())
    kept_ids = group_ids[rows]
    row_counts = np.bincount(kept_ids, minlength=len(group_ids))
    repeated_ids = np.flatnonzero(row_counts > 1)
    largest = []
    for group_id in repeated_ids[np.argsort(-row_counts[repeated_ids], kind="stable")[:MAX_LISTED_GROUPS]].tolist():
        first_row = int(rows[np.argmax(kept_ids == group_id)])
        part, source_row = run.locate_row(first_row)
        group = {"group_id": run.scores["group_id"][first_row].as_py(), "rows": int(row_counts[group_id])}
        largest.append(group | {"source": part.name, "source_row": source_row})
    overlap = []
    for part, start in zip(run.parts, run.offsets.starts, strict=False):
        if len(part.table) and not is_training[start]:
            eval_ids = group_ids[start : start + len(part.table)]
            overlap.append({"part": part.name, "rows": int(np.count_nonzero(row_counts[eval_ids[eval_ids >= 0]]))})
    return {
        "distinct_requests": int(np.count_nonzero(row_counts)),
        "rows": len(rows),
        "semantic": run.groups is not None and has_tree_columns(run.groups),
        "sizes": _count_by_size(row_counts[row_counts > 0]),
        "largest": largest,
        "overlap": overlap,
    }


def _count_by_size(sizes: IntArray) -> list[dict[str, int]]:
    """Count groups and their rows in the non-empty size ranges 1, 2, 3 to 4, 5 to 8 and so on."""
    buckets = np.ceil(np.log2(sizes)).astype(np.int64)
    group_counts, row_counts = np.bincount(buckets), np.bincount(buckets, sizes)
    return [
        {
            "min_size": 2**bucket // 2 + 1,
            "max_size": 2**bucket,
            "groups": int(group_counts[bucket]),
            "rows": int(row_counts[bucket]),
        }
        for bucket in np.flatnonzero(group_counts).tolist()
    ]
