"""Define the command `hf-dedup review`."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hf_dedup.cli.explain import OutputDirectoryArgument
from hf_dedup.errors import DedupError
from hf_dedup.text.printable import escape_control_characters
from hf_dedup.web import require_server_extra

if TYPE_CHECKING:
    from hf_dedup.review.answers import Answers
    from hf_dedup.review.queue import Entry


def _define_file(help_text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar="FILE", help=help_text)


def review(
    out: OutputDirectoryArgument,
    labels: Annotated[Path | None, _define_file("The label file. Default: OUT/labels.jsonl.")] = None,
    dropped: Annotated[bool, typer.Option("--dropped", help="Review the drops instead, the weakest first.")] = False,
    reason: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this reason. Repeatable.")] = None,
    sample: Annotated[Path | None, _define_file("Label the pairs of `calibrate --draw` instead, blind.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N unanswered entries.")] = None,
    blind: Annotated[bool, typer.Option("--blind", help="Hide scores and verdicts, and shuffle.")] = False,
    export_path: Annotated[Path | None, _define_file("Write the queue to an .xlsx or .csv file.", "--export")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --export replace an existing file.")] = False,
    import_path: Annotated[Path | None, _define_file("Add the answers in an exported file.", "--import")] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Let a language model answer: a Hub id or a directory.")
    ] = None,
    judge_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send the rows to this OpenAI-compatible endpoint. Key: OPENAI_API_KEY."),
    ] = None,
    judge_concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Concurrent requests to the endpoint. Default: 8.")
    ] = None,
    judge_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The timeout of one request. Default: 120.")
    ] = None,
    port: Annotated[int, typer.Option(help="The page's port. Default: any free port.", show_default=False)] = 0,
) -> None:
    """Label the rows marked review on a local page, in a spreadsheet or with a language model.

    The labels override verdicts in the next run.
    """
    from hf_dedup.publish.output_directory import load_run
    from hf_dedup.review.answers import LABELS_FILE, Answers
    from hf_dedup.review.queue import shuffle_entries
    from hf_dedup.review.sheet import export_sheet, import_sheet

    modes = {"--export": export_path, "--import": import_path, "--judge": judge}
    selected_modes = [flag for flag, value in modes.items() if value is not None]
    if len(selected_modes) > 1:
        raise DedupError(f"{' and '.join(selected_modes)} are mutually exclusive")
    endpoint_options = {"url": judge_url, "concurrency": judge_concurrency, "timeout": judge_timeout}
    judge_options: dict[str, Any] = {name: value for name, value in endpoint_options.items() if value is not None}
    if judge_options and judge is None:
        raise DedupError(f"--judge-{next(iter(judge_options))} needs --judge MODEL")
    if overwrite and not export_path:
        raise DedupError("--overwrite needs --export FILE")
    if not selected_modes:
        require_server_extra()

    labels_path, reasons = labels or out / LABELS_FILE, [name for value in reason or () for name in value.split(",")]
    clean_flags = ["-o", str(out), "--overwrite", *(["--labels", str(labels)] if labels else [])]
    next_steps = f"To apply the labels, repeat your clean command with {shlex.join(clean_flags)}"
    if sample:
        next_steps += f"\nTo choose thresholds from them: hf-dedup calibrate {shlex.join(map(str, (out, labels_path)))}"
    if judge is not None:
        from hf_dedup.review.judge import judge_queue

        judge_options |= {"limit": limit, "dropped": dropped, "reasons": reasons, "sample": sample}
        summary = judge_queue(out, judge, labels=labels_path, **judge_options)
        print(escape_control_characters(f"{summary}\n{next_steps}" if summary.answers else str(summary)))
        return

    answers = Answers(load_run(out), labels_path)
    if import_path:
        answer_count = import_sheet(answers, import_path)
        print(escape_control_characters(f"Imported {answer_count:,} answers into {labels_path}\n{next_steps}"))
        return

    entries = answers.list_entries(dropped=dropped, reasons=reasons, sample=sample)
    if limit:
        entries = [entry for entry in entries if answers.get_answer(entry) is None][:limit]
    if blind and not sample:  # a sample is already in random order
        entries = shuffle_entries(entries)
    blind = blind or bool(sample)
    if not entries:
        hint = " --dropped lists the drops, and --reason template the template families."
        print("There is nothing to review." + ("" if dropped or reasons or sample else hint))
    elif export_path:
        inputs = [out / "kept", *([sample] if sample else [])]
        export_sheet(answers, entries, export_path, blind=blind, overwrite=overwrite, inputs=inputs)
        message = f"Wrote {len(entries):,} entries to {export_path}. Fill in the column `answer`, then --import it."
        print(escape_control_characters(message))
    else:
        _serve_page(answers, entries, blind=blind, port=port)
        print(escape_control_characters(f"\n{next_steps}"))


def _serve_page(answers: "Answers", entries: "list[Entry]", *, blind: bool, port: int) -> None:
    from hf_dedup.web.local import run_server
    from hf_dedup.web.review import create_review_app

    def print_url(url: str) -> None:
        print(f"Open {url} to label {len(entries):,} entries; Ctrl+C stops.", flush=True)

    with suppress(KeyboardInterrupt):
        run_server(create_review_app(answers, entries, blind=blind), "127.0.0.1", port, print_url)
