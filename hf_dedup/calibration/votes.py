"""Read labelled pairs from label files and pair sets, and merge repeated labels by majority vote."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io import Part, read_part
from hf_dedup.io.values import to_table, to_values
from hf_dedup.rows.sides import SIDES_SCHEMA, detect_layout, to_sides
from hf_dedup.scoring.labels import compute_content_key, read_label_records
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES
from hf_dedup.typing import BoolArray, DoubleArray, PathLike

LABEL_LINE = re.compile(rb'(?=.*"a":\s*"[0-9a-f]{32}")(?=.*"label":)')
BOOLEAN_SPELLINGS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "same"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "different"), False),
}
MAX_WEIGHT = 1e12


class Vote(NamedTuple):
    """One source's label on one pair. `a` and `b` hold the `SIDES` of the two rows."""

    source: str
    a: tuple[str, ...]
    b: tuple[str, ...]
    same: bool
    weight: float | None  # the number of pairs that it represents; None for a label from the review queue
    is_model_labelled: bool = False


@dataclass(frozen=True)
class Agreement:
    """Statistics on the pairs that have more than one label."""

    pair_count: int
    observed: float  # the probability that two labels on one pair are equal
    kappa: float  # Fleiss's kappa: 0 is chance, and 1 is full agreement
    tie_count: int  # tied pairs are excluded from calibration
    with_majority: dict[str, float]  # by source

    def __str__(self) -> str:
        by_source = ", ".join(f"{name} {share:.0%}" for name, share in self.with_majority.items())
        return (
            f"{self.pair_count:,} pairs have several labels, which agree {self.observed:.0%} of the time (kappa "
            f"{self.kappa:.2f}); {self.tie_count:,} ties were excluded."
            + (f" Agreement with the majority: {by_source}." if by_source else "")
        )


@dataclass(frozen=True)
class LabelledPairs:
    """Distinct pairs with one label each."""

    sides: pa.Table  # the first row of every pair, then the second row of every pair
    same: BoolArray
    weights: DoubleArray
    is_model_labelled: BoolArray
    unsampled_count: int  # pairs from the review queue, in which borderline pairs are overrepresented
    agreement: Agreement | None


def normalise_sources(labels: Any) -> dict[str, Any]:
    """Convert one source, a list of files, or a mapping of sources to a mapping from names to sources."""
    if isinstance(labels, Mapping):
        return {str(name): source for name, source in labels.items()}
    sources = labels if isinstance(labels, list | tuple) else [labels]
    if sources and all(isinstance(source, str | os.PathLike) for source in sources):
        return {os.fspath(source): source for source in sources}
    return {"pairs": labels}


def is_label_file(source: Any) -> bool:
    """Return whether `source` is the path of a file that `hf-dedup review` wrote."""
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):
        return False
    with open(source, "rb") as file:
        return bool(LABEL_LINE.match(file.read(1 << 20).lstrip(b"\xef\xbb\xbf \t\r\n")))  # a BOM and blank lines


def read_pairs(sources: Mapping[str, Any], fields: Sequence[str], settings: Settings) -> LabelledPairs:
    """Read and merge the labels of all `sources`. A model's label counts only on a pair that no person labelled.

    The pairs are sorted by content key, so the order of files and lines does not affect the result.
    """
    votes_by_pair: dict[tuple[str, ...], list[Vote]] = defaultdict(list)
    for name, source in sources.items():
        if is_label_file(source):
            votes = _read_label_file(name, source)
        else:
            votes = _read_pair_set(name, read_part(name, source, settings), fields, settings)
        for vote in votes:
            votes_by_pair[tuple(sorted(map(compute_content_key, (vote.a, vote.b))))].append(vote)
    ballots = [
        [vote for vote in pair_votes if not vote.is_model_labelled] or pair_votes
        for _, pair_votes in sorted(votes_by_pair.items())
    ]
    decided = [ballot for ballot in ballots if _compute_same_share(ballot) != 0.5]
    pairs = [min((vote.a, vote.b) for vote in ballot) for ballot in decided]
    rows = [pair[position] for position in (0, 1) for pair in pairs]
    weights_by_pair = [[vote.weight for vote in ballot if vote.weight] for ballot in decided]
    return LabelledPairs(
        sides=pa.table({side: [row[index] for row in rows] for index, side in enumerate(SIDES)}, SIDES_SCHEMA),
        same=np.array([_compute_same_share(ballot) > 0.5 for ballot in decided], bool),
        weights=np.array([sum(weights) / len(weights) if weights else 1.0 for weights in weights_by_pair]),
        is_model_labelled=np.array([ballot[0].is_model_labelled for ballot in decided], bool),
        unsampled_count=sum(not weights for weights in weights_by_pair),
        agreement=_compute_agreement([ballot for ballot in ballots if len(ballot) > 1]),
    )


