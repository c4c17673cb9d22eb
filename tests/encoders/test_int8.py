import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hf_dedup.encoders import ENGLISH, MULTILINGUAL, int8, load_encoder
from hf_dedup.encoders.convert import remove_unused_masks
from hf_dedup.encoders.convolutions import replace_linear_layers
from hf_dedup.encoders.model_cache import prepare_model_directory
from hf_dedup.encoders.pytorch import load_model
from hf_dedup.encoders.sources import locate_model

DEFAULTS = pytest.mark.parametrize("name", [ENGLISH, MULTILINGUAL])
PRINT_VECTORS = """
import json, sys
from hf_dedup.encoders import load_encoder
encoder = load_encoder(sys.argv[1], "cpu")
vectors = encoder.encode(json.loads(sys.argv[2])).tolist()
heavy = sorted({"torch", "transformers", "sentence_transformers", "nncf"} & set(sys.modules))
print(json.dumps({"backend": encoder.backend, "vectors": vectors, "heavy": heavy}))
"""


def read_report(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return json.loads(output) | {"errors": errors}


def create_small_model(directory, gain):
    """One layer of the English model, with every part that a model's directory can add."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer

    torch.manual_seed(0)
    source = str(locate_model(ENGLISH).directory)
    cased = {"do_lower_case": False}
    body = Transformer(source, config_kwargs={"num_hidden_layers": 1}, processor_kwargs=cased)
    body.max_seq_length = 48
    layers = [Dense(384, 384) for _ in range(3)]
    for layer in layers:
        layer.linear.weight.data *= gain
    modules = [body, Pooling(384, pooling_mode="mean", include_prompt=False), *layers, Dense(384, 64, bias=False)]
    model = SentenceTransformer(modules=modules, prompts={"q": "some query: "}, default_prompt_name="q", device="cpu")
    model.save(str(directory), create_model_card=False)
    config = directory / "sentence_bert_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"do_lower_case": True}))
    return SentenceTransformer(str(directory), device="cpu")


@DEFAULTS
def test_vectors_are_close_to_those_of_sentence_transformers(name, texts):
    encoder = load_encoder(name, "cpu")
    texts = [text for text in texts if text.isascii() or name == MULTILINGUAL]
    reference = load_model(locate_model(name).directory, "cpu").encode(texts, normalize_embeddings=True)
    vectors = encoder.encode(texts)
    assert (encoder.backend, vectors.dtype, vectors.shape) == ("openvino-int8", np.float32, (len(texts), 384))
    assert np.vecdot(vectors, reference).mean() >= 0.99
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)


@DEFAULTS
def test_convolutions_replace_every_linear_layer_and_give_the_same_vectors(name):
    backend, core = load_encoder(name, "cpu").implementation, int8.import_openvino().Core()
    original, rewritten = (core.read_model(backend.directory / "model.xml") for _ in range(2))
    replace_linear_layers(rewritten)
    original_types, types = ([node.get_type_name() for node in model.get_ops()] for model in (original, rewritten))
    assert (types.count("MatMul"), types.count("Convolution")) == (0, original_types.count("MatMul"))
    ids = np.array(
        [ids[:7] for ids in backend.tokenizer.encode_texts(["Why is the sea salty?", "Why is the sky blue?"])]
    )
    config = {"INFERENCE_PRECISION_HINT": "f32"}
    expected, actual = (core.compile_model(model, "CPU", config)(ids)[0] for model in (original, rewritten))
    assert (
        np.vecdot(expected, actual) > 0.998 * np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
    ).all()


def test_texts_with_equal_tokens_are_run_once(monkeypatch):
    backend, batches, infer_batch = load_encoder(ENGLISH, "cpu").implementation, [], int8.infer_batch
    monkeypatch.setattr(
        int8, "infer_batch", lambda *arguments: batches.append(arguments[-1]) or infer_batch(*arguments)
    )
    passage = "The tide rises twice a day. " * 60
    vectors = backend.embed([f"{passage}Why?", "Owls hunt.", f"{passage}When?"])
    assert sum(map(len, batches)) == 2
    assert (vectors[0] == vectors[2]).all()
    assert (vectors[0] != vectors[1]).any()


@DEFAULTS
def test_a_vector_is_the_same_in_any_batch(name, texts):
    texts += [f"Is {number} a prime number?" for number in range(100, 200)]
    encoder = load_encoder(name, "cpu")
    np.testing.assert_array_equal(encoder.encode(texts), np.concatenate([encoder.encode([text]) for text in texts]))


def test_a_warm_process_needs_no_torch_nor_network_and_one_thread_gives_the_same(start_offline_python, texts):
    expected = load_encoder(ENGLISH, "cpu").encode(texts)
    report = read_report(start_offline_python(PRINT_VECTORS, ENGLISH, json.dumps(texts), HF_DEDUP_THREADS=1))
    assert (report["heavy"], report["errors"]) == ([], "")
    np.testing.assert_array_equal(np.float32(report["vectors"]), expected)


def test_a_cpu_without_vnni_gives_nearly_the_same_vectors(start_offline_python, texts):
    expected = load_encoder(ENGLISH, "cpu").encode(texts)
    report = read_report(start_offline_python(PRINT_VECTORS, ENGLISH, json.dumps(texts), ONEDNN_MAX_CPU_ISA="AVX2"))
    assert np.vecdot(report["vectors"], expected).mean() >= 0.997


def test_two_first_runs_convert_a_directory_once_and_send_no_telemetry(tmp_path, start_offline_python, texts):
    reference = create_small_model(tmp_path / "model", gain=2).encode(texts, normalize_embeddings=True)
    home = tmp_path / "home"
    home.mkdir()
    job = (PRINT_VECTORS, tmp_path / "model", json.dumps(texts))
    processes = [start_offline_python(*job, HOME=home, HF_DEDUP_CACHE=tmp_path / "cache") for _ in range(2)]
    first, second = map(read_report, processes)
    assert (first["errors"] + second["errors"]).count("converting") == 1
    assert (first["backend"], first["heavy"]) == ("openvino-int8", [])
    assert first["vectors"] == second["vectors"]
    assert np.vecdot(first["vectors"], reference).mean() >= 0.99
    assert not (home / "intel").exists()  # where OpenVINO keeps its client id and consent


def test_a_model_that_converts_badly_runs_in_sentence_transformers(tmp_path, monkeypatch, capsys, texts):
    reference = create_small_model(tmp_path / "model", gain=100).encode(texts, normalize_embeddings=True)
    monkeypatch.setenv("HF_DEDUP_CACHE", str(tmp_path / "cache"))
    encoder = load_encoder(tmp_path / "model", "cpu")
    assert (encoder.backend, encoder.window, encoder.threshold) == ("torch-cpu-float32", 48, None)
    assert "cosine of only" in capsys.readouterr().err
    assert int8.load_int8(locate_model(str(tmp_path / "model"))) is None
    assert "converting" not in capsys.readouterr().err
    assert np.vecdot(encoder.encode(texts), reference).min() > 0.999
    assert encoder.reads(["a short text", "word " * 48]).tolist() == [True, False]


@pytest.mark.parametrize(
    "model_info", [{}, {"libraries": int8.get_library_versions() | {"torch": "1.0"}}], ids=["0.1.0", "upgraded"]
)
def test_a_refusal_is_tried_again_once_under_other_libraries(tmp_path, monkeypatch, model_info):
    monkeypatch.setenv("HF_DEDUP_CACHE", str(tmp_path))
    source, attempts = locate_model(ENGLISH), []

    def refuse(directory, model_info):
        (directory / "facts.json").write_text(json.dumps({"refused": "it cannot be converted", **model_info}))

    def convert(command, **_):
        attempts.append(refuse(Path(command[-1]), {"libraries": int8.get_library_versions()}))
        return subprocess.CompletedProcess(command, 0)

    prepare_model_directory(
        f"{source.revision}-int8-{int8.CONVERSION_VERSION}",
        "converting",
        lambda directory: refuse(directory, model_info),
    )
    monkeypatch.setattr(subprocess, "run", convert)
    assert [int8.load_int8(source), int8.load_int8(source)] == [None, None]
    assert len(attempts) == 1


def test_only_a_mask_that_hides_nothing_is_dropped():
    openvino = int8.import_openvino()
    steps, ids = openvino.opset13, openvino.opset13.parameter([-1, -1], np.int64)
    heads = steps.unsqueeze(steps.convert(ids, np.float32), [1, 3])
    positions = steps.cum_sum(steps.unsqueeze(ids, [1, 2]), 3)
    masks = [steps.less_equal(positions, np.int64(limit)) for limit in (8, 7)]
    attentions = [steps.scaled_dot_product_attention(heads, heads, heads, mask) for mask in masks]
    remove_unused_masks(openvino.Model(attentions, [ids]), window=8)
    assert [node.input_value(3).get_node().get_type_name() for node in attentions] == ["Constant", "LessEqual"]


@pytest.mark.forks
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_workers_forked_after_the_parent_used_every_runtime_give_its_vectors(texts):
    import datasets
    import faiss

    models = {"int8": ENGLISH, "static": "static", "torch": load_model(locate_model(ENGLISH).directory, "cpu")}
    models["torch"].encode(texts)
    expected = {name: load_encoder(model, "cpu").encode(texts) for name, model in models.items()}
    faiss.knn(expected["int8"].repeat(50, axis=0), expected["int8"], 2)
    sys.modules["forked_models"] = module = type(sys)("forked_models")  # inherited, where a closure would be pickled
    vars(module).update(models)

    def embed(batch):
        named = {"int8": ENGLISH, "static": "static", "torch": "forked_models:torch"}
        return {name: load_encoder(model, "cpu").encode(batch["text"]) for name, model in named.items()}

    mapped = datasets.Dataset.from_dict({"text": texts}).map(embed, batched=True, batch_size=3, num_proc=2)[:]
    np.testing.assert_array_equal(np.float32(mapped["int8"]), expected["int8"])
    np.testing.assert_array_equal(np.float32(mapped["static"]), expected["static"])
    np.testing.assert_allclose(mapped["torch"], expected["torch"], atol=1e-5)
