"""A batch of rows as the layers read it: the compared sides, their tokens, and the hashes of those."""

import binascii
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.kernels import form, ngrams
from hf_dedup.kernels.lexicon import PICTOGRAPH
from hf_dedup.settings import Settings
from hf_dedup.tables import SIDES
from hf_dedup.text.arrays import as_array, from_buffers, to_buffers
from hf_dedup.text.lexicon import Terms, build_terms
from hf_dedup.text.masks import apply_masks
from hf_dedup.text.tokens import Tokens, tokenize_texts

CONTENT_SIDES = ("prompt", "response", "rejected")
COMPARED_SIDES = {"row": SIDES, "prompt": ("context", "prompt", "label", "media"), "response": ("response", "rejected")}
PRIME = np.uint64(0xC2B2AE3D27D4EB4F)


def select_compared_sides(sides: pa.Table, settings: Settings) -> pa.Table:
    """Return the masked sides that `settings.on` compares, without those that are empty in all rows."""
    columns = {side: sides[side] for side in COMPARED_SIDES[settings.on] if has_text(sides[side])}
    if settings.on == "prompt" and "label" in columns:  # beside a response, a label is about the response
        columns["label"] = pc.if_else(pc.equal(sides["response"], ""), columns["label"], "")
    for side in columns.keys() - {"label", "media"}:
        columns[side] = apply_masks(columns[side], settings.masks)
    main_side = "response" if settings.on == "response" else "prompt"
    return pa.table(columns or {main_side: sides[main_side]})


def has_text(column: pa.ChunkedArray) -> bool:
    return any(offsets[-1] > offsets[0] for _, offsets in map(to_buffers, column.chunks))


class TokenizedBatch:
    """Rows from `select_compared_sides`. Each side is tokenised once, on first use."""

    def __init__(self, sides: pa.Table) -> None:
        self.texts = {side: as_array(sides[side]) for side in sides.column_names}
        self.content_sides = [side for side in CONTENT_SIDES if side in self.texts]
        self.row_count = len(sides)
        self._tokens: dict[str, Tokens] = {}
        self._terms: dict[str, Terms] = {}

    def get_tokens(self, side: str) -> Tokens:
        if side not in self._tokens:
            self._tokens[side] = tokenize_texts(self.texts[side])
        return self._tokens[side]

    def get_terms(self, side: str) -> Terms:
        """Return the terms of `side`, which are built once."""
        if side not in self._terms:
            self._terms[side] = build_terms(self.get_tokens(side))
        return self._terms[side]

    def take_rows(self, rows: NDArray[np.int64]) -> "TokenizedBatch":
        """Return a batch of `rows`, which may repeat, without tokenising them again."""
        taken = TokenizedBatch(pa.table(self.texts).take(rows))
        taken._tokens = {side: self.get_tokens(side).take_texts(rows) for side in self.texts}
        taken.digests, taken.format_hashes = (
            {side: digests[rows] for side, digests in self.digests.items()},
            self.format_hashes[rows],
        )
        return taken

    def is_blank(self, sides: Iterable[str]) -> NDArray[np.bool_]:
        """Return whether each row has no token in any of `sides`."""
        blank = np.ones(self.row_count, bool)
        for side in self.texts.keys() & set(sides):
            blank &= ~self.digests[side].any(axis=1)
        return blank

    @cached_property
    def digests(self) -> dict[str, NDArray[np.uint64]]:
        """uint64[n, 2] for each side: a hash of its tokens."""
        tokens_by_side = {side: self.get_tokens(side) for side in self.texts}
        return {
            side: ngrams.hash_sequences(tokens.hashes, tokens.offsets, np.ones(len(tokens.hashes), bool))
            for side, tokens in tokens_by_side.items()
        }

    @cached_property
    def format_hashes(self) -> NDArray[np.uint64]:
        """A hash of case, spacing and punctuation where they are content: in code, and in a corrected prompt."""
        hashes_by_side = {
            side: form.hash_code_lines(*to_buffers(self.texts[side]))
            for side in self.texts.keys() & {"context", *CONTENT_SIDES}
        }
        for side in ("response", "rejected"):
            if side in self.texts and "prompt" in self.texts:
                hashes_by_side[side] += form.hash_corrections(
                    self._get_kernel_input("prompt"), self._get_kernel_input(side)
                )
        return _combine_side_hashes(hashes_by_side, np.zeros(self.row_count, np.uint64))

    def compute_fingerprints(self) -> NDArray[np.uint64]:
        """Return uint64[n, 2] hashes that are equal for rows that differ only in formatting."""
        return _combine_side_hashes(self.digests, np.stack([self.format_hashes, self.format_hashes], axis=1))

    def compute_core_hashes(self) -> NDArray[np.uint64]:
        """Return hashes that also ignore filler words, greetings, the label and the order of a preference pair."""
        digests = {}
        for side in self.texts.keys() - {"label"}:
            terms = self.get_terms(side)
            digests[side] = ngrams.hash_sequences(terms.hashes, terms.offsets, terms.roles > PICTOGRAPH)[:, 0]
        if "rejected" in digests:
            digests["response"] = digests.pop("rejected") + digests.get("response", np.uint64(0))
        return _combine_side_hashes(digests, np.zeros(self.row_count, np.uint64))

    def _get_kernel_input(self, side: str) -> form.Side:
        tokens = self.get_tokens(side)
        return *to_buffers(self.texts[side]), tokens.hashes, tokens.starts, tokens.ends, tokens.offsets


def as_hex(fingerprints: NDArray[np.uint64]) -> pa.Array:
    digits = np.frombuffer(binascii.hexlify(np.ascontiguousarray(fingerprints, "<u8").tobytes()), np.uint8)
    return from_buffers(digits, np.arange(0, len(digits) + 1, 32)).cast(pa.string())


def _combine_side_hashes(by_side: dict[str, NDArray[np.uint64]], start: NDArray[np.uint64]) -> NDArray[np.uint64]:
    # A blank side hashes to zero, so it does not matter whether a batch holds that side at all.
    for side, digests in by_side.items():
        start = start + digests * np.uint64(pow(int(PRIME), SIDES.index(side) + 1, 1 << 64))
    return start
