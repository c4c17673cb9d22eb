"""The `hf-dedup search` command."""

from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import add_setting_flags
from hf_dedup.cli.texts import (
    ROW_OPTIONS,
    JsonFlag,
    PadFlag,
    SourceArgument,
    pop_reader_settings,
    print_json_lines,
    read_texts,
)
from hf_dedup.errors import DedupError
from hf_dedup.settings import TEXT_OPTIONS
from hf_dedup.text.printable import escape_control_characters, make_excerpt


@partial(add_setting_flags, only=TEXT_OPTIONS + ROW_OPTIONS)
def search(
    data: SourceArgument,
    options: dict[str, Any],
    query: Annotated[list[str] | None, typer.Argument(help="SourceTexts to search for.")] = None,
    queries: Annotated[str | None, typer.Option(metavar="DATA", help="Search for each of these rows instead.")] = None,
    k: Annotated[int, typer.Option("-k", help="Rows for each query.")] = 5,
    measure: Annotated[str, typer.Option(help="cosine, jaccard, dice, or containment of the query.")] = "cosine",
    idf: Annotated[bool, typer.Option(help="Weight n-grams by their IDF in DATA.")] = True,
    pad: PadFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Find the rows that share the most n-grams with each query."""
    if bool(query) == bool(queries):
        raise DedupError("pass either QUERY arguments or --queries, and not both")
    from hf_dedup import similarity

    reader_settings = pop_reader_settings(options)
    texts, query_texts = (
        read_texts(data, reader_settings),
        query or read_texts(str(queries), reader_settings).column.to_pylist(),
    )
    results = similarity.search(texts.column, query_texts, k, measure=measure, idf=idf, pad=pad, **options)
    locations = texts.iter_locations(results["row"].to_numpy())
    hits = [hit | location for hit, location in zip(results.drop_columns("row").to_pylist(), locations, strict=True)]
    if as_json:
        print_json_lines(hits)
        return
    by_query = {query_index: list(query_hits) for query_index, query_hits in groupby(hits, itemgetter("query"))}
    for query_index, text in enumerate(query_texts):
        print(make_excerpt(text) + ("" if query_index in by_query else "\n  no row shares an n-gram with it"))
        for hit in by_query.get(query_index, ()):
            location = f"{escape_control_characters(hit['source'])}[{hit['source_row']}]"
            print(f"  {hit['score']:.3f}  {location}  {make_excerpt(hit['text'])}")
