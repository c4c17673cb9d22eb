"""Lazy cleaning of an `IterableDataset`: each batch is compared with an index of the batches before it."""

import tempfile
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_dedup.errors import DedupError
from hf_dedup.index.ingestion import process_batch
from hf_dedup.io.conversion import batch_to_table
from hf_dedup.run import Run, get_unused_column_name
from hf_dedup.settings import Settings
from hf_dedup.tables import INDEX_PREFIX, SCORES
from hf_dedup.typing import PathLike

if TYPE_CHECKING:
    from datasets import IterableDataset

DEFAULT_BATCH_SIZE = 8192


class Stream:
    """The result of `clean` for an `IterableDataset`. Nothing is read until `kept`, `scored` or `removed` is iterated.

    Each pass reads the source once and holds one batch in memory. Without `index`, it uses a temporary index.
    """

    def __init__(
        self,
        source: "IterableDataset",
        *,
        against: Any = None,
        index: PathLike | None = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        **options: Any,
    ) -> None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise DedupError(f"batch_size must be a positive integer, got {batch_size!r}")
        settings = Settings.from_options(**options)
        if settings.size is not None:
            raise DedupError(f"size={settings.size} needs all rows at once; for a stream, use max_per_group")
        if against is not None:
            from hf_dedup.leaks.references import load_references

            against = load_references(against, settings)
        self._source, self._against, self._options, self._batch_size = source, against, options, batch_size
        self._index_directory = Path(index).expanduser().absolute() if index else None

    @property
    def kept(self) -> "IterableDataset":
        """The rows that are not dropped, with the input's columns and order."""
        return self._create_dataset(("keep", "review"), has_scores=False)

    @property
    def scored(self) -> "IterableDataset":
        """Every row, with the columns of `tables.SCORES` appended."""
        return self._create_dataset(("keep", "review", "drop"), has_scores=True)

    @property
    def removed(self) -> "IterableDataset":
        """The dropped rows of `scored`."""
        return self._create_dataset(("drop",), has_scores=True)

    def _create_dataset(self, verdicts: tuple[str, ...], has_scores: bool) -> "IterableDataset":
        from datasets import DatasetInfo, Features, IterableDataset
        from datasets.iterable_dataset import ExamplesIterable  # `from_generator` would pickle the source to hash it

        features = self._source.features
        if features and has_scores:
            score_features = Features.from_arrow_schema(SCORES).items()
            features = Features(features | {get_unused_column_name(n, set(features)): f for n, f in score_features})
        examples = ExamplesIterable(self._iter_examples, {"verdicts": verdicts, "has_scores": has_scores})
        return IterableDataset(examples, DatasetInfo(features=features))

    def _iter_examples(self, verdicts: tuple[str, ...], has_scores: bool) -> Iterator[tuple[int, dict[str, Any]]]:
        for batch, batch_scores in self._iter_scored_batches():
            names = {name: get_unused_column_name(name, set(batch)) for name in SCORES.names} if has_scores else {}
            for values, scores in zip(zip(*batch.values(), strict=True), batch_scores, strict=True):
                if scores["verdict"] in verdicts:
                    added_values = ((output_name, scores[name]) for name, output_name in names.items())
                    yield scores["source_row"], dict(chain(zip(batch, values, strict=True), added_values))

    def _iter_scored_batches(self) -> Iterator[tuple[dict[str, list[Any]], Iterator[dict[str, Any]]]]:
        source = self._source.with_format(None)
        source = source.decode(False) if source.features else source  # images are not decoded
        index = self._index_directory
        with nullcontext(index) if index else tempfile.TemporaryDirectory(prefix="hf-dedup-") as directory:
            previous_batch, source_starts, row_count, family_count = "start", {}, 0, 0
            for batch in source.iter(self._batch_size):
                run, record = process_batch(
                    Path(directory), batch_to_table(batch), self._against, self._options, previous_batch=previous_batch
                )
                source_starts["train"] = source_starts[INDEX_PREFIX + record.name] = row_count
                yield batch, _renumber_scores(run, source_starts, family_count)
                previous_batch = record.name
                row_count, family_count = row_count + len(run.scores), family_count + len(run.families)


def _renumber_scores(run: Run, source_starts: dict[str, int], first_template_id: int) -> Iterator[dict[str, Any]]:
    """Yield the scores of a batch, with row numbers and template ids that are unique in the whole stream."""
    for scores in run.scores.select(SCORES.names).to_pylist():
        scores["source_row"] += source_starts["train"]
        if scores["match_source"] in source_starts:
            scores.update(match_source="train", match_row=scores["match_row"] + source_starts[scores["match_source"]])
        if scores["template_id"] is not None:
            scores["template_id"] += first_template_id
        yield scores
