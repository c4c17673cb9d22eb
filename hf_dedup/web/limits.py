"""Enforce the API's request limits. A request over a limit is refused before any work is done on it."""

from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


@dataclass(frozen=True)
class Limits:
    """The maximum size of a request, and the maximum number of concurrent requests."""

    body_bytes: int = 2 << 20
    text_characters: int = 100_000  # in any one string
    nesting: int = 32  # levels of lists and objects, including the body itself
    rows: int = 256  # in one POST /check
    requests: int = 64  # running or waiting


class RequestError(Exception):
    """A refused request, with the response to send."""

    def __init__(self, status: int, detail: str) -> None:
        self.response = JSONResponse({"detail": detail}, status, {"Retry-After": "1"} if status == 503 else None)


class LimitsMiddleware:
    """Middleware that reads and checks each POST body itself, because a chunked body has no Content-Length."""

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self.app, self.limits = app, limits
        self.active_requests = 0  # needs no lock, as only the event loop changes it

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        try:
            body = await self._read_body(Request(scope, receive))
            if self.active_requests >= self.limits.requests:
                raise RequestError(503, f"the server is at its limit of {self.limits.requests} requests; try again")
            self._check_json(body)
        except ClientDisconnect:
            return None
        except RequestError as error:
            return await error.response(scope, receive, send)
        buffered_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_buffered() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        self.active_requests += 1
        try:
            return await self.app(scope, receive_buffered, send)
        finally:
            self.active_requests -= 1

    async def _read_body(self, request: Request) -> bytes:
        max_bytes, body = self.limits.body_bytes, bytearray()
        size_error = RequestError(413, f"the body is over the limit of {max_bytes:,} bytes; send fewer rows at once")
        if int(request.headers.get("content-length", 0)) > max_bytes:
            raise size_error
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise size_error
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise RequestError(415, "send JSON, with the header Content-Type: application/json")
        return bytes(body)

    def _check_json(self, body: bytes) -> None:
        """Raise `RequestError` if `body` is invalid JSON, is nested too deeply, or has a string that is too long."""
        max_depth, max_length = self.limits.nesting, self.limits.text_characters
        depth_error = RequestError(413, f"the body is nested deeper than the limit of {max_depth} levels")
        try:
            values: list[Any] = [msgspec.json.decode(body)]
        except RecursionError:
            raise depth_error from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise RequestError(400, f"the body is not valid UTF-8 JSON: {error}") from None
        for _ in range(max_depth + 1):  # one level of nesting per iteration
            length = max((len(value) for value in values if isinstance(value, str)), default=0)
            if length > max_length:
                raise RequestError(413, f"a text has {length:,} characters, and the limit is {max_length:,}; split it")
            containers = [value for value in values if isinstance(value, list | dict)]
            if not containers:
                return
            values = [
                child
                for container in containers
                for child in ([*container, *container.values()] if isinstance(container, dict) else container)
            ]
        raise depth_error
