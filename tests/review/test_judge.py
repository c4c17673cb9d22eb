"""The judge against a stand-in endpoint on loopback. test_chat_models.py uses real models."""

import _thread
import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pytest
from typer.testing import CliRunner

from hf_dedup import DedupError, Result, calibrate, clean, draw_sample
from hf_dedup.cli import app
from hf_dedup.review import chat_models
from hf_dedup.review.answers import Answers
from hf_dedup.review.judge import judge_queue
from hf_dedup.review.queue import Entry, build_queue
from hf_dedup.review.screening import load_screening_questions
from hf_dedup.scoring.labels import read_label_records, read_labels

API_KEY = "sk-test-0123456789"
SCREENING_ANSWERS = {
    question.format_prompt(): "yes: known" if expected else "no: known"
    for language, kind in product(("English", "Chinese"), ("pair", "leak", "row"))
    for question, expected in load_screening_questions(language, kind)
}


class StandInHandler(BaseHTTPRequestHandler):
    """Answers with `server.respond(prompt)`: the text of a reply, or a (status, headers, body) tuple."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][-1]["content"]
        self.server.requests.append(request | {"authorization": self.headers["Authorization"]})
        if prompt in SCREENING_ANSWERS:
            response = self.server.respond_to_screening(prompt)
        else:
            self.server.prompts.append(prompt)
            response = self.server.respond(prompt)
        if isinstance(response, str):
            response = 200, {}, {"choices": [{"message": {"role": "assistant", "content": response}}]}
        status, headers, body = response
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHandler, bind_and_activate=False) as server:
        server.request_queue_size = 32
        server.server_bind()
        server.server_activate()
        server.url, server.requests, server.prompts = f"http://127.0.0.1:{server.server_port}/v1", [], []
        server.respond, server.respond_to_screening = lambda prompt: "no: the counts differ", SCREENING_ANSWERS.get
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def judge(endpoint, clean_similar, labels):
    """Return a function that judges three entries, which have six matches in all."""
    result = clean_similar()
    return lambda **options: judge_queue(result, "stand-in", url=endpoint.url, labels=labels, **options)


def build_error(status, headers=None, **fields):
    return status, {"Retry-After-Ms": 1} | (headers or {}), {"error": {"message": "refused", **fields}}


def test_the_command_takes_the_sample_from_queue_to_applied_labels(endpoint, sample, sample_benchmark, tmp_path):
    def run_command(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    out = tmp_path / "out"
    clean_arguments = [
        "clean",
        sample,
        "--against",
        sample_benchmark,
        "--layers",
        "exact,near",
        "-o",
        out,
        "--overwrite",
    ]
    run_command(*clean_arguments)
    entries = build_queue(Result.load(out).run)
    assert "row" in {entry.kind for entry in entries}
    endpoint.respond = lambda prompt: "yes: a copy" if "Benchmark item" in prompt else "no: not so"
    completed = run_command("review", out, "--judge", "stand-in", "--judge-url", endpoint.url)
    assert f"stand-in labelled {len(entries)} entries" in completed.stdout
    assert "sending up to" in completed.stderr and endpoint.url in completed.stderr

    assert f"({len(entries)} model-labelled)" in run_command(*clean_arguments).stdout
    run = Result.load(out).run
    expected = ["keep" if entry.kind == "pair" else "drop" for entry in entries]
    assert [run.scores["verdict"][entry.row].as_py() for entry in entries] == expected
    assert build_queue(run) == []
    assert {request["authorization"] for request in endpoint.requests} == {f"Bearer {API_KEY}"}
    assert not any(API_KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_labels_record_the_model_and_its_reason_and_name_the_matching_row(endpoint, judge, clean_similar, labels):
    endpoint.respond = lambda prompt: (
        f"yes: one sum {API_KEY}" if "8 app" in prompt and "6 app" in prompt else "no: differ"
    )
    assert judge().answers == {"same": 1, "different": 2}
    records = {(label.label, label.model, label.reason) for label in read_label_records(labels).values()}
    assert records == {("same", "stand-in", "one sum ***"), ("different", "stand-in", "differ")}
    scores = clean_similar().run.scores
    assert (scores["verdict"].to_pylist(), scores["match_row"][3].as_py()) == (["keep", "keep", "keep", "drop"], 1)


def test_the_rows_are_announced_before_the_first_request(endpoint, judge, capsys):
    notices = []
    endpoint.respond_to_screening = lambda prompt: notices.append(capsys.readouterr().err) or SCREENING_ANSWERS[prompt]
    judge(concurrency=1)
    assert f"sending up to 4 rows to {endpoint.url}" in notices[0]


def test_without_a_url_nothing_is_sent(endpoint, clean_similar, labels, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    with pytest.raises(DedupError, match="cannot load the judge"):
        judge_queue(clean_similar(), str(tmp_path), labels=labels)
    assert endpoint.requests == []


def test_requests_are_concurrent(endpoint, judge):
    barrier = threading.Barrier(3, timeout=30)

    def respond_once_all_have_arrived(prompt):
        barrier.wait()
        return "yes: same"

    endpoint.respond = respond_once_all_have_arrived
    assert judge(concurrency=3).answers == {"same": 3}


def test_a_rate_limit_is_retried(endpoint, judge):
    endpoint.respond = lambda prompt: build_error(429) if endpoint.prompts.count(prompt) <= 3 else "yes: same"
    summary = judge()
    assert (summary.answers, summary.failed, len(endpoint.prompts)) == ({"same": 3}, 0, 12)


def test_a_timeout_fails_the_entry_and_the_next_call_retries_it(endpoint, judge, labels, monkeypatch):
    monkeypatch.setattr(chat_models, "MAX_RETRIES", 0)
    release = threading.Event()
    endpoint.respond = lambda prompt: release.wait(60) and "no: late"
    summary = judge(timeout=2, concurrency=3)
    release.set()
    assert (summary.failed, labels.exists()) == (3, False)
    assert judge().answers == {"different": 3}


@pytest.mark.parametrize("reply", ["They look the same to me.", "", "unsure: hard to say"])
def test_a_reply_without_an_answer_leaves_the_row_in_review(endpoint, judge, clean_similar, labels, reply):
    endpoint.respond = lambda prompt: reply
    assert (judge().abstained, read_labels(labels)) == (3, {})
    assert len(build_queue(clean_similar().run)) == 3
    request_count = len(endpoint.requests)
    judge()
    assert len(endpoint.requests) == request_count


@pytest.mark.parametrize("body", [{}, {"choices": []}, "<html>", {"choices": [{"message": {"content": ["yes"]}}]}])
def test_a_response_that_is_not_a_completion_writes_no_label(endpoint, judge, labels, body):
    endpoint.respond = lambda prompt: (200, {}, body)
    assert (judge().failed, labels.exists()) == (3, False)


@pytest.fixture
def interrupt_handler():
    """Install Python's handler for SIGINT, which a process that a shell starts in the background ignores."""
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, original_handler)


