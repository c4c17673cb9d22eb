"""Extract and hash the request of each row: its prompt, context and media, without its response and label."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dedup.rows.sides import remove_annotations
from hf_dedup.runtime.resources import map_in_threads
from hf_dedup.settings import Settings
from hf_dedup.text.arrays import as_array, contains_ascii, get_byte_lengths, iter_batches
from hf_dedup.text.batch import TokenizedBatch, has_text
from hf_dedup.text.masks import apply_masks

type Keys = NDArray[np.uint64]

SIDE_MULTIPLIERS = {"prompt": np.uint64(1), "context": np.uint64(3), "media": np.uint64(5)}
CHOICE_LIST = re.compile(r"\nA\. .*(?:\n[B-Z]\. .*)+")
CHOICE_PREFIX = "\nB. "


def extract_requests(sides: pa.Table, settings: Settings) -> pa.Table:
    """Return the `prompt`, `context` and `media` that define each row's request.

    Annotations such as an exam's subject are removed. A row without a prompt is identified by its response.
    """
    prompts = sides["prompt"]
    if (is_missing := get_byte_lengths(prompts) == 0).any():
        prompts = pc.if_else(is_missing, sides["response"], prompts)
    contexts = remove_annotations(sides["context"])
    texts = {"prompt": apply_masks(prompts, settings.masks), "context": apply_masks(contexts, settings.masks)}
    return pa.table(texts | {"media": sides["media"]})


def hash_requests(requests: pa.Table) -> tuple[Keys, Keys]:
    """Return a hash of each prompt and one of its context and media, ignoring formatting and the order of choices.

    A blank text hashes to 0.
    """
    prompt_keys, context_keys = np.hstack(
        [np.empty((2, 0), np.uint64), *map_in_threads(hash_request_batch, iter_batches(requests))]
    )
    return prompt_keys, context_keys


def hash_request_batch(requests: pa.Table, known: TokenizedBatch | None = None) -> Keys:
    """Return both hashes of `hash_requests` as uint64[2, n]. A side that equals that of `known` is not tokenised."""
    keys = np.zeros((2, len(requests)), np.uint64)
    for side in filter(lambda side: has_text(requests[side]), requests.column_names):
        texts = _sort_choices(as_array(requests[side])) if side == "prompt" else as_array(requests[side])
        if known and side in known.texts and known.texts[side].equals(texts):
            digests = known.digests[side]
        else:
            digests = TokenizedBatch(pa.table({side: texts})).digests[side]
        # A multiplier for each side, so that moving a text to another side changes the sum.
        keys[int(side != "prompt")] += digests[:, 0] * SIDE_MULTIPLIERS[side]
    return keys


def compute_request_keys(sides: pa.Table, settings: Settings) -> Keys:
    """Return a hash that is equal for rows with the same request, and 0 for an empty row. It is row-local."""
    prompt_keys, context_keys = hash_requests(extract_requests(sides, settings))
    return prompt_keys + context_keys


def _sort_choices(prompts: pa.Array) -> pa.Array:
    has_choices = pa.array(contains_ascii(prompts, CHOICE_PREFIX))
    if not has_choices.true_count:
        return prompts

    def sort_list(match: re.Match[str]) -> str:
        return "".join(sorted(f"\n{line[len(CHOICE_PREFIX) - 1 :]}" for line in match[0].split("\n")[1:]))

    texts = [CHOICE_LIST.sub(sort_list, text) for text in prompts.filter(has_choices).to_pylist()]
    return pc.replace_with_mask(prompts, has_choices, as_array(texts))
