"""Compare the findings of a run with limits."""

from dataclasses import dataclass
from typing import Any

import msgspec

from hf_dedup.cleaning import clean
from hf_dedup.corpus import Corpus
from hf_dedup.errors import DedupError
from hf_dedup.gate.baseline import Baseline, FindingKind
from hf_dedup.gate.findings import COUNTED_AS_DUPLICATES, Finding, FindingCollector, has_filters
from hf_dedup.publish.summary import summarise_references, summarise_verdicts
from hf_dedup.recipes import read_recipe_arguments, resolve_against
from hf_dedup.run import Run
from hf_dedup.settings import DUPLICATE_REASONS, Settings
from hf_dedup.typing import PathLike

ROW_COUNT_KINDS = ("leak", "filter")  # the other kinds are limited as a share of the training rows


class _Limits(msgspec.Struct):
    """The limit arguments of `check`, with their defaults."""

    max_leaks: int = 0
    max_filtered_rows: int = 0
    max_duplicate_share: float | None = None
    max_template_share: float | None = None
    strict: bool = False
    baseline: str | None = None


@dataclass(frozen=True)
class Limit:
    """A measured value and its maximum: row counts for `ROW_COUNT_KINDS`, and otherwise shares."""

    name: str
    kind: FindingKind
    value: float
    maximum: float

    @property
    def passed(self) -> bool:
        return self.value <= self.maximum

    def format_value(self, value: float) -> str:
        """Format `value` in the unit of this limit."""
        return f"{value:,}" if self.kind in ROW_COUNT_KINDS else f"{100 * value:.4g}%"


@dataclass(frozen=True)
class Check:
    """The result of `check`."""

    rows: int  # the number of training rows
    limits: list[Limit]
    findings: list[Finding]  # those that the baseline does not accept; leaks first, highest score first
    accepted: int  # the number of findings that the baseline accepts
    references: list[dict[str, Any]]
    baseline: Baseline  # accepts every finding of this check
    uncounted_drops: dict[str, int]  # by reason: rows that `clean` would drop and no limit counts

    @property
    def passed(self) -> bool:
        return all(limit.passed for limit in self.limits)


def check(
    data: Any,
    *,
    against: Any = None,
    recipe: PathLike | None = None,
    max_leaks: int | None = None,
    max_filtered_rows: int | None = None,
    max_duplicate_share: float | None = None,
    max_template_share: float | None = None,
    strict: bool | None = None,
    baseline: PathLike | None = None,
    **options: Any,
) -> Check:
    """Run `clean` without writing anything, and compare its findings with limits.

    Args:
        data: The data to check, in any form that `clean` accepts.
        against: The references, as in `clean`.
        recipe: A TOML file or the name of a shipped recipe. It provides every argument below that is None.
        max_leaks: The maximum number of rows that leak a reference or an evaluation split. Default: 0.
        max_filtered_rows: The maximum number of rows that a rule or another filter drops. Default: 0.
        max_duplicate_share: The maximum share of duplicates, from 0 to 1. Default: no limit.
        max_template_share: The maximum share of rows in template families, from 0 to 1. Default: no limit.
        strict: Also count leaks and filtered rows at review level.
        baseline: A file of accepted findings, which the limits do not count.
        **options: The options of `clean`.

    Returns:
        The limits and the findings. `passed` is true if no limit is exceeded.

    Raises:
        DedupError: An argument is invalid, or a part of `data` could not be read.

    Example:
        `check("train.jsonl", against="gsm8k", max_duplicate_share=0.05).passed`
    """
    settings = Settings.from_options(recipe, **options)
    arguments = {
        "max_leaks": max_leaks,
        "max_filtered_rows": max_filtered_rows,
        "max_duplicate_share": max_duplicate_share,
        "max_template_share": max_template_share,
        "strict": strict,
        "baseline": None if baseline is None else str(baseline),
    }
    given = read_recipe_arguments(recipe) | {name: value for name, value in arguments.items() if value is not None}
    limits = _validate_limits(given, settings)
    accepted_findings = Baseline.read_file(limits.baseline) if limits.baseline else None

    run = clean(data, against=resolve_against(against, recipe), recipe=recipe, **options).run
    _require_complete_input(run)
    row_count = int((~Corpus.from_run(run).eval_mask).sum())
    if not row_count:
        raise DedupError("there are no training rows to check")
    maximums: dict[FindingKind, float | None] = {
        "leak": limits.max_leaks if run.references else None,
        "filter": limits.max_filtered_rows if has_filters(settings) else None,
        "duplicate": limits.max_duplicate_share,
        "template": limits.max_template_share,
    }
    limited = {kind: maximum for kind, maximum in maximums.items() if maximum is not None}
    collector = FindingCollector(run, {"leak", *limited}, accepted_findings)
    return Check(
        rows=row_count,
        limits=[
            _measure_limit(kind, maximum, collector.new_findings, row_count, limits.strict)
            for kind, maximum in limited.items()
        ],
        findings=collector.new_findings,
        accepted=collector.accepted_count,
        references=summarise_references(run),
        baseline=collector.updated_baseline,
        uncounted_drops=_count_other_drops(run, set(limited)),
    )


