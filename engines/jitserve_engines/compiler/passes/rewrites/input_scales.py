"""Folds the scales, shifts and batch norms before convolutions into their weights.

Padding adds zeros after the shift, so a padded convolution can take only a scale. Products are left
alone: their weights are large, and shared with functions that may scale their inputs differently.
"""

from dataclasses import replace

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor
from jitserve_engines.compiler.passes.rewrites import affine
from jitserve_engines.compiler.passes.rewrites.linear import Linear, read_linear, write_linear
from jitserve_engines.graph.reading import kind_of


def fold_input_scale(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) not in affine.KINDS or result.is_graph_output():
        return
    users = [read_linear(user, "Conv", "ConvTranspose") for user in result.consumers()]
    if None in users or (run := affine.run_before(editor, result, axis=1)) is None:
        return
    folded = [each for linear in users if linear and (each := _folded(linear, run))]
    if len(folded) == len(users):  # Otherwise the run would still be computed for the rest.
        for linear in folded:
            editor.replace(linear.node.outputs[0], write_linear(editor, linear))


def _folded(linear: Linear, run: affine.Affine) -> Linear | None:
    if linear.x is not run.result or linear.inputs != len(run.scale):
        return None
    if run.shift.any() and (linear.is_padded or linear.node.op_type == "ConvTranspose"):
        return None
    shifts = (linear.weight * linear.by_input(run.shift)).reshape(linear.outputs, -1)
    if abs(shifts).sum(axis=1).max() > affine.LARGEST_SHIFT:
        return None
    folded = linear.times(linear.by_input(run.scale))
    folded = replace(folded, x=run.x, bias=linear.bias + shifts.sum(axis=1))
    return folded if folded.is_finite else None
