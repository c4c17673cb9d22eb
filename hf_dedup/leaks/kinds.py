"""Classify leaks for the `leak_kind` column."""

from collections.abc import Mapping

import pyarrow as pa

KIND_FEATURES = "phrases", "lost_numbers", "translated"
MIN_COPIED_SHARE = 0.7  # of an item's trigrams; a lower share is a rewording


def classify_leak(features: Mapping[str, float]) -> str:
    """Return the `leak_kind` of a hit with these `features`.

    >>> classify_leak({"phrases": 1.0, "verbatim": 0.6, "lost_numbers": 0.7})
    'renumbered'
    """
    if "structure" in features:
        return "solution"
    if features.get("translated"):
        return "translated"
    if features.get("phrases", 0) < MIN_COPIED_SHARE:
        return "reworded"
    return "renumbered" if features.get("lost_numbers") else "verbatim"


def infer_leak_kinds(leaks: pa.Table) -> pa.Array:
    """Return the `leak_kind` column for a `leaks` table that was stored without one.

    Hits in evaluation splits have no `evidence`, so their n-gram similarity decides.
    """
    hits = zip(leaks["evidence"].to_pylist(), leaks["ngram_similarity"].to_pylist(), strict=True)
    kinds = [classify_leak(dict(evidence or {"phrases": similarity or 0})) for evidence, similarity in hits]
    return pa.array(kinds, pa.string())
