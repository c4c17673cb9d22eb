"""Translate answers to queue entries into labels, and keep the label file up to date."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from hf_dedup.errors import DedupError
from hf_dedup.explain.comparison import get_row_sides
from hf_dedup.explain.verdict_evidence import find_retained_originals
from hf_dedup.review.queue import Entry, EntryKind, MatchLookup, build_queue, read_sample
from hf_dedup.run import Run
from hf_dedup.scoring.labels import (
    Answer,
    Label,
    append_labels,
    compute_content_key,
    list_active_answers,
    merge_labels,
    read_label_lines,
    remove_last_answer,
    resolve_label_keys,
)
from hf_dedup.text.printable import escape_control_characters
from hf_dedup.typing import IntArray, RowIndices

LABELS_FILE = "labels.jsonl"  # in an output directory
# The valid answers to each kind of entry, with the effect of each on the next run.
CHOICES: dict[EntryKind, dict[Answer, str]] = {
    "pair": {"same": "keep one", "different": "keep both"},
    "leak": {"same": "a leak, drop it", "different": "no leak"},
    "family": {"same": "keep one", "different": "keep all", "bad": "drop all"},
    "row": {"good": "keep it", "bad": "drop it"},
}
MAX_COPIES = 20  # of each row; an answer on a pair is repeated for every combination of the two rows' exact copies


def describe_label_usage(run: Run) -> str:
    """Say how many of the run's labels match its rows, because the other labels are ignored without an error."""
    answers = Answers(run, Path(str(run.settings.labels)))
    active = list_active_answers(answers.lines, answers.labels)
    matching = [answer for answer in active if answer.a in answers.rows_by_key]
    message = f"{len(matching):,} of {len(active):,} labels in {answers.path} are about these rows"
    if model_count := sum(bool(answer.model) for answer in matching):
        message += f" ({model_count:,} model-labelled)"
    if len(matching) < len(active):
        message += "; a label stops applying when its row or --columns changes"
    return escape_control_characters(message)


