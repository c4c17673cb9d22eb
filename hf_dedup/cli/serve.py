"""Define the command `hf-dedup serve`."""

from contextlib import suppress
from typing import Annotated, Any

import typer

from hf_dedup.cli.options import AgainstOption, add_setting_flags, parse_sources
from hf_dedup.runtime.progress import print_notice
from hf_dedup.web import require_server_extra


def _define_limit(description: str) -> Any:
    return typer.Option(min=1, metavar="N", help=f"The maximum number of {description}. /status shows the limits.")


@add_setting_flags
def serve(
    options: dict[str, Any],
    against: AgainstOption = None,
    host: Annotated[str, typer.Option(help="Any other address allows network access, without a login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 picks a free port.")] = 8000,
    max_body_bytes: Annotated[int | None, _define_limit("bytes in a request")] = None,
    max_text_characters: Annotated[int | None, _define_limit("characters in one text")] = None,
    max_rows: Annotated[int | None, _define_limit("rows in one check")] = None,
) -> None:
    """Serve an HTTP API that compares two texts and checks rows against references."""
    require_server_extra()
    from hf_dedup.web import local
    from hf_dedup.web.api import api_app
    from hf_dedup.web.limits import Limits

    overrides = {"body_bytes": max_body_bytes, "text_characters": max_text_characters, "rows": max_rows}
    limits = Limits(**{name: value for name, value in overrides.items() if value})
    local_only = host.lower() in ("127.0.0.1", "localhost", "::1")
    app = api_app(parse_sources(against), limits=limits, local_only=local_only, **options)
    if not local_only:
        print_notice(
            f"anyone who can reach {host or 'this computer'} can use this server: it has no login and no encryption"
        )
    with suppress(KeyboardInterrupt):
        local.run_server(app, host, port, lambda url: print(f"Serving {url}docs; Ctrl+C stops.", flush=True))
