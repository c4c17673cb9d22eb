"""Define the command `hf-dedup calibrate`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import add_setting_flags
from hf_dedup.errors import DedupError
from hf_dedup.text.printable import escape_control_characters

SAMPLE_FILE, RECIPE_FILE = "sample.jsonl", "calibration.toml"


@add_setting_flags
def calibrate(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="[OUT] [LABELS]...",
            help="An output directory, and label files or labelled pair sets. Default labels: OUT/labels.jsonl.",
        ),
    ],
    options: dict[str, Any],
    draw: Annotated[
        int | None, typer.Option(metavar="N", help=f"Only draw N pairs to label, into OUT/{SAMPLE_FILE}.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The random seed of --draw.")] = 0,
    min_recall: Annotated[float | None, typer.Option(help="A minimum recall, such as 0.95. Default: best F1.")] = None,
    min_precision: Annotated[float | None, typer.Option(help="A minimum precision.")] = None,
    verdict: Annotated[str, typer.Option(metavar="drop|review", help="The threshold to choose.")] = "drop",
    fit_weights: Annotated[bool, typer.Option(help="Refit the score's weights as well.")] = True,
    fields: Annotated[str, typer.Option(help="The columns of a pair set: two texts and the label.")] = "a,b,same",
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help=f"The recipe to write. Default: [OUT/]{RECIPE_FILE}.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that calibrate did not write.")] = False,
) -> None:
    """Choose weights and thresholds from labelled pairs, and write them as a recipe."""
    from hf_dedup import calibration
    from hf_dedup.calibration.outcome import check_recipe_path
    from hf_dedup.publish.output_directory import list_input_paths
    from hf_dedup.publish.state import read_manifest
    from hf_dedup.result import Result
    from hf_dedup.review.answers import LABELS_FILE

    directory = Path(inputs[0])
    result = Result.load(directory) if read_manifest(directory) else None
    if draw is not None:
        if result is None or len(inputs) > 1 or out:
            raise DedupError("--draw takes one directory that `hf-dedup clean -o` wrote, and no labels or --out")
        sample_path = directory / SAMPLE_FILE
        sample = calibration.draw_sample(result, draw, seed=seed, to=sample_path, overwrite=overwrite)
        print(f"Drew {len(sample):,} pairs, which represent {sample['weight'].to_numpy().sum():,.0f} rows. Next:")
        print(_format_command("review", directory, "--sample", sample_path))
        print(_format_command("calibrate", directory))
        return

    sources = (inputs[1:] if result else inputs) + ([options.pop("labels")] if "labels" in options else [])
    if not sources and not (directory / LABELS_FILE).is_file():
        draw_command = _format_command("calibrate", directory, "--draw", 100)
        raise DedupError(f"{directory} has no labels yet; start with\n{draw_command}")
    recipe_path = out or (directory if result else Path()) / RECIPE_FILE
    input_paths = [*sources, options.get("recipe", ""), *(list_input_paths(result.run) if result else ())]
    check_recipe_path(recipe_path, inputs=input_paths, overwrite=overwrite)
    calibrated = calibration.calibrate(
        sources or directory / LABELS_FILE,
        result=result,
        min_recall=min_recall,
        min_precision=min_precision,
        verdict=verdict,  # type: ignore[arg-type]
        fit_weights=fit_weights,
        fields=fields.split(","),
        **options,
    )
    calibrated.save(recipe_path, overwrite=overwrite)
    page_path, quoted_path = recipe_path.with_suffix(".html"), shlex.quote(str(recipe_path))
    print(escape_control_characters(f"{calibrated}\n\nWrote {recipe_path}; its curves are in {page_path}"))
    print(escape_control_characters(f"To use it, add to `hf-dedup clean`: --recipe {quoted_path}"))


def _format_command(*arguments: object) -> str:
    return escape_control_characters(f"  hf-dedup {shlex.join(map(str, arguments))}")
