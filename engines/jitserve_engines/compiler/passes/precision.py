"""The precision that a graph computes in."""

from collections import Counter

import onnx_ir as ir

from jitserve_engines.graph.reading import all_nodes, stored_tensor

_FLOATS = {
    ir.DataType.FLOAT16: "fp16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.FLOAT: "fp32",
    ir.DataType.DOUBLE: "fp64",
}
_QUANTISED = ("DequantizeLinear", "DynamicQuantize", "QLinear", "MatMulInteger", "ConvInteger")


def precision_of(model: ir.Model) -> str:
    """`int8` if any op is quantised, and otherwise the narrowest type of a tenth of the floats."""
    nodes = list(all_nodes(model.graph))
    if any(node.op_type.startswith(_QUANTISED) for node in nodes):
        return "int8"
    elements: Counter[ir.DataType | None] = Counter(value.dtype for value in model.graph.inputs)
    for value in {value for node in nodes for value in node.inputs}:
        if (tensor := stored_tensor(value)) is not None:
            elements[tensor.dtype] += tensor.size
    total = sum(elements[dtype] for dtype in _FLOATS)
    return next((name for dtype, name in _FLOATS.items() if 10 * elements[dtype] > total), "fp32")
