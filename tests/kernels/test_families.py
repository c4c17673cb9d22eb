import random
from itertools import pairwise

import numpy as np

from hf_dedup.kernels import families
from hf_dedup.kernels.hash_tables import COUNTER_SLOTS, bound_common_length


def compute_common_length(a, b):
    row = [0] * (len(b) + 1)
    for value_a in a:
        above, row = row, [0]
        for j, value_b in enumerate(b):
            row.append(above[j] + 1 if value_a == value_b else max(above[j + 1], row[-1]))
    return row[-1]


def test_align_finds_a_longest_common_subsequence():
    rng, scratch = random.Random(0), families.allocate_scratch(200)
    for _ in range(150):
        alphabet = range(rng.choice([1, 2, 5, 300]))
        a, b = (rng.choices(alphabet, k=rng.choice([0, 1, 7, 64, 65, 130, 200])) for _ in "ab")
        partners = np.empty(len(a), np.int32)
        found = families.align_sequences(np.array(a, np.uint32), np.array(b, np.uint32), partners, scratch)
        pairs = [(i, j) for i, j in enumerate(partners.tolist()) if j >= 0]
        assert found == len(pairs) == compute_common_length(a, b)
        assert all(a[i] == b[j] for i, j in pairs)
        assert all(before[1] < after[1] for before, after in pairwise(pairs))


def test_align_counts_only_the_ends_around_a_span_past_its_limit():
    for middle, expected in (
        (families.MAX_ALIGNED_LENGTH - 2, families.MAX_ALIGNED_LENGTH),
        (families.MAX_ALIGNED_LENGTH - 1, 2),
    ):
        a = np.arange(middle + 4, dtype=np.uint32)
        b = a.copy()
        b[[1, -2]] = 10**6
        assert families.align_sequences(a, b, np.empty(len(a), np.int32), families.allocate_scratch(len(a))) == expected


def test_link_joins_the_rows_of_a_key_in_a_ring():
    assert families.link_equal_keys(np.array([7, 0, 7, 9, 7, 0], np.uint32)).tolist() == [4, 5, 0, 3, 2, 1]


def test_most_varied_equals_the_plain_greedy_choice():
    rng = random.Random(1)
    texts = [rng.choices(range(25), k=rng.randint(0, 8)) for _ in range(60)]
    bounds, expected = [0, 2, 30, 60], set()
    for first, stop in pairwise(bounds):
        chosen = [first]
        while len(chosen) < min(5, stop - first):
            seen = {word for text in chosen for word in texts[text]}
            others = [text for text in range(first, stop) if text not in chosen]
            chosen.append(max(others, key=lambda text, seen=seen: len(set(texts[text]) - seen)))
        expected.update(chosen)
    words = np.array([word for text in texts for word in text], np.uint32)
    found = families.select_most_varied(words, np.cumsum([0, *map(len, texts)]), np.array(bounds), 5)
    assert set(np.flatnonzero(found).tolist()) == expected


def test_no_alignment_is_longer_than_its_upper_bound():
    rng, counters = np.random.default_rng(0), np.zeros(COUNTER_SLOTS, np.int32)
    for alphabet_size in (3, 100, 1 << 32):
        a = rng.integers(alphabet_size, size=300, dtype=np.uint32)
        b = np.where(rng.random(300) < 0.5, a, rng.integers(alphabet_size, size=300, dtype=np.uint32))[20:]
        common = families.align_sequences(a, b, np.empty(len(a), np.int32), families.allocate_scratch(len(a)))
        assert (
            common <= bound_common_length(a, b, counters) < (1.2 * common if alphabet_size > COUNTER_SLOTS else len(a))
        )
        assert not counters.any()
