"""Lexical features of a row and a question. model_cards/leak-score.md describes each."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hf_dedup.kernels.containment import BIGRAM, MASKED_TRIGRAM, TRIGRAM, UNIGRAM
from hf_dedup.kernels.tokens import BREAK
from hf_dedup.leaks.bags import Bags, ExactIndex, SeedIndex, build_bags
from hf_dedup.leaks.items import SENTENCE_END, Item, get_checkable_questions, list_questions
from hf_dedup.leaks.pairs import Pairs, concatenate_pairs
from hf_dedup.leaks.rows import Rows
from hf_dedup.leaks.terms import Equivalents, Terms, load_number_forms, load_synonyms
from hf_dedup.leaks.windows import SegmentedTerms, Windows, find_windows
from hf_dedup.typing import BoolArray, DoubleArray, IntArray

UNIGRAMS, BIGRAMS, ALL_NGRAMS = slice(UNIGRAM, UNIGRAM + 1), slice(BIGRAM, BIGRAM + 1), slice(UNIGRAM, TRIGRAM + 1)
TRIGRAMS, MASKED_TRIGRAMS = slice(TRIGRAM, TRIGRAM + 1), slice(MASKED_TRIGRAM, MASKED_TRIGRAM + 1)
FINAL_RESULT = re.compile(r"\\boxed\{(.+)\}|(-?\d[\d,.]*)\W*$")
SPECIFIC_WEIGHT = 6.0  # a lighter question may be asked about any passage, or with any choices
GENERIC_WEIGHT = 2.5  # a lighter one, such as "Which statement is true?", means nothing without them
STORY_WORDS = 13  # a question of fewer words may be a generic exercise, which its numbers identify
MIN_SEED_WEIGHT = 0.3  # the mean token weight of a trigram that is indexed
MIN_COPIED_SHARE = 0.35  # of a question's trigrams, for a possible copy to be measured
NEARBY_TOKENS = 200  # on either side of a question, in which its context and answer count
MAX_PROMPT_TOKENS = 80  # a longer translation shares enough listed words to pass the gate
CHINESE_LENGTH_RATIO = 1.6  # characters per English word


class SynonymBags(NamedTuple):
    """Bags that synonyms and translations also fill."""

    question: Bags
    context: Bags
    answer: Bags


class QuestionIndex:
    """The questions of all `items`, indexed to be found in rows and compared with them."""

    def __init__(self, items: Sequence[Item], item_reference_ids: IntArray) -> None:
        self.questions = questions = list_questions(items)
        self.item_ids = np.array([question.item for question in questions], np.int64)
        self.reference_ids = item_reference_ids[self.item_ids]
        self.is_checked = get_checkable_questions(questions)
        self.terms = terms = SegmentedTerms([question.text for question in questions])
        self.contexts = Terms([question.context for question in questions])
        self.answers = Terms([_extract_result(question.answer) for question in questions])
        key_sentences = Terms([_extract_key_sentence(question.text) for question in questions])

        self.media = [items[question.item].media for question in questions]
        self.has_media = np.array(list(map(bool, self.media)))
        self.has_choices = np.array([bool(q.context and items[q.item].choices) for q in questions])
        self.is_code = np.array([bool(items[question.item].solution) for question in questions])
        self.has_lines = np.array(["\n" in question.text for question in questions])
        self.is_chinese = terms.is_chinese(terms.offsets[:-1], terms.offsets[1:])
        self.has_question_mark = terms.has_question_mark(terms.offsets[:-1], terms.offsets[1:])
        self.notation = terms.sum_by_text(terms.is_symbol & ~terms.is_number) / np.maximum(terms.lengths, 1)
        self.has_numeric_answer = 2 * self.answers.sum_by_text(self.answers.is_symbol) > self.answers.lengths
        self.weights = terms.sum_by_text(terms.weights)
        self.word_weights = terms.sum_by_text(terms.weights * ~terms.is_symbol)
        self.word_counts = terms.sum_by_text(~terms.is_symbol) / CHINESE_LENGTH_RATIO**self.is_chinese

        self.trigram_weights = terms.trigram_weights * (terms.positions >= 2)
        # "One" is often no more than an article.
        is_spelled = np.isin(terms.keys[UNIGRAM], load_number_forms().sources) & ~terms.match_words("one", "一")
        self.tokens = self._build_bags(terms, terms.weights, UNIGRAMS)
        self.words = self._build_bags(terms, terms.weights * ~terms.is_symbol, UNIGRAMS)
        self.numbers = self._build_bags(
            terms, terms.weights * (terms.is_number | is_spelled), ALL_NGRAMS, load_number_forms()
        )
        number_counts = 1.0 * (terms.is_number | is_spelled)
        self.number_set = build_bags(
            terms, self.reference_ids, number_counts, ALL_NGRAMS, None, load_number_forms(), discount=0
        )
        self.formula = self._build_bags(terms, _weigh_formula_bigrams(terms), BIGRAMS)
        self.phrases = self._build_bags(terms, self.trigram_weights, MASKED_TRIGRAMS)
        self.verbatim = self._build_bags(terms, self.trigram_weights, TRIGRAMS)
        self.key_sentence = self._build_bags(
            key_sentences, key_sentences.weights_without_names * ~key_sentences.is_number, UNIGRAMS
        )
        self.context, self.answer = self._build_bigram_bags(self.contexts), self._build_bigram_bags(self.answers)
        self.exact_index, self.copy_seeds = ExactIndex(terms, self.is_checked), self._build_copy_seeds()

    def _build_bags(
        self, terms: Terms, weights: DoubleArray, key_rows: slice, equivalents: Equivalents | None = None
    ) -> Bags:
        return build_bags(terms, self.reference_ids, weights, key_rows, equivalents=equivalents)

    def _build_bigram_bags(self, terms: Terms, is_included: BoolArray | None = None) -> Bags:
        """Build bags of the bigrams within each choice or field, or of its only token."""
        is_break = terms.tokens.kinds == BREAK
        is_first, is_last = np.r_[True, is_break], np.r_[is_break, True]
        is_first[terms.offsets] = is_last[terms.offsets] = True
        is_alone = is_first[:-1] & is_last[1:]
        weights = np.where(
            is_alone, terms.weights, np.maximum(terms.weights, np.roll(terms.weights, 1)) * ~is_first[:-1]
        )
        weights *= ~is_break if is_included is None else ~is_break & is_included[terms.text_ids]
        keys = np.where(is_alone, terms.keys[UNIGRAM], terms.keys[BIGRAM])
        return build_bags(terms, self.reference_ids, weights, slice(UNIGRAM, BIGRAM + 1), keys)

    def _build_copy_seeds(self) -> SeedIndex:
        terms, is_rare = self.terms, self.trigram_weights > MIN_SEED_WEIGHT
        # Trigrams of common words would match in every row, so they are indexed only for items that have few others.
        is_indexed = is_rare | (terms.sum_by_text(is_rare) < terms.lengths / 4)[terms.text_ids]
        counts = Counter(question.text for question in self.questions)
        is_generic = (self.weights < 2) | (terms.lengths < 4) | [counts[q.text] > 1 for q in self.questions]
        bag_kinds = [
            self._build_bags(terms, self.trigram_weights * is_indexed, MASKED_TRIGRAMS),
            self._build_bags(
                terms, self.trigram_weights * (terms.keys[TRIGRAM] != terms.keys[MASKED_TRIGRAM]), TRIGRAMS
            ),
            self._build_bigram_bags(self.contexts, is_generic),
        ]
        return SeedIndex(bag_kinds, self.is_checked, min_share=0.25, min_weight=1.5, max_postings=32)

    @cached_property
    def synonym_bags(self) -> SynonymBags:
        parts = self.terms, self.contexts, self.answers
        return SynonymBags(*(self._build_bags(terms, terms.weights, ALL_NGRAMS, load_synonyms()) for terms in parts))

    @cached_property
    def synonym_seeds(self) -> SeedIndex:
        bag_kinds = [self.synonym_bags.question, self.synonym_bags.context, self.answer]
        return SeedIndex(bag_kinds, self.is_checked, min_share=0.1, min_weight=0.7, max_postings=300)

    def find_suspect_rows(self, rows: Terms) -> IntArray:
        """Return the rows that `find_copies` has any pair for. This is fast enough for every row."""
        return np.union1d(self.exact_index.find_copies(rows)[0], self._find_copy_ranges(rows)["row"])

    def _find_copy_ranges(self, rows: Terms) -> Pairs:
        pairs = self._get_search_ranges(rows, *self.copy_seeds.find_seeds(rows, 4 + rows.lengths // 12))
        shares = self.phrases.measure_coverage(rows, pairs["question"], _to_ranges(pairs["start"], pairs["end"]))
        return pairs.take_pairs((shares >= MIN_COPIED_SHARE) | (self.phrases.totals[pairs["question"]] == 0))

    def find_copies(self, rows: Rows) -> Pairs:
        """Return the measured pairs that share trigrams. `is_exact` marks the copies of a whole question."""
        row, question, position = self.exact_index.find_copies(rows)
        start = rows.offsets[row] + position
        end = start + self.terms.lengths[question]
        is_aligned = rows.is_clause_boundary[start] & rows.is_clause_boundary[end]
        exact = Pairs(
            row=row,
            question=question,
            start=start,
            end=end,
            is_exact=is_aligned | (self.weights[question] >= SPECIFIC_WEIGHT),
        )
        exact = exact.take_pairs(exact.rank_pairs(1.0 * is_aligned, question) == 0)

        seeded = self._find_copy_ranges(rows)
        seeded["start"], seeded["end"] = self._locate_copies(rows, seeded)
        pairs = concatenate_pairs([exact, Pairs(seeded, is_exact=np.zeros(seeded.size, bool))])
        pairs = pairs.take_pairs(pairs.rank_pairs(-np.arange(pairs.size), pairs["question"]) == 0)

        pairs.update((windows := self._find_windows(rows, pairs))._asdict())
        self._measure_wording(rows, pairs)
        self._measure_surroundings(rows, pairs)
        # A located span omits common words at its edges, so one that nearly fills its window is shown as the window.
        start = np.where(~pairs["is_exact"] & (pairs["start"] - windows.first <= 4), windows.first, pairs["start"])
        end = np.where(~pairs["is_exact"] & (np.abs(windows.last - pairs["end"]) <= 4), windows.last, pairs["end"])
        pairs["start_byte"], pairs["end_byte"] = rows.get_byte_ranges(start, end)
        # A short question is a copy only with its own choices, passage, image or answer.
        is_specific = self.word_weights[pairs["question"]] >= SPECIFIC_WEIGHT
        pairs["is_exact"] &= is_specific | (pairs["missing_context"] < 0.5) | pairs["has_answer"]
        return pairs

    def find_rewordings(self, rows: Rows) -> Pairs:
        """Return the measured pairs that share words, synonyms or translations."""
        pairs = self._get_search_ranges(rows, *self.synonym_seeds.find_seeds(rows, 4 + rows.lengths // 25))
        pairs["start"], pairs["end"] = self.synonym_bags.question.locate_spans(
            rows, pairs["question"], pairs["start"], pairs["end"]
        )
        # A response repeats the words of its question, so a span may run into it, or lie in it altogether.
        first_end = np.minimum(pairs["end"], rows.get_turn_bounds(pairs["start"])[1])
        last_start = np.maximum(pairs["start"], rows.get_turn_bounds(pairs["end"] - 1)[0])
        parts = [Pairs(pairs, end=first_end), Pairs(pairs, start=last_start).take_pairs(first_end < pairs["end"])]
        prompt_start, prompt_end = (bounds[pairs["row"]] for bounds in rows.first_prompts)
        is_elsewhere = (prompt_end <= pairs["start"]) & (prompt_start < prompt_end)
        is_elsewhere &= (
            prompt_end - prompt_start
            <= 3 * self.terms.lengths[pairs["question"]] + self.contexts.lengths[pairs["question"]] * 2
        )
        pairs = concatenate_pairs([*parts, Pairs(pairs, start=prompt_start, end=prompt_end).take_pairs(is_elsewhere)])
        return self.measure_windows(rows, Pairs(pairs, **self._find_windows(rows, pairs)._asdict()))

    def find_foreign_prompts(self, rows: Rows) -> Pairs:
        """Return the window of each short prompt that is in another language than some question, with that question.

        The table of translations misses too many short ones, so these windows skip the gate. English prompts do so
        only if they are at most half of their row, since the multilingual model takes twice as long as the English one.
        """
        row, (start, end) = np.arange(len(rows.indices)), rows.first_prompts
        is_chinese = rows.is_chinese(start, end)
        question = np.where(is_chinese, np.argmin(self.is_chinese), np.argmax(self.is_chinese))
        is_selected = (self.is_chinese[question] != is_chinese) & (start < end) & (end - start <= MAX_PROMPT_TOKENS)
        is_selected &= is_chinese | (2 * (end - start) <= rows.lengths[row])
        pairs = Pairs(row=row, question=question, start=start, end=end).take_pairs(is_selected)
        windows = find_windows(
            rows, pairs["start"], pairs["end"], pairs["end"] - pairs["start"], np.ones(pairs.size, bool)
        )
        pairs.update(windows._asdict(), translated=np.ones(pairs.size, bool))
        pairs["start_byte"], pairs["end_byte"] = rows.get_byte_ranges(windows.first, windows.last)
        return pairs

    def measure_windows(self, rows: Rows, pairs: Pairs) -> Pairs:
        """Add all lexical features to `pairs` that have the columns of `Windows`."""
        pairs = Pairs(pairs, start=pairs["first"], end=pairs["last"])
        self._measure_wording(rows, pairs)
        self._measure_meaning(rows, pairs)
        self._measure_surroundings(rows, pairs)
        pairs["start_byte"], pairs["end_byte"] = rows.get_byte_ranges(pairs["first"], pairs["last"])
        openings = rows.read_text(
            pairs["row"], pairs["start_byte"], np.minimum(pairs["end_byte"], pairs["start_byte"] + 24)
        )
        pairs["outside_prompt"] = np.array(
            [text not in rows.prompts[row] for text, row in zip(openings, pairs["row"], strict=True)], bool
        )
        pairs["outside_prompt"] &= ~(pairs["code"] & rows.has_code[pairs["row"]])  # a docstring states the task
        return pairs

    def _get_search_ranges(self, rows: Terms, row: IntArray, question: IntArray, position: IntArray) -> Pairs:
        """Return the token range in which to locate each question, given the `position` of a seed in its row."""
        radius = 3 * self.terms.lengths[question] + 2 * self.contexts.lengths[question] + 8
        start, end = np.maximum(position - radius, 0), np.minimum(position + radius, rows.lengths[row])
        return Pairs(row=row, question=question, start=start + rows.offsets[row], end=end + rows.offsets[row])

    def _locate_copies(self, rows: Terms, pairs: Pairs) -> IntArray:
        """Locate each copy by its tokens, or by its trigrams if those are elsewhere, as when a title has its words."""
        question = pairs["question"]
        by_tokens, by_phrases = (
            bags.locate_spans(rows, question, pairs["start"], pairs["end"]) for bags in (self.tokens, self.phrases)
        )
        token_share, phrase_share = (
            self.phrases.measure_coverage(rows, question, _to_ranges(*spans)) for spans in (by_tokens, by_phrases)
        )
        by_phrases[0] = np.maximum(by_phrases[0] - 2, pairs["start"])  # a trigram is keyed by its last token
        return np.where(phrase_share > np.clip(token_share, 0.5, 0.999), by_phrases, by_tokens)

    def _estimate_lengths(self, rows: Rows, question: IntArray, start: IntArray, end: IntArray) -> IntArray:
        """Return the token count that each question would have in the language of its span."""
        ratios = CHINESE_LENGTH_RATIO ** (rows.is_chinese(start, end).astype(int) - self.is_chinese[question])
        lengths: IntArray = (self.terms.lengths[question] * ratios).astype(np.int64)
        return lengths

    def _find_windows(self, rows: Rows, pairs: Pairs) -> Windows:
        question, start, end = pairs["question"], pairs["start"], pairs["end"]
        return find_windows(
            rows, start, end, self._estimate_lengths(rows, question, start, end), self.has_lines[question]
        )

    def _measure_wording(self, rows: Rows, pairs: Pairs) -> None:
        """Add the features that compare the window with the question's words, numbers and formulas."""
        question = pairs["question"]
        window = _to_ranges(pairs["first"], np.maximum(pairs["last"], pairs["end"]))  # a copy may span several turns
        word_weight, number_count = self.words.totals[question], self.number_set.totals[question]
        words, other_words = self.words.compare_ranges(
            rows, question, window, rows.weights_without_names * ~rows.is_symbol
        )
        numbers, other_numbers = self.numbers.compare_ranges(rows, question, window, rows.weights * rows.is_number)
        number_share, other_count = self.number_set.compare_ranges(rows, question, window, 1.0 * rows.is_number)
        formula, lost_count = self.formula.measure_coverage(rows, question, window), (1 - number_share) * number_count
        phrases, verbatim = (
            np.where(bags.totals[question] > 0, bags.measure_coverage(rows, question, window), words)
            for bags in (self.phrases, self.verbatim)
        )
        key_share = self.key_sentence.measure_coverage(rows, question, window)
        pairs.update(
            length=np.log1p(np.minimum(self.word_weights[question], 20)),
            short=np.clip((STORY_WORDS - self.word_counts[question]) / 5, 0, 1),
            notation=np.minimum(4 * self.notation[question], 1),
            code=self.is_code[question],
            words=np.where(word_weight > 0, words, verbatim),
            other_words=other_words / (other_words + word_weight + 0.5),
            phrases=phrases,
            verbatim=verbatim,
            lost_key=(self.key_sentence.totals[question] > 0) * (1 - key_share) ** 2,
            same_numbers=_scale_coverage(self.numbers, question, numbers, 1) / (1 + other_numbers),
            all_numbers=(lost_count == 0) * np.log1p(np.minimum(number_count, 5)) / (1 + other_count),
            lost_numbers=np.log1p(np.minimum(lost_count, 3)),
            other_numbers=np.log1p(np.minimum(other_count, 3)),
            same_formula=_scale_coverage(self.formula, question, formula, 2),
            lost_formula=(1 - formula) * np.minimum(2 * self.formula.totals[question], 1),
        )
        # Without numbers to vary, a question that has lost nearly all of its formula is another exercise.
        is_symbolic = (number_count == 0) & (pairs["notation"] >= 0.3) & (self.formula.totals[question] >= 0.25)
        pairs["other_formula"] = (is_symbolic & (formula <= 0.2)).astype(float)

    def _measure_meaning(self, rows: Rows, pairs: Pairs) -> None:
        """Add the features in which synonyms and translations count."""
        question, first, last, bags = pairs["question"], pairs["first"], pairs["last"], self.synonym_bags
        meaning, other_meaning = bags.question.compare_ranges(rows, question, _to_ranges(first, last), rows.weights)
        context = bags.context.measure_coverage(rows, question, self._get_surroundings(rows, pairs, 0))
        answer_end = np.maximum(self._get_surroundings(rows, pairs, NEARBY_TOKENS)[:, 3], pairs["choices_end"])
        answer = bags.answer.measure_coverage(rows, question, _to_ranges(pairs["choices_end"], answer_end))
        length_ratio = (last - first + 2) / (self._estimate_lengths(rows, question, first, last) + 2)
        is_translated = rows.is_chinese(first, last) != self.is_chinese[question]
        pairs.update(
            meaning=meaning,
            other_meaning=other_meaning / (other_meaning + bags.question.totals[question] + 0.5),
            context_meaning=_scale_coverage(bags.context, question, context, 2),
            # A reworded context fills about three quarters of its bag, and a translated one half.
            context=np.clip(2 * context - np.where(is_translated, 0, 0.5), 0, 1),
            answer_meaning=_scale_coverage(bags.answer, question, answer, 2),
            other_length=np.minimum(np.abs(np.log(length_ratio)), 2),
            unasked=self.has_question_mark[question] & ~rows.has_question_mark(first, last),
            translated=is_translated,
            same_language=~is_translated,
        )

    def _measure_surroundings(self, rows: Rows, pairs: Pairs) -> None:
        """Add the features of the text around the window: the item's choices, passage, media and answer."""
        question, first, choices_end = pairs["question"], pairs["first"], pairs["choices_end"]
        nearby = self._get_surroundings(rows, pairs, NEARBY_TOKENS)
        context = np.maximum(self.context.measure_coverage(rows, question, nearby), pairs.get("context", 0))
        turn_start, turn_end = rows.get_turn_bounds(first)[0], rows.get_turn_bounds(pairs["last"] - 1)[1]
        other_tokens = first - turn_start + np.maximum(turn_end - choices_end, 0)
        lists_choices, has_context = pairs["choices_start"] < choices_end, self.context.totals[question] > 0
        missing_context = has_context * (1 - context)
        has_other_context = np.where(self.has_choices[question], lists_choices, np.minimum(other_tokens / 15, 1))
        if (with_media := np.flatnonzero(self.has_media[question])).size:
            row_media = rows.read_side("media", pairs["row"][with_media])
            item_media = (self.media[index] for index in question[with_media])
            missing_context[with_media] = list(map(operator.ne, row_media, item_media))
            has_other_context[with_media] = list(map(bool, row_media))

        # The answer is one of the choices, so it counts only after them.
        nearby[:, 2] = np.maximum(choices_end, pairs["end"])
        nearby[:, 3] = np.maximum(nearby[:, 3], nearby[:, 2])
        answer, row_end = self.answer.measure_coverage(rows, question, nearby), rows.offsets[pairs["row"] + 1]
        lost_answer = (1 - answer) * (turn_end < row_end) * (nearby[:, 3] == row_end)  # if the whole reply was read
        pairs["other_words"] *= 1 - pairs["verbatim"] * context  # the item's own choices may share its sentence
        has_answer = (answer >= 0.8) & (self.answer.totals[question] >= 0.5)
        # Reworded choices are too often missed to rule a pair out, so with choices this applies to copies only.
        is_stock = (missing_context > 0.6) & ~has_answer & (~self.has_choices[question] | (pairs["verbatim"] > 0.8))
        is_stock &= self.word_weights[question] < np.where(has_other_context > 0.5, SPECIFIC_WEIGHT, GENERIC_WEIGHT)
        pairs.update(
            stock_question=is_stock,
            has_answer=has_answer,
            passage=context * has_context * ~self.has_choices[question],
            missing_context=missing_context,
            other_context=missing_context * has_other_context,
            lists_choices=lists_choices,
            embedded=other_tokens / (other_tokens + choices_end - first),
            answer=_scale_coverage(self.answer, question, answer, 4),
            whole_answer=answer**8 * np.minimum(self.answer.totals[question] / 2, 1),
            lost_answer=lost_answer * np.minimum(self.answer.totals[question], 1),
            lost_result=lost_answer * self.has_numeric_answer[question],
        )

    def _get_surroundings(self, rows: Rows, pairs: Pairs, extra_tokens: int) -> IntArray:
        """Return the ranges on both sides of each span that are long enough for the item's choices or passage."""
        radius = 2 * self.contexts.lengths[pairs["question"]] + 10 + extra_tokens
        start = np.maximum(pairs["first"] - radius, rows.offsets[pairs["row"]])
        end = np.minimum(pairs["last"] + radius, rows.offsets[pairs["row"] + 1])
        return np.stack([start, pairs["start"], pairs["end"], end], axis=1)


