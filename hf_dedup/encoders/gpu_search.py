"""The matrix products of the neighbour search, in torch, over the same blocks as the CPU search."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_dedup.typing import FloatArray, IntArray, RowIndices, Vectors

MIN_PAIR_COUNT = 1 << 24  # a smaller search is faster on the CPU than the transfer of its vectors
MAX_VECTOR_BYTES = 4 << 30  # a larger matrix stays on the CPU, so that it fits a small GPU beside the model

_device_by_process: dict[int, Any] = {}  # by process id, because a forked child cannot use its parent's GPU


def set_search_device(device: Any) -> None:
    """Run this process's large searches on `device`, where its encoder runs."""
    _device_by_process[os.getpid()] = device


def get_search_device(queries: Vectors, vectors: Vectors, blocks: Sequence[tuple[IntArray, RowIndices]]) -> Any:
    """Return the torch device for this search, or None for the CPU."""
    device = _device_by_process.get(os.getpid())
    if device is None or queries.nbytes + (queries is not vectors) * vectors.nbytes > MAX_VECTOR_BYTES:
        return None
    return device if sum(len(positions) * len(members) for positions, members in blocks) >= MIN_PAIR_COUNT else None


def search_blocks_on_device(
    device: Any,
    queries: Vectors,
    vectors: Vectors,
    k: int,
    query_rows: RowIndices,
    blocks: Sequence[tuple[IntArray, RowIndices]],
    min_similarity: float,
) -> tuple[FloatArray, RowIndices]:
    """Return the `k` best similarities and rows of each query over `blocks`, padded with -inf and -1."""
    import torch

    def upload_indices(arrays: list[IntArray]) -> Any:
        return torch.tensor(np.concatenate(arrays), device=device).split([len(array) for array in arrays])

    all_queries = torch.tensor(queries, device=device)
    all_vectors = all_queries if queries is vectors else torch.tensor(vectors, device=device)
    query_indices = torch.tensor(query_rows, device=device)
    similarities = torch.full((len(query_rows), k), -np.inf, device=device)
    rows = torch.full((len(query_rows), k), -1, device=device)
    block_positions, block_members = (upload_indices([block[side] for block in blocks]) for side in (0, 1))
    for positions, members in zip(block_positions, block_members, strict=True):
        best = (all_queries[query_indices[positions]] @ all_vectors[members].T).topk(min(k, len(members)))
        merged = torch.cat([similarities[positions], best.values], 1).topk(k)
        rows[positions] = torch.cat([rows[positions], members[best.indices]], 1).gather(1, merged.indices)
        similarities[positions] = merged.values
    is_too_low = similarities < min_similarity
    return similarities.masked_fill(is_too_low, -np.inf).cpu().numpy(), rows.masked_fill(is_too_low, -1).cpu().numpy()
