"""Sizes that come out below 0 at load, as after a window that is larger than a fixed image.

Such an op fails in every call. But onnxruntime aborts before that, as it infers a Slice after it.
"""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.editor import infer_types
from jitserve_engines.corrections.guards.emptiness import open_axes
from jitserve_engines.graph.reading import all_nodes, constant_of, operand
from jitserve_engines.tensors.signature import Array

_SET_SIZES = (
    *("AffineGrid", "CenterCropPad", "Col2Im", "ConstantOfShape", "DFT", "Expand", "MaxUnpool"),
    *("OneHot", "Pad", "Resize", "STFT", "Split", "Tile", "TopK", "Upsample"),
)
_WINDOWS = (
    *("AveragePool", "LpPool", "MaxPool"),
    *("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"),
)
_MOST_SIZES = 32
_LARGEST_PLAIN = 2**15


def problems_of(model: ir.Model, nodes: Sequence[ir.Node]) -> list[str]:
    if not any(node.op_type == "Slice" for node in nodes) or not any(map(_is_in_doubt, nodes)):
        return []
    if any(map(_keeps_less_than_nothing, nodes)):
        return ["TopK with a k below 0"]
    copy = model.clone()
    results = [value for node in all_nodes(copy.graph) for value in node.outputs]
    inputs = [value for graph in (copy.graph, *copy.graph.subgraphs()) for value in graph.inputs]
    for value in (*inputs, *results):
        if _is_negative(value):  # Exporters declare an open size as -1.
            value.shape = ir.Shape([None] * len(value.shape or ()))
    infer_types(copy)
    negative = [value for value in results if _is_negative(value)]
    if not any(reader.op_type == "Slice" for value in negative for reader in value.consumers()):
        return []
    first = negative[0].producer()
    return [f"{first and first.op_type} with a result of the sizes {negative[0].shape}"]


def _keeps_less_than_nothing(node: ir.Node) -> bool:
    """ONNX infers no sizes for it, but onnxruntime does."""
    if node.op_type != "TopK":
        return False
    k = constant_of(operand(node, 1), at_most=_MOST_SIZES)
    return k is not None and bool((k < 0).any())


def _is_in_doubt(node: ir.Node) -> bool:
    """Whether a size may be negative: one is given, or a window leaves a fixed one open."""
    if node.op_type in _SET_SIZES:
        given = (constant_of(value, at_most=_MOST_SIZES) for value in node.inputs)
        is_odd = any(_are_odd(node, each) for each in given if each is not None)
        return is_odd or "pads" in node.attributes or "scales" in node.attributes
    if node.op_type not in _WINDOWS or (data := operand(node, 0)) is None:
        return False
    before, after = open_axes(data), open_axes(node.outputs[0])
    return after is None or after != before


def _are_odd(node: ir.Node, numbers: Array) -> bool:
    """A size that overflows is negative too."""
    is_scale = numbers.dtype.kind == "f" and node.op_type in ("Resize", "Upsample")
    if numbers.dtype.kind != "i" and not is_scale:
        return False
    return not ((numbers >= 0) & (numbers < _LARGEST_PLAIN)).all()


def _is_negative(value: ir.Value) -> bool:
    return any(isinstance(size, int) and size < 0 for size in value.shape or ())
