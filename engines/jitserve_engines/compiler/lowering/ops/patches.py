"""Cutting an image into patches, and adding patches up to an image."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.placing import add_at
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor


def _four_sides(paddings: Sequence[int]) -> list[int]:
    """Top, left, bottom and right."""
    return list(paddings) * (4 // len(paddings))


@lowers("unfold")
def unfold(
    g: GraphBuilder,
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    patches = (
        g.op("Pad", x, _four_sides(paddings), None, g.constant([2, 3])) if any(paddings) else x
    )
    counts = []
    for axis in (1, 0):
        room = g.size(patches, 2 + axis) - dilations[axis] * (kernel_sizes[axis] - 1)
        counts.append((room + (strides[axis] - 1)) / strides[axis])
        taps = g.op("Unsqueeze", g.arange(kernel_sizes[axis]) * dilations[axis], [1])
        index = taps + g.arange(counts[-1]) * strides[axis]
        index = g.require(index, room > 0, "an image at least as large as the kernel of unfold")
        patches = g.op("Gather", patches, index, axis=2 + axis)
    patches = g.op("Transpose", patches, perm=[0, 1, 2, 4, 3, 5])
    rows = g.size(x, 1) * (kernel_sizes[0] * kernel_sizes[1])
    return g.reshape(patches, [g.size(x, 0), rows, counts[0] * counts[1]])


@lowers("fold")
def fold(
    g: GraphBuilder,
    x: Tensor,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    sides = _four_sides(paddings)
    padded = [output_sizes[axis] + sides[axis] + sides[axis + 2] for axis in (0, 1)]
    lines = []
    for axis, shape in enumerate([(-1, 1, 1, 1), (1, -1, 1, 1)]):
        taps = np.arange(kernel_sizes[axis]) * dilations[axis]
        starts = np.arange(0, padded[axis] - taps[-1], strides[axis])
        lines.append(taps.reshape(shape) + starts.reshape(shape[2:] + shape[:2]))
    pixels = (lines[0] * padded[1] + lines[1]).ravel()
    leading = [g.size(x, 0), g.size(x, 1) / (kernel_sizes[0] * kernel_sizes[1])]
    patches = g.reshape(x, [*leading, pixels.size])
    image = add_at(g, patches, g.constant(pixels, "int64"), padded[0] * padded[1])
    ends = [sides[axis] + output_sizes[axis] for axis in (0, 1)]
    image = g.reshape(image, [*leading, *padded])
    return g.op("Slice", image, sides[:2], ends, [2, 3]) if any(sides) else image
