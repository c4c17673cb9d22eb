"""Enforce limits on leaks, filtered rows, duplicates and template rows, in CI and in tests."""

from typing import Any

from hf_dedup.errors import DedupError
from hf_dedup.gate.limits import Check, check
from hf_dedup.gate.reports import format_text

__all__ = ["Check", "assert_clean", "check"]


def assert_clean(data: Any, **options: Any) -> Check:
    """Run `check`, and raise `AssertionError` with the worst findings if a limit is exceeded.

    Args:
        data: The data to check, in any form that `clean` accepts.
        **options: The keyword arguments of `check`.

    Returns:
        The result of the check, which passed.

    Raises:
        DedupError: The check cannot run, or no limit applies.

    Example:
        `assert_clean("train.jsonl", against="gsm8k")`
    """
    __tracebackhide__ = True  # makes pytest show the caller's line
    result = check(data, **options)
    if not result.limits:
        raise DedupError("nothing to assert: give `against`, an evaluation split, a filter, or a limit on a share")
    if not result.passed:
        raise AssertionError(f"the data exceeds a limit\n{format_text(result)}")
    return result
