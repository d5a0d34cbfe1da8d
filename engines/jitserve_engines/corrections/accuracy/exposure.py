"""Follows a kernel's error through the graph, to see whether an answer can show it.

An absolute error is harmless once it has been added to something ten thousand times as large.
Until then it is followed through the ops that are known not to blow it up. Any other op, and any
output, counts as showing it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.accuracy.magnitudes import (
    NORMALISATIONS,
    Magnitudes,
    largest,
    typical,
)
from jitserve_engines.corrections.reading import (
    MOVES,
    entries_of,
    number_of,
    unmoved,
)
from jitserve_engines.graph.reading import kind_of, made_by, operand
from jitserve_engines.tensors.signature import Array

_NEGLIGIBLE = 1e-4
_MOST_STEPS = 1000

_KEEP_ERRORS = MOVES | {
    *("Abs", "AveragePool", "Clip", "Concat", "Elu", "Gelu", "GlobalAveragePool", "GlobalMaxPool"),
    *("HardSwish", "LeakyRelu", "Max", "MaxPool", "Min", "Mish", "Pad", "ReduceMax", "ReduceMean"),
    *("Relu", "Resize", "Swish", "Tanh", "Where"),
}
_OF_EXPONENTS = ("Exp", "HardSigmoid", "LogSoftmax", "Sigmoid", "Softmax", "Softplus")
"""To these an operand's absolute error is what a relative error is to the others."""
_STEEP_AT_ONE = ("Acos", "Asin", "Atanh", "Log")
_UNBOUNDED = ("Div", "Exp", "Pow", "Reciprocal")


class _Error(NamedTuple):
    value: ir.Value
    size: float
    is_rare: bool = False
    """Whether a bias has hidden it in most channels, so that a sum over them hides the rest."""


class Exposure:
    """Ask it everything before the graph is changed."""

    def __init__(self, graph: ir.Graph) -> None:
        self._magnitudes = Magnitudes(graph)

    def shows(self, value: ir.Value, error: float, is_rare: bool = False) -> bool:
        """Whether an absolute `error` in `value` can be a large relative error in an output.

        With `is_rare`, most channels of `value` are taken to be far larger than the error.
        """
        pending = [_Error(value, error, is_rare)]
        followed: dict[tuple[ir.Value, bool], float] = {}
        for _ in range(_MOST_STEPS):
            if not pending:
                return False
            found = pending.pop()
            if followed.get((found.value, found.is_rare), -1) >= found.size:
                continue
            followed[found.value, found.is_rare] = found.size
            if found.value.is_graph_output():
                return True
            for node, position in found.value.uses():
                onward = self._through(node, position, found, value)
                if onward is None:
                    return True
                pending += onward
        return True

    def shows_near_one(self, value: ir.Value, error: float) -> bool:
        """The same for an error that is small beside `value`, until something cancels that."""
        for node in _cancellations(value):
            if kind_of(node) in _STEEP_AT_ONE or self.shows(node.outputs[0], error):
                return True
        return False

    def _through(
        self, node: ir.Node, position: int, error: _Error, source: ir.Value
    ) -> list[_Error] | None:
        """The errors of the node's results: none if it hides `error`, None if they are unknown."""
        kind = kind_of(node)
        if kind in ("Shape", "Size"):
            return []
        if kind == "Cast" and not ir.DataType(node.attributes["to"].as_int()).is_floating_point():
            return None
        if kind in _KEEP_ERRORS:
            return _passed(node, error)
        if kind in _OF_EXPONENTS:
            return [] if error.size <= _NEGLIGIBLE else None
        if kind in ("Add", "Sub"):
            return self._through_sum(node, node.inputs[1 - position], error)
        if kind == "Mul":
            gain = _factor(node.inputs[1 - position], source)
            return None if gain is None else _passed(node, error, gain)
        if kind == "Div" and position == 0 and (divisor := number_of(node.inputs[1])):
            return _passed(node, error, 1 / abs(divisor))
        if kind == "QuantizeLinear" and position == 0:
            step = entries_of(operand(node, 1))
            return [] if step is not None and error.size <= step.min() / 100 else None
        if kind in NORMALISATIONS:
            is_skipped = "Skip" in kind and position < 2
            if is_skipped and self._hides(node.inputs[1 - position], error):
                return []
            return [] if error.is_rare and position <= is_skipped else None
        return self._through_layer(node, position, error)

    def _through_sum(self, node: ir.Node, other: ir.Value | None, error: _Error) -> list[_Error]:
        if number_of(other) is not None:  # It can cancel a saturated gate, as in `1 - sigmoid(x)`.
            return _passed(node, error)
        if (bias := entries_of(other)) is not None:
            return _after_bias(node, error, bias)
        return [] if self._hides(other, error) else _passed(node, error)

    def _through_layer(self, node: ir.Node, position: int, error: _Error) -> list[_Error] | None:
        layer = self._magnitudes.linear(node)
        is_weighted = position == 1 and kind_of(node) == "MatMul"
        if layer is None or (position and not is_weighted):
            return None
        if is_weighted:
            weights = entries_of(node.inputs[0])
            return _passed(node, error, 1 if weights is None else largest(weights))
        if error.is_rare and layer.mixes:
            return []
        if kind_of(node) in ("LSTM", "GRU", "RNN"):
            bias = entries_of(operand(node, 3))
            return [] if error.size * layer.gain <= typical(bias) * _NEGLIGIBLE else None
        return _after_bias(node, error._replace(size=error.size * layer.gain), layer.bias)

    def _hides(self, term: ir.Value | None, error: _Error) -> bool:
        return error.size <= self._magnitudes.size(term) * _NEGLIGIBLE


def _passed(node: ir.Node, error: _Error, gain: float = 1) -> list[_Error]:
    return [_Error(result, error.size * gain, error.is_rare) for result in node.outputs]


def _after_bias(node: ir.Node, error: _Error, bias: Array | None) -> list[_Error]:
    if bias is None:
        return _passed(node, error)
    if error.size <= float(np.abs(bias).min()) * _NEGLIGIBLE:
        return []
    is_rare = error.is_rare or error.size <= typical(bias) * _NEGLIGIBLE
    return _passed(node, error._replace(is_rare=is_rare))


def _factor(value: ir.Value | None, source: ir.Value) -> float | None:
    """How large a factor is. A layer's activations count as 1, and a caller's numbers as any."""
    if (entries := entries_of(value)) is not None:
        return largest(entries)
    kernel = source.producer()
    if value is None or (kernel is not None and value is kernel.inputs[0]):
        return 1
    value = unmoved(value)
    return None if value.producer() is None or made_by(value, *_UNBOUNDED) else 1


def _cancellations(start: ir.Value) -> Iterator[ir.Node]:
    """The nodes that may take 1 from a power or multiple of `start`, or its own operand from it."""
    kernel = start.producer()
    pending, seen = [start], {start}
    for value in pending:
        for node, _ in value.uses():
            kind = kind_of(node)
            if kind in ("Add", "Sub"):
                is_own = kernel is not None and kernel.inputs[0] in node.inputs
                if is_own or any(map(number_of, node.inputs)):
                    yield node
            elif kind in (*_STEEP_AT_ONE, "BatchNormalization"):
                yield node
            elif kind in MOVES or kind in ("Abs", "Clip", "Concat", "Div", "Mul", "Pow"):
                pending += [result for result in node.outputs if result not in seen]
                seen.update(node.outputs)
