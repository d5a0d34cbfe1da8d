"""Writes formulas into a finished model, with ops that mean the same in every opset."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor

Operand: TypeAlias = "Term | ir.Value | float"


class Term:
    """A value of a numeric type. Operators add nodes to its editor, and numbers take its type."""

    def __init__(self, editor: Editor, value: ir.Value, dtype: ir.DataType) -> None:
        self.editor, self.value, self.dtype = editor, value, dtype

    def op(self, op_type: str, *others: Operand, **attributes: Any) -> "Term":
        inputs = [self.term(operand).value for operand in (self, *others)]
        return self.term(self.editor.op(op_type, inputs, **attributes))

    def term(self, operand: Operand) -> "Term":
        if isinstance(operand, Term):
            return operand
        if not isinstance(operand, ir.Value):
            operand = self.editor.constant(operand, self.dtype)
        return Term(self.editor, operand, self.dtype)

    def results(self, count: int) -> "list[Term]":
        """Give the node that makes this value `count` results, and return them."""
        node = self.value.producer()
        assert node is not None
        node.resize_outputs(count)
        for result in node.outputs[1:]:
            result.name = self.editor.name()
        return [self.term(result) for result in node.outputs]

    def cast(self, dtype: ir.DataType) -> "Term":
        if dtype == self.dtype:
            return self
        return Term(self.editor, self.op("Cast", to=dtype).value, dtype)

    def is_below(self, limit: float) -> "Term":
        """1 where the magnitude is below `limit`, and 0 elsewhere."""
        return self.op("Abs").op("Less", limit).op("Cast", to=self.dtype)

    def choose(self, if_one: "Term", if_zero: "Term") -> "Term":
        """Both must be finite. This is several times as fast as onnxruntime's Where."""
        return self * if_one + (1 - self) * if_zero

    def polynomial(self, coefficients: Sequence[float]) -> "Term":
        """The coefficients start with the constant term."""
        total = self * coefficients[-1]
        for coefficient in coefficients[-2:0:-1]:
            total = (total + coefficient) * self
        return total + coefficients[0]

    def __add__(self, other: Operand) -> "Term":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Term":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Term":
        return self.term(other) - self

    def __mul__(self, other: Operand) -> "Term":
        return self if other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Term":
        return self if other == 1 else self.op("Div", other)

    def __neg__(self) -> "Term":
        return self.op("Neg")


def subgraph(editor: Editor, inputs: Sequence[ir.Value], outputs: Sequence[Term]) -> ir.Graph:
    """A graph of the nodes that `editor` has collected."""
    results = [editor.op("Identity", [output.value]) for output in outputs]
    for result, output in zip(results, outputs, strict=True):
        result.dtype = output.dtype
    graph = ir.Graph(inputs, results, nodes=[], name=editor.name())
    editor.append(graph)
    return graph


def take_over(old: ir.Value, new: ir.Value) -> None:
    """Give `new` the readers, name and type of `old`."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name, old.name = old.name, new.name
    new.type, new.shape = old.type, old.shape
    new.metadata_props.update(old.metadata_props)
