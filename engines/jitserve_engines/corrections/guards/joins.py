"""Joins of tensors. onnxruntime checks no empty part's shape, and leaves its place unwritten."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor, inferred_types
from jitserve_engines.corrections.guards.emptiness import (
    is_open_across,
    joined_parts,
    open_axes,
    uneven_concats,
)
from jitserve_engines.graph.reading import opset_of

_HAS_SLICE_OPERANDS = 11
_AGREEING = "tensors whose shapes agree, to join them"
_Uses = Sequence[tuple[ir.Node, int]]


def guard_joins(model: ir.Model, nodes: Sequence[ir.Node], editor: Editor) -> None:
    concats = uneven_concats(nodes)
    if any(part.shape is None for node in concats for part in joined_parts(node)):
        with inferred_types(model):
            concats = uneven_concats(nodes)
    for node in concats:
        sizes = [editor.op("Size", [part]) for part in joined_parts(node)]
        _require_entries(node, functools.reduce(lambda *two: editor.op("Add", two), sizes), editor)
    for node in nodes:
        if node.op_type == "ConcatFromSequence":
            _guard_sequence(node, editor)
        elif node.op_type == "Loop" and opset_of(model) >= _HAS_SLICE_OPERANDS:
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
