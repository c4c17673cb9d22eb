"""`hf-dedup index`: add batches to an incremental index, check rows against it, list it and remove rows from it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import (
    AgainstOption,
    DataArgument,
    DataCommand,
    add_setting_flags,
    get_source_paths,
    parse_sources,
)
from hf_dedup.errors import DedupError
from hf_dedup.text.printable import escape_control_characters

index = typer.Typer(help="Store a growing corpus, and clean new batches against it.", no_args_is_help=True)

IndexArgument = Annotated[Path, typer.Argument(metavar="INDEX", help="The index directory.")]
BatchOption = Annotated[str | None, typer.Option(metavar="NAME", help="The batch name.")]


@index.command("add", cls=DataCommand)
@add_setting_flags
def add_batch(
    directory: IndexArgument,
    data: DataArgument,
    options: dict[str, Any],
    batch: BatchOption = None,
    against: AgainstOption = None,
) -> None:
    """Clean a batch against the index, and store its kept rows. `clean --index` also writes an output directory."""
    from hf_dedup.cli.run_summary import format_run_summary
    from hf_dedup.index import Index

    result = Index(directory).add(parse_sources(data), batch=batch, against=parse_sources(against), **options)
    print(*format_run_summary(result), sep="\n")


@index.command("check", cls=DataCommand)
@add_setting_flags
def check_batch(
    directory: IndexArgument,
    data: DataArgument,
    options: dict[str, Any],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A new output directory.")] = None,
    against: AgainstOption = None,
) -> None:
    """Clean a batch against the index without storing it."""
    from hf_dedup.cli.run_summary import format_run_summary
    from hf_dedup.index import Index
    from hf_dedup.publish.destination import check_destination

    if out:
        check_destination(out, [directory, *get_source_paths(data, against)], overwrite=False)
    result = Index(directory).check(parse_sources(data), against=parse_sources(against), **options)
    if out:
        result.save(out)
    print(*format_run_summary(result), sep="\n")


@index.command("list")
def list_contents(
    directory: IndexArgument,
    rows: Annotated[bool, typer.Option("--rows", help="Print the stored rows as JSON Lines.")] = False,
    batch: BatchOption = None,
) -> None:
    """List the batches, or the stored rows."""
    from hf_dedup.index import Index

    if rows or batch:
        for row in Index(directory).rows(batch):
            line = json.dumps(row, ensure_ascii=False)
            print(line if escape_control_characters(line) == line else json.dumps(row))
        return
    batches = Index(directory).batches()
    print(f"{'added (UTC)':21}{'rows in':>12}{'stored':>12}  batch")
    for record in batches:
        print(escape_control_characters("{added:21}{rows_in:>12,}{rows_stored:>12,}  {name}".format_map(record)))


@index.command("remove")
def remove_rows(
    directory: IndexArgument,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="A value of the input's id column, or SOURCE:ROW. Repeatable.")
    ] = None,
    batch: BatchOption = None,
) -> None:
    """Delete rows by --id, or a whole --batch. With both, delete only those ids within that batch."""
    from hf_dedup.index import Index

    if not ids and batch is None:
        raise DedupError("pass --id ID, --batch NAME, or both")
    row_count = Index(directory).remove(ids=ids or None, batch=batch)
    if ids and not row_count:
        scope = "" if batch is None else f" of the batch {batch!r}"
        raise DedupError(
            f"no stored row{scope} has the id {', '.join(map(repr, ids))}; "
            f"`hf-dedup index list {directory} --rows` prints the ids"
        )
    print(f"Removed {row_count:,} rows")
