"""Pooling over any windows, one axis at a time, for what ONNX's own pooling cannot say."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitserve_engines.compiler.lowering.sizes import from_axis, permute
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
    def of_axis(x: Tensor, each: Windows) -> Tensor:
        # An element that is taken twice changes no maximum, so nothing need be masked.
        first, end = _inside(g, x, each)
        indices = g.op("Max", g.op("Min", _steps(g, each.width) + first, end - 1), 0)
        elements = g.op("Gather", x, indices, axis=each.axis)
        best = g.op("Max", g.op("ReduceMax", elements, [each.axis], keepdims=0), _LOWEST)
        return _masked(g, best, first < end, each.axis, _LOWEST)

    return _by_axis(g, x, windows, of_axis)


def sliced_max(g: GraphBuilder, x: Tensor, windows: Windows) -> Tensor:
    """For a known, small number of windows within the axis. Only one is copied at a time."""
    maxima = []
    for n in range(windows.starts.shape[0]):
        bounds = (g.op("Gather", each, [n]) for each in (windows.starts, windows.ends))
        maxima.append(g.op("ReduceMax", g.op("Slice", x, *bounds, [windows.axis]), [windows.axis]))
    return g.op("Max", g.op("Concat", *maxima, axis=windows.axis), _LOWEST)


def window_sum(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    def of_axis(x: Tensor, each: Windows) -> Tensor:
        # Masking is slow, so it is kept to the elements that not every window has.
        first, end = _inside(g, x, each)
        shared = g.op("Max", g.op("ReduceMin", g.sizes([end - first, each.width]), keepdims=0), 0)
        rest = replace(each, starts=first + shared, width=each.width - shared)
        parts = g.op("Gather", x, _steps(g, shared) + first, axis=each.axis), _gather(g, x, rest, 0)
        return g.op("Add", *(g.op("ReduceSum", part, [each.axis], keepdims=0) for part in parts))

    return _by_axis(g, x, windows, of_axis)


def _by_axis(
    g: GraphBuilder,
    x: Tensor,
    windows: Sequence[Windows],
    pool: Callable[[Tensor, Windows], Tensor],
) -> Tensor:
    """Along the last axis, Gather would copy numbers one by one. So that axis moves forward."""
    last = x.rank - 1
    for each in windows:
        if each.axis < last:
            x = pool(x, each)
        else:
            pooled = pool(permute(g, x, [0, last, *range(1, last)]), replace(each, axis=1))
            x = permute(g, pooled, [0, *range(2, last + 1), 1])
    return x


def window_mean(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    counts = []
    for each in windows:
        first, end = _inside(g, x, each)
        divisors = end - first if each.divisors is None else each.divisors
        counts.append(from_axis(g, divisors, each.axis, x.rank))
    return window_sum(g, x, windows) / g.cast(functools.reduce(operator.mul, counts), x.dtype)


def window_argmax(g: GraphBuilder, x: Tensor, windows: Sequence[Windows]) -> Tensor:
    """Each window's first maximum, as a position in the flattened spatial axes, or -1."""
    plane = g.shape(x, 2)
    positions = g.reshape(g.arange(g.op("ReduceProd", plane, keepdims=0)), plane)
    positions = g.op("Expand", g.cast(positions, "int32"), g.shape(x)).set_shape(x.shape)
    for each in reversed(windows):  # The last axis first, so that ties go to the earliest row.
        inner = each.axis
        values = _gather(g, x, each, _LOWEST)
        best = g.op("ArgMax", values, axis=inner)
        chosen = g.op("GatherElements", _gather(g, positions, each, -1), best, axis=inner)
        positions = g.op("Squeeze", chosen, [inner])
        x = g.op("ReduceMax", values, [inner], keepdims=0)
    return g.op("Where", x > _LOWEST, positions, -1)


def _gather(g: GraphBuilder, x: Tensor, windows: Windows, filler: float) -> Tensor:
    """Replace the axis with two: the elements of a window, and the windows."""
    indices = _steps(g, windows.width) + windows.starts
    is_inside = (indices >= 0) & (indices < _inside(g, x, windows)[1])
    gathered = g.op("Gather", x, g.op("Where", is_inside, indices, 0), axis=windows.axis)
    return _masked(g, gathered, is_inside, windows.axis, filler)


def _inside(g: GraphBuilder, x: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    """Where each window starts and ends within the axis."""
    return g.op("Max", windows.starts, 0), g.op("Min", windows.ends, g.size(x, windows.axis))


def _steps(g: GraphBuilder, count: Tensor | int) -> Tensor:
    return g.op("Unsqueeze", g.arange(count), [1])


def _masked(g: GraphBuilder, x: Tensor, keeps: Tensor, axis: int, filler: float) -> Tensor:
    if keeps.constant is not None and keeps.constant.all():
        return x
    return g.op("Where", from_axis(g, keeps, axis, x.rank), x, filler)
