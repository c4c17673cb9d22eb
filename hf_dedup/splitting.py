"""Split the kept rows of a run into training and test rows that do not leak each other."""

from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.encoders import load_encoder
from hf_dedup.errors import DedupError
from hf_dedup.groups.assignment import assign_test_rows, join_labels
from hf_dedup.groups.selection import get_merge_tree, get_run_groups
from hf_dedup.io.conversion import to_dataset
from hf_dedup.kernels.clustering import find_components, join_within_limit
from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.leaks.eval_splits import find_split_leaks
from hf_dedup.run import Run
from hf_dedup.runtime.progress import print_notice
from hf_dedup.scoring.labels import Labels
from hf_dedup.tables import DROP, VERDICTS, PartOffsets, encode_names
from hf_dedup.text.arrays import take_rows
from hf_dedup.typing import BoolArray, IntArray, RowIndices

if TYPE_CHECKING:
    from datasets import DatasetDict

MAX_REASSIGNMENTS = 4
MAX_CLUSTER_SHARE, MIN_CLUSTER_LIMIT = 0.25, 8  # possible rewordings are joined up to this share of the test rows
SIZE_TOLERANCE = 0.1  # of the requested test rows; a larger deviation is reported


def split_run(
    run: Run, *, test_size: int | float = 0.1, seed: int = 0, stratify: str | None = None, check_leaks: bool = True
) -> "DatasetDict":
    """Split the kept training rows of `run` so that no group or template family is on both sides.

    Args:
        run: A finished or loaded run. Its evaluation splits are not part of the result.
        test_size: A row count, or a fraction of the kept rows. Whole clusters move, so the result is approximate.
        seed: The same run and seed give the same split.
        stratify: A column whose values keep their shares in the test split.
        check_leaks: Scan the training rows for test questions, as `check` does, and repair the split.

    Returns:
        The splits `train` and `test`, with the input's columns and order.
    """
    from datasets import DatasetDict

    is_training, is_test = assign_splits(run, test_size, seed, stratify, check_leaks=check_leaks)
    table, is_test = _concatenate_parts(run, is_training | is_test), is_test[is_training | is_test]
    return DatasetDict(train=to_dataset(table.filter(~is_test)), test=to_dataset(table.filter(is_test)))


def assign_splits(
    run: Run, test_size: int | float, seed: int, stratify: str | None, *, check_leaks: bool
) -> tuple[BoolArray, BoolArray]:
    """Return masks over all rows of `run` for the training and test splits. `split_run` describes the arguments."""
    if not isinstance(seed, Integral) or seed < 0:
        raise DedupError(f"seed must be a non-negative integer, got {seed!r}")
    corpus = Corpus.from_run(run)
    is_kept = (encode_names(run.scores["verdict"], VERDICTS) != DROP) & ~corpus.eval_mask
    rows = np.flatnonzero(is_kept)
    test_count, priorities = _count_test_rows(test_size, len(rows)), np.random.default_rng(seed).permutation(len(rows))
    classes = _encode_classes(_concatenate_parts(run, is_kept), stratify) if stratify else np.zeros_like(rows)
    clusters, reassignment_count = _build_clusters(run, is_kept, test_count), 0
    is_test = assign_test_rows(clusters, classes, test_count, priorities)
    while check_leaks and is_test.any() and not is_test.all():
        leaking, leaked = _find_leaks(run, rows, is_test)
        if not len(leaking):
            break
        # Moving the leaked clusters to the training split converges, while refilling the test split can add leaks.
        clusters = find_components(len(rows), np.append(np.arange(len(rows)), leaking), np.append(clusters, leaked))
        is_test &= ~np.isin(clusters, clusters[leaked])
        if is_test.sum() < (1 - SIZE_TOLERANCE / 2) * test_count and reassignment_count < MAX_REASSIGNMENTS:
            is_test, reassignment_count = (
                assign_test_rows(clusters, classes, test_count, priorities),
                reassignment_count + 1,
            )
    if not is_test.any() or is_test.all():
        sizes = np.unique(clusters, return_counts=True)[1]
        raise DedupError(
            f"cannot split off {test_count:,} of {len(rows):,} rows: they form {len(sizes):,} clusters of related "
            f"rows, of {sizes.min():,} to {sizes.max():,} rows; change `test_size` or set `max_per_template`"
        )

    if eval_names := [part.name for part, is_eval in zip(run.parts, corpus.is_eval_part, strict=True) if is_eval]:
        print_notice(f"the split does not include the evaluation splits {', '.join(eval_names)}")
    if abs(is_test.sum() - test_count) > max(SIZE_TOLERANCE * test_count, 1):
        print_notice(f"the test split has {is_test.sum():,} rows, not {test_count:,}, to keep related rows together")
    test_mask = np.zeros_like(is_kept)
    test_mask[rows] = is_test
    return is_kept & ~test_mask, test_mask


