"""The overlap of polygons, for suppressing rotated boxes.

A polygon is the last axis: x and y of each corner in turn, going either way round. As in Paddle, a
point is inside if a ray from it crosses an odd number of edges. Paddle sums an area over its
outline in the boxes' own precision, which far from the origin is off in the third digit. The same
terms are summed here, so that a pair near the threshold falls on the same side of it.
"""

import math
from typing import NamedTuple

import numpy as np

from jitserve_engines.compiler.lowering.detection.suppression import suppress_stepwise
from jitserve_engines.compiler.lowering.selection import in_parts
from jitserve_engines.graph import GraphBuilder, Tensor

POLYGON_SIZES = (8, 16, 24, 32)

_CROSSINGS_AT_ONCE = 8192
_FIRST, _SECOND = 1, 1 << 8  # One integer counts the edges of both polygons,
_RIGHT = 1 << 16  # and on both sides of a line.


class _Edges(NamedTuple):
    """As [pairs of polygons, edges]: the first polygon's edges, then the other's."""

    x: Tensor
    y: Tensor
    dx: Tensor
    dy: Tensor
    following: Tensor
    """For each edge, the position of the one that starts where it ends."""


def suppress_polygons(
    g: GraphBuilder, polygons: Tensor, live: Tensor, threshold: float, eta: float, limit: int
) -> Tensor:
    """As `suppress`, for [groups, polygons]. It measures only those whose bounding boxes meet."""
    size = polygons.shape[2]
    is_finite = g.op("ReduceSum", polygons * 0, [2], keepdims=0) < math.inf
    live = g.require(live, is_finite | ~live, "polygons with finite corners")
    left, top, right, bottom = (
        g.op(extreme, g.op("Slice", polygons, [axis], [size], [2], [2]), [2], keepdims=0)
        for extreme in ("ReduceMin", "ReduceMax")
        for axis in (0, 1)
    )

    def overlaps(first: Tensor, live: Tensor) -> Tensor:
        def of_first(values: Tensor) -> Tensor:
            return g.op("GatherElements", values, first, axis=1)

        def with_first(places: Tensor) -> list[Tensor]:
            groups = g.op("Gather", places, 0, axis=1)
            kept = g.op("Gather", g.op("GatherND", polygons, first, batch_dims=1), groups)
            pair = g.op("GatherND", polygons, places), kept
            return [_overlap(g, *(each.set_shape([-1, size]) for each in pair))]

        near = live & (left < of_first(right)) & (right > of_first(left))
        near = near & (top < of_first(bottom)) & (bottom > of_first(top))
        places = g.op("Transpose", g.op("NonZero", near))
        (ratios,) = in_parts(g, places, _CROSSINGS_AT_ONCE // size**2, [polygons.dtype], with_first)
        return g.op("ScatterND", g.full(g.shape(live), 0, polygons.dtype), places, ratios)

    return suppress_stepwise(g, overlaps, live, g.constant(threshold, polygons.dtype), eta, limit)


def _overlap(g: GraphBuilder, first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union. It is 0 if any of the three areas is."""
    a, b, shared = _area(g, first), _area(g, second), _shared_area(g, first, second)
    have_area = (a > 0) & (b > 0) & (shared > 0)
    return g.op("Where", have_area, shared / (a + b - shared), 0)


def _area(g: GraphBuilder, polygons: Tensor) -> Tensor:
    xs, ys = np.arange(polygons.shape[1]).reshape(-1, 2).T
    x, y, next_x, next_y = (
        g.op("Gather", polygons, columns, axis=1)
        for columns in (xs, ys, np.roll(xs, -1), np.roll(ys, -1))
    )
    sums = g.op("CumSum", x * next_y - y * next_x, g.constant(1))  # Adds in Paddle's order.
    return g.op("Abs", g.op("Gather", sums, -1, axis=1) * 0.5)


def _shared_area(g: GraphBuilder, first: Tensor, second: Tensor) -> Tensor:
    """Cuts every edge wherever another crosses it, and sums over the pieces that bound both."""
    edges = _edges(g, first, second)
    cuts, counts = _crossings(g, edges)
    x, y = (
        g.cast(g.op("Unsqueeze", start, [2]) + g.op("Unsqueeze", step, [2]) * cuts, first.dtype)
        for start, step in ((edges.x, edges.dx), (edges.y, edges.dy))
    )
    next_x, next_y = (g.op("Slice", each, [1], [edges.x.shape[1]], [2]) for each in (x, y))
    x, y, counts = (g.op("Slice", each, [0], [-1], [2]) for each in (x, y, counts))
    terms = g.cast(x * next_y - y * next_x, "float64") * _directions(g, counts)
    return g.cast(g.op("Abs", g.op("ReduceSum", terms, [1, 2], keepdims=0) * 0.5), first.dtype)


def _edges(g: GraphBuilder, first: Tensor, second: Tensor) -> _Edges:
    """In float64, which tells exactly on which side of an edge a float32 corner is."""
    size, both = first.shape[1], g.op("Concat", first, second, axis=1)
    if both.dtype == "float64":
        both = g.cast(both - g.op("Gather", both, [0, 1] * size, axis=1), "float32")
    both = g.cast(both, "float64")
    x, y = (g.op("Gather", both, np.arange(axis, 2 * size, 2), axis=1) for axis in (0, 1))
    following = g.constant(np.roll(np.arange(size).reshape(2, -1), -1, axis=1).ravel())
    dx, dy = (g.op("Gather", each, following, axis=1) - each for each in (x, y))
    return _Edges(x, y, dx, dy, following)


def _crossings(g: GraphBuilder, edges: _Edges) -> tuple[Tensor, Tensor]:
    """Where the others cross each edge, in order from 0 to 1, and how many have up to there.

    They are counted just left and just right of the edge's line, which settles every case of shared
    corners and edges. Both results are [pairs, edges, edges].
    """
    size = edges.x.shape[1]
    x, y = (g.op("Unsqueeze", each, [1]) - g.op("Unsqueeze", each, [2]) for each in edges[:2])
    dx, dy = (g.op("Unsqueeze", each, [2]) for each in edges[2:4])
    side, along = dx * y - dy * x, dx * x + dy * y
    next_side, next_along = (g.op("Gather", a, edges.following, axis=2) for a in (side, along))
    left, right = g.op("Xor", side > 0, next_side > 0), g.op("Xor", side < 0, next_side < 0)
    cuts = (next_along * side - along * next_side) / ((side - next_side) * (dx * dx + dy * dy))
    cuts = g.op("Min", g.op("Max", g.op("Where", left | right, cuts, 0), 0), 1)
    if size > POLYGON_SIZES[0]:
        cuts = _without_loops(g, cuts)
    units = np.repeat([_FIRST, _SECOND], size // 2)
    counts = (g.cast(left, "int32") + g.cast(right, "int32") * _RIGHT) * units
    cuts, order = g.ops("TopK", 2, cuts, [size], largest=0)
    return cuts, g.op("CumSum", g.op("GatherElements", counts, order, axis=2), g.constant(2))


def _without_loops(g: GraphBuilder, cuts: Tensor) -> Tensor:
    """A loop can leave a hole, whose area Paddle adds or not by how it happens to trace it."""
    owners = np.repeat([0, 1], cuts.shape[1] // 2)
    crosses_itself = (g.op("Abs", cuts - 0.5) < 0.5 - 1e-9) & (owners == owners[:, None])
    expects = "polygons of more than four corners not to cross themselves"
    return g.require(cuts, ~crosses_itself, expects)


def _directions(g: GraphBuilder, counts: Tensor) -> Tensor:
    """1 for a piece that has the shared area on its left, -1 on its right, and else 0."""
    both = _FIRST | _SECOND
    left, right = (g.op("BitwiseAnd", side, both) for side in (counts, counts / _RIGHT))
    on_left, on_right = (g.cast(g.op("Equal", side, both), "float64") for side in (left, right))
    # Where the two outlines run together, only the first polygon's piece counts.
    bounds_first = g.op("BitwiseAnd", g.op("BitwiseXor", left, right), _FIRST)
    is_of_first = np.repeat([[_FIRST], [0]], counts.shape[1] // 2, axis=0)
    return (on_left - on_right) * g.cast(g.op("Equal", bounds_first, is_of_first), "float64")
