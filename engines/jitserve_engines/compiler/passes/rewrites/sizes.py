"""Traces the entries of a computed shape back to numbers and to the axes that they measure."""

from typing import TypeAlias

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.compiler.passes.op_kinds import UNARY
from jitserve_engines.graph.reading import attribute, constant_of, kind_of, operand

_DEPTH = 12  # How far back a size is traced, which keeps the work for one op constant.
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)

Entry: TypeAlias = int | tuple[ir.Value, int]
"""A number, or the size of a value's axis."""


def entries_of(editor: Editor, value: ir.Value | None, depth: int = _DEPTH) -> list[Entry] | None:
    """The elements of an integer scalar or vector."""
    if (array := constant_of(value, at_most=16)) is not None:
        return array.ravel().tolist() if array.ndim < 2 and array.dtype.kind == "i" else None
    node = _step_to(value)
    shape = editor.shape(value)
    if node is None or depth == 0 or shape is None or len(shape) > 1:
        return None
    if node.op_type == "Shape":
        return _sizes(editor, node)
    if node.op_type == "Concat":
        joined: list[Entry] = []
        for part in node.inputs:
            if (entries := entries_of(editor, part, min(depth - 1, 6))) is None:
                return None
            joined += entries
        return joined
    if (entries := entries_of(editor, operand(node, 0), depth - 1)) is None:
        return None
    if node.op_type == "Cast":
        fits = all(abs(entry) < 2**31 for entry in entries if isinstance(entry, int))
        return entries if fits and attribute(node, "to") in _INTEGERS else None
    return _picked(node, entries) if node.op_type in ("Gather", "Slice") else entries


def _step_to(value: ir.Value | None) -> ir.Node | None:
    """The op that makes `value`, if tracing through it cannot skip a check on the inputs."""
    node = value.producer() if value else None
    if node and kind_of(node) == "Gather":
        return node  # Even as a guard, it cannot fail once its indices are known to be in range.
    if free_producer(value, "Reshape") and node and constant_of(operand(node, 1)) is None:
        return None  # `GraphBuilder.require` hangs its check on the target.
    return free_producer(value, "Cast", "Concat", "Reshape", "Shape", "Slice", "Unsqueeze")


def _sizes(editor: Editor, node: ir.Node) -> list[Entry] | None:
    x = operand(node, 0)
    if x is None or (shape := editor.shape(x)) is None:
        return None
    sizes = [size or (origin(editor, x, axis), axis) for axis, size in enumerate(shape)]
    return sizes[attribute(node, "start", 0) : attribute(node, "end")]


def _picked(node: ir.Node, entries: list[Entry]) -> list[Entry] | None:
    arrays = [constant_of(value, at_most=16) for value in node.inputs[1:]]
    numbers = [array.ravel().tolist() for array in arrays if array is not None]
    match node.op_type, numbers if len(numbers) == len(arrays) else None:
        case "Gather", [indices] if all(-len(entries) <= n < len(entries) for n in indices):
            return [entries[n] for n in indices]
        case "Slice", [[start], [end]] | [[start], [end], _] | [[start], [end], _, [1]]:
            return entries[start:end]
    return None


def origin(editor: Editor, value: ir.Value, axis: int) -> ir.Value:
    """The earliest nearby value that is certain to have the same size on `axis`."""
    for _ in range(_DEPTH):
        node = free_producer(value, *UNARY, "Add", "Mul", "MatMul", "LayerNormalization", "Softmax")
        if node is None or (source := _size_source(editor, node, axis)) is None:
            break
        value = source
    return value


def _size_source(editor: Editor, node: ir.Node, axis: int) -> ir.Value | None:
    x, other = operand(node, 0), operand(node, 1)
    if node.op_type not in ("Add", "Mul", "MatMul"):
        return x
    if node.op_type != "MatMul" and x is not None and x.is_initializer():
        x, other = other, x
    shape, parameter = editor.shape(x), editor.shape(other)
    if shape is None or parameter is None or axis >= len(shape) - 1:
        return None
    keeps_leading_axes = len(parameter) == 2 if node.op_type == "MatMul" else len(parameter) < 2
    return x if keeps_leading_axes else None
