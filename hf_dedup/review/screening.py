"""Test a judge on built-in questions with known answers, before it labels any row."""

import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from hf_dedup.review.prompts import Question, Reply

# The wrong answers that drop a good row or clear a leak, by kind. One of them fails the test.
HARMFUL_ANSWERS = {"pair": (True,), "leak": (True, False), "row": (False,)}
MAX_HARMLESS_MISSES = 1  # in one set of questions: other wrong answers, "unsure", and malformed replies


def load_screening_questions(language: str, kind: str) -> list[tuple[Question, bool]]:
    """Return the built-in questions of one language and kind, each with its expected answer."""
    tables = tomllib.loads(Path(__file__).with_name("screening.toml").read_text(encoding="utf-8"))
    return [(_build_question(kind, first, second), expected) for expected, first, second in tables[language][kind]]


def find_screening_failure(ask: Callable[[Question], Reply], language: str, kind: str, concurrency: int) -> str | None:
    """Ask one set of built-in questions, and describe the reply that fails it, or return None if the judge passes."""
    miss_count = 0
    with ThreadPoolExecutor(concurrency) as executor:
        for batch in batched(load_screening_questions(language, kind), concurrency):
            replies = executor.map(ask, [question for question, _ in batch])
            for (question, expected), reply in zip(batch, replies, strict=True):
                if reply.is_yes == expected:
                    continue
                miss_count += 1
                if reply.is_yes in HARMFUL_ANSWERS[kind] or miss_count > MAX_HARMLESS_MISSES:
                    return _describe_miss(question, reply)
    return None


def _build_question(kind: str, first: str, second: str) -> Question:
    if kind == "pair":
        return Question.from_pair({"prompt": first}, {"prompt": second})
    if kind == "leak":
        return Question.from_leak({"prompt": first}, second)
    return Question.from_row({"prompt": first, "response": second})


def _describe_miss(question: Question, reply: Reply) -> str:
    texts = " and ".join(f"“{text}”" for text in question.texts.values())
    if reply.is_yes is None:
        return f"it gave no answer on {texts} ({reply.reason or 'unsure'})"
    return f"it wrongly answered {'yes' if reply.is_yes else 'no'} on {texts}"
