"""Finds each class's best boxes for the kinds of NMS, and lists those that remain.

A group is one class of one image. Groups are taken a few at a time, because a copy of all scores,
or all groups padded to the fullest, would take several times the memory that Paddle does.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jitserve_engines.compiler.lowering.ops.suppression import (
    best,
    checked_counts,
    count,
    count_by_image,
    in_parts,
    largest,
    select,
)
from jitserve_engines.compiler.lowering.sizes import flat
from jitserve_engines.graph import GraphBuilder, Tensor

_SCORES_AT_ONCE = 1 << 17
_PARTS_OF_MANY_SCORES = 16
_FEW_BOXES_ARE_ONE_IN = 8

Rescoring: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""Given boxes and scores as [groups, candidates], best first and padded with scores of -inf, it
gives new scores, with -inf for the boxes to drop."""


class Detections(NamedTuple):
    """Vectors with an entry for each detection."""

    images: Tensor
    labels: Tensor
    scores: Tensor
    rows: Tensor
    """Where each one's box is among all boxes."""

    def at(self, g: GraphBuilder, positions: Tensor) -> "Detections":
        return Detections(*(g.op("Gather", column, positions) for column in self))


class Candidates:
    """Scores are [images, classes, boxes], or [boxes, classes] with a box for each class."""

    def __init__(
        self, g: GraphBuilder, boxes: Tensor, scores: Tensor, counts: Tensor | None, size: int
    ) -> None:
        self._g = g
        self.has_box_per_class = scores.rank == 2
        by_box = g.op("Gather", g.shape(scores), [0, 1] if self.has_box_per_class else [0, 2])
        fits = g.op("Equal", g.shape(boxes), g.sizes([by_box, size]))
        checked = g.require(by_box, fits, f"as many boxes as scores, each of {size} coordinates")
        self.boxes = g.reshape(boxes, [g.op("ReduceProd", checked), size]).set_shape([-1, size])
        if self.has_box_per_class:
            scores, self._starts = _by_image(g, scores, checked_counts(g, counts, scores))
        else:
            self._starts = g.arange(g.size(scores, 0)) * g.size(scores, 2)
        self.images, self.classes, self._width = (g.size(scores, axis) for axis in range(3))
        self._scores = g.reshape(scores, [self.images * self.classes, self._width])

    def detect(self, floor: float, limit: int, background: int, rescore: Rescoring) -> Detections:
        """What `rescore` keeps of each group's `limit` best above `floor`, in order of group."""
        g = self._g
        threshold = g.cast(g.constant(floor, "float32"), self._scores.dtype)
        promising, chosen = self._promising(threshold, background)

        def among(groups: Tensor) -> list[Tensor]:
            top, places = _best_above(g, self._scores_at(groups, chosen), threshold, limit)
            groups = g.op("Unsqueeze", groups, [1])
            starts = g.op("Gather", self._starts, groups / self.classes)
            rows = _picked(g, chosen, places) + starts
            if self.has_box_per_class:
                rows = rows * self.classes + g.op("Mod", groups, self.classes)
                rows = g.op("Where", top > -math.inf, rows, 0)
            top = rescore(g.op("Gather", self.boxes, rows), top)
            columns = g.op("Expand", groups, g.shape(rows)), top, rows
            return [select(g, column, top > -math.inf) for column in columns]

        at_once = g.op("Max", g.op("Size", self._scores) / _PARTS_OF_MANY_SCORES, _SCORES_AT_ONCE)
        part = g.op("Max", at_once / g.op("Max", g.size(chosen, 0), 1), 1)
        dtypes = "int64", self._scores.dtype, "int64"
        groups, scores, rows = in_parts(g, promising, part, dtypes, among)
        return Detections(groups / self.classes, g.op("Mod", groups, self.classes), scores, rows)

    def _promising(self, threshold: Tensor, background: int) -> tuple[Tensor, Tensor]:
        """The groups and the boxes that may have a score that passes.

        A NaN could hide one from ReduceMax. If the boxes are many, it is quicker to take all.
        """
        g = self._g
        of_box = _column_maxima(g, self._scores)
        of_group = g.op("ReduceMax", self._scores, [1], keepdims=0)
        has_nan = g.op("IsNaN", g.op("ReduceSum", self._scores, [1], keepdims=0))
        labels = g.op("Mod", g.arange(g.size(of_group, 0)), g.op("Max", self.classes, 1))
        groups = ((of_group > threshold) | has_nan) & ~g.op("Equal", labels, background)
        boxes = of_box > threshold
        takes_all = (count(g, boxes) * _FEW_BOXES_ARE_ONE_IN > self._width) | (
            count(g, has_nan) > 0
        )
        return _positions(g, groups), _positions(g, boxes | takes_all)

    def _scores_at(self, groups: Tensor, columns: Tensor) -> Tensor:
        g = self._g

        def one_by_one() -> list[Tensor]:
            places = g.op("Unsqueeze", groups * self._width, [1]) + columns
            return [_picked(g, self._scores, places)]

        is_whole = g.op("Equal", g.size(columns, 0), self._width)
        return g.if_(is_whole, lambda: [g.op("Gather", self._scores, groups)], one_by_one)[0]

    def best_of_each_image(self, found: Detections, limit: int) -> Tensor:
        """Positions in `found`, by image and then from the best score down."""
        g = self._g
        counts = count_by_image(g, found.images, self.images)
        padded, starts = _by_image(g, g.op("Unsqueeze", found.scores, [1]), counts)
        top, places = best(g, padded, limit)
        return select(g, places + g.op("Unsqueeze", starts, [1, 2]), top > -math.inf)

    def results(self, found: Detections) -> tuple[Tensor, Tensor, Tensor]:
        """Rows of label, score and box; the boxes' indices; and how many each image has."""
        g = self._g
        labels, scores, rows = (g.op("Unsqueeze", column, [1]) for column in found[1:])
        boxes = g.op("Gather", self.boxes, found.rows)
        table = g.op("Concat", g.cast(labels, scores.dtype), scores, boxes, axis=1)
        counts = count_by_image(g, found.images, self.images)
        return table, g.cast(rows, "int32"), g.cast(counts, "int32")


