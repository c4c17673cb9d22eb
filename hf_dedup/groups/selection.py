"""Select rows by group: at most `max_per_group` of each, or the `size` rows that cover the most requests."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.groups.clustering import build_lexical_groups, build_lexical_tree
from hf_dedup.groups.schema import has_tree_columns
from hf_dedup.kernels.clustering import eliminate_rows, find_roots
from hf_dedup.layers.lsh import find_first_rows
from hf_dedup.layers.request_keys import compute_request_keys
from hf_dedup.run import Run
from hf_dedup.scoring.resolve import rescore_run
from hf_dedup.settings import DUPLICATE_REASONS, Settings
from hf_dedup.tables import DROP, FINDINGS, REVIEW, VERDICTS, PartOffsets, build_findings, encode_names
from hf_dedup.typing import BoolArray, FloatArray, IntArray, RowIndices


class Eliminations(NamedTuple):
    """The order in which a shrinking selection loses its rows."""

    rows: RowIndices
    successors: RowIndices  # the row that then represents each
    similarities: FloatArray  # the mean cosine between the clusters of the two
    losses: FloatArray  # the share of the prompts' variance that the clusters no longer explain afterwards


def select_rows(
    run: Run, *, size: int | float | None = None, max_per_group: int | None = None, keep: str | None = None
) -> Run:
    """Return `run` with a new selection, which replaces any earlier one. Nothing is encoded.

    Args:
        run: A finished or loaded run.
        size: The number of training rows to keep, or a fraction of those that no other reason drops.
        max_per_group: The number of rows to keep of each group.
        keep: Which rows are preferred, as for `clean`. Default: the run's own `keep`.
    """
    if size is None and max_per_group is None:
        raise DedupError("select needs `size`, `max_per_group` or both")
    options = Settings.from_options(size=size, max_per_group=max_per_group, keep=keep or run.settings.keep)
    settings = replace(run.settings, size=options.size, max_per_group=options.max_per_group)
    corpus = Corpus.from_run(run)
    # The run's own `keep` oriented its pairs, so it stays in the settings and decides between duplicates.
    pair_ranks = corpus.compute_ranks(settings.keep, settings.on)
    ranks = pair_ranks if options.keep == settings.keep else corpus.compute_ranks(options.keep, settings.on)
    run = replace(run, settings=settings, groups=get_run_groups(run))
    if (is_selection := mark_selection_findings(run.findings)).any():
        run = rescore_run(run, run.findings.filter(~is_selection), pair_ranks)
    verdicts = encode_names(run.scores["verdict"], VERDICTS)
    findings = find_redundant_rows(
        run.groups, run.sides, verdicts, corpus.eval_mask, ranks, run.offsets, replace(settings, keep=options.keep)
    )
    return rescore_run(run, pa.concat_tables([run.findings, findings]), pair_ranks)


def mark_selection_findings(findings: pa.Table) -> BoolArray:
    """Return which `findings` come from `size` or `max_per_group`."""
    return encode_names(findings["filter"], ("size", "max_per_group")) >= 0


def get_run_groups(run: Run) -> pa.Table:
    """Return `run.groups`. For a run that was stored without groups, compute them from its prompts and pairs."""
    if run.groups is not None:
        return run.groups
    matches, rows = run.offsets.get_match_rows(run.scores), np.arange(len(run.sides))
    is_duplicate = (encode_names(run.scores["verdict"], VERDICTS) == DROP) & (matches >= 0)
    is_duplicate &= encode_names(run.scores["reason"], DUPLICATE_REASONS) >= 0
    keys = compute_request_keys(run.sides, run.settings)
    return build_lexical_groups(keys, np.where(is_duplicate, matches, rows), run.pairs)


def find_redundant_rows(
    groups: pa.Table,
    sides: pa.Table,
    verdicts: NDArray[Any],
    is_eval: BoolArray,
    ranks: IntArray,
    offsets: PartOffsets,
    settings: Settings,
    fixed_row_count: int = 0,
) -> pa.Table:
    """Return the `redundant` findings of `settings.max_per_group` and then of `settings.size`.

    Args:
        groups: `schema.GROUPS`.
        sides: The sides of all rows. They are read only for `size`, and only if `groups` has no merge tree.
        verdicts: Each row's verdict code before selection.
        is_eval: The evaluation rows, which are neither dropped nor counted.
        ranks: Each row's priority under `settings.keep`.
        offsets: Locates the rows.
        settings: The options.
        fixed_row_count: This many leading rows are from an index. They are never dropped and can represent other
            rows. They count towards `max_per_group`, but not towards `size`.
    """
    is_fixed, group_ids = np.arange(len(ranks)) < fixed_row_count, groups["group_id"].fill_null(-1).to_numpy()
    is_candidate = (verdicts != DROP) & ~is_eval
    candidate_count = np.count_nonzero(is_candidate & ~is_fixed)
    tiers = compute_tiers(verdicts, group_ids, is_fixed)
    successors, similarities = np.arange(len(ranks)), np.ones(len(ranks), np.float32)
    capped = uncovered = np.empty(0, np.int64)
    if settings.max_per_group:
        members, leaders, positions = _rank_members(group_ids, np.flatnonzero(is_candidate), tiers * len(ranks) + ranks)
        is_surplus = (positions >= settings.max_per_group) & ~is_fixed[members]
        capped = members[is_surplus]
        successors[capped], is_candidate[capped] = leaders[is_surplus], False
        similarities[capped] = _get_member_similarities(groups, capped, leaders[is_surplus])
    if settings.size:
        size = settings.size if isinstance(settings.size, int) else max(round(settings.size * candidate_count), 1)
        if (surplus := np.count_nonzero(is_candidate & ~is_fixed) - size) > 0:
            tree = get_merge_tree(groups, sides, settings, is_candidate)
            order = order_eliminations(tree, is_candidate, tiers, ranks, prefers_centre=settings.keep == "first")
            chosen = np.flatnonzero(~is_fixed[order.rows])[:surplus]
            uncovered = order.rows[chosen]
            successors[uncovered], similarities[uncovered] = order.successors[chosen], order.similarities[chosen]
            if len(uncovered) < surplus:  # rows without a prompt are outside the tree, and have no representative
                uncovered = np.append(
                    uncovered, np.flatnonzero(is_candidate & (group_ids < 0))[len(uncovered) - surplus :]
                )
    representatives, findings = find_roots(successors), [FINDINGS.empty_table()]
    for option, rows, detail in (
        ("max_per_group", capped, f"max_per_group={settings.max_per_group} keeps better rows of its group"),
        ("size", uncovered, f"its match represents it in a selection of size={settings.size}"),
    ):
        match = _locate_matches(offsets, rows, representatives[rows])
        findings.append(
            build_findings(rows, "drop", "redundant", detail, filter=option, score=similarities[rows], **match)
        )
    return pa.concat_tables(findings)


def build_group_findings(groups: pa.Table, active_rows: RowIndices, ranks: IntArray, offsets: PartOffsets) -> pa.Table:
    """Return a `keep` finding for each of `active_rows` but the best of its group, which is its match."""
    members, leaders, positions = _rank_members(groups["group_id"].fill_null(-1).to_numpy(), active_rows, ranks)
    members, leaders = members[positions > 0], leaders[positions > 0]
    reason = "semantic" if has_tree_columns(groups) else "near"
    columns = _locate_matches(offsets, members, leaders) | {"score": _get_member_similarities(groups, members, leaders)}
    return build_findings(members, "keep", reason, "its prompt makes the same request as its match's", **columns)


def compute_tiers(verdicts: NDArray[Any], group_ids: IntArray, is_fixed: BoolArray) -> IntArray:
    """Return a priority that overrides `keep`: rows of an index come first, and rows in review last."""
    tiers: IntArray = np.where(is_fixed, 0, 1 + ((verdicts == REVIEW) | (group_ids < 0)))
    return tiers


def get_merge_tree(groups: pa.Table, sides: pa.Table, settings: Settings, is_needed: BoolArray) -> pa.Table:
    """Return `groups` if its merge tree connects the needed rows, and otherwise build a tree without a model."""
    return groups if has_merge_tree(groups, is_needed) else build_lexical_tree(sides, settings, is_needed)


def has_merge_tree(groups: pa.Table, is_needed: BoolArray) -> bool:
    """Return whether one merge tree connects all needed rows that are not empty."""
    parents = groups["parent"].fill_null(-1).to_numpy()
    roots = find_roots(np.where(parents < 0, np.arange(len(parents)), parents))
    roots = roots[is_needed & groups["group_id"].is_valid().to_numpy()]
    return has_tree_columns(groups) and bool((roots == roots[:1]).all())


def order_eliminations(
    tree: pa.Table, is_candidate: BoolArray, tiers: IntArray, ranks: IntArray, *, prefers_centre: bool
) -> Eliminations:
    """Replay the merges of `tree`. Each cluster keeps one candidate, the best by tier and then by rank.

    With `prefers_centre`, ranks apply only within a group. Above that the larger cluster's row survives, so a small
    selection consists of typical rows rather than of the earliest.
    """
    children = np.flatnonzero(tree["parent"].is_valid().to_numpy())
    children = children[np.argsort(tree["merge_order"].drop_null().to_numpy())]
    parents, similarities, losses = (tree[name].take(children).to_numpy() for name in ("parent", "similarity", "loss"))
    group_ids, priorities = tree["group_id"].fill_null(-1).to_numpy(), tiers * len(ranks) + ranks
    boundary = np.count_nonzero(group_ids[children] == group_ids[parents])
    survivors, parents = np.where(is_candidate, np.arange(len(ranks)), -1), parents.copy()
    within = eliminate_rows(children[:boundary], parents[:boundary], survivors, priorities)
    between = eliminate_rows(
        children[boundary:], parents[boundary:], survivors, tiers if prefers_centre else priorities
    )
    between[0] += boundary
    merges, rows, successors = np.hstack([within, between])
    total_losses = np.cumsum(losses, dtype=np.float64)
    shares = total_losses[merges] / max(total_losses.max(initial=0), 1e-9)
    return Eliminations(rows, successors, similarities[merges], shares.astype(np.float32))


def _rank_members(group_ids: IntArray, rows: RowIndices, ranks: IntArray) -> tuple[RowIndices, RowIndices, IntArray]:
    """Return the `rows` that share a group, each one's best fellow member, and its position in the group by rank."""
    rows = rows[group_ids[rows] >= 0]
    rows = rows[np.bincount(group_ids[rows])[group_ids[rows]] > 1]
    rows = rows[np.lexsort((ranks[rows], group_ids[rows]))]
    starts = find_first_rows(group_ids[rows])
    return rows, rows[starts], np.arange(len(rows)) - starts


