import pytest

from hf_dedup import DedupError, clean
from hf_dedup.layers.backend import LocalBackend
from hf_dedup.layers.request_keys import compute_request_keys

LEXICAL = {"layers": "exact,near"}
ANSWERS = [
    {"prompt": "Name an owl.", "response": "The barn owl hunts at night."},
    {"prompt": "How deep is Lake Baikal?", "response": "About 1,640 metres."},
    {"prompt": "Name an owl.", "response": "A snowy owl lives in the Arctic."},
    {"prompt": "NAME AN OWL", "response": "A snowy owl lives in the Arctic."},
    {"prompt": "", "response": ""},
]


def get_columns(scores, *names):
    return list(zip(*(scores[name].to_pylist() for name in names), strict=True))


@pytest.mark.parametrize("options", [LEXICAL, {}])
def test_rows_with_one_prompt_share_a_group_and_are_kept_with_their_match(options):
    scores = clean(ANSWERS, **options).run.scores
    assert get_columns(scores, "group_id", "group_size") == [(0, 3), (1, 1), (0, 3), (0, 3), (None, None)]
    assert get_columns(scores, "verdict", "match_row")[:4] == [("keep", None), ("keep", None), ("keep", 0), ("drop", 2)]
    assert scores["reason"][2].as_py() in ("near", "semantic")


@pytest.mark.parametrize("options", [{"max_per_group": 1}, {"size": 2}])
def test_selection_drops_a_row_and_its_copy_as_redundant_with_a_kept_match(options):
    scores = clean(ANSWERS, **LEXICAL, **options).run.scores
    assert get_columns(scores, "verdict", "reason", "match_row") == [
        ("keep", None, None), ("keep", None, None), *[("drop", "redundant", 0)] * 2, ("drop", "empty", None)
    ]  # fmt: skip


def test_lexical_groups_use_the_request_keys():
    choices = [("red", "blue"), ("blue", "red")]
    rows = [{"prompt": f"Pick one.\nA. {a}\nB. {b}", "response": a} for a, b in choices]
    rows += [{"system": system, "prompt": "Hum.", "response": system} for system in ("Be brief.", "Be loud.")]
    run = clean([*rows, {"prompt": "", "response": "Hum."}, {"prompt": "HUM"}], layers="exact").run
    keys = compute_request_keys(run.sides, run.settings).tolist()
    assert (
        run.scores["group_id"].to_pylist()
        == [list(dict.fromkeys(keys)).index(key) for key in keys]
        == [0, 0, 1, 2, 3, 3]
    )


def test_max_opening_share_limits_responses_with_the_same_first_words():
    responses = [f"As a language model, I like {animal}." for animal in ("owls", "red foxes", "the elk")]
    rows = [
        {"prompt": f"Task {name}", "response": text} for name, text in zip("ABCD", [*responses, "No."], strict=True)
    ]
    scores = clean(rows, layers="exact", max_opening_share=0.5).run.scores
    assert scores["reason"].to_pylist() == [None, "redundant", "redundant", None]


def test_evaluation_rows_get_a_group_and_a_family_and_no_reason():
    frame = "Parcel {} has left our depot and should reach {} within two working days, please keep your phone on."
    train = [frame.format(*slots) for slots in [(4410, "Leeds"), (913, "Porto"), (68, "Riga")]]
    scores = clean({"train": train, "test": [frame.format(75, "Turin"), train[0]]}, layers="exact,template").run.scores
    assert get_columns(scores, "reason", "template_id")[3:] == [(None, 0), (None, 0)]
    assert scores["group_id"][4] == scores["group_id"][0]


def test_without_enough_memory_groups_are_lexical_and_selection_is_rejected(monkeypatch, capsys):
    monkeypatch.setattr(LocalBackend, "get_max_task_memory", lambda self: 1)
    run = clean(ANSWERS).run
    assert (run.scores["group_size"][0].as_py(), run.groups["parent"].null_count) == (3, len(ANSWERS))
    assert "groups are built from equal prompts" in capsys.readouterr().err
    with pytest.raises(DedupError, match="omit `size`"):
        clean(ANSWERS, size=2)
