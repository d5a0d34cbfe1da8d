"""Pooling over any windows, one axis at a time, for what ONNX's own pooling cannot say."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jitserve_engines.compiler.lowering.sizes import from_axis
from jitserve_engines.graph import GraphBuilder, Tensor

# Paddle's maximum starts from this in every dtype, so it is also that of an empty window.
_LOWEST = float(np.finfo("float32").min)


@dataclass(frozen=True)
class Windows:
    """The windows along one axis. They may reach beyond it."""

    axis: int
    starts: Tensor
    ends: Tensor
    width: Tensor | int
    """No window is longer."""
    divisors: Tensor | None = None
    """What a mean divides by, if not by the number of elements inside the axis."""


def adaptive_windows(g: GraphBuilder, x: Tensor, axis: int, count: Tensor) -> Windows:
    size, steps = g.size(x, axis), g.arange(count)
    starts, ends = steps * size / count, ((steps + 1) * size + count - 1) / count
    return Windows(axis, starts, ends, g.op("ReduceMax", ends - starts, keepdims=0))


def fractional_windows(
    g: GraphBuilder, x: Tensor, axis: int, count: int, kernel: int, offset: float
) -> Windows:
    """Windows at uneven steps. With a `kernel` of 0, each ends where the next starts."""
    size = g.size(x, axis)
    step = g.cast(size - kernel, "float32") / (count - (kernel > 0))
    shift = g.constant(offset, "float32")
    if kernel == 0:
        base = size / count
        first = g.cast(base + 2, "float32") / step - 1
        last = g.cast(size + 1 - base, "float32") / step - (count - 1)
        shift = shift * g.op("Min", first, last)

    def edges(numbers: Tensor) -> Tensor:
        reached = (g.cast(numbers, "float32") + shift) * step
        return g.cast(reached, "int64") - g.cast(shift * step, "int64")

    starts = edges(g.arange(count))
    ends = starts + kernel if kernel else edges(g.arange(count) + 1)
    return Windows(axis, starts, ends, g.op("ReduceMax", ends - starts, keepdims=0))


def window_max(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    for each in windows:
        x = g.op("ReduceMax", _gather(g, x, each, _LOWEST), [each.axis + 1], keepdims=0)
    return x


def window_sum(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    for each in windows:
        x = g.op("ReduceSum", _gather(g, x, each, 0), [each.axis + 1], keepdims=0)
    return x


def window_mean(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    counts = []
    for each in windows:
        inside = g.op("Min", each.ends, g.size(x, each.axis)) - g.op("Max", each.starts, 0)
        counts.append(
            from_axis(g, inside if each.divisors is None else each.divisors, each.axis, x.rank)
        )
    return window_sum(g, x, windows) / g.cast(functools.reduce(operator.mul, counts), x.dtype)


def window_argmax(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """Each window's first maximum, as a position in the flattened spatial axes, or -1."""
    plane = g.shape(x, 2)
    positions = g.reshape(g.arange(g.op("ReduceProd", plane, keepdims=0)), plane)
    positions = g.op("Expand", g.cast(positions, "int32"), g.shape(x)).set_shape(x.shape)
    for each in reversed(windows):  # The last axis first, so that ties go to the earliest row.
        inner = each.axis + 1
        values = _gather(g, x, each, _LOWEST)
        best = g.op("ArgMax", values, axis=inner)
        chosen = g.op("GatherElements", _gather(g, positions, each, -1), best, axis=inner)
        positions = g.op("Squeeze", chosen, [inner])
        x = g.op("ReduceMax", values, [inner], keepdims=0)
    return g.op("Where", x > _LOWEST, positions, -1)


def _gather(g: GraphBuilder, x: Tensor, windows: Windows, filler: float) -> Tensor:
    """Replace the axis with two: the windows, and the elements of each."""
    size = g.size(x, windows.axis)
    indices = g.op("Unsqueeze", windows.starts, [1]) + g.arange(windows.width)
    ends = g.op("Unsqueeze", g.op("Min", windows.ends, size), [1])
    is_inside = (indices >= 0) & (indices < ends)
    gathered = g.op("Gather", x, g.op("Where", is_inside, indices, 0), axis=windows.axis)
    if is_inside.constant is not None and is_inside.constant.all():
        return gathered
    return g.op("Where", from_axis(g, is_inside, windows.axis, x.rank + 1), gathered, filler)
