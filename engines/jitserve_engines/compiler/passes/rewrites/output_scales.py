"""Folds the scales, shifts and batch norms after a convolution or product into its weights."""

from dataclasses import replace

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.compiler.passes.rewrites.affine import Channels, run_after
from jitserve_engines.compiler.passes.rewrites.linear import Linear, read_linear, write_linear


def fold_output_scale(editor: Editor, node: ir.Node) -> None:
    if (linear := read_linear(node)) is None:
        return
    if (run := run_after(node.outputs[0], _channels(editor, linear))) is None:
        return
    if node.op_type == "MatMul" and (run.scale == 1).all():
        return  # A product with a bias is already what back ends fuse.
    folded = linear.times(linear.by_output(run.scale))
    folded = replace(folded, bias=linear.bias * run.scale + run.shift)
    if folded.is_finite:
        editor.replace(run.result, write_linear(editor, folded))


def _channels(editor: Editor, linear: Linear) -> Channels:
    if linear.node.op_type != "MatMul":
        return Channels(2 + len(linear.kernel), 1, linear.outputs)
    rank = len(editor.shape(linear.x) or [None])
    return Channels(rank, 1 if rank == 2 else -1, linear.outputs)
