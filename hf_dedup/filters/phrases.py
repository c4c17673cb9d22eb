"""Count the most common openings and phrases of the responses, and cap the share of any one opening."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.corpus import Corpus
from hf_dedup.kernels.tokens import CJK, STARTS_SENTENCE, WORD
from hf_dedup.layers.lsh import sort_unique
from hf_dedup.run import Run
from hf_dedup.tables import PartOffsets, build_findings
from hf_dedup.text.arrays import as_array, get_byte_lengths, split_by_size, take_values
from hf_dedup.text.tokens import Tokens, tokenize_texts
from hf_dedup.typing import BoolArray, IntArray, RowIndices

OPENING_WORDS, PHRASE_WORDS = 3, 4
WORD_WIDTH, CJK_WIDTH = 4, 3  # so an opening has 4 Chinese characters, and a phrase 6
OPENING_CHARACTERS = 80  # read for an opening
SAMPLE_ROWS, SAMPLE_BYTES, PHRASE_SAMPLE_BYTES = 5000, 1 << 23, 1 << 19
LISTED_COUNT, MIN_LISTED_ROWS = 10, 3
REASONING_OR_TOOL_CALL = r'(?s)^\s*(?:<think>.*?</think>\s*|\{"[^\x1e]*\x1e?)+'


class _Windows(NamedTuple):
    """The runs of a fixed number of words in some texts."""

    texts: RowIndices
    starts: IntArray  # token indices
    ends: IntArray
    hashes: NDArray[np.uint64]

    def filter(self, mask: BoolArray) -> "_Windows":
        return _Windows(self.texts[mask], self.starts[mask], self.ends[mask], self.hashes[mask])


def compute_opening_keys(responses: pa.Array | pa.ChunkedArray) -> NDArray[np.uint64]:
    """Hash the first words of each response after its reasoning. The result is row-local.

    A response that is no longer than an opening, such as a class label, has the key 0.
    """
    keys = np.zeros(len(responses), np.uint64)
    for span in split_by_size(get_byte_lengths(responses)):
        _, windows = _find_openings(_strip_reasoning(as_array(responses[span])))
        keys[span][windows.texts] = windows.hashes
    return keys


def find_overused_openings(
    keys: NDArray[np.uint64], rows: RowIndices, ranks: IntArray, offsets: PartOffsets, max_share: float
) -> pa.Table:
    """Return `redundant` findings, so that no opening has more than `max_share` of the `rows` that remain.

    `keys` and `ranks` cover all rows. Each opening keeps its best rows by rank, and at least one.
    """
    members = rows[keys[rows] != 0]
    members = members[np.lexsort((ranks[members], keys[members]))]
    _, starts, counts = np.unique(keys[members], return_index=True, return_counts=True)
    limit = len(rows)
    # Dropping rows lowers the limit, so iterate to a fixed point.
    while (new_limit := max(int(max_share * (len(rows) - (counts - limit).clip(0).sum()) + 1e-9), 1)) < limit:
        limit = new_limit
    first_members = np.repeat(starts, counts)
    is_surplus = np.arange(len(members)) - first_members >= limit
    source, source_row = offsets.locate_rows(members[first_members[is_surplus]])
    detail = f"its response opens like its match's, and max_opening_share={max_share:g} keeps {limit:,} such rows"
    return build_findings(
        members[is_surplus],
        "drop",
        "redundant",
        detail,
        filter="max_opening_share",
        match_source=source,
        match_row=source_row,
    )


def summarise_phrases(run: Run) -> dict[str, Any]:
    """List the most common openings and phrases in a sample of the kept training rows' responses.

    Returns:
        `responses`, the number of such responses, and the lists `openings` and `phrases`. An entry has its `text`, the
        `share` of the sampled responses that have it, and the number of `rows` that this share amounts to.
    """
    is_kept = pc.not_equal(run.scores["verdict"], "drop").to_numpy() & ~Corpus.from_run(run).eval_mask
    lengths = get_byte_lengths(run.sides["response"])
    rows = np.flatnonzero(is_kept & (lengths > 0))
    if not len(rows):
        return {"responses": 0, "openings": [], "phrases": []}
    sample = np.random.default_rng(0).choice(rows, min(len(rows), SAMPLE_ROWS), replace=False)
    sample = sample[: np.searchsorted(np.cumsum(lengths[sample]), SAMPLE_BYTES) + 1]
    responses = _strip_reasoning(as_array(take_values(run.sides["response"], sample)))
    openings = _list_common_windows(responses, *_find_openings(responses), len(rows))

    responses = responses[: np.searchsorted(np.cumsum(get_byte_lengths(responses)), PHRASE_SAMPLE_BYTES) + 1]
    tokens = tokenize_texts(responses)
    windows = _find_windows(tokens, np.arange(len(tokens.hashes)), PHRASE_WORDS)
    breaks = np.cumsum((tokens.flags & STARTS_SENTENCE > 0) | ~_is_word(tokens))
    is_phrase = _is_word(tokens)[windows.starts] & (breaks[windows.ends - 1] == breaks[windows.starts])
    phrases = _list_common_windows(responses, tokens, windows.filter(is_phrase), len(rows))
    return {"responses": len(rows), "openings": openings, "phrases": phrases}


def _strip_reasoning(responses: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(responses, REASONING_OR_TOOL_CALL, "", max_replacements=1)


def _is_word(tokens: Tokens) -> BoolArray:
    return np.isin(tokens.kinds, (WORD, CJK))


def _find_openings(responses: pa.Array) -> tuple[Tokens, _Windows]:
    tokens = tokenize_texts(pc.utf8_slice_codeunits(responses, 0, OPENING_CHARACTERS))
    windows = _find_windows(tokens, tokens.offsets[:-1][np.diff(tokens.offsets) > 0], OPENING_WORDS)
    continues = windows.ends < tokens.offsets[windows.texts + 1]
    return tokens, windows.filter(continues)


def _find_windows(tokens: Tokens, starts: IntArray, word_count: int) -> _Windows:
    """Return the windows of `word_count` words from the tokens `starts` that fit in their text."""
    widths = np.append(0, np.cumsum(np.where(tokens.kinds == CJK, CJK_WIDTH, WORD_WIDTH)))
    ends = np.searchsorted(widths, widths[starts] + WORD_WIDTH * word_count)
    texts = np.searchsorted(tokens.offsets, starts, side="right") - 1
    fits = ends <= tokens.offsets[texts + 1]
    texts, starts, ends = texts[fits], starts[fits], ends[fits]
    # A sum of bigram hashes depends on the order of the words, and a prefix sum gives it for every window.
    bigrams = (tokens.hashes[:-1] | np.uint64(1)) * (tokens.hashes[1:] >> np.uint64(7))
    sums = np.append(np.uint64(0), np.cumsum(bigrams))
    return _Windows(texts, starts, ends, sums[ends - 1] - sums[starts])


def _list_common_windows(texts: pa.Array, tokens: Tokens, windows: _Windows, row_count: int) -> list[dict[str, Any]]:
    """List the windows that most `texts` have. One that mostly overlaps a more common window is skipped."""
    _, first_windows, codes = np.unique(windows.hashes, return_index=True, return_inverse=True)
    counts = np.bincount(sort_unique(codes * len(texts) + windows.texts) // len(texts))
    is_listed = np.zeros(len(tokens.hashes), bool)
    entries: list[dict[str, Any]] = []
    for code in np.argsort(-counts, kind="stable")[: 10 * LISTED_COUNT]:
        if counts[code] < MIN_LISTED_ROWS or len(entries) == LISTED_COUNT:
            break
        is_occurrence = codes == code
        edges = np.stack([windows.starts[is_occurrence], windows.ends[is_occurrence] - 1])
        is_new = is_listed[edges].any(axis=0).mean() < 0.5
        is_listed[edges[0]] = is_listed[edges[0] + 1] = is_listed[edges[1] - 1] = is_listed[edges[1]] = True
        if is_new:
            text, start, end, _ = (field[first_windows[code]] for field in windows)
            phrase = texts[int(text)].as_py().encode()[tokens.starts[start] : tokens.ends[end - 1]].decode()
            share = int(counts[code]) / len(texts)
            entries.append(
                {"text": " ".join(phrase.split()), "rows": round(share * row_count), "share": round(share, 4)}
            )
    return entries
