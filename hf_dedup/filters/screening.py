"""Run the row-local checks, which precede the layers."""

import pyarrow as pa

from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.filters.defects import find_defects
from hf_dedup.filters.known_bad import load_known_bad
from hf_dedup.filters.responses import find_response_defects
from hf_dedup.filters.rules import find_rule_violations
from hf_dedup.scoring.labels import Labels
from hf_dedup.settings import Settings
from hf_dedup.tables import build_findings
from hf_dedup.typing import BoolArray


def screen_rows(corpus: Corpus, settings: Settings, labels: Labels) -> pa.Table:
    """Return the findings of the row-local checks and of the labels, except on exempt rows."""
    # The filters that use these options run last, so they are validated here, before the slow steps.
    if not all(map(str.strip, settings.topics)):
        raise DedupError(f"one of the topics is blank: {list(settings.topics)}")
    if settings.known_bad:
        load_known_bad(corpus, settings)
    has_response = corpus.expand_part_mask([layout.expects_response for layout in corpus.layouts])
    labelled = build_findings(labels.find_rows("bad"), "drop", "rule", "a review label says that the row is bad")
    findings = pa.concat_tables([labelled, find_row_findings(corpus.sides, has_response, settings)])
    return remove_exempt_findings(findings, corpus, labels)


def find_row_findings(sides: pa.Table, has_response: BoolArray, settings: Settings) -> pa.Table:
    """Run every check that reads one row at a time: blank sides, defects, rules and length limits.

    `has_response` marks the rows whose layout expects a response. The result does not depend on the batch.
    """
    return pa.concat_tables(
        [
            find_defects(sides, has_response),
            find_response_defects(sides, refusals=settings.refusals),
            find_rule_violations(sides, settings),
        ]
    )


def remove_exempt_findings(findings: pa.Table, corpus: Corpus, labels: Labels) -> pa.Table:
    """Remove the findings on evaluation rows, rows from an index and rows labelled good."""
    is_exempt = corpus.eval_mask.copy()
    is_exempt[labels.find_rows("good")] = is_exempt[: corpus.stored_row_count] = True
    return findings.filter(~is_exempt[findings["row"].to_numpy()])
