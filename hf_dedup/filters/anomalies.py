"""Find outliers by their embeddings (isolation forest, neighbour distance) and by text statistics."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.kernels.loops import measure_longest_loops
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.similarity.bags import DocumentFrequencies, count_ngrams, sum_rows
from hf_dedup.tables import FINDINGS, build_findings
from hf_dedup.text.arrays import get_byte_lengths, split_by_size, take_values, to_buffers
from hf_dedup.typing import DoubleArray, RowIndices, Vectors


class Signal(NamedTuple):
    """One measure of how unusual a row is."""

    min_scale: float  # lower bound of the scale, for a signal that barely varies in clean data
    description: str


SIGNALS = {
    "isolation": Signal(0.01, "an isolation forest sets its embedding apart"),
    "distance": Signal(0.03, "it is far from its nearest rows"),
    "rare_character_pairs": Signal(0.03, "few other rows have its pairs of characters"),
    "rare_words": Signal(0.03, "few other rows have its words"),
    "rare_word_pairs": Signal(0.03, "few other rows have its pairs of words"),
    "repetition": Signal(0.1, "it repeats itself"),
    "longest_loop": Signal(0.4, "it repeats itself in a loop"),
    "symbols": Signal(0.03, "much of it is symbols"),
    "mojibake": Signal(0.2, "it looks wrongly decoded"),
}
RARITY_NGRAMS = {
    "rare_character_pairs": Settings(unit="char"),
    "rare_words": Settings(ngram=1),
    "rare_word_pairs": Settings(),
}
REPETITION_NGRAMS = Settings(unit="char", ngram=8)
MIN_LOOP_BYTES = 16  # shorter loops are usually laughter or indentation
# U+FFFD and its GBK misreading, control characters, and UTF-8 that was decoded as Latin-1 or Windows-1252.
MOJIBAKE_PATTERN = (
    r"[\x{FFFD}\x00-\x08\x0e-\x1a\x{80}-\x{9f}]|锟斤拷|â€|[ÂÃÐÑ][\x{a0}-\x{bf}]|[à-ï][\x{a1}-\x{bf}Œ-˜†-™]{2}"
)

# Rows are compared with a bounded sample, which keeps the cost linear.
VECTOR_SAMPLE_ROWS, TEXT_SAMPLE_ROWS, TEXT_SAMPLE_BYTES = 4096, 50_000, 1 << 23
NEIGHBOUR_COUNT = 5
PRIOR_COUNT = 5  # pseudo-count of typical n-grams, so that one rare word does not make a short text an outlier


def find_anomalies(texts: pa.ChunkedArray, vectors: Vectors, rows: RowIndices, share: float) -> pa.Table:
    """Return findings for the `share` of `rows` whose strongest signal is furthest from the median.

    `rows` must be ordered by content hash, so that a prefix is a sample that does not depend on the input order.
    """
    anomaly_count = round(share * len(rows))
    if not anomaly_count or len(rows) < 2:
        return FINDINGS.empty_table()
    signals = _compute_vector_signals(vectors, rows) | _compute_text_signals(take_values(texts, rows))
    strengths = np.stack([_standardize_signal(signals[name], signal.min_scale) for name, signal in SIGNALS.items()])
    max_strengths, descriptions = strengths.max(axis=0), [signal.description for signal in SIGNALS.values()]
    outliers = np.argsort(-max_strengths, kind="stable")[:anomaly_count]
    details = [
        f"it is among the {100 * share:g}% most unusual rows: {descriptions[strengths[:, index].argmax()]}"
        for index in outliers
    ]
    score = 1 - 1 / (1 + np.maximum(max_strengths[outliers], 0) / 2)
    return build_findings(rows[outliers], "drop", "anomaly", details, score=score, filter="anomaly_share")


def _standardize_signal(values: DoubleArray, min_scale: float) -> DoubleArray:
    """Map the median to 0 and the 90th percentile to 1, so that signals are comparable."""
    median, upper_decile = np.percentile(values, [50, 90])
    strengths: DoubleArray = (values - median) / max(upper_decile - median, min_scale)
    return strengths


def _compute_vector_signals(vectors: Vectors, rows: RowIndices) -> dict[str, DoubleArray]:
    from sklearn.ensemble import IsolationForest

    sample = rows[:VECTOR_SAMPLE_ROWS]
    forest = IsolationForest(random_state=0).fit(vectors[sample])
    spans = split_by_size(np.zeros_like(rows))
    normality = np.concatenate(list(map_in_threads(lambda span: forest.score_samples(vectors[rows[span]]), spans)))
    cosines, neighbours = find_neighbours(vectors, vectors, NEIGHBOUR_COUNT + 1, query_rows=rows, candidate_rows=sample)
    is_other_row = (neighbours >= 0) & (neighbours != rows[:, None])
    is_other_row &= is_other_row.cumsum(axis=1) <= NEIGHBOUR_COUNT
    return {"isolation": -normality, "distance": 1 - cosines.mean(axis=1, where=is_other_row)}


def _compute_text_signals(texts: pa.Array) -> dict[str, DoubleArray]:
    byte_lengths = get_byte_lengths(texts)
    sample_size = min(int(np.searchsorted(np.cumsum(byte_lengths), TEXT_SAMPLE_BYTES)) + 1, TEXT_SAMPLE_ROWS)
    frequencies = {
        name: DocumentFrequencies.from_bags(count_ngrams(texts[:sample_size], settings, pad=False))
        for name, settings in RARITY_NGRAMS.items()
    }

    def count_signals(span: slice) -> dict[str, DoubleArray]:
        """Return the numerator and the denominator of each signal, with shape [2, rows]."""
        counts, is_sampled = {}, np.arange(span.start, span.stop) < sample_size
        for name, settings in RARITY_NGRAMS.items():
            bags = count_ngrams(texts[span], settings, pad=False)
            distinct_counts = np.diff(bags.indptr)
            is_unique = frequencies[name].get_counts(bags.indices) <= np.repeat(is_sampled, distinct_counts)
            counts[name] = np.stack([sum_rows(bags, is_unique), distinct_counts])
        bags = count_ngrams(texts[span], REPETITION_NGRAMS, pad=False)
        counts["repetition"] = np.stack([sum_rows(bags, bags.data), np.diff(bags.indptr)])
        character_counts = pc.utf8_length(texts[span]).to_numpy()
        for name, pattern in (("symbols", r"[\pP\pS]"), ("mojibake", MOJIBAKE_PATTERN)):
            counts[name] = np.stack([pc.count_substring_regex(texts[span], pattern).to_numpy(), character_counts])
        return counts

    batches = list(map_in_threads(count_signals, split_by_size(byte_lengths)))
    counts = {name: np.hstack([batch[name] for batch in batches]) for name in batches[0]}
    ratios = {
        name: (matched + PRIOR_COUNT * np.median(matched / np.maximum(total, 1))) / (total + PRIOR_COUNT)
        for name, (matched, total) in counts.items()
    }
    loop_bytes = measure_longest_loops(*to_buffers(pc.utf8_trim_whitespace(texts)))
    return ratios | {
        "repetition": np.log(np.maximum(ratios["repetition"], 1)),
        "longest_loop": np.log(np.maximum(loop_bytes / MIN_LOOP_BYTES, 1)),
        "mojibake": np.log1p(counts["mojibake"][0]),
    }
