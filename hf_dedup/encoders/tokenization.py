"""Tokenise texts for a model, and check whether the tokens cover each text."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hf_dedup.runtime.resources import get_cpu_count

# Only a prefix of a long text is tokenised: first 7 characters for each token of the window, then 64 if needed.
CHARACTERS_PER_TOKEN = (7, 64)
SPARE_TOKENS = 16  # truncation may change the last tokens
IGNORED_CATEGORIES = ("P", "Z", "C")  # Unicode's punctuation, spaces and control characters

if hasattr(os, "register_at_fork"):  # the tokenizers' thread pool does not survive a fork
    os.register_at_fork(after_in_child=lambda: os.environ.update(TOKENIZERS_PARALLELISM="false"))


def load_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    os.environ.setdefault("RAYON_NUM_THREADS", str(get_cpu_count()))
    return Tokenizer.from_file(str(path))


def truncate_text(text: str, token_count: int, characters_per_token: int = CHARACTERS_PER_TOKEN[-1]) -> str:
    """Return a prefix long enough for `token_count` tokens, without the lone surrogates that tokenizers rejects."""
    return text[: token_count * characters_per_token].encode(errors="replace").decode()


def batch_by_width(widths: Iterable[int], max_tokens: int) -> list[list[int]]:
    """Group the indices of `widths` into batches of one width and at most `max_tokens` tokens, widest first."""
    by_width = defaultdict(list)
    for row, width in enumerate(widths):
        by_width[width].append(row)
    batches = []
    for width, rows in sorted(by_width.items(), reverse=True):
        size = max(1, max_tokens // width)
        batches += [rows[start : start + size] for start in range(0, len(rows), size)]
    return batches


class ModelTokenizer:
    def __init__(self, tokenizer: Any, window: int, prompt: str = "") -> None:
        """`tokenizer` is a `tokenizers.Tokenizer`; `window` counts its special tokens and those of `prompt`."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer, self.window, self.prompt = tokenizer, window, prompt
        probe = tokenizer.encode("a")
        content_indices = [index for index, sequence in enumerate(probe.sequence_ids) if sequence is not None]
        self.prefix_ids, self.suffix_ids = probe.ids[: content_indices[0]], probe.ids[content_indices[-1] + 1 :]
        self.max_content_tokens = window - len(self.prefix_ids) - len(self.suffix_ids)
        self.max_characters = window * CHARACTERS_PER_TOKEN[-1]
        unknown_tokens = tokenizer.model.tokenize("\U0010fffd")
        self.unknown_id = unknown_tokens[0].id if len(unknown_tokens) == 1 else None  # byte-level models have none

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the model's input ids for each text: the tokens that fit the window, between the special tokens."""
        return [
            self.prefix_ids + ids[: self.max_content_tokens] + self.suffix_ids for ids in self._encode_prefixes(texts)
        ]

    def reads(self, texts: Sequence[str]) -> list[bool]:
        """Return False for each text that exceeds the window, or has content outside the vocabulary."""
        return [
            len(ids) <= self.max_content_tokens
            and len(text) <= self.max_characters
            and not (self.unknown_id in ids and self._has_unknown_content(text))
            for text, ids in zip(texts, self._encode_prefixes(texts), strict=True)
        ]

    def _encode_prefixes(self, texts: Sequence[str]) -> list[list[int]]:
        ids: list[list[int]] = [[]] * len(texts)
        rows: Sequence[int] = range(len(texts))
        for characters in CHARACTERS_PER_TOKEN:
            prefixes = [self.prompt + truncate_text(texts[row], self.window, characters) for row in rows]
            encodings = self.tokenizer.encode_batch_fast(prefixes, add_special_tokens=False)
            for row, encoding in zip(rows, encodings, strict=True):
                ids[row] = encoding.ids
            prefix_length = self.window * characters
            rows = [
                row
                for row in rows
                if len(texts[row]) > prefix_length and len(ids[row]) < self.max_content_tokens + SPARE_TOKENS
            ]
        return ids

    def _has_unknown_content(self, text: str) -> bool:
        text = truncate_text(text, self.window)
        encoding = self.tokenizer.encode(text, add_special_tokens=False)
        return any(
            not unicodedata.category(character).startswith(IGNORED_CATEGORIES)
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
            if token == self.unknown_id
            for character in text[start:end]
        )
