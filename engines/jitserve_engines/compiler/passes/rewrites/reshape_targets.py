"""Turns a computed reshape target into a constant, in which 0 keeps the operand's own size."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.compiler.passes.rewrites.sizes import entries_of, origin
from jitserve_engines.graph.reading import attribute, constant_of, kind_of, operand


def fix_reshape_target(editor: Editor, node: ir.Node) -> None:
    if kind_of(node) != "Reshape" or (x := operand(node, 0)) is None:
        return
    if constant_of(operand(node, 1)) is not None:
        return
    if (entries := entries_of(editor, operand(node, 1))) is None:
        return
    if attribute(node, "allowzero") and 0 in entries:
        return
    kept = [(origin(editor, x, axis), axis) for axis in range(len(entries))]
    target = [0 if entry == own else entry for entry, own in zip(entries, kept, strict=True)]
    if all(isinstance(entry, int) for entry in target):
        editor.replace(node.outputs[0], editor.op("Reshape", x, np.array(target, "int64")))
