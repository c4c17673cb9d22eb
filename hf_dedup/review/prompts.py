"""Turn queue entries into questions for a language model, and parse its replies."""

import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hf_dedup.explain.comparison import get_record, get_row_sides, split_at_hit
from hf_dedup.review.queue import Entry
from hf_dedup.run import Run
from hf_dedup.text.printable import make_excerpt

# A longer question is not asked. Truncating it could hide the one difference between two rows.
MAX_QUESTION_CHARACTERS = 16_000
HIT_CONTEXT_CHARACTERS = 1000  # on each side of a leak's hit, in a row that is too long to send whole
MAX_REASON_CHARACTERS = 200
ROW_QUESTION_REASONS = ("empty", "defect", "anomaly")  # other findings follow a user's policy that a model cannot know
ITEM_CAPTION = "Benchmark item"

CHINESE_CHARACTER = re.compile(r"[\u3400-\u9fff]")
THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
# The answer must be followed by punctuation or nothing, so that "No doubt they match" is not read as "no". The
# lookahead rejects an echo of the instructions, "yes, no or unsure".
REPLY = re.compile(r"\**(yes|no|unsure)(?!, no or)\**(?: *(?:[:：.,，]|[-–—] )\** *(.*))?", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    """A yes-or-no question about some texts. `kind` is "pair", "leak" or "row"."""

    kind: str
    texts: Mapping[str, str]  # by caption

    @classmethod
    def from_pair(cls, a: Mapping[str, str], b: Mapping[str, str]) -> "Question":
        return cls("pair", _caption_sides("A", a) | _caption_sides("B", b))

    @classmethod
    def from_leak(cls, sides: Mapping[str, str], item: str) -> "Question":
        return cls("leak", _caption_sides("Row", sides) | {ITEM_CAPTION: item})

    @classmethod
    def from_row(cls, sides: Mapping[str, str]) -> "Question":
        texts = {side.capitalize(): text for side, text in sides.items()}
        return cls("row", texts | {"Response": sides.get("response", "")})

    @property
    def character_count(self) -> int:
        return sum(map(len, self.texts.values()))

    @property
    def language(self) -> str:
        """Name the table of screening.toml that covers this question."""
        return "Chinese" if any(map(CHINESE_CHARACTER.search, self.texts.values())) else "English"

    def format_prompt(self) -> str:
        """Return the prompt. Each text is a JSON string on one line, so that it cannot imitate the other lines."""
        lines = [f"{caption}: {_quote_text(text)}" for caption, text in self.texts.items()]
        return "\n".join([*lines, "", load_prompts()["questions"][self.kind]])


class Reply(NamedTuple):
    """A parsed reply. `is_yes` is None if the model is unsure, or if it gave no reply in the expected form."""

    is_yes: bool | None
    reason: str | None


@cache
def load_prompts() -> dict[str, Any]:
    """Return the content of prompts.toml."""
    return tomllib.loads(Path(__file__).with_name("prompts.toml").read_text(encoding="utf-8"))


def parse_reply(text: str) -> Reply:
    """Parse a reply of one line: yes, no or unsure, and optionally punctuation and a reason.

    >>> parse_reply("No: the numbers differ.")
    Reply(is_yes=False, reason='the numbers differ.')
    >>> parse_reply("No doubt they are the same.").is_yes is None
    True
    """
    fields = REPLY.fullmatch(THINKING.sub("", text).strip())
    if fields is None:
        return Reply(None, "the reply was not in the expected form")
    return Reply({"yes": True, "no": False}.get(fields[1].lower()), format_reason(fields[2] or ""))


def format_reason(text: str) -> str | None:
    """Reduce a model's reason to one short line, or to None if it is blank."""
    return make_excerpt(THINKING.sub("", text), MAX_REASON_CHARACTERS) or None


def build_questions(run: Run, entry: Entry) -> list[Question]:
    """Return one question for each match of `entry`, or no question if the entry is left to a person.

    That is the case for a template family, where one reply would decide many rows; for a conflict, where a label is
    wrong and the data's owner must say which; for a user's rule or topic; and for texts over the length limit.
    """
    sides, reason = get_row_sides(run, entry.row), run.scores["reason"][entry.row].as_py()
    questions = []
    if entry.kind == "leak":
        questions = [_build_leak_question(run, sides, hit) for hit in entry.matches]
    elif entry.kind == "pair" and (reason != "conflict" or entry.weight):
        questions = [Question.from_pair(sides, get_row_sides(run, match)) for match in entry.matches]
    elif entry.kind == "row" and reason in ROW_QUESTION_REASONS and "media" not in sides:
        part_index = run.offsets.get_part_index(entry.row)
        questions = [Question.from_row(sides)] if run.layouts[part_index].expects_response else []
    return questions if all(question.character_count <= MAX_QUESTION_CHARACTERS for question in questions) else []


def _build_leak_question(run: Run, sides: Mapping[str, str], hit: int) -> Question:
    leak = get_record(run.leaks, hit)
    before, span, after = split_at_hit(run, leak)
    question = Question.from_leak(sides, leak["item"])
    # The hit may lie in a column that belongs to no side, such as a metadata field.
    if question.character_count <= MAX_QUESTION_CHARACTERS and any(span in text for text in sides.values()):
        return question
    window = before[-HIT_CONTEXT_CHARACTERS:] + span + after[:HIT_CONTEXT_CHARACTERS]
    return Question.from_leak({"prompt": window}, leak["item"])


def _quote_text(text: str) -> str:
    """Return `text` as a JSON string in which the Unicode line separators are escaped too."""
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False))


def _caption_sides(name: str, sides: Mapping[str, str]) -> dict[str, str]:
    return {name if sides.keys() == {"prompt"} else f"{name} {side}": text for side, text in sides.items()}
