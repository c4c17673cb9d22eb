"""The sentence-transformers back end: the reference, and the fallback for models that no faster back end supports."""

import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hf_dedup.encoders.catalogue import PROBE
from hf_dedup.encoders.tokenization import ModelTokenizer, truncate_text
from hf_dedup.errors import DedupError
from hf_dedup.runtime.resources import map_in_threads

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 32, 256
MAX_FLOAT16_ACTIVATION = 65504 / 8  # leaves a margin for texts with larger activations than the probe


class TorchBackend:
    def __init__(self, model: Any, revision: str | None) -> None:
        """Wrap a `SentenceTransformer`. Without a revision, its vectors are not cached."""
        self.model, self.process, self.on_cpu = model, os.getpid(), model.device.type == "cpu"
        self.name = f"torch-{model.device.type}-{str(model.dtype).removeprefix('torch.')}"
        self.cache_key = revision and f"{revision} {self.name}"
        self.window = int(min(model.max_seq_length or 512, 8192))  # some models state no limit
        self.probe = self.embed([PROBE])
        self.dimension: int = self.probe.shape[1]
        self.prompt, self.tokenizer = model.prompts.get(model.default_prompt_name) or "", None
        if tokenizer := getattr(model.tokenizer, "backend_tokenizer", None):
            self.tokenizer = ModelTokenizer(tokenizer.from_str(tokenizer.to_str()), self.window, self.prompt)

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        prefixes, batch_size = (
            [truncate_text(text, self.window) for text in texts],
            CPU_BATCH_SIZE if self.on_cpu else GPU_BATCH_SIZE,
        )
        # `encode` sorts the texts by length before it cuts them into batches.
        options = {"batch_size": batch_size, "normalize_embeddings": True, "show_progress_bar": False}
        return np.asarray(self.call_model(lambda: self.model.encode(prefixes, **options)), np.float32)

    def call_model[Output](self, function: Callable[[], Output]) -> Output:
        """Call `function`, which uses the model, in a way that is safe after a fork."""
        if self.on_cpu:
            return _call_in_new_thread(function)
        if os.getpid() != self.process:
            raise DedupError("a forked process cannot use a GPU that its parent has used: leave out num_proc")
        return function()

    def get_constant_features(self) -> dict[str, Any]:
        """Return the model's inputs other than tensors, such as the length of its prompt."""
        features = self.model.preprocess([PROBE], prompt=self.prompt or None)
        return {name: value for name, value in features.items() if not hasattr(value, "shape")}

    def reads(self, texts: list[str]) -> list[bool]:
        if self.tokenizer:
            return self.tokenizer.reads(texts)
        return [len(text.encode(errors="replace")) < self.window for text in texts]  # a token has at least a byte


def load_model(directory: Path, device: str) -> Any:
    """Load the `SentenceTransformer` in `directory`, in float16 on a GPU if the model supports it, else float32."""
    from sentence_transformers import SentenceTransformer

    def load_and_check() -> Any:
        model = SentenceTransformer(str(directory), device=device, local_files_only=True, trust_remote_code=False)
        _check_weights(model.float().eval(), directory)
        return model.half() if device != "cpu" and supports_float16(model) else model

    try:
        return _call_in_new_thread(load_and_check)
    except DedupError:
        raise
    except Exception as error:  # each file of a model has its own reader, and each reader its own errors
        cause = " ".join(str(error).split())[:300]
        raise DedupError(f"sentence-transformers cannot load {directory} on the device {device!r}: {cause}") from error


def _check_weights(model: Any, directory: Path) -> None:
    """Raise if the checkpoint lacks weights, which transformers would initialise at random with only a warning."""
    if (transformer := model.transformers_model) is None:
        return
    _, loading_info = type(transformer).from_pretrained(
        transformer.name_or_path, local_files_only=True, output_loading_info=True
    )
    # BERT's pooler is often left out of a checkpoint, and sentence-transformers never uses it.
    if missing := sorted(name for name in loading_info["missing_keys"] if not name.startswith("pooler.")):
        raise DedupError(
            f"the model in {directory} lacks {len(missing)} weights of {type(transformer).__name__}, such as "
            f"{missing[0]}. If it needs trust_remote_code, load it yourself and pass the object as `model`"
        )


def supports_float16(model: Any) -> bool:
    """Return whether the activations of the float32 `model` on a probe text stay well within the range of float16."""
    import torch

    peaks = [0.0]

    def record_peak(_module: Any, _inputs: Any, output: Any) -> None:
        if torch.is_tensor(output) and output.is_floating_point():
            peaks.append(float(output.abs().max()))

    hooks = [module.register_forward_hook(record_peak) for module in model.modules()]
    model.encode([PROBE], show_progress_bar=False)
    for hook in hooks:
        hook.remove()
    return max(peaks) <= MAX_FLOAT16_ACTIVATION


def get_default_device() -> str:
    """Return a GPU device if there is one, else "cpu". torch is imported only where a GPU driver exists."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        import torch

        return "mps" if torch.backends.mps.is_available() else "cpu"
    if not (shutil.which("nvidia-smi") or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))):
        return "cpu"
    import torch

    return "cuda" if torch.cuda.device_count() else "cpu"  # unlike is_available, this leaves forking possible


def _call_in_new_thread[Output](function: Callable[[], Output]) -> Output:
    """Call `function` in a new thread. OpenMP workers belong to the calling thread, and are lost in a fork."""
    [output] = map_in_threads(lambda job: job(), [function])
    return output