def _validate_limits(arguments: dict[str, Any], settings: Settings) -> _Limits:
    try:
        limits = msgspec.convert(arguments, _Limits)
    except msgspec.ValidationError as error:
        raise DedupError(f"invalid limit: {error}") from None
    for name in ("max_leaks", "max_filtered_rows"):
        if (count := getattr(limits, name)) < 0:
            raise DedupError(f"`{name}` must be 0 or more, got {count}")
    drops_duplicates = {*DUPLICATE_REASONS} & {*settings.drop} & {*settings.layers}
    is_measurable = {
        "max_duplicate_share": bool(drops_duplicates or settings.max_per_group),
        "max_template_share": "template" in settings.layers,
    }
    for name, measurable in is_measurable.items():
        if (share := getattr(limits, name)) is None:
            continue
        if not 0 <= share <= 1:
            raise DedupError(f"`{name}` must be from 0 to 1, got {share}; 5% is 0.05")
        if not measurable:
            raise DedupError(f"`{name}` could never fail with layers={settings.layers} and drop={settings.drop}")
    if settings.size is not None:
        raise DedupError("`size` selects a subset, and `check` has no limit for it; remove `size`")
    return limits


def _require_complete_input(run: Run) -> None:
    """Raise `DedupError` if any input was not read, because it may contain a leak."""
    problems = [message for part in run.parts for message in part.unread]
    problems += [
        f"{part.name}: {part.set_aside_count:,} malformed lines were set aside; repair or remove them"
        for part in run.parts
        if part.set_aside_count
    ]
    if problems:
        raise DedupError("cannot check data that was not read:\n  " + "\n  ".join(dict.fromkeys(problems)))


def _measure_limit(kind: FindingKind, maximum: float, findings: list[Finding], row_count: int, strict: bool) -> Limit:
    of_kind = [finding for finding in findings if finding.kind == kind]
    if kind not in ROW_COUNT_KINDS:
        return Limit(f"{kind} share", kind, len(of_kind) / row_count, maximum)
    rows = {finding.row for finding in of_kind if strict or finding.level == "drop"}
    return Limit("leaking rows" if kind == "leak" else "filtered rows", kind, len(rows), maximum)


def _count_other_drops(run: Run, limited_kinds: set[FindingKind]) -> dict[str, int]:
    """Return, by reason, the dropped rows whose kind is not in `limited_kinds`."""
    kinds = dict.fromkeys(COUNTED_AS_DUPLICATES, "duplicate") | {"leak": "leak", "template": "template", "empty": None}
    return {
        reason: counts["drop"]
        for reason, counts in summarise_verdicts(run)["reasons"].items()
        if counts["drop"] and kinds.get(reason, "filter") not in limited_kinds
    }
