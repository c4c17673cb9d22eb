"""Score whether two prompts make the same request, from their cosine, their neighbourhood density and their tokens."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dedup.kernels import inline_kernel, kernel
from hf_dedup.kernels.tokens import CAPITAL, CJK, NUMBER, STARTS_SENTENCE, WORD
from hf_dedup.typing import BoolArray, FloatArray, IntArray, RowIndices, Vectors

# A term is a uint32: a hash bucket in the low bits, and flags above.
BUCKET_COUNT = 1 << 18
BUCKET_MASK = BUCKET_COUNT - 1
IS_NUMBER, IS_NAME, IS_CJK, IS_SENTENCE_START = (BUCKET_COUNT << bit for bit in range(4))
STEM_BYTES = 5  # an ASCII word is compared by this prefix, which needs no stemmer
BUCKET_MULTIPLIER = 92821  # a prime that combines consecutive buckets
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

MAX_TERMS = 384  # compared for each prompt, after shared sentences are removed
MIN_SHARED_TERMS = 24  # in shared sentences, from which they count as boilerplate
ABSENT, REPEATED = -1, -2

# Each is measured from both prompts towards the other; the features are the minimum and the maximum.
DIRECTED_FEATURES = (
    "unmatched_share",
    "unmatched_idf_share",
    "unmatched_idf",
    "rarest_unmatched",
    "longest_unmatched_run",
    "unmatched_numbers",
    "unmatched_names",
    "broken_bigram_share",
    "reordered_idf",
    "length",
    "name_share",
    "is_question",
    "density",
)
DIRECTED_COUNT = len(DIRECTED_FEATURES)
FEATURES = (
    *(f"{bound}_{name}" for name in DIRECTED_FEATURES for bound in ("min", "max")),
    "cjk_share",
    "cosine",
    "log_distance",
)
FEATURE_COUNT = len(FEATURES)
MIN_UNMATCHED_NUMBERS, MIN_UNMATCHED_NAMES = map(FEATURES.index, ("min_unmatched_numbers", "min_unmatched_names"))
MAX_LOG_LENGTH = FEATURES.index("max_length")
MAX_NAME_GUARD_TERMS = 16  # longer rewordings often differ in an incidental capitalised word
# This cap keeps guarded prompts below the score of a group, while a small selection or a split treats them as related.
MAX_GUARDED_SCORE = 0.5


class Prompts(NamedTuple):
    """The distinct prompts of a corpus."""

    terms: NDArray[np.uint32]
    offsets: IntArray  # n + 1 offsets into `terms`
    idf: FloatArray  # by bucket; about 1 for a term of one prompt
    is_question: BoolArray
    context_keys: NDArray[np.uint64]  # prompts with different keys never make the same request
    vectors: Vectors
    densities: FloatArray  # the cosine to a distant neighbour
    cosine_scale: float  # see `Profile.cosine_scale`


class Network(NamedTuple):
    """A network with one tanh layer, from `FEATURES` to a logit."""

    hidden_weights: FloatArray  # [units, features]
    hidden_biases: FloatArray
    output_weights: FloatArray
    output_bias: float


class Scratch(NamedTuple):
    """Working memory. `positions` and `seen` are indexed by bucket, and are restored after each pair."""

    positions: NDArray[np.int16]
    seen: BoolArray
    terms: NDArray[np.uint32]  # [2, MAX_TERMS]
    directed: FloatArray  # [2, DIRECTED_COUNT]
    features: FloatArray


def allocate_scratch() -> Scratch:
    return Scratch(
        np.full(BUCKET_COUNT, ABSENT, np.int16),
        np.zeros(BUCKET_COUNT, bool),
        np.empty((2, MAX_TERMS), np.uint32),
        np.empty((2, DIRECTED_COUNT), np.float32),
        np.empty(FEATURE_COUNT, np.float32),
    )


@kernel
def encode_terms(
    data: NDArray[np.uint8],
    byte_offsets: IntArray,
    hashes: NDArray[np.uint64],
    kinds: NDArray[np.uint8],
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    offsets: IntArray,
    flags: NDArray[np.uint8],
) -> NDArray[np.uint32]:
    """Return a term for each token, given the buffers of some texts and the fields of their `Tokens`."""
    terms = np.empty(len(hashes), np.uint32)
    for text in range(len(offsets) - 1):
        for token in range(offsets[text], offsets[text + 1]):
            value, start = hashes[token], byte_offsets[text] + starts[token]
            if kinds[token] == WORD and data[start] < 0x80:
                value = np.uint64(1)
                for index in range(start, start + min(ends[token] - starts[token], STEM_BYTES)):
                    value = (value ^ np.uint64(data[index] | 32)) * HASH_MULTIPLIER
            starts_sentence = flags[token] & STARTS_SENTENCE > 0
            terms[token] = (
                np.int64(value >> np.uint64(40)) & BUCKET_MASK
                | IS_NUMBER * (kinds[token] == NUMBER)
                | IS_NAME * (flags[token] & CAPITAL > 0 and not starts_sentence)
                | IS_CJK * (kinds[token] == CJK)
                | IS_SENTENCE_START * starts_sentence
            )
    return terms


@kernel
def count_documents(terms: NDArray[np.uint32], offsets: IntArray) -> IntArray:
    """Return, for each bucket, the number of prompts that have a term in it."""
    counts, last_prompts = np.zeros(BUCKET_COUNT, np.int64), np.full(BUCKET_COUNT, -1)
    for prompt in range(len(offsets) - 1):
        for term in terms[offsets[prompt] : offsets[prompt + 1]]:
            counts[term & BUCKET_MASK] += last_prompts[term & BUCKET_MASK] != prompt
            last_prompts[term & BUCKET_MASK] = prompt
    return counts


@kernel
def project_terms(terms: NDArray[np.uint32], offsets: IntArray, idf: FloatArray, vectors: Vectors) -> None:
    """Add each prompt's TF-IDF vector to its row of `vectors`, through a sparse random projection."""
    for prompt in range(len(offsets) - 1):
        for term in terms[offsets[prompt] : offsets[prompt + 1]]:
            state = np.uint64(term & BUCKET_MASK)
            for _ in range(4):
                state = (state ^ state >> np.uint64(31)) * HASH_MULTIPLIER + np.uint64(1)
                bits = np.int64(state >> np.uint64(40))
                vectors[prompt, (bits >> 1) % vectors.shape[1]] += idf[term & BUCKET_MASK] * (2 * (bits & 1) - 1)


