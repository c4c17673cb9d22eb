"""Matching of rows that earlier releases stored, whose sides were computed differently.

Such a stored row is treated as the first row of the batch that its release would have stored with the same sides.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.corpus import Corpus
from hf_dedup.index.catalogue import Catalogue
from hf_dedup.rows.sides import LegacyRelease, to_legacy_sides
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES, replace_columns
from hf_dedup.text.arrays import iter_batches
from hf_dedup.text.batch import TokenizedBatch, select_compared_sides

# For each earlier release, oldest first: the catalogue entry with the first serial that a later release assigned.
END_SERIAL_ENTRIES: dict[LegacyRelease, str] = {"0.1": "former_serials", "0.2": "serials_before_0_3"}


@dataclass(frozen=True)
class LegacyBatch:
    """The sides of a batch as this release and as one earlier release compute them."""

    current_sides: pa.Table
    legacy_sides: pa.Table
    serials: range  # those that the earlier release assigned

    def upgrade_rows(self, stored: pa.Table, settings: Settings) -> pa.Table:
        """Return `stored` with the current sides of the batch rows that its legacy rows correspond to."""
        if not len(stored):
            return stored
        is_changed = {
            side: pc.not_equal(self.current_sides[side], self.legacy_sides[side]).to_numpy() for side in SIDES
        }
        order = np.argsort(np.logical_or.reduce(list(is_changed.values())), kind="stable")  # unchanged rows first
        batch_keys = _compute_match_keys(self.legacy_sides, settings).take(order)
        matches = pc.index_in(_compute_match_keys(stored, settings), batch_keys).fill_null(-1).to_numpy()
        rows, serials = order[matches], stored["serial"].to_numpy()
        is_legacy_match = (matches >= 0) & (self.serials.start <= serials) & (serials < self.serials.stop)
        sides = {
            side: pc.if_else(
                is_legacy_match & is_changed[side][rows], self.current_sides[side].take(rows), stored[side]
            )
            for side in SIDES
        }
        return replace_columns(stored, **sides)


def list_legacy_batches(batch: Corpus, catalogue: Catalogue) -> list[LegacyBatch]:
    """Return `batch` as read by each earlier release that wrote to the index and computed other sides."""
    legacy_batches, start = [], 0
    for release, entry in END_SERIAL_ENTRIES.items():
        if catalogue[entry] is None:  # no later release has written to the index yet
            catalogue[entry] = catalogue["serials"]
        if serials := range(start, catalogue[entry]):
            legacy_sides = to_legacy_sides(batch.parts, batch.layouts, release)
            if legacy_sides != batch.sides:
                legacy_batches.append(LegacyBatch(batch.sides, legacy_sides, serials))
        start = serials.stop
    return legacy_batches


def _compute_match_keys(sides: pa.Table, settings: Settings) -> pa.ChunkedArray:
    """Return strings that are equal for rows with the same core hash and label."""
    batches = iter_batches(select_compared_sides(sides, settings))
    core_hashes = pa.array(np.concatenate([TokenizedBatch(batch).compute_core_hashes() for batch in batches]))
    separator = pa.scalar(" ", pa.large_string())
    return pc.binary_join_element_wise(core_hashes.cast(pa.large_string()), sides["label"], separator)
