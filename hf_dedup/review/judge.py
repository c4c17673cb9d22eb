"""Answer a review queue with a language model, and write the answers as model-labelled labels."""

import math
import os
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hf_dedup.errors import DedupError
from hf_dedup.publish.output_directory import load_run
from hf_dedup.result import Result
from hf_dedup.review.answers import LABELS_FILE, Answers
from hf_dedup.review.chat_models import (
    ChatModel,
    EndpointModel,
    LocalModel,
    RequestError,
    UnreadablePromptError,
    get_model_name,
)
from hf_dedup.review.prompts import (
    ITEM_CAPTION,
    Question,
    Reply,
    build_questions,
    format_reason,
    load_prompts,
    parse_reply,
)
from hf_dedup.review.queue import Entry
from hf_dedup.review.screening import find_screening_failure
from hf_dedup.runtime.files import check_output_file
from hf_dedup.runtime.progress import print_notice, show_progress
from hf_dedup.scoring.labels import Answer
from hf_dedup.typing import PathLike

MAX_CONSECUTIVE_FAILURES = 5  # entries whose requests failed after all retries; then the endpoint is taken to be down

type Task = tuple[Entry, list[Question]]


@dataclass
class JudgeSummary:
    """What one call of `judge_queue` did, counted in queue entries."""

    model: str
    labels_path: Path
    answers: Counter[str] = field(default_factory=Counter)  # by answer: same, different, good or bad
    abstained: int = 0  # the model was unsure, could not read the text, or did not reply in the expected form
    failed: int = 0  # the request failed; the next call asks again
    skipped: int = 0  # not sent: left to a person, or of a language or kind for which the model was refused

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {answer}" for answer, count in sorted(self.answers.items()))
        headline = f"{self.model} labelled {self.answers.total():,} entries"
        lines = [f"{headline} ({counts}) in {self.labels_path}" if counts else headline]
        remainders = {
            "got no usable answer, and stay in review": self.abstained,
            "failed; run the command again to retry them": self.failed,
            "were not sent, and are left to a person": self.skipped,
        }
        return "\n".join(lines + [f"{count:,} {text}" for text, count in remainders.items() if count])


def judge_queue(
    source: Result | PathLike,
    model: str,
    *,
    url: str | None = None,
    labels: PathLike | None = None,
    limit: int | None = None,
    dropped: bool = False,
    reasons: Sequence[str] = (),
    sample: PathLike | None = None,
    concurrency: int = 8,
    timeout: float = 120,
) -> JudgeSummary:
    """Let a language model answer the unanswered entries of a run's review queue.

    The model first answers built-in questions with known answers, and is refused if it fails them. Each label is
    saved as it arrives, so a later call continues where an interrupted one stopped.

    Args:
        source: A result, or the output directory that it was saved to.
        model: A Hub id or directory for `transformers`, or with `url`, the endpoint's name for the model.
        url: The base URL of an OpenAI-compatible API, whose key is read from OPENAI_API_KEY. Without it, no text
            leaves the machine.
        labels: The label file. It defaults to labels.jsonl in the output directory, and is required for a result.
        limit: The maximum number of entries to ask about.
        dropped: Ask about the dropped rows, instead of the rows marked review.
        reasons: Ask only about rows with these reasons.
        sample: Ask about the pairs in this file from `draw_sample`, instead of the queue.
        concurrency: The number of concurrent requests to `url`. A local model answers one question at a time.
        timeout: The timeout of one request to `url`, in seconds.

    Returns:
        The numbers of entries that were labelled, abstained on, failed and skipped.

    Example:
        `judge_queue("out", "my-model", url="http://localhost:8000/v1", limit=100)`
    """
    _validate_arguments(model, limit, concurrency, timeout)
    endpoint = None if url is None else EndpointModel(model, url, timeout)
    answers = _load_answers(source, labels)
    summary = JudgeSummary(get_model_name(model, url), answers.path)
    reasons = reasons.split(",") if isinstance(reasons, str) else reasons
    entries = answers.list_entries(dropped=dropped, reasons=reasons, sample=Path(sample) if sample else None)
    tasks = _select_tasks(answers, entries, limit, summary)
    if not tasks:
        return summary

    print_notice(_describe_transfer(tasks, model, url))
    chat_model, concurrency = (endpoint, concurrency) if endpoint else (LocalModel(model), 1)
    accepted_tasks = _screen_model(chat_model, tasks, concurrency, summary.model)
    summary.skipped += len(tasks) - len(accepted_tasks)
    _TaskRunner(chat_model, answers, summary).run_tasks(accepted_tasks, concurrency)
    return summary


