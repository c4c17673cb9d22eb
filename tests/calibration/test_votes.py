import pytest

from hf_dedup import DedupError
from hf_dedup.calibration.votes import normalise_sources, read_pairs
from hf_dedup.scoring.labels import Label, append_labels, compute_content_key
from hf_dedup.settings import Settings


def read_sources(labels, fields=("a", "b", "same")):
    return read_pairs(normalise_sources(labels), fields, Settings())


def index_by_text(pairs):
    return dict(zip(pairs.sides["prompt"].to_pylist(), zip(pairs.same, pairs.weights, strict=True), strict=False))


def build_label(text, label, weight=None, model=None):
    texts = [{"prompt": text}, {"prompt": "other"}]
    return Label(compute_content_key([text]), label, compute_content_key(["other"]), texts, weight, model=model)


def test_the_majority_decides_and_ties_are_excluded(tmp_path):
    answers = {"x": "ssds", "y": "sddd", "z": "sdd"}
    for name, votes in answers.items():
        lines = [
            build_label(f"pair {index}", "same" if answer == "s" else "different", 7)
            for index, answer in enumerate(votes)
        ]
        append_labels(tmp_path / name, lines)
    pairs = read_sources({name: tmp_path / name for name in answers})
    assert index_by_text(pairs) == {"pair 0": (True, 7), "pair 1": (False, 7), "pair 2": (False, 7)}
    agreement = pairs.agreement
    share, same = (1 + 1 / 3 + 1 + 0) / 4, (1 + 1 / 3 + 0 + 1 / 2) / 4
    chance = same**2 + (1 - same) ** 2
    assert (agreement.pair_count, agreement.tie_count) == (4, 1)
    assert (agreement.observed, agreement.kappa) == pytest.approx((share, (share - chance) / (1 - chance)))
    assert agreement.with_majority == pytest.approx({"x": 2 / 3, "y": 1, "z": 1})


def test_only_pairs_answered_directly_and_not_undone_count(tmp_path):
    lines = [
        Label(compute_content_key(["row"]), "bad"),
        Label(compute_content_key(["row"]), "same", compute_content_key(["item"])),
    ]
    lines += [
        build_label("undone", "same"),
        build_label("undone", None),
        build_label("queued", "same"),
        build_label("drawn", "different", 12),
    ]
    append_labels(tmp_path / "labels.jsonl", lines)
    pairs = read_sources(tmp_path / "labels.jsonl")
    assert index_by_text(pairs) == {"queued": (True, 1), "drawn": (False, 12)}
    assert (pairs.unsampled_count, pairs.agreement) == (1, None)


def test_a_pair_set_may_have_other_columns_words_for_labels_and_weights(tmp_path):
    (tmp_path / "pairs.csv").write_text("q1,q2,dup,weight\n好吃,很好吃,Yes,2.5\ncold,hot,0,1\n", encoding="utf-8")
    assert index_by_text(read_sources(tmp_path / "pairs.csv", ("q1", "q2", "dup"))) == {
        "好吃": (True, 2.5),
        "cold": (False, 1),
    }


def test_a_pair_in_either_order_is_one_pair():
    pairs = read_sources([{"a": "x", "b": "y", "same": True}, {"a": "y", "b": "x", "same": True}])
    assert (len(pairs.same), pairs.agreement.observed) == (1, 1)


def test_whole_rows_are_split_into_sides():
    pairs = read_sources(
        [{"a": {"instruction": "i", "output": "o"}, "b": {"instruction": "j", "output": "p"}, "same": 1}]
    )
    assert pairs.sides.select(["prompt", "response"]).to_pydict() == {"prompt": ["i", "j"], "response": ["o", "p"]}


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ({"a": "x", "b": "y", "same": 0.7}, r"pairs\[0\]: same must be 1 or 0"),
        ({"a": "x", "b": "y", "same": None}, "same must be 1 or 0"),
        ({"a": "x", "b": None, "same": 1}, "needs two texts"),
        ({"a": "x", "b": "y", "same": 1, "weight": -1}, "weight must be a number above 0"),
        ({"a": "x", "b": "y", "same": 1, "weight": "nan"}, "weight must be a number above 0"),
        ({"s1": "x", "s2": "y", "label": 1}, "has the columns s1, s2, label"),
    ],
)
def test_a_bad_pair_set_is_refused(pair, message):
    with pytest.raises(DedupError, match=message):
        read_sources([pair])


def test_models_count_only_on_pairs_that_no_person_labelled(tmp_path):
    append_labels(tmp_path / "person", [build_label("both", "different")])
    for model in ("first", "second"):
        append_labels(tmp_path / model, [build_label(text, "same", model=model) for text in ("both", "models")])
    pairs = read_sources([tmp_path / name for name in ("person", "first", "second")])
    assert index_by_text(pairs) == {"both": (False, 1), "models": (True, 1)}
    assert pairs.is_model_labelled.tolist() == pairs.same.tolist()


def test_a_label_file_may_start_with_a_byte_order_mark_and_a_blank_line(tmp_path):
    append_labels(path := tmp_path / "labels.jsonl", [build_label("queued", "same")])
    path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes())
    assert index_by_text(read_sources(path)) == {"queued": (True, 1)}
