"""The settings and the model that an index is bound to, because its stored keys and vectors depend on them."""

import json
from typing import Any

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, STATIC, Encoder, load_multilingual_encoder
from hf_dedup.errors import DedupError
from hf_dedup.index.catalogue import Catalogue
from hf_dedup.settings import LAYERS, TEXT_OPTIONS, Settings, read_recipe
from hf_dedup.typing import PathLike

BOUND_OPTIONS = ("layers", "on", "near_threshold", "centre", *TEXT_OPTIONS)
BOUND_MODEL_OPTIONS = ("model", "model_prompt")  # with the semantic layer only
DEFAULT_MODEL = MULTILINGUAL  # since a later batch may be in any language
# The default model is not inherited: as `settings.model` it would also replace the models of the leak scan.
INHERITED_VALUES = {"model": (ENGLISH, STATIC), "tokenizer": (None, "jieba")}


def get_bound_options(settings: Settings) -> dict[str, Any]:
    """Return the options that an index records, as they are after a JSON round trip."""
    values = json.loads(json.dumps(settings.as_dict())) | {"layers": sorted(set(settings.layers))}
    values["model"] = values["model"] or DEFAULT_MODEL
    names = [*BOUND_OPTIONS, *(BOUND_MODEL_OPTIONS if "semantic" in settings.layers else ())]
    return {name: values[name] for name in names}


def resolve_settings(catalogue: Catalogue, recipe: PathLike | None, options: dict[str, Any]) -> Settings:
    """Return the index's recorded options overridden by `recipe` and `options`. A conflicting value is an error."""
    recorded = catalogue["settings"] or {}
    if "model" in recorded:
        recorded = {"model_prompt": ""} | recorded  # recorded since 0.3.0
    inherited = {name: value for name, value in recorded.items() if _is_inherited(name, value)}
    if "model" not in inherited | read_recipe(recipe) | options:
        inherited.pop("model_prompt", None)  # invalid without its model, whose absence is reported by name later
    settings = Settings.from_options(**inherited | read_recipe(recipe) | options)
    for name, value in get_bound_options(settings).items():
        # Two names can refer to one model, so `load_index_encoder` compares revisions instead.
        if name != "model" and recorded.get(name, value) != value:
            raise _create_mismatch_error(catalogue, name, recorded[name], value)
    return settings


def load_index_encoder(catalogue: Catalogue, settings: Settings) -> Encoder | None:
    """Return the encoder of the stored vectors, or None without the semantic layer. Another model is an error."""
    if "semantic" not in settings.layers:
        return None
    encoder, profile = load_multilingual_encoder(settings), catalogue["profile"]
    if profile and profile["revision"] != encoder.revision:
        recorded_model = f"{profile['model']}@{profile['revision']}"
        raise _create_mismatch_error(catalogue, "model", recorded_model, f"{encoder.name}@{encoder.revision}")
    if profile and (profile["model"] == STATIC) != (encoder.name == STATIC):  # it has its teacher model's revision
        raise _create_mismatch_error(catalogue, "model", profile["model"], encoder.name)
    return encoder


def _is_inherited(name: str, value: Any) -> bool:
    """Return False for a value that can name code to import. It must come from the caller, and never from a file."""
    if name == "layers":
        return set(value) <= set(LAYERS)
    return name not in INHERITED_VALUES or value in INHERITED_VALUES[name]


def _create_mismatch_error(catalogue: Catalogue, name: str, recorded_value: Any, value: Any) -> DedupError:
    return DedupError(
        f"the index {catalogue.directory} was built with {name}={recorded_value!r}, not {value!r}; "
        f"pass the same {name}, or create another index"
    )
