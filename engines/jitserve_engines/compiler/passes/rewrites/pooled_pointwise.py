"""Averages an image before a 1x1 convolution, and not after, so that it has fewer pixels to mix."""

import math
from dataclasses import replace

import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.op_kinds import BROADCASTING, UNARY
from jitserve_engines.compiler.passes.rewrites.formulas import scalar_of, terms_of
from jitserve_engines.compiler.passes.rewrites.linear import Linear, read_linear, write_linear
from jitserve_engines.graph.reading import attribute, kind_of, operand

_MOST_STEPS = 16


def pool_before_pointwise(editor: Editor, node: ir.Node) -> None:
    x = operand(node, 0)
    if x is None or not _shrinks_by_averaging(node) or sole_user(x) is not node:
        return
    # A residual block ends in a sum, whose terms are then averaged apart.
    for term, skip in [*terms_of(x), (x, None)]:
        conv = _read_pointwise(term)
        if conv is None or not sole_user(term):
            continue
        if skip is None or _has_the_pixels_of(term, skip):
            result = write_linear(editor, replace(conv, x=editor.like(node, conv.x)))
            if skip is not None:
                result = editor.op("Add", result, editor.like(node, skip))
            editor.replace(node.outputs[0], result)
            return


def _shrinks_by_averaging(node: ir.Node) -> bool:
    """Zeros of padding that count towards a mean would take a share of the bias."""
    if kind_of(node) != "AveragePool":
        return kind_of(node) == "GlobalAveragePool"
    is_padded = any(attribute(node, "pads", ())) or "SAME" in attribute(node, "auto_pad", "")
    is_partial = is_padded or attribute(node, "ceil_mode")
    return not is_partial and math.prod(attribute(node, "strides", ())) > 1


def _read_pointwise(value: ir.Value) -> Linear | None:
    conv = read_linear(free_producer(value, "Conv"))
    return conv if conv and {*conv.kernel, *conv.strides} == {1} and not conv.is_padded else None


def _has_the_pixels_of(value: ir.Value, source: ir.Value) -> bool:
    """Whether it is made from `source` alone, pixel by pixel, so that their sum spreads neither."""
    pending = [value]
    for _ in range(_MOST_STEPS):
        pending = [each for each in pending if each is not source and scalar_of(each) is None]
        if not pending:
            return True
        value = pending.pop()
        if conv := _read_pointwise(value):
            pending.append(conv.x)
        elif node := free_producer(value, *UNARY, *BROADCASTING):
            pending += filter(None, node.inputs)
        else:
            break
    return False
