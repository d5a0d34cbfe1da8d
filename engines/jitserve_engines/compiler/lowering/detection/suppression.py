"""Greedy suppression of boxes that overlap. `boxes.py` says what a box and its `margin` are."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from jitserve_engines.compiler.lowering.detection.boxes import corners, overlap
from jitserve_engines.compiler.lowering.selection import count
from jitserve_engines.graph import GraphBuilder, Tensor

Overlap: TypeAlias = Callable[[Tensor, Tensor], Tensor]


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

    if not has_native_form(boxes, threshold, eta):
        return stepwise(boxes, live)
    irregular = g.op("Unsqueeze", live, [-1]) & ~_is_regular(g, boxes, threshold, margin)
    is_odd = g.op("ReduceMax", g.op("Flatten", g.cast(irregular, "uint8")), [1]) > 0
    kept = _suppress_natively(g, _grown(g, boxes, margin), live & ~is_odd, threshold, limit)

    odd = g.op("Gather", g.op("NonZero", is_odd), 0)
    odd_kept = stepwise(g.op("Gather", boxes, odd), g.op("Gather", live, odd))
    return g.op("ScatterND", kept, g.op("Unsqueeze", odd, [1]), odd_kept).set_shape(live.shape)


def has_native_form(boxes: Tensor, threshold: float, eta: float) -> bool:
    """Whether ONNX's op, which is far faster, can do it for regular boxes."""
    adapts = eta < 1 and threshold > 0.5
    return not adapts and boxes.dtype == "float32" and 0 < threshold <= 1


@dataclass(frozen=True)
class NativeSuppression:
    """ONNX's op on all the scores of boxes that the classes share."""

    g: GraphBuilder
    threshold: float
    margin: int

    def takes(self, boxes: Tensor) -> Tensor:
        return count(self.g, ~_is_regular(self.g, boxes, self.threshold, self.margin)) < 1

    def __call__(self, boxes: Tensor, scores: Tensor, floor: float, limit: int) -> Tensor:
        """Rows of image, class and box, in that order but for each class's best box first."""
        g = self.g
        limits = g.sizes([limit]), *(g.constant([n], "float32") for n in (self.threshold, floor))
        return g.op("NonMaxSuppression", _grown(g, boxes, self.margin), scores, *limits)


def _is_regular(g: GraphBuilder, boxes: Tensor, threshold: float, margin: int) -> Tensor:
    """For each side. ONNX's op differs on boxes without area, and on boxes so thin that the
    margin alone, across a gap of under a pixel, could make them overlap enough."""
    low, high = corners(g, boxes)
    return (high - low > margin * (1 / threshold - 1) / 2) & (high - low < math.inf)


def _grown(g: GraphBuilder, boxes: Tensor, margin: int) -> Tensor:
    return boxes + g.constant([0, 0, margin, margin], boxes.dtype) if margin else boxes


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
