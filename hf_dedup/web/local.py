"""Run a server, and restrict it to local programs and its own pages."""

import re
import socket
from collections.abc import Callable

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from hf_dedup.errors import DedupError

# Any port is accepted, because the port may be forwarded.
LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)


class LocalOnly:
    """Middleware that refuses other web sites, which can reach loopback but cannot send our Host and Origin."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = scope["type"] == "http" and _find_origin_error(Headers(scope=scope))
        await (JSONResponse({"detail": error}, 403) if error else self.app)(scope, receive, send)


def run_server(app: ASGIApp, host: str, port: int, on_listening: Callable[[str], None]) -> None:
    """Serve `app` until interrupted. Port 0 picks a free port, and `on_listening` receives the server's URL."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise DedupError(f"cannot listen on port {port} of {host} ({error}); choose another with --port") from None
    with listener:
        # Connections inherit this option. Without it, each body waits 40 ms for the ACK of its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        on_listening(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
        uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none")).run([listener])


def _find_origin_error(headers: Headers) -> str | None:
    """Return why a request with these headers is refused, or None if it is accepted."""
    host = headers.get("host", "")
    if not LOOPBACK_HOST.fullmatch(host):
        return "the Host header must be localhost, 127.0.0.1 or [::1]"
    is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    is_navigation = headers.get("sec-fetch-dest") == "document"
    if headers.get("origin", f"http://{host}") != f"http://{host}" or (is_cross_site and not is_navigation):
        return "cross-origin requests are not allowed"
    return None
