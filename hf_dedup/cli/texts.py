"""Options, input and output that the `compare`, `search` and `group` commands share."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from hf_dedup.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

    from hf_dedup.tables import PartOffsets

FILE_OPTIONS = ("encoding", "delimiter")
ROW_OPTIONS = ("columns", "on", *FILE_OPTIONS)

SourceArgument = Annotated[str, typer.Argument(metavar="DATA", help="A file, glob, directory or Hub id.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
PadFlag = Annotated[
    bool, typer.Option("--pad", help="Include n-grams that extend past the ends of a text, as clean does.")
]


class SourceTexts(NamedTuple):
    """One text for each input row."""

    column: "pa.ChunkedArray"
    part_offsets: "PartOffsets"

    def iter_locations(self, rows: Any) -> Iterator[dict[str, Any]]:
        """Yield `source` and `source_row` for each of `rows`, as in the output of `clean`."""
        sources, source_rows = self.part_offsets.locate_rows(rows)
        for source, source_row in zip(sources.to_pylist(), source_rows.tolist(), strict=True):
            yield {"source": source, "source_row": source_row}


def pop_reader_settings(options: dict[str, Any]) -> Settings:
    """Remove the reader options from `options`, and return them as `Settings`."""
    return Settings.from_options(**{name: options.pop(name) for name in ROW_OPTIONS if name in options})


def read_texts(source: str, reader_settings: Settings) -> SourceTexts:
    """Read `source`, and return each row as the text that `clean` would embed."""
    from hf_dedup.corpus import Corpus
    from hf_dedup.rows.sides import get_compared_text

    corpus = Corpus.from_data(source, reader_settings)
    return SourceTexts(get_compared_text(corpus.sides, reader_settings.on), corpus.part_offsets)


def print_json_lines(records: Iterable[dict[str, Any]]) -> None:
    for record in records:
        print(json.dumps(record))
