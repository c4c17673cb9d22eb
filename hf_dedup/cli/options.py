"""The arguments that commands share: data, references, and a flag for every setting."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from hf_dedup.errors import DedupError
from hf_dedup.recipes import list_shipped_recipes
from hf_dedup.settings import OPTIONS, Settings, is_list_option

DataArgument = Annotated[
    list[str],
    typer.Argument(metavar="[NAME=]DATA...", help="Files, globs, directories or Hub ids, in order of priority."),
]
AgainstOption = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]REF", help="A benchmark: a short name, file, directory, glob or Hub id. Repeatable."),
]
FILE_OPTIONS = ("--against", "--known-bad", "--dictionaries")


class DataCommand(TyperCommand):
    """A command that rejects `--against a b`, or an expanded `--against evals/*`, where b would become data."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        value_options = {name for param in self.params if not getattr(param, "is_flag", True) for name in param.opts}
        argument_count = sum(param.param_type_name == "argument" for param in self.params)
        parsed: list[tuple[str, str]] = []  # each option with its value, and each argument with no option
        words = iter(args)
        for word in words:
            option, equals, value = word.partition("=") if word.startswith("-") else ("", "=", word)
            parsed.append((option, next(words, "") if option in value_options and not equals else value))
        argument_indices = [index for index, (option, _) in enumerate(parsed) if not option]
        for preceding_count, index in enumerate(argument_indices):
            option, value = parsed[index - 1] if index else ("", "")
            directories = [
                os.path.dirname(path)
                for path in get_source_paths([value, parsed[index][1], parsed[argument_indices[-1]][1]])
            ]
            # Before any data argument, an expanded glob shows only as a second file in the reference's directory.
            if option in FILE_OPTIONS and (
                preceding_count >= argument_count or "" != directories[0] == directories[1] != directories[2]
            ):
                raise DedupError(
                    f"{option} takes one value, so {parsed[index][1]} would be read as data. Repeat {option} for "
                    "each, or quote a glob; if it is data, name it before the options, or put -- before it"
                )
        return super().parse_args(ctx, args)


def add_setting_flags(command: Callable[..., None], only: Sequence[str] = ("recipe", *OPTIONS)) -> Callable[..., None]:
    """Add a flag for each option in `only` to `command`, which receives their values as `options`."""

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in only}
        command(
            **arguments,
            options={name: _parse_flag_value(name, value) for name, value in values.items() if value is not None},
        )

    parameters = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "options"]
    recipe = typer.Option(metavar="NAME|FILE", help=f"A TOML file, or one of {', '.join(list_shipped_recipes())}.")
    defaults = Settings().as_dict()
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in (
            ("recipe", Annotated[str | None, recipe]),
            *((name, _build_flag(name, defaults[name])) for name in OPTIONS),
        )
        if name in only
    ]
    run_command.__signature__ = inspect.Signature([*parameters, *flags])  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*parameters, *flags)}
    return run_command


def parse_sources(arguments: list[str] | None) -> Any:
    """Convert `[NAME=]SOURCE` arguments to the `data` or `against` argument of `clean`."""
    if not arguments:
        return None
    named = [_split_name(argument) for argument in arguments]
    if not any(name for name, _ in named):
        return arguments[0] if len(arguments) == 1 else arguments
    by_name = {name or os.path.basename(source.rstrip("/")).partition(".")[0]: source for name, source in named}
    if len(by_name) < len(named):
        raise DedupError(f"two of {', '.join(arguments)} have the same name; give each its own as NAME=PATH")
    return by_name


def get_source_paths(*argument_lists: list[str] | None) -> list[str]:
    """Return the SOURCE of each `[NAME=]SOURCE` argument."""
    return [_split_name(argument)[1] for arguments in argument_lists for argument in arguments or ()]


def _split_name(argument: str) -> tuple[str, str]:
    name, _, source = argument.partition("=")
    is_path = not source or os.path.exists(argument) or "/" in name  # a directory such as data/lang=zh
    return ("", argument) if is_path else (name, source)


def _build_flag(name: str, default: Any) -> Any:
    setting = OPTIONS[name]
    default_text = ",".join(default) if isinstance(default, list | tuple) else default
    help_text = setting.metadata["help"] + (f" Default: {default_text}." if default_text else "")
    if isinstance(default, bool):
        return Annotated[bool | None, typer.Option(help=help_text, show_default=False)]
    choices = "|".join(get_args(setting.type)) if get_origin(setting.type) is Literal else "VALUE"
    metavar = "NAME=VALUE" if isinstance(default, dict) else choices
    if isinstance(default, dict) or is_list_option(name):
        return Annotated[list[str] | None, typer.Option(help=f"{help_text} Repeatable.", metavar=metavar)]
    return Annotated[str | None, typer.Option(help=help_text, metavar=metavar)]


def _parse_flag_value(name: str, value: Any) -> Any:
    if not isinstance(value, list):
        return value
    if is_list_option(name):
        words = [word for entry in value for word in entry.split(",")] if name in ("columns", "eval_splits") else value
        return [word for word in words if word]
    if malformed := [entry for entry in value if "=" not in entry]:
        raise DedupError(f"--{name} takes NAME=VALUE, not {malformed[0]!r}")
    return dict(entry.split("=", 1) for entry in value)
