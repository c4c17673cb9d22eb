"""Candidate pairs of a row and a question, as named arrays of equal length."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.typing import BoolArray, IntArray


class Pairs(dict[str, NDArray[Any]]):
    """Columns by name: `row`, `question`, the token range `start` to `end`, and any measured features.

    Measured pairs also have the row's byte range `start_byte` to `end_byte`, and scored ones their `log_odds`.
    """

    @property
    def size(self) -> int:
        return len(self["row"])

    def take_pairs(self, selection: NDArray[Any]) -> "Pairs":
        """Return the pairs that a mask or an index array selects."""
        return Pairs({name: values[selection] for name, values in self.items()})

    def rank_pairs(self, values: NDArray[Any], *groups: NDArray[Any]) -> IntArray:
        """Rank pairs from 0 by descending `values`, within each row and `groups`. The earlier question wins a tie."""
        keys = np.stack([*groups, self["row"]])
        order = np.lexsort((self["question"], -values, *keys))
        starts_group = np.ones(len(order), bool)
        starts_group[1:] = np.diff(keys[:, order]).any(axis=0)
        positions, ranks = np.arange(len(order)), np.empty(len(order), np.int64)
        ranks[order] = positions - np.maximum.accumulate(positions * starts_group)
        return ranks

    def find_dominated(self, *groups: NDArray[Any]) -> BoolArray:
        """Mark the pairs whose bytes mostly belong to a pair with higher `log_odds` in the same row and `groups`."""
        order = np.lexsort((self["question"], -self["log_odds"], *groups, self["row"]))
        spans = np.column_stack([order, self["start_byte"][order], self["end_byte"][order]]).tolist()
        keys = np.column_stack([self["row"], *groups])[order].tolist()
        is_dominated = np.zeros(len(order), bool)
        for _, group in groupby(zip(keys, spans, strict=True), key=itemgetter(0)):
            better_spans: list[tuple[int, int]] = []
            for _, (pair, start, end) in group:
                overlaps = (min(end, other_end) - max(start, other_start) for other_start, other_end in better_spans)
                is_dominated[pair] = any(2 * overlap > end - start for overlap in overlaps)
                if not is_dominated[pair]:
                    better_spans.append((start, end))
        return is_dominated


def concatenate_pairs(parts: Sequence[Pairs]) -> Pairs:
    """Concatenate `parts`. A column that a part lacks is NaN for its pairs."""
    names = dict.fromkeys(name for part in parts for name in part)
    return Pairs(
        {
            name: np.concatenate([part[name] if name in part else np.full(part.size, np.nan) for part in parts])
            for name in names
        }
    )
