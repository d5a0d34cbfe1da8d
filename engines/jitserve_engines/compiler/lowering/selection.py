"""Counts, ranks and picks entries, where their number is known only at run time."""

import math
from collections.abc import Callable, Sequence

from numpy.typing import DTypeLike

from jitserve_engines.graph import GraphBuilder, Tensor


def count(g: GraphBuilder, flags: Tensor, axis: int | None = None) -> Tensor:
    """onnxruntime sums floats several times as fast as integers."""
    axes = None if axis is None else [axis]
    return g.cast(g.op("ReduceSum", g.cast(flags, "float64"), axes, keepdims=0), "int64")


def largest(g: GraphBuilder, counts: Tensor) -> Tensor:
    """The largest of some counts, or 0 if there are none."""
    return g.op("ReduceMax", g.sizes([counts, 0]), keepdims=0)


def select(g: GraphBuilder, x: Tensor, flags: Tensor) -> Tensor:
    """The entries of `x` where `flags`, which has its leading axes, is true."""
    rows = g.reshape(x, [g.op("Size", flags), g.shape(x, flags.rank)])
    return g.op("Compress", rows, g.reshape(flags, [g.op("Size", flags)]), axis=0)


def best(g: GraphBuilder, scores: Tensor, limit: int) -> list[Tensor]:
    """Scores and positions of the best along the last axis, the earlier one first in a tie.

    A score of -inf marks no candidate, and a negative `limit` is none. The result is only as wide
    as the fullest row needs.
    """
    width = largest(g, count(g, scores > -math.inf, -1))
    return g.ops("TopK", 2, scores, g.sizes([width if limit < 0 else g.op("Min", width, limit)]))


def ascending(g: GraphBuilder, keys: Tensor) -> Tensor:
    """The positions that sort a vector, the earlier one first in a tie."""
    return g.ops("TopK", 2, keys, g.shape(keys), largest=0)[1]


def in_parts(
    g: GraphBuilder,
    items: Tensor,
    size: Tensor | int,
    dtypes: Sequence[DTypeLike],
    compute: Callable[[Tensor], Sequence[Tensor]],
) -> list[Tensor]:
    """Joins the vectors that `compute` gives for `size` items at a time, to bound its memory."""

    def add_part(step: Tensor, *so_far: Tensor) -> list[Tensor]:
        part = g.op("Slice", items, g.sizes([step * size]), g.sizes([(step + 1) * size]))
        return [g.op("Concat", *pair, axis=0) for pair in zip(so_far, compute(part), strict=True)]

    steps = (g.size(items, 0) + (size - 1)) / size
    return g.loop(steps, [g.constant([], dtype) for dtype in dtypes], add_part)
