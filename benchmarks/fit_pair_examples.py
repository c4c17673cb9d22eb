"""Training examples for the pair head: labelled pairs, and synthetic edits of real sentences."""

import gzip
import json
import random
import re
import tomllib
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

EDITS_DIRECTORY = Path(__file__).with_name("fit_pair_edits")
LANGUAGES = ("en", "zh")
HAN = re.compile(r"[\u4e00-\u9fff]")
CLAUSE_END = re.compile(r"(?<=[,.!?;:])\s+|(?<=[，。！？；：])|\n+")
CORPUS_ROWS = 14_000  # read from the end of each corpus
FUNCTION_WORD_COUNT = 60  # the most frequent words of a language, which the random edits leave alone
NEIGHBOR_COUNT = 12
MAX_EDITED_LENGTH = {"en": 120, "zh": 48}  # characters
MAX_PAIRS_PER_SOURCE = {"afqmc": 4500, "parade": 1800}  # large and noisy; the other sources are used whole


class Example(NamedTuple):
    a: str
    b: str
    same: int
    source: str  # a file's name, prefixed with "edit/" for an edit of one of its sentences
    is_validation: bool


def read_jsonl(path):
    with gzip.open(path) as lines:
        return [json.loads(line) for line in lines]


def detect_language(text):
    return "zh" if HAN.search(text) else "en"


def is_held_out(key, share):
    return zlib.crc32(key.encode()) % 1000 < 1000 * share


def read_labelled_pairs(directory):
    """Read each file of {"a", "b", "same"}, and hold out 10% of it for validation, at most about 300 pairs."""
    examples = []
    for path in sorted(directory.glob("*.jsonl.gz")):
        source = path.name.partition(".")[0]
        pairs = read_jsonl(path)[: MAX_PAIRS_PER_SOURCE.get(source)]
        share = min(0.1, 300 / len(pairs))
        examples += [Example(p["a"], p["b"], p["same"], source, is_held_out(p["a"], share)) for p in pairs]
    return examples


def read_instructions(directory, language):
    """Return (instruction, response) tuples of `alpaca_LANGUAGE.jsonl.gz`."""
    rows = read_jsonl(directory / f"alpaca_{language}.jsonl.gz")[-CORPUS_ROWS:]
    return [(row["instruction"], row["output"]) for row in rows]


def read_edit_lists(language):
    lists = tomllib.loads((EDITS_DIRECTORY / f"{language}.toml").read_text(encoding="utf-8"))
    parsed = {name: re.split(r"[|\n]", lists[name].strip()) for name in ("openers", "closers", "content_clauses")}
    for name in lists.keys() - parsed.keys():
        parsed[name] = [group.strip().split("/") for group in lists[name].split(",")]
    return parsed


