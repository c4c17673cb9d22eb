import json

import pytest

from hf_dedup import add_fingerprint, clean

TASK = {"instruction": "Name the highest mountain in Wales.", "output": "Snowdon."}
SQL = ["SELECT name FROM owls", "DELETE FROM owls"]

CONTENT = [
    (TASK, "updated_sql", SQL),
    (TASK, "modified", ["Wales", "Chile"]),
    (TASK, "created_story", ["Once, in 1999, an owl.", "Once, in 1999, a cat."]),
    (TASK, "id", ["Which owl is the largest?", "Which cat is the largest?"]),
    (TASK, "date", ["Medjool", "Deglet"]),
    (TASK, "record", [{"updated_sql": text, "kind": "fix"} for text in SQL]),
    (TASK, "metadata", [{"brief": "keep it formal"}, {"brief": "keep it very casual"}]),
    (TASK, "metadata", [{"answer": 1}, {"answer": 2}]),
    (TASK, "extra_info", [{"index": 1, "city": "Rome"}, {"index": 1, "city": "Oslo"}]),
    (TASK, "generator", ["x^2 + 1", "x^3 + 1"]),
    (TASK, "language", ["python", "ruby"]),
    (TASK, "clearer_one", list(TASK.values())),
    ({"original": "teh owl"}, "modified", ["the owl", "an owl"]),
    ({"event": "The ferry leaves"}, "time", ["08:15", "21:40"]),
    ({"event": "The bridge opens"}, "date", ["1932-03-19", "1937-05-27"]),
    ({"weakness": "leak"}, "source", ["p = malloc(8);", "q = fopen(name);"]),
    ({"question": "Is this car electric?", "answer": "Yes"}, "model", ["Leaf", "Zoe"]),
    ({"text": "gift"}, "lang", ["en", "de"]),
]
METADATA = [
    (TASK, "modified", ["2024-05-01T10:00:00Z", "Tue, 4 Jun 2024 09:30:00 GMT"]),
    (TASK, "updated", [1714557600, 1717493400]),
    (TASK, "更新时间", ["2024年5月1日", "3天前"]),
    (TASK, "created_by", ["ann", "Bob Smith"]),
    (TASK, "model", ["gpt-4o", "our-teacher-v2"]),
    (TASK, "generator", ["claude", "meta-llama/Llama-3.1-70B-Instruct"]),
    (TASK, "generation_model", ["alpha", "beta"]),
    (TASK, "lang", ["en", "English"]),
    (TASK, "temperature", [0.7, 1.0]),
    (TASK, "distilabel_metadata", [{"raw_output": "It is Snowdon, I think."}, {"raw_output": "Surely it is Snowdon."}]),
    (TASK, "metadata", [{"source": "a crawl of May", "score": 1}, {"source": "a crawl of June", "page": 2}]),
    (TASK, "metadata", [json.dumps({"run": name, "tries": 2, "ok": True}) for name in "ab"]),
    (TASK, "extra_info", [{"index": "a1", "split": "train"}, {"index": "b2", "split": "extra"}]),
    (TASK, "record", [{"updated": day, "kind": "fix"} for day in ("2024-05-01", "2024-06-04")]),
    ({"en": "Good morning", "zh": "早上好"}, "model", ["qwen2.5", "gpt-4"]),
]


def get_verdicts(rows):
    return clean(rows, layers=["exact"]).scored["verdict"][:]


@pytest.mark.parametrize(("row", "field", "values"), CONTENT)
def test_a_value_that_does_not_look_like_metadata_is_content(row, field, values):
    verdicts = get_verdicts([row | {field: value} for value in [*values, values[0]]])
    assert [verdict == "drop" for verdict in verdicts] == [False, False, True]


@pytest.mark.parametrize(("row", "field", "values"), METADATA)
def test_provenance_does_not_hide_a_copy(row, field, values):
    assert get_verdicts([row | {field: value} for value in values]) == ["keep", "drop"]


def test_a_column_that_only_looks_like_a_timestamp_can_be_the_only_text():
    assert get_verdicts([{"id": 1, "modified": text} for text in [*SQL, SQL[0]]]) == ["keep", "keep", "drop"]


@pytest.mark.parametrize(
    "repeat",
    [
        {"response": "Snowdon."},
        {"generations": ["Snowdon."]},
        {"prompt_copy": TASK["instruction"]},
        {"text": f"{TASK['instruction']}\n\nSnowdon."},
        {"text": f"### Instruction:\n{TASK['instruction']}\n\n### Response:\nSnowdon."},
    ],
)
def test_a_column_that_repeats_the_row_is_ignored(repeat):
    assert get_verdicts([TASK, TASK | repeat]) == ["keep", "drop"]


@pytest.mark.parametrize("field", ["modified", "model", "metadata"])
def test_map_batches_and_clean_agree_on_a_column_of_mixed_values(field):
    values = ["2024-05-01", "gpt-4o", None, *SQL, '{"brief": "keep it formal"}']
    rows = [TASK | {field: value} for value in values]
    by_row = [add_fingerprint()({name: [value] for name, value in row.items()})["fingerprint"][0] for row in rows]
    assert by_row == clean(rows, layers=["exact"]).scored["fingerprint"][:]
    assert 3 < len(set(by_row)) < len(rows)
