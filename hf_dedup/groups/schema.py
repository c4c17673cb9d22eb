"""The table that stores a run's groups and merge tree."""

import pyarrow as pa

# One row for each input row. All columns are null for an empty row, and the last five in a run without embeddings.
GROUPS = pa.schema(
    {
        "group_id": pa.int64(),  # numbered in the order of each group's first row
        "group_size": pa.int64(),
        "split_cluster": pa.int64(),  # a coarser cluster of possible rewordings, which a split keeps on one side
        "parent": pa.int64(),  # the row into whose cluster this row's cluster is merged; null for the root
        "merge_order": pa.int64(),  # the position of that merge; merges within groups come first
        "similarity": pa.float32(),  # the mean cosine between the prompts of the two clusters
        "loss": pa.float32(),  # the increase in the sum of squared distances to the cluster means
    }
)


def has_tree_columns(groups: pa.Table) -> bool:
    """Return whether the last five columns of `groups` have values, as they do after clustering by vectors."""
    return bool(groups["split_cluster"].null_count < len(groups))
