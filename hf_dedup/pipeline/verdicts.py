"""The last step of a run: from evidence to verdicts. A threshold sweep repeats this step only."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.filters.phrases import compute_opening_keys, find_overused_openings
from hf_dedup.filters.screening import remove_exempt_findings
from hf_dedup.groups.selection import build_group_findings, find_redundant_rows, get_run_groups
from hf_dedup.layers.backend import Backend, apply_to_rows
from hf_dedup.layers.partition import SOURCE_COLUMNS, select_source_sides
from hf_dedup.run import Run
from hf_dedup.scoring.labels import Labels
from hf_dedup.scoring.resolve import find_kept_rows, get_dropped_mask, resolve_verdicts
from hf_dedup.settings import Settings
from hf_dedup.tables import FINDINGS, VERDICTS, encode_names, replace_columns
from hf_dedup.text.arrays import take_values
from hf_dedup.typing import BoolArray, IntArray, RowIndices


class Evidence(NamedTuple):
    """The results of the layers, the leak scan, the filters and the grouping."""

    ranks: IntArray
    pairs: pa.Table
    leaks: pa.Table
    findings: pa.Table
    template_ids: IntArray
    groups: pa.Table

    @classmethod
    def from_run(cls, run: Run) -> Self:
        """Return the evidence of a finished run, without the findings that `decide_verdicts` added."""
        ranks = Corpus.from_run(run).compute_ranks(run.settings.keep, run.settings.on)
        findings = run.findings.filter(
            ~pc.field("reason").isin(["template", "redundant"]) & (pc.field("verdict") != "keep")
        )
        template_ids = run.scores["template_id"].fill_null(-1).to_numpy()
        return cls(ranks, run.pairs, run.leaks, findings, template_ids, get_run_groups(run))


def decide_verdicts(
    backend: Backend, evidence: Evidence, labels: Labels, settings: Settings
) -> tuple[pa.Table, pa.Table]:
    """Apply the caps on families, openings, groups and size, in that order, and resolve each row's verdict.

    Args:
        backend: Must have the feature `skeleton` if there are template families.
        evidence: The results of the earlier steps.
        labels: A row that is labelled good is exempt from the caps on families and openings.
        settings: The thresholds and caps.

    Returns:
        `tables.SCORES`, and `evidence.findings` followed by the findings that depend on which rows are kept.
    """
    corpus, (ranks, pairs, leaks, findings, template_ids, groups) = backend.corpus, evidence
    row_count, offsets, all_findings = len(ranks), corpus.part_offsets, [findings]
    is_kept = ~corpus.eval_mask & (find_kept_rows(pairs, ranks)[0] == np.arange(row_count))
    is_kept &= ~get_dropped_mask(leaks, row_count, settings) & ~get_dropped_mask(findings, row_count, settings)

    def add_findings(new_findings: pa.Table) -> None:
        all_findings.append(remove_exempt_findings(new_findings, corpus, labels))
        is_kept[get_dropped_mask(all_findings[-1], row_count, settings)] = False

    def resolve_scores() -> pa.Table:
        return resolve_verdicts(offsets, ranks, pairs, leaks, pa.concat_tables(all_findings), template_ids, settings)

    add_findings(_find_family_members(backend, evidence, is_kept, settings))
    if settings.max_opening_share:
        keys = backend.map_partitions(lambda partition: compute_opening_keys(partition.corpus.sides["response"]))
        rows = np.flatnonzero(is_kept[corpus.stored_row_count :]) + corpus.stored_row_count
        add_findings(find_overused_openings(np.concatenate(keys), rows, ranks, offsets, settings.max_opening_share))
    if settings.size or settings.max_per_group:
        verdicts = encode_names(resolve_scores()["verdict"], VERDICTS).astype(np.int64)
        all_findings.append(_find_redundant_rows(backend, evidence, verdicts, settings))
        is_kept[all_findings[-1]["row"].to_numpy()] = False
    # A scored pair explains a similarity better than the group does.
    has_pair = np.zeros(row_count, bool)
    has_pair[pairs["row"].filter(pairs["reason"].is_valid()).to_numpy()] = True
    group_findings = build_group_findings(groups, np.flatnonzero(is_kept), ranks, offsets)
    add_findings(group_findings.filter(~has_pair[group_findings["row"].to_numpy()]))
    scores = replace_columns(resolve_scores(), group_id=groups["group_id"], group_size=groups["group_size"])
    return scores, pa.concat_tables(all_findings)


def _find_family_members(backend: Backend, evidence: Evidence, is_kept: BoolArray, settings: Settings) -> pa.Table:
    if not len(members := np.flatnonzero(is_kept & (evidence.template_ids >= 0))):
        return FINDINGS.empty_table()
    from hf_dedup.groups.family_selection import build_family_findings  # slow import: the stemmer and the segmenter

    members = members[np.argsort(evidence.ranks[members])]
    family_ids, offsets, stored_count = (
        evidence.template_ids[members],
        backend.corpus.part_offsets,
        backend.corpus.stored_row_count,
    )

    def build_findings(table: pa.Table, positions: RowIndices) -> pa.Table:
        skeletons = take_values(table["skeleton"], positions)
        return build_family_findings(members, family_ids, skeletons, offsets, settings, stored_count)

    return apply_to_rows(backend, members, ["skeleton"], build_findings)


def _find_redundant_rows(backend: Backend, evidence: Evidence, verdicts: IntArray, settings: Settings) -> pa.Table:
    corpus = backend.corpus
    select_rows = partial(
        find_redundant_rows,
        evidence.groups,
        verdicts=verdicts,
        is_eval=corpus.eval_mask,
        ranks=evidence.ranks,
        offsets=corpus.part_offsets,
        settings=settings,
        fixed_row_count=corpus.stored_row_count,
    )
    if not settings.size:  # only `size` reads text
        return select_rows(corpus.sides)
    all_rows = np.arange(len(verdicts))
    return apply_to_rows(backend, all_rows, SOURCE_COLUMNS, lambda table, _: select_rows(select_source_sides(table)))
