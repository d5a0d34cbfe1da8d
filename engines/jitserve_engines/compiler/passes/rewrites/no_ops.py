"""Drops copies, and other ops that change nothing or undo each other."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.graph.reading import attribute, constant_of, kind_of

# The types that hold every value of a type exactly.
_WIDER = {
    ir.DataType[narrow]: {ir.DataType[name] for name in wider.split()}
    for narrow, wider in {
        "BOOL": "UINT8 INT8 INT32 INT64 FLOAT DOUBLE",
        "UINT8": "INT32 INT64 FLOAT DOUBLE",
        "INT8": "INT32 INT64 FLOAT DOUBLE",
        "INT16": "INT32 INT64 FLOAT DOUBLE",
        "INT32": "INT64 DOUBLE",
        "FLOAT": "DOUBLE",
    }.items()
}


def drop_no_op(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    match kind_of(node), node.inputs:
        case "Identity", [ir.Value() as x] if not result.is_graph_output():
            editor.replace(result, x)
        case "Cast", [ir.Value() as x]:
            _drop_cast(editor, x, result, attribute(node, "to"))
        case "Expand", [ir.Value() as x, sizes] if not result.is_graph_output():
            if _is_as_large(editor, x, sizes):
                editor.replace(result, x)
        case "Add" | "Sub" | "Mul" | "Div", [ir.Value() as x, ir.Value() as y]:
            if _is_neutral(editor, node, y, x):
                editor.replace(result, x)
            elif node.op_type in ("Add", "Mul") and _is_neutral(editor, node, x, y):
                editor.replace(result, y)
        case "Transpose", [ir.Value() as x] if order := attribute(node, "perm"):
            _merge_transposes(editor, x, result, list(order))


def _is_neutral(editor: Editor, node: ir.Node, constant: ir.Value, other: ir.Value) -> bool:
    number = constant_of(constant, at_most=1)
    if number is None or number.size != 1 or number.ndim > len(editor.shape(other) or ()):
        return False
    if node.op_type in ("Mul", "Div"):
        return bool(number == 1)
    return bool(number == 0) and number.dtype.kind in "iu"  # In floats, -0 + 0 is not -0.


def _is_as_large(editor: Editor, x: ir.Value, sizes: ir.Value | None) -> bool:
    shape, wanted = editor.shape(x), constant_of(sizes, at_most=32)
    if shape is None or wanted is None or wanted.ndim != 1 or len(wanted) > len(shape):
        return False
    pairs = zip(reversed(shape), reversed(wanted.tolist()), strict=False)
    return all(want in (1, size) and want >= 0 for size, want in pairs)


def _drop_cast(editor: Editor, x: ir.Value, result: ir.Value, to: int) -> None:
    if editor.dtype(x) == to:
        editor.replace(result, x)
    elif (earlier := free_producer(x, "Cast")) and (source := earlier.inputs[0]):
        dtype = editor.dtype(source)
        if dtype is not None and dtype == to and attribute(earlier, "to") in _WIDER.get(dtype, ()):
            editor.replace(result, source)


def _merge_transposes(editor: Editor, x: ir.Value, result: ir.Value, order: list[int]) -> None:
    unchanged = list(range(len(order)))
    earlier = free_producer(x, "Transpose")
    first = attribute(earlier, "perm", ()) if earlier else ()
    if earlier and (source := earlier.inputs[0]) and sorted(first) == sorted(order) == unchanged:
        both = np.take(first, order).tolist()
        merged = source if both == unchanged else editor.op("Transpose", source, perm=both)
        editor.replace(result, merged)
    elif order == unchanged:
        editor.replace(result, x)
