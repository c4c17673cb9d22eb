"""Select the rows, pairs and leaks that the HTML report quotes."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.explain.comparison import Comparison, compare_rows, compare_with_item, format_row_name, get_record
from hf_dedup.explain.verdict_evidence import describe_model_labels
from hf_dedup.filters.statistics import sample_filter_findings
from hf_dedup.run import Run
from hf_dedup.scoring.decide import RULES
from hf_dedup.scoring.sides import Difference
from hf_dedup.tables import DROP, VERDICTS, encode_names
from hf_dedup.typing import BoolArray, FloatArray, Record, RowIndices

MAX_LEAKED_ITEMS = 100
MAX_LISTED_ROWS = 10
MAX_EXAMPLES = 6
CANDIDATE_PAIR_COUNT = 200  # pairs from which the examples are selected
MAX_SIDE_LENGTH = 320  # characters shown of one side


class Example(NamedTuple):
    """A row next to its match or reference item."""

    comparison: Comparison
    verdict: str
    reason: str | None
    score: float
    note: str


class RowExample(NamedTuple):
    row_name: str
    text: str
    detail: str | int


def list_leaked_items(run: Run) -> list[Example]:
    """Return the highest-scoring row of each leaked item, by reference and then by descending score.

    At most `MAX_LEAKED_ITEMS` are returned. The references share them equally, so a large one cannot hide the others.
    """
    hits, row_counts, reference_ids = _find_best_hits(run, "drop")
    ranks = np.arange(len(hits)) - np.searchsorted(reference_ids, reference_ids)
    selected = np.sort(np.argsort(ranks, kind="stable")[:MAX_LEAKED_ITEMS])
    return [_build_leak_example(run, hits[index], row_counts[index]) for index in selected]


def list_doubtful_leaks(run: Run) -> list[Example]:
    """Return the highest-scoring hits of the items that no row leaks at drop level."""
    hits, row_counts, _ = _find_best_hits(run, "review")
    selected = select_smallest(-run.leaks["score"].to_numpy()[hits], np.ones(len(hits), bool), MAX_EXAMPLES)
    return [_build_leak_example(run, hits[index], row_counts[index]) for index in selected]


def list_filter_examples(run: Run) -> dict[str, list[RowExample]]:
    """Return, for each filter that ran, a few findings from the strongest to the weakest."""
    return {
        name: [_build_row_example(run, finding["row"], finding["detail"]) for finding in findings]
        for name, findings in sample_filter_findings(run).items()
    }


def list_model_labelled_rows(run: Run) -> list[RowExample]:
    """Return the first rows that a judge model labelled. Dropped rows come first, because a wrong drop loses data."""
    rows = np.unique(run.model_labels["row"].to_numpy())
    is_kept = pc.not_equal(run.scores["verdict"].take(rows), "drop").to_numpy()
    selected = rows[np.argsort(is_kept, kind="stable")[:MAX_LISTED_ROWS]].tolist()
    return [
        _build_row_example(run, row, "; ".join([run.scores["verdict"][row].as_py(), *describe_model_labels(run, row)]))
        for row in selected
    ]


def list_largest_clusters(run: Run, originals: RowIndices) -> list[RowExample]:
    """Return the kept rows with the most duplicates. `originals` is `find_retained_originals(run)`."""
    counts = np.bincount(originals[originals >= 0])
    rows = select_smallest(-counts, counts > 0, MAX_LISTED_ROWS).tolist()
    return [_build_row_example(run, row, int(counts[row])) for row in rows]


def list_largest_groups(run: Run, groups: list[dict[str, Any]]) -> list[RowExample]:
    """Return the first kept row's prompt and the size of each of `groups`, which are entries of the summary."""
    examples = []
    for group in groups:
        row = run.find_row(group["source"], group["source_row"])
        assert row is not None
        example = _build_row_example(run, row, group["rows"])
        examples.append(example._replace(text=run.sides["prompt"][row].as_py() or example.text))
    return examples


def list_largest_families(run: Run) -> list[Record]:
    """Return the records of the template families with the most rows."""
    sizes = run.families["size"].to_numpy()
    return [get_record(run.families, index) for index in select_smallest(-sizes, sizes > 0, MAX_LISTED_ROWS).tolist()]


def list_weakest_drops(run: Run, originals: RowIndices) -> list[Example]:
    """Return the lowest-scoring pairs that dropped a row, excluding exact duplicates."""
    rows, matches = run.pairs["row"].to_numpy(), run.pairs["match"].to_numpy()
    is_deciding = (run.pairs["difference"].to_numpy() > Difference.none) & (originals[rows] == matches)
    return _build_pair_examples(run, select_smallest(_get_pair_order(run.pairs), is_deciding, CANDIDATE_PAIR_COUNT))


