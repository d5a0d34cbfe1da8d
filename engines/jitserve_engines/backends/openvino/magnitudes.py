"""Finds the few places at which a graph must look for NaN and infinity.

Sums, products and copies pass them on alike on every back end. Other kernels do not: OpenVINO's
Relu makes 0 of NaN, and its Exp stops short of infinity. Looking at each operand of those would
cost a pass over every activation. So each value gets a bound on its magnitude, from the weights
and the limit on inputs, and only values whose bound is too high are looked at.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from jitserve_engines.backends.openvino.limits import ORDINARY_FLOATS
from jitserve_engines.graph.reading import constant_of

_MOST_TERMS = 2.0**31
_SUMMABLE = 2.0**96
_LARGEST = float(np.finfo(np.float32).max)


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


_ADDING_OR_COPYING = _ops("""
    Add Cast Concat DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Neg
    Pad Reshape Shape Size Slice SpaceToDepth Split Squeeze Sub Sum Tile Transpose Trilu Unsqueeze
    Where
""")
_NOT_GROWING = _ops("""
    Abs AveragePool Ceil Clip Floor Gelu GlobalMaxPool HardSwish Max MaxPool Min ReduceMax
    ReduceMean ReduceMin Relu Round TopK
""")
_WITHIN_ONE = _ops("Cos Erf HardSigmoid Hardmax Sigmoid Sign Sin Softmax Softsign Tanh")
_SQUARING = _ops("""
    Einsum GRU GroupNormalization InstanceNormalization LRN LSTM LayerNormalization RNN
    ReduceL2 ReduceSumSquare
""")
_LIMITS = {
    **dict.fromkeys(_SQUARING, ORDINARY_FLOATS),
    **dict.fromkeys(_ops("HardSwish Relu"), 2.0**120),  # They multiply by 6 at most.
}
_LAYERS = _ops("Conv ConvTranspose Gemm MatMul")
_COMPARING = _ops("Equal Greater GreaterOrEqual Less LessOrEqual")
# The sign of a constant limit that limits nothing if it is huge, by op and position.
_OPEN_ENDS = {"Clip": (0, -1, 1), "Max": (-1, -1), "Min": (1, 1)}


def values_to_watch(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.Node | None]]:
    """Values that must be below `ORDINARY_FLOATS`, each with the op that reads or makes it, if any.

    The caller sees to the graph's inputs.
    """
    bounds = _Bounds(graph)
    for node in list(graph):
        if node.op_type == "Constant":
            continue
        if (bound := _passed_on(node, bounds.of)) is None:
            limit = _LIMITS.get(node.op_type, _SUMMABLE)
            operands = list(_float_operands(node))
            for operand in operands:
                if bounds.of(operand) > limit:
                    yield from _watch_earlier(operand, bounds, limit)
                if bounds.of(operand) > limit:
                    yield operand, node
                    if node.op_type != "Softmax":  # It may read a mask's huge negative values.
                        bounds.set(operand, ORDINARY_FLOATS)
            bound = _of_ordinary_operands(node, sum(map(bounds.of, operands)))
        for result in filter(_is_float, node.outputs):
            if bound is None:
                yield result, node
            bounds.set(result, ORDINARY_FLOATS if bound is None else bound)
    for output in filter(_is_float, graph.outputs):
        if bounds.of(output) > ORDINARY_FLOATS:
            yield output, None


class _Bounds:
    """Infinity stands for any value, NaN included."""

    def __init__(self, graph: ir.Graph) -> None:
        self._known = dict.fromkeys(graph.inputs, ORDINARY_FLOATS)

    def of(self, value: ir.Value | None) -> float:
        if value is None:
            return 0.0
        if value not in self._known:
            if (array := constant_of(value)) is not None:
                self.set(value, max(float(array.max(initial=0)), -float(array.min(initial=0))))
            else:  # An integer, which has its own checks.
                self.set(value, _MOST_TERMS)
        return self._known[value]

    def set(self, value: ir.Value, bound: float) -> None:
        self._known[value] = bound if bound <= _LARGEST else math.inf


def _watch_earlier(
    value: ir.Value, bounds: _Bounds, limit: float
) -> Iterator[tuple[ir.Value, ir.Node]]:
    """Look at what goes into the layer that makes `value`, if that is enough to bound it.

    A look at the result would part the layer from its activation, and a classifier's is large.
    """
    layer, bias = value.producer(), 0.0
    if layer is not None and layer.op_type == "DepthToSpace" and layer.inputs[0] is not None:
        # OpenVINO moves an activation before it, where the channels fill its vectors.
        yield from _watch_earlier(layer.inputs[0], bounds, limit)
        bounds.set(value, bounds.of(layer.inputs[0]))
        return
    if layer is not None and layer.op_type == "Add" and (product := layer.inputs[0]) is not None:
        bias, layer = bounds.of(layer.inputs[1]), product.producer()
    if layer is None or layer.op_type not in _LAYERS or (source := layer.inputs[0]) is None:
        return
    bound = _passed_on(layer, lambda each: ORDINARY_FLOATS if each is source else bounds.of(each))
    if bound is not None and bound + bias <= limit:
        yield source, layer
        bounds.set(source, ORDINARY_FLOATS)
        bounds.set(value, bound + bias)


def _passed_on(node: ir.Node, bound_of: Callable[[ir.Value | None], float]) -> float | None:
    """The bound of an op's result, if NaN and infinity in its operands show there."""
    op = node.op_type
    if op == "Cast" and not _is_float(node.outputs[0]):
        return None
    if op in _ADDING_OR_COPYING:
        operands = node.inputs if op == "Cast" else _float_operands(node)
        return sum(map(bound_of, operands))
    if op == "GlobalAveragePool":  # Its result is far quicker to look at.
        return bound if (bound := bound_of(node.inputs[0])) <= _SUMMABLE else math.inf
    if op == "ConstantOfShape":
        filler = node.attributes.get_tensor("value")
        return 0.0 if filler is None else abs(float(filler.numpy().item()))
    first, second, third = (*node.inputs, None, None, None)[:3]
    if op == "Mul":
        return bound_of(first) * bound_of(second)
    if op == "Div" and (divisor := constant_of(second)) is not None and divisor.size:
        least = float(np.abs(divisor).min())
        return bound_of(first) / least if least else math.inf
    if op in _LAYERS:
        alpha, beta = (abs(node.attributes.get_float(name, 1.0)) for name in ("alpha", "beta"))
        gain = _gain(node) or _MOST_TERMS * bound_of(second)
        return max(alpha, 1) * bound_of(first) * gain + beta * bound_of(third)
    if op == "BatchNormalization":
        scale, variance = constant_of(second), constant_of(node.inputs[4])
        if scale is None or variance is None:
            return None
        with np.errstate(all="ignore"):
            gains = np.abs(scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5)))
        return (bound_of(first) + bound_of(node.inputs[3])) * float(gains.max()) + bound_of(third)
    return None


