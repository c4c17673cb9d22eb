"""Format the result of a check as text, JSON, JUnit XML, or Markdown for a GitHub step summary."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from hf_dedup.gate.findings import Finding
from hf_dedup.gate.limits import Check, Limit

MAX_LISTED_FINDINGS = 10  # of each kind, in a table
HEADER = ("Finding", "Level", "Score", "Where", "Matches")
JSON_SIGNATURE = re.compile(rb'\{\s*"passed": (true|false),\s*"rows": \d+,\s*"limits": \[')
JUNIT_SIGNATURE = re.compile(rb'<\?xml [^>]*>\s*<testsuites><testsuite name="hf-dedup" ')
MARKDOWN_HEADING = "### hf-dedup: "


def format_text(check: Check) -> str:
    """Return the limits, the worst findings and the result, for a terminal."""
    lines = [f"{'ok  ' if limit.passed else 'FAIL'}  {_format_limit(limit)}" for limit in check.limits]
    if rows := _list_worst_findings(check.findings):
        lines += ["", *_align_columns(rows)]
    return "\n".join([*lines, "", *_list_notes(check), _format_outcome(check)]).lstrip()


def format_json(check: Check) -> str:
    """Return the limits and every finding as a JSON object."""
    report = {
        "passed": check.passed,
        "rows": check.rows,
        "limits": [
            {"name": limit.name, "kind": limit.kind, "value": limit.value, "most": limit.maximum, "holds": limit.passed}
            for limit in check.limits
        ],
        "references": check.references,
        "accepted": check.accepted,
        "uncounted_drops": check.uncounted_drops,
        "findings": [vars(finding) for finding in check.findings],
    }
    return json.dumps(report, indent=1) + "\n"


def format_junit(check: Check) -> str:
    """Return JUnit XML with one test case per limit."""
    failure_count = sum(not limit.passed for limit in check.limits)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name="hf-dedup", tests=str(len(check.limits)), failures=str(failure_count), errors="0"
    )
    for limit in check.limits:
        case = ElementTree.SubElement(suite, "testcase", classname="hf-dedup", name=limit.name)
        attributes = {} if limit.passed else {"message": _format_limit(limit)}
        detail = ElementTree.SubElement(case, "system-out" if limit.passed else "failure", attributes)
        findings = [finding for finding in check.findings if finding.kind == limit.kind]
        detail.text = "\n".join(_align_columns(_list_worst_findings(findings)))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def format_markdown(check: Check) -> str:
    """Return the content of `format_text` as a Markdown section."""
    lines = [MARKDOWN_HEADING + _format_outcome(check), ""]
    lines += [f"- {'ok' if limit.passed else '**FAIL**'}: {_format_limit(limit)}" for limit in check.limits]
    if rows := _list_worst_findings(check.findings):
        table = [HEADER, ["---"] * len(HEADER), *([_format_code_span(cell) for cell in row] for row in rows)]
        lines += ["", *(f"| {' | '.join(row)} |" for row in table)]
    notes = (f" {note}".replace("`", "'") for note in _list_notes(check))
    return "\n".join([*lines, "", "```text", *notes, "```", ""])


def is_json_report(path: Path) -> bool:
    """Return whether `path` contains the output of `format_json`."""
    return bool(JSON_SIGNATURE.match(_read_prefix(path)))


def is_junit_report(path: Path) -> bool:
    """Return whether `path` contains the output of `format_junit`."""
    return bool(JUNIT_SIGNATURE.match(_read_prefix(path)))


def is_markdown_report(path: Path) -> bool:
    """Return whether `path` starts with the output of `format_markdown`."""
    return _read_prefix(path).startswith(MARKDOWN_HEADING.encode())


def _read_prefix(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _format_outcome(check: Check) -> str:
    return f"{'Passed' if check.passed else 'Failed'}: {check.rows:,} row{'s' * (check.rows != 1)} checked"


def _format_limit(limit: Limit) -> str:
    return f"{limit.name}: {limit.format_value(limit.value)} (limit {limit.format_value(limit.maximum)})"


def _list_notes(check: Check) -> list[str]:
    notes = [
        f"{_escape_controls(reference['name'])}: {reference['items_checked']:,} items checked, "
        f"{reference['items_too_short']:,} too short, {reference['items_leaked']:,} leaked"
        for reference in check.references
    ] or ["Leaks were not checked: there is no reference and no evaluation split."]
    if check.uncounted_drops:
        counts = ", ".join(f"{reason} {count:,}" for reason, count in check.uncounted_drops.items())
        notes.append(f"Rows that clean would drop and no limit counts: {counts}")
    if hidden_count := len(check.findings) - len(_list_worst_findings(check.findings)):
        notes.append(f"Findings not shown: {hidden_count:,}. The JSON report (--json) lists all findings.")
    if check.accepted:
        notes.append(f"Findings that the baseline accepts, and the limits do not count: {check.accepted:,}")
    return notes


def _list_worst_findings(findings: Sequence[Finding]) -> list[tuple[str, ...]]:
    """Return table rows for the first `MAX_LISTED_FINDINGS` findings of each kind."""
    rows: list[tuple[str, ...]] = []
    for kind in dict.fromkeys(finding.kind for finding in findings):
        for finding in [finding for finding in findings if finding.kind == kind][:MAX_LISTED_FINDINGS]:
            score = "" if finding.score is None else f"{finding.score:.2f}"
            rows.append((kind, finding.level, score, *map(_escape_controls, (finding.location, finding.match))))
    return rows


def _align_columns(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    table = [HEADER, *rows] if rows else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _escape_controls(name: str) -> str:
    """Escape newlines and control characters, which could inject terminal or CI commands, or invalidate the XML."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in name)


def _format_code_span(cell: str) -> str:
    """Wrap a table cell in a code span, in which Markdown interprets no markup and links no URL."""
    return "`" + re.sub(r"\\*\|", r"\\|", cell.replace("`", "'")) + "`" if cell else ""
