"""Assign every row to a group of rows whose prompts make the same request."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, Encoder
from hf_dedup.groups.schema import GROUPS
from hf_dedup.io.arrow_tables import allocate_matrix
from hf_dedup.kernels.clustering import find_components
from hf_dedup.kernels.duplicate_resolution import assign_kept_rows
from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.layers.request_keys import Keys, extract_requests, hash_requests
from hf_dedup.profile import Profile
from hf_dedup.runtime.progress import show_progress
from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import get_byte_lengths, get_row_bytes, split_by_size, take_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices, Vectors

MIN_PAIR_SCORE = 0.5  # from which a scored pair shares a group in a run without embeddings
MIN_PROMPT_SHARE = 0.8  # of a row's bytes, from which the row's vector stands for its prompt
BYTES_PER_TOKEN = 6  # an upper estimate, to tell that a prompt fills the encoder's window
ENCODING_BATCH_BYTES = 1 << 20
# Of the pair head's log-odds, by model. At a higher weight the English head separates prompts that differ in a synonym.
HEAD_WEIGHTS = {ENGLISH: 0.4, MULTILINGUAL: 0.75}


def build_groups(
    sides: pa.Table,
    settings: Settings,
    profile: Profile,
    *,
    kept_rows: RowIndices,
    pairs: pa.Table,
    encoder: Encoder | None = None,
    vectors: Vectors | None = None,
    has_vector: BoolArray | None = None,
) -> pa.Table:
    """Return `schema.GROUPS` for all rows of a run.

    Args:
        sides: The sides of all rows.
        settings: The run's settings.
        profile: Centres and rescales the vectors.
        kept_rows: For each row, the kept row that it duplicates, or its own index.
        pairs: The scored pairs. They are used only without an encoder.
        encoder: Encodes the prompts for which the row's vector is no substitute.
        vectors: The uncentred embeddings of the rows.
        has_vector: Which rows were embedded. Any other row joins a group only as a copy or by an equal prompt.
    """
    requests = extract_requests(sides, settings)
    prompt_keys, context_keys = hash_requests(requests)
    if encoder is None or vectors is None or has_vector is None:
        return build_lexical_groups(prompt_keys + context_keys, kept_rows, pairs)

    def embed_prompts(rows: RowIndices, texts: pa.Array) -> Vectors:
        is_reusable = _mark_reusable_vectors(sides, settings, encoder.window)[rows]
        prompt_vectors = np.asarray(allocate_matrix(len(rows), encoder.dimension))
        reused, missing = np.flatnonzero(is_reusable), np.flatnonzero(~is_reusable)
        for span in split_by_size(np.zeros_like(reused)):
            prompt_vectors[reused[span]] = profile.centre_vectors(vectors[rows[reused[span]]])
        lengths = get_byte_lengths(texts)
        missing = missing[np.argsort(lengths[missing], kind="stable")]  # similar lengths fill the encoder's batches
        with show_progress("Embedding prompts", len(missing)) as advance:
            for span in split_by_size(lengths[missing], ENCODING_BATCH_BYTES):
                encoded = encoder.encode(texts.take(missing[span]).to_pylist())
                prompt_vectors[missing[span]] = profile.centre_vectors(encoded)
                advance(len(encoded))
        return prompt_vectors

    return _cluster_rows(
        requests, prompt_keys, context_keys, kept_rows, has_vector, embed_prompts, CenteredEncoder(encoder, profile)
    )


def build_lexical_groups(keys: Keys, kept_rows: RowIndices, pairs: pa.Table) -> pa.Table:
    """Return `schema.GROUPS` without a merge tree, from equal `keys`, duplicates and high-scoring `pairs`.

    `keys` are from `request_keys.compute_request_keys`. A request joins only the first request of a group, with which
    it must share a pair, so groups do not chain.
    """
    nodes = _join_equal_requests(keys, kept_rows)
    is_close = pairs["score"].to_numpy() >= MIN_PAIR_SCORE
    a, b = (nodes[pairs[name].to_numpy()[is_close]] for name in ("row", "match"))
    later, earlier = np.maximum(a, b)[a != b], np.minimum(a, b)[a != b]
    order, leaders = np.lexsort((earlier, later)), np.arange(len(keys))
    assign_kept_rows(later[order], earlier[order], np.zeros(len(order), bool), leaders, np.full(len(keys), -1))
    return _build_table(leaders[nodes], keys == 0)


def build_lexical_tree(sides: pa.Table, settings: Settings, is_included: BoolArray) -> pa.Table:
    """Return `schema.GROUPS` with a merge tree over the included rows, from TF-IDF vectors instead of a model."""
    requests = extract_requests(sides, settings)
    return _cluster_rows(requests, *hash_requests(requests), np.arange(len(sides)), is_included, lambda *_: None, None)


def _join_equal_requests(keys: Keys, kept_rows: RowIndices) -> RowIndices:
    """Return, for each row, the first row that equal keys and duplicates connect it to."""
    rows = np.arange(len(keys))
    return find_components(
        len(keys), np.tile(rows, 2), np.append(np.where(keys, find_first_rows(keys), rows), kept_rows)
    )


def _mark_reusable_vectors(sides: pa.Table, settings: Settings, window: int) -> BoolArray:
    if settings.on != "row":
        return np.full(len(sides), settings.on == "prompt")
    prompt_bytes, answer_bytes = (
        get_byte_lengths(sides["prompt"]),
        get_row_bytes(sides.select(["response", "rejected"])),
    )
    fills_window = prompt_bytes >= (BYTES_PER_TOKEN * window or np.inf)
    is_reusable: BoolArray = fills_window | (prompt_bytes >= MIN_PROMPT_SHARE * (prompt_bytes + answer_bytes))
    return is_reusable


def _cluster_rows(
    requests: pa.Table,
    prompt_keys: Keys,
    context_keys: Keys,
    kept_rows: RowIndices,
    is_included: BoolArray,
    embed_prompts: Callable[[RowIndices, pa.Array], Vectors | None],
    encoder: CenteredEncoder | None,
) -> pa.Table:
    """Cluster one included row for each distinct request, and attach the other rows of that request to it."""
    from hf_dedup.groups.hierarchy import PairHead, build_hierarchy
    from hf_dedup.groups.prompts import build_prompts

    keys, row_count = prompt_keys + context_keys, len(kept_rows)
    nodes, rows = _join_equal_requests(keys, kept_rows), np.arange(row_count)
    # Hash order is random, as `build_hierarchy` requires, and does not depend on the order of the rows.
    included = np.flatnonzero(is_included & (keys != 0))
    included = included[np.argsort(keys[included], kind="stable")]
    leaves = included[find_first_rows(nodes[included]) == np.arange(len(included))]
    if not len(leaves):
        return _build_table(nodes, keys == 0)
    texts = take_values(requests["prompt"], leaves)
    cosine_scale = encoder.profile.cosine_scale if encoder else 1.0
    prompts = build_prompts(texts, context_keys[leaves], embed_prompts(leaves, texts), cosine_scale)
    head = None
    if encoder and encoder.has_pair_scorer:
        weight = HEAD_WEIGHTS.get(encoder.encoder.name.partition("@")[0], min(HEAD_WEIGHTS.values()))
        head = PairHead(lambda a, b: encoder.score_pairs(texts.take(a), texts.take(b)).same_request, weight)
    forest, group_roots, split_roots = build_hierarchy(prompts, head)

    leaf_by_node = rows.copy()
    leaf_by_node[nodes[leaves]] = leaves
    row_leaves = leaf_by_node[nodes]
    attached, merge_count = np.flatnonzero(row_leaves != rows), len(leaves) - 1
    children = np.append(attached, leaves[forest.merges[:merge_count, 0]])
    merges = {
        "parent": np.append(row_leaves[attached], leaves[forest.merges[:merge_count, 1]]),
        "merge_order": np.arange(len(children)),
        "similarity": np.append(np.ones(len(attached)), forest.similarities[:merge_count].clip(0, 1).round(4)),
        "loss": np.append(np.zeros(len(attached)), forest.losses[:merge_count]),
    }
    merge_by_row = np.full(row_count, -1)
    merge_by_row[children] = np.arange(len(children))
    indices = pa.array(merge_by_row, mask=merge_by_row < 0)
    tree = {name: pa.array(values).take(indices) for name, values in merges.items()}

    group_by_leaf, split_by_leaf = rows.copy(), rows.copy()
    group_by_leaf[leaves], split_by_leaf[leaves] = leaves[group_roots], leaves[split_roots]
    # One prompt under several system prompts is in several groups, but belongs on one side of a split.
    same_prompt = np.where(prompt_keys, find_first_rows(prompt_keys), rows)
    split_clusters = find_components(row_count, np.tile(rows, 2), np.append(split_by_leaf[row_leaves], same_prompt))
    return _build_table(
        group_by_leaf[row_leaves], keys == 0, split_cluster=pa.array(split_clusters, mask=keys == 0), **tree
    )


def _build_table(labels: IntArray, is_empty: BoolArray, **tree: Any) -> pa.Table:
    """Number the groups in the order of their first rows, and return `schema.GROUPS`."""
    first_rows = find_first_rows(np.where(is_empty, -1, labels))
    group_ids = np.cumsum((first_rows == np.arange(len(labels))) & ~is_empty)[first_rows] - 1
    sizes = np.bincount(first_rows)[first_rows]
    columns = {"group_id": pa.array(group_ids, mask=is_empty), "group_size": pa.array(sizes, mask=is_empty), **tree}
    return pa.table(
        [columns.get(field.name, pa.nulls(len(labels))).cast(field.type, safe=False) for field in GROUPS], schema=GROUPS
    )
