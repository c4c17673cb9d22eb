"""Recognise pairs that differ only in a greeting, a thanks or a closing that no word list contains."""

import re
from collections import defaultdict

import numpy as np
import pyarrow as pa

from hf_dedup.scoring.centered_encoder import CenteredEncoder
from hf_dedup.text.differences import DifferenceCounts
from hf_dedup.typing import BoolArray

MIN_COURTESY_LOGIT = 2.0  # mild evaluations such as "nice" or 还好, which are content in a review, score just under it
MIN_CLAUSE_LOGIT = -1.0  # a sentence's embedding can be dominated by its polite clause, so each clause is checked too
MAX_SENTENCE_BYTES = 120  # the classifier was fitted on shorter phrases
SENTENCE = re.compile(r"\w[^.!?。！？\n]*")
CLAUSE = re.compile(r"\w[^,;:，；：]*")
TRAILING_SIGNS = re.compile(r"\W+$")
ENDS_WITH_COLON = re.compile(r"[:：]\W*$")


def find_courtesy_changes(
    a: pa.Array, b: pa.Array, counts: DifferenceCounts, mask: BoolArray, encoder: CenteredEncoder
) -> BoolArray:
    """Return the pairs in `mask` in which every sentence outside the shared body is a courtesy phrase.

    Args:
        a: The first text of each pair.
        b: The second text of each pair.
        counts: The result of `count_differences`. Every pair in `mask` must have a shared body.
        mask: The pairs to examine.
        encoder: An encoder that has a pair scorer.
    """
    is_courtesy = mask.copy()
    checks: dict[int, list[tuple[str, float]]] = defaultdict(list)  # by pair: phrases and their minimum logits
    pairs = np.flatnonzero(mask)
    for texts, which in ((a, "a"), (b, "b")):
        for pair, text in zip(pairs.tolist(), texts.take(pairs).to_pylist(), strict=True):
            data, start, end = text.encode(), counts[f"body_start_{which}"][pair], counts[f"body_end_{which}"][pair]
            if end < len(data) and ENDS_WITH_COLON.search(data[start:end].decode()):
                is_courtesy[pair] = False  # the suffix is the input of the task
            sentences = SENTENCE.findall(b"\n".join([data[:start], data[end:]]).decode().lower())
            if any(len(sentence.encode()) > MAX_SENTENCE_BYTES for sentence in sentences):
                is_courtesy[pair] = False
            for sentence in sentences:
                checks[pair] += [(clause, MIN_CLAUSE_LOGIT) for clause in CLAUSE.findall(sentence)]
                checks[pair].append((sentence, MIN_COURTESY_LOGIT))
    # One phrase of content settles a pair, so each round encodes only one more sentence or clause of each.
    while pending := {pair: phrases.pop() for pair, phrases in checks.items() if phrases and is_courtesy[pair]}:
        logits = encoder.score_courtesy([TRAILING_SIGNS.sub("", phrase) for phrase, _ in pending.values()])
        is_courtesy[list(pending)] = logits >= [min_logit for _, min_logit in pending.values()]
    return is_courtesy
