"""The kinds of non-maximum suppression."""

import math
from collections.abc import Sequence

from jitserve_engines.compiler.lowering.detection.boxes import area, overlap
from jitserve_engines.compiler.lowering.detection.candidates import Candidates
from jitserve_engines.compiler.lowering.detection.decay import decay_of_groups
from jitserve_engines.compiler.lowering.detection.polygons import POLYGON_SIZES, suppress_polygons
from jitserve_engines.compiler.lowering.detection.suppression import (
    NativeSuppression,
    has_native_form,
    suppress,
)
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.selection import ascending, count
from jitserve_engines.formats.program import Variable
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC


@lowers("nms")
def nms(g: GraphBuilder, boxes: Tensor, *, threshold: float = 1.0) -> Tensor:
    def measure(first: Tensor, second: Tensor) -> Tensor:
        have_area = (area(g, first, 0) > 0) & (area(g, second, 0) > 0)
        return g.op("Where", have_area, overlap(g, first, second, 0), 0)

    live = g.full([1, g.size(boxes, 0)], True, "bool")
    kept = suppress(g, g.op("Unsqueeze", boxes, [0]), live, threshold=threshold, measure=measure)
    return g.op("Gather", g.op("NonZero", kept), 1)


@lowers(
    "multiclass_nms3",
    limits="polygons are finite, and do not cross themselves if they have more than four corners; "
    "those in float64 are intersected to seven digits",
)
def multiclass_nms3(
    g: GraphBuilder,
    boxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    declared: Sequence[Variable | None],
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
    size = _box_size(boxes, declared[0], (4, *POLYGON_SIZES) if scores.rank == 3 else (4,))
    margin, native = 0 if normalized else 1, None
    if size == 4 and has_native_form(boxes, nms_threshold, nms_eta):
        native = NativeSuppression(g, nms_threshold, margin)

    def keep_apart(members: Tensor, top: Tensor) -> Tensor:
        live = top > -math.inf
        if size == 4:
            kept = suppress(
                g,
                members,
                live,
                threshold=nms_threshold,
                margin=margin,
                eta=nms_eta,
                limit=keep_top_k,
            )
        else:
            kept = suppress_polygons(g, members, live, nms_threshold, nms_eta, keep_top_k)
        return g.op("Where", kept, top, -math.inf)

    candidates = Candidates(g, boxes, scores, rois_num, size)
    found = candidates.detect(
        score_threshold, nms_top_k, background_label, keep_apart, keep_top_k, native
    )
    if keep_top_k > -1:
        chosen = candidates.best_of_each_image(found, keep_top_k)
        found = found.at(g, g.op("Gather", chosen, ascending(g, chosen)))
    if candidates.has_box_per_class:  # Here a class lists its boxes in their given order.
        groups = found.images * candidates.classes + found.labels
        found = found.at(g, ascending(g, groups * g.size(candidates.boxes, 0) + found.rows))
    table, index, counts = candidates.results(found)
    if marks_empty:
        is_empty = g.op("Equal", g.size(table, 0), 0)
        mark = g.constant([[-1]], table.dtype)
        table = g.if_(is_empty, lambda: [mark], lambda: [table])[0]
        counts = counts + g.cast(is_empty & g.op("Equal", g.arange(candidates.images), 0), "int32")
    return table, index, counts


def _box_size(boxes: Tensor, table: Variable | None, known: Sequence[int]) -> int:
    """Where the graph does not show it, the declared result may: a row has two entries more."""
    size = boxes.shape[-1]
    if size == DYNAMIC:
        size = table.shape[-1] - 2 if table and table.shape else 4
        return size if size in known else 4
    if size not in known:
        raise Refusal(f"boxes of {size} coordinates are not supported")
    return size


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
    margin, sigma = 0 if normalized else 1, gaussian_sigma if use_gaussian else None

    def lower_scores(members: Tensor, top: Tensor) -> Tensor:
        is_box = top > -math.inf
        sizes, order = g.ops("TopK", 2, count(g, is_box, 1), g.shape(top, 0, 1))
        decay = decay_of_groups(g, g.op("Gather", members, order), sizes, margin, sigma)
        decayed = top * g.op("Gather", decay, ascending(g, order))
        return g.op("Where", is_box & (decayed > post_threshold), decayed, -math.inf)

    candidates = Candidates(g, boxes, scores, None, _box_size(boxes, None, (4,)))
    found = candidates.detect(
        score_threshold, nms_top_k, background_label, lower_scores, keep_top_k
    )
    return candidates.results(found.at(g, candidates.best_of_each_image(found, keep_top_k)))
