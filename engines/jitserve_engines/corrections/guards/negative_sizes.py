"""Sizes that come out below 0 at load, as after a window that is larger than a fixed image.

Such an op fails in every call. But onnxruntime aborts before that, as it infers a Slice after it.
"""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.editor import infer_types
from jitserve_engines.corrections.guards.emptiness import open_axes
from jitserve_engines.graph.reading import all_nodes, constant_of, operand

_SET_SIZES = (
    *("AffineGrid", "CenterCropPad", "Col2Im", "ConstantOfShape", "DFT", "Expand", "MaxUnpool"),
    *("OneHot", "Pad", "Resize", "STFT", "Split", "Tile", "TopK", "Upsample"),
)
_WINDOWS = (
    *("AveragePool", "LpPool", "MaxPool"),
    *("Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"),
)
_MOST_SIZES = 32


def problems_of(model: ir.Model, nodes: Sequence[ir.Node]) -> list[str]:
    if not any(node.op_type == "Slice" for node in nodes) or not any(map(_is_in_doubt, nodes)):
        return []
    copy = model.clone()
    results = [value for node in all_nodes(copy.graph) for value in node.outputs]
    for value in (*copy.graph.inputs, *results):
        if _is_negative(value):  # Exporters declare an open size as -1.
            value.shape = ir.Shape([None] * len(value.shape or ()))
    infer_types(copy)
    negative = [value for value in results if _is_negative(value)]
    if not any(reader.op_type == "Slice" for value in negative for reader in value.consumers()):
        return []
    first = negative[0].producer()
    return [f"{first and first.op_type} with a result of the sizes {negative[0].shape}"]


def _is_in_doubt(node: ir.Node) -> bool:
    """Whether a size may be negative: one is given, or a window leaves a fixed one open."""
    if node.op_type in _SET_SIZES:
        given = (constant_of(value, at_most=_MOST_SIZES) for value in node.inputs)
        numbers = (each for each in given if each is not None and each.dtype.kind == "i")
        return "pads" in node.attributes or any((each < 0).any() for each in numbers)
    if node.op_type not in _WINDOWS or (data := operand(node, 0)) is None:
        return False
    before, after = open_axes(data), open_axes(node.outputs[0])
    return after is None or after != before


def _is_negative(value: ir.Value) -> bool:
    return any(isinstance(size, int) and size < 0 for size in value.shape or ())
