"""Collect everything that a run records about one row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from hf_dedup.explain.comparison import (
    Comparison,
    compare_rows,
    compare_with_item,
    format_row_name,
    get_match_index,
    get_record,
    show_row,
    split_at_hit,
)
from hf_dedup.explain.document import Document, TextTable
from hf_dedup.explain.marks import list_shared_ngrams
from hf_dedup.explain.measures import Measure, ScoreBreakdown, get_score_breakdown, list_measures
from hf_dedup.explain.nearest import Neighbour, find_neighbours, resolve_row_index
from hf_dedup.explain.pages import render_template
from hf_dedup.explain.verdict_evidence import VerdictEvidence, describe_model_labels, find_verdict_evidence
from hf_dedup.run import Run
from hf_dedup.scoring.changes import CHANGES
from hf_dedup.scoring.decide import RULES
from hf_dedup.scoring.sides import Difference
from hf_dedup.text.printable import escape_control_characters, make_excerpt
from hf_dedup.typing import Record

if TYPE_CHECKING:
    from rich.console import RenderableType

MAX_SIDE_LENGTH = 2000  # characters shown of one side
MAX_NGRAMS_SHOWN = 20
RULES_WITHOUT_CHANGE = ("same_text", "conflict", "other_example", "distinct")
# Pairs of releases 0.1 and 0.2 record only the level of their difference.
LEGACY_GUARD_DESCRIPTIONS = {
    Difference.words: "a content word",
    Difference.facts: "a number, an operator, a name, a negation, a role or much of their content",
    Difference.form: "their code, or in the form of a text that the response corrects",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    """The verdict of one row with its evidence. It renders itself in a terminal and in a notebook."""

    row_name: str
    verdict: str
    reason: str | None
    why: list[str]  # sentences, including the rule that decided
    comparison: Comparison
    shared_ngrams: list[str]
    skeletons: list[str]  # of the row and its match, if the template layer ran
    pattern: str | None  # of the row's template family
    measures: list[Measure]
    score_breakdown: ScoreBreakdown | None
    neighbours: list[Neighbour]

    def __repr__(self) -> str:
        from hf_dedup.explain.terminal import format_plain_text  # rich is slow to import

        return format_plain_text(self._build_document())

    def __rich__(self) -> "RenderableType":
        from hf_dedup.explain.terminal import build_renderable

        return build_renderable(self._build_document(), colour=True)

    def _repr_html_(self) -> str:
        return render_template("explanation.html", document=self._build_document())

    def _build_document(self) -> Document:
        properties = {}
        if ngrams := self.shared_ngrams:
            listed = " · ".join(make_excerpt(ngram) for ngram in ngrams[:MAX_NGRAMS_SHOWN])
            properties[f"shared n-grams ({len(ngrams):,})"] = listed + " …" * (len(ngrams) > MAX_NGRAMS_SHOWN)
        for title, skeleton in zip(self.comparison.titles, self.skeletons, strict=False):
            properties[escape_control_characters(f"skeleton of {title}")] = make_excerpt(skeleton, 300)
        if self.pattern:
            properties["pattern"] = make_excerpt(self.pattern, 300)
        tables = []
        if self.measures:
            tables.append(_tabulate_measures(self.measures))
        if self.score_breakdown:
            tables.append(_tabulate_score_terms(self.score_breakdown))
        if self.neighbours:
            tables.append(_tabulate_neighbours(self.neighbours))
        return Document(self.row_name, self.verdict, self.reason, self.why, self.comparison, properties, tables)


def explain_row(run: Run, row: int | str, part: str | None = None) -> Explanation:
    """Explain the verdict of one row.

    Args:
        run: The run that contains the row.
        row: The row's index in its part (the `source_row` column), or its name, such as "train[7]".
        part: The name of the row's part. Default: the only part, or else `train`.

    Returns:
        The verdict, the compared texts, the scores and the nearest rows.

    Example:
        `print(explain_row(result.run, "train[7]"))`
    """
    row_index = resolve_row_index(run, row, part)
    scores, evidence = get_record(run.scores, row_index), find_verdict_evidence(run, row_index)
    texts, skeletons = ("", ""), []
    if evidence.leak:
        comparison = compare_with_item(run, evidence.leak, MAX_SIDE_LENGTH)
        texts = split_at_hit(run, evidence.leak)[1], evidence.leak["item"]
    elif evidence.other is not None:
        comparison = compare_rows(run, row_index, evidence.other, MAX_SIDE_LENGTH)
        texts = run.get_text(row_index), run.get_text(evidence.other)
        if "skeleton" in scores:
            skeletons = [scores["skeleton"], run.scores["skeleton"][evidence.other].as_py()]
    else:
        comparison = show_row(run, row_index, MAX_SIDE_LENGTH)
    family = get_template_family(run, row_index)
    sentences = [
        *_describe_evidence(run, row_index, scores, evidence),
        *_describe_context(run, row_index, scores, evidence, family),
    ]
    return Explanation(
        row_name=format_row_name(run, row_index),
        verdict=scores["verdict"],
        reason=scores["reason"],
        why=list(map(escape_control_characters, sentences)),
        comparison=comparison,
        shared_ngrams=list_shared_ngrams(texts, run.settings),
        skeletons=skeletons,
        pattern=family["pattern"] if family else None,
        measures=list_measures(run, evidence),
        score_breakdown=get_score_breakdown(run, evidence),
        neighbours=find_neighbours(run, row, part=part),
    )


def get_template_family(run: Run, row: int) -> Record | None:
    """Return the record of the row's template family, or None if it has none."""
    template_id = run.scores["template_id"][row]
    if not template_id.is_valid:
        return None
    return get_record(run.families, pc.index(run.families["template_id"], template_id).as_py())


