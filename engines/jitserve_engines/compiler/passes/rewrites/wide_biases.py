"""Makes the bias of a very wide product one more row of its weight.

A recogniser's last product turns 100 features into 10,000 classes or more at each step. Adding the
bias then takes a second pass over megabytes, where a column of ones costs 1% of the product.
"""

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.rewrites.linear import read_linear
from jitserve_engines.graph.reading import attribute, constant_of

_FEWEST_OUTPUTS = 4096
_MOST_INPUTS = 256  # With more, the second pass is little beside the product.
_LARGEST_BYTES = 32 << 20  # The weight is copied.


def fold_wide_bias(editor: Editor, node: ir.Node) -> None:
    product = read_linear(node, "MatMul")
    if product is None or editor.opset < 11 or product.weight.nbytes > _LARGEST_BYTES:
        return
    if product.outputs < _FEWEST_OUTPUTS or product.inputs > _MOST_INPUTS:
        return
    rank, addition = _rank(editor, product.x), sole_user(node.outputs[0], "Add")
    if rank < 3 or addition is None:  # A matrix has few rows, and back ends fuse its bias.
        return
    for bias in map(constant_of, addition.inputs):
        if bias is not None and bias.shape == (product.outputs,):
            pads = np.array([0] * (2 * rank - 1) + [1], "int64")
            with_ones = editor.op("Pad", product.x, pads, np.ones((), "float32"))
            weight = np.vstack([product.weight[0].T, bias])
            editor.replace(addition.outputs[0], editor.like(node, with_ones, weight))


def _rank(editor: Editor, value: ir.Value) -> int:
    """Or 0. Inference loses it at a reshape in older opsets, but a transposition states it."""
    transposition = free_producer(value, "Transpose")
    return len(editor.shape(value) or (transposition and attribute(transposition, "perm")) or ())
