import json
import random
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[2] / "recipes" / "sample.jsonl"


@pytest.fixture(scope="session")
def sample():
    """Return rows with copies, rewordings, a template family and defects. Each duplicate follows its original."""
    return [json.loads(line) for line in SAMPLE.read_text(encoding="utf-8").splitlines()]


@pytest.fixture(scope="session")
def make_texts():
    """Return a factory of random texts. A duplicate is a text in capitals, or with a filler or a new word."""

    def generate_texts(count, seed=0, duplicate_share=0.33):
        generator = random.Random(seed)
        words = [
            "".join(generator.choices("bcdfghklmnprstvz", k=3)) + generator.choice(["ana", "ori", "ule"])
            for _ in range(5000)
        ]
        edits = [str.upper, "Please {}".format, lambda text: f"{text} {generator.choice(words)}"]
        texts = []
        for _ in range(count):
            is_duplicate = texts and generator.random() < duplicate_share
            texts.append(
                generator.choice(edits)(generator.choice(texts))
                if is_duplicate
                else " ".join(generator.sample(words, 30))
            )
        return texts

    return generate_texts