def ask_question(chat_model: ChatModel, question: Question) -> Reply:
    """Ask one question and parse the reply. A prompt that the model cannot read gives a reply without an answer."""
    try:
        return parse_reply(chat_model.generate_reply(load_prompts()["instructions"], question.format_prompt()))
    except UnreadablePromptError as error:
        return Reply(None, str(error))


class _TaskRunner:
    """Runs tasks in threads. Each thread saves its own answer, so that an interruption loses no finished request."""

    def __init__(self, chat_model: ChatModel, answers: Answers, summary: JudgeSummary) -> None:
        self._chat_model, self._answers, self._summary = chat_model, answers, summary
        self._lock, self._is_stopping = threading.Lock(), threading.Event()
        self._consecutive_failures = 0

    def run_tasks(self, tasks: list[Task], concurrency: int) -> None:
        with ThreadPoolExecutor(concurrency) as executor, show_progress("Judging", len(tasks), "entries") as advance:
            try:
                for future in as_completed([executor.submit(self._run_task, *task) for task in tasks]):
                    future.result()
                    advance(1)
            except KeyboardInterrupt:
                print_notice("saving the requests in progress; run the command again to continue")
                raise
            finally:
                self._is_stopping.set()

    def _run_task(self, entry: Entry, questions: list[Question]) -> None:
        if self._is_stopping.is_set():
            return
        try:
            match_index, reply = self._ask_questions(questions)
            with self._lock:
                self._record_reply(entry, match_index, reply)
        except RequestError as error:
            self._record_failure(error)
        except BaseException:
            self._is_stopping.set()  # for example, the disk is full, so further replies could not be saved
            raise

    def _ask_questions(self, questions: list[Question]) -> tuple[int, Reply]:
        """Return the index and reply of the deciding question: the first yes, else an abstention, else the first no."""
        replies = []
        for question in questions:
            replies.append(ask_question(self._chat_model, question))
            if replies[-1].is_yes:
                break
        answers = [reply.is_yes for reply in replies]
        index = next(answers.index(answer) for answer in (True, None, False) if answer in answers)
        is_yes, reason = replies[index]
        if is_yes is not None and not reason:
            reason = self._ask_for_reason(questions[index], is_yes)
        return index, Reply(is_yes, reason)

    def _ask_for_reason(self, question: Question, is_yes: bool) -> str | None:
        """Ask separately for the reason, which small models omit. The answer counts even if this request fails."""
        prompts = load_prompts()
        request = prompts["reason_request"].format(answer="yes" if is_yes else "no")
        try:
            text = self._chat_model.generate_reply(
                prompts["reason_instructions"], f"{question.format_prompt()}\n{request}"
            )
        except (RequestError, UnreadablePromptError):
            return None
        return format_reason(text)

    def _record_reply(self, entry: Entry, match_index: int, reply: Reply) -> None:
        self._consecutive_failures, model = 0, self._summary.model
        if reply.is_yes is None:
            self._answers.record_abstention(entry, model=model, reason=reply.reason)
            self._summary.abstained += 1
            return
        choices: tuple[Answer, Answer] = ("bad", "good") if entry.kind == "row" else ("different", "same")
        selected = entry.select_match(match_index) if match_index else entry
        self._answers.record_answers([(selected, choices[reply.is_yes])], model=model, reason=reply.reason)
        self._summary.answers[choices[reply.is_yes]] += 1

    def _record_failure(self, error: RequestError) -> None:
        with self._lock:
            self._summary.failed += 1
            self._consecutive_failures += 1
            if self._summary.failed == 1:
                print_notice(str(error))
            if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
                self._is_stopping.set()
                raise DedupError(
                    f"stopped after {MAX_CONSECUTIVE_FAILURES} entries failed in a row ({error}). The labels so far "
                    f"are in {self._answers.path}; run the command again to continue"
                )


