"""The `hf-dedup select` command."""

from pathlib import Path
from typing import Annotated

import typer

from hf_dedup.cli.explain import OutputDirectoryArgument


def select_command(
    directory: OutputDirectoryArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The output directory of the selection.")],
    size: Annotated[
        str | None, typer.Option(metavar="N", help="Keep the rows that cover most requests: a count or a fraction.")
    ] = None,
    max_per_group: Annotated[int | None, typer.Option(metavar="N", help="Keep this many rows of a group.")] = None,
    keep: Annotated[
        str | None,
        typer.Option(help="Prefer rows by first, longest, max:COLUMN or min:COLUMN. Default: as in the run."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
) -> None:
    """Select a diverse subset from an output directory, without encoding anything."""
    from hf_dedup.groups.selection import select_rows
    from hf_dedup.publish.destination import check_destination
    from hf_dedup.result import Result
    from hf_dedup.settings import Settings

    check_destination(out, [directory], overwrite)
    options = Settings.from_options(size=size, max_per_group=max_per_group)
    run = Result.load(directory).run
    result = Result(select_rows(run, size=options.size, max_per_group=options.max_per_group, keep=keep))
    result.save(out, overwrite=overwrite)
    dropped_count = result.report["verdicts"]["drop"]
    print(f"{len(run.sides) - dropped_count:,} of {len(run.sides):,} rows are kept in {out}")
