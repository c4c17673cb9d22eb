"""Verdict resolution: combine scored pairs, leaks and findings into one verdict per row.

Each of the three is first converted to *claims*: a row, a verdict, a reason, a score and a match.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.kernels.duplicate_resolution import assign_kept_rows
from hf_dedup.run import Run
from hf_dedup.scoring.decide import restrict_drops
from hf_dedup.scoring.sides import Difference
from hf_dedup.settings import DUPLICATE_REASONS, REASONS, Settings
from hf_dedup.tables import (
    DROP,
    KEEP,
    REVIEW,
    SCORES,
    VERDICTS,
    PartOffsets,
    decode_names,
    encode_names,
    replace_columns,
)
from hf_dedup.typing import BoolArray, IntArray, RowIndices

SIMILARITIES = ("ngram_similarity", "skeleton_similarity", "semantic_similarity")
REPRESENTED_REASONS = (*DUPLICATE_REASONS, "conflict", "template", "redundant")  # a drop's match must be a kept row


def find_kept_rows(pairs: pa.Table, ranks: IntArray) -> tuple[RowIndices, IntArray]:
    """Apply the pairs whose verdict is drop, in rank order.

    Returns:
        For each row, the kept row that it duplicates or its own index, and the index of the deciding pair or -1.
    """
    drop_pairs = np.flatnonzero(encode_names(pairs["verdict"], VERDICTS) == DROP)
    rows, matches, scores, differences = (
        pairs[name].to_numpy()[drop_pairs] for name in ("row", "match", "score", "difference")
    )
    order = np.lexsort((ranks[matches], -scores, ranks[rows]))
    kept_rows, deciding_pairs = np.arange(len(ranks)), np.full(len(ranks), -1)
    assign_kept_rows(rows[order], matches[order], differences[order] == Difference.none, kept_rows, deciding_pairs)
    return kept_rows, np.append(drop_pairs[order], -1)[deciding_pairs]


def get_dropped_mask(findings: pa.Table, row_count: int, settings: Settings) -> BoolArray:
    """Return which rows a `FINDINGS` or `LEAKS` table drops under `settings.drop`."""
    is_dropped = np.zeros(row_count, bool)
    is_dropped[findings["row"].to_numpy()[get_allowed_verdicts(findings, settings) == DROP]] = True
    return is_dropped


def get_allowed_verdicts(findings: pa.Table, settings: Settings) -> IntArray:
    """Return the verdict codes of a `FINDINGS` or `LEAKS` table, with review for a drop that `settings` disallows."""
    reasons = np.full(len(findings), REASONS.index("leak"))
    if "reason" in findings.column_names:
        reasons = encode_names(findings["reason"], REASONS)
    return restrict_drops(encode_names(findings["verdict"], VERDICTS), reasons, settings)


def resolve_verdicts(
    offsets: PartOffsets,
    ranks: IntArray,
    pairs: pa.Table,
    leaks: pa.Table,
    findings: pa.Table,
    template_ids: IntArray,
    settings: Settings,
) -> pa.Table:
    """Return `tables.SCORES`, with nulls in the group columns.

    A row's strongest claim decides: by verdict, then by the order of `REASONS`, then by score.
    """
    row_count = len(ranks)
    _, deciding_pairs = find_kept_rows(pairs, ranks)
    claim_tables = [
        _build_pair_claims(pairs, deciding_pairs, offsets),
        _build_leak_claims(leaks, settings),
        _build_finding_claims(findings, settings),
    ]
    claims = pa.concat_tables(claim_tables, promote_options="default")
    verdicts, reasons = encode_names(claims["verdict"], VERDICTS), encode_names(claims["reason"], REASONS)
    best_claims = find_best_entries(
        claims["row"].to_numpy(), row_count, -verdicts, reasons, -claims["score"].to_numpy()
    )
    row_verdicts = np.append(verdicts, KEEP)[best_claims]
    best_claims = _follow_dropped_matches(claims, best_claims, row_verdicts == DROP, offsets)

    leak_verdicts = encode_names(leaks["verdict"], VERDICTS)
    best_leaks = find_best_entries(leaks["row"].to_numpy(), row_count, -leak_verdicts, -leaks["score"].to_numpy())

    claim_indices, leak_indices = (pa.array(best, mask=best < 0) for best in (best_claims, best_leaks))
    columns = {
        "verdict": decode_names(row_verdicts, VERDICTS),
        "contamination_score": np.append(claims["score"].fill_null(0).to_numpy(), np.float32(0))[best_claims],
        **{name: claims[name].take(claim_indices) for name in ("reason", *SIMILARITIES, "match_source", "match_row")},
        **{name: leaks[name].take(leak_indices) for name in leaks.column_names if name.startswith("leak_")},
        "leak_score": leaks["score"].take(leak_indices),
        "template_id": pa.array(template_ids, mask=template_ids < 0),
        "source_row": np.arange(row_count) - np.repeat(offsets.starts[:-1], np.diff(offsets.starts)),
    }
    return pa.table([columns.get(name, pa.nulls(row_count)) for name in SCORES.names], schema=SCORES)


def rescore_run(run: Run, findings: pa.Table, ranks: IntArray) -> Run:
    """Return `run` with other `findings` and the resulting verdicts. `ranks` must be those that oriented its pairs."""
    template_ids = run.scores["template_id"].fill_null(-1).to_numpy()
    scores = resolve_verdicts(run.offsets, ranks, run.pairs, run.leaks, findings, template_ids, run.settings)
    columns = {name: scores[name] for name in scores.column_names if not name.startswith("group_")}
    return replace(run, scores=replace_columns(run.scores, **columns), findings=findings)


def find_best_entries(rows: RowIndices, row_count: int, *keys: NDArray[Any]) -> IntArray:
    """Return, for each row, the index of its entry in `rows` with the lexicographically smallest `keys`, or -1."""
    order = np.lexsort((*reversed(keys), rows))
    first_entries = order[np.diff(rows[order], prepend=-1) != 0]
    best_entries = np.full(row_count, -1)
    best_entries[rows[first_entries]] = first_entries
    return best_entries


def _follow_dropped_matches(
    claims: pa.Table, best_claims: IntArray, is_dropped: BoolArray, offsets: PartOffsets
) -> IntArray:
    """Give a dropped row the claim of its match if that is dropped too, so that a match is always a kept row."""
    rows = np.flatnonzero(is_dropped)
    dropped_claims = claims.select(["reason", "match_source", "match_row"]).take(best_claims[rows])
    matches = offsets.get_match_rows(dropped_claims)
    follows = (encode_names(dropped_claims["reason"], REPRESENTED_REASONS) >= 0) & (matches >= 0) & is_dropped[matches]
    targets = np.arange(len(best_claims))
    targets[rows[follows]] = matches[follows]
    for _ in range(int(follows.sum()).bit_length()):  # pointer jumping: each step doubles the distance
        targets[rows] = targets[targets[rows]]
    return best_claims[targets]


def _build_pair_claims(pairs: pa.Table, deciding_pairs: IntArray, offsets: PartOffsets) -> pa.Table:
    """Claim each duplicate's deciding pair, and every pair with a reason of the rows that are no duplicates."""
    duplicates, rows = np.flatnonzero(deciding_pairs >= 0), pairs["row"].to_numpy()
    other_pairs = np.flatnonzero(pairs["reason"].is_valid().to_numpy() & (deciding_pairs[rows] < 0))
    # A pair whose match is dropped supports no drop, since drops are not transitive.
    other_verdicts = np.minimum(encode_names(pairs["verdict"], VERDICTS)[other_pairs], REVIEW)
    claimed = pairs.select(["match", "reason", "score", *SIMILARITIES])
    claimed = claimed.take(np.append(deciding_pairs[duplicates], other_pairs))
    match_source, match_row = offsets.locate_rows(claimed["match"].to_numpy())
    similarities = {name: claimed[name].to_numpy() for name in SIMILARITIES}
    return pa.table(
        {
            "row": np.append(duplicates, rows[other_pairs]),
            "verdict": decode_names(np.append(np.full(len(duplicates), DROP), other_verdicts), VERDICTS),
            "reason": claimed["reason"],
            "score": claimed["score"],
            "match_source": match_source,
            "match_row": match_row,
            **{name: pa.array(values, mask=np.isnan(values)) for name, values in similarities.items()},
        }
    )


def _build_leak_claims(leaks: pa.Table, settings: Settings) -> pa.Table:
    return pa.table(
        {
            **{name: leaks[name] for name in ("row", "score", "ngram_similarity", "semantic_similarity")},
            "verdict": decode_names(get_allowed_verdicts(leaks, settings), VERDICTS),
            "reason": pa.repeat("leak", len(leaks)),
            "match_source": leaks["leak_source"],
            "match_row": leaks["leak_row"],
        }
    )


def _build_finding_claims(findings: pa.Table, settings: Settings) -> pa.Table:
    return pa.table(
        {
            **{name: findings[name] for name in ("row", "reason", "score", "match_source", "match_row")},
            "verdict": decode_names(get_allowed_verdicts(findings, settings), VERDICTS),
            "skeleton_similarity": pc.if_else(pc.equal(findings["reason"], "template"), findings["score"], None),
        }
    )
