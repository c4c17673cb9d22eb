"""The `hf-dedup` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import gc
import io
import os
import sys
import traceback
from typing import Annotated

import typer

from hf_dedup.cli.cache import cache
from hf_dedup.cli.calibrate import calibrate
from hf_dedup.cli.check import check
from hf_dedup.cli.clean import clean
from hf_dedup.cli.compare import compare
from hf_dedup.cli.explain import explain
from hf_dedup.cli.export import export
from hf_dedup.cli.group import group
from hf_dedup.cli.index import index
from hf_dedup.cli.options import DataCommand
from hf_dedup.cli.review import review
from hf_dedup.cli.search import search
from hf_dedup.cli.select import select_command
from hf_dedup.cli.serve import serve
from hf_dedup.cli.split import split_command
from hf_dedup.cli.sweep import sweep
from hf_dedup.errors import DedupError
from hf_dedup.text.printable import escape_control_characters
from hf_dedup.version import __version__

ERROR_EXIT_CODE = 2

app = typer.Typer(
    help="Find copies, template families and benchmark leaks in Chinese and English fine-tuning data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
COMMANDS = (
    clean, check, select_command, split_command, explain, review, export, calibrate, sweep, compare, search, group,
    serve, cache,
)  # fmt: skip
for command in COMMANDS:
    name = command.__name__.removesuffix("_command")
    app.command(name, cls=DataCommand, short_help=str(command.__doc__).partition("\n")[0])(command)
app.add_typer(index, name="index")


@app.callback(invoke_without_command=True)
def _print_version(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        print(f"hf-dedup {__version__}")
        raise typer.Exit


def main() -> None:
    """Run the command. Any failure exits with 2, because `check` uses 1 for data that exceeds a limit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # under cp1252 or an ASCII locale, Chinese would not be encodable
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Arrow's own allocator gives each new thread whole huge pages, which are slow to clear.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imported modules make up nearly all Python objects of a run, so collections find no garbage, also at exit.
    gc.set_threshold(1_000_000)
    try:
        app()
    except (DedupError, OSError) as error:
        print(f"hf-dedup: error: {escape_control_characters(str(error))}", file=sys.stderr)
        sys.exit(ERROR_EXIT_CODE)
    except Exception:
        traceback.print_exc()
        sys.exit(ERROR_EXIT_CODE)
    finally:
        gc.freeze()