def _count_test_rows(test_size: int | float, row_count: int) -> int:
    if row_count < 2:
        raise DedupError(f"a split needs at least 2 kept training rows, but the run has {row_count}")
    if isinstance(test_size, Real) and 0 < test_size < 1:
        return min(max(round(test_size * row_count), 1), row_count - 1)
    if isinstance(test_size, Integral) and 0 < test_size < row_count:
        return int(test_size)
    raise DedupError(f"test_size must be a fraction below 1 or a count from 1 to {row_count - 1:,}, got {test_size!r}")


def _filter_parts(run: Run, mask: BoolArray) -> list[pa.Table]:
    starts = run.offsets.starts
    return [part.table.filter(mask[start:end]) for part, start, end in zip(run.parts, starts, starts[1:], strict=False)]


def _concatenate_parts(run: Run, is_kept: BoolArray) -> pa.Table:
    tables = [table for table in _filter_parts(run, is_kept) if len(table)]
    if any(table.schema != tables[0].schema for table in tables):
        tables = [table.replace_schema_metadata() for table in tables]  # the stored features describe one part
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DedupError(f"the parts cannot form one split ({error}); use `hf-dedup split --layout`") from None


def _encode_classes(table: pa.Table, column: str) -> IntArray:
    if column not in table.column_names:
        raise DedupError(f"stratify names the column {column!r}, but the columns are {', '.join(table.column_names)}")
    try:
        codes = table[column].cast(pa.large_string()).combine_chunks().dictionary_encode("encode").indices
    except pa.ArrowException:
        raise DedupError(f"stratify needs scalar values, but column {column!r} has type {table[column].type}") from None
    classes: IntArray = codes.to_numpy().astype(np.int64)
    return classes


def _build_clusters(run: Run, is_kept: BoolArray, test_count: int) -> IntArray:
    """Return the first row of each kept row's cluster, as indices among the kept rows.

    Groups and families are always joined. The merges of the split clusters follow, most similar first, while a cluster
    stays small enough for the test split to consist of many.
    """
    groups = get_run_groups(run)
    tree = get_merge_tree(groups, run.sides, run.settings, is_kept)
    group_ids, template_ids, split_clusters, parents, merge_order = (
        column.fill_null(-1).to_numpy()
        for column in (
            groups["group_id"],
            run.scores["template_id"],
            tree["split_cluster"],
            tree["parent"],
            tree["merge_order"],
        )
    )
    roots = join_labels(group_ids, np.where(is_kept, template_ids, -1))
    children = np.flatnonzero((parents >= 0) & (split_clusters == split_clusters[parents]))
    children = children[np.argsort(merge_order[children])]
    # The tree does not link the rows that have one prompt under different contexts, but their split cluster does.
    a, b = np.append(children, np.arange(len(roots))), np.append(parents[children], join_labels(split_clusters))
    max_size = max(int(MAX_CLUSTER_SHARE * test_count), MIN_CLUSTER_LIMIT)
    clusters = join_within_limit(roots, np.bincount(roots[is_kept], minlength=len(roots)), a, b, max_size)
    return find_first_rows(clusters[is_kept])


def _find_leaks(run: Run, rows: RowIndices, is_test: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the training rows that `check` would fail on and their test rows, both as indices into `rows`."""
    settings, parts, order = run.settings, [], []
    for split, members in (("train", np.flatnonzero(~is_test)), ("test", np.flatnonzero(is_test))):
        mask = np.zeros(len(run.sides), bool)
        mask[rows[members]] = True
        tables = zip(run.parts, _filter_parts(run, mask), strict=True)
        parts += [replace(part, name=f"{split}:{part.name}", table=table) for part, table in tables if len(table)]
        order.append(members)
    indices, offsets = np.concatenate(order), PartOffsets.from_sizes({part.name: len(part.table) for part in parts})
    model = settings.model or run.profile.model if "semantic" in settings.layers else None
    encoder = load_encoder(model, settings.device, settings.model_prompt) if model else None
    sides = take_rows(run.sides, rows[indices])
    leaks = find_split_leaks(parts, offsets, sides, is_test[indices], settings, encoder, Labels())
    leaks = leaks.filter(encode_names(leaks["verdict"], VERDICTS) == DROP)
    matches = offsets.get_match_rows(pa.table({"match_source": leaks["leak_source"], "match_row": leaks["leak_row"]}))
    return indices[leaks["row"].to_numpy()], indices[matches]
