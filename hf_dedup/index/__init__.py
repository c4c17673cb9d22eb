"""The incremental index, and the cleaning of streams with it."""

from hf_dedup.index.index import Index
from hf_dedup.index.stream import Stream

__all__ = ["Index", "Stream"]
