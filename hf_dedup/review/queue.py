"""Build the review queue: which rows to ask about, against which matches, and in which order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.explain.verdict_evidence import find_retained_originals
from hf_dedup.run import Run
from hf_dedup.settings import REASONS
from hf_dedup.tables import encode_names
from hf_dedup.typing import RowIndices

EntryKind = Literal["pair", "leak", "family", "row"]

PAIR_REASONS = ("near", "semantic", "conflict", "exact")
HIDDEN_DROP_REASONS = ("exact", "empty", "redundant")  # drops that involve no judgement; listed only on request
PRIORITY_REASONS = ("template", "conflict", "leak")  # by rising priority; every other reason comes after these
MAX_MATCHES = 50  # in one entry


class Entry(NamedTuple):
    """One question about one row. A template family is represented by one member and that member's match."""

    kind: EntryKind
    row: int
    # The best match first. These are row indices, or for a leak, indices into `run.leaks`.
    matches: tuple[int, ...] = ()
    weight: float | None = None  # for a sampled pair, the number of pairs that it represents

    def select_match(self, index: int) -> "Entry":
        """Return the entry with `matches[index]` first. The answer "same" applies to the first match."""
        return self._replace(matches=(self.matches[index], *self.matches[:index], *self.matches[index + 1 :]))


class SampledPair(msgspec.Struct):
    """One line of the file that `hf-dedup calibrate --draw` writes: two content keys and a sampling weight."""

    a: str
    b: str
    weight: float


class MatchLookup:
    """The matches of each row in a table of pairs or leaks, by falling score. Matches with verdict keep are omitted."""

    def __init__(self, table: pa.Table, matches: RowIndices) -> None:
        flagged = np.flatnonzero(pc.not_equal(table["verdict"], "keep").to_numpy())
        rows, scores = (table[name].to_numpy()[flagged] for name in ("row", "score"))
        order = np.lexsort((-scores, rows))
        self._rows, self._matches = rows[order], matches[flagged[order]]

    @classmethod
    def from_pairs(cls, run: Run) -> "MatchLookup":
        return cls(run.pairs, run.pairs["match"].to_numpy())

    @classmethod
    def from_leaks(cls, run: Run) -> "MatchLookup":
        return cls(run.leaks, np.arange(len(run.leaks)))

    def get_matches(self, row: int) -> list[int]:
        start, end = np.searchsorted(self._rows, (row, row + 1))
        matches: list[int] = self._matches[start:end].tolist()
        return matches


def build_queue(run: Run, *, dropped: bool = False, reasons: Sequence[str] = ()) -> list[Entry]:
    """List the questions about a run, with one entry for each row and one for each template family.

    Args:
        run: The run to review.
        dropped: List the dropped rows by rising score. By default, list the rows marked review: leaks, conflicts,
            families (the largest first) and then the rest, each by falling score.
        reasons: List only the rows with these reasons. "template" also lists the families whose members are kept.

    Returns:
        The entries in the order in which to ask them.

    Example:
        `build_queue(result.run, dropped=True, reasons=["semantic"])`
    """
    rows = _select_rows(run, dropped=dropped, reasons=reasons)
    verdict_columns = run.scores.select(["reason", "template_id", "match_source", "match_row"]).take(rows)
    best_matches, originals = run.offsets.get_match_rows(verdict_columns), find_retained_originals(run)
    pair_matches, leak_matches = MatchLookup.from_pairs(run), MatchLookup.from_leaks(run)
    leak_items = list(zip(run.leaks["leak_source"].to_pylist(), run.leaks["leak_row"].to_pylist(), strict=True))

    def resolve_matches(row: int, matches: list[int]) -> tuple[int, ...]:
        """Replace each dropped duplicate with its kept original, because a row can be dropped only for a kept row."""
        resolved = (match if originals[match] in (-1, row) else int(originals[match]) for match in matches)
        return tuple(dict.fromkeys(resolved))[:MAX_MATCHES]

    entries, listed_families = [], set()
    for row, best_match, reason, template_id, *match_location in zip(
        rows.tolist(), best_matches.tolist(), *verdict_columns.to_pydict().values(), strict=True
    ):
        if reason == "leak":
            hits = sorted(leak_matches.get_matches(row), key=lambda hit: leak_items[hit] != tuple(match_location))
            if hits:  # a row without a hit of its own is a duplicate of a leaking row
                entries.append(Entry("leak", row, tuple(hits[:MAX_MATCHES])))
        elif reason == "template":
            if template_id not in listed_families and best_match >= 0 and best_match != row:
                listed_families.add(template_id)
                entries.append(Entry("family", row, resolve_matches(row, [best_match])))
        elif reason in PAIR_REASONS and best_match >= 0:
            entries.append(Entry("pair", row, resolve_matches(row, [best_match, *pair_matches.get_matches(row)])))
        else:
            entries.append(Entry("row", row))
    return entries


def read_sample(path: Path, rows_by_key: dict[str, int]) -> list[Entry]:
    """Read the pairs that `hf-dedup calibrate --draw` wrote to `path` as queue entries."""
    try:
        pairs = msgspec.json.Decoder(SampledPair).decode_lines(path.read_bytes())
        return [Entry("pair", rows_by_key[pair.a], (rows_by_key[pair.b],), pair.weight) for pair in pairs]
    except OSError as error:
        raise DedupError(f"cannot read the sample {path}: {error.strerror}") from None
    except (msgspec.DecodeError, KeyError):
        raise DedupError(f"{path} is not a sample of these rows; draw one with `hf-dedup calibrate --draw`") from None


def shuffle_entries(entries: list[Entry]) -> list[Entry]:
    """Return the entries in a fixed random order, so that a position reveals nothing about a score."""
    return [entries[index] for index in np.random.default_rng(0).permutation(len(entries))]


def _select_rows(run: Run, *, dropped: bool, reasons: Sequence[str]) -> RowIndices:
    """Return the indices of the rows to ask about, in queue order."""
    if unknown_reasons := set(reasons) - set(REASONS):
        raise DedupError(f"unknown reason {min(unknown_reasons)!r}; the reasons are {', '.join(REASONS)}")
    listed_reasons = reasons or [reason for reason in REASONS if not dropped or reason not in HIDDEN_DROP_REASONS]
    is_listed = pc.equal(run.scores["verdict"], "drop" if dropped else "review").to_numpy()
    is_template = encode_names(run.scores["reason"], ["template"]) == 0
    if "template" in reasons and not dropped:
        is_listed = is_listed | (is_template & pc.equal(run.scores["verdict"], "keep").to_numpy())
    rows = np.flatnonzero(is_listed & (encode_names(run.scores["reason"], listed_reasons) >= 0))

    scores = run.scores["contamination_score"].to_numpy()[rows]
    priorities = encode_names(run.scores["reason"], PRIORITY_REASONS)[rows]
    family_ids = np.where(is_template[rows], run.scores["template_id"].fill_null(-1).to_numpy()[rows], -1) + 1
    family_sizes = np.bincount(family_ids)[family_ids]  # one answer labels every row of a family
    ordered_rows: RowIndices = rows[np.lexsort([scores] if dropped else [-scores, -family_sizes, -priorities])]
    return ordered_rows
