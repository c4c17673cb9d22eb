import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from fastapi.testclient import TestClient

from hf_dedup import DedupError, add_contamination, web
from hf_dedup.web.api import api_app
from hf_dedup.web.checker import Checker
from hf_dedup.web.limits import Limits

RECIPES = Path(__file__).parents[2] / "recipes"
REFERENCE = RECIPES / "sample_benchmark.jsonl"
ROWS = [json.loads(line) for line in (RECIPES / "sample.jsonl").read_text(encoding="utf-8").splitlines()]
FERRY = json.loads(REFERENCE.read_text(encoding="utf-8").splitlines()[0])["question"]
JSON = {"Content-Type": "application/json"}


def create_test_client(**options):
    return TestClient(api_app(layers="exact,near", **options), base_url="http://localhost")


@pytest.fixture(scope="module")
def client():
    """Start the real command on a free loopback port."""
    command = [sys.executable, "-c", "from hf_dedup.cli import main; main()", "serve", "--port", "0"]
    command += ["--against", f"maths={REFERENCE}", "--max-body-bytes", "300000", "--max-rows", "40"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with httpx.Client(base_url=base_url, timeout=120, trust_env=False) as http_client:
                yield http_client
        finally:
            process.terminate()


def check_rows(client, rows):
    return client.post("/check", json={"rows": rows}).raise_for_status().json()["rows"]


def test_compare_gives_the_values_of_the_definitions(client):
    body = {"a": "night", "b": "nacht", "unit": "char", "measures": ["dice", "jaccard", "edit_distance"]}
    results = client.post("/compare", json=body).json()
    assert results == pytest.approx({"dice": 2 / 8, "jaccard": 1 / 7, "edit_distance": 2}, abs=1e-6)
    results = client.post("/compare", json={"a": "Good soup", "b": "汤很好喝", "measures": ["embedding"]}).json()
    assert results["embedding"] > 0.6


def test_a_hit_names_its_item_and_its_span_in_code_points(client):
    content = f"😀 你好。{FERRY} Be brief."
    chat = {"messages": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": content}]}
    plain, clean, nested = check_rows(client, [FERRY, "Name a bird that cannot fly.", chat])
    assert [row["verdict"] for row in (plain, clean, nested)] == ["drop", "keep", "drop"]
    (leak,) = nested["leaks"]
    assert (leak["reference"], leak["item"], leak["field"]) == ("maths", 0, "messages[1].content")
    assert leak["kind"] == "verbatim"
    assert leak["span"] == content[leak["start"] : leak["end"]]
    assert leak["span"].rstrip("?") == FERRY.rstrip("?")


def test_verdicts_are_those_of_add_contamination(client):
    rows = [row for row in ROWS if row["output"]]
    expected = add_contamination({"maths": REFERENCE})({name: [row[name] for row in rows] for name in rows[0]})
    assert [row["verdict"] for row in check_rows(client, rows)] == expected["verdict"]
    assert "drop" in expected["verdict"]


def test_the_end_of_the_longest_text_is_read(client):
    text = ("Nothing much to see here. " * 4000)[: 100_000 - len(FERRY) - 1] + f" {FERRY}"
    assert check_rows(client, [text])[0]["leaks"][0]["start"] == 100_000 - len(FERRY)


def test_concurrent_requests_and_other_batches_give_the_same_answers(client):
    rows = [*ROWS, FERRY, {"prompt": FERRY, "id": 7}, ""]
    batch_results = check_rows(client, rows)

    def check_alone(row):
        other = client.post("/compare", json={"a": str(row), "b": FERRY, "measures": ["jaccard", "skeleton"]})
        return check_rows(client, [row])[0], other.raise_for_status().json()

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(check_alone, rows * 2))
    assert [checked for checked, _ in results] == batch_results * 2
    assert results[: len(rows)] == results[len(rows) :]


def test_an_answer_does_not_wait_for_a_delayed_acknowledgement(client):
    latencies = [client.get("/status").elapsed.total_seconds() for _ in range(60)]
    assert min(latencies[20:]) < 0.035  # the delay is 40 ms, once a connection's first quick acknowledgements are spent


def build_nested_body(depth):
    """Return a body with this nesting depth. The body, its list and the row are the first three levels."""
    return {"rows": [{"text": "x", "extra": json.loads("[" * (depth - 3) + "]" * (depth - 3))}]}


def test_requests_at_the_limits_are_served(client):
    assert client.get("/status").json()["limits"] == vars(Limits(body_bytes=300_000, rows=40))
    assert len(check_rows(client, ["x"] * 40)) == 40
    assert check_rows(client, []) == []
    assert client.post("/check", json=build_nested_body(32)).status_code == 200
    assert client.post("/check", content=b'{"rows": []}'.ljust(300_000), headers=JSON).status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/check", b'{"rows": []}'.ljust(300_001), 413, "limit of 300,000 bytes"),
        ("/check", [b" " * 100_000] * 3 + [b"{}"], 413, "limit of 300,000 bytes"),
        ("/check", {"rows": ["x"] * 41}, 413, "41 rows are over the limit of 40"),
        ("/check", {"rows": [{"messages": [{"content": "x" * 100_001}]}]}, 413, "the limit is 100,000"),
        ("/compare", {"a": "x" * 100_001, "b": ""}, 413, "the limit is 100,000"),
        ("/check", build_nested_body(33), 413, "limit of 32 levels"),
        ("/check", b"[" * 100_000 + b"]" * 100_000, 413, "limit of 32 levels"),
        ("/check", b'{"rows": ["\\ud800"]}', 400, "not valid"),
        ("/check", b'{"rows": ["\xff"]}', 400, "not valid"),
        ("/check", b'{"rows": [NaN]}', 400, "not valid"),
        ("/check", b"", 400, "not valid"),
        ("/check", {"rows": [7]}, 422, "rows.0"),
        ("/check", {"rows": ["x", {}]}, 422, "rows[1]"),
        ("/compare", {"a": "x"}, 422, "b: Field required"),
        ("/compare", {"a": "x", "b": "y", "model": "os:getcwd"}, 422, "model: Extra inputs"),
        ("/compare", {"a": "x", "b": "y", "measures": ["bleu"]}, 422, "must be one of jaccard"),
        ("/compare", {"a": "x", "b": "y", "ngram": 99}, 422, "ngram"),
        ("/compare", {"a": "word " * 600, "b": "y", "measures": ["embedding"]}, 422, "skip part of a text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(client, path, body, status, message):
    content = json.dumps(body) if isinstance(body, dict) else iter(body) if isinstance(body, list) else body
    response = client.post(path, content=content, headers=JSON)
    assert ("transfer-encoding" in response.request.headers) == isinstance(body, list)
    assert response.status_code == status
    assert message in response.json()["detail"]


def test_a_body_must_be_declared_as_json(client):
    assert client.post("/check", content=b'{"rows": []}', headers={"Content-Type": "text/plain"}).status_code == 415


@pytest.mark.parametrize("headers", [{"Host": "example.invalid"}, {"Origin": "http://example.invalid"}])
def test_other_hosts_and_origins_are_refused_on_loopback_only(client, headers):
    assert client.post("/check", json={"rows": [FERRY]}, headers=headers).status_code == 403
    assert create_test_client(local_only=False).get("/status", headers=headers).status_code == 200


def test_the_openapi_page_loads_everything_from_the_server(client):
    page = client.get("/", follow_redirects=True).text
    urls = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(urls) == 4
    for url in urls:
        assert re.match(r"/\w", url)
        assert client.get(url).status_code == 200
    assert client.get("/openapi.json").json()["paths"].keys() == {"/status", "/compare", "/check"}


def test_a_server_names_the_option_that_a_request_needs():
    client = create_test_client()
    assert "--against" in client.post("/check", json={"rows": ["x"]}).json()["detail"]
    assert "semantic" in client.post("/compare", json={"a": "x", "b": "y", "measures": ["embedding"]}).json()["detail"]


def test_a_full_server_refuses_and_then_recovers(monkeypatch):
    entered, release = threading.Event(), threading.Event()

    def block_until_released(*_, **__):
        entered.set()
        release.wait(60)
        return {}

    with create_test_client(limits=Limits(requests=1)) as client, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Checker, "compare_texts", block_until_released)
        first = pool.submit(client.post, "/compare", json={"a": "x", "b": "y"})
        entered.wait(60)
        refused = client.post("/compare", json={"a": "x", "b": "y"})
        release.set()
        assert (refused.status_code, refused.headers["Retry-After"], first.result().status_code) == (503, "1", 200)
        assert client.post("/compare", json={"a": "x", "b": "y"}).status_code == 200


@pytest.mark.parametrize("missing", ["fastapi", "fastapi_offline", "uvicorn"])
def test_any_missing_package_of_the_extra_is_reported_with_its_install_command(monkeypatch, missing):
    monkeypatch.setattr(web, "find_spec", lambda name: name != missing)
    with pytest.raises(DedupError, match=r'pip install -e "\.\[server\]"'):
        web.require_server_extra()


def test_a_recipe_can_name_the_references(tmp_path):
    (tmp_path / "recipe.toml").write_text(f"against = [{json.dumps(str(REFERENCE))}]")
    assert check_rows(create_test_client(recipe=tmp_path / "recipe.toml"), [FERRY])[0]["verdict"] == "drop"
