"""Build hf_dedup/leaks/words.tsv: the weights of common words, and Chinese translations of English words.

    python benchmarks/leak_words.py

No corpus is read. English frequencies come from the English model's vocabulary and from pyspellchecker, Chinese ones
from jieba's dictionary. Translations are nearest neighbours among the multilingual model's embeddings of single words.
"""

import gzip
import json
import math
import re
from collections import Counter
from importlib import resources
from pathlib import Path

import numpy as np
import Stemmer

import hf_dedup
from hf_dedup.encoders import ENGLISH, MULTILINGUAL, load_encoder
from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.encoders.sources import locate_model
from hf_dedup.text.tokens import normalise_texts

OUTPUT_PATH = Path(hf_dedup.__file__).parent / "leaks/words.tsv"
CHINESE_WORD = re.compile("[一-鿿]{1,3}")
ENGLISH_WORD_COUNT, CHINESE_WORD_COUNT = 12_000, 20_000
MIN_COSINE, MAX_TRANSLATIONS = 0.78, 3


def compute_weight(frequency):
    """Rise from 0.05 at 1 token in 256 to 1 at 1 token in 32,768."""
    return min(1, max(0.05, (-math.log2(frequency) - 8) / 7))


def read_english_words():
    """Return the frequency of each common English word, commonest first. Inflections share their frequency."""
    packed = resources.files("spellchecker").joinpath("resources/en.json.gz").read_bytes()
    spoken_counts = json.loads(gzip.decompress(packed))
    tokenizer = json.loads((locate_model(ENGLISH).directory / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]  # in descending order of frequency, so Zipf's law applies
    words = [word for word in sorted(vocabulary, key=vocabulary.get) if re.fullmatch("[a-z]{2,}", word)]
    words = [word for word in words if word in spoken_counts][:ENGLISH_WORD_COUNT]
    stems, total = Stemmer.Stemmer("english").stemWords(words), sum(spoken_counts.values())
    frequencies = Counter()
    for rank, (word, stem) in enumerate(zip(words, stems, strict=True), 1):
        frequencies[stem] += (0.1 / rank + spoken_counts[word] / total) / 2
    return {word: frequencies[stem] for word, stem in zip(words, stems, strict=True)}


def read_chinese_words():
    """Return the frequency of each Chinese character, and the commonest words."""
    lines = resources.files("jieba").joinpath("dict.txt").read_text(encoding="utf-8").splitlines()
    entries = [line.split()[:2] for line in lines]
    words, characters = Counter(), Counter()
    for word, (_, count) in zip(normalise_texts([word for word, _ in entries]).to_pylist(), entries, strict=True):
        if CHINESE_WORD.fullmatch(word):
            words[word] += int(count)
            for character in word:
                characters[character] += int(count)
    total = characters.total()
    frequencies = {character: count / total for character, count in characters.most_common()}
    return frequencies, [word for word, _ in words.most_common(CHINESE_WORD_COUNT)]


def find_translations(english, chinese):
    """Pair words that are among each other's nearest, after subtracting each word's local density (CSLS)."""
    encoder = load_encoder(MULTILINGUAL)
    english_vectors, chinese_vectors = encoder.encode(english), encoder.encode(chinese)
    cosines, neighbours = find_neighbours(english_vectors, chinese_vectors, 20)
    reverse_cosines, _ = find_neighbours(chinese_vectors, english_vectors, 10)
    # Common words are preferred, since they are the ones that rows use.
    scores = 2 * cosines - reverse_cosines.mean(axis=1)[neighbours] - 0.01 * np.log1p(neighbours)
    scores[(cosines < MIN_COSINE) | (cosines < reverse_cosines[neighbours, -1])] = -np.inf
    best = np.argsort(-scores, axis=1)[:, :MAX_TRANSLATIONS]
    return {
        word: [chinese[neighbours[index, rank]] for rank in best[index] if np.isfinite(scores[index, rank])]
        for index, word in enumerate(english)
    }


def main():
    english_frequencies = read_english_words()
    chinese_frequencies, chinese_words = read_chinese_words()
    weights = {term: compute_weight(value) for term, value in (english_frequencies | chinese_frequencies).items()}
    english = [word for word in english_frequencies if weights[word] > 0.1]
    translations = find_translations([word for word in english if len(word) > 2], chinese_words)
    lines = [
        f"{term}\t{weights[term]:.2g}\t{' '.join(translations.get(term, []))}".rstrip() + "\n"
        for term in sorted(weights)
        if weights[term] < 1 or translations.get(term)
    ]
    OUTPUT_PATH.write_text("".join(lines), encoding="utf-8")
    print(f"{len(lines):,} terms, {sum(map(len, translations.values())):,} translations")


if __name__ == "__main__":
    main()