def _get_member_similarities(groups: pa.Table, members: RowIndices, leaders: RowIndices) -> FloatArray:
    """Return the similarity of the merge that joins each member with its leader; 1 without a merge tree."""
    orders = groups["merge_order"].fill_null(len(groups)).to_numpy()
    parents, merge_similarities = (
        groups["parent"].fill_null(-1).to_numpy(),
        groups["similarity"].fill_null(1).to_numpy(),
    )
    similarities, pending = np.ones(len(members), np.float32), np.arange(len(members))
    while len(pending):  # advance whichever is merged first; the tree has logarithmic depth
        is_swapped = orders[members] > orders[leaders]
        members, leaders = np.where(is_swapped, leaders, members), np.where(is_swapped, members, leaders)
        similarities[pending], members = merge_similarities[members], parents[members]
        is_apart = (members >= 0) & (members != leaders)
        pending, members, leaders = pending[is_apart], members[is_apart], leaders[is_apart]
    return similarities


def _locate_matches(offsets: PartOffsets, rows: RowIndices, matches: RowIndices) -> dict[str, pa.Array]:
    """Return `match_source` and `match_row`, which are null where a row is its own match."""
    sources, source_rows = offsets.locate_rows(matches)
    return {
        "match_source": pc.if_else(matches == rows, None, sources),
        "match_row": pa.array(source_rows, mask=matches == rows),
    }
