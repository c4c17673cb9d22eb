import math

import numpy as np
import pytest


def encode_on_circle(texts):
    """Encode "name @40" as the unit vector at 40 degrees, and any other text as a vector orthogonal to those."""
    angles = [math.radians(float(text.rpartition("@")[2])) if " @" in text else None for text in texts]
    return np.array(
        [(0, 0, 1) if angle is None else (math.cos(angle), math.sin(angle), 0) for angle in angles], np.float32
    )


@pytest.fixture
def circle_options():
    return {"model": encode_on_circle, "layers": ["exact"]}


@pytest.fixture(scope="session")
def reviews():
    """Return 120 distinct takeaway reviews."""
    dishes = ["宫保鸡丁", "牛肉面", "麻辣香锅", "鱼香肉丝", "炒饭", "饺子"]
    tastes = ["很好吃", "太咸了", "分量很足", "有点凉了", "味道一般"]
    endings = ["送餐很快", "等了一个小时", "下次还点", "骑手态度不错"]
    return [f"{dish}{taste}，{ending}" for dish in dishes for taste in tastes for ending in endings]


@pytest.fixture(scope="session")
def unrelated_texts():
    return [
        "请用Python写一个快速排序算法",
        "证明根号二是无理数",
        "第一次世界大战爆发的原因是什么？",
        "如何理解民法中的善意取得制度？",
    ]
