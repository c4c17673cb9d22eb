"""The release number. It is part of every cache key."""

__version__ = "0.3.0"