def _scale_coverage(bags: Bags, question: IntArray, share: DoubleArray, full_weight: float) -> DoubleArray:
    """Square the filled `share`, and scale it down for bags that weigh less than `full_weight`."""
    scaled: DoubleArray = share**2 * np.minimum(bags.totals[question] / full_weight, 1)
    return scaled


def _to_ranges(starts: IntArray, ends: IntArray) -> IntArray:
    return np.stack([starts, ends, ends, ends], axis=1)


def _weigh_formula_bigrams(terms: Terms) -> DoubleArray:
    """Return a weight for each token that ends a bigram of numbers, operators or variables, and 0 for the others."""
    is_formula = terms.is_symbol & np.roll(terms.is_symbol, 1) & (terms.positions > 0)
    return np.maximum(terms.weights, np.roll(terms.weights, 1)) * is_formula


def _extract_result(answer: str) -> str:
    """Return the final result of a worked solution, or any other answer unchanged."""
    match = FINAL_RESULT.search(answer[-200:]) if "\n" in answer.strip() or "\\boxed" in answer else None
    return match[1] or match[2] if match else answer


def _extract_key_sentence(question: str) -> str:
    """Return the last sentence that has a question mark, or else the last one; nothing if it is the only sentence."""
    sentences = [sentence.strip() for sentence in SENTENCE_END.split(question) if sentence.strip()]
    question_sentences = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    return (question_sentences or sentences)[-1] if len(sentences) > 1 else ""
