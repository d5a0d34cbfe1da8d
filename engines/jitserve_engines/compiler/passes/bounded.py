"""Decides whether a function's cost follows from the shapes of its inputs alone."""

import onnx_ir as ir

from jitserve_engines.compiler.passes.op_kinds import BROADCASTING, RANDOM, REDUCTIONS, UNARY
from jitserve_engines.graph.reading import kind_of, stored_tensor, subgraphs

_SHAPES_DECIDE = """
    ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Clip Concat Constant Conv ConvInteger
    ConvTranspose CumSum DepthToSpace DequantizeLinear Det Dropout DynamicQuantizeLinear Einsum
    EyeLike Flatten Gather GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
    GridSample GroupNormalization Hardmax InstanceNormalization LRN LayerNormalization LogSoftmax
    LpNormalization LpPool MatMul MatMulInteger MaxPool MeanVarianceNormalization QLinearConv
    QLinearMatMul QuantizeLinear RMSNormalization ReverseSequence ScatterElements ScatterND Shape
    Size Softmax SpaceToDepth Transpose Trilu
"""

# Each op that is known, with the operands whose values set a size or an amount of work.
_SIZING_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys([*UNARY, *BROADCASTING, *RANDOM, *_SHAPES_DECIDE.split()], ()),
    **dict.fromkeys([*REDUCTIONS, "AffineGrid", "Expand", "OneHot", "Reshape", "Split"], (1,)),
    **dict.fromkeys(["Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"], (1,)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], (4,)),
    **dict.fromkeys(["Compress", "NonZero", "Unique"], (0, 1)),
    "ConstantOfShape": (0,),
    "DFT": (1, 2),
    "If": (0,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


def is_bounded(model: ir.Model) -> bool:
    inputs = {value for value in model.graph.inputs if value.const_value is None}
    if any(not isinstance(value.type, ir.TensorType) for value in inputs):
        return False
    if any(value.dtype == ir.DataType.STRING for value in inputs):
        return False  # A shape does not tell how long the strings are.
    return _is_bounded(model.graph, inputs)


def _is_bounded(graph: ir.Graph, varying: set[ir.Value]) -> bool:
    """`varying` gathers the values that can differ between calls with equal shapes."""
    for node in graph:
        kind = kind_of(node)
        if (sizing := _SIZING_OPERANDS.get(kind)) is None:
            return False
        varies = [value in varying for value in node.inputs]
        if any(varies[position] for position in sizing if position < len(varies)):
            return False
        for branch in subgraphs(node):
            if not _is_bounded(branch, varying):
                return False
            varies += [value in varying for value in branch.outputs]
        if kind in RANDOM or kind == "Dropout" or (any(varies) and not _ignores_values(node)):
            varying.update(node.outputs)
    return True


def _ignores_values(node: ir.Node) -> bool:
    if kind_of(node) == "Gather":  # As in a guard, a table of one entry can give only that entry.
        table = stored_tensor(node.inputs[0])
        return table is not None and table.size == 1
    return kind_of(node) in ("Shape", "Size")
