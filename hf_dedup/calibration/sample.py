"""Draw a stratified sample of pairs to label: rows of a run, each with its best match."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from hf_dedup.calibration.pair_evaluation import list_lower_thresholds
from hf_dedup.corpus import Corpus
from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.errors import DedupError
from hf_dedup.layers.search import find_similar_pairs
from hf_dedup.layers.semantic import column_to_vectors
from hf_dedup.publish.output_directory import list_input_paths
from hf_dedup.result import Result
from hf_dedup.review.queue import SampledPair
from hf_dedup.run import Run
from hf_dedup.runtime.files import check_output_file, write_file
from hf_dedup.scoring.changes import Difference
from hf_dedup.scoring.labels import compute_row_keys
from hf_dedup.scoring.resolve import find_best_entries
from hf_dedup.tables import VERDICTS, encode_names
from hf_dedup.text.arrays import get_row_bytes, take_rows
from hf_dedup.typing import BoolArray, FloatArray, PathLike, RowIndices

SCORE_BANDS = (0, 0.2, 0.4, 0.6, 0.8)  # lower bounds; pairs that no layer proposed form a band of their own
MAX_NEIGHBOUR_QUERIES = 1000  # unmatched rows whose nearest neighbour is looked up


def draw_sample(
    result: Result, size: int, *, seed: int = 0, to: PathLike | None = None, overwrite: bool = False
) -> pa.Table:
    """Draw pairs to label for `calibrate`.

    Each band of scores gets an equal share of the sample, spread over sources and lengths. So do the near misses that
    no layer proposed. Exact copies are not drawn, because they need no label.

    Args:
        result: The run to draw from.
        size: The maximum number of pairs.
        seed: The random seed.
        to: A file to write the sample to, for `hf-dedup review --sample`. An earlier sample is replaced.
        overwrite: Also replace a file that is not a sample. An input of the run is never replaced.

    Returns:
        A table in random order with `row`, `match`, `score` (null for a near miss), and `weight`, the number of rows
        that the pair represents.

    Example:
        `draw_sample(Result.load("out"), 100, to="out/sample.jsonl")`
    """
    if size < 1 or seed < 0:
        raise DedupError(f"`size` must be at least 1 and `seed` at least 0, got {size} and {seed}")
    run, generator = result.run, np.random.default_rng(seed)
    if to:
        check_output_file(to, inputs=list_input_paths(run), overwrite=overwrite, is_own_file=_is_sample_file)
    population = pa.concat_tables([_list_best_matches(run), _list_near_misses(run, generator)])
    if not len(population):
        raise DedupError("the run has no similar rows other than exact copies, so there is nothing to label")
    rows = population["row"].to_numpy()
    bands = np.digitize(population["score"].fill_null(-1).to_numpy(), SCORE_BANDS)
    order = np.lexsort((get_row_bytes(run.sides)[rows], run.offsets.get_part_index(rows)))
    strata = [order[bands[order] == band] for band in np.unique(bands)]
    indices, weights = [], []
    for stratum, count in zip(strata, _allocate_sample([len(stratum) for stratum in strata], size), strict=True):
        if count:  # systematic sampling: equal steps from a random offset
            indices.append(stratum[((np.arange(count) + generator.random()) * len(stratum) / count).astype(int)])
            weights.append(population["weight"].to_numpy()[indices[-1]] * len(stratum) / count)
    sample = population.take(np.concatenate(indices)).drop_columns("weight")
    sample = sample.append_column("weight", [np.concatenate(weights)]).take(generator.permutation(len(sample)))
    if to:
        keys = (compute_row_keys(take_rows(run.sides, sample[name].to_numpy())) for name in ("row", "match"))
        pairs = [SampledPair(*fields) for fields in zip(*keys, sample["weight"].to_pylist(), strict=True)]
        write_file(to, msgspec.json.Encoder().encode_lines(pairs))
    return sample


def _is_sample_file(path: Path) -> bool:
    """Return whether `draw_sample` wrote the file. A label file or a pair set has further fields on each line."""
    with path.open("rb") as file:
        try:
            return all(
                msgspec.json.decode(line, type=dict).keys() == set(SampledPair.__struct_fields__) for line in file
            )
        except (msgspec.DecodeError, UnicodeError):
            return False


def _build_population(
    rows: RowIndices, matches: RowIndices, scores: FloatArray | None = None, weight: float = 1
) -> pa.Table:
    score = pa.nulls(len(rows), pa.float32()) if scores is None else scores
    return pa.table({"row": rows, "match": matches, "score": score, "weight": np.full(len(rows), float(weight))})


def _list_best_matches(run: Run) -> pa.Table:
    """Return the pair that decides each row. Counting all pairs would overweight large clusters of similar rows."""
    rows, matches, scores, difference = (run.pairs[name].to_numpy() for name in ("row", "match", "score", "difference"))
    verdicts = encode_names(run.pairs["verdict"], VERDICTS)
    best = find_best_entries(rows, len(run.sides), difference > Difference.none, -verdicts, -scores)
    best = best[best >= 0]
    best = best[difference[best] > Difference.none]
    return _build_population(rows[best], matches[best], scores[best])


def _list_near_misses(run: Run, generator: np.random.Generator) -> pa.Table:
    """Pair unmatched rows under a lower candidate threshold. Without these pairs, recall would be overestimated."""
    option, lower_values = list_lower_thresholds(run.settings, run.profile)
    is_training = ~Corpus.from_run(run).eval_mask
    is_unmatched = is_training.copy()
    is_unmatched[run.pairs["row"].to_numpy()] = False
    if not lower_values or not is_unmatched.any():
        return _build_population(np.empty(0, np.int64), np.empty(0, np.int64))
    if option == "near_threshold":
        return _list_lexical_misses(run, is_unmatched, min(lower_values))
    is_unmatched[run.pairs["match"].to_numpy()] = False
    return _list_semantic_misses(run, is_training, is_unmatched, min(lower_values), generator)


def _list_lexical_misses(run: Run, is_unmatched: BoolArray, near_threshold: float) -> pa.Table:
    settings, row_count = replace(run.settings, layers=("near",), near_threshold=near_threshold), len(run.sides)
    pairs = find_similar_pairs(
        run.sides, np.arange(row_count), settings, profile=run.profile, is_excluded=~is_unmatched
    )
    rows, matches, similarities = (pairs[name].to_numpy() for name in ("row", "match", "ngram_similarity"))
    best = find_best_entries(rows, row_count, -similarities)
    return _build_population(rows[best[best >= 0]], matches[best[best >= 0]])


def _list_semantic_misses(
    run: Run, is_training: BoolArray, is_unmatched: BoolArray, min_cosine: float, generator: np.random.Generator
) -> pa.Table:
    embedded_rows = np.flatnonzero(run.scores["embedding"].is_valid().to_numpy() & is_training)
    vectors = column_to_vectors(run.scores["embedding"].take(embedded_rows), run.profile)
    unmatched = np.flatnonzero(is_unmatched[embedded_rows])
    queries = np.sort(generator.permutation(unmatched)[:MAX_NEIGHBOUR_QUERIES])
    cosines, neighbours = find_neighbours(vectors, vectors, 2, query_rows=queries)
    nearest = np.arange(len(queries)), (neighbours[:, 0] == queries).astype(int)  # skips the query itself
    # Mutual nearest neighbours are one pair, in which the later row would be dropped.
    is_miss = (cosines[nearest] >= min_cosine) & (neighbours[nearest] < queries)
    rows, matches = embedded_rows[queries[is_miss]], embedded_rows[neighbours[nearest][is_miss]]
    return _build_population(rows, matches, weight=len(unmatched) / max(len(queries), 1))


def _allocate_sample(stratum_sizes: list[int], total: int) -> list[int]:
    """Divide `total` equally among the strata. What a small stratum cannot use goes to the larger ones."""
    counts = [0] * len(stratum_sizes)
    for allocated, stratum in enumerate(np.argsort(stratum_sizes, kind="stable")):
        counts[stratum] = min(stratum_sizes[stratum], total // (len(stratum_sizes) - allocated))
        total -= counts[stratum]
    return counts
