"""Counts the arithmetic of a kernel's run, from the shapes that onnxruntime has recorded."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from jitserve_engines.compiler.passes.op_kinds import BROADCASTING, REDUCTIONS, UNARY

Shape = Sequence[int]

_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
"""With the position of the weight."""
_RECURRENT = {"RNN": 1, "GRU": 3, "LSTM": 4}
"""With the number of gates."""
_POOLS = ("AveragePool", "MaxPool", "LpPool")
_ONE_A_RESULT = {
    *(name.rpartition(".")[2] for name in UNARY | BROADCASTING),
    *("BatchNormalization", "Clip", "InstanceNormalization", "LayerNormalization"),
    *("LogSoftmax", "SimplifiedLayerNormalization", "Softmax"),
} - {"Identity"}
_ONE_AN_OPERAND = {*REDUCTIONS, "ArgMax", "ArgMin", "GlobalAveragePool", "GlobalMaxPool"}


class Work(NamedTuple):
    operations: int = 0
    """A multiply-add is two. It is 0 for a kernel that only moves values, or is not known."""
    kind: str = ""
    """What sets a convolution's speed apart from others', such as `3x3 depthwise`."""


def work_of(
    node: onnx.NodeProto, operands: Sequence[Shape], result: Shape, weights: dict[str, Shape]
) -> Work:
    """`operands` lacks the weights that the kernel has packed. Those are among `weights`."""
    op = node.op_type
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if not operands:
        return Work()
    if op in _CONVOLUTIONS:
        position = _CONVOLUTIONS[op]
        weight = weights.get(node.input[position]) or operands[position]
        pixels = math.prod(operands[0] if op == "ConvTranspose" else result)
        return Work(2 * pixels * math.prod(weight[1:]), _kind(weight, attributes.get("group", 1)))
    if "MatMul" in op or "Gemm" in op:
        return Work(2 * math.prod(result) * _depth(operands[0], attributes))
    if op in _RECURRENT:
        size, ways = (
            attributes["hidden_size"],
            1 + (attributes.get("direction") == b"bidirectional"),
        )
        *steps, features = operands[0]
        return Work(2 * math.prod(steps) * ways * _RECURRENT[op] * size * (features + size))
    if op in _POOLS:
        return Work(math.prod(result) * math.prod(attributes["kernel_shape"]))
    if op in _ONE_AN_OPERAND:
        return Work(math.prod(operands[0]))
    return Work(math.prod(result) * (op in _ONE_A_RESULT))


def _kind(weight: Shape, groups: int) -> str:
    window = "x".join(map(str, weight[2:]))
    return window if groups == 1 else f"{window} {'depthwise' if weight[1] == 1 else 'grouped'}"


def _depth(first: Shape, attributes: dict[str, Any]) -> int:
    """The length of the sums in a product."""
    if len(first) == 1 or not attributes.get("transA"):
        return first[-1]
    return first[0 if attributes.get("transBatchA") else -2]
