"""The precision that a graph computes in."""

from collections import Counter

import onnx_ir as ir

from jitserve_engines.passes.nodes import stored_tensor

_FLOATS = {
    ir.DataType.FLOAT: "fp32",
    ir.DataType.FLOAT16: "fp16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.DOUBLE: "fp64",
}
_QUANTISED = ("DequantizeLinear", "DynamicQuantize", "QLinear", "MatMulInteger", "ConvInteger")


def precision_of(model: ir.Model) -> str:
    """`int8` if any op is quantised, and otherwise the float type of most weights."""
    nodes = list(model.graph.all_nodes())
    if any(node.op_type.startswith(_QUANTISED) for node in nodes):
        return "int8"
    elements: Counter[ir.DataType | None] = Counter(value.dtype for value in model.graph.inputs)
    for value in {value for node in nodes for value in node.inputs}:
        if (tensor := stored_tensor(value)) is not None:
            elements[tensor.dtype] += tensor.size
    return _FLOATS[max(_FLOATS, key=elements.__getitem__)]
