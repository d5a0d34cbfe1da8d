"""Merges a 1x1 convolution into the convolution before it, where one does less work than two."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.rewrites.linear import read_linear, write_linear
from jitserve_engines.graph.reading import operand


def merge_pointwise(editor: Editor, node: ir.Node) -> None:
    first = read_linear(free_producer(operand(node, 0), "Conv"))
    if first is None or sole_user(first.node.outputs[0]) is not node:
        return
    second = read_linear(node, "Conv")
    if second is None or {*second.kernel, *second.strides} != {1} or second.is_padded:
        return
    if (first.groups, second.groups, first.outputs) != (1, 1, second.inputs):
        return
    merged_size = second.outputs * first.inputs * math.prod(first.kernel)
    if merged_size > first.weight.size + second.weight.size:
        return
    mixing = second.weight.reshape(second.outputs, -1).astype("float64")
    # Unlike `@`, einsum rounds alike on any number of threads, so functions share the result.
    weight = np.einsum("om,m...->o...", mixing, first.weight[0])[None]
    merged = replace(first, weight=weight, bias=(mixing * first.bias).sum(axis=1) + second.bias)
    if merged.is_finite:
        editor.replace(node.outputs[0], write_linear(editor, merged))
