"""`hf-dedup sweep`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from hf_dedup.cli.explain import OutputDirectoryArgument

ValuesOption = Annotated[str | None, typer.Option(metavar="A,B,...", help="Values to try.")]


def sweep(
    out: OutputDirectoryArgument,
    drop_threshold: ValuesOption = None,
    review_threshold: ValuesOption = None,
    guards: ValuesOption = None,
    near_threshold: ValuesOption = None,
    semantic_threshold: ValuesOption = None,
    leak_threshold: ValuesOption = None,
    leak_review_threshold: ValuesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Count the rows that other thresholds would drop or send to review, from the stored scores.

    Every combination of the given values is tried. Without any, each setting is varied alone over its range.
    """
    values = {name: text.split(",") for name, text in locals().items() if isinstance(text, str)}
    from hf_dedup import calibration
    from hf_dedup.result import Result

    result = Result.load(out)
    points, row_count = calibration.sweep(result, **values), len(result.run.sides)
    if as_json:
        print(*(json.dumps(asdict(point)) for point in points), sep="\n")
        return
    names = [" ".join(f"{name}={value}" for name, value in point.changes.items()) for point in points]
    width = max(map(len, names))
    print(f"{'':{width}}{'dropped':>12}{'to review':>12}{'left':>12}")
    for name, point, previous in zip(names, points, [points[0], *points], strict=False):
        if point.changes.keys() != previous.changes.keys():
            print()
        note = "  this run" if point.current else "  estimate" if point.estimate else ""
        print(f"{name:{width}}{point.dropped:>12,}{point.review:>12,}{row_count - point.dropped:>12,}{note}")
