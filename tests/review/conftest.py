import pytest

from hf_dedup import clean
from hf_dedup.review.answers import Answers

ITEM = "A baker fills 14 trays with 9 rolls each and sells all but 17 of them. How many rolls did the baker sell?"
TRIP = "我下个月要去{}出差三天，晚上有空，想尝尝当地的特色小吃，有什么推荐？"
ROWS = [
    ("送餐很快，味道也好。", "1"),
    ("送餐很快，味道也好。", "0"),  # 1: a conflict with 0
    *((TRIP.format(town), "1") for town in ("成都", "西安", "广州", "兰州")),  # 2 to 5: a family
    (TRIP.format("广州").replace("，", " "), "1"),  # 6: a copy of 4
    (f"Quiz: {ITEM.replace('17', '12')}", "1"),  # 7: a leak
    ("介绍一种室内植物。", "1"),
    ("请问，介绍一种室内植物。谢谢！", "1"),  # 9: dropped for 8
    ('=HYPERLINK("x");=1+1\n@a \x1b\uffff', "1"),
    ('=HYPERLINK("x");=1+1\n@a \x1b\uffff', "0"),  # 11: a conflict with 10
]
SIMILAR_TEXTS = [
    f"Tom has {count} apples and gives two to his little sister after school on Friday." for count in (5, 6, 7, 8)
]


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels.jsonl"


@pytest.fixture
def clean_rows(labels):
    """Return a function that cleans `ROWS` with the labels so far. The leak goes to review."""

    def run(step=1):
        return clean(
            [{"text": text, "label": label} for text, label in ROWS[::step]],
            against={"quiz": [ITEM]},
            layers=["exact", "near", "template"],
            near_threshold=0.6,
            leak_threshold=1,
            labels=labels if labels.exists() else None,
        ).run

    return run


@pytest.fixture
def clean_similar(labels):
    """Return a function that cleans texts with the labels so far. Every similar pair goes to review."""

    def run(texts=SIMILAR_TEXTS):
        options = {"near_threshold": 0.5, "guards": "none", "review_threshold": 0.01, "drop_threshold": 0.999}
        return clean(texts, layers="exact,near", labels=labels if labels.exists() else None, **options)

    return run


@pytest.fixture
def answers(clean_rows, labels):
    return Answers(clean_rows(), labels)