class SentenceEditor:
    """Makes minimal edits of known effect in the sentences of one language.

    The labelled sets seldom contain two sentences that differ in one related word, which is the usual wrong drop.
    """

    def __init__(self, language, sentences, embed_words, rng):
        self.language, self.rng, self.lists = language, rng, read_edit_lists(language)
        self.separator = " " if language == "en" else ""
        self.alternatives = {name: self._index_groups(name) for name in ("request_verbs", "synonyms", "contrasts")}
        counts = Counter(word.lower() for text in sentences for word in self.split_words(text) if word.isalpha())
        self.words = [word for word, count in counts.most_common(12_000)[FUNCTION_WORD_COUNT:] if count > 1]
        self.word_indices = {word: index for index, word in enumerate(self.words)}
        self.vectors = embed_words(self.words)
        self.neighbors = {}

    def _index_groups(self, name):
        alternatives = defaultdict(list)
        for group in self.lists[name]:
            for word in group:
                alternatives[word] += [other for other in group if other != word]
        return alternatives

    def split_words(self, text):
        if self.language == "en":
            return re.findall(r"[A-Za-z]+|\d+|\s+|.", text)
        import rjieba

        return rjieba.cut(text)

    def _choose_index(self, words, vocabulary):
        indices = [index for index, word in enumerate(words) if word.lower() in vocabulary]
        return self.rng.choice(indices) if indices else None

    def _replace_word(self, words, vocabulary, get_alternatives):
        index = self._choose_index(words, vocabulary)
        if index is None or not (alternatives := get_alternatives(words[index].lower())):
            return None
        new = self.rng.choice(alternatives)
        return [*words[:index], new.capitalize() if words[index].istitle() else new, *words[index + 1 :]]

    def _find_neighbors(self, word):
        """Return the words with the nearest embeddings, except listed synonyms and inflections."""
        if word not in self.neighbors:
            cosines = self.vectors @ self.vectors[self.word_indices[word]]
            nearest = (self.words[index] for index in np.argpartition(-cosines, NEIGHBOR_COUNT)[:NEIGHBOR_COUNT])
            synonyms = {*self.alternatives["synonyms"].get(word, ()), *self.alternatives["request_verbs"].get(word, ())}
            self.neighbors[word] = [
                other
                for other in nearest
                if other not in synonyms and not other.startswith(word[:-1] or word) and other not in word
            ]
        return self.neighbors[word]

    def replace_request_verb(self, words):
        verbs = self.alternatives["request_verbs"]
        edited = self._replace_word(words[:1], verbs, verbs.get)
        return edited and edited + words[1:]

    def replace_synonym(self, words):
        return self._replace_word(words, self.alternatives["synonyms"], self.alternatives["synonyms"].get)

    def move_phrase(self, words):
        """Move a trailing adverbial to the front, or exchange the operands of "and"."""
        text = "".join(words)
        patterns = [
            (r"^(\w)(.{15,}) ((?:in|on|during|after|before) (?:the )?(?:[A-Z]\w+|\d{4}))( ?[.?])$", r"\3, \1\2\4"),
            (r"\b(the|of|between|in|for|with) (\w{4,}) and (\w{4,})( ?[,.?])", r"\1 \3 and \2\4"),
            (r"^(如何|怎么|怎样)(.{2,8})，(.{4,12})？$", r"\3，\1\2？"),
        ]
        for pattern, replacement in patterns:
            if (edited := re.sub(pattern, replacement, text, count=1)) != text:
                return [edited[0].upper() + edited[1:]]
        for index in range(1, len(words) - 2):
            if words[index] in ("和", "与") and words[index + 2] in "的？。，" and len(words[index - 1]) > 1:
                return [*words[: index - 1], words[index + 1], words[index], words[index - 1], *words[index + 2 :]]
        return None

    def add_courtesy(self, words):
        comma, stop = (", ", ".") if self.language == "en" else ("，", "。")
        if self.rng.random() < 0.5:
            return [self.rng.choice(self.lists["openers"]), comma, *words]
        return [*words, self.separator, self.rng.choice(self.lists["closers"]), stop]

    def replace_contrast(self, words):
        return self._replace_word(words, self.alternatives["contrasts"], self.alternatives["contrasts"].get)

    def replace_neighbor(self, words):
        return self._replace_word(words, self.word_indices, self._find_neighbors)

    def insert_modifier(self, words):
        if (index := self._choose_index(words, self.word_indices)) is None:
            return None
        return [*words[:index], self.rng.choice(self.lists["modifiers"])[0], self.separator, *words[index:]]

    def delete_word(self, words):
        index = self._choose_index(words, self.word_indices)
        if index is None or self.word_indices[words[index].lower()] < 200:  # frequent words are often optional
            return None
        return ["".join(words[:index] + words[index + 1 :]).replace("  ", " ")]

    def swap_words(self, words):
        indices = [index for index, word in enumerate(words) if index and word.lower() in self.word_indices]
        if len(indices) < 2:
            return None
        first = self.rng.choice(indices)
        vector = self.vectors[self.word_indices[words[first].lower()]]
        others = [index for index in indices if words[index] != words[first]]
        if not others:
            return None
        second = max(others, key=lambda index: self.vectors[self.word_indices[words[index].lower()]] @ vector)
        low, high = sorted((first, second))
        if high - low < 7 and {"and", "or", ",", "和", "与", "或", "、", "还是"} & set(words[low:high]):
            return None  # the order of a list is often immaterial
        edited = list(words)
        edited[first], edited[second] = words[second], words[first]
        return edited

    def add_content_clause(self, words):
        return [*words, self.separator, self.rng.choice(self.lists["content_clauses"])]


