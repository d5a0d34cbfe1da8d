"""What a correction is given."""

from dataclasses import dataclass

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.terms import Term, take_over
from jitserve_engines.graph.reading import attributes_of, operand

_SUM_TAKES_AXES = 13


class Uncorrectable(Exception):
    """The form's description, in words that follow the op's name."""


@dataclass(frozen=True)
class Form:
    node: ir.Node
    dtype: ir.DataType
    """The type of its first operand, if that holds floats."""
    opset: int
    producer: str
    """The program that wrote the file."""
    editor: Editor

    def operand(self, position: int = 0) -> Term:
        value = self.node.inputs[position]
        assert value is not None
        return Term(self.editor, value, self.dtype)

    def applied_to(self, *operands: Term) -> Term:
        """The op, with its attributes as they are now, on other first operands."""
        attributes = attributes_of(self.node)
        result = self.editor.op(self.node.op_type, [], **attributes)
        twin = result.producer()
        assert twin is not None
        values = [*(term.value for term in operands), *self.node.inputs[len(operands) :]]
        twin.resize_inputs(len(values))
        for position, value in enumerate(values):
            twin.replace_input_with(position, value)
        twin.metadata_props.update(self.node.metadata_props)
        return operands[0].term(result)

    def reduced(self, op_type: str, x: Term, **changed: int) -> Term:
        """Another reduction, over the axes of this one."""
        attributes = attributes_of(self.node) | changed
        axes = operand(self.node, 1)
        if op_type == "ReduceSum" and self.opset >= _SUM_TAKES_AXES and "axes" in attributes:
            axes = self.editor.constant(attributes.pop("axes"))
        return x.op(op_type, *([axes] if axes else []), **attributes)

    def replace_with(self, result: Term) -> None:
        assert self.node.graph is not None
        take_over(self.node.outputs[0], result.value)
        self.editor.insert_after(self.node)
        self.node.graph.remove(self.node, safe=True)
