"""Every option and its default. The names are the same in Python, on the command line and in a TOML recipe."""

import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal, Self, get_args

import msgspec

from hf_dedup.errors import DedupError
from hf_dedup.recipes import read_recipe_options
from hf_dedup.runtime.plugins import get_import_path
from hf_dedup.typing import PathLike

LAYERS = ("exact", "near", "template", "semantic")
# In order of precedence: of two findings with the same verdict, a row reports the earlier reason.
Reason = Literal[
    "leak", "rule", "empty", "conflict", "defect", "exact", "off_topic", "template", "near", "semantic", "anomaly",
    "redundant",
]  # fmt: skip
Side = Literal["context", "prompt", "response", "rejected", "label", "media"]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Fraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]

REASONS: tuple[Reason, ...] = get_args(Reason)
DUPLICATE_REASONS = ("exact", "near", "semantic")  # a row with one of these is dropped in favour of its match


def define_option(default: Any, help_text: str, *, accepts_objects: bool = False) -> Any:
    """Create a `Settings` field. With `accepts_objects`, Python callers may pass an object instead of its name."""
    return field(default_factory=lambda: default, metadata={"help": help_text, "objects": accepts_objects})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of one run. `Settings.from_options` reads a recipe and validates every value."""

    # Comparison
    layers: tuple[str, ...] = define_option(LAYERS, "The layers to run, each by name or as MODULE:NAME.")
    on: Literal["row", "prompt", "response"] = define_option("row", "The part of a row that is compared.")
    columns: tuple[str, ...] = define_option((), "Fields to compare, as FIELD or SIDE=FIELD. Default: by the layout.")
    eval_splits: tuple[str, ...] | None = define_option(
        None, "Parts that are never changed. Default: detected from split and file names."
    )

    # Reading
    encoding: str | None = define_option(None, "Text encoding of the input files. Default: detected.")
    delimiter: str | None = define_option(None, "CSV field separator. Default: detected.")
    bad_lines: Literal["error", "set_aside"] = define_option(
        "error", "Stop at a malformed line, or copy it to a separate file."
    )

    # Policy
    keep: str = define_option("first", "Which duplicate is kept: first, longest, max:COLUMN or min:COLUMN.")
    drop: tuple[Reason, ...] = define_option(
        ("leak", "exact", "near", "semantic", "empty", "rule"), "Reasons that may drop a row; others go to review."
    )
    max_per_template: Count | None = define_option(None, "Keep this many rows of a template family, the most varied.")
    max_per_group: Count | None = define_option(None, "Keep this many rows of a group, the best by `keep`.")
    size: Count | Fraction | None = define_option(
        None, "Keep the rows that cover most requests: a row count, or a fraction such as 0.5."
    )
    labels: str | None = define_option(None, "A file of review labels, which override verdicts.")

    # Thresholds
    near_threshold: Share = define_option(0.8, "Minimum n-gram Jaccard similarity of a candidate pair.")
    template_threshold: Share = define_option(0.55, "Minimum skeleton similarity within a template family.")
    semantic_threshold: Share | None = define_option(None, "Minimum cosine of a candidate pair. Default: by the model.")
    neighbours: Count = define_option(8, "Nearest neighbours by embedding that each row is compared with.")
    score: Literal["fitted", "classic"] = define_option(
        "fitted", "The fitted pair score, or a weighted sum of similarities."
    )
    weights: dict[str, float] = define_option({}, "Weights that replace the score's own, by feature name.")
    review_threshold: Share = define_option(0.65, "Minimum score that sends an unguarded pair to review.")
    drop_threshold: Share = define_option(0.7, "Minimum pair score that drops a reworded row.")
    guards: Literal["words", "facts", "none"] = define_option(
        "words", "What blocks a drop: a changed content word; only numbers, names, negation and roles; or nothing."
    )
    leak_review_threshold: Share = define_option(0.25, "Minimum leak score that sends a row to review.")
    leak_threshold: Share = define_option(0.5, "Minimum leak score that drops a row.")
    calibration: str | None = define_option(None, "How the thresholds were chosen, for the card.")

    # Text
    ngram: Annotated[int, msgspec.Meta(ge=1, le=32)] = define_option(2, "Tokens in an n-gram.")
    unit: Literal["token", "char", "word"] = define_option(
        "token", "The n-gram unit: words with each Chinese character alone, characters, or segmented words."
    )
    masks: tuple[str, ...] = define_option((), "Regular expressions; all matches of one count as the same token.")
    tokenizer: str | Callable[[str], Sequence[str]] | None = define_option(
        None, "Word segmenter: jieba, MODULE:FUNCTION or a callable. Default: rjieba.", accepts_objects=True
    )
    dictionaries: tuple[str, ...] = define_option((), "jieba dictionary files.")
    words: tuple[str, ...] = define_option((), "Words that the segmenter must not split.")
    search_mode: bool = define_option(False, "Also split long Chinese words, as jieba's search mode does.")
    stop_words: tuple[str, ...] = define_option((), "Additional words to exclude from skeletons.")

    # Embeddings
    model: str | Callable[[list[str]], Any] | None = define_option(
        None,
        "A sentence-transformers model (Hub id or directory) or a callable. Default: by language.",
        accepts_objects=True,
    )
    model_prompt: str = define_option("", "A prefix that the model requires before each text, such as 'query: '.")
    device: str | None = define_option(None, "The encoder's device, such as cpu or cuda. Default: a GPU if available.")
    centre: bool = define_option(False, "Subtract the corpus's mean embedding, for a narrow domain.")

    # Filters
    topics: tuple[str, ...] = define_option((), "Phrases that describe the topics to keep.")
    topic_threshold: Share | None = define_option(None, "Minimum similarity to a topic. Default: from the data.")
    anomaly_share: Share = define_option(0.0, "Share of rows to flag as anomalies.")
    rules: dict[str, str] = define_option({}, "Named regular expressions that flag a row. SIDE:NAME tests one side.")
    min_length: Count | dict[Side, Count] | None = define_option(None, "Minimum characters: N, or SIDE=N,SIDE=N.")
    max_length: Count | dict[Side, Count] | None = define_option(None, "Maximum characters: N, or SIDE=N,SIDE=N.")
    refusals: bool = define_option(False, "Flag stock refusals as defects.")
    max_opening_share: Fraction | None = define_option(None, "Maximum share of responses with the same first words.")
    known_bad: tuple[str, ...] = define_option((), "Confirmed bad rows: a data set, or COLUMN=VALUE within this one.")
    passages: bool = define_option(False, "Find passages that long rows share.")

    @classmethod
    def from_options(cls, recipe: PathLike | None = None, **options: Any) -> Self:
        """Return the defaults, overridden by `recipe` (a TOML file or a shipped name) and then by `options`.

        >>> Settings.from_options("fast", layers="exact,near").get_overrides()
        {'layers': ('exact', 'near'), 'model': 'static'}
        """
        return cls(**read_recipe(recipe) | {name: _validate_option(name, value) for name, value in options.items()})

    def __post_init__(self) -> None:
        if unknown := [name for name in self.layers if name not in LAYERS and ":" not in name]:
            raise DedupError(f"bad value {unknown[0]!r} for layers: expected {', '.join(LAYERS)} or MODULE:NAME")
        if self.keep not in ("first", "longest") and not self.keep.startswith(("max:", "min:")):
            raise DedupError(f"keep must be first, longest, max:COLUMN or min:COLUMN, not {self.keep!r}")
        if self.model_prompt and self.model is None:
            raise DedupError(f"model_prompt={self.model_prompt!r} requires `model`; the default models take no prompt")

    @property
    def needs_encoder(self) -> bool:
        return bool("semantic" in self.layers or self.topics or self.anomaly_share or self.known_bad)

    @property
    def min_leak_score(self) -> float:
        """The lowest leak score that is recorded."""
        return min(self.leak_review_threshold, self.leak_threshold)

    def as_dict(self) -> dict[str, Any]:
        """Return every setting as JSON values, with objects as MODULE:NAME."""
        values: dict[str, Any] = msgspec.to_builtins(vars(self), enc_hook=get_import_path)
        return values

    def get_overrides(self) -> dict[str, Any]:
        """Return the settings that differ from the defaults."""
        defaults = Settings().as_dict()
        return {name: value for name, value in self.as_dict().items() if value != defaults[name]}


OPTIONS = {setting.name: setting for setting in fields(Settings)}
TEXT_OPTIONS = ("ngram", "unit", "masks", "tokenizer", "dictionaries", "words", "search_mode", "stop_words")
MODEL_OPTIONS = ("model", "model_prompt", "device")


def read_recipe(recipe: PathLike | None) -> dict[str, Any]:
    """Return the validated options of `recipe`."""
    return {name: _validate_option(name, value) for name, value in read_recipe_options(recipe).items()}


def is_list_option(name: str) -> bool:
    return str(OPTIONS[name].type).startswith("tuple")


def _validate_option(name: str, value: Any) -> Any:
    """Convert `value` to the type of the option `name`. Command-line strings are accepted for every type."""
    if name not in OPTIONS:
        suggestions = difflib.get_close_matches(name, OPTIONS, n=1)
        raise DedupError(f"there is no option {name!r}" + "".join(f"; did you mean {s!r}?" for s in suggestions))
    setting = OPTIONS[name]
    if setting.metadata["objects"]:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if name == "columns" and isinstance(value, Mapping):
        value = [f"{side}={column}" for side, column in value.items()]
    if is_list_option(name) and isinstance(value, str | os.PathLike):
        value = [value]
    if name in ("layers", "drop") and isinstance(value, list | tuple):
        value = [word.strip() for words in value for word in str(words).split(",") if word.strip()]
    if name in ("min_length", "max_length") and isinstance(value, str) and "=" in value:
        value = dict(entry.strip().partition("=")[::2] for entry in value.split(","))
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=str), setting.type, strict=False)
    except msgspec.ValidationError as error:
        raise DedupError(f"bad value {value!r} for {name}: {error}. {setting.metadata['help']}") from None
