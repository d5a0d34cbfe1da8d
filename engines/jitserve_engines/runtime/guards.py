"""Graph edits that keep any input from ending the process, and let every dtype pass."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

_RECURRENT = ("LSTM", "GRU", "DynamicQuantizeLSTM")
_TRAPPING = (ir.DataType.INT32, ir.DataType.INT64)


class Editor:
    """Collects new nodes, under names that no model uses, and then puts them into a graph."""

    def __init__(self, label: str) -> None:
        self._names: Iterator[str] = (f"jitserve.{label}.{n}" for n in itertools.count())
        self._pending: list[ir.Node] = []

    def op(
        self, op_type: str, inputs: Sequence[ir.Value], expects: str = "", **attributes: Any
    ) -> ir.Value:
        name = next(self._names)
        node_name = f"expects: {expects} #{10**9 + int(name.rpartition('.')[2])}"
        node = ir.node(op_type, inputs, attributes, name=node_name if expects else name)
        node.outputs[0].name = name
        self._pending.append(node)
        return node.outputs[0]

    def constant(self, value: Any, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.op("Constant", [], value=ir.tensor(np.array(value, dtype.numpy())))

    def value(self, dtype: ir.DataType, shape: Sequence[int]) -> ir.Value:
        return ir.val(next(self._names), dtype, shape)

    def insert_before(self, node: ir.Node) -> None:
        assert node.graph is not None
        node.graph.insert_before(node, self._pending)
        self._pending = []

    def append(self, graph: ir.Graph) -> None:
        graph.extend(self._pending)
        self._pending = []


def protect(model: ir.Model) -> None:
    nodes = list(model.graph.all_nodes())
    if any(node.op_type == "Div" and _element_type(node) is None for node in nodes):
        common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    editor = Editor("guard")
    for node in nodes:
        if node.op_type == "Div" and _element_type(node) in _TRAPPING:
            _guard_division(node, editor)
        elif node.op_type in _RECURRENT:
            _guard_recurrence(node, editor)
    _carry_bfloat16(model.graph, editor)


def _element_type(node: ir.Node) -> ir.DataType | None:
    values = (*node.inputs, *node.outputs)
    return next((value.dtype for value in values if value and value.dtype), None)


def _guard_division(node: ir.Node, editor: Editor) -> None:
    """The lowest integer divided by -1 traps in the processor, so divide its negative by 1."""
    dividend, divisor = node.inputs
    dtype = _element_type(node)
    assert dividend is not None and divisor is not None and dtype is not None
    known = ir.convenience.get_const_tensor(divisor)
    if known is not None and not (known.numpy() == -1).any():
        return
    is_minus_one = editor.op("Equal", [divisor, editor.constant(-1, dtype)])
    as_number = editor.op("Cast", [is_minus_one], to=dtype)
    twice = editor.op("Add", [as_number, as_number])
    sign = editor.op("Sub", [editor.constant(1, dtype), twice])
    node.replace_input_with(0, editor.op("Mul", [dividend, sign]))
    node.replace_input_with(1, editor.op("Mul", [divisor, sign]))
    editor.insert_before(node)


def _guard_recurrence(node: ir.Node, editor: Editor) -> None:
    """onnxruntime aborts on an empty batch or sequence. Dividing by the sizes fails before that."""
    sequence = node.inputs[0]
    assert sequence is not None
    sizes = editor.op("Shape", [sequence])
    squares = editor.op("Mul", [sizes, sizes])
    expects = "a recurrent layer needs at least one row and one step"
    same_sizes = editor.op("Div", [squares, sizes], expects)
    node.replace_input_with(0, editor.op("Reshape", [sequence, same_sizes]))
    editor.insert_before(node)


def _carry_bfloat16(graph: ir.Graph, editor: Editor) -> None:
    """Pass bfloat16 in and out as float32, which holds each of its values exactly."""
    for index, value in enumerate(graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            wide = editor.op("Cast", [value], to=ir.DataType.FLOAT)
            wide.dtype, wide.shape = ir.DataType.FLOAT, value.shape
            editor.append(graph)
            graph.outputs[index] = wide
    for value in graph.inputs:
        if value.dtype == ir.DataType.BFLOAT16:
            uses = list(value.uses())
            value.type = ir.TensorType(ir.DataType.FLOAT)
            narrow = editor.op("Cast", [value], to=ir.DataType.BFLOAT16)
            editor.insert_before(graph[0])
            for user, position in uses:
                user.replace_input_with(position, narrow)
