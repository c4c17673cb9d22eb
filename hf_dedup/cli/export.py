"""The `hf-dedup export` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hf_dedup.cli.explain import OutputDirectoryArgument
from hf_dedup.errors import DedupError

ExportLayout = Literal["messages", "preference", "kto", "sharegpt", "openai"]
Objective = Literal["sft", "dpo", "kto"]
ReasoningFormat = Literal["tags", "reasoning_content", "thinking", "omit"]


def export(
    out: OutputDirectoryArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A .jsonl or .parquet file outside that directory.")],
    layout: Annotated[
        ExportLayout, typer.Option(help="messages, preference and kto for TRL; sharegpt for LLaMA-Factory.")
    ] = "messages",
    objective: Annotated[
        Objective | None, typer.Option(help="For the layouts messages, sharegpt and openai. Default: sft.")
    ] = None,
    reasoning: Annotated[
        ReasoningFormat, typer.Option(help="Write reasoning in <think> tags, under a message key, or not at all.")
    ] = "tags",
    keep_source: Annotated[bool, typer.Option("--keep-source", help="Add each row's source and source_row.")] = False,
    part: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Default: all but evaluation splits. Repeatable.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write the kept rows of all parts as one training file in one layout."""
    from hf_dedup.result import Result

    if file.resolve().is_relative_to(out.resolve()):  # the next run would preserve it, with rows that the run drops
        raise DedupError(f"{file} is inside the output directory {out}; choose a path outside it")
    row_count = Result.load(out).export(
        file,
        layout=layout,
        objective=objective,
        reasoning=reasoning,
        keep_source=keep_source,
        parts=part or (),
        overwrite=overwrite,
    )
    print(f"{row_count:,} rows are in {file}")
