"""The convolutions and matrix products that int8 can take, each seen as rows times a matrix."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from jitserve_engines.graph.reading import attribute, constant_of, is_guard, kind_of, operand
from jitserve_engines.tensors.signature import Array

KINDS = ("Conv", "MatMul", "Gemm")

# In multiply-adds of fp32. An integer one costs a quarter with VNNI. Each value that goes in or out
# is scaled and rounded, and an image is also moved out of onnxruntime's blocked layout and back.
_INTEGER_COST = 0.25
_VALUE_COST = 8
_PIXEL_COST = 28


@dataclass(frozen=True, eq=False)
class Product:
    name: str
    """Its node's."""
    data: str
    result: str
    weight: Array
    """As [input channels, taps of the kernel, output channels]."""
    bias: Array | None
    kernel: tuple[int, ...]
    """Empty unless it is a convolution."""
    is_matrix: bool
    """Whether each row of its result comes from one row of its data."""

    @property
    def channel_axis(self) -> int:
        return 1 if self.kernel else -1

    def saving(self, rows: float) -> float:
        """Roughly what int8 saves on so many rows of results. It may be negative."""
        inputs, _, outputs = self.weight.shape
        moving = (inputs + outputs) * (_PIXEL_COST if self.kernel else _VALUE_COST)
        return float(rows * (self.weight.size * (1 - _INTEGER_COST) - moving))


def product_of(node: ir.Node) -> Product | None:
    """Grouped convolutions are left out: in int8 they are slower, and lose the most accuracy."""
    if kind_of(node) not in KINDS or is_guard(node) or attribute(node, "group", 1) != 1:
        return None
    data, weight, bias = node.inputs[0], constant_of(node.inputs[1]), constant_of(operand(node, 2))
    if data is None or data.is_initializer() or weight is None or weight.dtype != np.float32:
        return None
    if (bias is None and operand(node, 2)) or not weight.size or not np.isfinite(weight).all():
        return None
    names = str(node.name), str(data.name), str(node.outputs[0].name)
    if node.op_type == "Conv":
        kernel = weight.shape[2:]
        matrix = weight.reshape(*weight.shape[:2], -1).transpose(1, 2, 0)
        steps_by_one = math.prod(attribute(node, "strides", ())) == 1
        is_matrix = matrix.shape[1] == 1 and steps_by_one and not any(attribute(node, "pads", ()))
        return Product(*names, matrix, bias, kernel, is_matrix)
    is_scaled = (attribute(node, "alpha", 1), attribute(node, "beta", 1)) != (1, 1)
    if weight.ndim != 2 or is_scaled or attribute(node, "transA"):
        return None
    matrix = weight.T if attribute(node, "transB") else weight
    return Product(*names, matrix[:, None], bias, (), True)
