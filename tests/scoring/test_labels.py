import pytest

from hf_dedup import DedupError, clean
from hf_dedup.scoring.labels import (
    Label,
    Labels,
    append_labels,
    compute_content_key,
    compute_row_keys,
    read_labels,
    remove_last_answer,
)

TEXTS = ["The kettle is on.", "Water is boiling.", "Tea will be ready soon."]
A, B, C = (compute_content_key(["", text, "", "", "", ""]) for text in TEXTS)


def label_and_clean(path, labels, texts=TEXTS):
    append_labels(path, labels)
    return clean(texts, layers=["exact", "near"], labels=path).run.scores["verdict"].to_pylist()


def test_stored_keys_never_change():
    assert A == "4c70b11be01fc70a92bd7e8e42ea3b0d"


def test_the_last_line_wins_and_null_removes_a_label(tmp_path):
    path = tmp_path / "labels.jsonl"
    append_labels(path, [Label(A, "same", B), Label(B, "different", A), Label(C, "bad"), Label(C, None)])
    assert read_labels(path) == {frozenset((A, B)): "different"}


def test_a_file_from_an_editor_or_a_later_release_can_be_appended_to(tmp_path):
    path = tmp_path / "labels.jsonl"
    path.write_text(f'\r\n{{"a": "{A}", "label": "good", "note": "no line end"}}', encoding="utf-8-sig")
    append_labels(path, [Label(B, "bad")])
    assert read_labels(path) == {frozenset([A]): "good", frozenset([B]): "bad"}


@pytest.mark.parametrize("line", [b'{"a": "x", "label": "same"}', b'{"a": "x", "b": "y", "label": "bad"}', b"\xff{"])
def test_an_invalid_line_is_named(tmp_path, line):
    (tmp_path / "labels.jsonl").write_bytes(b"\n" + line)
    with pytest.raises(DedupError, match=r"labels\.jsonl:2"):
        read_labels(tmp_path / "labels.jsonl")


@pytest.mark.parametrize("texts", [TEXTS, TEXTS[::-1], [TEXTS[0], TEXTS[2], TEXTS[1]]])
def test_a_chain_of_same_labels_leaves_one_row_in_any_order(tmp_path, texts):
    assert label_and_clean(tmp_path / "l", [Label(A, "same", B), Label(B, "same", C)], texts) == [
        "keep",
        "drop",
        "drop",
    ]


def test_a_row_is_never_dropped_for_one_that_it_is_labelled_different_from(tmp_path):
    labels = [Label(A, "same", B), Label(B, "same", C), Label(A, "different", C)]
    assert label_and_clean(tmp_path / "l", labels)[2] != "drop"


@pytest.mark.parametrize("step", [1, -1])
def test_a_persons_label_wins_over_a_models_in_either_order(tmp_path, step):
    model_line = Label(A, "same", B, model="judge", implied=[Label(C, "bad")])
    append_labels(tmp_path / "l", [Label(B, "different", A, implied=[Label(C, "good")]), model_line][::step])
    assert read_labels(tmp_path / "l") == {frozenset((A, B)): "different", frozenset([C]): "good"}


def test_a_models_abstention_removes_no_label(tmp_path):
    append_labels(tmp_path / "l", [Label(A, "bad", model="first"), Label(A, None, model="second")])
    assert read_labels(tmp_path / "l") == {frozenset([A]): "bad"}


def test_the_model_table_lists_the_rows_that_a_model_labelled(tmp_path):
    lines = [
        Label(B, "different", A, model="judge", reason="why", implied=[Label(C, "different", A)]),
        Label(A, "good"),
    ]
    append_labels(tmp_path / "l", lines)
    table = Labels.load(clean(TEXTS, layers="exact").run, str(tmp_path / "l")).build_model_table()
    assert table.to_pylist() == [
        {"row": row, "label": "different", "model": "judge", "reason": "why"} for row in (1, 2)
    ]


def test_undo_keeps_the_lines_of_models_and_of_earlier_releases(tmp_path):
    lines = [Label(A, "good"), Label(B, "bad", kind="row"), Label(C, "bad", kind="row", model="judge")]
    append_labels(tmp_path / "l", lines)
    assert [remove_last_answer(tmp_path / "l") for _ in range(2)] == [lines[1], None]
    assert read_labels(tmp_path / "l") == {frozenset([A]): "good", frozenset([C]): "bad"}


def test_a_label_of_release_0_2_applies_to_a_row_whose_sides_have_changed_since(tmp_path):
    rendered = "<|im_start|>user\nName a fish.<|im_end|>\n<|im_start|>assistant\nCod.<|im_end|>"
    legacy_key = compute_content_key(["", rendered, "", "", "", ""])  # release 0.2 did not parse rendered chats
    assert legacy_key not in compute_row_keys(clean([rendered], layers="exact").run.sides)
    assert label_and_clean(tmp_path / "l", [Label(legacy_key, "bad")], [rendered, "Name a bird."]) == ["drop", "keep"]