def _describe_evidence(run: Run, row: int, scores: Record, evidence: VerdictEvidence) -> Iterator[str]:
    """Yield sentences on the leak, finding or pair that determined the verdict."""
    if evidence.row != row:
        yield f"It repeats {format_row_name(run, evidence.row)} and has the same verdict. The evidence is that row's."
    if leak := evidence.leak:
        span = f"{leak['field']}[{leak['start']}:{leak['end']}]" if leak["field"] else "Its prompt"
        verb = "may repeat" if leak["verdict"] == "review" else "repeats"
        yield f"{span} {verb} {_format_item(leak)} ({leak['leak_kind']})."
    elif evidence.finding:
        yield f"Finding: {evidence.finding_text}."
    elif evidence.pair and evidence.other is not None:
        subject = "Its match" if scores["reason"] else "It has no finding. The most similar row that it was scored with"
        yield f"{subject} is {format_row_name(run, evidence.other)} ({run.scores['verdict'][evidence.other]})."
        rule = evidence.pair["rule"]
        yield f"Rule {rule}: {RULES[rule][1]}."
        if difference := _describe_difference(evidence.pair):
            effect = f", which blocks a drop under guards={run.settings.guards}" if rule == "guarded" else ""
            yield f"The rows differ in {difference}{effect}."
    else:
        yield "It has no finding, and no layer proposed a match."


def _describe_difference(pair: Record) -> str | None:
    """Return the most significant change between the rows of `pair`, if its rule does not already state it."""
    if pair["rule"] in RULES_WITHOUT_CHANGE:
        return None
    if change := pair.get("change"):
        return f"{CHANGES[change][1]} ({change})"
    return LEGACY_GUARD_DESCRIPTIONS.get(Difference(pair["difference"])) if pair["rule"] == "guarded" else None


def _describe_context(
    run: Run, row: int, scores: Record, evidence: VerdictEvidence, family: Record | None
) -> Iterator[str]:
    """Yield sentences on why a flagged row was kept, and on its labels, other leaks, group and template family."""
    reason, record = scores["reason"], evidence.leak or evidence.finding or evidence.pair
    if reason and record and scores["verdict"] != "drop":
        if reason not in run.settings.drop and record["verdict"] == "drop":
            yield f"It is kept because the option `drop` does not include {reason}."
        elif reason == "template":
            yield "Members of a template family are kept; the option `max_per_template` caps them."
        elif record["verdict"] == "drop" and get_match_index(run, row) is not None:
            yield "It is kept because its match was dropped, and a duplicate is dropped only if its match is kept."
    for description in describe_model_labels(run, evidence.row):
        yield f"It was {description.rstrip('.')}."
    if scores["leak_source"] and reason != "leak":
        yield f"It may also leak {_format_item(scores)}, with a score of {scores['leak_score']:.3f}."
    if (scores["group_size"] or 0) > 1:
        yield f"It is one of {scores['group_size']:,} rows with the same request (group {scores['group_id']})."
    if family:
        yield f"It is one of {family['size']:,} rows in template family {family['template_id']} ({family['name']})."


def _format_item(leak: Record) -> str:
    return f"item {leak['leak_row']} of {leak['leak_source']}"


def _tabulate_measures(measures: list[Measure]) -> TextTable:
    def compare_with_thresholds(measure: Measure) -> str:
        return ", ".join(
            f"{'reaches' if round(measure.value, 6) >= threshold else 'under'} {threshold:g} ({outcome})"
            for outcome, threshold in measure.thresholds.items()
        )

    rows = [(measure.name, f"{measure.value:.3f}", compare_with_thresholds(measure)) for measure in measures]
    return TextTable("Measures", ("measure", "value", "against its thresholds"), rows)


def _tabulate_score_terms(breakdown: ScoreBreakdown) -> TextTable:
    rows = [
        (feature, f"{value:.3f}", f"{weight:+.2f}", f"{value * weight:+.2f}", description)
        for feature, value, weight, description in breakdown.terms
    ]
    total_description = "the score" if breakdown.model == "classic" else f"the log-odds of {breakdown.score:.3f}"
    rows.append(("sum", "", "", f"{breakdown.total:+.2f}", total_description))
    return TextTable(f"Terms of the score ({breakdown.model})", ("feature", "value", "weight", "term", ""), rows)


def _tabulate_neighbours(neighbours: list[Neighbour]) -> TextTable:
    rows = [
        (
            escape_control_characters(f"{neighbour.source}[{neighbour.source_row}]"),
            f"{neighbour.similarity:.3f}",
            neighbour.verdict + (f" ({neighbour.reason})" if neighbour.reason else ""),
            make_excerpt(neighbour.text, 70),
        )
        for neighbour in neighbours
    ]
    return TextTable("Nearest rows", ("row", neighbours[0].measure, "verdict", "text"), rows)
