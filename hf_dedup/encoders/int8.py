"""The CPU back end: a model with static int8 weights and activations, run by OpenVINO.

Scales are fixed at conversion, and a batch holds only texts of equal token count. So nothing is padded, and a text's
vector does not depend on the other texts.
"""

import ctypes
import json
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.convolutions import prefers_convolutions, replace_linear_layers
from hf_dedup.encoders.model_cache import prepare_model_directory
from hf_dedup.encoders.sources import ModelSource, declares_remote_code
from hf_dedup.encoders.tokenization import ModelTokenizer, batch_by_width, load_tokenizer
from hf_dedup.errors import DedupError
from hf_dedup.runtime.progress import print_notice
from hf_dedup.runtime.resources import get_cpu_count, map_in_threads
from hf_dedup.version import __version__

CONVERSION_VERSION = 1  # increment when a change to the conversion changes the vectors
CONVERSION_LIBRARIES = "torch", "transformers", "sentence-transformers", "openvino", "nncf"
INT8_NOISE = 0.075  # int8 seldom adds more than this share to 1 - cosine of two close texts
BATCH_TOKENS = 512  # activations of this many tokens stay in a core's cache
KERNEL_CACHE_SIZE = 100  # there are kernels for each batch shape; OpenVINO's default of 5,000 takes gigabytes

_compile_lock = threading.Lock()


class Int8Backend:
    name = "openvino-int8"

    def __init__(self, directory: Path, checksum: str, model_info: dict[str, Any]) -> None:
        self.directory, self.prompt = directory, model_info["prompt"]
        self.cache_key = f"{checksum} convolutions" if prefers_convolutions() else checksum  # they round differently
        self.dimension: int = model_info["dimension"]
        self.window: int = model_info["window"]

    @cached_property
    def tokenizer(self) -> ModelTokenizer:
        return ModelTokenizer(load_tokenizer(self.directory / "tokenizer.json"), self.window, self.prompt)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        import_openvino()  # beforehand, so that the first call compiles the model while the tokenizer loads
        with ThreadPoolExecutor(1) as pool:
            pool.submit(get_compiled_model, self.directory / "model.xml")
            ids = self.tokenizer.encode_texts(texts)
        return self.embed_ids(ids)

    def reads(self, texts: list[str]) -> list[bool]:
        return self.tokenizer.reads(texts)

    def embed_ids(self, ids: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        return run_inference(self.directory / "model.xml", ids)


def has_native_int8() -> bool:
    """Return whether this CPU is x86-64. On ARM, OpenVINO simulates int8 in floating point, which gains nothing."""
    return platform.machine().lower() in ("x86_64", "amd64")


def load_int8(source: ModelSource) -> Int8Backend | None:
    """Load the int8 model, converting it on first use. Return None if the conversion is not accurate enough."""

    def convert(directory: Path) -> None:
        # Another process, so that this one imports neither torch nor NNCF and gets their memory back.
        paths = os.pathsep.join(filter(None, [*sys.path, str(Path(__file__).parents[2])]))
        command = [sys.executable, "-P", "-m", "hf_dedup.encoders.convert", str(source.directory), str(directory)]
        environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
        process = subprocess.run(
            command, env=environment, capture_output=True, text=True, errors="replace", check=False
        )
        if process.returncode:
            cause = (
                process.stderr.strip().splitlines()[-1]
                if process.returncode == 1
                else "the conversion was killed, probably out of memory"
            )
            raise DedupError(f"cannot prepare the model {source.name}: {cause}")

    name = f"{source.revision}-int8-{CONVERSION_VERSION}"
    directory, checksum = prepare_model_directory(
        name, f"converting {source.name} to int8", convert, partial(_is_current, source)
    )
    model_info = _read_metadata(directory)
    if "refused" in model_info:
        print_notice(f"{source.name} runs in sentence-transformers, which is slower than int8: {model_info['refused']}")
        return None
    return Int8Backend(directory, checksum, model_info)


def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that determine whether a conversion succeeds."""
    from importlib import metadata

    versions = {"hf_dedup": __version__}
    for name in CONVERSION_LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _is_current(source: ModelSource, directory: Path) -> bool:
    """Return whether a cached conversion is valid.

    A refusal expires with a library upgrade. So does a model that declares remote code, whose weights may load
    differently.
    """
    model_info = _read_metadata(directory)
    is_final = "refused" not in model_info and not declares_remote_code(source.directory)
    return is_final or model_info.get("libraries") == get_library_versions()


def _read_metadata(directory: Path) -> Any:
    return json.loads((directory / "facts.json").read_text())


def import_openvino() -> Any:
    """Import OpenVINO with telemetry disabled. A plain import of it or of NNCF reports to Intel."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    return openvino


def get_compiled_model(path: Path, transform: Callable[[Any], Any] | None = None) -> Any:
    """Return the compiled model at `path`, after applying the hashable `transform` to its graph."""
    with _compile_lock:
        return _compile_model(path, os.getpid(), transform)


@cache
def _compile_model(path: Path, process_id: int, transform: Callable[[Any], Any] | None) -> Any:
    """Compile the model with one single-threaded stream for each core, using float32 between the int8 operations.

    Each process compiles its own copy, because the model's threads do not survive a fork. For the same reason the model
    is never freed: a child process would wait for those threads, or reuse them as idle.
    """
    cpu_count = get_cpu_count()
    config = {"NUM_STREAMS": cpu_count, "INFERENCE_NUM_THREADS": cpu_count, "ENABLE_CPU_PINNING": False}
    config["CPU_RUNTIME_CACHE_CAPACITY"] = KERNEL_CACHE_SIZE
    core = import_openvino().Core()
    model = transform(core.read_model(path)) if transform else core.read_model(path)
    if prefers_convolutions():
        replace_linear_layers(model)
    compiled = core.compile_model(model, "CPU", config | {"INFERENCE_PRECISION_HINT": "f32"})
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(compiled))
    # The bindings set themselves up in the first request, and deadlock if two threads make it together.
    compiled.create_infer_request().infer([np.zeros((1, 4), np.int64)])[0]
    return compiled


def run_inference(path: Path, ids: Sequence[Sequence[int]]) -> NDArray[np.float32]:
    """Return the vector of each list in `ids` from the converted model at `path`.

    Equal lists are run once. They come from texts that differ only after the model's window, or only in case.
    """
    compiled, thread_state = get_compiled_model(path), threading.local()
    indices: dict[tuple[int, ...], int] = {}
    rows = [indices.setdefault(tuple(tokens), len(indices)) for tokens in ids]
    distinct_ids = list(indices)
    batches = batch_by_width(map(len, distinct_ids), BATCH_TOKENS)

    def run_batch(batch: list[int]) -> NDArray[np.float32]:
        return infer_batch(compiled, thread_state, np.array([distinct_ids[index] for index in batch], np.int64))

    outputs = np.concatenate(list(map_in_threads(run_batch, batches)))
    vectors: NDArray[np.float32] = outputs[np.argsort(np.concatenate(batches))[rows]]
    return vectors


def infer_batch(compiled: Any, thread_state: threading.local, ids: NDArray[np.int64]) -> NDArray[np.float32]:
    """Run the `compiled` model on `ids`, with an inference request that is kept in `thread_state`."""
    if not hasattr(thread_state, "request"):
        thread_state.request = compiled.create_infer_request()
    return np.asarray(thread_state.request.infer([ids])[0])
