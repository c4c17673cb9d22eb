"""Serve the review page and the HTTP API. Both need the extra `server`."""

from importlib.util import find_spec

from hf_dedup.errors import DedupError


def require_server_extra() -> None:
    """Raise `DedupError` with the install command if a package of the extra `server` is missing."""
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "uvicorn"))):
        raise DedupError('this command needs the server extra; in a clone of hf-dedup, run: pip install -e ".[server]"')
