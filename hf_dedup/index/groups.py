"""Group ids across batches. A group's id is the serial of its first row, and a stored row's id never changes.

The table `group_members` has a record for each stored row that is not the first row of its group.
"""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from hf_dedup.groups.schema import GROUPS
from hf_dedup.index.catalogue import Catalogue
from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.run import Run
from hf_dedup.tables import replace_columns
from hf_dedup.typing import BoolArray, IntArray


def assign_group_ids(run: Run, catalogue: Catalogue, stored_serials: IntArray, first_serial: int) -> Run:
    """Return the run of a batch with index-wide `group_id` and `group_size` columns.

    Args:
        run: Its `groups` table has a row for each of `stored_serials`, followed by the rows of the batch.
        catalogue: The index.
        stored_serials: The stored rows that the batch was grouped with, in ascending order.
        first_serial: The serial of the batch's first row. `group_size` counts the batch and the stored rows before it.
    """
    assert run.groups is not None
    stored_count, local_ids = len(stored_serials), run.groups["group_id"].fill_null(-1).to_numpy()
    own_ids = np.append(_read_group_ids(catalogue, stored_serials), first_serial + np.arange(len(run.scores)))
    group_ids, is_empty = own_ids[find_first_rows(local_ids)][stored_count:], local_ids[stored_count:] < 0
    distinct_ids, codes, batch_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    sizes = batch_sizes + _count_stored_members(catalogue, distinct_ids, first_serial)
    columns = {"group_id": pa.array(group_ids, mask=is_empty), "group_size": pa.array(sizes[codes], mask=is_empty)}
    groups = _build_batch_groups(run.groups[stored_count:], columns["group_id"]) if stored_count else run.groups
    return replace(run, scores=replace_columns(run.scores, **columns), groups=groups)


def save_group_members(catalogue: Catalogue, serials: IntArray, group_ids: pa.ChunkedArray, is_new: BoolArray) -> None:
    """Record the groups of the rows `is_new`, which are being stored."""
    ids = group_ids.fill_null(-1).to_numpy()
    is_member = is_new & (ids >= 0) & (ids != serials)
    records = zip(serials[is_member].tolist(), ids[is_member].tolist(), strict=True)
    catalogue.execute_many("REPLACE INTO group_members VALUES (?, ?)", records)


def _read_group_ids(catalogue: Catalogue, serials: IntArray) -> IntArray:
    query = "SELECT serial, group_id FROM group_members WHERE serial IN (SELECT value FROM json_each(?))"
    records = np.array(catalogue.execute(query, [json.dumps(serials.tolist())]).fetchall(), np.int64).reshape(-1, 2)
    group_ids = serials.copy()
    group_ids[np.searchsorted(serials, records[:, 0])] = records[:, 1]
    return group_ids


def _count_stored_members(catalogue: Catalogue, group_ids: IntArray, end_serial: int) -> IntArray:
    """Return the number of stored rows below `end_serial` in each of the sorted `group_ids`."""
    counts, earlier_ids = np.zeros(len(group_ids), np.int64), group_ids[group_ids < end_serial]
    query = (
        "SELECT group_id, count(*) FROM group_members "
        "WHERE group_id IN (SELECT value FROM json_each(?)) AND serial < ? GROUP BY group_id"
    )
    for group_id, count in catalogue.execute(query, [json.dumps(earlier_ids.tolist()), end_serial]):
        counts[np.searchsorted(group_ids, group_id)] = count
    for segment in catalogue.segments if len(earlier_ids) else ():  # a group's first row has no record
        counts[np.searchsorted(group_ids, segment.get_serials(np.flatnonzero(segment.mark_serials(earlier_ids))))] += 1
    return counts


def _build_batch_groups(groups: pa.Table, group_ids: pa.Array) -> pa.Table:
    """Number and count the groups within the batch. The merge tree is removed, since it passes through stored rows."""
    codes = group_ids.dictionary_encode().indices
    split_clusters = groups["split_cluster"].fill_null(-1).to_numpy()
    columns = {
        "group_id": codes,
        "group_size": pa.array(np.bincount(codes.drop_null().to_numpy()), pa.int64()).take(codes),
        "split_cluster": pa.array(find_first_rows(split_clusters), mask=split_clusters < 0),
    }
    return pa.table([columns.get(name, pa.nulls(len(groups))) for name in GROUPS.names], schema=GROUPS)
