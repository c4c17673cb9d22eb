"""Match the members of each template family to its first member, and apply `max_per_template`."""

import numpy as np
import pyarrow as pa

from hf_dedup.layers.template import select_most_varied
from hf_dedup.settings import Settings
from hf_dedup.tables import PartOffsets, build_findings
from hf_dedup.text.arrays import take_values
from hf_dedup.text.skeleton import compute_skeleton_similarity
from hf_dedup.typing import IntArray, RowIndices


def build_family_findings(
    members: RowIndices,
    template_ids: IntArray,
    skeletons: pa.Array,
    offsets: PartOffsets,
    settings: Settings,
    stored_row_count: int = 0,
) -> pa.Table:
    """Return a `template` finding for every member but the first of its family. A cap drops the least varied members.

    `members` must be in rank order, and `template_ids` and `skeletons` aligned with them. Rows below
    `stored_row_count` are from an index.
    """
    _, first_members, families = np.unique(template_ids, return_index=True, return_inverse=True)
    leaders = members[first_members][families]
    cap = settings.max_per_template or (1 if "template" in settings.drop else None)
    is_kept = select_most_varied(skeletons, families, cap) if cap else np.ones(len(members), bool)
    if cap and stored_row_count:  # an index's members are never dropped, so new members only fill the remaining slots
        order = np.argsort(families, kind="stable")
        positions = np.argsort(order) - np.searchsorted(families[order], families)
        is_kept = np.where(leaders < stored_row_count, positions < cap, is_kept)
    similarity = compute_skeleton_similarity(skeletons, take_values(skeletons, first_members[families]))
    findings = []
    for mask, verdict, detail in (
        (is_kept & (members != leaders), "keep", "the row fills the same template as its match"),
        (~is_kept, "drop", f"its template family keeps only its {cap} most varied rows"),
    ):
        source, source_row = offsets.locate_rows(leaders[mask])
        columns = {"score": similarity[mask], "match_source": source, "match_row": source_row}
        findings.append(build_findings(members[mask], verdict, "template", detail, **columns))
    return pa.concat_tables(findings)
