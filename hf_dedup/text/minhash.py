"""MinHash signatures that equal datasketch's bit for bit, and the one-byte sketches that the near layer keeps."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import minhash as kernels

PERMUTATIONS = kernels.PERMUTATION_COUNT
EMPTY_HASH = 0xFFFFFFFF  # every value of the signature of an empty set
SEED = 1  # datasketch's default


def compute_signatures(
    values: NDArray[np.uint32], offsets: NDArray[np.int64], into: NDArray[np.uint32] | None = None
) -> NDArray[np.uint32]:
    """Return uint32[n, 128]: `datasketch.MinHash(hashfunc=int).hashvalues` of each text's `values`.

    With `into`, the values are added to those signatures in place.
    """
    if into is None:
        into = np.full((len(offsets) - 1, PERMUTATIONS), EMPTY_HASH, np.uint32)
    kernels.update_signatures(into, values, offsets, *_get_permutations())
    return into


def truncate_signatures(signatures: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """Keep the low byte of each MinHash: a quarter of the memory, for one chance agreement in 256."""
    return signatures.astype(np.uint8)


def compute_sketches(values: NDArray[np.uint32], offsets: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Return the truncated signatures of `values`, as uint8[n, 128]."""
    return truncate_signatures(compute_signatures(values, offsets))


@cache
def _get_permutations() -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    # Drawn as datasketch draws them; importing it would cost more than a small run.
    random = np.random.RandomState(SEED)
    multipliers = random.randint(0, 1 << 31, PERMUTATIONS, dtype=np.uint32) * np.uint32(2) + np.uint32(1)
    return multipliers, random.randint(0, 1 << 32, PERMUTATIONS, dtype=np.uint32)
