"""Adds unused channels between two convolutions, so that both run in the blocked layout.

onnxruntime uses that layout only where a convolution reads a multiple of 4 channels, or very few.
With AVX-512 it also leaves the layout before a convolution that reads fewer than 16.
"""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, sole_user
from jitserve_engines.compiler.passes.op_kinds import ACTIVATIONS
from jitserve_engines.compiler.passes.rewrites.linear import read_linear, write_linear
from jitserve_engines.tensors.signature import Array

_MULTIPLE = 4
_FEW = 8
_WIDEST_BLOCK = 16


def pad_channels(editor: Editor, node: ir.Node) -> None:
    first = read_linear(node, "Conv")
    if first is None or len(first.kernel) != 2 or first.outputs <= _FEW:
        return
    if not (extra := max(_WIDEST_BLOCK - first.outputs, -first.outputs % _MULTIPLE)):
        return
    activation = sole_user(node.outputs[0], *ACTIVATIONS)
    second = read_linear(sole_user((activation or node).outputs[0]), "Conv")
    if second is None or (first.groups, second.groups, first.outputs) != (1, 1, second.inputs):
        return
    wider = replace(first, weight=_grown(first.weight, 1, extra), bias=_grown(first.bias, 0, extra))
    between = write_linear(editor, wider)
    if activation:
        between = editor.like(activation, between)
    padded = replace(second, x=between, weight=_grown(second.weight, 2, extra))
    editor.replace(second.node.outputs[0], write_linear(editor, padded))


def _grown(array: Array, axis: int, extra: int) -> Array:
    return np.pad(array, [(0, extra * (n == axis)) for n in range(array.ndim)])
