"""Quantise a sentence-transformers model and verify the result: `python -m hf_dedup.encoders.convert MODEL OUT`.

OUT receives `facts.json`, and also the model and its tokenizer unless that file holds a reason under `refused`.
"""

import json
import sys
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from hf_dedup.encoders.int8 import get_library_versions, import_openvino, run_inference
from hf_dedup.encoders.pytorch import TorchBackend, load_model
from hf_dedup.errors import DedupError

CALIBRATION = Path(__file__).with_name("calibration.txt")
ATTENTION = "ScaledDotProductAttention"
LONG_TEXT_COUNT = 8
SMOOTHING = 0.85  # SmoothQuant's alpha: how much of the activations' outliers moves into the weights
MIN_COSINE = 0.99  # the mean, against the original model


def convert_model(model_directory: Path, output_directory: Path) -> dict[str, Any]:
    """Write the int8 model to `output_directory`, and return its metadata or the reason for refusing it."""
    original = TorchBackend(load_model(model_directory, "cpu"), None)
    if original.tokenizer is None:
        return {"refused": "its tokenizer is not from the tokenizers library"}
    lines = CALIBRATION.read_text(encoding="utf-8").splitlines()
    texts = lines + ["\n".join(lines[start::LONG_TEXT_COUNT]) for start in range(LONG_TEXT_COUNT)]
    try:
        quantised = quantise_model(original, original.tokenizer.encode_texts(texts))
    except (MemoryError, OSError):  # not caused by the model, so no refusal is cached
        raise
    except Exception as error:  # exporting arbitrary model code fails in arbitrary ways
        return {"refused": f"it cannot be converted ({type(error).__name__})"}

    import_openvino().save_model(quantised, output_directory / "model.xml", compress_to_fp16=False)
    suffixes = [text[len(text) // 3 :] for text in texts]  # differ from the calibration texts
    check_texts = list(compress(suffixes, original.reads(suffixes))) or suffixes
    vectors = run_inference(output_directory / "model.xml", original.tokenizer.encode_texts(check_texts))
    cosine = float(np.mean(np.vecdot(vectors, original.embed(check_texts)) / np.linalg.norm(vectors, axis=1)))
    if not cosine >= MIN_COSINE:
        for path in output_directory.iterdir():
            path.unlink()
        return {"refused": f"in int8 its vectors keep a cosine of only {cosine:.3f} to the original's"}
    original.tokenizer.tokenizer.save(str(output_directory / "tokenizer.json"), pretty=False)
    return {"dimension": original.dimension, "window": original.window, "prompt": original.tokenizer.prompt}


def quantise_model(original: TorchBackend, samples: list[list[int]]) -> Any:
    """Convert the model, with its pooling and dense layers, to an int8 graph from unpadded token ids to vectors."""
    openvino = import_openvino()
    import nncf
    import torch
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    constants = original.get_constant_features()

    class Unpadded(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = original.model

        def forward(self, input_ids: Any) -> Any:
            return self.model({**constants, "input_ids": input_ids})["sentence_embedding"]

    module, example, dynamic_shapes = (
        Unpadded().eval(),
        (torch.tensor([samples[-1]] * 2),),
        ([torch.export.Dim.AUTO] * 2,),
    )
    try:
        program = torch.export.export(module, example, dynamic_shapes=dynamic_shapes)
    except GuardOnDataDependentSymNode:  # it branches on a tensor's values; a draft is slower, and follows the example
        program = torch.export.draft_export(module, example, dynamic_shapes=dynamic_shapes)
    graph = openvino.convert_model(program, input=[(openvino.PartialShape([-1, -1]), openvino.Type.i64)])
    remove_unused_masks(graph, original.window)
    return nncf.quantize(
        graph,
        nncf.Dataset([np.array([ids]) for ids in samples]),
        subset_size=len(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(types=[ATTENTION], validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE,  # 7-bit weights: without VNNI, sums of 8-bit products saturate
            smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=SMOOTHING),
            disable_bias_correction=True,
        ),
    )


def remove_unused_masks(graph: Any, window: int) -> None:
    """Replace attention masks that hide no token by a constant. Building them takes 5% of the inference time."""
    openvino = import_openvino()
    attentions = [node for node in graph.get_ops() if node.get_type_name() == ATTENTION and node.get_input_size() > 3]
    if not attentions:
        return
    masks = openvino.Model([node.input_value(3) for node in attentions], graph.get_parameters()).clone()
    mask_values = openvino.compile_model(masks, "CPU")(np.ones((1, window), np.int64))
    for node, mask in zip(attentions, mask_values.to_tuple(), strict=True):
        if mask.dtype == bool and mask.all():
            node.input(3).replace_source_output(openvino.opset13.constant(np.float32(0)).output(0))
    graph.validate_nodes_and_infer_types()


if __name__ == "__main__":
    model_directory, output_directory = map(Path, sys.argv[1:])
    try:
        (output_directory / "facts.json").write_text(
            json.dumps(convert_model(model_directory, output_directory) | {"libraries": get_library_versions()})
        )
    except DedupError as error:
        sys.exit(str(error))
