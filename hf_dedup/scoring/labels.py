"""Read and write review labels, and look them up for the rows of a run.

Labels are keyed by a hash of the row's content, so they still apply after the data is reordered. The file is a stored
format: fields may be added to `Label`, but existing fields and `compute_content_key` must not change. It is JSON Lines
with one line per answer. The last label on a subject applies and a null label removes it, except that a model's label
never replaces a person's.
"""

import codecs
import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from hf_dedup.errors import DedupError
from hf_dedup.io import Part
from hf_dedup.rows.sides import LEGACY_RELEASES, Layout, to_legacy_sides
from hf_dedup.runtime.files import append_to_file, write_file
from hf_dedup.tables import MODEL_LABELS, SIDES
from hf_dedup.typing import PathLike, RowIndices

Answer = Literal["same", "different", "good", "bad"]
Subject = frozenset[str]  # the key of one row, or the keys of a pair in either order


class Label(msgspec.Struct, omit_defaults=True):
    """One answer: same or different for two rows (or a row and a reference item), good or bad for one row."""

    a: str
    label: Answer | None
    b: str | None = None
    texts: list[dict[str, str]] | None = None  # the sides of both rows, for calibration
    weight: float | None = None  # for a sampled pair, the number of pairs that it represents
    kind: str | None = None  # the kind of queue entry that was answered; absent before release 0.3.0
    model: str | None = None  # the model that answered; None for a person
    reason: str | None = None  # the model's one-line reason
    implied: list["Label"] = []  # labels that the same answer puts on exact copies, other matches and family members

    def __post_init__(self) -> None:
        if self.label and (self.label in ("same", "different")) != bool(self.b):
            raise ValueError("the labels same and different need the keys a and b; good and bad take only a")

    @property
    def subject(self) -> Subject:
        return frozenset((self.a, self.b or self.a))


class RowSource(Protocol):
    """A corpus or a run."""

    @property
    def parts(self) -> Sequence[Part]: ...
    @property
    def layouts(self) -> Sequence[Layout]: ...
    @property
    def sides(self) -> pa.Table: ...


def compute_content_key(texts: Iterable[str]) -> str:
    """Hash a row's `SIDES`, or a reference item's single text, to the key that labels use."""
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).hexdigest()


def compute_row_keys(sides: pa.Table) -> list[str]:
    """Return the content key of each row of `sides`."""
    return [
        compute_content_key(texts)
        for batch in sides.to_batches()
        for texts in zip(*(batch[side].to_pylist() for side in SIDES), strict=True)
    ]


def resolve_label_keys(rows: RowSource, subjects: Iterable[Subject]) -> list[str]:
    """Return each row's key, or its key in an earlier release if `subjects` uses that key and no row has it now."""
    keys, labelled_keys = compute_row_keys(rows.sides), {key for subject in subjects for key in subject}
    for release in LEGACY_RELEASES:
        if not (unmatched_keys := labelled_keys.difference(keys)):
            break
        if (legacy_sides := to_legacy_sides(rows.parts, rows.layouts, release)) != rows.sides:
            keys = [
                legacy_key if legacy_key in unmatched_keys else key
                for key, legacy_key in zip(keys, compute_row_keys(legacy_sides), strict=True)
            ]
    return keys


def read_label_lines(path: PathLike) -> list[Label]:
    """Return every line of a label file in order, including those that later lines replace."""
    return [label for label in _decode_lines(_read_bytes(path).splitlines(), path) if label]


def merge_labels(active: dict[Subject, Label], lines: Iterable[Label]) -> dict[Subject, Label]:
    """Apply `lines` in order to the `active` labels, in place, and return `active`."""
    for line in lines:
        implied = (Label(label.a, label.label, label.b, model=line.model, reason=line.reason) for label in line.implied)
        for label in (line, *implied):
            current = active.get(label.subject)
            # A model's null label only records that the model was asked and gave no usable answer.
            if label.model and (not label.label or (current and not current.model)):
                continue
            if label.label:
                active[label.subject] = label
            else:
                active.pop(label.subject, None)
    return active


def read_label_records(path: PathLike) -> dict[Subject, Label]:
    """Return the active label of each row or pair."""
    return merge_labels({}, read_label_lines(path))


def read_labels(path: PathLike) -> dict[Subject, str]:
    """Return the active answer for each row or pair."""
    return {subject: str(record.label) for subject, record in read_label_records(path).items()}


def append_labels(path: Path, labels: Sequence[Label]) -> None:
    """Add all of `labels` to the file or none of them, and return once they are on disk."""
    if not labels:
        return
    encoded = msgspec.json.Encoder().encode_lines(labels)
    if len(labels) == 1 and _has_final_newline(path):  # constant time, and keeps what another process appends
        append_to_file(path, encoded)
    else:
        earlier_lines = _read_bytes(path).splitlines() if path.exists() else []
        write_file(path, b"".join(line + b"\n" for line in earlier_lines) + encoded)


def remove_last_answer(path: Path) -> Label | None:
    """Delete the last line that a person's answer wrote and return it, or return None if there is no such line.

    Lines from releases before 0.3.0 are skipped, because those releases wrote several lines for one answer.
    """
    lines = _read_bytes(path).splitlines(keepends=True)
    for index, label in reversed(list(enumerate(_decode_lines(lines, path)))):
        if label and label.kind and not label.model:
            write_file(path, b"".join(lines[:index] + lines[index + 1 :]))
            return label
    return None


