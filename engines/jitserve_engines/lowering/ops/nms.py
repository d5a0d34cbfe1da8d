"""The kinds of non-maximum suppression.

Candidates are held as [images, classes, candidates], best first and padded with scores of -inf.
"""

import math
from typing import NamedTuple

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.lowering.ops.suppression import (
    area,
    best,
    checked_counts,
    count,
    largest,
    overlap,
    select,
    suppress,
)
from jitserve_engines.lowering.registry import Refusal, lowers
from jitserve_engines.signature import DYNAMIC


class Candidates(NamedTuple):
    scores: Tensor
    rows: Tensor
    """Where each one's box is in `boxes`."""
    boxes: Tensor
    """All boxes, as [boxes, 4]."""


@lowers("nms")
def nms(g: GraphBuilder, boxes: Tensor, *, threshold: float = 1.0) -> Tensor:
    def measure(first: Tensor, second: Tensor) -> Tensor:
        have_area = (area(g, first, 0) > 0) & (area(g, second, 0) > 0)
        return g.op("Where", have_area, overlap(g, first, second, 0), 0)

    live = g.full([1, g.size(boxes, 0)], True, "bool")
    kept = suppress(g, g.op("Unsqueeze", boxes, [0]), live, threshold=threshold, measure=measure)
    return g.op("Gather", g.op("NonZero", kept), 1)


