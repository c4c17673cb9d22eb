"""The `hf-dedup compare` command."""

from functools import partial
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import add_setting_flags
from hf_dedup.cli.texts import FILE_OPTIONS, JsonFlag, PadFlag, pop_reader_settings, print_json_lines, read_texts
from hf_dedup.errors import DedupError
from hf_dedup.settings import MODEL_OPTIONS, TEXT_OPTIONS, Settings

TextArgument = Annotated[str, typer.Argument(help="A text; with --data, the name of a column.")]


@partial(add_setting_flags, only=[name for name in TEXT_OPTIONS + MODEL_OPTIONS + FILE_OPTIONS if name != "ngram"])
def compare(
    a: TextArgument,
    b: TextArgument,
    options: dict[str, Any],
    data: Annotated[str | None, typer.Option(help="Compare two columns of this file, directory or Hub id.")] = None,
    measures: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="Of jaccard, dice, containment, cosine, simhash, edit, edit_distance, skeleton and embedding. "
            "Default: all, but embedding only with --model.",
        ),
    ] = None,
    ngram: Annotated[str, typer.Option(help="One n; several, as 1,2; with weights, as 1=0.3,2=0.7; or auto.")] = "2",
    corpus: Annotated[str | None, typer.Option(help="Weight n-grams by their IDF in these rows.")] = None,
    pad: PadFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure the similarity of two texts, or of two columns row by row."""
    from hf_dedup import similarity

    reader_settings = pop_reader_settings(options)
    scores = similarity.compare(
        *((a, b) if data is None else _read_columns(data, (a, b), reader_settings)),
        measures=None if measures is None else [name.strip() for name in measures.split(",")],
        ngram=_parse_ngram_option(ngram),
        corpus=None if corpus is None else read_texts(corpus, reader_settings).column,
        pad=pad,
        **options,
    )
    if data is None and not as_json:
        print(*(f"{name:15}{value}" for name, value in scores.items()), sep="\n")
        return
    lines = [scores.values()] if data is None else zip(*(values.tolist() for values in scores.values()), strict=True)
    if as_json:
        print_json_lines(dict(zip(scores, line, strict=True)) for line in lines)
        return
    print(*scores, sep="\t")
    for line in lines:
        print(*line, sep="\t")


def _read_columns(source: str, names: tuple[str, str], reader_settings: Settings) -> list[Any]:
    import pyarrow as pa

    from hf_dedup.io import read_parts
    from hf_dedup.rows import cells

    tables = [part.table for part in read_parts(source, reader_settings)]
    if missing := [(name, table) for name in names for table in tables if name not in table.column_names]:
        name, table = missing[0]
        raise DedupError(f"{source} has no column {name!r}; its columns are {', '.join(table.column_names)}")
    return [
        pa.chunked_array(
            [cells.column_to_text(chunk) for table in tables for chunk in table[name].chunks], cells.TEXT_TYPE
        )
        for name in names
    ]


def _parse_ngram_option(value: str) -> Any:
    if value == "auto":
        return value
    try:
        return {int(n): float(weight or 1) for n, _, weight in (entry.partition("=") for entry in value.split(","))}
    except ValueError:
        raise DedupError(f"--ngram takes values such as 2 or 1,2 or 1=0.3,2=0.7 or auto, got {value!r}") from None
