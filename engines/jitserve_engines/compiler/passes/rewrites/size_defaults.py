"""Drops the default in `default if size < 0 else size`, since no axis has a negative size.

The default is often computed from all rows, as the longest sequence is, and would prevent batching.
"""

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer
from jitserve_engines.compiler.passes.rewrites.formulas import scalar_of
from jitserve_engines.compiler.passes.rewrites.sizes import entries_of
from jitserve_engines.graph.reading import kind_of


def drop_size_default(editor: Editor, node: ir.Node) -> None:
    if kind_of(node) != "Where" or editor.shape(node.outputs[0]) != ():
        return
    condition, _, size = node.inputs
    test = free_producer(condition, "Less")
    if test is None or size is None or test.inputs[0] is not size or scalar_of(test.inputs[1]) != 0:
        return
    match entries_of(editor, size):
        case [tuple()]:
            editor.replace(node.outputs[0], size)
