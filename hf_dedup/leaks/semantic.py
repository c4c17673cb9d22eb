"""Embedding features: how close a window of a row is to a question, and how much closer than to the other questions."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, Encoder, choose_model, load_encoder
from hf_dedup.encoders.neighbours import compute_inner_products, find_neighbours
from hf_dedup.leaks.features import QuestionIndex
from hf_dedup.leaks.pairs import Pairs, concatenate_pairs
from hf_dedup.leaks.rows import Rows
from hf_dedup.leaks.terms import WORD_LISTS
from hf_dedup.leaks.windows import Windows
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.settings import Settings
from hf_dedup.typing import BoolArray, IntArray, Vectors

RIVAL_COUNT = 3
# About the closeness of other items of one benchmark. A small reference may have none so close, and so would inflate
# every margin.
MIN_RIVAL_CLOSENESS = 0.55
MIN_CLOSENESS = 0.45  # for a pair to be scored
HIGH_CLOSENESS = 0.8
PROPOSED_COUNT = 2  # the nearest questions of each reference that are scored
LETTERS = re.compile(r"[^\W\d_]+")
NON_LATIN_WORD = re.compile(r"[^\W\d_\x00-\u03ff\u2070-\u214f]{2}")


class QuestionVectors(NamedTuple):
    """The embeddings of the distinct questions of one reference."""

    vectors: Vectors
    questions: IntArray  # the first question with each vector
    vector_ids: dict[int, int]  # by question
    is_readable: BoolArray


class SemanticIndex:
    """Embeds the questions of `index` on demand, and compares windows with them.

    Unless `settings` name a model, an English window and an English reference are compared by the English model, and
    all others by the multilingual one. So the choice depends on no other row.
    """

    def __init__(self, index: QuestionIndex, settings: Settings, encoder: Encoder | None) -> None:
        self.index, self.settings, self._named_encoder = index, settings, encoder
        self.members = [
            np.flatnonzero((index.reference_ids == reference) & index.is_checked)
            for reference in range(index.reference_ids[-1] + 1)
        ]
        self.is_english = np.array(
            [
                settings.model is None
                and choose_model(index.questions[question].text for question in members) == ENGLISH
                for members in self.members
            ]
        )
        self._question_vectors: dict[tuple[int, bool, bool], QuestionVectors] = {}

    def load_model(self, is_english: bool) -> Encoder:
        """Return the encoder of English pairs, or that of all others."""
        if self.settings.model is None:
            return load_encoder(ENGLISH if is_english else MULTILINGUAL, self.settings.device)
        return self._named_encoder or load_encoder(
            self.settings.model, self.settings.device, self.settings.model_prompt
        )

    def measure_windows(self, rows: Rows, windows: Pairs) -> list[Pairs]:
        """Embed `windows`, and return each one's pairs with its own question and with the questions nearest to it."""
        texts = rows.read_sentences(windows["row"], windows["first"], windows["choices_end"])
        is_latin = np.array([not NON_LATIN_WORD.search(text) for text in texts])
        uses_english = is_latin[:, None] & self.is_english  # by window and reference
        own_model = uses_english[np.arange(windows.size), self.index.reference_ids[windows["question"]]]
        lists_choices, parts = windows["choices_start"] < windows["choices_end"], []
        for is_english in np.unique(own_model).tolist():
            selected = np.flatnonzero(own_model == is_english)
            encoder, own_texts = self.load_model(is_english), [texts[window] for window in selected]
            vectors, is_readable = encoder.encode(own_texts), self._check_readable(encoder, own_texts)
            for reference in range(len(self.members)):
                for with_choices in (False, True):
                    applies = (uses_english[selected, reference] == is_english) & (
                        lists_choices[selected] == with_choices
                    )
                    if (own := np.flatnonzero(applies & is_readable)).size and len(self.members[reference]):
                        questions = self._embed_questions(reference, is_english, with_choices)
                        parts.append(
                            self._compare_windows(windows.take_pairs(selected[own]), vectors[own], questions, encoder)
                        )
        return [self.index.measure_windows(rows, concatenate_pairs(parts))] if parts else []

    def _check_readable(self, encoder: Encoder, texts: Sequence[str]) -> BoolArray:
        """Return False for texts in a script that a named model lacks, since it finds any two of those similar."""
        if self.settings.model is None:
            return np.ones(len(texts), bool)
        return encoder.reads([" ".join(LETTERS.findall(text[:60])) for text in texts])

    def _embed_questions(self, reference: int, is_english: bool, with_choices: bool) -> QuestionVectors:
        members = self.members[reference]
        key = reference, is_english, with_choices and bool(self.index.has_choices[members].any())
        if key not in self._question_vectors:
            # A text that the reference repeats is embedded once, so it is no rival of itself.
            text_ids: dict[str, int] = {}
            vector_ids = [text_ids.setdefault(self._format_question(index, key[2]), len(text_ids)) for index in members]
            encoder, texts = self.load_model(is_english), list(text_ids)
            self._question_vectors[key] = QuestionVectors(
                encoder.encode(texts),
                members[np.unique(vector_ids, return_index=True)[1]],
                dict(zip(members.tolist(), vector_ids, strict=True)),
                self._check_readable(encoder, texts),
            )
        return self._question_vectors[key]

    def _format_question(self, index: int | np.integer, with_choices: bool) -> str:
        question = self.index.questions[index]
        choices = question.context.split(TURN_SEPARATOR) if with_choices and self.index.has_choices[index] else []
        lines = [f"{chr(ord('A') + number % 26)}. {choice}" for number, choice in enumerate(choices)]
        return "\n".join([question.text or question.context, *lines]).replace(TURN_SEPARATOR, "\n")

    def _compare_windows(self, windows: Pairs, vectors: Vectors, questions: QuestionVectors, encoder: Encoder) -> Pairs:
        """Pair each window with its nearest questions and with the one that the gate chose, and measure the margins."""
        baseline = _measure_baseline(encoder)
        similarities, nearest = find_neighbours(vectors, questions.vectors, RIVAL_COUNT + 2, reproducible=True)
        window, rank = np.nonzero(nearest[:, :PROPOSED_COUNT] >= 0)
        gated = np.flatnonzero([question in questions.vector_ids for question in windows["question"].tolist()])
        candidates = np.r_[
            np.c_[window, questions.questions[nearest[window, rank]]], np.c_[gated, windows["question"][gated]]
        ]
        window, question = np.unique(candidates, axis=0).T
        vector_id = np.array([questions.vector_ids[index] for index in question.tolist()], np.int64)
        cosine = compute_inner_products(vectors, questions.vectors, window, vector_id).astype(float)

        item_ids = self.index.item_ids
        is_own = (nearest[window] == vector_id[:, None]) | (
            item_ids[questions.questions[nearest[window]]] == item_ids[question, None]
        )
        rivals = -np.sort(-np.where(is_own, -np.inf, similarities[window]))[:, :RIVAL_COUNT]
        closeness = (cosine - baseline) / (1 - baseline)
        rival_closeness = np.maximum((rivals - baseline) / (1 - baseline), MIN_RIVAL_CLOSENESS).mean(axis=1)
        pairs = Pairs(
            {name: windows[name][window] for name in ("row", *Windows._fields)},
            question=question,
            cosine=cosine,
            closeness=closeness,
            high_closeness=np.maximum(closeness - HIGH_CLOSENESS, 0),
            margin=closeness - rival_closeness,
            english_model=np.full(len(window), encoder.name == ENGLISH),
        )
        return pairs.take_pairs((closeness >= MIN_CLOSENESS) & questions.is_readable[vector_id])


@cache
def _measure_baseline(encoder: Encoder) -> float:
    """Return the cosine that `encoder` gives unrelated texts."""
    vectors = encoder.encode(WORD_LISTS["probes"])
    return min(float(np.median((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)])), 0.99)
