"""Numbers of bytes or entries: known at load, or else computed by a call, in floats so that they
cannot overflow. Nodes are added only for what is asked for in the end."""

import math
import operator
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.facts import Count, Operand, Scalar
from jitserve_engines.graph.reading import constant_of

COVERED_SHARE = 0.2
"""A kernel needs no check for so much of what its run's tensors take: a budget keeps that free."""

INDEX_BYTES = 8

_FLOAT = ir.DataType.FLOAT


def is_covered(nbytes: float, beside: float) -> bool:
    """Whether so many bytes of the heap need no check, `beside` so many of tensors."""
    return nbytes <= COVERED_SHARE * beside


class Amount(Scalar[float]):
    dtype = _FLOAT

    def __init__(
        self, editor: Editor, source: float | Callable[[], ir.Value], most: float = math.inf
    ) -> None:
        super().__init__(editor, source)
        self.most = most if self.known is None else self.known

    def __add__(self, other: "Amount | float") -> "Amount":
        other = self._amount(other)
        if 0 in (self.known, other.known):
            return other if self.known == 0 else self
        return self._with("Add", operator.add, other)

    def __mul__(self, other: "Amount | float") -> "Amount":
        other = self._amount(other)
        if 0 in (self.known, other.known):
            return self._amount(0)
        return self._with("Mul", operator.mul, other)

    def __pow__(self, exponent: float) -> "Amount":
        return self._with("Pow", operator.pow, self._amount(exponent))

    def __truediv__(self, other: "Amount") -> "Amount":
        """By at least 1."""
        divisor = other.at_least(1)
        if divisor.known is not None:
            return self * (1 / divisor.known)
        return Amount(self._editor, lambda: self._editor.op("Div", [self.value, divisor.value]))

    def at_most(self, other: "Amount | float") -> "Amount":
        return self._with("Min", min, self._amount(other))

    def at_least(self, other: "Amount | float") -> "Amount":
        return self._with("Max", max, self._amount(other))

    def _with(self, op_type: str, at_load: Callable[..., float], other: "Amount") -> "Amount":
        most = at_load(self.most, other.most)
        return Amount(self._editor, self._combined(op_type, at_load, other), most)

    def _amount(self, other: "Amount | float") -> "Amount":
        return other if isinstance(other, Amount) else Amount(self._editor, other)


class Amounts:
    """Makes them for one model."""

    def __init__(self, editor: Editor, graph: ir.Graph) -> None:
        self.editor = editor
        self._graph = graph
        self.has_hidden_inputs = False

    def of(self, count: Count | float) -> Amount:
        if not isinstance(count, Count):
            return Amount(self.editor, count)
        if count.known is not None:
            return Amount(self.editor, count.known)
        return self.computed(lambda: count.value)

    def computed(self, scalar: Callable[[], ir.Value]) -> Amount:
        return Amount(self.editor, lambda: self.editor.op("Cast", [scalar()], to=_FLOAT))

    def largest(self, operand: Operand) -> Amount:
        """Of its entries, and at least 0."""
        if (known := constant_of(operand.value)) is not None:
            return self.of(float(known.max(initial=0)))
        return self.largest_computed(lambda: operand.value)

    def largest_computed(self, tensor: Callable[[], ir.Value]) -> Amount:
        op, constant = self.editor.op, self.editor.constant

        def reduce() -> ir.Value:
            flat = op("Reshape", [op("Cast", [tensor()], to=_FLOAT), constant([-1])])
            return op(
                "ReduceMax", [op("Concat", [flat, constant([0], _FLOAT)], axis=0)], keepdims=0
            )

        return Amount(self.editor, reduce)

    def hidden(self, name: str, default: float = 0) -> Amount:
        """An input that a run may leave out."""

        def declare() -> ir.Value:
            if name not in self._graph.initializers:
                tensor = ir.tensor(np.array(default, np.float32), name=name)
                value = ir.val(name, _FLOAT, ir.Shape([]), const_value=tensor)
                self._graph.inputs.append(value)
                self._graph.register_initializer(value)
                self.has_hidden_inputs = True
            return self._graph.initializers[name]

        return Amount(self.editor, declare)
