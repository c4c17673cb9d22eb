"""The learned pair scorer, and the verdicts that depend on it."""

import numpy as np
import pyarrow as pa
import pytest

from hf_dedup import clean
from hf_dedup.encoders import ENGLISH, MULTILINGUAL, load_encoder
from hf_dedup.encoders.encoder import Encoder
from hf_dedup.encoders.pytorch import TorchBackend, load_model
from hf_dedup.encoders.sources import locate_model
from hf_dedup.scoring.decide import decide_pairs
from hf_dedup.scoring.pair_scorer import HeadScorer, load_pair_scorer

SAME = [
    ("How can I learn to swim quickly?", "How do I learn to swim fast?"),
    ("List the capitals of the Nordic countries.", "Name the capitals of the Nordic countries."),
]
DIFFERENT = [
    ("How can I learn to swim quickly?", "How can I learn to type quickly?"),
    ("The fox chased the farmer across the field.", "The farmer chased the fox across the field."),
]


def score_pairs(encoder, pairs):
    a, b = (pa.array(texts, pa.large_string()) for texts in zip(*pairs, strict=True))
    return np.stack(load_pair_scorer(encoder).score_pairs(a, b), axis=1)


def get_pair(a, b, **options):
    rows = [{"prompt": text, "completion": "It depends on the season and on your budget."} for text in (a, b)]
    [pair] = clean(rows, near_threshold=0.3, **options).run.pairs.to_pylist()
    return pair


@pytest.fixture
def no_cache(monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")


@pytest.mark.parametrize("model", [ENGLISH, MULTILINGUAL])
def test_the_head_separates_rewordings_from_minimal_changes(model):
    logits = score_pairs(load_encoder(model), SAME + DIFFERENT)
    assert (logits[: len(SAME)] > 0).all()
    assert (logits[len(SAME) :] < 0).all()


def test_logits_are_symmetric_and_independent_of_the_batch(no_cache):
    encoder, pairs = load_encoder(ENGLISH), SAME + DIFFERENT
    together = score_pairs(encoder, pairs * 40)[: len(pairs)]
    assert together.tolist() == [score_pairs(encoder, [(b, a)])[0].tolist() for a, b in pairs]


def test_cached_logits_equal_computed_ones(monkeypatch):
    encoder = load_encoder(ENGLISH)
    score_pairs(encoder, SAME)
    cached = score_pairs(encoder, DIFFERENT + SAME)
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")
    assert cached.tolist() == score_pairs(encoder, DIFFERENT + SAME).tolist()


def test_a_text_that_is_too_long_gets_no_logit(no_cache):
    long_pair = ("rain " * 200, "rain")
    assert np.isnan(score_pairs(load_encoder(ENGLISH), [long_pair])).all()
    assert np.isnan(score_pairs(load_encoder(ENGLISH), [long_pair, *SAME])).any(axis=1).tolist() == [True, False, False]


def test_the_torch_back_end_gives_nearly_the_same_logits():
    source = locate_model(ENGLISH)
    encoder = Encoder(source.name, source.revision, TorchBackend(load_model(source.directory, "cpu"), None))
    expected = score_pairs(load_encoder(ENGLISH), SAME + DIFFERENT)
    np.testing.assert_allclose(score_pairs(encoder, SAME + DIFFERENT), expected, atol=1)


def test_an_encoder_without_a_head_drops_a_rewording_by_its_features():
    def encode(texts):
        return [[1, len(text) / 1000] for text in texts]

    pair = get_pair("How do I clean a cast iron pan?", "How can I clean the cast iron pan?", model=encode)
    assert load_pair_scorer(load_encoder(encode)) is None
    assert (pair["head"], pair["verdict"]) == (0, "drop")


# None of these phrases is in a language file or in the classifier's training lists.
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("When is a good time to visit Norway?", "When is a good time to visit Norway? Thanks heaps, I'm grateful!"),
        ("When is a good time to visit Norway?", "Hello, my friend! When is a good time to visit Norway?"),
        ("什么时候去云南旅游比较合适？", "什么时候去云南旅游比较合适？真是太谢谢您了！"),
        ("什么时候去云南旅游比较合适？", "各位前辈好，什么时候去云南旅游比较合适？"),
    ],
)
def test_an_unlisted_pleasantry_makes_a_copy(a, b):
    pair = get_pair(a, b)
    assert (pair["change"], pair["verdict"]) == ("courtesy", "drop")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("When is a good time to visit Norway?", "When is a good time to visit Norway? Reply in Danish, thanks."),
        ("When is a good time to visit Norway?", "When is a good time to visit Norway? Thanks! Keep it under a page."),
        ("When is a good time to visit Norway?", "I hate snow. When is a good time to visit Norway?"),
        ("walks are good for the heart, right?", "Morning walks are good for the heart, right?"),
        ("Write a polite reply to this message:", "Write a polite reply to this message: Thanks heaps"),
        ("什么时候去云南旅游比较合适？", "什么时候去云南旅游比较合适？请用日语回答。"),
        ("什么时候去云南旅游比较合适？", "带着老人，什么时候去云南旅游比较合适？"),
        ("菜有点咸，送得也慢", "还好，菜有点咸，送得也慢"),
        ("Use the word big in a short story.", "Use the word large in a short story."),
        ("How much does it cost to rent a flat in winter?", "How much does it cost to heat a flat in winter?"),
        ("How do I thicken a tomato sauce?", "How do I thin a tomato sauce?"),
        ("冬天怎么给阳台上的花浇水", "冬天怎么给阳台上的花施肥"),
        ("What are the best thriller movies of the decade?", "What are the best comedy-thriller movies of the decade?"),
        ("How did the heart evolve in mammals?", "How did the heart and eye evolve in mammals?"),
        ("Find the cheapest flight to Paris next Friday.", "Find the cheapest flight from Paris next Friday."),
        ("What should I eat after a long run in hot weather?", "Where should I eat after a long run in hot weather?"),
        (
            "Return the student with the highest score in the class.",
            "Return all students with the highest score in the class.",
        ),
        ("What are the best thriller movies?", "Which are some of the best comedy-thriller movies?"),
        ("Write a sentence about a cat sleeping in the sun.", "Write a sentence about cats sleeping in the sun."),
        ("请给我推荐一本关于爱情的，不要太长", "请给我推荐一首关于爱情的，不要太长"),
    ],
)
def test_an_added_constraint_or_a_related_word_is_kept(a, b):
    assert get_pair(a, b)["verdict"] == "keep"


