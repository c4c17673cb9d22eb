"""The GPU back end's own logic, on the CPU. `benchmarks/gpu.py` measures it on a GPU."""

import os

import numpy as np
import pytest

from hf_dedup.encoders import ENGLISH, gpu, gpu_search
from hf_dedup.encoders.neighbours import find_neighbours
from hf_dedup.encoders.pytorch import TorchBackend, load_model
from hf_dedup.encoders.sources import locate_model
from hf_dedup.errors import DedupError


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(gpu, "BATCH_TOKENS", 128)
    monkeypatch.setattr(gpu, "CHUNK_TEXTS", 5)
    model = load_model(locate_model(ENGLISH).directory, "cpu")
    model.max_seq_length = 100
    return model


def test_fixed_shapes_give_the_vectors_of_encode_with_its_prompt(model, texts):
    model.prompts, model.default_prompt_name = {"q": "some query: "}, "q"
    model[1].include_prompt = False
    backend = gpu.create_gpu_backend(TorchBackend(model, None))
    assert isinstance(backend, gpu.FixedShapeBackend)
    np.testing.assert_allclose(backend.embed(texts), model.encode(texts), atol=1e-5)


def test_a_text_gets_one_padded_shape_whatever_its_batch(model, texts):
    backend, seen_shapes = gpu.create_gpu_backend(TorchBackend(model, None)), set()

    def record_shapes(_, inputs):
        tokens, mask = inputs[0]["input_ids"], inputs[0]["attention_mask"]
        assert not mask.all()
        seen_shapes.update((tuple(row.tolist()), tokens.shape) for row in tokens if row.any())

    model.register_forward_pre_hook(record_shapes)
    backend.embed(texts)
    for text in texts:
        backend.embed([text])
    assert len(seen_shapes) == len(texts)
    assert {shape for _, shape in seen_shapes} == {(5, 32), (2, 100)}


def test_a_model_whose_encode_does_more_keeps_its_encode(model):
    model.truncate_dim = 64
    assert gpu.create_gpu_backend(TorchBackend(model, None)).embed(["a text"]).shape == (1, 64)


def test_a_forked_worker_is_told_that_it_cannot_share_the_gpu(model):
    original = TorchBackend(model, None)
    backend = gpu.create_gpu_backend(original)
    original.on_cpu, original.process = False, 0
    with pytest.raises(DedupError, match="leave out num_proc"):
        backend.embed(["a text"])


@pytest.mark.parametrize("cell_count", [0, 20])
def test_the_search_in_torch_finds_the_neighbours_of_the_cpu_search(cell_count, monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(3000, 8)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    arguments = vectors, vectors, 5, vectors[:cell_count] if cell_count else None
    options = {"query_rows": np.arange(0, 3000, 2), "min_similarity": 0.9, "reproducible": True}
    expected = find_neighbours(*arguments, **options)
    monkeypatch.setattr(gpu_search, "_device_by_process", {os.getpid(): "cpu"})
    monkeypatch.setattr(gpu_search, "MIN_PAIR_COUNT", 0)
    monkeypatch.setattr("faiss.pairwise_distances", None)
    np.testing.assert_array_equal(find_neighbours(*arguments, **options), expected)
    assert 0.2 < (expected[1] < 0).mean() < 0.8
