import json
import math

import pytest

from hf_dedup import DedupError, clean
from hf_dedup.profile import Profile


def compute_cosine(degrees):
    return math.cos(math.radians(degrees))


def test_a_row_has_its_best_cosine_and_a_copy_its_originals(circle_options):
    rows = ["ant @10", "bee @70", "cat @150", "dog @230", "Cat @150"]
    scored = clean(rows, topics=["one @0", "two @90"], topic_threshold=0.6, **circle_options).scored
    assert scored["topic_similarity"][:] == pytest.approx(
        [compute_cosine(10), compute_cosine(20), compute_cosine(60), 0, compute_cosine(60)], abs=1e-6
    )
    assert scored["verdict"][:] == ["keep", "keep", "review", "review", "drop"]
    assert scored["reason"][:] == [None, None, "off_topic", "off_topic", "exact"]


def test_off_topic_rows_and_their_copies_are_dropped_on_request(circle_options):
    rows = ["ant @0", "cat @80", "cat @80"]
    result = clean(rows, topics="one @0", topic_threshold=0.5, drop=["exact", "off_topic"], **circle_options)
    assert result.kept["text"][:] == ["ant @0"]
    assert result.removed["reason"][:] == ["off_topic"] * 2


def test_a_topic_moves_towards_its_closest_three_percent_of_rows(circle_options):
    rows = [f"near {n} @60" for n in range(3)] + [f"far {n} @120" for n in range(97)]
    result = clean(rows, topics="one @0", **circle_options)
    moved = math.degrees(math.atan2(3 * compute_cosine(30), 1 + 3 * compute_cosine(60)))
    assert result.scored["topic_similarity"][2:4] == pytest.approx(
        [compute_cosine(60 - moved), compute_cosine(120 - moved)], abs=1e-6
    )
    # The background is orthogonal, so the threshold is a tenth of the best rows' similarity.
    assert result.report["fitted"]["topic_threshold"] == round(0.1 * compute_cosine(60 - moved), 3)


def test_a_stored_profile_gives_the_same_similarity_until_the_topics_change(circle_options):
    first = clean([f"row {n} @60" for n in range(100)], topics="one @0", **circle_options)
    profile = Profile.from_dict(json.loads(json.dumps(first.run.profile.to_dict())))
    same, other = (
        clean(["new @60"], topics=topic, profile=profile, **circle_options) for topic in ("one @0", "two @90")
    )
    assert same.scored["topic_similarity"][0] == first.scored["topic_similarity"][0]
    assert other.scored["topic_similarity"][0] == pytest.approx(compute_cosine(30))


def test_the_suggested_threshold_separates_other_subjects_without_false_positives(reviews, unrelated_texts):
    options = {"topics": ["外卖送餐速度", "饭菜的味道"], "layers": []}
    scored = clean(reviews + unrelated_texts, **options).scored
    assert min(scored["topic_similarity"][:120]) > max(scored["topic_similarity"][120:])
    assert set(scored["verdict"][:120]) == {"keep"}
    assert scored["reason"][120:].count("off_topic") >= 3  # the threshold errs towards keeping
    assert set(clean(reviews, **options).scored["verdict"]) == {"keep"}


def test_an_evaluation_split_is_never_off_topic(circle_options):
    result = clean({"train": ["ant @90"], "test": ["bee @90"]}, topics="one @0", topic_threshold=0.5, **circle_options)
    assert [result.scored[part]["verdict"][0] for part in ("train", "test")] == ["review", "keep"]


def test_a_blank_topic_raises():
    with pytest.raises(DedupError, match="topics is blank"):
        clean(["owl"], topics=["birds", " "])
