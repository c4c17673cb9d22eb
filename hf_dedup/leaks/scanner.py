"""Scan rows for the items of references. A row's result depends only on that row and the references."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.encoders import Encoder
from hf_dedup.io.conversion import to_records
from hf_dedup.leaks.features import QuestionIndex
from hf_dedup.leaks.fields import find_span, join_row_strings
from hf_dedup.leaks.kinds import KIND_FEATURES, classify_leak
from hf_dedup.leaks.pairs import Pairs, concatenate_pairs
from hf_dedup.leaks.references import Reference
from hf_dedup.leaks.rows import Rows
from hf_dedup.leaks.score import WEIGHTS, compute_log_odds, list_features, to_probability
from hf_dedup.leaks.semantic import SemanticIndex
from hf_dedup.leaks.solutions import SolutionIndex
from hf_dedup.leaks.summary import summarise_reference
from hf_dedup.leaks.terms import Terms
from hf_dedup.leaks.tulu import Tulu3
from hf_dedup.leaks.windows import narrow_windows
from hf_dedup.runtime.progress import show_progress
from hf_dedup.runtime.resources import get_cpu_count, map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.tables import LEAKS
from hf_dedup.text.arrays import BATCH_BYTES, ROW_BYTES, get_byte_lengths, split_by_size

MODELS = "exact", "copy", "solution", "semantic"  # the values of a pair's `model` column index this
# The gate's log-odds from which a row's best window is embedded, and from which its further windows are.
MIN_GATE_LOG_ODDS, MIN_FURTHER_GATE_LOG_ODDS = -3.8, -2.0
MIN_BATCH_BYTES = 1 << 16  # one batch of `Dataset.map` is divided among the cores down to this size
TOKENS_PER_WINDOW = 400  # a row gets at most two windows, and one more per this many tokens


class ScanBatch(NamedTuple):
    span: slice  # of the scanned table
    texts: pa.Array
    sides: pa.Table


class Scanner:
    """Find the items of `references` in rows: by their tokens, and with the semantic layer by their meaning too.

    Args:
        references: The benchmarks.
        settings: The run's settings. Models are loaded only when a row needs one.
        encoder: The loaded form of `settings.model`, if the caller has it. It is ignored if no model is named.
    """

    def __init__(self, references: Sequence[Reference], settings: Settings, encoder: Encoder | None = None) -> None:
        self.references, self.settings = list(references), settings
        self.items = [item for reference in references for item in reference.items]
        item_counts = [len(reference.items) for reference in references]
        self.item_offsets = np.cumsum([0, *item_counts])
        self.index = index = QuestionIndex(self.items, np.repeat(np.arange(len(references)), item_counts))
        self.tulu3 = Tulu3(Terms([item.text for item in self.items], with_spans=False).tokens)
        self.semantic_index = SemanticIndex(index, settings, encoder) if "semantic" in settings.layers else None
        self.solution_index = None
        if coding_items := [number for number, item in enumerate(self.items) if item.solution]:
            questions = np.searchsorted(index.item_ids, coding_items)
            solutions = [self.items[number].solution for number in coding_items]
            self.solution_index = SolutionIndex(solutions, questions, index.reference_ids[questions])
        unused = [] if self.semantic_index else ["gate", "semantic"]
        self.models = {name: weights for name, weights in WEIGHTS.items() if name not in unused}

    @property
    def weights(self) -> dict[str, float]:
        """Every weight in use, keyed by "model.term"."""
        return {f"{model}.{term}": weight for model, terms in self.models.items() for term, weight in terms.items()}

    def scan(self, table: pa.Table, sides: pa.Table) -> pa.Table:
        """Return the leaks of `table`, whose sides are `sides`, as `tables.LEAKS`: by row, then by descending score."""
        leaks = [LEAKS.empty_table()]
        with show_progress("Finding leaks", len(table)) as advance:
            for span, parts in self.score_pairs(table, sides):
                if parts and (hits := self._select_hits(concatenate_pairs(parts))).size:
                    leaks.append(self._build_leaks(hits, table[span], span.start))
                advance(span.stop - span.start)
        return pa.concat_tables(leaks).combine_chunks()

    def score_pairs(self, table: pa.Table, sides: pa.Table) -> Iterator[tuple[slice, list[Pairs]]]:
        """Yield each batch's span of `table` with all its scored pairs, however low their `log_odds`."""
        for span, parts, gated in map_in_threads(self._scan_lexically, self._iter_batches(table, sides)):
            if self.semantic_index and gated:
                parts += [self._apply_model(pairs, "semantic") for pairs in self.semantic_index.measure_windows(*gated)]
            yield span, parts

    def summarise_references(self, leaks: pa.Table) -> list[dict[str, Any]]:
        """Summarise each reference, given all the `leaks` of `scan`. Tulu 3's measure covers every scanned row."""
        is_checked = np.bincount(self.index.item_ids, self.index.is_checked) > 0
        checked, overlaps = (np.split(flags, self.item_offsets[1:-1]) for flags in (is_checked, self.tulu3.overlaps))
        return [
            summarise_reference(reference.name, reference.origin, leaks, checked[number], overlaps[number])
            for number, reference in enumerate(self.references)
        ]

    def _iter_batches(self, table: pa.Table, sides: pa.Table) -> Iterator[ScanBatch]:
        # Without the semantic layer few rows have candidates, so batches are larger to spread the cost of measuring.
        batch_bytes = BATCH_BYTES if self.semantic_index else 4 * BATCH_BYTES
        bytes_per_core = (table.nbytes + ROW_BYTES * len(table)) // get_cpu_count() + 1
        batch_bytes = min(batch_bytes, max(bytes_per_core, MIN_BATCH_BYTES))
        for chunk in split_by_size(np.full(len(table), table.nbytes // max(len(table), 1)), 16 * BATCH_BYTES):
            texts = join_row_strings(table[chunk])
            for part in split_by_size(get_byte_lengths(texts), batch_bytes):
                span = slice(chunk.start + part.start, chunk.start + part.stop)
                yield ScanBatch(span, texts[part], sides[span])

    def _scan_lexically(self, batch: ScanBatch) -> tuple[slice, list[Pairs], tuple[Rows, Pairs] | None]:
        """Do all the work that needs no encoder: score copies and solutions, and select the windows to embed."""
        copy_rows, code_rows, parts = [], [], []
        for part in split_by_size(get_byte_lengths(batch.texts)):
            terms = Terms(batch.texts[part], with_spans=False)
            self.tulu3.add_rows(terms.tokens)
            copy_rows.append(self.index.find_suspect_rows(terms) + part.start)
            if self.solution_index:
                code_rows.append(self.solution_index.find_suspect_rows(terms) + part.start)
        if (suspects := np.concatenate(copy_rows)).size:
            pairs = self.index.find_copies(Rows(batch.texts, batch.sides, suspects))
            pairs["row"] = suspects[pairs["row"]]
            parts += [self._apply_model(pairs.take_pairs(pairs["is_exact"]), "exact")]
            parts += [self._apply_model(pairs.take_pairs(~pairs["is_exact"]), "copy")]
        if self.solution_index and (suspects := np.concatenate(code_rows)).size:
            parts.append(self._apply_model(self.solution_index.find_solutions(batch.texts, suspects), "solution"))
        if not self.semantic_index:
            return batch.span, parts, None
        rows = Rows(batch.texts, batch.sides, np.arange(len(batch.texts)))
        windows = self._select_windows(rows, parts)
        return batch.span, parts, (rows, windows) if windows.size else None

    def _apply_model(self, pairs: Pairs, model: str) -> Pairs:
        return Pairs(
            pairs, log_odds=compute_log_odds(pairs, self.models[model]), model=np.full(pairs.size, MODELS.index(model))
        )

    def _select_windows(self, rows: Rows, lexical_parts: list[Pairs]) -> Pairs:
        """Return the windows that pass the gate, except those in text that is already a leak."""
        pairs = self.index.find_rewordings(rows)
        pairs["log_odds"] = compute_log_odds(pairs, self.models["gate"])
        prompts = self.index.find_foreign_prompts(rows)
        prompts["log_odds"] = np.full(prompts.size, MIN_FURTHER_GATE_LOG_ODDS)
        pairs = concatenate_pairs([pairs.take_pairs(pairs["log_odds"] >= MIN_GATE_LOG_ODDS), prompts])
        # English text is embedded by a second model for Chinese references, so those windows compete separately.
        pairs["group"] = pairs["translated"] & ~rows.is_chinese(pairs["first"], pairs["last"])
        competitors = [pairs]
        for part, group in product(lexical_parts, (False, True)):
            leaks = part.take_pairs(to_probability(part["log_odds"]) >= self.settings.leak_threshold)
            competitors.append(Pairs(leaks, log_odds=np.full(leaks.size, np.inf), group=np.full(leaks.size, group)))
        combined = concatenate_pairs(competitors)
        windows = pairs.take_pairs(~combined.find_dominated(combined["group"])[: pairs.size])
        ranks = windows.rank_pairs(windows["log_odds"], windows["group"])
        max_counts = 2 + rows.lengths[windows["row"]] // TOKENS_PER_WINDOW
        is_likely = (windows["log_odds"] >= MIN_FURTHER_GATE_LOG_ODDS) & (ranks < max_counts)
        # A window may have taken in an unrelated sentence, so a likely one is also embedded without its neighbours.
        return concatenate_pairs(
            [windows.take_pairs((ranks == 0) | is_likely), narrow_windows(windows.take_pairs(is_likely))]
        )

    def _select_hits(self, pairs: Pairs) -> Pairs:
        """Keep each row's best item of each reference, and the further items that it leaks elsewhere in its text."""
        pairs["score"] = to_probability(pairs["log_odds"]).astype(np.float32)
        pairs = pairs.take_pairs(pairs["score"] >= self.settings.min_leak_score)
        pairs = pairs.take_pairs(pairs.rank_pairs(pairs["log_odds"], self.index.item_ids[pairs["question"]]) == 0)
        references = self.index.reference_ids[pairs["question"]]
        # An exact copy is a leak of its item even where another item matches the same text.
        is_distinct = ~pairs.find_dominated(references) | (pairs["model"] == MODELS.index("exact"))
        is_further = is_distinct & (pairs["score"] >= self.settings.leak_threshold)
        pairs = pairs.take_pairs((pairs.rank_pairs(pairs["log_odds"], references) == 0) | is_further)
        return pairs.take_pairs(np.lexsort((pairs["question"], -pairs["log_odds"], pairs["row"])))

    def _build_leaks(self, hits: Pairs, table: pa.Table, first_row: int) -> pa.Table:
        rows, items = np.unique(hits["row"]), self.index.item_ids[hits["question"]]
        references = self.index.reference_ids[hits["question"]]
        records = dict(zip(rows.tolist(), to_records(table.take(rows)), strict=True))
        spans = [
            find_span(records[row], *span)
            for row, *span in np.c_[hits["row"], hits["start_byte"], hits["end_byte"]].tolist()
        ]
        evidence = self._collect_evidence(hits)
        verbatim, cosines = (
            hits.get(name, np.full(hits.size, np.nan)).astype(np.float32) for name in ("verbatim", "cosine")
        )
        columns = {
            "row": hits["row"] + first_row,
            "leak_source": [self.references[number].name for number in references],
            "leak_row": items - self.item_offsets[references],
            "leak_kind": list(map(classify_leak, evidence)),
            "score": hits["score"],
            "verdict": np.where(hits["score"] >= self.settings.leak_threshold, "drop", "review").tolist(),
            "ngram_similarity": np.nan_to_num(verbatim),
            "semantic_similarity": pa.array(cosines.clip(0, 1), mask=np.isnan(cosines)),
            **dict(zip(("field", "start", "end"), zip(*spans, strict=True), strict=True)),
            "item": [self.items[item].text for item in items],
            "evidence": [list(features.items()) for features in evidence],
        }
        return pa.table({name: columns[name] for name in LEAKS.names}, schema=LEAKS)

    def _collect_evidence(self, hits: Pairs) -> list[dict[str, float]]:
        """Return, for each hit, its model's name with the value 1, and the features that its score and kind use."""
        evidence = [{MODELS[model]: 1.0} for model in hits["model"].tolist()]
        for model in np.unique(hits["model"]):
            own = np.flatnonzero(hits["model"] == model)
            for name in dict.fromkeys([*list_features(self.models[MODELS[model]]), *KIND_FEATURES]):
                values = hits[name][own].astype(float) if name in hits else np.full(len(own), np.nan)
                for hit, value in zip(own[~np.isnan(values)].tolist(), values[~np.isnan(values)].tolist(), strict=True):
                    evidence[hit][name] = value
        return evidence