def _validate_arguments(model: str, limit: int | None, concurrency: int, timeout: float) -> None:
    if not isinstance(model, str) or not model.strip():
        raise DedupError(f"the judge must be the name of a model, got {model!r}")
    for name, value in {"limit": limit, "concurrency": concurrency, "timeout": timeout}.items():
        if value is not None and not 0 < value < math.inf:
            raise DedupError(f"{name} must be a positive number, got {value}")


def _load_answers(source: Result | PathLike, labels: PathLike | None) -> Answers:
    if not isinstance(source, Result):
        answers = Answers(load_run(Path(source)), Path(labels or os.path.join(source, LABELS_FILE)))
    elif labels is None:
        raise DedupError("pass labels=FILE with a result, or pass the output directory that it was saved to")
    else:
        answers = Answers(source.run, Path(labels))
    check_output_file(answers.path, overwrite=True)  # fail before the first request if the file is not writable
    return answers


def _select_tasks(answers: Answers, entries: list[Entry], limit: int | None, summary: JudgeSummary) -> list[Task]:
    """Return the first `limit` entries that are unanswered and that the model can be asked about."""
    tasks: list[Task] = []
    for entry in answers.remove_abstained(entries, summary.model):
        if len(tasks) == limit:
            break
        if answers.get_answer(entry) is not None:
            continue
        # A model's answer must not undo a person's "good" by dropping the row for another reason.
        row_label = answers.get_deciding_label(Entry("row", entry.row))
        if not (row_label and not row_label.model) and (questions := build_questions(answers.run, entry)):
            tasks.append((entry, questions))
        else:
            summary.skipped += 1
    return tasks


def _describe_transfer(tasks: list[Task], model: str, url: str | None) -> str:
    rows = {row for entry, _ in tasks for row in (entry.row, *(entry.matches if entry.kind == "pair" else ()))}
    if url is None:
        return f"{model} will read {len(rows):,} rows for {len(tasks):,} entries on this machine; no text is sent"
    item_count = len({question.texts.get(ITEM_CAPTION) for _, questions in tasks for question in questions} - {None})
    items = f" and {item_count:,} benchmark items" * bool(item_count)
    return f"sending up to {len(rows):,} rows{items} to {url} (model {model}), for {len(tasks):,} entries"


def _screen_model(chat_model: ChatModel, tasks: list[Task], concurrency: int, model_name: str) -> list[Task]:
    """Return the tasks of the languages and kinds whose built-in questions the model passes, or raise `DedupError`."""
    ask = partial(ask_question, chat_model)
    required = [{(question.language, question.kind) for question in questions} for _, questions in tasks]
    passed, failures = set(), []
    for language in sorted({language for sets in required for language, _ in sets}):
        # The pairs come first in every language: they are the largest set, so a guessing model rarely passes them.
        kinds = {kind for sets in required for other_language, kind in sets if other_language == language}
        for kind in dict.fromkeys(["pair", *sorted(kinds)]):
            if failure := find_screening_failure(ask, language, kind, concurrency):
                failures.append(f"the built-in {language} {kind} questions: {failure}")
                if kind == "pair":
                    break
            else:
                passed.add((language, kind))
    accepted = [task for task, sets in zip(tasks, required, strict=True) if sets <= passed]
    if not accepted:
        raise DedupError(
            f"{model_name} is refused as a judge, because its labels could drop good rows. It failed "
            f"{'; and '.join(failures)}. No label was written; try a larger model"
        )
    for failure in failures:
        print_notice(f"entries of this language and kind stay in review, because {model_name} failed {failure}")
    return accepted
