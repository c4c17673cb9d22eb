"""Import, name and hash user-supplied objects, such as a model or a tokenizer."""

import pkgutil
import uuid
from typing import Any

from hf_dedup.errors import DedupError


def get_import_path(plugin: Any) -> str:
    """Return MODULE:NAME of a function, or of an object's class."""
    definition = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    return f"{definition.__module__}:{definition.__qualname__}"


def import_object(path: str, description: str, advice: str) -> Any:
    """Import the object at `path`, given as MODULE:NAME. `description` and `advice` go into the error message."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise DedupError(f"cannot import the {description} {path!r} ({error}); {advice}") from None


def hash_state(plugin: Any) -> str:
    """Hash the pickled state of `plugin`. Return a random value if it cannot be pickled, so that no cache matches."""
    from datasets.fingerprint import Hasher

    try:
        return str(Hasher.hash(plugin))
    except Exception:  # pickling runs the object's own code
        return uuid.uuid4().hex