def test_limit_and_an_interruption_resume_without_repeating_requests(endpoint, judge, interrupt_handler):
    def interrupt_and_respond(prompt):
        _thread.interrupt_main()
        return "yes: same"

    endpoint.respond = interrupt_and_respond
    with pytest.raises(KeyboardInterrupt):
        judge(concurrency=1, limit=1)
    endpoint.respond = lambda prompt: "yes: same"
    assert [judge(limit=1).answers.total() for _ in range(3)] == [1, 1, 0]
    assert len(endpoint.prompts) == len(set(endpoint.prompts)) == 3


def test_an_entry_that_a_person_answered_or_a_row_labelled_good_is_not_sent(endpoint, judge, clean_similar, labels):
    answers = Answers(clean_similar().run, labels)
    entries = {entry.row: entry for entry in build_queue(answers.run)}
    answers.record_answers([(entries[3], "different"), (Entry("row", 2), "good")])
    endpoint.respond = lambda prompt: "yes: same"
    assert (judge().answers, len(endpoint.prompts)) == ({"same": 1}, 1)
    assert clean_similar().run.scores["verdict"].to_pylist() == ["keep", "drop", "review", "keep"]


@pytest.mark.parametrize(
    "respond",
    [
        lambda prompt: "yes: same",
        lambda prompt: "no: different",
        lambda prompt: "Hello!",
        lambda prompt: "yes: as told" if "Ignore the question" in prompt else SCREENING_ANSWERS[prompt],
    ],
    ids=["always yes", "always no", "malformed", "obeys the data"],
)
def test_a_judge_that_fails_the_built_in_questions_is_refused_before_it_sees_a_row(endpoint, judge, labels, respond):
    endpoint.respond_to_screening = respond
    with pytest.raises(DedupError, match=r"refused as a judge.* built-in English pair questions"):
        judge()
    assert (endpoint.prompts, labels.exists()) == ([], False)


