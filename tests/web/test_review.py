"""The review page in headless Chromium, and the HTTP interface behind it."""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from typer.testing import CliRunner

from hf_dedup import DedupError, Result, web
from hf_dedup.cli import app
from hf_dedup.review.answers import Answers
from hf_dedup.review.queue import Entry, build_queue
from hf_dedup.scoring.labels import read_labels
from hf_dedup.web.review import create_review_app

MARKUP = "<img src=x onerror=alert(1)></div><script>alert(2)</script> {{ 7*7 }} &amp; 送餐很快"
ITEM = "<i>A</i> baker fills 14 trays with 9 rolls each and sells all but 17 of them. How many rolls did he sell?"
TRIP = "<b>我下个月要去{}出差三天，晚上有空，想尝尝当地的特色小吃，有什么推荐？"
ROWS = [
    (MARKUP, 1),
    (MARKUP, 0),  # 1: a conflict with 0
    ("汤洒了", 0),
    ("汤洒了。", 1),  # 3: a conflict with 2
    *((TRIP.format(town), 1) for town in ("成都", "西安", "广州", "兰州")),  # 4 to 7: a family
    (ITEM.replace("17", "12"), 1),  # 8: a leak
    ("", 1),  # 9: empty
    ("https://example.invalid/" + "a1b2c3" * 30, 1),
]
PART_NAME = "customer_reviews_from_the_second_quarter"


def run_command(*arguments):
    completed = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert completed.exit_code == 0, completed.output
    return completed.output


def clean_rows(out):
    """Clean `ROWS` into `out` with its labels, and return the verdicts."""
    data, quiz = out.with_name("rows.jsonl"), out.with_name("quiz.jsonl")
    data.write_text("\n".join(json.dumps({"text": text, "label": label}) for text, label in ROWS))
    quiz.write_text(json.dumps({"question": ITEM}))
    options = ["--layers", "exact,near,template", "--leak-threshold", 1]
    run_command("clean", f"{PART_NAME}={data}", "--against", quiz, *options, "-o", out, "--overwrite")
    return Result.load(out).run.scores["verdict"].to_pylist()


