import os
import shutil
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from hf_dedup.encoders import ENGLISH, get_model_identity, load_encoder, sources
from hf_dedup.encoders.pytorch import load_model, supports_float16
from hf_dedup.errors import DedupError
from hf_dedup.settings import Settings


def encode_lengths(texts, scale=1):
    return [[3 * len(text), 4 * len(text) * scale] for text in texts]


class Weighted:
    def __init__(self, scale):
        self.scale = scale

    def encode(self, texts):
        return encode_lengths(texts, self.scale)


@pytest.mark.parametrize("model", [encode_lengths, partial(encode_lengths), Weighted(1), f"{__name__}:encode_lengths"])
def test_any_function_or_object_gives_unit_vectors(model):
    encoder = load_encoder(model)
    np.testing.assert_allclose(encoder.encode(["ab", "", "c"]), [[0.6, 0.8], [0, 0], [0.6, 0.8]], atol=1e-6)
    assert (encoder.dimension, encoder.threshold, encoder.reads(["any"]).all()) == (2, None, True)
    assert load_encoder(model) is encoder


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda texts: [1.0, 2.0], "one vector for each text"),
        (lambda texts: [[1.0, 2.0]], "one vector for each text"),
        (lambda texts: np.ones((len(texts), len(texts))), "always of one length"),
        (lambda texts: texts, "array of numbers"),
        (lambda texts: np.full((len(texts), 2), np.nan), "NaN"),
        (7, "not a name, a function or an object"),
        ("no_such_module:encode", "cannot import"),
        ("./no/such/directory", "neither a directory, a Hub id"),
    ],
)
def test_a_bad_model_is_refused_with_the_cause(model, message):
    with pytest.raises(DedupError, match=message):
        load_encoder(model).encode(["a", "b"])


def test_a_directory_without_a_model_and_an_unknown_device_are_refused(tmp_path):
    with pytest.raises(DedupError, match="holds no model"):
        load_encoder(tmp_path)
    with pytest.raises(DedupError, match="abacus"):
        load_encoder(ENGLISH, "abacus")


def test_identity_follows_a_directory_content(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_text("weights")
    before = get_model_identity(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert get_model_identity(tmp_path) == before
    (tmp_path / "model.safetensors").write_text("retrained")
    assert get_model_identity(tmp_path) != before


def test_identity_follows_an_objects_weights_and_a_functions_code(tmp_path, start_offline_python):
    assert get_model_identity(Weighted(1)) == get_model_identity(Weighted(1)) != get_model_identity(Weighted(2))
    assert (
        load_encoder(Weighted(1)).revision == load_encoder(Weighted(1)).revision != load_encoder(Weighted(2)).revision
    )
    hashes = []
    for helper in ("len", "len", "hash"):
        (tmp_path / "own.py").write_text(f"size = {helper}\ndef embed(texts): return [[size(t)] for t in texts]")
        code = "from hf_dedup.encoders.callables import hash_code; import own; print(hash_code(own.embed))"
        hashes.append(start_offline_python(code).communicate()[0])
    assert hashes[0] == hashes[1] != hashes[2] != ""


def test_the_short_name_of_a_default_is_the_same_model():
    assert load_encoder(ENGLISH.split("/")[1], "cpu") is load_encoder(ENGLISH, "cpu")


@pytest.mark.parametrize("missing", ["modules.json", "1_Pooling", "model.safetensors", "nothing"])
def test_a_partial_download_does_not_count_as_cached(tmp_path, monkeypatch, missing):
    source = sources.locate_model(ENGLISH)
    repository = tmp_path / source.directory.parents[1].name
    copy = repository / "snapshots" / source.revision
    shutil.copytree(source.directory, copy, ignore=shutil.ignore_patterns(missing), copy_function=os.symlink)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert sources._find_cached_snapshot(ENGLISH, source.revision) == (copy if missing == "nothing" else None)


def test_without_the_network_a_missing_model_is_named_with_a_remedy(tmp_path, monkeypatch):
    with socket.socket() as closed:  # bound, so nothing else has the port, and not listening
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        code = f"from hf_dedup.encoders import load_encoder; load_encoder({ENGLISH!r})"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    message = done.stderr.splitlines()[-1]
    assert f"DedupError: the model {ENGLISH} is not on this computer" in message
    assert "--layers exact,near,template needs no model" in message


def test_a_prompt_is_put_before_every_text():
    encoder = load_encoder(lambda texts: [[text.startswith("query: "), 0] for text in texts], prompt="query: ")
    assert encoder.encode(["owl"]).tolist() == [[1, 0]]
    with pytest.raises(DedupError, match="requires `model`"):
        Settings.from_options(model_prompt="query: ")


def test_all_files_that_a_model_needs_are_downloaded_and_its_main_weights_last():
    supporting = ["config.json", "bpe.codes", "vocab.tiktoken", "chat_template.jinja", "2_Dense/pytorch_model.bin"]
    unused = ["pytorch_model.bin", "onnx/model.onnx", "tf_model.h5", "README.md", ".gitattributes"]
    stages = sources.list_download_stages(["model.safetensors", *supporting, *unused])
    assert stages == (supporting, ["model.safetensors"])


def test_a_model_whose_weights_do_not_all_load_is_refused(tmp_path):
    shutil.copytree(sources.locate_model(ENGLISH).directory, tmp_path / "model")
    weights = load_file(tmp_path / "model/model.safetensors")
    renamed = {name.replace("intermediate.dense", "mlp.gated_layers"): value for name, value in weights.items()}
    save_file(renamed, tmp_path / "model/model.safetensors", metadata={"format": "pt"})
    with pytest.raises(DedupError, match=r"lacks 12 weights.*trust_remote_code"):
        load_model(tmp_path / "model", "cpu")


def test_float16_is_not_used_for_a_model_whose_activations_would_overflow():
    model = load_model(sources.locate_model(ENGLISH).directory, "cpu")
    assert supports_float16(model)
    model.transformers_model.encoder.layer[0].intermediate.dense.weight.data *= 1e5
    assert not supports_float16(model)


def test_int8_is_not_used_on_arm(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("hf_dedup.encoders.encoder._loaded_encoders", {})
    assert load_encoder(ENGLISH, "cpu").backend == "torch-cpu-float32"
