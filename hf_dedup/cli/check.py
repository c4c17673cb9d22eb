"""`hf-dedup check`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import AgainstOption, DataArgument, add_setting_flags, get_source_paths, parse_sources
from hf_dedup.errors import DedupError
from hf_dedup.recipes import read_recipe_arguments
from hf_dedup.runtime.files import append_to_file, check_output_file, write_file
from hf_dedup.settings import Settings

EXIT_LIMIT_EXCEEDED = 1


@add_setting_flags
def check(
    data: DataArgument,
    options: dict[str, Any],
    against: AgainstOption = None,
    max_leaks: Annotated[int | None, typer.Option(help="Maximum number of rows that leak. Default: 0.")] = None,
    max_filtered_rows: Annotated[
        int | None, typer.Option(help="Maximum number of rows that a rule or another filter drops. Default: 0.")
    ] = None,
    max_duplicate_share: Annotated[float | None, typer.Option(help="Maximum share of duplicates, 0 to 1.")] = None,
    max_template_share: Annotated[float | None, typer.Option(help="Maximum share of template rows, 0 to 1.")] = None,
    strict: Annotated[bool | None, typer.Option(help="Also count leaks and filtered rows at review level.")] = None,
    baseline: Annotated[Path | None, typer.Option(help="A file of accepted findings.")] = None,
    write_baseline: Annotated[Path | None, typer.Option(help="Accept all current findings, in this file.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write every finding to this file; - is standard output.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    summary: Annotated[Path | None, typer.Option(envvar="GITHUB_STEP_SUMMARY", help="Append Markdown here.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let a report or baseline replace a file that hf-dedup did not write.")
    ] = False,
) -> None:
    """Write no data, and exit with 0 within the limits, 1 over a limit, or 2 if the check could not run."""
    from hf_dedup import gate
    from hf_dedup.gate import reports

    json_to_stdout = json == Path("-")
    json_path = None if json_to_stdout else json
    baseline = baseline or read_recipe_arguments(options.get("recipe")).get("baseline")
    inputs = _list_inputs(data, against, options)
    _check_output_files(json_path, junit, summary, write_baseline, inputs, baseline, overwrite)
    try:
        result = gate.check(
            parse_sources(data),
            against=parse_sources(against),
            max_leaks=max_leaks,
            max_filtered_rows=max_filtered_rows,
            max_duplicate_share=max_duplicate_share,
            max_template_share=max_template_share,
            strict=strict,
            # A baseline that is about to be rewritten is not read, and need not exist yet.
            baseline="" if baseline and write_baseline and _is_same_path(baseline, write_baseline) else baseline,
            **options,
        )
    except (EOFError, BrokenPipeError) as error:  # Typer would convert these to exit status 1
        raise DedupError(f"an input is truncated: {error}") from None

    if json_path:
        write_file(json_path, reports.format_json(result))
    if junit:
        write_file(junit, reports.format_junit(result))
    if summary:
        append_to_file(summary, reports.format_markdown(result))
    if json_to_stdout:
        typer.echo(reports.format_json(result), nl=False)
    typer.echo(reports.format_text(result), err=json_to_stdout)
    if write_baseline:
        result.baseline.write_file(write_baseline)
        typer.echo(
            f"These findings are now accepted, so the exit status is 0; check with --baseline {write_baseline}",
            err=json_to_stdout,
        )
    elif not result.passed:
        raise typer.Exit(EXIT_LIMIT_EXCEEDED)


def _list_inputs(data: list[str], against: list[str] | None, options: dict[str, Any]) -> list[str]:
    """Return every source and option file that the check reads, except the baseline."""
    from hf_dedup.io.directories import split_config_suffix

    settings, recipe = Settings.from_options(**options), options.get("recipe")
    references = read_recipe_arguments(recipe).get("against", [])
    if not isinstance(references, list):
        references = list(references.values()) if isinstance(references, Mapping) else [references]
    sources = [*get_source_paths(data, against), *references, *settings.known_bad]
    option_files = [recipe, settings.labels, *settings.dictionaries]
    return [*(split_config_suffix(source)[0] for source in sources), *filter(None, option_files)]


def _check_output_files(
    json_path: Path | None,
    junit_path: Path | None,
    summary_path: Path | None,
    new_baseline_path: Path | None,
    inputs: list[str],
    baseline_path: Path | None,
    overwrite: bool,
) -> None:
    """Raise `DedupError` if writing any of the four files would destroy an input or an unrelated file."""
    from hf_dedup.gate import reports
    from hf_dedup.gate.baseline import is_baseline_file

    paths = [path for path in (json_path, junit_path, summary_path, new_baseline_path) if path]
    for index, path in enumerate(paths):
        if not path.is_char_device() and any(_is_same_path(path, other) for other in paths[:index]):
            raise DedupError(f"{path} is given for two outputs; choose a different path for each")
    if new_baseline_path:
        check_output_file(new_baseline_path, inputs=inputs, overwrite=overwrite, is_own_file=is_baseline_file)
    report_inputs = [*inputs, baseline_path or ""]
    for report_path, is_own_file in ((json_path, reports.is_json_report), (junit_path, reports.is_junit_report)):
        if report_path:
            check_output_file(report_path, inputs=report_inputs, overwrite=overwrite, is_own_file=is_own_file)
    if summary_path:
        # Other CI steps write to the same file, which GitHub names without a suffix. Any other file may be data.
        check_output_file(
            summary_path,
            inputs=report_inputs,
            overwrite=overwrite,
            is_own_file=lambda path: path.suffix.lower() in ("", ".md") or reports.is_markdown_report(path),
        )


def _is_same_path(first: Path, second: Path) -> bool:
    return Path(first).resolve() == Path(second).resolve()
