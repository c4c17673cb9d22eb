"""The `hf-dedup group` command."""

from functools import partial
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import add_setting_flags
from hf_dedup.cli.texts import ROW_OPTIONS, SourceArgument, pop_reader_settings, print_json_lines, read_texts
from hf_dedup.settings import MODEL_OPTIONS, TEXT_OPTIONS
from hf_dedup.text.printable import make_excerpt


@partial(add_setting_flags, only=TEXT_OPTIONS + MODEL_OPTIONS + ROW_OPTIONS)
def group(
    data: SourceArgument,
    options: dict[str, Any],
    seeds: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Assign each row to the closest of these. Repeatable.")
    ] = None,
    measure: Annotated[str, typer.Option(help="embedding or jaccard.")] = "embedding",
    threshold: Annotated[
        float | None, typer.Option(help="A member's minimum similarity to its representative. Default: by the measure.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Groups to list.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print every row's group as JSON Lines.")] = False,
) -> None:
    """Cluster similar short texts, and list each group's size and representative."""
    import numpy as np

    from hf_dedup import similarity

    texts = read_texts(data, pop_reader_settings(options))
    grouping = similarity.group(texts.column, seeds, measure=measure, threshold=threshold, **options)
    groups, row_count = grouping.groups.to_pylist(), len(grouping.rows)
    if as_json:
        text_by_group = {entry["group"]: entry["text"] for entry in groups}
        members = zip(texts.iter_locations(np.arange(row_count)), grouping.rows.to_pylist(), strict=True)
        print_json_lines(
            location | member | {"representative": text_by_group.get(member["group"])} for location, member in members
        )
        return
    print(f"{'group':>6}{'size':>9}  representative")
    for entry in groups[:limit]:
        print(f"{entry['group']:>6}{entry['size']:>9,}  {make_excerpt(entry['text'])}")
    print(f"{row_count - grouping.rows['group'].null_count:,} of {row_count:,} rows are in {len(groups):,} groups")
