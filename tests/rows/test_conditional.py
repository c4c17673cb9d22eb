import pytest

from hf_dedup import add_fingerprint, clean


def get_reasons(row, field, values):
    return clean([row | {field: value} for value in values], layers=["exact", "near"]).scored["reason"][:]


def make_task(instruction):
    return {"instruction": instruction, "output": "Yes"}


def make_chat(*turns):
    roles = ("system", "user", "assistant")[-len(turns) :]
    return {"messages": [{"role": role, "content": turn} for role, turn in zip(roles, turns, strict=True)]}


URLS = ["http://a.com/x", "http://b.net/y"]


@pytest.mark.parametrize(
    ("row", "field", "values"),
    [
        (make_chat("Is this URL phishing?", "Yes"), "url", URLS),
        (make_chat("网址安全吗？", "安全"), "url", URLS),
        (make_chat("You rate the given link.", "Safe?", "Yes"), "url", URLS),
        (make_chat("Check it.", "That link is safe."), "url", URLS),
        (make_chat("这一天是星期几？", "星期一"), "date", ["2020-01-06", "2021-03-01"]),
        (make_chat("Translate into English.", "Yes"), "source", ["Oui", "Ja"]),
        (make_task("Safe?") | {"system": "You rate the given link."}, "url", URLS),
        (make_task("Is this file name valid?"), "filename", ["a.txt", "b.txt"]),
        (make_task("Is it far?") | {"destination": "Rome"}, "origin", ["Oslo", "Lima"]),
        (make_task("Hi"), "metadata", [{"system": "Be a cat."}, {"system": "Be a dog."}]),
        (make_task("Fill in the body."), "skeleton", ["def add(a, b):", "def mul(a, b):"]),
        ({"trg": "你好"}, "src", ["Hello", "Hi"]),
        ({"zh": "早上好"}, "source", ["Good morning to you", "I wish you a fine morning"]),
        ({"en": "Morning"}, "id", ["Selamat pagi", "Pagi"]),
        ({}, "translation", [{"en": "Morning", "id": text} for text in ("Selamat pagi", "Pagi")]),
        ({"code": "a = 1"}, "modified_code", ["a = 2", "a = 3"]),
        ({"title": "Cats"}, "scraped_text", ["They purr.", "They hunt."]),
        ({"content": "In the spring."}, "user", ["When do owls nest?", "When do lambs come?"]),
        (make_task("Write in this style."), "author", ["Poe", "Austen"]),
        (make_task("Is this URL phishing?"), "url", ["http://a.com/x", "http://b.net/y"]),
        (make_task("Translate into English."), "source", ["Oui", "Ja"]),
        (make_task("Is it polite?"), "src", ["Could you pass me the salt", "Do sit down."]),
        (make_task("Which weekday is this?"), "date", ["2020-01-06", "2021-03-01"]),
        ({"text": "A cat."}, "file_name", ["1.jpg", "2.jpg"]),
        (make_task("Is this a planet?"), "metadata", [{"passage": "Mars"}, {"passage": "Venus"}]),
        (make_task("Is this a planet?"), "metadata", [{"passage": "Mars"}, {"passage": "Venus", "page": 1}]),
    ],
)
def test_a_metadata_field_is_content_if_the_row_refers_to_it(row, field, values):
    assert get_reasons(row, field, [*values, values[0]]) == [None, None, "exact"]


@pytest.mark.parametrize(
    ("row", "field", "values"),
    [
        (make_task("Is an owl a bird?"), "url", ["http://a.com/x", "http://b.net/y"]),
        (make_task("Is an owl a bird?"), "source", ["flan_v2", "Stack Exchange"]),
        (make_task("Translate into English: oui"), "source", ["alpaca", "dolly"]),
        (make_task("Is an owl a bird?"), "date", ["2020-01-06", "2021-03-01"]),
        ({"text": "This site is out of date."}, "date", ["2020-01-06", "2021-03-01"]),
        ({"text": "A cat."}, "file_name", ["1.txt", "2.txt"]),
        (make_chat("Is an owl a bird?", "Yes, as any website says."), "url", URLS),
        (make_chat("Summarise the plot of Hamlet.", "All die."), "source", ["alpaca", "dolly"]),
        ({"en": "Morning", "zh": "早"}, "id", ["a-17", "b-18"]),
        ({"en": "Morning", "zh": "早"}, "source", ["wmt", "opus books"]),
        ({"text": "A cat."}, "skeleton", ["cat", "a cat"]),
        ({"text": "A cat."}, "modified_at", ["2020-01-06", "2021-03-01"]),
        ({"review": "Good soup.", "label": 1}, "user", ["ann_17", "Bob J. Smith"]),
        ({"review": "Good soup."}, "user", [17, 18]),
        ({"text": "Good soup."}, "reviewerName", ["Ann", "Bob"]),
        ({"text": "Good soup."}, "reviewTime", ["Jan 2, 2020 10:00 AM", "Mar 1, 2021 9:30 PM"]),
        ({"评论": "汤很好喝"}, "用户名", ["小明", "爱吃的猫"]),
        (make_task("Is an owl a bird?"), "metadata", [{"crawl": "a"}, {"crawl": "b"}]),
    ],
)
def test_ordinary_metadata_is_ignored(row, field, values):
    assert get_reasons(row, field, values) == [None, "exact"]


@pytest.mark.parametrize("field", ["intent_id", "correct_idx", "answer_id", "start_idx", "类别ID"])
def test_a_numbered_answer_is_a_label(field):
    assert get_reasons({"question": "Which bird?", "choices": ["owl", "auk"]}, field, [0, 1]) == [None, "conflict"]


def test_a_label_in_the_metadata_is_compared():
    assert get_reasons({"text": "Fine."}, "meta", [{"label": 0}, {"label": 1}]) == [None, "conflict"]


def test_an_author_named_in_columns_is_compared():
    rows = [{"text": "Good soup.", "author": name} for name in ("Ann", "Bob")]
    assert len(clean(rows, layers=["exact"], columns=["text", "author"]).kept) == 2


def test_a_row_has_one_fingerprint_in_any_batch():
    batch = {"prompt": ["Is this URL safe?", "Name an owl.", "Hi"], "url": ["http://a.com", "http://b.com", "c.png"]}
    single_rows = [add_fingerprint()({name: [values[index]] for name, values in batch.items()}) for index in range(3)]
    assert add_fingerprint()(batch)["fingerprint"] == [row["fingerprint"][0] for row in single_rows]