def list_strongest_keeps(run: Run) -> list[Example]:
    """Return the highest-scoring pairs of which both rows were kept."""
    is_kept = encode_names(run.scores["verdict"], VERDICTS) != DROP
    both_kept = is_kept[run.pairs["row"].to_numpy()] & is_kept[run.pairs["match"].to_numpy()]
    return _build_pair_examples(run, select_smallest(-_get_pair_order(run.pairs), both_kept, CANDIDATE_PAIR_COUNT))


def has_row_texts(run: Run) -> bool:
    """Return False on a cluster's driver, where the text of every row is null."""
    return not run.sides["prompt"].null_count


def select_smallest(values: NDArray[Any], mask: BoolArray, count: int) -> RowIndices:
    """Return the indices of the `count` smallest `values` where `mask` is true, in order. Lower indices win ties."""
    indices = np.flatnonzero(mask)
    if len(indices) > count:
        indices = indices[values[indices] <= np.partition(values[indices], count - 1)[count - 1]]
    return indices[np.argsort(values[indices], kind="stable")[:count]]


def _get_pair_order(pairs: pa.Table) -> FloatArray:
    """Return sort keys for `pairs`. All trivial differences have the same score, so n-gram Jaccard breaks ties."""
    keys: FloatArray = pairs["score"].to_numpy() + 1e-4 * np.nan_to_num(pairs["ngram_similarity"].to_numpy())
    return keys


def _find_best_hits(run: Run, level: str) -> tuple[RowIndices, RowIndices, RowIndices]:
    """Find the items whose best hit has the verdict `level`, ordered by reference and descending score.

    Returns:
        For each item: the index of that hit in `run.leaks`, the number of hits at `level`, and the reference's index.
    """
    reference_ids = encode_names(run.leaks["leak_source"], [reference["name"] for reference in run.references])
    item_keys = reference_ids.astype(np.int64) << 40 | run.leaks["leak_row"].to_numpy()
    verdicts, scores = encode_names(run.leaks["verdict"], VERDICTS), run.leaks["score"].to_numpy()
    order = np.lexsort((-scores, -verdicts, item_keys))
    _, starts, item_indices = np.unique(item_keys[order], return_index=True, return_inverse=True)
    row_counts = np.bincount(item_indices[verdicts[order] == VERDICTS.index(level)], minlength=len(starts))
    hits = order[starts]
    selected = np.flatnonzero(verdicts[hits] == VERDICTS.index(level))
    selected = selected[np.lexsort((-scores[hits[selected]], reference_ids[hits[selected]]))]
    return hits[selected], row_counts[selected], reference_ids[hits[selected]].astype(np.int64)


def _build_leak_example(run: Run, hit_index: int, row_count: int) -> Example:
    leak = get_record(run.leaks, hit_index)
    is_dropped = leak["verdict"] == "drop" and run.scores["verdict"][leak["row"]].as_py() == "drop"
    notes = [leak.get("leak_kind"), f"strongest of {row_count:,} rows" if row_count > 1 else None]
    notes += describe_model_labels(run, leak["row"])
    comparison = compare_with_item(run, leak, MAX_SIDE_LENGTH)
    return Example(
        comparison, "drop" if is_dropped else "review", "leak", leak["score"], ", ".join(filter(None, notes))
    )


def _build_row_example(run: Run, row: int, detail: str | int) -> RowExample:
    return RowExample(format_row_name(run, row), run.get_text(row) if has_row_texts(run) else "", detail)


def _build_pair_examples(run: Run, pair_indices: RowIndices) -> list[Example]:
    """Return the first pairs that have no row in common, so that one cluster cannot fill the list."""
    examples: list[Example] = []
    shown_rows: set[int] = set()
    for index in pair_indices.tolist():
        rows = [run.pairs[name][index].as_py() for name in ("row", "match")]
        if len(examples) < MAX_EXAMPLES and shown_rows.isdisjoint(rows):
            shown_rows.update(rows)
            pair = get_record(run.pairs, index)
            comparison = compare_rows(run, pair["row"], pair["match"], MAX_SIDE_LENGTH)
            note = "; ".join([RULES[pair["rule"]][1], *describe_model_labels(run, pair["row"])])
            examples.append(Example(comparison, pair["verdict"], pair["reason"], pair["score"], note))
    return examples