def _column_maxima(g: GraphBuilder, x: Tensor) -> Tensor:
    """onnxruntime reduces a middle axis several times as fast as the first, so rows are stacked."""
    rows, stacks = g.size(x, 0), g.constant(1)
    for divisor in (5, 3, 2):
        stacks = g.op("Where", g.op("Equal", g.op("Mod", rows, divisor), 0), divisor, stacks)
    stacked = g.reshape(x, [stacks, rows / stacks, g.size(x, 1)])
    return g.op("ReduceMax", g.op("ReduceMax", stacked, [1], keepdims=0), [0], keepdims=0)


def _picked(g: GraphBuilder, x: Tensor, places: Tensor) -> Tensor:
    """From all of `x`, in order. Gather is slower at single numbers."""
    return g.reshape(g.op("GatherElements", flat(g, x), flat(g, places)), g.shape(places))


def _positions(g: GraphBuilder, flags: Tensor) -> Tensor:
    return flat(g, g.op("NonZero", flat(g, flags)))


def _best_above(g: GraphBuilder, scores: Tensor, threshold: Tensor, limit: int) -> list[Tensor]:
    """As `best`. Usually few pass, so they are picked out before they are sorted."""
    passing, width = _positions(g, scores > threshold), g.op("Max", g.size(scores, 1), 1)
    counts = count_by_image(g, passing / width, g.size(scores, 0))
    starts = g.op("Unsqueeze", g.op("CumSum", counts, g.constant(0), exclusive=1), [1])
    steps, last = g.arange(largest(g, counts)), g.size(passing, 0) - 1

    def at(vector: Tensor, places: Tensor) -> Tensor:
        return _picked(g, vector, g.op("Min", starts + places, last))

    padded = at(_picked(g, scores, passing), steps)
    is_score = steps < g.op("Unsqueeze", counts, [1])
    top, places = best(g, g.op("Where", is_score, padded, -math.inf), limit)
    return [top, g.op("Mod", at(passing, places), width)]


def _by_image(g: GraphBuilder, scores: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Pad [boxes, classes] to [images, classes, boxes]. Also gives each image's first box."""
    starts = g.op("CumSum", counts, g.constant(0), exclusive=1)
    steps = g.arange(largest(g, counts))
    is_box = steps < g.op("Unsqueeze", counts, [1])
    rows = g.op("Where", is_box, steps + g.op("Unsqueeze", starts, [1]), -1)
    padded = g.op("Gather", g.op("Pad", scores, [0, 0, 1, 0], -math.inf), rows)
    return g.op("Transpose", padded, perm=[0, 2, 1]), starts
