"""Hold the result of `calibrate`, describe it, and save it as a recipe with a page of curves."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_dedup.calibration.metrics import Metrics, PrecisionRecallCurve
from hf_dedup.calibration.plotting import PLOT_HEIGHT, PLOT_WIDTH, build_plot_lines
from hf_dedup.calibration.search import GUARD_LEVELS, POSITIVE_CLASS_NAMES, Goal
from hf_dedup.calibration.votes import Agreement
from hf_dedup.calibration.weights import get_active_weights
from hf_dedup.errors import DedupError
from hf_dedup.explain.pages import render_template
from hf_dedup.layers.semantic import get_semantic_threshold
from hf_dedup.profile import Profile
from hf_dedup.runtime.files import check_output_file, replace_file
from hf_dedup.settings import Settings
from hf_dedup.typing import PathLike

SIGNATURE = "Written by hf-dedup calibrate."  # near the top of both files; marks them as safe to replace
GUARD_RISKS = {
    "facts": "a row may be dropped although a content word differs",
    "none": "a row may be dropped although a content word, number, name, negation, role or its code differs",
}
MAX_PRECISION_UNCERTAINTY = 0.15  # from the estimate to the low end of its interval; more than this gets a warning


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The settings that `calibrate` chose, and the metrics before and after.

    `before` and `after` are keyed by verdict: "drop" for dropped pairs, and "review" for reviewed or dropped pairs.
    `after` is cross-validated: each pair was scored under settings that were chosen without it.
    """

    chosen: Settings
    start: Settings
    profile: Profile
    goal: Goal
    sources: tuple[str, ...]
    pair_count: int
    same_count: int
    blank_count: int  # pairs that were excluded because one row has no text to compare
    unsampled_count: int  # pairs from the review queue
    model_labelled_count: int
    agreement: Agreement | None
    before: dict[str, Metrics]
    after: dict[str, Metrics]
    measure_curves: dict[str, PrecisionRecallCurve]  # each similarity and score alone
    policy_curves: dict[str, PrecisionRecallCurve]  # the score after candidate thresholds, rules and guards

    @cached_property
    def settings(self) -> Settings:
        """The chosen settings, with a description for the card of a run that uses them."""
        return replace(self.chosen, calibration=self._describe_method())

    @property
    def options(self) -> dict[str, Any]:
        """The settings that differ from the defaults, for `clean(data, **options)`."""
        return {name: getattr(self.settings, name) for name in self.settings.get_overrides()}

    @property
    def changes(self) -> dict[str, tuple[Any, Any]]:
        """The thresholds and guards that changed, each as (before, after)."""
        before, after = map(self._get_policy, (self.start, self.chosen))
        return {name: (before[name], after[name]) for name in before if before[name] != after[name]}

    @property
    def loosened(self) -> list[str]:
        """A description of each setting that drops rows which the defaults keep."""
        default, chosen = map(self._get_policy, (Settings(), self.chosen))
        descriptions = [
            f"{name} from {default[name]:g} to {chosen[name]:g}"
            for name in ("drop_threshold", "near_threshold", "semantic_threshold")
            if chosen[name] < default[name]
        ]
        guards = chosen["guards"]
        if GUARD_LEVELS.index(guards) > GUARD_LEVELS.index(default["guards"]) and chosen["drop_threshold"] < 1:
            descriptions.insert(0, f"guards from {default['guards']} to {guards}: {GUARD_RISKS[guards]}")
        return descriptions

    @property
    def warnings(self) -> list[str]:
        """Sentences on what the labels leave uncertain."""
        goal, warnings = self.goal, []
        target = getattr(self.after[goal.verdict], goal.metric)
        if goal.minimum is None and target.value < self.before[goal.verdict].f1.value:
            warnings.append("On held-out pairs the search did worse than the starting settings. Label more pairs.")
        if goal.minimum is not None and target.low < goal.minimum:
            warnings.append(
                f"The minimum is not assured: on new data, {goal.metric} may be as low as {target.low:.3f}."
            )
        precision = self.after["drop"].precision
        if precision.value < min(0.9, self.before["drop"].precision.value):
            warnings.append(f"{1 - precision.value:.0%} of the pairs that this recipe drops are labelled different.")
        if self.loosened and precision.value - precision.low > MAX_PRECISION_UNCERTAINTY:
            warnings.append(f"There are few labels: up to {1 - precision.low:.0%} of the drops may be wrong.")
        counted_warnings = {
            "labels are from the review queue, which is not a random sample of the data.": self.unsampled_count,
            "pairs are model-labelled, so the metrics measure agreement with that model.": self.model_labelled_count,
            "pairs were excluded, because one row has no text to compare.": self.blank_count,
        }
        return warnings + [f"{count:,} {text}" for text, count in counted_warnings.items() if count]

    @property
    def metric_rows(self) -> list[tuple[str, ...]]:
        """The metrics as rows of text, after a header row."""
        return [("", "precision", "recall", "F1")] + [
            (f"{class_name}, {stage}", *map(str, vars(metrics[verdict]).values()))
            for verdict, class_name in POSITIVE_CLASS_NAMES.items()
            for stage, metrics in (("before", self.before), ("after", self.after))
        ]

    def __str__(self) -> str:
        lines = [f"{self.pair_count:,} labelled pairs, {self.same_count:,} of them the same. Goal: {self.goal}."]
        lines += [str(self.agreement), ""] if self.agreement else [""]
        lines += [f"{name:29}{''.join(f'{cell:25}' for cell in cells)}".rstrip() for name, *cells in self.metric_rows]
        lines += ['Intervals are 95%, and "after" is cross-validated.', ""]
        lines += [f"{name}: {before} -> {after}" for name, (before, after) in self.changes.items()]
        lines += ["weights: fitted"] if self.chosen.weights != self.start.weights else []
        lines += [f"Loosens {change}" for change in self.loosened] or ["No setting drops more than its default."]
        return "\n".join([*lines, *self.warnings])

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the recipe to `path`, and the page of curves next to it with the suffix .html.

        If either file cannot be written, both are unchanged. The files of an earlier calibration are replaced.

        Args:
            path: A file name that ends in .toml.
            overwrite: Also replace files that `calibrate` did not write. A file of labels is never replaced.

        Example:
            `calibrate("pairs.jsonl").save("mine.toml")`
        """
        recipe_path = Path(path)
        check_recipe_path(recipe_path, inputs=self.sources, overwrite=overwrite)
        recipe, page = self._format_recipe(recipe_path.resolve().parent), self._render_page()
        with replace_file(recipe_path) as temporary_recipe:
            temporary_recipe.write_text(recipe, encoding="utf-8", errors="replace")
            with replace_file(recipe_path.with_suffix(".html")) as temporary_page:
                temporary_page.write_text(page, encoding="utf-8", errors="replace")

    def _format_recipe(self, directory: Path) -> str:
        """Return the recipe as TOML, with paths relative to `directory`."""
        import tomli_w

        # These are written even if they equal the defaults, which a later release may change.
        options = {name: getattr(self.chosen, name) for name in ("guards", "drop_threshold", "review_threshold")}
        options |= self.settings.get_overrides()
        if local_objects := [name for name in ("model", "tokenizer") if "<" in str(options.get(name))]:
            raise DedupError(
                f"a recipe cannot name a {local_objects[0]} that is defined in a function; pass `.options` to `clean`"
            )

        def make_relative(path: str) -> str:
            return Path(os.path.relpath(Path(path).resolve(), directory)).as_posix()

        if self.chosen.labels:
            options["labels"] = make_relative(self.chosen.labels)
        if self.chosen.dictionaries:
            options["dictionaries"] = list(map(make_relative, self.chosen.dictionaries))
        comments = [SIGNATURE, *(f"Loosens {change}." for change in self.loosened)]
        return "".join(f"# {comment}\n" for comment in comments) + tomli_w.dumps(options)

    def _render_page(self) -> str:
        start_weights, verdict = get_active_weights(self.start), self.goal.verdict
        weights = {f"weight of {name}": (start_weights.get(name), new) for name, new in self.chosen.weights.items()}
        operating_points = {"before": self.before[verdict], "after": self.after[verdict]}
        return render_template(
            Path(__file__).with_name("curves.html"),
            calibration=self,
            signature=SIGNATURE,
            width=PLOT_WIDTH,
            height=PLOT_HEIGHT,
            changes=self.changes | weights,
            measure_lines=build_plot_lines(self.measure_curves, {}),
            policy_lines=build_plot_lines(self.policy_curves, operating_points),
        )

    def _describe_method(self) -> str:
        after = self.after[self.goal.verdict]
        fitted = "thresholds" if self.chosen.weights == self.start.weights else "weights and thresholds"
        model_labelled = f", {self.model_labelled_count:,} model-labelled" if self.model_labelled_count else ""
        sources = ", ".join(Path(source).name for source in self.sources)
        encoder = f", with {Path(self.profile.model).name}" if self.profile.model else ""
        loosened = f" Looser than the defaults: {'; '.join(self.loosened)}." if self.loosened else ""
        return (
            f"The {fitted} were chosen for {self.goal}, on {self.pair_count:,} labelled pairs ({self.same_count:,} the "
            f"same{model_labelled}) from {sources}{encoder}. Cross-validated, with 95% intervals: precision "
            f"{after.precision}, recall {after.recall}, F1 {after.f1}.{loosened}"
        )

    def _get_policy(self, settings: Settings) -> dict[str, Any]:
        names = ("guards", "drop_threshold", "review_threshold", "near_threshold")
        policy = {name: getattr(settings, name) for name in names}
        return policy | {"semantic_threshold": get_semantic_threshold(settings, self.profile)}


def check_recipe_path(path: Path, *, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Raise `DedupError` unless a recipe and its page may be written to `path` and its .html sibling."""
    if path.suffix != ".toml":
        raise DedupError(f"the file name of a recipe must end in .toml, got {path}")
    inputs = list(inputs)
    for output_path in (path, path.with_suffix(".html")):
        check_output_file(output_path, inputs=inputs, overwrite=overwrite, is_own_file=_has_signature)


def _has_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(200)