@kernel
def compute_dot_product(vectors: Vectors, a: int, b: int) -> float:
    """Return the inner product of two rows. Four accumulators hide the latency of the additions."""
    first, second, width = vectors[a], vectors[b], vectors.shape[1]
    sum0 = sum1 = sum2 = sum3 = np.float32(0)
    for index in range(0, width - 3, 4):
        sum0 += first[np.uint64(index)] * second[np.uint64(index)]
        sum1 += first[np.uint64(index + 1)] * second[np.uint64(index + 1)]
        sum2 += first[np.uint64(index + 2)] * second[np.uint64(index + 2)]
        sum3 += first[np.uint64(index + 3)] * second[np.uint64(index + 3)]
    for index in range(width - width % 4, width):
        sum0 += first[index] * second[index]
    return float(sum0 + sum1 + sum2 + sum3)


@inline_kernel
def _hash_sentence(terms: NDArray[np.uint32], start: int) -> tuple[int, int]:
    """Return the bucket and the end of the sentence at `start`."""
    bucket, end = np.int64(terms[start] & BUCKET_MASK), start + 1
    while end < len(terms) and not terms[end] & IS_SENTENCE_START:
        bucket, end = (bucket * BUCKET_MULTIPLIER + (terms[end] & BUCKET_MASK)) & BUCKET_MASK, end + 1
    return int(bucket), end


