"""Rewrite the linear layers of an int8 OpenVINO graph as 1x1 convolutions, for CPUs with AVX2 but no VNNI.

On those CPUs OpenVINO's int8 matrix product is no faster than float32, while its int8 convolution is twice as fast.
"""

from functools import cache
from typing import Any

import numpy as np

ELEMENTWISE_TYPES = ("Add", "Multiply", "Gelu", "FakeQuantize")
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@cache
def prefers_convolutions() -> bool:
    """Return whether AVX2 is the best instruction set that this CPU has for int8."""
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    return bool(features.get("avx2")) and not (features.get("avxvnni") or features.get("avx512f"))


def replace_linear_layers(model: Any) -> None:
    """Replace each quantised linear layer of `model`, in place. The result differs only by rounding.

    The elementwise operations and linear layers that directly follow one stay in the convolution's layout, so that
    OpenVINO fuses them, and a feed-forward block is transposed only at its ends.
    """
    from openvino import opset13
    from openvino.utils.node_factory import NodeFactory

    factory, replaced_ids = NodeFactory("opset13"), set()
    for node in model.get_ordered_ops():
        if not _is_linear_layer(node) or node.get_instance_id() in replaced_ids:
            continue
        tensor = opset13.transpose(opset13.unsqueeze(node.input_value(0), 0), TO_CHANNELS_FIRST)
        chain = _list_chain(node)
        for operation in chain:
            replaced_ids.add(operation.get_instance_id())
            if _is_linear_layer(operation):
                weights = opset13.unsqueeze(operation.input_value(1), [2, 3])
                tensor = opset13.convolution(tensor, weights, [1, 1], [0, 0], [0, 0], [1, 1])
            else:
                constants = (value.get_node().get_data().reshape(1, -1, 1, 1) for value in operation.input_values()[1:])
                inputs = [tensor, *map(opset13.constant, constants)]
                tensor = factory.create(operation.get_type_name(), inputs, operation.get_attributes())
        chain[-1].output(0).replace(opset13.squeeze(opset13.transpose(tensor, TO_CHANNELS_LAST), 0).output(0))
    model.validate_nodes_and_infer_types()


def _list_chain(node: Any) -> list[Any]:
    """Return `node` and its successors, while each is the only consumer of the last and can use its layout."""
    chain = [node]
    while len(targets := list(chain[-1].output(0).get_target_inputs())) == 1 and targets[0].get_index() == 0:
        successor = targets[0].get_node()
        if not (_is_linear_layer(successor) or _is_channelwise(successor)):
            break
        chain.append(successor)
    return chain


def _is_linear_layer(node: Any) -> bool:
    """Return whether `node` multiplies quantised [texts, tokens, inputs] by constant [outputs, inputs]."""
    return bool(
        node.get_type_name() == "MatMul"
        and node.get_transpose_b()
        and not node.get_transpose_a()
        and node.input_value(0).get_node().get_type_name() == "FakeQuantize"
        and len(node.get_input_partial_shape(0)) == 3
        and len(node.get_input_partial_shape(1)) == 2
        and node.get_input_partial_shape(1).is_static
    )


def _is_channelwise(node: Any) -> bool:
    """Return whether `node` is elementwise, and its other inputs are constants that vary only by channel."""
    operands = (value.get_node() for value in node.input_values()[1:])
    return node.get_type_name() in ELEMENTWISE_TYPES and all(
        operand.get_type_name() == "Constant" and np.prod(operand.get_data().shape[:-1]) == 1 for operand in operands
    )
