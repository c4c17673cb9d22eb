"""The exception for invalid input or options."""


class DedupError(ValueError):
    """The input or an option is invalid. The message names the cause, its location and the remedy."""
