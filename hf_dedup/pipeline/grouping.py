"""The grouping step: run `groups.clustering` on the rows of a back end."""

from functools import partial

import numpy as np
import pyarrow as pa

from hf_dedup.encoders.lazy_encoder import LazyEncoder
from hf_dedup.errors import DedupError
from hf_dedup.groups.clustering import build_groups, build_lexical_groups
from hf_dedup.layers.backend import Backend, apply_to_rows
from hf_dedup.layers.partition import SOURCE_COLUMNS, column_to_matrix, select_source_sides
from hf_dedup.layers.search import DuplicateSearch
from hf_dedup.profile import Profile
from hf_dedup.runtime.progress import print_notice
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, RowIndices

MEMORY_PER_ROW, MEMORY_PER_TEXT_BYTE = 5000, 3  # bytes that clustering by embedding needs in one process


def can_cluster_embeddings(backend: Backend) -> bool:
    """Return whether the run groups rows by their embeddings, which needs all rows in one process.

    Raises:
        DedupError: The rows do not fit on one node, and `size` or `max_per_group` would drop rows by their groups.
    """
    settings = backend.settings
    if "semantic" not in settings.layers:
        return False
    required = MEMORY_PER_ROW * len(backend.corpus.sides) + MEMORY_PER_TEXT_BYTE * int(backend.row_bytes.sum())
    if required <= (available := backend.get_max_task_memory()):
        return True
    cause = f"grouping by embedding needs {required / 1e9:,.1f} GB, but the largest node has {available / 1e9:,.1f} GB"
    if settings.size or settings.max_per_group:
        raise DedupError(f"{cause}; omit `size` and `max_per_group`, or add a larger node")
    print_notice(f"{cause}, so groups are built from equal prompts and scored pairs only")
    return False


def find_groups(search: DuplicateSearch, *, uses_embeddings: bool) -> pa.Table:
    """Return `groups.schema.GROUPS` for all rows, after the layers have run."""
    backend, pairs = search.backend, search.pairs.select(["row", "match", "score"])
    if not (uses_embeddings and search.encoder):
        return build_lexical_groups(search.keys.request_hashes, search.kept_rows, pairs)
    task = partial(_cluster_rows, search.settings, search.profile, search.encoder, search.kept_rows, search.is_embedded)
    all_rows = np.arange(len(search.ranks))
    return apply_to_rows(backend, all_rows, [*SOURCE_COLUMNS, "embedding"], task, uses_encoder=True)


def _cluster_rows(
    settings: Settings,
    profile: Profile,
    encoder: LazyEncoder,
    kept_rows: RowIndices,
    is_embedded: BoolArray,
    table: pa.Table,
    _: RowIndices,
) -> pa.Table:
    return build_groups(
        select_source_sides(table),
        settings,
        profile,
        kept_rows=kept_rows,
        pairs=pa.table({}),  # read only without an encoder
        encoder=encoder.load(),
        vectors=column_to_matrix(table["embedding"]),
        has_vector=is_embedded,
    )
