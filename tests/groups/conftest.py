import zlib

import numpy as np
import pytest

from hf_dedup import clean

REWORDINGS = [
    [
        "How do I reset my account password?",
        "How can I reset the password for my account?",
        "What are the steps to reset my account's password?",
    ],
    [
        "Explain why the sky is blue during the day.",
        "Why is the sky blue during the day?",
        "Can you explain why the daytime sky is blue?",
    ],
    [
        "Mia bought 4 pens for 3 dollars each. How much did she spend in total?",
        "If Mia purchased 4 pens at 3 dollars each, how much did she spend altogether?",
    ],
    ["Mia bought 9 pens for 7 dollars each. How much did she spend in total?"],
    ["Write a limerick about a forgetful owl."],
    ["Which planet has the most moons?"],
    ["Recommend a novel set in Lisbon."],
    ["How long should I boil an egg?"],
]


def encode_words(texts):
    """Encode each text as the sum of a random vector for each word, so that cosines follow the word overlap."""
    return np.array(
        [
            sum(
                (np.random.default_rng(zlib.crc32(word.encode())).normal(size=96) for word in text.split()),
                np.zeros(96),
            )
            for text in texts
        ]
    )


@pytest.fixture(scope="session")
def word_model():
    return encode_words


@pytest.fixture(scope="session")
def reworded_rows():
    """Return rows with their true `task` under `metadata`. Every response is different, and `score` rises by row."""
    prompts = [(task, prompt) for task, prompts in enumerate(REWORDINGS) for prompt in prompts]
    answers = np.random.default_rng(0).choice(
        ["ash", "birch", "cedar", "elm", "fir", "hazel", "larch", "maple", "oak", "pine"], (len(prompts), 30)
    )
    return [
        {"prompt": prompt, "response": " ".join(answer) + ".", "metadata": {"task": task}, "score": index}
        for index, ((task, prompt), answer) in enumerate(zip(prompts, answers, strict=True))
    ]


@pytest.fixture(scope="session")
def reworded_result(reworded_rows):
    return clean(reworded_rows, columns=["prompt=prompt", "response=response"])


@pytest.fixture(scope="session")
def topic_rows():
    """Return 60 tasks in 6 topics. Each task has 1 to 3 rows with one prompt and different responses."""
    rng = np.random.default_rng(0)

    def draw_words(count):
        return ["".join(rng.choice(list("bcdfgklmnprstaeiou"), 5)) for _ in range(count)]

    topics, rows = [draw_words(4) for _ in range(6)], []
    for task in range(60):
        prompt = " ".join(rng.permutation(topics[task % 6] + draw_words(5)))
        metadata = {"task": task, "topic": task % 6}
        rows += [
            {"prompt": prompt, "response": " ".join(draw_words(12)), "metadata": metadata, "source": f"s{task % 2}"}
            for _ in range(task % 3 + 1)
        ]
    return rows


@pytest.fixture(scope="session", params=["semantic", "lexical"])
def topic_result(request, topic_rows):
    options = {"model": encode_words} if request.param == "semantic" else {"layers": ["exact", "near"]}
    return clean(topic_rows, **options)
