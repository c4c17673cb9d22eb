"""`Result`, the return value of `clean`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.io.conversion import to_dataset
from hf_dedup.run import Run
from hf_dedup.typing import PathLike

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from huggingface_hub import DatasetCard

    from hf_dedup.explain import Explanation, Neighbour


class Result:
    """The verdicts of one run. One input gives `Dataset`s, and several parts give `DatasetDict`s."""

    def __init__(self, run: Run, *, several: bool | None = None) -> None:
        self.run = run
        self._has_named_parts = len(run.parts) > 1 if several is None else several

    @classmethod
    def load(cls, directory: PathLike) -> "Result":
        """Open the output `directory` that `save` or `hf-dedup clean -o` wrote, with this or any earlier release."""
        from hf_dedup.publish.output_directory import load_run

        return cls(load_run(Path(directory)))

    @cached_property
    def scored(self) -> "Dataset | DatasetDict":
        """Every input row, in order, with the score columns appended."""
        return self._collect_datasets(lambda part_index: to_dataset(self.run.get_scored_table(part_index)))

    @cached_property
    def kept(self) -> "Dataset | DatasetDict":
        """The rows that were not dropped, with the input's own columns and order."""
        return self._collect_datasets(
            lambda part_index: self._filter_rows(self.run.parts[part_index].table, part_index, is_dropped=False)
        )

    @cached_property
    def removed(self) -> "Dataset | DatasetDict":
        """The dropped rows of `scored`."""
        return self._collect_datasets(
            lambda part_index: self._filter_rows(self.run.get_scored_table(part_index), part_index, is_dropped=True)
        )

    @cached_property
    def indexed(self) -> "Dataset | DatasetDict":
        """The kept rows of `scored`, with a FAISS index on their embeddings that takes vectors or texts as queries."""
        from hf_dedup.similarity.faiss_index import add_index

        column, settings = self.run.column_names.get("embedding"), self.run.settings
        if column is None:
            raise DedupError("there are no embeddings to index: add the semantic layer to `layers`")
        get_query_settings = partial(replace, settings, model=settings.model or self.run.profile.model)

        def build_dataset(part_index: int) -> "Dataset":
            rows = self._filter_rows(self.run.get_scored_table(part_index), part_index, is_dropped=False)
            return add_index(rows, column, get_query_settings)

        return self._collect_datasets(build_dataset)

    @cached_property
    def report(self) -> dict[str, Any]:
        """The content of report.json: counts by verdict, reason, part and reference, and every setting."""
        from hf_dedup.publish.summary import summarise_run

        return summarise_run(self.run)

    @property
    def card(self) -> "DatasetCard":
        """The dataset card, with the counts and thresholds."""
        from huggingface_hub import DatasetCard

        from hf_dedup.publish.card import render_card

        return DatasetCard(render_card(self.run))

    def explain(self, row: int | str, part: str | None = None) -> "Explanation":
        """Explain the verdict of a row.

        Args:
            row: Its `source_row`, or its printed name, such as "train[23]".
            part: Its part, if there are several.
        """
        from hf_dedup.explain import explain_row

        return explain_row(self.run, row, part)

    def neighbours(self, row: int | str, k: int = 5, part: str | None = None) -> "list[Neighbour]":
        """Return the `k` rows nearest to `row` of `part`, with their sources and verdicts."""
        from hf_dedup.explain import find_neighbours

        return find_neighbours(self.run, row, k, part)

    def select(
        self, *, size: int | float | None = None, max_per_group: int | None = None, keep: str | None = None
    ) -> "Result":
        """Return a result with fewer kept rows, replacing any earlier selection. Nothing is encoded.

        Args:
            size: Keep the rows that cover most requests: a row count, or a fraction.
            max_per_group: Keep at most this many rows of each group.
            keep: Which rows are preferred, such as "max:quality". Default: the run's own `keep`.

        >>> from hf_dedup import clean
        >>> rows = [{"prompt": "Name a fruit.", "completion": answer} for answer in ("Pear.", "A ripe mango.")]
        >>> clean(rows, layers="exact").select(max_per_group=1, keep="longest").kept["completion"][:]
        ['A ripe mango.']
        """
        from hf_dedup.groups.selection import select_rows

        run = select_rows(self.run, size=size, max_per_group=max_per_group, keep=keep)
        return Result(run, several=self._has_named_parts)

    def train_test_split(
        self, test_size: int | float = 0.1, *, seed: int = 0, stratify: str | None = None, check_leaks: bool = True
    ) -> "DatasetDict":
        """Split the kept training rows into `train` and `test`, with no group or template family on both sides.

        Args:
            test_size: A row count or a fraction. Whole clusters are assigned, so the result is approximate.
            seed: The same result and seed give the same split.
            stratify: A column whose values keep their shares in the test split.
            check_leaks: Scan the training rows for test questions, as `check` does, and repair the split.
        """
        from hf_dedup.splitting import split_run

        return split_run(self.run, test_size=test_size, seed=seed, stratify=stratify, check_leaks=check_leaks)

    def __repr__(self) -> str:
        counts = ", ".join(f"{verdict}={count:,}" for verdict, count in self.report["verdicts"].items())
        return f"Result({counts})"

    def _repr_html_(self) -> str:
        from hf_dedup.publish.report import render_notebook_summary

        return render_notebook_summary(self.run)

    def save(self, directory: PathLike, *, overwrite: bool = False) -> None:
        """Write the output `directory` atomically. `overwrite` replaces an earlier output, but no other files."""
        from hf_dedup.publish.output_directory import save_run

        self.report = save_run(self.run, Path(directory), overwrite=overwrite)

    def export(self, file: PathLike, **options: Any) -> int:
        """Write the kept rows as one training `file`, and return the example count. See `export_run` for `options`."""
        from hf_dedup.publish.export import export_run

        return export_run(self.run, file, **options)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload the kept rows and the card to `repo_id`, and return its URL. See `push_run` for `options`."""
        from hf_dedup.publish.hub import push_run

        return push_run(self.run, repo_id, **options)

    def _filter_rows(self, table: pa.Table, part_index: int, *, is_dropped: bool) -> "Dataset":
        verdicts = self.run.scores["verdict"].slice(self.run.offsets.starts[part_index], len(table))
        return to_dataset(table.filter((pc.equal if is_dropped else pc.not_equal)(verdicts, "drop")))

    def _collect_datasets(self, build_dataset: Callable[[int], "Dataset"]) -> "Dataset | DatasetDict":
        from datasets import DatasetDict

        datasets = {part.name: build_dataset(part_index) for part_index, part in enumerate(self.run.parts)}
        return DatasetDict(datasets) if self._has_named_parts else datasets[self.run.parts[0].name]
