"""Computes two upsampling steps at the small size, and spreads the pixels out once at the end.

A transposed convolution whose kernel equals its stride turns each pixel into its own tile. Two in a
row, as in the head of a text detector, are two 1x1 convolutions that hold the tiles as channels.
"""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, sole_user
from jitserve_engines.compiler.passes.op_kinds import ACTIVATIONS
from jitserve_engines.compiler.passes.rewrites.linear import Linear, read_linear
from jitserve_engines.graph.reading import attribute
from jitserve_engines.tensors.signature import Array

_MOST_OUTPUTS = 4  # With more, spreading the pixels out costs more than the rest saves.


def merge_transposed_pair(editor: Editor, node: ir.Node) -> None:
    if (first := _read_doubling(node)) is None:
        return
    activation = sole_user(node.outputs[0], *ACTIVATIONS)
    second = _read_doubling(sole_user((activation or node).outputs[0]))
    if second is None or second.inputs != first.outputs or second.outputs > _MOST_OUTPUTS:
        return
    # Channels are ordered as (row in tile, column in tile, channel), as DepthToSpace reads them.
    tiles = _pointwise(editor, first.x, first.weight[0].transpose(2, 3, 0, 1), first)
    if activation:
        tiles = editor.like(activation, tiles)
    same = np.eye(2, dtype="float32")
    weight = np.einsum("ocuv,yp,xq->yuxvopqc", second.weight[0], same, same)
    tiles = _pointwise(editor, tiles, weight.reshape(16 * second.outputs, -1), second)
    editor.replace(second.node.outputs[0], editor.op("DepthToSpace", tiles, blocksize=4))


def _read_doubling(node: ir.Node | None) -> Linear | None:
    linear = read_linear(node, "ConvTranspose")
    if linear is None or linear.groups != 1 or not linear.kernel == linear.strides == (2, 2):
        return None
    is_plain = set(attribute(linear.node, "dilations", [1])) == {1} and not linear.is_padded
    is_grown = any(attribute(linear.node, "output_padding", ()))
    return (
        linear if is_plain and not is_grown and not attribute(linear.node, "output_shape") else None
    )


def _pointwise(editor: Editor, x: ir.Value, weight: Array, original: Linear) -> ir.Value:
    weight = weight.reshape(-1, weight.shape[-1], 1, 1)
    bias = np.resize(original.bias, len(weight)).astype("float32")
    return editor.op("Conv", x, weight, bias)