@kernel
def _copy_unshared_sentences(
    terms: NDArray[np.uint32], other: NDArray[np.uint32], seen: BoolArray, output: NDArray[np.uint32]
) -> tuple[int, int]:
    """Copy the sentences of `terms` that `other` lacks. Return the numbers of terms copied and of terms shared."""
    copied_count = shared_count = 0
    for is_marking in (True, False):
        start = 0
        while start < len(other):
            bucket, start = _hash_sentence(other, start)
            seen[bucket] = is_marking
        start = 0
        while is_marking and start < len(terms):
            bucket, end = _hash_sentence(terms, start)
            if seen[bucket]:
                shared_count += end - start
            else:
                for index in range(start, min(end, start + len(output) - copied_count)):
                    output[copied_count] = terms[index]
                    copied_count += 1
            start = end
    return copied_count, shared_count


@inline_kernel
def _hash_bigram(terms: NDArray[np.uint32], end: int) -> int:
    return int(((terms[end - 1] & BUCKET_MASK) * BUCKET_MULTIPLIER + (terms[end] & BUCKET_MASK)) & BUCKET_MASK)


@kernel
def _measure_differences(
    terms: NDArray[np.uint32],
    other: NDArray[np.uint32],
    idf: FloatArray,
    positions: NDArray[np.int16],
    seen: BoolArray,
    output: FloatArray,
) -> None:
    """Write the `DIRECTED_FEATURES` up to `name_share`, for what `terms` has and `other` lacks."""
    for index in range(len(other)):
        bucket = other[index] & BUCKET_MASK
        positions[bucket] = index if positions[bucket] == ABSENT else REPEATED
        if index:
            seen[_hash_bigram(other, index)] = True
    unmatched_count = unmatched_numbers = unmatched_names = name_count = last_position = 0
    total_idf = unmatched_idf = rarest = run = longest_run = broken_idf = reordered_idf = 0.0
    for index in range(len(terms)):
        weight, position = idf[terms[index] & BUCKET_MASK], positions[terms[index] & BUCKET_MASK]
        total_idf += weight
        name_count += terms[index] & IS_NAME > 0
        if position == ABSENT:
            unmatched_count, unmatched_idf, run = unmatched_count + 1, unmatched_idf + weight, run + weight
            rarest, longest_run = max(rarest, weight), max(longest_run, run)
            unmatched_numbers += terms[index] & IS_NUMBER > 0
            unmatched_names += terms[index] & IS_NAME > 0
            continue
        if index and run == 0 and not seen[_hash_bigram(terms, index)]:
            broken_idf += max(weight, idf[terms[index - 1] & BUCKET_MASK])
        run = 0.0
        if position != REPEATED:
            reordered_idf += weight * (position < last_position)
            last_position = position
    for index in range(len(other)):
        positions[other[index] & BUCKET_MASK] = ABSENT
        if index:
            seen[_hash_bigram(other, index)] = False
    length, total_idf = max(len(terms), 1), max(total_idf, 1e-6)
    output[0], output[1], output[2] = unmatched_count / length, unmatched_idf / total_idf, np.log1p(unmatched_idf)
    output[3], output[4] = rarest, np.log1p(longest_run)
    output[5], output[6] = min(unmatched_numbers, 2), np.log1p(unmatched_names)
    output[7], output[8] = broken_idf / total_idf, np.log1p(reordered_idf)
    output[9], output[10] = np.log(min(length, 100)), name_count / length