def test_the_head_lifts_the_guard_on_a_moved_phrase():
    a, b = "How can I manage industrial training and studies?", "How do I manage my studies and industrial training?"
    [pair] = clean([a, b]).run.pairs.to_pylist()
    assert (pair["change"], pair["verdict"]) == ("synonym", "drop")
    [pair] = clean([a, b], model=load_encoder(ENGLISH).encode, semantic_threshold=0.8).run.pairs.to_pylist()
    assert (pair["change"], pair["verdict"]) == ("word_order", "keep")


def test_a_long_added_sentence_is_not_encoded_as_a_possible_pleasantry(monkeypatch):
    phrases, score_courtesy = [], HeadScorer.score_courtesy
    monkeypatch.setattr(
        HeadScorer, "score_courtesy", lambda self, texts: phrases.extend(texts) or score_courtesy(self, texts)
    )
    question = "When is a good time to visit Norway with two small children, if we want to see the fjords by boat?"
    get_pair(question, f"{question} We travel by train.")
    assert phrases == ["we travel by train"]
    get_pair(question, f"{question} {'We travel by train and ' * 6}ferry.")
    assert phrases == ["we travel by train"]


def test_the_head_is_one_weighted_term_of_the_score():
    result = clean(["How do I clean a cast iron pan?", "How can I clean the cast iron pan?"])
    pairs, settings = result.run.pairs, result.run.settings
    [with_head], [without_head] = pairs["score"], decide_pairs(pairs.drop_columns("head"), settings)["score"]
    log_odds = [np.log(score.as_py() / (1 - score.as_py())) for score in (with_head, without_head)]
    assert pairs["head"][0].as_py() != 0
    expected = result.run.weights["pair"]["head"] * pairs["head"][0].as_py()
    assert log_odds[0] - log_odds[1] == pytest.approx(expected, abs=1e-3)