def list_active_answers(lines: Sequence[Label], active: dict[Subject, Label]) -> list[Label]:
    """Return the `lines` whose own label no later line has replaced."""
    return [line for line in lines if active.get(line.subject) is line]


def _has_final_newline(path: Path) -> bool:
    """Return whether `path` exists and ends in a newline, which an editor may omit."""
    try:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() == b"\n"
    except OSError:  # the file is missing or empty
        return False


def _read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise DedupError(f"cannot read the labels in {path}: {error.strerror}") from None


def _decode_lines(lines: Sequence[bytes], path: PathLike) -> list[Label | None]:
    """Decode each line of a label file. A blank line gives None."""
    labels = []
    for line_number, line in enumerate(lines, 1):
        try:
            labels.append(msgspec.json.decode(line, type=Label) if line.strip() else None)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise DedupError(f"{path}:{line_number} is not a label ({error}); fix or delete that line") from None
    return labels


@dataclass(frozen=True)
class Labels:
    """The active labels of a file, with the key of each row of one run.

    "same" is transitive, unless the two rows have a "different" label of their own. Otherwise a row would be kept
    whenever the row that it is labelled the same as is dropped by another label.
    """

    by_subject: dict[Subject, str] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    model_labels: list[Label] = field(default_factory=list)  # the active labels that a model gave

    @classmethod
    def load(cls, rows: RowSource, path: str | None) -> "Labels":
        """Read the label file at `path` for `rows`. Without a path there are no labels."""
        if not path:
            return cls()
        records = read_label_records(path)
        return cls.from_records(records, resolve_label_keys(rows, records))

    @classmethod
    def from_records(cls, records: dict[Subject, Label], keys: list[str]) -> "Labels":
        """Combine the result of `read_label_records` with the key of each row."""
        by_subject = {subject: str(record.label) for subject, record in records.items()}
        return cls(by_subject, keys, [record for record in records.values() if record.model])

    def build_model_table(self) -> pa.Table:
        """Return `tables.MODEL_LABELS`, with one entry for each model-labelled row. A dropping label has priority."""
        # Either row of a pair may be the dropped one, depending on the order of the data.
        by_key = {label.b: label for label in self.model_labels if label.label == "same"}
        by_priority = sorted(self.model_labels, key=lambda label: label.label in ("same", "bad"))
        by_key |= {label.a: label for label in by_priority}
        entries = [
            {"row": row, "label": label.label, "model": label.model, "reason": label.reason}
            for row, key in enumerate(self.keys if by_key else ())
            if (label := by_key.get(key))
        ]
        return pa.Table.from_pylist(entries, MODEL_LABELS)

    def find_rows(self, label: str) -> RowIndices:
        """Return the indices of the rows whose label is `label`, "good" or "bad"."""
        labelled_keys = {min(subject) for subject, answer in self.by_subject.items() if answer == label}
        return np.flatnonzero([key in labelled_keys for key in self.keys])

    def find_same_pairs(self, ranked_rows: RowIndices) -> RowIndices:
        """Return the pairs of `ranked_rows` that are labelled the same, as int64[n, 2], even if no layer proposes them.

        Each row is also paired with the first of `ranked_rows` in its connected component of "same" labels.
        """
        rows_by_key = {self.keys[row]: row for row in ranked_rows[::-1].tolist()} if self.keys else {}
        pairs = [
            (rows_by_key[min(subject)], rows_by_key[max(subject)])
            for subject, label in self.by_subject.items()
            if label == "same" and subject <= rows_by_key.keys()
        ]
        first_rows: dict[str, int] = {}
        for row in ranked_rows.tolist() if rows_by_key else ():
            if root := self._component_roots.get(self.keys[row]):
                pairs.append((row, first_rows.setdefault(root, row)))
        return np.array([pair for pair in pairs if pair[0] != pair[1]], np.int64).reshape(-1, 2)

    def get_pair_labels(self, rows: pa.ChunkedArray, other_keys: Iterable[str]) -> pa.Array:
        """Return, for each row and the text with the matching other key: true (same), false or null (no label)."""
        if not self.by_subject:
            return pa.nulls(len(rows), pa.bool_())
        pairs = zip(rows.to_pylist(), other_keys, strict=True)
        return pa.array([self._get_pair_label(self.keys[row], key) for row, key in pairs], pa.bool_())

    def _get_pair_label(self, a: str, b: str) -> bool | None:
        if a == b:
            return None
        if self.by_subject.get(frozenset((a, b))) == "different":
            return False
        return self._component_roots.get(a, a) == self._component_roots.get(b, b) or None

    @cached_property
    def _component_roots(self) -> dict[str, str]:
        """Map each key in a "same" label to the root key of its connected component."""
        from scipy.cluster.hierarchy import DisjointSet

        components = DisjointSet()
        for subject, label in self.by_subject.items():
            if label == "same":
                for key in subject:
                    components.add(key)
                components.merge(min(subject), max(subject))
        return {key: components[key] for key in components}
