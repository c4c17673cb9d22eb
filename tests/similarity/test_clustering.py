import random

import numpy as np
import pytest

from hf_dedup import DedupError, group


def encode_angles(texts):
    """Encode each text, an angle in degrees, as a unit vector."""
    angles = np.radians([float(text) if text[:1].isdigit() else 0 for text in texts])
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def test_groups_have_a_size_and_a_central_representative():
    grouping = group(["100", "0", "30", "60", "200", "100", "", None], model=encode_angles, threshold=0.85)
    assert grouping.groups.to_pylist() == [
        {"group": 0, "size": 3, "row": 2, "text": "30"},
        {"group": 1, "size": 2, "row": 0, "text": "100"},
    ]
    assert grouping.rows["group"].to_pylist() == [1, 0, 0, 0, None, 1, None, None]
    assert grouping.rows["similarity"].to_pylist()[:5] == [1, 0.866025, 1, 0.866025, None]


def test_groups_do_not_chain_and_are_independent_of_row_order():
    def get_representatives(texts):
        grouping = group(texts, model=encode_angles, threshold=np.cos(np.radians(10)))
        names = dict(enumerate(grouping.groups["text"].to_pylist()))
        return {
            text: names.get(group_id, text)
            for text, group_id in zip(texts, grouping.rows["group"].to_pylist(), strict=True)
        }

    texts = [str(angle) for angle in range(180)]
    assignment = get_representatives(texts)
    assert max(abs(int(text) - int(leader)) for text, leader in assignment.items()) <= 10
    assert len(set(assignment.values())) < 30
    assert get_representatives(random.Random(0).sample(texts, len(texts))) == assignment


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        ([str(n / 100) for n in range(500)], {"model": encode_angles}),
        ([f"the soup was cold and came far too late, order {n}" for n in range(500)], {"measure": "jaccard"}),
    ],
)
def test_a_group_larger_than_the_neighbour_count_is_not_split(texts, options):
    assert group(texts, **options).groups["size"].to_pylist() == [500]


def test_each_text_is_assigned_to_its_closest_seed_or_to_none():
    grouping = group(["10", "50", "80", "200"], ["0", "90", "300"], model=encode_angles)
    assert grouping.rows["group"].to_pylist() == [0, 1, 1, None]
    assert grouping.groups["size"].to_pylist() == [1, 2, 0]
    # With both ends, 太慢了 has 4 bigrams and 送得太慢了 has 6; they share 3.
    grouping = group(["送得太慢了", "好吃", "owl"], ["太慢了", "好吃"], measure="jaccard")
    assert grouping.rows.to_pydict() == {"group": [0, 1, None], "similarity": [round(3 / 7, 6), 1, None]}


def test_the_default_model_groups_comments_by_meaning():
    comments = ["送餐太慢了", "味道很好", "送餐速度太慢", "味道非常好", "It tastes very good", "发票没有给"]
    assert group(comments).rows["group"].to_pylist() == [1, 0, 1, 0, 0, None]


@pytest.mark.parametrize("seeds", [None, ["90"]])
@pytest.mark.parametrize("options", [{"model": encode_angles}, {"measure": "jaccard"}])
@pytest.mark.parametrize("texts", [[], [" "], ["1"]])
def test_too_few_texts_make_no_group(texts, options, seeds):
    assert group(texts, seeds, **options).rows["group"].to_pylist() == [None] * len(texts)


@pytest.mark.parametrize("options", [{"threshold": 0}, {"threshold": "high"}, {"seeds": []}, {"measure": "dice"}])
def test_an_invalid_argument_raises_with_its_name(options):
    with pytest.raises(DedupError, match=f"^{next(iter(options))} "):
        group(["owl"], **options)
