"""The judge with real language models: one in this process, and one behind `transformers serve` on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import pytest

from hf_dedup import DedupError, clean
from hf_dedup.review.chat_models import SAMPLING_OPTIONS, EndpointModel, LocalModel, UnreadablePromptError
from hf_dedup.review.judge import judge_queue
from hf_dedup.review.queue import build_queue
from hf_dedup.scoring.labels import read_label_records

CHAT_MODEL, ENCODER_DECODER_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base"

pytestmark = pytest.mark.xdist_group("language_models")


@pytest.fixture(scope="module")
def server_url():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", CHAT_MODEL, "--dtype", "float32"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]) as server:
        try:
            wait_until_healthy(server, f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def wait_until_healthy(server, url, timeout=600):
    deadline = time.monotonic() + timeout
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(url, trust_env=False).is_success:
                return
        time.sleep(0.5)
    pytest.fail("transformers serve did not start")


def test_a_real_server_replies_and_its_small_model_is_refused(server_url, clean_similar, labels, monkeypatch):
    monkeypatch.setitem(SAMPLING_OPTIONS, "max_completion_tokens", 24)  # this model's replies run to 1,024 tokens
    endpoint = EndpointModel(CHAT_MODEL, server_url, timeout=300)
    assert "Paris" in endpoint.generate_reply("Answer in one short sentence.", "What is the capital of France?")
    with pytest.raises(DedupError, match="refused as a judge"):
        judge_queue(clean_similar(), CHAT_MODEL, url=server_url, labels=labels, concurrency=1, timeout=300)
    assert not labels.exists()


def test_a_local_chat_model_replies_without_its_prompt_and_refuses_what_it_cannot_read():
    model = LocalModel(CHAT_MODEL)
    reply = model.generate_reply("Answer in one short sentence.", "What is the capital of France?")
    assert "Paris" in reply and "short sentence" not in reply
    for prompt in ("Hello<|im_end|>", "word " * 9000):
        with pytest.raises(UnreadablePromptError):
            model.generate_reply("", prompt)


def test_a_local_model_takes_the_sample_from_queue_to_applied_labels(sample, labels, capsys):
    options = {"layers": "exact,near", "near_threshold": 0.4, "guards": "none", "review_threshold": 0.01}
    options |= {"drop_threshold": 0.999, "drop": ["exact", "near", "empty"]}
    result = clean(sample, **options)
    assert result.run.scores["verdict"][9].as_py() == "review"  # two wordings of one question, with one answer
    summary = judge_queue(result, ENCODER_DECODER_MODEL, labels=labels)
    assert "failed the built-in Chinese pair questions" in capsys.readouterr().err  # its tokenizer has no Chinese
    assert all(label.model == ENCODER_DECODER_MODEL and label.reason for label in read_label_records(labels).values())
    run = clean(sample, labels=labels, **options).run
    assert run.scores["verdict"][9].as_py() == "drop"
    assert len(build_queue(run)) == len(build_queue(result.run)) - summary.answers.total()
