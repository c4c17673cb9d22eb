import os
import subprocess
import sys

import pytest

# Run at the start of a Python process and of each one that it starts: logs and refuses every use of the network.
NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        with open({log!r}, "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network")

sys.addaudithook(refuse)
"""

TEXTS = [
    "Give me a recipe that uses up stale bread.",
    "Who painted the ceiling of the Sistine Chapel?",
    "my transfer still hasnt arrived",
    "A train covers 210 km in 1.5 hours. What is its speed in m/s?",
    "def is_even(n):\n    return n % 2 == 0",
    "Explain inflation to a child.\nWhen there is more money but no more sweets, each sweet costs more. " * 3,
    "Bees find flowers by colour and scent, and tell each other the way by dancing on the comb. " * 30,
    "怎样才能学好一门外语？",
    "这家店的包装很结实，下次还会再买。",
    "甲乙两地相距240千米，汽车每小时行60千米，几小时到达？",
    "长城是古代修建的军事防御工程，沿山脊延伸，每隔一段设有烽火台，用来传递消息。" * 10,
    "ok",
    "",
]


@pytest.fixture
def texts():
    return list(TEXTS)


@pytest.fixture(autouse=True)
def disable_embedding_cache(monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")


@pytest.fixture
def start_offline_python(tmp_path):
    """Starts Python on some code. The test fails if that process, or a child of it, reaches for the network."""
    log = tmp_path / "network.log"
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK.format(log=str(log)))

    def start_python(code, *arguments, **variables):
        # OpenVINO reports nothing under CI or once opted out, which would hide a fault.
        inherited = {k: v for k, v in os.environ.items() if k not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
        environment = (
            inherited
            | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
            | {k: str(v) for k, v in variables.items()}
        )
        command = [sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    yield start_python
    assert not log.exists(), log.read_text()
