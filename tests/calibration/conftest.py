import random

import pytest

TASKS = ["clean", "store", "repair", "paint", "choose", "measure", "recycle", "insure"]
OBJECTS = ["a wooden table", "an old bicycle", "a leather jacket", "a garden fence", "a small boat", "a stone floor"]
OBJECTS += ["a copper kettle", "an electric guitar", "a wool carpet", "a glass door"]
QUESTION_TEMPLATES = [
    "How do I {} {} at home?",
    "How can I {} {} at home?",
    "How do I {} {} at home, step by step?",
    "What is the best way to {} {} at home?",
    "Please, how do I {} {} at home? Thanks!",
    "Any tips for a beginner who wants to {} {}?",
    "My neighbour and I would like to {} {} and need advice.",
]


def make_pairs(count: int, seed: int) -> list[dict]:
    """Return pairs of which half are rewordings. In the other half, the task or its object differs."""
    generator = random.Random(seed)
    pairs = {}
    while len(pairs) < count:
        (task, other_task), (item, other_item) = generator.sample(TASKS, 2), generator.sample(OBJECTS, 2)
        same = len(pairs) % 2
        first, second = generator.sample(QUESTION_TEMPLATES, 2) if same else generator.choices(QUESTION_TEMPLATES, k=2)
        subject = (task, item) if same else generator.choice([(other_task, item), (task, other_item)])
        a, b = first.format(task, item), second.format(*subject)
        pairs[frozenset((a, b))] = {"a": a, "b": b, "same": same}
    return list(pairs.values())


@pytest.fixture(scope="session")
def pairs():
    return make_pairs(400, seed=1)


@pytest.fixture(scope="session")
def unseen_pairs(pairs):
    seen = {frozenset((pair["a"], pair["b"])) for pair in pairs}
    return [pair for pair in make_pairs(160, seed=2) if frozenset((pair["a"], pair["b"])) not in seen][:100]


@pytest.fixture(scope="session")
def questions():
    generator = random.Random(3)
    return [
        generator.choice(QUESTION_TEMPLATES).format(generator.choice(TASKS), generator.choice(OBJECTS))
        for _ in range(300)
    ]
