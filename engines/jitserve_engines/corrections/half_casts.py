"""Keeps the rounding of casts to and from float16.

On the CPU, onnxruntime computes most float16 ops in float32. It then drops a saved cast next to
such an op, even with its optimisers off, so that 2.9999 does not become 3 nor 70000 infinite.
"""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.graph.reading import all_nodes

_HALF, _SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


def may_have_any(graph: ir.Graph, nodes: Sequence[ir.Node]) -> bool:
    targets = {node.attributes.get_int("to") for node in nodes if node.op_type == "Cast"}
    given = (*graph.inputs, *graph.initializers.values())
    return _HALF in targets or (bool(targets) and any(value.dtype == _HALF for value in given))


def keep_rounding(model: ir.Model) -> None:
    """Change `model`, whose element types must have been inferred, in place."""
    editor = Editor("half")
    for node in list(all_nodes(model.graph)):
        if node.op_type != "Cast" or (value := node.inputs[0]) is None:
            continue
        narrows = node.attributes.get_int("to") == _HALF
        if narrows == (value.dtype == _HALF) or (not narrows and value.producer() is None):
            continue
        if not narrows:
            value = editor.op("Sum", [editor.op("Cast", [value], to=_SINGLE)])
        # This pair has no float16 op beside it, and a sum of one term keeps other casts away.
        rounded = editor.op("Cast", [editor.op("Cast", [value], to=_HALF)], to=_SINGLE)
        node.replace_input_with(0, editor.op("Sum", [rounded]))
        editor.insert_before(node)
