"""Render the dataset card. It is published unchanged, so it contains no local path and no text of a single row."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import yaml

from hf_dedup.explain.pages import create_environment
from hf_dedup.publish.descriptions import LEAK_KIND_DESCRIPTIONS, REASON_DESCRIPTIONS
from hf_dedup.publish.origins import get_public_name, strip_local_paths
from hf_dedup.publish.splits import CONFIG_DIRECTORIES, SIGNATURE, Config
from hf_dedup.publish.summary import Summary, replace_path_entries, summarise_run
from hf_dedup.run import Run

SECTION_START, SECTION_END = "<!-- hf-dedup:start -->", "<!-- hf-dedup:end -->"
SECTION = re.compile(f"^{SECTION_START}$.*?^{SECTION_END}$", re.DOTALL | re.MULTILINE)
FRONT_MATTER = re.compile(r"\s*---\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.DOTALL)
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# These keys describe the files of the source dataset, and would prevent the new files from loading.
FILE_METADATA_KEYS = {"configs", "config_names", "dataset_info", "dataset_size", "download_size", "size_categories"}
MERGED_METADATA_KEYS = {"license", "language", "tags"}
# A phrase is quoted only if it is this common, so that the card cannot reveal the text of a few rows.
MIN_PHRASE_ROWS, MIN_PHRASE_SHARE = 20, 0.01
MAX_LISTED_PHRASES = 5


class _CodeBlock(str):
    """Markdown that is already escaped as an indented code block."""


def render_card(run: Run, configs: Sequence[Config] = (), existing: str = "", *, summary: Summary | None = None) -> str:
    """Return the text of the dataset card, including the metadata and prose of the sources' cards.

    Args:
        run: The run to describe.
        configs: The `configs` entries of the front matter.
        existing: The current card of the repository. Only its hf-dedup section and `configs` are replaced.
        summary: `summarise_run(run)`, if it is already computed.

    Example:
        `DatasetCard(render_card(result.run))`
    """
    metadata, prose = parse_card(existing)
    summary = replace_path_entries(summary or summarise_run(run), strip_local_paths(run))
    own_names = [config["config_name"] for config in configs if str(config.get("description")).startswith(SIGNATURE)]
    body = _load_template().render(
        summary,
        layout_configs=[name for name in own_names if name not in CONFIG_DIRECTORIES],
        judges=[entry | {"model": get_public_name(entry["model"])} for entry in summary["model_labels"]],
        reason_descriptions=REASON_DESCRIPTIONS,
        leak_kind_descriptions=LEAK_KIND_DESCRIPTIONS,
        common_phrases={kind: _select_public_phrases(summary["phrases"][f"{kind}s"]) for kind in ("opening", "phrase")},
        split_names={part["name"]: part["split"] for part in summary["parts"]},
    )
    section = f"{SECTION_START}\n{body.strip()}\n{SECTION_END}"
    has_section = SECTION.search(prose)
    source_cards = dict.fromkeys(part.card for part in run.parts if part.card)
    for source_metadata, source_prose in map(parse_card, source_cards):
        _inherit_metadata(metadata, source_metadata)
        if not has_section and (source_prose := SECTION.sub("", source_prose).strip()) not in prose:
            prose = f"{prose}\n\n{source_prose}"
    _inherit_metadata(metadata, {"tags": ["hf-dedup"]})
    if configs:
        metadata["configs"] = list(configs)
    prose = SECTION.sub(lambda _: section, prose, count=1) if has_section else f"{prose}\n\n{section}"
    return format_card(metadata, prose)


def parse_card(text: str) -> tuple[dict[str, Any], str]:
    """Split a card into metadata and prose. Front matter that is not a YAML mapping is treated as prose."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    front_matter = FRONT_MATTER.match(text)
    try:
        metadata = (yaml.safe_load(front_matter[1] or "") or {}) if front_matter else None
    except (yaml.YAMLError, ValueError):
        metadata = None
    if front_matter and isinstance(metadata, dict):
        return metadata, text[front_matter.end() :].strip()
    return {}, text.strip()


def format_card(metadata: dict[str, Any], prose: str) -> str:
    """Join metadata and prose into a card. This is the inverse of `parse_card`."""
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n\n{prose.strip()}\n"


def ensure_list(value: Any) -> list[Any]:
    """Return a metadata value as a list. Cards may give a single value in place of a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def _inherit_metadata(metadata: dict[str, Any], source_metadata: dict[str, Any]) -> None:
    for key, value in source_metadata.items():
        if key not in FILE_METADATA_KEYS and metadata.setdefault(key, value) != value and key in MERGED_METADATA_KEYS:
            existing = ensure_list(metadata[key])
            metadata[key] = existing + [entry for entry in ensure_list(value) if entry not in existing]


def _select_public_phrases(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    common = [entry for entry in entries if entry["rows"] >= MIN_PHRASE_ROWS and entry["share"] >= MIN_PHRASE_SHARE]
    return common[:MAX_LISTED_PHRASES]


def _escape_value(value: Any) -> str:
    """Format a value that the template prints, and escape it so that Markdown renders it as text."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.6g}"
        case dict():
            return ", ".join(f"{_escape_value(name)} = {_escape_value(entry)}" for name, entry in value.items())
        case list() | tuple():
            return ", ".join(_escape_value(str(entry)) for entry in value)
        case _CodeBlock():
            return value
    return MARKDOWN_SYNTAX.sub(lambda match: f"\\{match[0]}", CONTROL_CHARACTERS.sub(" ", str(value)))


def _format_code_block(text: str) -> _CodeBlock:
    """Indent `text` as a code block. Unlike a fenced block, its content cannot close it."""
    return _CodeBlock("\n".join(f"    {CONTROL_CHARACTERS.sub(' ', line)}" for line in text.split("\n")))


@cache
def _load_template() -> jinja2.Template:
    environment = create_environment(Path(__file__).parent, finalize=_escape_value)
    environment.filters.update(code=_format_code_block, percent="{:.1%}".format)
    return environment.get_template("card.md.jinja")
