"""`hf-dedup explain`."""

from pathlib import Path
from typing import Annotated

import typer

OutputDirectoryArgument = Annotated[
    Path, typer.Argument(metavar="OUT", help="A directory that `hf-dedup clean -o` wrote.")
]


def explain(
    out: OutputDirectoryArgument,
    row: Annotated[
        str, typer.Argument(metavar="ROW", help="A row name as printed, such as 'train[72]', or its `source_row`.")
    ],
    part: Annotated[str | None, typer.Option(metavar="NAME", help="The part of a bare index. Default: train.")] = None,
) -> None:
    """Show why a row got its verdict: the texts, the evidence, the rule and the nearest rows."""
    from rich.console import Console

    from hf_dedup.explain import explain_row
    from hf_dedup.publish.output_directory import load_run

    explanation, console = explain_row(load_run(out), row, part), Console()
    if console.color_system and not console.no_color:
        console.print(explanation)
    else:
        print(explanation)
