import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from hf_dedup.cli.cache import cache
from hf_dedup.encoders import ENGLISH, Encoder, load_encoder
from hf_dedup.encoders.model_cache import prepare_model_directory
from hf_dedup.encoders.vector_cache import get_cache_path
from hf_dedup.errors import DedupError

NUMBERS = [str(number) for number in range(3000)]


class RecordingBackend:
    """A back end that records its inputs, and is interrupted after `budget` texts."""

    name, dimension, window = "recording", 64, 512

    def __init__(self, cache_key="recording", budget=10**9):
        self.cache_key, self.budget, self.seen = cache_key, budget, []

    def embed(self, texts):
        if len(self.seen) >= self.budget:
            raise KeyboardInterrupt
        self.seen += texts
        return np.cos(np.outer(np.float32(texts), np.arange(self.dimension))).astype(np.float32)

    def reads(self, texts):
        self.seen += texts
        return [len(text) < 2 for text in texts]


def encode(texts, **options):
    """The texts that had to be embedded. The vectors must be those of a run without the cache."""
    backend = RecordingBackend(**options)
    vectors = Encoder("recording", "1", backend).encode(texts)
    np.testing.assert_array_equal(vectors, Encoder("recording", "1", RecordingBackend(cache_key=None)).encode(texts))
    return backend.seen


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "1")
    monkeypatch.setenv("HF_DEDUP_THREADS", "1")
    return tmp_path / "cache"


def test_only_new_texts_are_embedded_and_each_once(empty_cache):
    assert encode(["1", "2", "1"]) == ["1", "2"]
    assert encode(["3", "2", "3", "1"]) == ["3"]
    assert encode(["1"], cache_key="another model") == ["1"]


def test_reads_is_cached_separately_from_the_vector(empty_cache):
    encode(["1", "22"])
    encoder = Encoder("recording", "1", backend := RecordingBackend())
    assert encoder.reads(["22", "1", "22"]).tolist() == [False, True, False]
    assert encoder.reads(["1", "3", "22"]).tolist() == [True, True, False]
    assert backend.seen == ["1", "22", "3"]
    assert encode(["1", "22", "3"]) == ["3"]


def test_a_real_model_gives_the_same_bits_from_the_cache(request, texts):
    encoder = load_encoder(ENGLISH, "cpu")
    fresh = encoder.encode(texts)
    request.getfixturevalue("empty_cache")
    encoder.encode(texts[::2])
    assert get_cache_path().exists()
    np.testing.assert_array_equal(encoder.encode(texts), fresh)


def test_an_interrupted_run_resumes(empty_cache):
    with pytest.raises(KeyboardInterrupt):
        encode(NUMBERS, budget=2000)
    assert encode(NUMBERS) == NUMBERS[2048:]


def test_runs_at_the_same_time_share_the_cache(empty_cache):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(encode, [NUMBERS[start::3] + NUMBERS[:500] for start in (0, 1, 2, 0)]))
    assert encode(NUMBERS) == []


def test_the_oldest_vectors_are_evicted_from_a_full_cache(empty_cache, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0.0005")
    encode(NUMBERS)
    assert get_cache_path().stat().st_size <= 500_000
    assert encode(NUMBERS[-500:] + NUMBERS[:5]) == NUMBERS[:5]


def test_a_cap_of_zero_turns_the_cache_off_and_a_bad_one_is_named(empty_cache, monkeypatch):
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "0")
    assert encode(["1"]) == encode(["1"]) == ["1"]
    assert not empty_cache.exists()
    monkeypatch.setenv("HF_DEDUP_CACHE_GB", "plenty")
    with pytest.raises(DedupError, match="HF_DEDUP_CACHE_GB"):
        encode(["1"])


@pytest.mark.parametrize("span", [100, 400, 32768, 10**9])  # the header, the schema, the first page, anywhere
def test_damage_costs_time_and_never_changes_a_vector(empty_cache, span):
    rng, texts = random.Random(span), NUMBERS[:400]
    for _ in range(15):
        encode(texts)
        content = bytearray(get_cache_path().read_bytes())
        for _ in range(min(span // 100, 200)):
            content[rng.randrange(min(span, len(content)))] = rng.randrange(256)
        get_cache_path().write_bytes(content)
    get_cache_path().write_bytes(b"no database" * 100)
    assert encode(texts) == texts
    assert encode(texts) == []


def test_a_cache_that_cannot_be_written_is_skipped(empty_cache):
    empty_cache.write_text("a file, where the directory should be")
    assert encode(["1"]) == encode(["1"]) == ["1"]
    directory, _ = prepare_model_directory(
        "model", "building", lambda staging_directory: (staging_directory / "weights").write_text("whole")
    )
    assert (directory / "weights").read_text() == "whole"


def test_a_prepared_model_is_built_again_only_after_a_failure_or_damage(empty_cache):
    builds = []

    def build(staging_directory):
        builds.append((staging_directory / "weights").write_text("whole"))
        if len(builds) == 1:
            raise OSError("No space left on device")

    with pytest.raises(DedupError, match="No space left"):
        prepare_model_directory("model", "building", build)
    directory, checksum = prepare_model_directory("model", "building", build)
    assert (prepare_model_directory("model", "building", build), len(builds)) == ((directory, checksum), 2)
    (directory / "weights").write_text("whale")
    assert (prepare_model_directory("model", "building", build), len(builds)) == ((directory, checksum), 3)


def test_the_command_shows_the_cache_and_clears_only_what_it_is_asked_to(empty_cache):
    app = typer.Typer()
    app.command()(cache)
    encode(NUMBERS)
    model, _ = prepare_model_directory("model", "building", lambda staging_directory: None)
    (empty_cache / "notes.txt").write_text("the user's own")
    assert f"{get_cache_path().stat().st_size / 1e6:.1f} MB" in CliRunner().invoke(app).output
    CliRunner().invoke(app, ["--clear"])
    assert (get_cache_path().exists(), model.exists()) == (False, True)
    CliRunner().invoke(app, ["--clear-models"])
    assert [path.name for path in empty_cache.iterdir()] == ["notes.txt"]
