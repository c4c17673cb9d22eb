import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Seeded and untimed: the first example of a test may compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

RECIPES = Path(__file__).parent.parent / "recipes"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run a test marked `forks` in a new process, because the fork of a process that has used Ray can crash."""
    if not pyfuncitem.get_closest_marker("forks") or os.environ.get("HF_DEDUP_TEST_IS_ISOLATED"):
        return None
    command = [sys.executable, "-m", "pytest", "--numprocesses=0", "--quiet", f"{pyfuncitem.path}::{pyfuncitem.name}"]
    environment = os.environ | {"HF_DEDUP_TEST_IS_ISOLATED": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stdout[-5000:]
    return True


@pytest.fixture(scope="session")
def sample():
    return RECIPES / "sample.jsonl"


@pytest.fixture(scope="session")
def sample_benchmark():
    return RECIPES / "sample_benchmark.jsonl"


@pytest.fixture
def jsonl(tmp_path):
    """Write rows to a JSON Lines file, and return its path."""

    def write(rows, name="train.jsonl"):
        path = tmp_path / name
        path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def long_texts():
    """Sixty unrelated English texts of 300 words, and then the first without every eighth word."""
    from spellchecker import SpellChecker

    frequencies = SpellChecker().word_frequency.dictionary
    words, rng = [word for word, _ in frequencies.most_common(3000)], random.Random(0)
    texts = [rng.choices(words, [1 / (rank + 20) for rank in range(len(words))], k=300) for _ in range(60)]
    return [*map(" ".join, texts), " ".join(word for index, word in enumerate(texts[0]) if index % 8)]


@pytest.fixture
def limit_file_size():
    """Return a context manager in which writes fail beyond a file size, as they do on a full disk."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def apply_limit(max_bytes):
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

    return apply_limit


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not executable:
        pytest.skip("no Chromium is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    """Yield a tab, and check that no script failed, no policy was violated and no row's markup was interpreted."""
    page, errors = browser.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    yield page
    assert not errors
    assert page.locator("img, script:not([src])").count() == 0
    page.close()