class Answers:
    """The labels in one file, applied to the rows of one run. Each change is on disk before its method returns."""

    def __init__(self, run: Run, path: Path) -> None:
        self.run, self.path = run, path
        self._load_labels()
        self.keys = resolve_label_keys(run, self.labels)

    @cached_property
    def rows_by_key(self) -> dict[str, int]:
        """Map each content key to the first row that has it."""
        return {key: row for row, key in reversed(list(enumerate(self.keys)))}

    def list_entries(
        self, *, dropped: bool = False, reasons: Sequence[str] = (), sample: Path | None = None
    ) -> list[Entry]:
        """Return the pairs in the file `sample`, or without one, the result of `build_queue`."""
        if sample is None:
            return build_queue(self.run, dropped=dropped, reasons=reasons)
        if dropped or reasons:
            raise DedupError("--sample cannot be combined with --dropped or --reason")
        return read_sample(sample, self.rows_by_key)

    def get_match_keys(self, entry: Entry) -> list[str]:
        """Return the content key of each row or reference item in `entry.matches`."""
        if entry.kind == "leak":
            return [compute_content_key([self.run.leaks["item"][hit].as_py()]) for hit in entry.matches]
        return [self.keys[match] for match in entry.matches]

    def get_answer(self, entry: Entry) -> Answer | None:
        """Return the active answer to `entry`, or None if it is unanswered."""
        label = self.get_deciding_label(entry)
        if label and entry.kind == "family" and label.label == "good":
            return "different"
        return label.label if label else None

    def get_deciding_label(self, entry: Entry) -> Label | None:
        """Return the active label that answers `entry`, or None if it is unanswered."""
        key = self.keys[entry.row]
        if key not in self._labelled_keys:
            return None
        if entry.kind == "row":
            return self.labels.get(frozenset([key]))
        if entry.kind == "family":
            for answer in CHOICES["family"]:
                labels = self._build_labels(entry, answer)
                if all(self._get_active_answer(label) == label.label for label in labels):
                    return self.labels[labels[0].subject]
            return None
        found = [self.labels.get(frozenset((key, match_key))) for match_key in self.get_match_keys(entry)]
        pair_labels = [label for label in found if label and label.b]
        if same_labels := [label for label in pair_labels if label.label == "same"]:
            return same_labels[0]
        return pair_labels[0] if len(pair_labels) == len(found) else self._get_earlier_group_answer(entry)

    def get_same_match_index(self, entry: Entry) -> int | None:
        """Return the index in `entry.matches` of the match that the row is labelled the same as, if there is one."""
        label = self.get_deciding_label(entry)
        if label is None or label.label != "same":
            return None
        return next(index for index, key in enumerate(self.get_match_keys(entry)) if key in label.subject)

    def record_answers(
        self, answers: Iterable[tuple[Entry, Answer]], *, model: str | None = None, reason: str | None = None
    ) -> None:
        """Write one line for each answer that changes a label. If one answer is invalid, nothing is written.

        Args:
            answers: Entries with their answers. "same" applies to an entry's first match, "different" to all.
            model: The name of the model that gave the answers, or None for a person.
            reason: The model's one-line reason.
        """
        lines = []
        for entry, answer in answers:
            if answer not in CHOICES[entry.kind]:
                choices = " or ".join(CHOICES[entry.kind])
                raise DedupError(f"the answer to a {entry.kind} entry must be {choices}, got {answer!r}")
            line, *implied = self._build_labels(entry, answer)
            changes = {label.subject: label for label in (*self._build_withdrawals(entry), *implied)}
            changes.pop(line.subject, None)
            line.implied = [label for label in changes.values() if not self._is_recorded(label, model)]
            if line.implied or not self._is_recorded(line, model):
                line.kind, line.model, line.reason = entry.kind, model, reason
                lines.append(line)
        self._append_lines(lines)

    def record_abstention(self, entry: Entry, *, model: str, reason: str | None) -> None:
        """Record that `model` gave no usable answer to `entry`. This changes no label."""
        key, match_key = self.keys[entry.row], next(iter(self.get_match_keys(entry)), None)
        self._append_lines([Label(key, None, match_key, kind=entry.kind, model=model, reason=reason)])

    def remove_abstained(self, entries: Iterable[Entry], model: str) -> list[Entry]:
        """Return `entries` without those for which an abstention of `model` is recorded."""
        abstained = {line.subject for line in self.lines if line.model == model and not line.label}
        return [
            entry
            for entry in entries
            if not abstained or frozenset([self.keys[entry.row], *self.get_match_keys(entry)[:1]]) not in abstained
        ]

    def can_undo(self) -> bool:
        """Return whether the file holds an answer that `undo_answer` would remove."""
        return any(line.kind and not line.model for line in reversed(self.lines))

    def undo_answer(self) -> Label | None:
        """Remove a person's last answer from the file and return it, or return None if there is none."""
        removed = remove_last_answer(self.path) if self.path.exists() else None
        self._load_labels()
        return removed

    def get_family_members(self, entry: Entry) -> list[int]:
        """Return the rows that an answer on a family covers: the entry's two, and those with the reason template."""
        template_id = self._template_ids[entry.row]
        members = np.flatnonzero(self._template_ids == template_id).tolist() if template_id >= 0 else []
        return list(dict.fromkeys([entry.row, *entry.matches, *members]))

    def _load_labels(self) -> None:
        self.lines = read_label_lines(self.path) if self.path.exists() else []
        self.labels = merge_labels({}, self.lines)
        self._labelled_keys: set[str] = set()
        self._group_answers: dict[str, Label] = {}
        self._index_lines(self.lines)

    def _append_lines(self, lines: list[Label]) -> None:
        append_labels(self.path, lines)
        self.lines += lines
        merge_labels(self.labels, lines)
        self._index_lines(lines)

    def _index_lines(self, lines: list[Label]) -> None:
        for line in lines:
            self._labelled_keys.update(*(label.subject for label in (line, *line.implied)))
            if line.kind == "pair" and line.label == "different" and line.weight is None:
                self._group_answers[line.a] = line

    def _get_earlier_group_answer(self, entry: Entry) -> Label | None:
        """Return the answer "different" that the row got with the matches it had in an earlier run.

        Labels remove rows from the neighbour search, so a later run can give the row a more distant match. The row
        is kept either way, so it is not asked about again. A drop, a conflict or a sampled pair is a new question.
        """
        line = self._group_answers.get(self.keys[entry.row])
        if line is None or entry.kind != "pair" or entry.weight or self.labels.get(line.subject) is not line:
            return None
        verdict, reason = (self.run.scores[name][entry.row].as_py() for name in ("verdict", "reason"))
        return line if verdict == "review" and reason != "conflict" else None

    def _get_active_answer(self, label: Label) -> Answer | None:
        active = self.labels.get(label.subject)
        return active.label if active else None

    def _is_recorded(self, label: Label, model: str | None) -> bool:
        """Return whether the file already has `label`, from the same labeller and with its calibration fields."""
        active = self.labels.get(label.subject)
        if active is None:
            return label.label is None
        has_fields = bool(active.texts or not label.texts) and bool(active.weight or not label.weight)
        return (active.label, active.model) == (label.label, model) and has_fields

    def _build_withdrawals(self, entry: Entry) -> list[Label]:
        """Return the null labels that remove the active answer to `entry`."""
        answer = self.get_answer(entry)
        if answer is None:
            return []
        # "different" labels every match, so it covers the subjects of "same" on any one of them.
        labels = self._build_labels(entry, "different" if entry.kind in ("pair", "leak") else answer)
        return [Label(label.a, None, label.b) for label in labels]

    def _build_labels(self, entry: Entry, answer: Answer) -> list[Label]:
        """Return the labels that `answer` stands for. The first is about `entry.row`."""
        if entry.kind == "pair":
            return self._build_pair_labels(entry, answer)
        if entry.kind == "leak":  # the text of a reference item is never written to the file
            item_keys = self.get_match_keys(entry)[: 1 if answer == "same" else None]
            row_keys = self._get_copy_keys([entry.row])[:MAX_COPIES]
            return [Label(key, answer, item_key) for key, item_key in product(row_keys, item_keys)]
        rows = self.get_family_members(entry) if entry.kind == "family" else [entry.row]
        if answer == "bad":  # without a label of its own, a duplicate would be kept in place of the bad row
            duplicates = np.flatnonzero(np.isin(self._originals, rows)).tolist()
            return [Label(self.keys[row], "bad") for row in (*rows, *duplicates)]
        if entry.kind == "row":
            return [Label(self.keys[entry.row], "good")]
        if answer == "same":
            (leader_key,) = self.get_match_keys(entry)
            return [Label(key, "same", leader_key) for key in self._get_copy_keys(rows) if key != leader_key]
        # "good" removes the family's finding from each row, and "different" removes the flags on its pairs.
        members = set(rows)
        return [Label(key, "good") for key in self._get_copy_keys(rows)] + [
            Label(self.keys[row], "different", self.keys[match])
            for row in rows
            for match in self._pair_matches.get_matches(row)
            if match in members and self._fingerprint_ids[row] != self._fingerprint_ids[match]
        ]

    def _build_pair_labels(self, entry: Entry, answer: Answer) -> list[Label]:
        row, matches = entry.row, list(entry.matches[:1])
        if answer == "different":
            # The queue shows a kept original in place of a dropped match, but the run scores the match itself.
            hidden = [match for match in self._pair_matches.get_matches(row) if self._originals[match] in entry.matches]
            matches = [*entry.matches, *hidden]
        row_keys = self._get_copy_keys([row])[:MAX_COPIES]
        key_pairs: list[tuple[str, str]] = []
        for match in matches:
            if self._fingerprint_ids[row] == self._fingerprint_ids[match]:  # other copies must still be dropped
                key_pairs.append((self.keys[row], self.keys[match]))
            else:
                key_pairs += product(row_keys, self._get_copy_keys([match])[:MAX_COPIES])
        labels = [Label(key, answer, match_key) for key, match_key in key_pairs]
        labels[0].texts = [get_row_sides(self.run, row), get_row_sides(self.run, matches[0])]
        labels[0].weight = entry.weight
        return labels

    def _get_copy_keys(self, rows: list[int]) -> list[str]:
        """Return the keys of `rows`, then of their exact copies, which replace them if the data is reordered."""
        sorted_ids, sorted_rows = self._rows_by_fingerprint
        ids = np.unique(self._fingerprint_ids[rows])
        bounds = zip(np.searchsorted(sorted_ids, ids), np.searchsorted(sorted_ids, ids, side="right"), strict=True)
        copies = [row for start, end in bounds for row in sorted_rows[start:end].tolist()]
        return list(dict.fromkeys(self.keys[row] for row in (*rows, *copies)))

    @cached_property
    def _fingerprint_ids(self) -> IntArray:
        ids: IntArray = self.run.scores["fingerprint"].combine_chunks().dictionary_encode().indices.to_numpy()
        return ids

    @cached_property
    def _rows_by_fingerprint(self) -> tuple[IntArray, RowIndices]:
        rows = np.argsort(self._fingerprint_ids, kind="stable")
        return self._fingerprint_ids[rows], rows

    @cached_property
    def _pair_matches(self) -> MatchLookup:
        return MatchLookup.from_pairs(self.run)

    @cached_property
    def _originals(self) -> RowIndices:
        return find_retained_originals(self.run)

    @cached_property
    def _template_ids(self) -> IntArray:
        """Hold the family of each row whose reason is template, and -1 for every other row."""
        scores = self.run.scores
        ids: IntArray = (
            pc.if_else(pc.equal(scores["reason"], "template"), scores["template_id"], None).fill_null(-1).to_numpy()
        )
        return ids
