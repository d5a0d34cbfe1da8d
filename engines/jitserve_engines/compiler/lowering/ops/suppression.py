"""What the detection ops share: box overlaps, greedy suppression, and boxes counted by image.

A box is the last axis: left, top, right, bottom. `margin` is 1 where the corners name whole pixels,
so that a side is one longer than their difference, and else 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from numpy.typing import DTypeLike

from jitserve_engines.graph import GraphBuilder, Tensor

Overlap: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def corners(g: GraphBuilder, boxes: Tensor) -> tuple[Tensor, Tensor]:
    return g.op("Slice", boxes, [0], [2], [-1]), g.op("Slice", boxes, [2], [4], [-1])


def coordinates(g: GraphBuilder, boxes: Tensor) -> list[Tensor]:
    return [g.op("Gather", boxes, position, axis=-1) for position in range(4)]


def area(g: GraphBuilder, boxes: Tensor, margin: int) -> Tensor:
    left, top, right, bottom = coordinates(g, boxes)
    product = (right - left + margin) * (bottom - top + margin)
    return g.op("Where", (right < left) | (bottom < top), 0, product)


def outline(g: GraphBuilder, boxes: Tensor, margin: int) -> list[Tensor]:
    """The four coordinates, and the area."""
    return [*coordinates(g, boxes), area(g, boxes, margin)]


def overlap(g: GraphBuilder, first: Tensor, second: Tensor, margin: int) -> Tensor:
    """Intersection over union, broadcast. As in Paddle, it is NaN for empty boxes that touch."""
    return overlap_of_outlines(g, outline(g, first, margin), outline(g, second, margin), margin)


def overlap_of_outlines(g: GraphBuilder, a: list[Tensor], b: list[Tensor], margin: int) -> Tensor:
    width, height = (side + margin for side in shared_sides(g, a, b))
    shared = width * height
    ratio = shared / (a[4] + b[4] - shared)
    apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    return g.op("Where", apart, 0, ratio)


def shared_sides(g: GraphBuilder, a: list[Tensor], b: list[Tensor]) -> list[Tensor]:
    """The width and height of two outlines' intersection. One is negative if they are apart."""
    return [g.op("Min", a[n + 2], b[n + 2]) - g.op("Max", a[n], b[n]) for n in (0, 1)]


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


def suppress(
    g: GraphBuilder,
    boxes: Tensor,
    live: Tensor,
    *,
    threshold: float,
    margin: int = 0,
    eta: float = 1.0,
    limit: int = -1,
    measure: Overlap | None = None,
) -> Tensor:
    """Which of the `live` [groups, boxes] remain, when each removes the later ones it overlaps.

    A group keeps at most `limit`. `measure` replaces `overlap`, for boxes that have no area.
    """

    def stepwise(boxes: Tensor, live: Tensor) -> Tensor:
        def overlaps(first: Tensor, _: Tensor) -> Tensor:
            box = g.op("GatherND", boxes, g.op("Unsqueeze", first, [1]), batch_dims=1)
            return measure(boxes, box) if measure else overlap(g, boxes, box, margin)

        return suppress_stepwise(g, overlaps, live, g.constant(threshold, boxes.dtype), eta, limit)

    adapts = eta < 1 and threshold > 0.5
    if adapts or boxes.dtype != "float32" or not 0 < threshold <= 1:
        return stepwise(boxes, live)

    # ONNX's op is far faster. It differs on boxes without area, and on boxes so thin that the
    # margin alone, across a gap of under a pixel, could make them overlap enough.
    low, high = corners(g, boxes)
    is_regular = (high - low > margin * (1 / threshold - 1) / 2) & (high - low < math.inf)
    irregular = g.cast(g.op("Unsqueeze", live, [-1]) & ~is_regular, "uint8")
    is_odd = g.op("ReduceMax", g.op("Flatten", irregular), [1]) > 0
    grown = boxes + g.constant([0, 0, margin, margin], boxes.dtype) if margin else boxes
    kept = _suppress_natively(g, grown, live & ~is_odd, threshold, limit)

    odd = g.op("Gather", g.op("NonZero", is_odd), 0)
    odd_kept = stepwise(g.op("Gather", boxes, odd), g.op("Gather", live, odd))
    return g.op("ScatterND", kept, g.op("Unsqueeze", odd, [1]), odd_kept).set_shape(live.shape)


def _suppress_natively(
    g: GraphBuilder, boxes: Tensor, live: Tensor, threshold: float, limit: int
) -> Tensor:
    width = g.size(live, 1)
    priority = g.op("Where", live, g.cast(width - g.arange(width), "float32"), 0)
    limits = g.sizes([width if limit < 0 else limit]), g.constant([threshold]), g.constant([0.5])
    chosen = g.op("NonMaxSuppression", boxes, g.op("Unsqueeze", priority, [1]), *limits)
    places = g.op("Gather", chosen, [0, 2], axis=1)
    nothing = g.full(g.shape(live), False, "bool")
    return g.op("ScatterND", nothing, places, g.full(g.shape(places, 0, 1), True, "bool"))


def suppress_stepwise(
    g: GraphBuilder, overlaps: Overlap, live: Tensor, threshold: Tensor, eta: float, limit: int
) -> Tensor:
    """Each step keeps the first live box of every group.

    `overlaps(first, live)` compares the box at position `first` of each group with its live ones.
    """
    positions = g.arange(g.size(live, 1))

    def step(_: Tensor, kept: Tensor, live: Tensor, worst: Tensor, bound: Tensor) -> list[Tensor]:
        first = g.op("ArgMax", g.cast(live, "uint8"), axis=1)
        is_first = g.op("Equal", positions, first) & live
        live = live & ~is_first
        ratio = overlaps(first, live)
        worst = g.op("Max", worst, g.op("Where", g.op("IsNaN", ratio), math.inf, ratio))
        if eta < 1:
            bound = g.op("Where", bound > 0.5, bound * eta, bound)
        live = live & (worst <= bound)
        return [count(g, live) > 0, kept | is_first, live, worst, bound]

    nothing = g.full(g.shape(live), False, "bool")
    worst = g.full(g.shape(live), -math.inf, threshold.dtype)
    most, start = g.size(live, 1) if limit < 0 else limit, [nothing, live, worst, threshold]
    return g.loop(most, start, step, count(g, live) > 0)[0].set_shape(live.shape)


def checked_counts(g: GraphBuilder, counts: Tensor | None, boxes: Tensor) -> Tensor:
    """How many of the boxes each image has, as int64. Without `counts` there is one image."""
    if counts is None:
        return g.shape(boxes, 0, 1)
    sizes = g.sizes(counts)
    total = g.size(boxes, 0)
    adds_up = g.op("Equal", g.op("ReduceSum", sizes, keepdims=0), total)
    expects = "counts of boxes per image that are not negative and add up to the number of boxes"
    return g.require(sizes, adds_up & (sizes >= 0) & (sizes <= total), expects)


def image_of_each(g: GraphBuilder, counts: Tensor | None, boxes: Tensor) -> Tensor:
    ends = g.op("CumSum", checked_counts(g, counts, boxes), g.constant(0))
    endings = count_by_image(g, ends, g.size(boxes, 0) + 1)
    return g.op("Slice", g.op("CumSum", endings, g.constant(0)), [0], [-1])


def count_by_image(g: GraphBuilder, images: Tensor, image_count: Tensor | int) -> Tensor:
    """How often each number occurs in `images`."""
    zeros, ones = g.full([image_count], 0, "int64"), g.full(g.shape(images), 1, "int64")
    return g.op("ScatterElements", zeros, images, ones, reduction="add")
