import json
import random

import numpy as np
import pytest

from hf_dedup import clean
from hf_dedup.groups.hierarchy import GROUP_SCORE, MAX_DISCOUNT, WEIGHTS_PATH, PairHead, build_hierarchy
from hf_dedup.groups.prompts import NEIGHBOUR_COUNT, build_prompts
from hf_dedup.kernels.clustering import discount_scores
from hf_dedup.kernels.request_score import FEATURES
from hf_dedup.text.arrays import as_array

FEW_SHOT_PREFIX = (
    "Question: A crate holds 14 melons and 5 are sold. How many melons remain in the crate? Answer: 9 melons remain. "
    "Question: What is the area of a square whose side is 6 metres long? Answer: The area is 36 square metres. "
)


def get_group_ids(rows, **options):
    return clean(rows, **options).scored["group_id"][:]


def cluster_texts(texts, model):
    vectors = model(texts).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return build_hierarchy(build_prompts(as_array(texts), np.zeros(len(texts), np.uint64), vectors.copy())), vectors


def test_rewordings_share_a_group_whatever_their_responses_and_need_no_review(reworded_rows, reworded_result):
    scored = reworded_result.scored
    assert scored["group_id"][:] == [row["metadata"]["task"] for row in reworded_rows]
    assert scored["group_size"][:] == [3] * 6 + [2] * 2 + [1] * 5
    assert set(scored["verdict"]) == {"keep"}
    assert (scored["reason"][1], scored["match_row"][1]) == ("semantic", 0)


def test_groups_do_not_depend_on_the_row_order(reworded_rows):
    rows = random.Random(0).sample(reworded_rows, len(reworded_rows))
    group_ids = get_group_ids(rows, columns=["prompt=prompt", "response=response"])
    tasks = [row["metadata"]["task"] for row in rows]
    assert len(set(zip(group_ids, tasks, strict=True))) == len(set(group_ids)) == len(set(tasks))


def test_one_request_about_two_names_is_two_groups():
    texts = ["Find the capital of Spain.", "What is the capital of France?", "What is the capital of Spain?"]
    assert get_group_ids(texts) == [0, 1, 0]


def test_chinese_rewordings_share_a_group():
    texts = ["怎样重置我的账户密码？", "我的账户密码应该怎么重置？", "推荐一本关于宋朝历史的书", "鸡蛋要煮多久？"]
    assert get_group_ids(texts) == [0, 0, 1, 2]


def test_different_questions_after_a_shared_prefix_are_different_groups():
    questions = ["Which prime number follows 89?", "How many edges does a cube have?"]
    assert get_group_ids([f"{FEW_SHOT_PREFIX}Question: {text}" for text in questions]) == [0, 1]


@pytest.mark.parametrize("layers", [["exact"], ["exact", "near", "semantic"]])
def test_equal_prompts_copies_and_reordered_choices_share_a_group_and_an_empty_row_has_none(layers, word_model):
    rows = [
        {"prompt": "Pick a metal.\nA. tin\nB. wool", "response": "tin", "context": ""},
        {"prompt": "", "response": "", "context": ""},
        {"prompt": "PICK a metal!\nA. wool\nB. tin", "response": "It is tin", "context": ""},
        {"prompt": "Summarise.", "response": "Rain.", "context": "It rained all day."},
        {"prompt": "Summarise.", "response": "Sun.", "context": "The sun was out."},
        {"prompt": "Summarise.", "response": "Sun.", "context": "The sun was out."},
    ]
    scored = clean(rows, layers=layers, model=word_model).scored
    assert scored["group_id"][:] == [0, None, 0, 1, 2, 2]
    assert scored["group_size"][:] == [2, None, 2, 1, 2, 2]


def test_a_prompt_is_encoded_only_if_its_row_vector_is_no_substitute(word_model):
    encoded = []

    def record_texts(texts):
        encoded.extend(texts)
        return word_model(texts)

    long_prompt = "Decide whether this review of a harbour restaurant is positive or negative."
    clean(
        [{"prompt": long_prompt, "response": "Yes"}, {"prompt": "Owls?", "response": "They hunt at night."}],
        model=record_texts,
    )
    assert "Owls?" in encoded
    assert long_prompt not in encoded


def test_a_group_does_not_grow_by_small_steps(word_model):
    words = ["".join(random.Random(index).choices("bcdfgklmnprstaeiou", k=5)) for index in range(140)]
    starts = random.Random(0).sample(range(120), 120)
    hierarchy, _ = cluster_texts([" ".join(words[start : start + 20]) for start in starts], word_model)
    spans = [np.ptp(np.array(starts)[hierarchy.group_roots == root]) for root in set(hierarchy.group_roots)]
    assert 0 < max(spans) < 15


def test_a_group_can_be_larger_than_the_neighbour_count():
    openings = ["How do I", "How can I", "How should I", "Could you tell me how to", "Please explain how to"]
    objects = ["my account password", "the password for my account", "my login password", "the password of my account"]
    texts = [f"{opening} reset {name}?" for opening in openings for name in objects]
    assert clean(texts).scored["group_size"][0] == len(texts) > NEIGHBOUR_COUNT


def test_a_discount_lowers_a_doubtful_score_and_spares_a_certain_one():
    scores, a, b = np.float32([0.7, 0.999, 0.7]), np.array([0, 0, 2]), np.array([1, 1, 3])
    doubtful, certain, undiscounted = discount_scores(scores, np.float32([MAX_DISCOUNT, MAX_DISCOUNT, 0, 0]), a, b)
    assert doubtful < GROUP_SCORE < 0.9 < certain
    assert undiscounted == scores[2]


def test_the_pair_head_reads_a_bounded_number_of_terms(word_model, monkeypatch):
    monkeypatch.setattr("hf_dedup.groups.hierarchy.MIN_HEAD_TERMS", 400)
    words = ["".join(random.Random(index).choices("bcdfgklmnprstaeiou", k=5)) for index in range(140)]
    texts, pair_counts = [" ".join(words[start : start + 20]) for start in range(120)], []
    vectors = word_model(texts).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    head = PairHead(lambda a, _: pair_counts.append(len(a)) or np.zeros(len(a), np.float32), 1)
    build_hierarchy(build_prompts(as_array(texts), np.zeros(len(texts), np.uint64), vectors), head)
    assert pair_counts == [400 // (2 * 20)]


def test_the_pair_head_decides_undecided_pairs():
    texts = ["how do I reset the password of my account", "how can I change the password of my account"]
    vectors = np.array([[1, 0], [0.88, 0.475]], np.float32)
    for logit, group_count in ((9, 1), (-9, 2)):
        prompts = build_prompts(as_array(texts), np.zeros(2, np.uint64), vectors.copy())
        hierarchy = build_hierarchy(prompts, PairHead(lambda a, _, logit=logit: np.full(len(a), logit, np.float32), 1))
        assert len(set(hierarchy.group_roots)) == group_count


def test_the_weights_were_fitted_on_the_current_features():
    assert tuple(json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))["features"]) == FEATURES


def test_the_losses_of_all_merges_add_up_to_the_total_variance(topic_rows, word_model):
    hierarchy, vectors = cluster_texts(sorted({row["prompt"] for row in topic_rows}), word_model)
    assert hierarchy.forest.merge_count[0] == len(vectors) - 1
    assert hierarchy.forest.losses[:-1].sum() == pytest.approx(
        np.square(vectors - vectors.mean(axis=0)).sum(), rel=1e-3
    )
