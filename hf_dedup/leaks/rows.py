"""A batch of training rows, tokenized for the leak scan."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dedup.leaks.items import DEFINITION
from hf_dedup.leaks.windows import SegmentedTerms
from hf_dedup.rows.sides import TURN_SEPARATOR
from hf_dedup.text.arrays import take_values, to_buffers
from hf_dedup.text.tokens import MAX_TEXT_BYTES
from hf_dedup.typing import BoolArray, IntArray


class Rows(SegmentedTerms):
    """The rows `indices` of a batch: all of their `texts`, and their `sides`."""

    def __init__(self, texts: pa.Array, sides: pa.Table, indices: IntArray) -> None:
        super().__init__(texts.take(indices))
        self.sides, self.indices = sides, indices

    def read_side(self, name: str, rows: IntArray) -> list[str]:
        """Return the side `name` of each of `rows`."""
        texts: list[str] = take_values(self.sides[name], self.indices[rows]).to_pylist()
        return texts

    def read_text(self, rows: IntArray, start_bytes: IntArray, end_bytes: IntArray) -> list[str]:
        """Return a byte range of each of `rows`."""
        spans = zip(rows.tolist(), start_bytes.tolist(), end_bytes.tolist(), strict=True)
        return [self._encoded_texts[row][start:end].decode(errors="ignore") for row, start, end in spans]

    def read_sentences(self, rows: IntArray, starts: IntArray, ends: IntArray) -> list[str]:
        """Return each token range with its final punctuation. A whole prompt then has the run's cached embedding."""
        start_bytes = np.where(starts == self.offsets[rows], 0, self.tokens.starts[starts])
        end_bytes = np.where(ends == self.offsets[rows + 1], MAX_TEXT_BYTES, self.tokens.starts.take(ends, mode="clip"))
        return [text.replace(TURN_SEPARATOR, "\n").strip() for text in self.read_text(rows, start_bytes, end_bytes)]

    @cached_property
    def prompts(self) -> list[str]:
        return self.read_side("prompt", np.arange(len(self.indices)))

    @cached_property
    def first_prompts(self) -> tuple[IntArray, IntArray]:
        """The token range of each row's first user turn; empty if it has none."""
        openings = (prompt[:40].partition(TURN_SEPARATOR)[0].partition("\n")[0].encode() for prompt in self.prompts)
        positions = np.array(
            [text.find(opening) if opening else -1 for text, opening in zip(self._encoded_texts, openings, strict=True)]
        )
        start = self.find_next_tokens(to_buffers(self.texts)[1][:-1] + np.maximum(positions, 0))
        end, is_found = start.copy(), (positions >= 0) & (start < self.offsets[1:])
        end[is_found] = self.get_turn_bounds(start[is_found])[1]
        return start, end

    @cached_property
    def _encoded_texts(self) -> list[bytes]:
        texts: list[bytes] = self.texts.cast(pa.large_binary()).to_pylist()
        return texts

    @cached_property
    def has_code(self) -> BoolArray:
        return np.asarray(pc.match_substring_regex(self.texts, DEFINITION))
