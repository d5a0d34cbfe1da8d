"""Converts a graph to float16 with onnxruntime's converter, but only where that is safe.

Given a whole graph, the converter also narrows size arithmetic, masks and sums of squares, which
fails on inputs unlike any sample. So it gets only the ops that hold the weights, and the harmless
ones between them.
"""

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxruntime.transformers.float16 import convert_float_to_float16

from jitserve_engines.graph.reading import constant_of, kind_of

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"}
_HARMLESS = """
Add AveragePool BatchNormalization Clip Concat Flatten Gelu GlobalAveragePool HardSigmoid HardSwish
Identity LayerNormalization LeakyRelu MaxPool Mul PRelu Relu Reshape Sigmoid Slice Softmax Split
Squeeze Sub Tanh Transpose Unsqueeze
"""
_FOLLOWERS = frozenset(_HARMLESS.split())
_HALF = np.finfo(np.float16)


def to_float16(model: ir.Model) -> ir.Model:
    """A new model with the same input and output types. Branches and loops stay as they are."""
    model = model.clone()
    common.LiftConstantsToInitializersPass(size_limit=0)(model)
    common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    if not (region := _choose(model.graph)):
        return model
    chosen = [node in region for node in model.graph]
    proto = ir.to_proto(model)
    part = _cut(proto.graph, chosen, *_borders(model.graph, region))
    converted = convert_float_to_float16(
        onnx.helper.make_model(part), keep_io_types=True, disable_shape_infer=True
    )
    proto.graph.node.extend(converted.graph.node)
    proto.graph.initializer.extend(converted.graph.initializer)
    _forget_types(proto.graph, converted.graph)
    result = ir.from_proto(proto)
    result.graph.sort()
    return result


def _choose(graph: ir.Graph) -> set[ir.Node]:
    region: set[ir.Node] = set()
    for node in graph:
        operands = [value for value in node.inputs if value is not None]
        floats = [value for value in operands if _is_float(value)]
        is_typed = all(_dtype(value) is not None for value in (*operands, *node.outputs))
        if not is_typed or not floats or not all(map(_fits, floats)):
            continue
        computed = [value for value in floats if not value.is_initializer()]
        is_table = kind_of(node) == "Gather" and not computed and len(floats[0].shape or ()) > 1
        follows = computed and all(value.producer() in region for value in computed)
        if kind_of(node) in _WEIGHTED or is_table or (kind_of(node) in _FOLLOWERS and follows):
            region.add(node)
    return region


def _dtype(value: ir.Value) -> ir.DataType | None:
    return value.dtype if value.const_value is None else value.const_value.dtype


def _is_float(value: ir.Value | None) -> bool:
    return value is not None and _dtype(value) == ir.DataType.FLOAT


def _fits(value: ir.Value) -> bool:
    """False for a constant that would overflow, like a mask, or vanish, like an epsilon."""
    if (array := constant_of(value)) is None:
        return True
    largest = np.abs(array).max(initial=0)
    return bool(largest == 0 or _HALF.smallest_normal <= largest <= _HALF.max)


def _borders(graph: ir.Graph, region: set[ir.Node]) -> tuple[list[str], list[str], set[str]]:
    """The names of the floats that enter the region, those that leave it, and its own weights."""

    def is_seen_outside(value: ir.Value) -> bool:
        return value.is_graph_output() or any(use.node not in region for use in value.uses())

    nodes = [node for node in graph if node in region]
    read = dict.fromkeys(v for node in nodes for v in node.inputs if v and _is_float(v))
    own = {value for value in read if value.is_initializer() and not is_seen_outside(value)}
    entering = [value for value in read if value not in own and value.producer() not in region]
    leaving = [v for node in nodes for v in node.outputs if _is_float(v) and is_seen_outside(v)]
    return (
        [str(value.name) for value in entering],
        [str(value.name) for value in leaving],
        {str(value.name) for value in own},
    )


def _forget_types(graph: onnx.GraphProto, part: onnx.GraphProto) -> None:
    """Drop what `graph` says of the values that are now float16, and keep all other shapes."""
    changed = {name for node in part.node for name in node.output}
    changed |= {tensor.name for tensor in part.initializer}
    changed -= {output.name for output in part.output}
    for position in reversed(range(len(graph.value_info))):
        if graph.value_info[position].name in changed:
            del graph.value_info[position]


def _cut(
    graph: onnx.GraphProto,
    chosen: list[bool],
    entering: list[str],
    leaving: list[str],
    weights: set[str],
) -> onnx.GraphProto:
    """Move the chosen nodes and their weights out of `graph`, into a graph of their own."""

    def declared(names: list[str]) -> list[onnx.ValueInfoProto]:
        return [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in names]

    part = onnx.helper.make_graph([], "float16", declared(entering), declared(leaving))
    for position in reversed(range(len(graph.node))):
        if chosen[position]:
            part.node.append(graph.node.pop(position))
    for position in reversed(range(len(graph.initializer))):
        if graph.initializer[position].name in weights:
            part.initializer.append(graph.initializer.pop(position))
    return part