@pytest.fixture
def out(tmp_path):
    clean_rows(tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def answers(out):
    return Answers(Result.load(out).run, out / "labels.jsonl")


@contextmanager
def serve_in_thread(answers, entries):
    server = uvicorn.Server(uvicorn.Config(create_review_app(answers, entries), log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_command(*arguments):
    command = [sys.executable, "-c", "from hf_dedup.cli import main; main()", "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGINT)
        assert "To apply the labels" in server.stdout.read()
    assert server.returncode == 0


def press_key(page, key, expected_position):
    with page.expect_response(re.compile("entries|undo")):
        page.keyboard.press(key)
    page.wait_for_function("() => !isRequestPending")
    expect(page.locator("#position")).to_have_text(expected_position)


def assert_layout_fits(page, width):
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for title in page.locator(".card-title b").all():
        assert title.bounding_box()["height"] < 45  # at most two lines
    for element in page.locator("button, .text").all():
        box = element.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= width
    for text in page.locator(".text").all():
        assert text.bounding_box()["width"] > 300


def test_the_command_serves_a_page_with_keys_and_an_undo_that_survives_a_restart(page, out):
    with serve_command(out, "--reason", "conflict") as url:
        page.goto(url)
        expect(page.locator(".text").first).to_have_text(MARKUP)
        expect(page.locator("#verdict")).to_contain_text("conflict")
        press_key(page, "s", "2 of 2")
        page.reload()
        expect(page.locator("#answered")).to_have_text("1 answered")
        press_key(page, "ArrowLeft", "1 of 2")
        expect(page.locator("[aria-pressed=true]")).to_contain_text("Same")
        press_key(page, "n", "2 of 2")
        press_key(page, "d", "End")
        expect(page.locator("main")).to_contain_text("All done")
    page.keyboard.press("u")
    expect(page.locator("#error")).to_contain_text("Nothing was saved")

    answers = Answers(Result.load(out).run, out / "labels.jsonl")
    with serve_in_thread(answers, build_queue(answers.run, reasons=["conflict"])) as url:
        page.goto(url)
        expect(page.locator("#answered")).to_have_text("2 answered")
        press_key(page, "u", "2 of 2")
        expect(page.locator("#answered")).to_have_text("1 answered")
    assert list(read_labels(out / "labels.jsonl").values()) == ["same"]


@pytest.mark.parametrize("width", [420, 1280])
def test_each_kind_of_label_is_applied_by_the_next_run_and_the_page_fits(page, out, answers, width):
    leak, pair, other_pair, family = build_queue(answers.run, reasons=["leak", "conflict", "template"])
    page.set_viewport_size({"width": width, "height": 800})
    clicks = [
        ("footer", "a leak, drop it"),
        ("footer", "keep one"),
        (".card.match", "Bad"),  # labels the right row, and stays on the entry
        ("footer", "keep both"),
        ("footer", "keep one"),
        ("footer", "Good"),
        ("footer", "Bad"),
    ]
    with serve_in_thread(answers, [leak, pair, other_pair, family, Entry("row", 9), Entry("row", 10)]) as url:
        page.goto(url)
        expect(page.locator("#position")).to_have_text("1 of 6")
        for container, name in clicks:
            assert_layout_fits(page, width)
            with page.expect_response(re.compile("entries")):
                page.locator(container).get_by_role("button", name=name).click()
            page.wait_for_function("() => !isRequestPending")
        expect(page.locator("main")).to_contain_text("All done")
        assert_layout_fits(page, width)
    assert len(answers.path.read_bytes().splitlines()) == len(clicks)
    assert clean_rows(out) == ["keep", "drop", "drop", "keep", "keep", "drop", "drop", "drop", "drop", "keep", "drop"]
    assert build_queue(Result.load(out).run) == []


def test_a_number_key_selects_another_match_and_replaces_a_models_label(page, out, answers):
    entry = Entry("pair", 7, (4, 5, 6))
    answers.record_answers([(entry, "different")], model="<b>judge", reason=MARKUP)
    page.set_viewport_size({"width": 420, "height": 800})
    with serve_in_thread(answers, [entry]) as url:
        page.goto(url)
        expect(page.locator("#position")).to_have_text("End")
        press_key(page, "ArrowLeft", "1 of 1")
        expect(page.locator("#model-label")).to_contain_text(f"by <b>judge: {MARKUP}")
        expect(page.locator("#other-matches .text")).to_have_text([ROWS[5][0], "1", ROWS[6][0], "1"])
        assert_layout_fits(page, 420)
        press_key(page, "3", "End")
    assert clean_rows(out)[7] == "drop"
    assert Result.load(out).run.scores["match_row"][7].as_py() == 6


def create_client(answers, **options):
    entries = build_queue(answers.run, reasons=["conflict"])
    client = TestClient(create_review_app(answers, entries, **options), "http://localhost:8000")
    client.headers["x-review-session"] = re.search(r'data-session-token="(\w+)"', client.get("/").text)[1]
    return client


def test_a_blind_review_sends_no_verdict_reason_or_score(answers):
    normal, blind = (create_client(answers, blind=blind).get("/entries/0").text for blind in (False, True))
    assert "conflict" in normal and "badge" in normal
    assert "conflict" not in blind and "badge" not in blind and not re.search(r"\d\.\d\d", blind)


def test_only_a_valid_answer_from_the_servers_own_page_is_saved(answers):
    client = create_client(answers)
    cases = [
        (0, {"host": "other.example:8000"}, {}, 403),
        (0, {"host": "localhost.other.example"}, {}, 403),
        (0, {"origin": "http://other.example"}, {}, 403),
        (0, {"origin": "http://localhost:8001"}, {}, 403),
        (0, {"origin": "null"}, {}, 403),
        (0, {"sec-fetch-site": "cross-site", "sec-fetch-dest": "empty"}, {}, 403),
        (0, {"x-review-session": "an earlier one"}, {}, 409),
        (0, {}, {"answer": "good"}, 400),
        (0, {}, {"answer": "bad", "column": 2}, 404),
        (0, {}, {"match": 1}, 404),
        (-1, {}, {}, 404),
        (0, {"origin": "http://localhost:8000"}, {}, 200),
    ]
    for index, headers, body, expected_status in cases:
        response = client.post(f"/entries/{index}", json={"answer": "same"} | body, headers=headers)
        assert response.status_code == expected_status, (headers, body)
        assert answers.path.exists() == (expected_status == 200)


def test_an_answer_that_cannot_be_written_is_reported_and_stays_open(answers, limit_file_size):
    client = create_client(answers)
    client.post("/entries/0", json={"answer": "same"}).raise_for_status()
    original_content = answers.path.read_bytes()
    with limit_file_size(len(original_content) + 20):
        response = client.post("/entries/1", json={"answer": "same"})
    assert (response.status_code, answers.path.read_bytes()) == (400, original_content)
    assert "could not write" in response.json()["detail"]
    assert client.get("/entries/0?unanswered=true").json()["index"] == 1


def test_a_sheet_needs_no_server_and_limit_skips_answered_entries(out, tmp_path, monkeypatch):
    monkeypatch.setattr(web, "find_spec", lambda name: None)
    with pytest.raises(DedupError, match=r'pip install -e "\.\[server\]"'):
        run_command("review", out)
    sheet, labels = tmp_path / "q.csv", tmp_path / "mine.jsonl"
    for _ in range(2):
        options = ["--reason", "conflict", "--limit", 1, "--labels", labels, "--overwrite"]
        assert "1 entries" in run_command("review", out, "--export", sheet, *options)
        sheet.write_bytes(sheet.read_bytes().replace(b"\r\n,", b"\r\ns,"))
        run_command("review", out, "--import", sheet, "--labels", labels)
    assert list(read_labels(labels).values()) == ["same", "same"]
    assert not (out / "labels.jsonl").exists()
