"""Convolutions and matrix products with constant float32 weights, seen alike."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.graph.reading import attribute, constant_of, is_guard, kind_of, operand
from jitserve_engines.tensors.signature import Array

_LARGEST_TIED = 1 << 16  # A larger weight that several ops read is not copied for one of them.


@dataclass(frozen=True)
class Linear:
    node: ir.Node
    x: ir.Value
    weight: Array
    """Its axes are the groups, a group's outputs, a group's inputs, and then the kernel's."""
    bias: Array

    @property
    def groups(self) -> int:
        return int(self.weight.shape[0])

    @property
    def outputs(self) -> int:
        return self.groups * int(self.weight.shape[1])

    @property
    def inputs(self) -> int:
        return self.groups * int(self.weight.shape[2])

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.weight.shape[3:]

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(attribute(self.node, "strides") or (1,) * len(self.kernel))

    @property
    def is_padded(self) -> bool:
        is_same = attribute(self.node, "auto_pad", "NOTSET") not in ("NOTSET", "VALID")
        return is_same or any(attribute(self.node, "pads", ()))

    @property
    def is_finite(self) -> bool:
        arrays = self.weight, self.bias
        return all(np.isfinite(array.astype("float32", copy=False)).all() for array in arrays)

    def by_output(self, values: Array) -> Array:
        """`values`, one for each output channel, shaped to broadcast against the weight."""
        return values.reshape(self.groups, -1, 1, *(1,) * len(self.kernel))

    def by_input(self, values: Array) -> Array:
        return values.reshape(self.groups, 1, -1, *(1,) * len(self.kernel))

    def times(self, factors: Array) -> "Linear":
        if (factors == 1).all():
            return self
        return replace(self, weight=self.weight * factors.astype("float32"))


def read_linear(node: ir.Node | None, *kinds: str) -> Linear | None:
    kinds = kinds or ("Conv", "ConvTranspose", "Gemm", "MatMul")
    if node is None or kind_of(node) not in kinds or is_guard(node) or len(node.outputs) != 1:
        return None
    x, stored, given = (operand(node, position) for position in range(3))
    weight = constant_of(stored)
    if x is None or stored is None or weight is None or weight.dtype != np.float32:
        return None
    if not weight.size or (weight.size > _LARGEST_TIED and len(stored.uses()) > 1):
        return None
    if (grouped := _grouped(node, weight)) is None:
        return None
    outputs = grouped.shape[0] * grouped.shape[1]
    bias = np.zeros(outputs, "float32") if given is None else constant_of(given, at_most=outputs)
    if bias is None or bias.shape not in ((outputs,), (1, outputs)):
        return None
    return Linear(node, x, grouped, bias.ravel().astype("float64"))


def _grouped(node: ir.Node, weight: Array) -> Array | None:
    if node.op_type in ("Gemm", "MatMul"):
        factors = attribute(node, "alpha", 1), attribute(node, "beta", 1)
        if weight.ndim != 2 or factors != (1, 1) or attribute(node, "transA"):
            return None
        return (weight if attribute(node, "transB") else weight.T)[None]
    groups = attribute(node, "group", 1)
    if weight.ndim < 3 or groups < 1 or len(weight) % groups:
        return None
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    return grouped if node.op_type == "Conv" else grouped.swapaxes(1, 2)


def write_linear(editor: Editor, linear: Linear) -> ir.Value:
    node, weight = linear.node, linear.weight.astype("float32", copy=False)
    bias = linear.bias.astype("float32")
    if node.op_type == "MatMul":
        product = editor.op("MatMul", linear.x, weight[0].T)
        return editor.op("Add", product, bias) if bias.any() else product
    if node.op_type == "Gemm":
        stored = weight[0] if attribute(node, "transB") else weight[0].T
        return editor.like(node, linear.x, stored, bias)
    stored = weight if node.op_type == "Conv" else weight.swapaxes(1, 2)
    return editor.like(node, linear.x, stored.reshape(-1, *stored.shape[2:]), bias)
