"""Finds each class's best boxes for the kinds of NMS, and lists those that remain.

A group is one class of one image. Groups are taken a few at a time, because a copy of all scores,
or all groups padded to the fullest, would take several times the memory that Paddle does.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

from jitserve_engines.compiler.lowering.detection.box_counts import checked_counts, count_by_image
from jitserve_engines.compiler.lowering.detection.suppression import NativeSuppression
from jitserve_engines.compiler.lowering.selection import best, count, in_parts, largest, select
from jitserve_engines.compiler.lowering.sizes import flat
from jitserve_engines.graph import GraphBuilder, Tensor

_SCORES_AT_ONCE = 1 << 17
_PARTS_OF_MANY_SCORES = 16
_FEW_BOXES_ARE_ONE_IN, _VERY_FEW_BOXES_ARE_ONE_IN = 8, 32
_MOST_TAKEN_NATIVELY = 2048  # Candidates in a group.
_MOST_OVERFULL = 8
"""For each image, the groups with candidates past the limit that ONNX's op is still quicker for."""
_TRIED_FOR_EACH = 3
"""Boxes in the first try, for each detection that is wanted."""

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


class _Peaks(NamedTuple):
    of_box: Tensor
    has_nan: Tensor
    """For each group. A NaN could hide a score from ReduceMax."""

    @classmethod
    def of(cls, g: GraphBuilder, scores: Tensor) -> "_Peaks":
        sums = g.op("ReduceSum", scores, [1], keepdims=0)
        return cls(_column_maxima(g, scores), g.op("IsNaN", sums))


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

    def detect(
        self,
        floor: float,
        limit: int,
        background: int,
        rescore: Rescoring,
        wanted: int,
        native: NativeSuppression | None = None,
    ) -> Detections:
        """What `rescore` keeps of each group's `limit` best above `floor`, in order of group.

        It may leave out all but an image's `wanted` best, unless that is negative. `native` does
        the same as `rescore`, but knows no `limit`.
        """
        g = self._g
        threshold = g.cast(g.constant(floor, "float32"), self._scores.dtype)
        peaks = _Peaks.of(g, self._scores)
        if wanted <= 0 or floor < 0 or background >= 0:  # A background is most boxes' peak.
            return self._listed(*self._above(threshold, peaks, limit, background, rescore))
        in_two_tries = partial(self._in_two_tries, threshold, peaks, limit, rescore, wanted)
        if native is None or self.has_box_per_class or limit == 0:
            return self._listed(*in_two_tries())
        suits, overfull = self._suits(native, threshold, peaks, limit)
        natively = partial(self._natively, native, floor, wanted, limit, overfull.set_shape([-1]))
        found = g.if_(suits, natively, in_two_tries)
        return self._listed(*(column.set_shape([-1]) for column in found))

    def _suits(
        self, native: NativeSuppression, threshold: Tensor, peaks: _Peaks, limit: int
    ) -> list[Tensor]:
        """Whether `native` is exact and quick here, and the groups with over `limit` candidates.

        Of very few boxes, it is quicker to pick them out.
        """
        g = self._g
        passing = flat(g, peaks.of_box > threshold)

        def by_counting() -> list[Tensor]:
            boxes = g.reshape(self.boxes, [self.images, self._width, 4])
            is_regular = native.takes(g.op("Compress", boxes, passing, axis=1))
            groups = _positions(g, g.op("ReduceMax", self._scores, [1], keepdims=0) > threshold)
            counts = self._counts_above(groups, threshold)
            overfull = g.op("Compress", groups, counts > (self._width if limit < 0 else limit))
            is_quick = largest(g, counts) <= _MOST_TAKEN_NATIVELY
            are_few = g.size(overfull, 0) <= self.images * _MOST_OVERFULL
            return [is_regular & is_quick & are_few, overfull]

        are_several = count(g, passing) * _VERY_FEW_BOXES_ARE_ONE_IN > self._width
        may_suit = are_several & (count(g, peaks.has_nan) < 1)
        return g.if_(may_suit, by_counting, lambda: [g.constant(False), g.constant([], "int64")])

    def _counts_above(self, groups: Tensor, threshold: Tensor) -> Tensor:
        g = self._g

        def of(some: Tensor) -> list[Tensor]:
            passing = g.cast(g.op("Gather", self._scores, some) > threshold, "float32")
            return [g.cast(g.op("ReduceSum", passing, [1], keepdims=0), "int64")]

        part = g.op("Max", _SCORES_AT_ONCE / self._width, 1)
        return in_parts(g, groups, part, ["int64"], of)[0]

    def _natively(
        self, native: NativeSuppression, floor: float, wanted: int, limit: int, overfull: Tensor
    ) -> list[Tensor]:
        """No box is changed by worse ones, so those past `limit` can be dropped afterwards."""
        g = self._g
        boxes = g.reshape(self.boxes, [self.images, self._width, 4])
        scores = g.reshape(self._scores, [self.images, self.classes, self._width])
        kept = native(boxes, scores, floor, wanted)
        images, labels, places = (g.op("Gather", kept, column, axis=1) for column in range(3))
        groups = images * self.classes + labels
        top = _picked(g, self._scores, groups * self._width + places)
        columns = [groups, top, images * self._width + places]

        def within_limit() -> list[Tensor]:
            stay = self._are_among_best(groups, places, limit, overfull)
            return [g.op("Compress", column, stay) for column in columns]

        if limit < 0:
            return columns
        return g.if_(g.size(overfull, 0) > 0, within_limit, lambda: columns)

    def _are_among_best(
        self, groups: Tensor, places: Tensor, limit: int, overfull: Tensor
    ) -> Tensor:
        """Whether each of these candidates is one of its group's `limit` best."""
        g = self._g
        scores = g.op("Gather", self._scores, overfull)
        first = best(g, scores, limit)[1]
        nothing = g.full(g.shape(scores), False, "bool")
        marks = g.full(g.shape(first), True, "bool")
        is_best = g.op("ScatterElements", nothing, first, marks, axis=1)
        unlisted = g.full(g.shape(self._scores, 0, 1), -1, "int64")
        row_of_group = g.op("ScatterElements", unlisted, overfull, g.arange(g.size(overfull, 0)))
        rows = g.op("Gather", row_of_group, groups)
        return (rows < 0) | _picked(g, is_best, g.op("Max", rows, 0) * self._width + places)

    def _in_two_tries(
        self, threshold: Tensor, peaks: _Peaks, limit: int, rescore: Rescoring, wanted: int
    ) -> list[Tensor]:
        """No box is changed by worse ones, so the first try takes only the best."""
        g = self._g

        def attempt(_: Tensor, bar: Tensor, *__: Tensor) -> list[Tensor]:
            groups, scores, rows = self._above(bar, peaks, limit, -1, rescore)
            sure = g.op("Compress", groups, scores > bar, axis=0) / self.classes
            lacking = count(g, count_by_image(g, sure, self.images) < wanted)
            return [(bar > threshold) & (lacking > 0), threshold, groups, scores, rows]

        first = _bar_for(g, peaks.of_box, threshold, self.images * (wanted * _TRIED_FOR_EACH))
        nothing = [g.constant([], dtype) for dtype in ("int64", self._scores.dtype, "int64")]
        return g.loop(2, [first, *nothing], attempt, g.constant(True))[1:]

    def _listed(self, groups: Tensor, scores: Tensor, rows: Tensor) -> Detections:
        labels = self._g.op("Mod", groups, self.classes)
        return Detections(groups / self.classes, labels, scores, rows)

    def _above(
        self, threshold: Tensor, peaks: _Peaks, limit: int, background: int, rescore: Rescoring
    ) -> list[Tensor]:
        """The groups, scores and rows of the detections."""
        g = self._g
        promising, chosen = self._promising(threshold, peaks, background)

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
        return in_parts(g, promising, part, dtypes, among)

    def _promising(
        self, threshold: Tensor, peaks: _Peaks, background: int
    ) -> tuple[Tensor, Tensor]:
        """The groups and the boxes that may have a score that passes.

        If the boxes are many, it is quicker to take all. If very few, to take all groups.
        """
        g = self._g
        boxes = peaks.of_box > threshold
        passing = g.op("Where", count(g, peaks.has_nan) > 0, self._width, count(g, boxes))

        def by_their_peaks() -> list[Tensor]:
            return [(g.op("ReduceMax", self._scores, [1], keepdims=0) > threshold) | peaks.has_nan]

        def all_or_none() -> list[Tensor]:
            return [g.op("Expand", passing > 0, g.shape(peaks.has_nan))]

        are_several = passing * _VERY_FEW_BOXES_ARE_ONE_IN > self._width
        groups = g.if_(are_several, by_their_peaks, all_or_none)[0].set_shape([-1])
        if background >= 0:
            labels = g.op("Mod", g.arange(g.size(groups, 0)), g.op("Max", self.classes, 1))
            groups = groups & ~g.op("Equal", labels, background)
        takes_all = passing * _FEW_BOXES_ARE_ONE_IN > self._width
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


def _bar_for(g: GraphBuilder, peaks: Tensor, threshold: Tensor, tried: Tensor) -> Tensor:
    """A threshold that about `tried` boxes pass, if that leaves out most. Any would be safe."""
    is_passing = peaks > threshold

    def raised() -> list[Tensor]:
        passing = g.op("Compress", peaks, is_passing, axis=0)
        top = g.ops("TopK", 2, passing, g.sizes([tried]), sorted=0)[0]
        return [g.op("ReduceMin", top, keepdims=0)]

    is_worth_it = (count(g, is_passing) > 2 * tried) & (tried > 0)
    return g.if_(is_worth_it, raised, lambda: [threshold])[0]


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
