"""Matrix NMS: the factor by which better boxes lower each box's score."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from jitserve_engines.compiler.lowering.detection.boxes import (
    outline,
    overlap_of_outlines,
    shared_sides,
)
from jitserve_engines.compiler.lowering.selection import count
from jitserve_engines.compiler.lowering.sizes import cut, swap_last_axes
from jitserve_engines.graph import GraphBuilder, Tensor

_OVERLAPS_AT_ONCE = 1 << 16
_MOST_ROWS = 64
_LARGEST_COORDINATE = 1e15

_Outline: TypeAlias = list[Tensor]
_Widen: TypeAlias = Callable[[Tensor], Tensor]
"""Given the overlaps that count, it gives each box's worst, those of earlier rows included."""
_Rows: TypeAlias = Callable[[_Outline, _Outline, Tensor, _Widen], tuple[Tensor, Tensor]]


def decay_of_groups(
    g: GraphBuilder, boxes: Tensor, sizes: Tensor, margin: int, sigma: float | None
) -> Tensor:
    """The groups have `sizes` boxes, the largest group and the best box first."""
    is_box = g.arange(g.size(boxes, 1)) < g.op("Unsqueeze", sizes, [1])
    boxes = g.op("Where", g.op("Unsqueeze", is_box, [2]), boxes, 0)
    sides = outline(g, boxes, margin)

    def with_any() -> list[Tensor]:
        return [_row_by_row(g, sides, sizes, functools.partial(_any_rows, g, margin, sigma))]

    def with_regular() -> list[Tensor]:
        # A box without area shares none, so any other area spares it 0 / 0.
        safe = [*sides[:4], g.op("Where", sides[4] > 0, sides[4], 1)]
        return [_row_by_row(g, safe, sizes, functools.partial(_regular_rows, g, margin, sigma))]

    if boxes.dtype != "float32" or (sigma is not None and sigma <= 0):
        return with_any()[0]
    is_upright = (sides[0] <= sides[2]) & (sides[1] <= sides[3])
    is_finite = g.op("ReduceL1", boxes, [2], keepdims=0) < _LARGEST_COORDINATE
    are_regular = g.op("Equal", count(g, ~(is_upright & is_finite)), 0)
    return g.if_(are_regular, with_regular, with_any)[0]


def _row_by_row(g: GraphBuilder, sides: _Outline, sizes: Tensor, rows_of: _Rows) -> Tensor:
    """A few rows of the groups' matrices at a time, each as far as the diagonal."""
    groups, size = g.size(sides[0], 0), g.size(sides[0], 1)

    def next_rows(_: Tensor, worst: Tensor, decays: Tensor) -> list[Tensor]:
        start = g.size(decays, 1)
        active = count(g, sizes > start)
        rows = _OVERLAPS_AT_ONCE / (active * g.op("Min", size, start + _MOST_ROWS))
        end = g.op("Min", start + g.op("Clip", rows, 1, _MOST_ROWS), size)

        def boxes_from(first: Tensor | int, new_axis: int) -> _Outline:
            bounds = g.sizes([0, first]), g.sizes([active, end])
            return [g.op("Unsqueeze", g.op("Slice", x, *bounds), [new_axis]) for x in sides]

        def widen(overlaps: Tensor) -> Tensor:
            own = swap_last_axes(g, g.op("ReduceMax", overlaps, [2]))
            return g.op("Concat", cut(g, worst, 0, 0, active), own, axis=2)

        is_better = g.arange(end) < g.op("Unsqueeze", g.arange(end - start) + start, [1])
        widened, decay = rows_of(boxes_from(start, 2), boxes_from(0, 1), is_better, widen)
        decay = g.op("Pad", decay, g.sizes([0, 0, groups - active, 0]), 1)
        return [end < size, widened, g.op("Concat", decays, decay, axis=1)]

    nothing = g.full([groups, 0], 0, sides[0].dtype)
    return g.loop(size, [g.op("Unsqueeze", nothing, [1]), nothing], next_rows, size > 0)[1]


def _any_rows(
    g: GraphBuilder,
    margin: int,
    sigma: float | None,
    own: _Outline,
    others: _Outline,
    is_better: Tensor,
    widen: _Widen,
) -> tuple[Tensor, Tensor]:
    """Each box's worst overlap, and the rows' decay. NaN counts for nothing."""
    ratio = overlap_of_outlines(g, own, others, margin)
    worst = widen(g.op("Where", is_better & (ratio > 0), ratio, 0))
    if sigma is None:
        decay = (1 - ratio) / (1 - worst)
    else:
        decay = g.op("Exp", (worst * worst - ratio * ratio) * sigma)
    counted = g.op("Where", is_better & (decay < 1), decay, 1)
    return worst, g.op("ReduceMin", counted, [2], keepdims=0)


def _regular_rows(
    g: GraphBuilder,
    margin: int,
    sigma: float | None,
    own: _Outline,
    others: _Outline,
    is_better: Tensor,
    widen: _Widen,
) -> tuple[Tensor, Tensor]:
    """The same without Where, which takes most of the time.

    Overlaps lie between 0 and 1 here, so one of 0 lowers no score and can stand for any that does
    not count.
    """
    width, height = shared_sides(g, own, others)
    if margin:
        touch = g.cast(g.op("Min", width, height) >= 0, width.dtype)
        shared = (width + margin) * (height + margin) * touch
    else:
        shared = g.op("Relu", width) * g.op("Relu", height)
    ratio = shared / (own[4] + others[4] - shared) * g.cast(is_better, shared.dtype)
    worst = widen(ratio)
    if sigma is None:
        is_copy = g.cast(worst >= 1, worst.dtype)  # Paddle divides by 0, and ignores the result.
        decay = (1 + 2 * is_copy - ratio) / g.op("Max", 1 - worst, is_copy)
        least = g.op("ReduceMin", decay, [2], keepdims=0)
    else:
        exponents = g.op("ReduceMin", worst * worst - ratio * ratio, [2], keepdims=0)
        least = g.op("Exp", exponents * sigma)
    return worst, g.op("Min", least, 1)
