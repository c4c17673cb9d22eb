"""`add_contamination`: the checks that need only one row, which are leaks, rules, lengths and defects."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hf_dedup.columns.base import hash_package, to_corpus
from hf_dedup.columns.batches import read_batch, update_batch
from hf_dedup.columns.verdict_columns import merge_verdicts
from hf_dedup.encoders import get_model_identity
from hf_dedup.encoders.model_cache import hash_files
from hf_dedup.errors import DedupError
from hf_dedup.filters.screening import screen_rows
from hf_dedup.layers.search import create_empty_pairs
from hf_dedup.leaks.detection import apply_leak_labels
from hf_dedup.pipeline.filtering import CORPUS_FILTERS
from hf_dedup.recipes import resolve_against
from hf_dedup.runtime.progress import print_notice
from hf_dedup.scoring.labels import Label, Labels, Subject, read_label_records, resolve_label_keys
from hf_dedup.scoring.resolve import resolve_verdicts
from hf_dedup.settings import Settings
from hf_dedup.tables import FINDINGS, LEAKS, PartOffsets
from hf_dedup.typing import PathLike

if TYPE_CHECKING:
    from hf_dedup.leaks.references import Reference
    from hf_dedup.leaks.scanner import Scanner

# Options that compare rows with each other, which one batch cannot do.
CORPUS_OPTIONS = (*CORPUS_FILTERS, "topic_threshold", "max_opening_share")
CORPUS_CAPS = ("size", "max_per_group", "max_per_template")
CORPUS_COLUMNS = ("template_id", "group_id", "group_size", "source_row")
MAX_CACHED_SCANNERS = 4

_scanners: "dict[str, Scanner]" = {}  # outside the function object, so that they are never pickled


def add_contamination(
    against: Any = None, *, recipe: PathLike | None = None, **options: Any
) -> "ContaminationFunction":
    """Return a `map` function that adds `verdict`, `reason` and the score, match and leak columns.

    It finds leaks, empty rows, defects and rule violations, as `clean` does. `add_verdict` also finds duplicates.

    Args:
        against: The references, in any form that `clean` accepts. Default: those of `recipe`.
        recipe: A TOML file of options, or the name of a shipped one.
        **options: The options of `clean`. Those that compare rows with each other are refused.

    >>> exam = {"exam": ["Which river flows through the old town of Lublin?"]}
    >>> add_contamination(exam, layers="exact")({"text": [*exam["exam"], "Good soup."]})["verdict"]
    ['drop', 'keep']
    """
    from hf_dedup.leaks.references import load_references

    settings = Settings.from_options(recipe, **options)
    overrides = settings.get_overrides().keys()
    if refused := overrides & {*CORPUS_OPTIONS, *(options.keys() & CORPUS_CAPS)}:
        raise DedupError(f"add_contamination sees one batch, so it cannot apply {min(refused)}; use add_verdict")
    if unused := overrides & CORPUS_CAPS:
        print_notice(f"add_contamination finds no duplicates, so it does not use the recipe's {', '.join(unused)}")
    against = resolve_against(against, recipe)
    if against is None or not (references := load_references(against, settings)):
        raise DedupError("add_contamination needs at least one reference in `against`")
    labels = read_label_records(settings.labels) if settings.labels else {}
    return ContaminationFunction(settings, tuple(references), labels, hash_inputs(settings, references))


def hash_inputs(settings: Settings, references: "Iterable[Reference]") -> str:
    """Return a string that changes with the content of the references, the model and the files in `settings`."""
    files = [Path(name).resolve() for name in (settings.labels or "", *settings.known_bad) if Path(name).is_file()]
    return " ".join(
        [
            get_model_identity(settings.model) if settings.model and settings.needs_encoder else "",
            *(f"{reference.name} {reference.digest}" for reference in references),
            *(hash_files(path.parent, [path]) for path in files),
        ]
    )


@dataclass(frozen=True)
class ContaminationFunction:
    settings: Settings
    references: "tuple[Reference, ...]" = field(repr=False)
    labels: dict[Subject, Label] = field(repr=False)
    input_hash: str
    package_hash: str = field(default_factory=hash_package)

    def __call__(self, batch: Any) -> Any:
        table = read_batch(batch)
        corpus = to_corpus(table, self.settings)
        labels = Labels.from_records(self.labels, resolve_label_keys(corpus, self.labels)) if self.labels else Labels()
        leaks = self._get_scanner().scan(table, corpus.sides)
        findings = screen_rows(corpus, self.settings, labels)
        if len(leaks) or len(findings):
            scores = _resolve_scores(len(table), apply_leak_labels(leaks, labels), findings, self.settings)
        else:
            scores = {name: pa.repeat(value, len(table)) for name, value in _get_clean_scores().items()}
        return update_batch(batch, merge_verdicts(table, scores))

    def _get_scanner(self) -> "Scanner":
        from hf_dedup.leaks.scanner import Scanner

        key = f"{self.input_hash} {replace(self.settings, model='', tokenizer=None)}"
        if key not in _scanners:
            if len(_scanners) >= MAX_CACHED_SCANNERS:
                _scanners.clear()
            _scanners[key] = Scanner(self.references, self.settings)
        return _scanners[key]


def _resolve_scores(row_count: int, leaks: pa.Table, findings: pa.Table, settings: Settings) -> dict[str, pa.Array]:
    offsets, ranks, no_families = (
        PartOffsets.from_sizes({"train": row_count}),
        np.arange(row_count),
        np.full(row_count, -1),
    )
    scores = resolve_verdicts(offsets, ranks, create_empty_pairs(), leaks, findings, no_families, settings)
    return {name: scores[name].combine_chunks() for name in scores.column_names if name not in CORPUS_COLUMNS}


@cache
def _get_clean_scores() -> dict[str, pa.Scalar]:
    """Return the scores of a row without findings. Most batches have only such rows."""
    scores = _resolve_scores(1, LEAKS.empty_table(), FINDINGS.empty_table(), Settings())
    return {name: column[0] for name, column in scores.items()}