@kernel
def _fill_features(prompts: Prompts, a: int, b: int, scratch: Scratch) -> None:
    first = prompts.terms[prompts.offsets[a] : prompts.offsets[a + 1]]
    second = prompts.terms[prompts.offsets[b] : prompts.offsets[b + 1]]
    has_boilerplate = False
    if min(len(first), len(second)) > MIN_SHARED_TERMS:
        first_count, shared_count = _copy_unshared_sentences(first, second, scratch.seen, scratch.terms[0])
        if shared_count >= MIN_SHARED_TERMS:
            second_count, _ = _copy_unshared_sentences(second, first, scratch.seen, scratch.terms[1])
            if first_count and second_count:
                has_boilerplate = True
                first, second = scratch.terms[0, :first_count], scratch.terms[1, :second_count]
    first, second, directed, features = first[:MAX_TERMS], second[:MAX_TERMS], scratch.directed, scratch.features
    _measure_differences(first, second, prompts.idf, scratch.positions, scratch.seen, directed[0])
    _measure_differences(second, first, prompts.idf, scratch.positions, scratch.seen, directed[1])
    distance = min(max(1 - compute_dot_product(prompts.vectors, a, b), 0.0) * prompts.cosine_scale, 1.0)
    if has_boilerplate:  # the vectors mostly encode the shared text, so the distance is estimated from the terms
        distance = max(distance, 0.5 * (0.5 * (directed[0, 1] + directed[1, 1])) ** 2)
    for side, prompt in enumerate((a, b)):
        directed[side, DIRECTED_COUNT - 2] = prompts.is_question[prompt]
        directed[side, DIRECTED_COUNT - 1] = prompts.densities[prompt]
    for index in range(DIRECTED_COUNT):
        features[2 * index] = min(directed[0, index], directed[1, index])
        features[2 * index + 1] = max(directed[0, index], directed[1, index])
    cjk_count = 0
    for terms in (first, second):
        for term in terms:
            cjk_count += term & IS_CJK > 0
    features[-3] = cjk_count / max(len(first) + len(second), 1)
    features[-2], features[-1] = 1 - distance, np.log(distance + 0.01)


@kernel
def is_guarded(features: FloatArray) -> bool:
    """Return whether each of two prompts has a number that the other lacks, or is short and has such a name."""
    is_short = features[MAX_LOG_LENGTH] < np.log(MAX_NAME_GUARD_TERMS + 0.5)
    return bool(features[MIN_UNMATCHED_NUMBERS] > 0 or (features[MIN_UNMATCHED_NAMES] > 0 and is_short))


@kernel
def score_prompt_pair(prompts: Prompts, network: Network, a: int, b: int, scratch: Scratch) -> float:
    """Return the probability that prompts `a` and `b` make the same request."""
    if prompts.context_keys[a] != prompts.context_keys[b]:
        return 0.0
    _fill_features(prompts, a, b, scratch)
    logit = network.output_bias
    for unit in range(len(network.hidden_biases)):
        activation = network.hidden_biases[unit]
        for index in range(FEATURE_COUNT):
            activation += network.hidden_weights[unit, index] * scratch.features[index]
        logit += network.output_weights[unit] * np.tanh(activation)
    score = float(1 / (1 + np.exp(-logit)))
    return min(score, MAX_GUARDED_SCORE) if is_guarded(scratch.features) else score


@kernel
def score_prompt_pairs(
    prompts: Prompts, network: Network, a: RowIndices, b: RowIndices, scratch: Scratch
) -> FloatArray:
    """Return `score_prompt_pair` for each pair."""
    scores = np.empty(len(a), np.float32)
    for pair in range(len(a)):
        scores[pair] = score_prompt_pair(prompts, network, a[pair], b[pair], scratch)
    return scores


@kernel
def compute_pair_features(prompts: Prompts, a: RowIndices, b: RowIndices, scratch: Scratch) -> FloatArray:
    """Return float32[pairs, FEATURE_COUNT], to fit the network on."""
    features = np.empty((len(a), FEATURE_COUNT), np.float32)
    for pair in range(len(a)):
        _fill_features(prompts, a[pair], b[pair], scratch)
        for index in range(FEATURE_COUNT):
            features[pair, index] = scratch.features[index]
    return features
