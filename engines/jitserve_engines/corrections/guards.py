"""Graph edits that keep any input from ending the process or from reading unwritten memory.

They also let every dtype pass.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.corrections.emptiness import is_open_across, open_axes, uneven_concats
from jitserve_engines.graph.reading import all_nodes

_RECURRENT = ("LSTM", "GRU", "DynamicQuantizeLSTM")
_PADS_AS_OPERAND = 11
# The rank and the batch axis of a recurrent op's operands, by position, and of its results.
_BATCHED_OPERANDS = {0: (3, 1), 4: (1, 0), 5: (3, 1), 6: (3, 1)}
_RESULT_BATCH_AXES = (2, 1, 1)
_DIVISIONS = ("Div", "Mod")
_TRAPPING = (ir.DataType.INT32, ir.DataType.INT64)
_AGREEING = "tensors whose shapes agree, to join them"
_Uses = Sequence[tuple[ir.Node, int]]


class Editor:
    """Collects new nodes, under names that no model uses, and then puts them into a graph."""

    def __init__(self, label: str) -> None:
        self._names: Iterator[str] = (f"jitserve.{label}.{n}" for n in itertools.count())
        self._pending: list[ir.Node] = []

    def op(
        self, op_type: str, inputs: Sequence[ir.Value], expects: str = "", **attributes: Any
    ) -> ir.Value:
        name = self.name()
        node_name = f"expects: {expects} #{10**9 + int(name.rpartition('.')[2])}"
        node = ir.node(op_type, inputs, attributes, name=node_name if expects else name)
        node.outputs[0].name = name
        self._pending.append(node)
        return node.outputs[0]

    def constant(self, value: Any, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.op("Constant", [], value=ir.tensor(np.array(value, dtype.numpy())))

    def name(self) -> str:
        return next(self._names)

    def insert_before(self, node: ir.Node) -> None:
        assert node.graph is not None
        node.graph.insert_before(node, self._pending)
        self._pending = []

    def insert_after(self, node: ir.Node) -> list[ir.Node]:
        assert node.graph is not None
        inserted, self._pending = self._pending, []
        node.graph.insert_after(node, inserted)
        return inserted

    def append(self, graph: ir.Graph) -> None:
        graph.extend(self._pending)
        self._pending = []


def protect(model: ir.Model) -> None:
    nodes = list(all_nodes(model.graph))
    if any(node.op_type in _DIVISIONS and _element_type(node) is None for node in nodes):
        common.ShapeInferencePass(strict_mode=False, data_prop=False)(model)
    editor = Editor("guard")
    _guard_joins(model, nodes, editor)
    for node in nodes:
        if node.op_type in _RECURRENT and model.opset_imports.get("", 0) >= _PADS_AS_OPERAND:
            _allow_no_rows(node, editor)
        _guard(node, editor)
    _carry_bfloat16(model.graph, editor)


@contextlib.contextmanager
def inferred_types(model: ir.Model) -> Iterator[None]:
    """The shapes are forgotten afterwards, since onnxruntime would take them as promises."""
    shapes = {value: value.shape for node in all_nodes(model.graph) for value in node.outputs}
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    yield
    for value, shape in shapes.items():
        value.shape = shape


def _guard(node: ir.Node, editor: Editor) -> None:
    """Each case here was seen to crash onnxruntime 1.32."""
    op = node.op_type
    if op in _DIVISIONS and _element_type(node) in _TRAPPING:
        _guard_division(node, editor)
    elif op in _RECURRENT:
        _guard_size(node, editor, "at least one step for a recurrent layer")
    elif op == "Unique" and "axis" in node.attributes:
        axis = node.attributes.get_int("axis")
        _guard_size(node, editor, "slices that are not empty for unique", axis)
    elif (op == "ConvTranspose" and _rank(node) not in (3, 4)) or (
        op == "InstanceNormalization" and _element_type(node) != ir.DataType.FLOAT
    ):
        _guard_size(node, editor, f"{op} needs samples that are not empty", free_axis=0)
    elif op == "STFT":
        _guard_frames(node, editor)


def _rank(node: ir.Node) -> int | None:
    shapes = (value.shape for value in node.inputs[:2] if value and value.shape is not None)
    return next(map(len, shapes), None)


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


def _guard_size(node: ir.Node, editor: Editor, expects: str, free_axis: int | None = None) -> None:
    """onnxruntime aborts on an empty first operand. Dividing by its size fails before that."""
    data = node.inputs[0]
    assert data is not None
    shape, size = editor.op("Shape", [data]), editor.op("Size", [data])
    if free_axis is not None:
        length = editor.op("Gather", [shape, editor.constant(free_axis)])
        is_empty = editor.op("Equal", [length, editor.constant(0)])
        size = editor.op("Add", [size, editor.op("Cast", [is_empty], to=ir.DataType.INT64)])
    same_shape = editor.op("Mul", [shape, editor.op("Div", [size, size], expects)])
    node.replace_input_with(0, editor.op("Reshape", [data, same_shape]))
    editor.insert_before(node)


def _allow_no_rows(node: ir.Node, editor: Editor) -> None:
    """Give an empty batch one row of zeros, and cut that from the results."""
    data, graph = node.inputs[0], node.graph
    assert data is not None and graph is not None
    if node.attributes.get_int("layout", 0):
        return
    rows = editor.op("Gather", [editor.op("Shape", [data]), editor.constant([1])])
    is_empty = editor.op("Equal", [rows, editor.constant(0)])
    missing = editor.op("Cast", [is_empty], to=ir.DataType.INT64)
    for position, (rank, axis) in _BATCHED_OPERANDS.items():
        if position < len(node.inputs) and (operand := node.inputs[position]) is not None:
            end = editor.constant([int(n == rank + axis) for n in range(2 * rank)])
            pads = editor.op("Mul", [end, missing])
            node.replace_input_with(position, editor.op("Pad", [operand, pads]))
    zero, *axes = (editor.constant([n]) for n in (0, *_RESULT_BATCH_AXES))
    editor.insert_before(node)
    for result, along in zip(node.outputs, axes, strict=False):
        if result.name and (result.uses() or result.is_graph_output()):
            kept = editor.op("Slice", [rows, zero, rows, along])
            ir.convenience.replace_all_uses_with(result, kept, replace_graph_outputs=True)
            kept.name, result.name = result.name, kept.name
            kept.type, kept.shape, result.shape = result.type, result.shape, None
            kept.metadata_props.update(result.metadata_props)
            editor.insert_after(node)[0].replace_input_with(0, result)


def _guard_frames(node: ir.Node, editor: Editor) -> None:
    for position in (1, 3):
        if position < len(node.inputs) and (count := node.inputs[position]) is not None:
            one = editor.op("Div", [editor.op("Abs", [count])] * 2, "frames of a size above 0")
            node.replace_input_with(position, editor.op("Mul", [count, one]))
    editor.insert_before(node)


def _guard_joins(model: ir.Model, nodes: Sequence[ir.Node], editor: Editor) -> None:
    """onnxruntime does not check the shape of an empty part, and leaves its place unwritten."""
    concats = uneven_concats(nodes)
    if any(part and part.shape is None for node in concats for part in node.inputs):
        with inferred_types(model):
            concats = uneven_concats(nodes)
    for node in concats:
        sizes = [editor.op("Size", [part]) for part in node.inputs if part]
        _require_entries(node, functools.reduce(lambda *two: editor.op("Add", two), sizes), editor)
    for node in nodes:
        if node.op_type == "ConcatFromSequence":
            _guard_sequence(node, editor)
        elif node.op_type == "Loop" and model.opset_imports.get("", 0) >= _PADS_AS_OPERAND:
            _guard_scans(node, editor)


def _guard_sequence(node: ir.Node, editor: Editor) -> None:
    items = node.inputs[0]
    assert items is not None
    axes, is_stack = open_axes(items), node.attributes.get_int("new_axis", 0)
    if axes == [] or not (is_stack or is_open_across(items, node.attributes.get_int("axis", 0))):
        return
    if axes is not None and len(axes) == 1:  # Far quicker than a loop.
        entries = editor.op("Size", [editor.op("ConcatFromSequence", [items], axis=axes[0])])
    else:
        entries = _count_entries(items, editor)
    _require_entries(node, entries, editor)


def _count_entries(items: ir.Value, editor: Editor) -> ir.Value:
    inner = Editor(editor.name())
    dtypes = (ir.DataType.INT64, ir.DataType.BOOL, ir.DataType.INT64)
    step, goes_on, total = (ir.val(inner.name(), dtype, []) for dtype in dtypes)
    size = inner.op("Size", [inner.op("SequenceAt", [items, step])])
    results = [inner.op("Identity", [goes_on]), inner.op("Add", [total, size])]
    body = ir.Graph([step, goes_on, total], results, nodes=[], name=inner.name())
    inner.append(body)
    length, true = editor.op("SequenceLength", [items]), editor.constant(True, ir.DataType.BOOL)
    return editor.op("Loop", [length, true, editor.constant(0)], body=body)


def _guard_scans(node: ir.Node, editor: Editor) -> None:
    """onnxruntime compares only the bytes of each step's result, so [2, 3] may follow [3, 2]."""
    body = node.attributes["body"].as_graph()
    carried = len(body.inputs) - 2
    for item, result in zip(body.outputs[1 + carried :], node.outputs[carried:], strict=False):
        if (axes := open_axes(item)) is not None and len(axes) < 2:
            continue
        body.outputs.append(editor.op("Shape", [item]))
        editor.append(body)
        node.resize_outputs(len(body.outputs) - 1)
        node.outputs[-1].name = editor.name()
        uses, shape = list(result.uses()), editor.op("Shape", [result])
        steps = editor.op("Gather", [shape, editor.constant([0])])
        of_items = editor.op("Slice", [shape, editor.constant([1]), editor.op("Shape", [shape])])
        seen = editor.op("Flatten", [node.outputs[-1]], axis=0)
        same = editor.op("Equal", [seen, editor.op("Tile", [of_items, steps])])
        faults = editor.op("Size", [editor.op("NonZero", [editor.op("Not", [same])])])
        _require(result, uses, editor.op("Equal", [faults, editor.constant(0)]), editor)


def _require_entries(node: ir.Node, entries: ir.Value, editor: Editor) -> None:
    result = node.outputs[0]
    uses = list(result.uses())
    _require(result, uses, editor.op("Equal", [entries, editor.op("Size", [result])]), editor)


def _require(result: ir.Value, uses: _Uses, fine: ir.Value, editor: Editor) -> None:
    """Pass a node's result to its `uses` through a step that fails unless `fine` is true."""
    node = result.producer()
    assert node is not None and node.graph is not None
    count = editor.op("Cast", [fine], to=ir.DataType.INT64)
    one = editor.op("Div", [count, count], _AGREEING)
    kept = editor.op("Reshape", [result, editor.op("Mul", [editor.op("Shape", [result]), one])])
    editor.insert_after(node)
    for user, position in uses:
        user.replace_input_with(position, kept)
    node.graph.outputs[:] = [kept if value is result else value for value in node.graph.outputs]
    kept.name, result.name = result.name, kept.name
    kept.type, kept.shape = result.type, result.shape
    kept.metadata_props.update(result.metadata_props)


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
