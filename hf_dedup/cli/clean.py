"""`hf-dedup clean`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hf_dedup.cli.export import ExportLayout
from hf_dedup.cli.options import AgainstOption, DataArgument, add_setting_flags, get_source_paths, parse_sources
from hf_dedup.errors import DedupError


@add_setting_flags
def clean(
    data: DataArgument,
    options: dict[str, Any],
    out: Annotated[
        str | None, typer.Option("--out", "-o", help="The output directory. Without it, only report.")
    ] = None,
    against: AgainstOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
    push: Annotated[str | None, typer.Option(metavar="REPO", help="Send the kept rows and card to the Hub.")] = None,
    public: Annotated[bool, typer.Option("--public", help="Make a new Hub repo public.")] = False,
    push_features: Annotated[bool, typer.Option("--push-features", help="Send skeletons and embeddings too.")] = False,
    push_overwrite: Annotated[
        bool, typer.Option("--push-overwrite", help="Replace data in the repo that hf-dedup did not write.")
    ] = False,
    push_layout: Annotated[
        ExportLayout | None, typer.Option(help="Also send all training rows as one split in this layout.")
    ] = None,
    index: Annotated[Path | None, typer.Option(help="An index to compare with, and to add the kept rows to.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="NAME", help="This batch's name in the index.")] = None,
    engine: Annotated[str, typer.Option(metavar="local|ray", help="The execution back end.")] = "local",
    address: Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: start a private one.")] = None,
) -> None:
    """Give every row a verdict, and write the kept rows, the removed ones, a card and a report."""
    from hf_dedup import cleaning
    from hf_dedup.cli.run_summary import format_output_paths, format_run_summary
    from hf_dedup.publish.destination import recover_destination
    from hf_dedup.publish.output_directory import check_destination
    from hf_dedup.review.answers import LABELS_FILE, describe_label_usage

    on_ray = engine == "ray"
    if batch and not index:
        raise DedupError("--batch names a batch of an index; add --index DIRECTORY")
    if address and not on_ray:
        raise DedupError("--address names a Ray cluster; add --engine ray")
    if push_layout and not push:
        raise DedupError("--push-layout requires a push; add --push REPO, or write a file with `hf-dedup export`")
    if out:
        recover_destination(out)
    if out and Path(out, LABELS_FILE).is_file():
        options.setdefault("labels", str(Path(out, LABELS_FILE)))
    if on_ray:  # its workers write the output
        options |= {"address": address, "out": out, "overwrite": overwrite}
    elif out:
        check_destination(out, [*get_source_paths(data, against), *([index] if index else [])], overwrite)
    if index:
        options |= {"index": index, "batch": batch}
    result = cleaning.clean(parse_sources(data), against=parse_sources(against), engine=engine, **options)  # type: ignore[arg-type]
    if out and not on_ray:
        result.save(out, overwrite=overwrite)
    print(*format_run_summary(result, examples=not on_ray), sep="\n")
    if result.run.settings.labels and not on_ray:
        print(f"\n{describe_label_usage(result.run)}")
    if out:
        print(*format_output_paths(out), sep="\n")
    elif not push:
        print("\nNothing was written; add -o DIRECTORY")
    if push:
        url = result.push_to_hub(
            push, private=not public, overwrite=push_overwrite, with_features=push_features, layout=push_layout
        )
        print(f"Pushed to {url}")