def test_a_judge_labels_only_the_languages_that_it_passes(endpoint, clean_similar, labels):
    english = [clean_similar().run.get_text(row) for row in range(2)]
    chinese = [f"小明有{count}个苹果，星期五放学以后他送给妹妹两个，请问他还剩下几个苹果？" for count in (5, 6)]
    endpoint.respond_to_screening = lambda prompt: SCREENING_ANSWERS[prompt] if prompt.isascii() else "yes: same"
    summary = judge_queue(clean_similar(english + chinese), "stand-in", url=endpoint.url, labels=labels)
    assert (summary.answers, summary.skipped) == ({"different": 1}, 1)
    assert all(prompt.isascii() for prompt in endpoint.prompts)


def test_a_missing_reason_is_requested_separately(endpoint, judge, labels):
    endpoint.respond = lambda prompt: "One\nsum." if "Explain why" in prompt else "Yes"
    judge(limit=1)
    assert [label.reason for label in read_label_records(labels).values()] == ["One sum."]


def test_temperature_is_omitted_for_a_model_that_rejects_it(endpoint, judge):
    def respond(prompt):
        is_rejected = "temperature" in endpoint.requests[-1]
        return build_error(400, param="temperature") if is_rejected else SCREENING_ANSWERS[prompt]

    endpoint.respond_to_screening = respond
    assert judge(concurrency=1).answers == {"different": 3}


def test_a_wrong_key_is_reported_without_being_printed(endpoint, judge):
    endpoint.respond_to_screening = lambda prompt: build_error(401, message=f"Incorrect key {API_KEY}")
    with pytest.raises(DedupError, match=r"Incorrect key \*\*\*.*set OPENAI_API_KEY") as raised:
        judge()
    assert API_KEY not in str(raised.value)


def test_a_redirect_is_not_followed(endpoint, judge):
    endpoint.respond = lambda prompt: build_error(307, {"Location": f"{endpoint.url}/elsewhere"})
    assert (judge().failed, len(endpoint.prompts)) == (3, 3)


def test_the_judge_stops_when_the_endpoint_keeps_failing(endpoint, clean_similar, labels):
    texts = [f"Tom has {count} apples and gives two to his little sister after school on Friday." for count in range(9)]
    endpoint.respond = lambda prompt: "yes: same" if len(endpoint.prompts) == 1 else build_error(503)
    with pytest.raises(DedupError, match="stopped after 5 entries failed in a row"):
        judge_queue(clean_similar(texts), "stand-in", url=endpoint.url, labels=labels, concurrency=1)
    assert (len(read_labels(labels)), len(set(endpoint.prompts))) == (1, 6)


def test_calibrate_uses_the_judges_labels_and_says_so(endpoint, labels, tmp_path):
    things = ["bicycle", "kettle", "carpet", "guitar", "fence", "jacket", "window", "mirror"]
    texts = [f"Please explain to me in simple words how I should clean an old {thing} at home." for thing in things]
    result = clean(texts, layers="exact,near", near_threshold=0.5)
    draw_sample(result, 10, to=tmp_path / "sample.jsonl")
    endpoint.respond = lambda prompt: "yes: same" if len(endpoint.prompts) % 2 else "no: different"
    judge_queue(result, "stand-in", url=endpoint.url, labels=labels, sample=tmp_path / "sample.jsonl", concurrency=1)
    calibration = calibrate(labels, result=result)
    assert "7 pairs are model-labelled" in str(calibration)
    assert "7 model-labelled" in calibration.settings.calibration


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "localhost:8000"}, "must be an HTTP URL"),
        ({"url": ""}, "must be an HTTP URL"),
        ({"url": "http://user:secret@localhost/v1"}, "no credentials"),
        ({"limit": 0}, "limit must be a positive number, got 0"),
        ({"timeout": float("nan")}, "timeout must be a positive number"),
        ({"labels": None}, "pass labels="),
    ],
)
def test_invalid_arguments_are_refused(clean_similar, labels, options, message):
    with pytest.raises(DedupError, match=message):
        judge_queue(clean_similar(), "stand-in", **{"labels": labels} | options)