def _gain(node: ir.Node) -> float | None:
    """The largest sum of the weights that go into one element of the result."""
    weights = constant_of(node.inputs[1])
    if weights is None or weights.ndim < 2 or not weights.size:
        return None
    kept = {"Conv": 0, "ConvTranspose": 1}.get(node.op_type, weights.ndim - 1)
    if node.attributes.get_int("transB"):
        kept = 0
    summed = tuple(axis for axis in range(weights.ndim) if axis != kept)
    return float(np.abs(weights).sum(summed, np.float64).max())


def _of_ordinary_operands(node: ir.Node, operands: float) -> float | None:
    """The bound of a result, given the sum of the operands' bounds. None if there is none."""
    if node.op_type in _WITHIN_ONE:
        return 1.0
    if node.op_type == "LayerNormalization":
        return _of_normalised(node)
    averages = node.op_type == "Resize" and node.attributes.get_string("mode") != "cubic"
    return operands + 1 if node.op_type in _NOT_GROWING or averages else None


def _of_normalised(node: ir.Node) -> float | None:
    """None of n numbers lies more than the root of n standard deviations from their mean."""
    parameters = [constant_of(value) for value in node.inputs[1:] if value is not None]
    largest = [
        math.inf if each is None else float(np.abs(each).max(initial=0)) for each in parameters
    ]
    bound = math.sqrt(_MOST_TERMS) * sum(largest)
    has_epsilon = node.attributes.get_float("epsilon", 1e-5) >= 1 / ORDINARY_FLOATS
    return bound if has_epsilon and bound < ORDINARY_FLOATS else None


def _float_operands(node: ir.Node) -> Iterator[ir.Value]:
    """Without constants such as the infinity in `Clip(x, 0, inf)`, which never get out."""
    signs = dict(enumerate(_OPEN_ENDS.get(node.op_type, ())))
    for position, value in enumerate(node.inputs):
        if value is None or not _is_float(value):
            continue
        if (signs or node.op_type in _COMPARING) and (array := constant_of(value)) is not None:
            if node.op_type in _COMPARING and not np.isnan(array).any():
                continue
            if signs.get(position) and (array * signs[position] > ORDINARY_FLOATS).all():
                continue
        yield value


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()