def _read_label_file(name: str, path: PathLike) -> Iterator[Vote]:
    """Yield the labels that store both texts, which are the direct answers on pairs of rows."""
    for label in read_label_records(path).values():
        if label.texts and label.label in ("same", "different"):
            a, b = (tuple(texts.get(side, "") for side in SIDES) for texts in label.texts)
            yield Vote(name, a, b, label.label == "same", label.weight, bool(label.model))


def _read_pair_set(name: str, part: Part, fields: Sequence[str], settings: Settings) -> Iterator[Vote]:
    table = part.table
    if not len(table):
        return
    if len(fields) != 3 or not set(fields) <= set(table.column_names):
        raise DedupError(
            f"{part.origin or part.name} has the columns {', '.join(table.column_names)}, not {', '.join(fields)}; "
            "name the two texts and the label, in that order, with `fields`"
        )
    members = [*to_values(table[fields[0]]), *to_values(table[fields[1]])]
    are_rows = all(isinstance(member, dict) for member in members)
    if not are_rows and (invalid := [index for index, member in enumerate(members) if not isinstance(member, str)]):
        raise DedupError(f"{part.get_location(invalid[0] % len(table))}: a pair needs two texts, or two whole rows")
    rows = to_table(members if are_rows else [{"text": member} for member in members])
    sides = to_sides(rows, detect_layout(rows.schema, settings.columns if are_rows else ()))
    texts = list(zip(*(sides[side].to_pylist() for side in SIDES), strict=True))
    weights = to_values(table["weight"]) if "weight" in table.column_names else [1.0] * len(table)
    for row, (label, weight) in enumerate(zip(to_values(table[fields[2]]), weights, strict=True)):
        if (same := BOOLEAN_SPELLINGS.get(str(label).strip().lower())) is None:
            raise DedupError(f"{part.get_location(row)}: {fields[2]} must be 1 or 0, true or false, got {label!r:.60}")
        yield Vote(name, texts[row], texts[row + len(table)], same, _parse_weight(weight, part, row))


def _parse_weight(value: Any, part: Part, row: int) -> float:
    try:
        if 0 < (weight := float(value)) < MAX_WEIGHT:
            return weight
    except (TypeError, ValueError):
        pass
    raise DedupError(f"{part.get_location(row)}: weight must be a number above 0, got {value!r:.60}")


def _compute_same_share(ballot: list[Vote]) -> float:
    return sum(vote.same for vote in ballot) / len(ballot)


def _compute_agreement(ballots: list[list[Vote]]) -> Agreement | None:
    if not ballots:
        return None
    vote_counts = np.array([len(ballot) for ballot in ballots])
    same_shares = np.array([_compute_same_share(ballot) for ballot in ballots])
    observed = float(np.mean(1 - 2 * same_shares * (1 - same_shares) * vote_counts / (vote_counts - 1)))
    expected = float(1 - 2 * same_shares.mean() * (1 - same_shares.mean()))
    agrees_by_source = defaultdict(list)
    for ballot, same_share in zip(ballots, same_shares, strict=True):
        for vote in ballot if same_share != 0.5 else ():
            agrees_by_source[vote.source].append(vote.same == (same_share > 0.5))
    return Agreement(
        pair_count=len(ballots),
        observed=observed,
        kappa=(observed - expected) / (1 - expected) if expected < 1 else 1.0,
        tie_count=int((same_shares == 0.5).sum()),
        with_majority={source: float(np.mean(agrees)) for source, agrees in agrees_by_source.items()},
    )
