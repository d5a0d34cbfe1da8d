"""Turns a computed reshape target into a constant, in which 0 keeps the operand's own size."""

from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from jitserve_engines.passes.editor import Editor, made_by
from jitserve_engines.passes.nodes import attribute, constant_of, kind_of, operand
from jitserve_engines.passes.op_kinds import UNARY

_DEPTH = 12  # How far back a size is traced, which keeps the work for one op constant.
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)

_Entry: TypeAlias = int | tuple[ir.Value, int]
"""A number, or the size of a value's axis."""


def fix_reshape_target(editor: Editor, node: ir.Node) -> None:
    if kind_of(node) != "Reshape" or (x := operand(node, 0)) is None:
        return
    if constant_of(operand(node, 1)) is not None:
        return
    if (entries := _entries(editor, operand(node, 1), _DEPTH)) is None:
        return
    if attribute(node, "allowzero") and 0 in entries:
        return
    kept = [(_origin(editor, x, axis), axis) for axis in range(len(entries))]
    target = [0 if entry == own else entry for entry, own in zip(entries, kept, strict=True)]
    if all(isinstance(entry, int) for entry in target):
        editor.replace(node.outputs[0], editor.op("Reshape", x, np.array(target, "int64")))


def _entries(editor: Editor, value: ir.Value | None, depth: int) -> list[_Entry] | None:
    """The elements of an integer scalar or vector."""
    if (array := constant_of(value, at_most=16)) is not None:
        return array.ravel().tolist() if array.ndim < 2 and array.dtype.kind == "i" else None
    node = made_by(value, "Cast", "Concat", "Gather", "Reshape", "Shape", "Slice", "Unsqueeze")
    shape = editor.shape(value)
    if node is None or depth == 0 or shape is None or len(shape) > 1:
        return None
    if node.op_type == "Shape":
        return _sizes(editor, node)
    if node.op_type == "Concat":
        joined: list[_Entry] = []
        for part in node.inputs:
            if (entries := _entries(editor, part, min(depth - 1, 6))) is None:
                return None
            joined += entries
        return joined
    if (entries := _entries(editor, operand(node, 0), depth - 1)) is None:
        return None
    if node.op_type == "Cast":
        fits = all(abs(entry) < 2**31 for entry in entries if isinstance(entry, int))
        return entries if fits and attribute(node, "to") in _INTEGERS else None
    return _picked(node, entries) if node.op_type in ("Gather", "Slice") else entries


def _sizes(editor: Editor, node: ir.Node) -> list[_Entry] | None:
    x = operand(node, 0)
    if x is None or (shape := editor.shape(x)) is None:
        return None
    sizes = [size or (_origin(editor, x, axis), axis) for axis, size in enumerate(shape)]
    return sizes[attribute(node, "start", 0) : attribute(node, "end")]


def _picked(node: ir.Node, entries: list[_Entry]) -> list[_Entry] | None:
    arrays = [constant_of(value, at_most=16) for value in node.inputs[1:]]
    numbers = [array.ravel().tolist() for array in arrays if array is not None]
    match node.op_type, numbers if len(numbers) == len(arrays) else None:
        case "Gather", [indices] if all(-len(entries) <= n < len(entries) for n in indices):
            return [entries[n] for n in indices]
        case "Slice", [[start], [end]] | [[start], [end], _] | [[start], [end], _, [1]]:
            return entries[start:end]
    return None


def _origin(editor: Editor, value: ir.Value, axis: int) -> ir.Value:
    """The earliest nearby value that is certain to have the same size on `axis`."""
    for _ in range(_DEPTH):
        node = made_by(value, *UNARY, "Add", "Mul", "MatMul", "LayerNormalization", "Softmax")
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
