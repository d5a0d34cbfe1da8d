"""Convolves an image before it is enlarged, and not after.

Enlarging by repetition makes neighbouring pixels equal, so a 3x3 window on an image of twice the
size sees only 2x2 different ones. One 2x2 convolution of the small image gives all four pixels of
each tile, for 4/9 of the work. Decoders and feature pyramids often have this form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.editor import Editor, free_producer, sole_user
from jitserve_engines.compiler.passes.rewrites.linear import Linear, read_linear, write_linear
from jitserve_engines.graph.reading import attribute, constant_of, operand
from jitserve_engines.tensors.signature import Array

_FEWEST_CHANNELS = 32  # With fewer, spreading the tiles out costs more than it saves.
_REPEATING = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}

# [pixel of the tile, tap on the small image, tap on the large one]. The tiles are one pixel early.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], "float32")


@dataclass(frozen=True)
class _Part:
    """Some of the convolution's input channels."""

    value: ir.Value
    channels: range
    resize: ir.Node | None


def convolve_before_enlarging(editor: Editor, node: ir.Node) -> None:
    conv = read_linear(node, "Conv")
    if conv is None or editor.opset < 11 or not _is_plain(conv) or not sole_user(conv.x):
        return
    parts = _parts(editor, conv)
    enlarged = [part for part in parts if part.resize]
    if sum(len(part.channels) for part in enlarged) < _FEWEST_CHANNELS:
        return
    others = [part for part in parts if not part.resize]
    result = _on_small_image(editor, conv, enlarged)
    if others:
        x, weight = _joined(editor, [part.value for part in others]), _weight(conv, others)
        rest = replace(conv, x=x, weight=weight[None], bias=np.zeros_like(conv.bias))
        result = editor.op("Add", write_linear(editor, rest), result)
    editor.replace(node.outputs[0], result)


def _is_plain(conv: Linear) -> bool:
    steps = {conv.groups, *conv.strides, *attribute(conv.node, "dilations", ())}
    keeps_size = tuple(attribute(conv.node, "pads", ())) == (1, 1, 1, 1)
    return conv.kernel == (3, 3) and steps == {1} and keeps_size and conv.is_finite


def _parts(editor: Editor, conv: Linear) -> list[_Part]:
    concat = free_producer(conv.x, "Concat")
    parts, start = [], 0
    for value in concat.inputs if concat and attribute(concat, "axis") == 1 else [conv.x]:
        shape = editor.shape(value)
        if value is None or shape is None or len(shape) != 4 or not shape[1]:
            return []
        resize = free_producer(value, "Resize")
        parts.append(_Part(value, range(start, start + shape[1]), _if_repeating(resize)))
        start += shape[1]
    return parts if start == conv.inputs else []


def _if_repeating(resize: ir.Node | None) -> ir.Node | None:
    if resize is None or attribute(resize, "mode", "nearest") != "nearest":
        return None
    mapping = attribute(resize, "coordinate_transformation_mode", "half_pixel")
    if (mapping, attribute(resize, "nearest_mode", "round_prefer_floor")) not in _REPEATING:
        return None
    scales = constant_of(operand(resize, 2), at_most=4)
    is_even = scales is not None and scales.tolist() in ([1, 1, n, n] for n in (2, 4, 8, 16))
    return resize if is_even and not attribute(resize, "axes") else None


def _on_small_image(editor: Editor, conv: Linear, parts: Sequence[_Part]) -> ir.Value:
    small = _joined(editor, [_half_as_large(editor, part.resize) for part in parts if part.resize])
    rows = np.einsum("pay,ocyx->pocax", _TAPS, _weight(conv, parts))
    weight = np.einsum("qbx,pocax->pqocab", _TAPS, rows).reshape(4 * conv.outputs, -1, 2, 2)
    bias = np.tile(conv.bias, 4).astype("float32")
    tiles = editor.op("Conv", small, weight, bias, pads=[1, 1, 1, 1])
    spread = editor.op("DepthToSpace", tiles, blocksize=2)
    return editor.op("Slice", spread, *np.array([[1, 1], [-1, -1], [2, 3]], "int64"))


def _half_as_large(editor: Editor, resize: ir.Node) -> ir.Value:
    x, scales = resize.inputs[0], constant_of(resize.inputs[2])
    assert x is not None and scales is not None
    halved = scales / np.array([1, 1, 2, 2], "float32")
    return x if (halved == 1).all() else editor.like(resize, x, resize.inputs[1], halved)


def _weight(conv: Linear, parts: Sequence[_Part]) -> Array:
    channels = [channel for part in parts for channel in part.channels]
    return conv.weight[0, :, channels].swapaxes(0, 1)


def _joined(editor: Editor, values: Sequence[ir.Value]) -> ir.Value:
    return values[0] if len(values) == 1 else editor.op("Concat", *values, axis=1)