# Method of SentenceEditor: (whether the meaning is preserved, relative frequency of attempts)
EDIT_KINDS = {
    "replace_request_verb": (1, 5),
    "replace_synonym": (1, 8),
    "move_phrase": (1, 20),
    "add_courtesy": (1, 1),
    "replace_contrast": (0, 6),
    "replace_neighbor": (0, 6),
    "insert_modifier": (0, 1.5),
    "delete_word": (0, 2),
    "swap_words": (0, 2.5),
    "add_content_clause": (0, 0.7),
}


def generate_edits(language, labelled, instructions, embed_words, count):
    """Edit instructions, labelled sentences and one side of labelled paraphrases.

    A third of the examples get a meaning-preserving edit first, so that a synonym does not hide a second change.
    """
    rng = random.Random(0)
    by_source, max_length = defaultdict(list), MAX_EDITED_LENGTH[language]
    for example in labelled:
        if not example.is_validation and detect_language(example.a) == language and len(example.a) < max_length:
            by_source[example.source].append(example)
    pairs = [example for examples in by_source.values() for example in examples[:3000]]
    requests = [instruction for instruction, _ in instructions if len(instruction) < max_length]
    editor = SentenceEditor(language, [*requests, *(example.a for example in pairs)], embed_words, rng)
    kinds, frequencies = list(EDIT_KINDS), [frequency for _, frequency in EDIT_KINDS.values()]
    examples = []
    while len(examples) < count:
        [kind], pair = rng.choices(kinds, frequencies), rng.choice(pairs)
        same = EDIT_KINDS[kind][0]
        original = start = rng.choice(requests[:5000]) if rng.random() < 0.5 else pair.a
        if original == pair.a and pair.same and rng.random() < 0.3:
            start = pair.b
        elif rng.random() < 0.33:
            first_edit = rng.choice([editor.replace_request_verb, editor.replace_synonym])
            start = "".join(first_edit(editor.split_words(start)) or start)
        if (edited := getattr(editor, kind)(editor.split_words(start))) and "".join(edited) != original:
            source = f"edit/{pair.source if original == pair.a else 'alpaca'}"
            examples.append(Example(original, "".join(edited), same, source, is_held_out(original, 0.03)))
    return examples


def list_courtesy_examples(language, instructions):
    """Return examples whose `a` is a courtesy phrase (`same` is 1) or content (0), lower-cased. `b` is unused."""
    rng, lists = random.Random(0), read_edit_lists(language)
    labels = dict.fromkeys(lists["content_clauses"], 0) | dict.fromkeys(lists["openers"] + lists["closers"], 1)
    examples = [Example(text.lower(), "", same, "listed", is_held_out(text, 0.2)) for text, same in labels.items()]
    listed, courtesies = list(examples), [example for example in examples if example.same]
    fragments = set()
    for text in (text.lower() for row in instructions[:1200] for text in row if text.strip()):
        units, separator = (text.split(), " ") if language == "en" else (list(text), "")
        length = rng.randint(1, 6)
        edge = separator.join(rng.choice([units[:length], units[-length:]]))
        fragments |= {part.strip(" \n,.!?;:，。！？；：") for part in (rng.choice(CLAUSE_END.split(text)), edge)}
    fragments -= {"", *(example.a for example in listed)}
    corpus = [Example(text, "", 0, "corpus", is_held_out(text, 0.2)) for text in sorted(fragments) if len(text) < 90]
    for _ in range(1500):  # a courtesy phrase must not hide content in the same sentence
        first, second = rng.sample([rng.choice(courtesies), rng.choice(rng.choice([listed, listed, corpus]))], 2)
        text = (", " if language == "en" else "，").join([first.a, second.a])
        examples.append(
            Example(text, "", first.same & second.same, "joined", first.is_validation | second.is_validation)
        )
    return examples + corpus
