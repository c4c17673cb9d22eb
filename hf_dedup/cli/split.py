"""The `hf-dedup split` command."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from hf_dedup.cli.explain import OutputDirectoryArgument
from hf_dedup.cli.export import ExportLayout, Objective


def split_command(
    directory: OutputDirectoryArgument,
    out: Annotated[Path, typer.Option("--out", "-o", help="The directory for the files train and test.")],
    test_size: Annotated[float, typer.Option(help="A fraction of the kept rows, or a row count.")] = 0.1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same split.")] = 0,
    stratify: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep the shares of this column's values.")
    ] = None,
    check_leaks: Annotated[bool, typer.Option(help="Scan the training rows for test questions.")] = True,
    layout: Annotated[
        ExportLayout | None,
        typer.Option(help="Write JSON Lines for a trainer. Default: Parquet with the input's columns."),
    ] = None,
    objective: Annotated[Objective | None, typer.Option(help="With --layout, as for `export`.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the two files.")] = False,
) -> None:
    """Split the kept rows into train and test, with no group or template family on both sides."""
    import pyarrow.parquet as pq

    from hf_dedup.errors import DedupError
    from hf_dedup.publish.export import export_run
    from hf_dedup.result import Result
    from hf_dedup.runtime.files import check_output_file, replace_file
    from hf_dedup.splitting import assign_splits, split_run

    if out.resolve().is_relative_to(directory.resolve()):
        raise DedupError(f"--out {out} is inside the output directory {directory}; choose another directory")
    if objective and not layout:
        raise DedupError("--objective needs --layout")
    run = Result.load(directory).run
    paths = {name: out / f"{name}.{'jsonl' if layout else 'parquet'}" for name in ("train", "test")}
    for path in paths.values():
        check_output_file(path, inputs=[part.origin for part in run.parts if part.origin], overwrite=overwrite)
    size = int(test_size) if test_size > 1 and test_size.is_integer() else test_size
    if layout:
        masks = assign_splits(run, size, seed, stratify, check_leaks=check_leaks)
        for path, mask in zip(paths.values(), masks, strict=True):
            row_count = export_run(run, path, layout=layout, objective=objective, row_mask=mask, overwrite=overwrite)
            if path == paths["train"]:  # an earlier test file must not remain beside it if the next export fails
                paths["test"].unlink(missing_ok=True)
            print(f"{row_count:,} rows are in {path}")
        return
    splits = split_run(run, test_size=size, seed=seed, stratify=stratify, check_leaks=check_leaks)
    with ExitStack() as stack:  # neither file is replaced until both are written
        for name, path in paths.items():
            pq.write_table(splits[name].data.table, stack.enter_context(replace_file(path)))
    for name, path in paths.items():
        print(f"{len(splits[name]):,} rows are in {path}")