@lowers("multiclass_nms3", limits="boxes of four coordinates, not polygons")
def multiclass_nms3(
    g: GraphBuilder,
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    marks_empty: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """With `marks_empty`, as in the op's first version, finding nothing gives [[-1]]."""
    found = _candidates(g, boxes, scores, rois_num, score_threshold, nms_top_k, background_label)
    images, classes, width = (g.size(found.scores, axis) for axis in range(3))
    kept = suppress(
        g,
        g.op("Gather", found.boxes, g.reshape(found.rows, [images * classes, width])),
        g.reshape(found.scores > -math.inf, [images * classes, width]),
        threshold=nms_threshold,
        margin=0 if normalized else 1,
        eta=nms_eta,
        limit=keep_top_k,
    )
    kept = g.reshape(kept, [images, classes * width])
    if keep_top_k > -1:
        remaining = g.op("Where", kept, g.reshape(found.scores, g.shape(kept)), -math.inf)
        top, places = best(g, remaining, keep_top_k)
        nothing = g.full(g.shape(kept), False, "bool")
        kept = g.op("ScatterElements", nothing, places, top > -math.inf, axis=1)
    chosen = g.op("Gather", g.op("NonZero", g.reshape(kept, [g.op("Size", kept)])), 0)
    if scores.rank == 2:  # Here a class lists its boxes in their given order, not by score.
        key = chosen / g.op("Max", width, 1) * g.size(found.boxes, 0) + _at(g, found.rows, chosen)
        chosen = g.op("Gather", chosen, g.ops("TopK", 2, key, g.shape(key), largest=0)[1])
    table, index = _detections(g, found, chosen)
    counts = count(g, kept, 1)
    if marks_empty:
        is_empty = g.op("Equal", g.size(chosen, 0), 0)
        mark = g.constant([[-1]], table.dtype)
        table = g.if_(is_empty, lambda: [mark], lambda: [table])[0]
        counts = counts + g.cast(is_empty & g.op("Equal", g.arange(images), 0), "int64")
    return table, index, g.cast(counts, "int32")


@lowers("matrix_nms", limits="equal scores keep their given order, which Paddle leaves open")
def matrix_nms(
    g: GraphBuilder,
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    found = _candidates(g, boxes, scores, None, score_threshold, nms_top_k, background_label)
    images, classes, width = (g.size(found.scores, axis) for axis in range(3))
    live = found.scores > -math.inf
    rows = g.reshape(found.rows, [images * classes, width])
    sizes = g.sizes(count(g, live, 2))
    groups = g.op("Gather", g.op("NonZero", sizes), 0)

    # One class at a time: the matrices of all classes, padded to the largest, can take gigabytes.
    def decay_group(step: Tensor, decays: Tensor) -> list[Tensor]:
        group = g.op("Gather", groups, step)
        size = g.sizes([g.op("Gather", sizes, group)])
        members = g.op("Gather", found.boxes, g.op("Slice", g.op("Gather", rows, group), [0], size))
        decay = _decay(g, members, 0 if normalized else 1, gaussian_sigma if use_gaussian else None)
        return [g.op("Concat", decays, decay, axis=0)]

    decays = g.loop(g.size(groups, 0), [g.constant([], scores.dtype)], decay_group)[0]
    decayed = select(g, found.scores, live) * decays
    decayed = g.op("Where", decayed > post_threshold, decayed, -math.inf)
    decayed = g.op("ScatterND", found.scores, g.op("Transpose", g.op("NonZero", live)), decayed)
    top, places = best(g, g.reshape(decayed, [images, classes * width]), keep_top_k)
    starts = g.op("Unsqueeze", g.arange(images) * (classes * width), [1])
    chosen = select(g, places + starts, top > -math.inf)
    table, index = _detections(g, found._replace(scores=decayed), chosen)
    return table, index, g.cast(count(g, top > -math.inf, 1), "int32")


def _decay(g: GraphBuilder, boxes: Tensor, margin: int, sigma: float | None) -> Tensor:
    """The factor by which better boxes lower each box's score. NaN counts for nothing."""
    ratio = overlap(g, g.op("Unsqueeze", boxes, [1]), boxes, margin)
    order = g.arange(g.size(boxes, 0))
    is_better = order < g.op("Unsqueeze", order, [1])
    worst = g.op("ReduceMax", g.op("Where", is_better & (ratio > 0), ratio, 0), [1], keepdims=0)
    if sigma is None:
        decay = (1 - ratio) / (1 - worst)
    else:
        decay = g.op("Exp", (worst * worst - ratio * ratio) * sigma)
    return g.op("ReduceMin", g.op("Where", is_better & (decay < 1), decay, 1), [1], keepdims=0)


def _candidates(
    g: GraphBuilder,
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    threshold: float,
    limit: int,
    background: int,
) -> Candidates:
    """Scores are [images, classes, boxes], or [boxes, classes] with a box for each class."""
    if boxes.shape[-1] not in (4, DYNAMIC):
        raise Refusal(f"boxes of {boxes.shape[-1]} coordinates are not supported")
    has_box_per_class = scores.rank == 2
    by_box = g.shape(scores) if has_box_per_class else g.op("Gather", g.shape(scores), [0, 2])
    fits = g.op("Equal", g.shape(boxes), g.sizes([by_box, 4]))
    boxes = g.require(boxes, fits, "as many boxes as scores, each of four coordinates")
    classes = g.size(scores, 1)
    labels = g.op("Unsqueeze", g.arange(classes), [1])
    if has_box_per_class:
        scores, starts = _by_image(g, scores, checked_counts(g, rois_num, scores))
    else:
        starts = g.arange(g.size(scores, 0)) * g.size(scores, 2)
    floor = g.op("Where", g.op("Equal", labels, background), math.inf, g.constant(threshold))
    passed = g.op("Where", scores > g.cast(floor, scores.dtype), scores, -math.inf)
    top, places = best(g, passed, limit)
    rows = places + g.op("Unsqueeze", starts, [1, 2])
    if has_box_per_class:
        rows = g.op("Where", top > -math.inf, rows * classes + labels, 0)
    return Candidates(top, rows, g.reshape(boxes, [-1, 4]))


def _by_image(g: GraphBuilder, scores: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Pad [boxes, classes] to [images, classes, boxes]. Also gives each image's first box."""
    starts = g.op("CumSum", counts, g.constant(0), exclusive=1)
    steps = g.arange(largest(g, counts))
    is_box = steps < g.op("Unsqueeze", counts, [1])
    rows = g.op("Where", is_box, steps + g.op("Unsqueeze", starts, [1]), 0)
    padded = g.op("Where", g.op("Unsqueeze", is_box, [2]), g.op("Gather", scores, rows), -math.inf)
    return g.op("Transpose", padded, perm=[0, 2, 1]), starts


def _at(g: GraphBuilder, x: Tensor, positions: Tensor) -> Tensor:
    return g.op("Gather", g.reshape(x, [g.op("Size", x)]), positions)


def _detections(g: GraphBuilder, found: Candidates, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of label, score and box for positions among the candidates, and the boxes' indices."""
    classes, width = (g.op("Max", g.size(found.scores, axis), 1) for axis in (1, 2))
    column = g.op("Unsqueeze", chosen, [1])
    labels = g.cast(g.op("Mod", column / width, classes), found.scores.dtype)
    boxes = g.op("Gather", found.boxes, _at(g, found.rows, chosen))
    table = g.op("Concat", labels, _at(g, found.scores, column), boxes, axis=1)
    return table, g.cast(_at(g, found.rows, column), "int32")
