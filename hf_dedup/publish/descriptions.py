"""Short descriptions that the terminal summary, the card and the HTML report share."""

from typing import Any

from hf_dedup.publish.summary import Summary

# In the order of the pipeline's steps.
REASON_DESCRIPTIONS = {
    "empty": "no text, or a blank response",
    "rule": "breaks a rule or a length limit, or is labelled bad",
    "defect": "truncated, looping or echoed response, or a refusal",
    "exact": "same text as another row, apart from formatting",
    "conflict": "same text as another row, with a different label",
    "near": "almost the same text as another row",
    "template": "same template as other rows, with other values",
    "semantic": "same meaning as another row, in other words",
    "leak": "contains a benchmark or evaluation item",
    "off_topic": "far from every given topic",
    "anomaly": "unusual, or close to a known bad row",
    "redundant": "over a size limit; a kept row represents it",
}
LEAK_KIND_DESCRIPTIONS = {
    "verbatim": "the item's own words",
    "renumbered": "the item with other numbers",
    "reworded": "the item in other words",
    "translated": "the item in another language",
    "solution": "the item's solution",
}


def build_funnel(summary: Summary) -> list[dict[str, Any]]:
    """Return, for each reason that occurs, its description, its counts and the number of rows left after it."""
    remaining_count, funnel = summary["rows_in"], []
    for reason, description in REASON_DESCRIPTIONS.items():
        if counts := summary["reasons"].get(reason):
            remaining_count -= counts["drop"]
            funnel.append({"reason": reason, "description": description, "left": remaining_count, **counts})
    return funnel
