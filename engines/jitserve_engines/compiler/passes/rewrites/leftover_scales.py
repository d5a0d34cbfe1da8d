"""Writes a scale and shift that no convolution could take as one batch norm.

onnxruntime keeps images between convolutions in a blocked layout. A batch norm runs in that layout,
where a `Mul` or `Add` of a scalar makes it convert the whole image out and back.
"""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.op_kinds import UNARY
from jitserve_engines.compiler.passes.rewrites import affine
from jitserve_engines.graph.reading import kind_of
from jitserve_engines.tensors.signature import Array

_EPSILON = 2**-10  # With a variance of 1 minus this, the divisor is exactly 1.
_REACH = 3


def merge_leftover_scale(editor: Editor, node: ir.Node) -> None:
    result = node.outputs[0]
    if kind_of(node) not in affine.KINDS or len(editor.shape(result) or ()) != 4:
        return
    run = affine.run_before(editor, result, axis=1)
    if run is None or not _follows_convolution(run.x):
        return
    if affine.run_after(result, affine.Channels(4, 1, len(run.scale))):
        return  # The last op of the run will take all of it.
    if node.op_type == "BatchNormalization" and sole_user(run.x) is node:
        return
    if abs(run.shift).max() <= affine.LARGEST_SHIFT and abs(run.scale).max() < 1e30:
        editor.replace(result, as_batch_norm(editor, run.x, run.scale, run.shift))


def as_batch_norm(editor: Editor, x: ir.Value, scale: Array, shift: Array) -> ir.Value:
    mean, variance = np.zeros_like(scale), np.full_like(scale, 1 - _EPSILON)
    arrays = [array.astype("float32") for array in (scale, shift, mean, variance)]
    return editor.op("BatchNormalization", x, *arrays, epsilon=_EPSILON)


def _follows_convolution(value: ir.Value | None) -> bool:
    for _ in range(_REACH):
        if (node := free_producer(value, "Conv", "Mul", *UNARY)) is None or node.op_type == "Conv":
            return node is not None
        value = node.inputs[0]
    return False
