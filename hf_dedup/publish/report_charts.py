"""Compute the data of the HTML report's histograms and bar charts."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.explain.measures import get_thresholds
from hf_dedup.publish.report_examples import select_smallest
from hf_dedup.rows.layouts import is_string, normalise_name
from hf_dedup.run import Run
from hf_dedup.scoring.sides import Difference
from hf_dedup.tables import DROP, REVIEW, VERDICTS, encode_names
from hf_dedup.typing import IntArray

PAIR_MEASURES = {"pair score": "score", "n-gram Jaccard": "ngram_similarity", "cosine": "semantic_similarity"}
SOURCE_COLUMN = re.compile(
    "(data_|dataset_)?(source|origin)(_name|_dataset)?|src|dataset(_name)?|subset|(数据)?来源|出处"
)
BIN_COUNT = 50
MAX_LISTED_SOURCES = 20


class Histogram(NamedTuple):
    measure: str
    thresholds: dict[str, float]
    counts: IntArray  # shape [BIN_COUNT, verdicts]


def build_score_histograms(run: Run) -> list[Histogram]:
    """Return a histogram by verdict for each measure that has values. Pairs of exact duplicates are excluded."""
    pairs = run.pairs.select(["verdict", *PAIR_MEASURES.values()])
    pairs = pairs.filter(run.pairs["difference"].to_numpy() > Difference.none)
    members = run.findings.select(["score", "verdict"]).filter(pc.equal(run.findings["reason"], "template"))
    leaks = run.leaks.select(["score", "verdict"]).filter(pc.is_valid(run.leaks["evidence"]))
    columns = {measure: (pairs, column) for measure, column in PAIR_MEASURES.items()}
    columns |= {"skeleton similarity": (members, "score"), "leak score": (leaks, "score")}
    thresholds, histograms = get_thresholds(run), []
    for measure, (table, column) in columns.items():
        values, verdicts = table[column].to_numpy(), encode_names(table["verdict"], VERDICTS)
        is_known = ~np.isnan(values)
        if is_known.any():
            # The offset corrects float32 rounding: 0.7 is stored as 0.69999999.
            bins = np.clip(values[is_known] * BIN_COUNT + 1e-4, 0, BIN_COUNT - 1).astype(np.int64)
            counts = np.bincount(bins * len(VERDICTS) + verdicts[is_known], minlength=BIN_COUNT * len(VERDICTS))
            histograms.append(Histogram(measure, thresholds[measure], counts.reshape(BIN_COUNT, -1)))
    return histograms


def count_by_source(run: Run) -> dict[str, list[dict[str, Any]]]:
    """Return, for each input column that names a row's source, its most frequent values with their verdict counts."""
    tables_by_column: dict[str, list[pa.Table]] = {}
    for part, start in zip(run.parts, run.offsets.starts, strict=False):
        for name, column in zip(part.table.column_names, part.table.columns, strict=True):
            value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
            if SOURCE_COLUMN.fullmatch(normalise_name(name)) and is_string(value_type):
                verdicts = encode_names(run.scores["verdict"].slice(start, len(column)), VERDICTS)
                rows = {"name": column.cast(pa.large_string()), "drop": verdicts == DROP, "review": verdicts == REVIEW}
                tables_by_column.setdefault(name, []).append(pa.table(rows))
    sources = {}
    for name, tables in tables_by_column.items():
        grouped = pa.concat_tables(tables).group_by("name", use_threads=False)
        counts = grouped.aggregate([([], "count_all"), ("drop", "sum"), ("review", "sum")])
        sizes = counts["count_all"].to_numpy()
        if 1 < len(sizes) <= sizes.sum() / 2:  # otherwise the column is constant, or contains texts or URLs
            sources[name] = counts.take(select_smallest(-sizes, sizes > 0, MAX_LISTED_SOURCES)).to_pylist()
    return sources
