"""Proposing regions of interest, sorting them into pyramid levels, and pooling over them."""

import math
from collections.abc import Sequence

from jitserve_engines.compiler.lowering.detection.box_counts import count_by_image, image_of_each
from jitserve_engines.compiler.lowering.detection.boxes import area, corners
from jitserve_engines.compiler.lowering.detection.suppression import suppress
from jitserve_engines.compiler.lowering.ops.anchors import clip_boxes, decode_boxes
from jitserve_engines.compiler.lowering.ops.unary import round_
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.selection import ascending, best, count, select
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType

_LARGEST_LOG_SCALE = math.log(1000 / 16)
# roi_align takes about 50 bytes a pixel of a box, however small the feature map is.
_LARGEST_REGION = 2**22
_MOST_LEVELS = 64  # Each halves the image.
_ONE_IMAGE = "for several images, the boxes' counts are an operand or come from the boxes' op"


def _images_of_boxes(g: GraphBuilder, x: Tensor, boxes: Tensor, counts: Tensor | None) -> Tensor:
    images = 1 if counts is None else g.op("Size", counts)
    expects = "one image a call" if counts is None else "one count of boxes for each image"
    return g.require(image_of_each(g, counts, boxes), g.op("Equal", g.size(x, 0), images), expects)


@lowers("roi_align", limits=_ONE_IMAGE)
def roi_align(
    g: GraphBuilder,
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    low, high = corners(g, boxes)
    sides = g.op("Abs", high - low) * spatial_scale + [pooled_width, pooled_height]
    bound = _LARGEST_REGION if sampling_ratio <= 0 else math.inf
    is_bounded = g.op("ReduceProd", sides, [1]) < bound
    boxes = g.require(boxes, is_bounded, "boxes that are finite and not far larger than the image")
    images = _images_of_boxes(g, x, boxes, boxes_num)

    def pooled(regions: Tensor) -> Tensor:
        return g.op(
            "RoiAlign",
            x,
            regions,
            images,
            output_height=pooled_height,
            output_width=pooled_width,
            spatial_scale=spatial_scale,
            sampling_ratio=max(sampling_ratio, 0),
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        )

    if sampling_ratio > 0 or not aligned:
        return pooled(boxes)
    # A side of no length has no samples, and Paddle's mean of none is NaN.
    low, high = corners(g, boxes * spatial_scale - 0.5)
    samples = g.op("Ceil", (high - low) / [pooled_width, pooled_height])
    is_empty = g.op("Equal", g.op("ReduceProd", samples, [1]), 0)
    boxes = g.require(boxes, is_empty | (samples > 0), "boxes that are not inside out")
    return g.if_(
        count(g, is_empty) > 0,
        lambda: [pooled(boxes) + g.op("Unsqueeze", _nan_where(g, is_empty, x.dtype), [2, 3])],
        lambda: [pooled(boxes)],
    )[0]


def _nan_where(g: GraphBuilder, flags: Tensor, dtype: DType) -> Tensor:
    return g.op("Where", flags, g.constant(math.nan, dtype), 0)


@lowers("roi_pool", limits=f"{_ONE_IMAGE}; not float64")
def roi_pool(
    g: GraphBuilder,
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    images = g.op("Unsqueeze", _images_of_boxes(g, x, boxes, boxes_num), [1])
    boxes = g.require(boxes, g.op("Abs", boxes * spatial_scale) < 2**29, "finite boxes")
    regions = g.op("Concat", g.cast(images, boxes.dtype), boxes, axis=1)
    shape = [pooled_height, pooled_width]
    return g.op("MaxRoiPool", x, regions, pooled_shape=shape, spatial_scale=spatial_scale)


@lowers("psroi_pool", limits=f"{_ONE_IMAGE}; finite features")
def psroi_pool(
    g: GraphBuilder,
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Each bin is a mean over its own channels, from four entries of a table of running sums."""
    low, high = corners(g, round_(g, boxes, half_away=True))
    low, high = low * spatial_scale, (high + 1) * spatial_scale
    bins = g.op("Max", high - low, 0.1) / [pooled_width, pooled_height]
    extent, all_bins = g.op("Gather", g.shape(x), [3, 2]), pooled_height * pooled_width
    images = _images_of_boxes(g, x, boxes, boxes_num)
    has_channels = g.op("Equal", g.size(x, 1), output_channels * all_bins)
    images = g.require(images, has_channels, "as many channels for each bin of psroi_pool")

    # One bin at a time, since the tables of all would take several times the features' memory.
    def one_bin(step: Tensor) -> list[Tensor]:
        place = g.cast(g.sizes([g.op("Mod", step, pooled_width), step / pooled_width]), boxes.dtype)
        start, end = (
            g.op("Min", g.op("Max", g.cast(edge, "int64"), 0), extent)
            for edge in (g.op("Floor", bins * place + low), g.op("Ceil", bins * (place + 1) + low))
        )
        planes = g.op("Slice", x, g.sizes([step]), g.shape(x, 1, 2), [1], [all_bins])
        return [_means(g, planes, images, start, end)]

    means = g.op("Transpose", g.loop(all_bins, [], one_bin)[0], perm=[1, 2, 0])
    return g.reshape(means, [g.size(boxes, 0), output_channels, pooled_height, pooled_width])


def _means(g: GraphBuilder, x: Tensor, images: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The mean of each channel over rectangles of whole pixels, as [rectangles, channels]."""
    x = g.require(x, g.op("Abs", x) < math.inf, "finite values for psroi_pool")
    sums = g.op("Pad", g.op("Transpose", x, perm=[0, 2, 3, 1]), [0, 1, 1, 0, 0, 0, 0, 0])
    sums = g.op("CumSum", g.op("CumSum", g.cast(sums, "float64"), g.constant(1)), g.constant(2))
    (left, right), (top, bottom) = (
        [g.op("Gather", edge, [axis], axis=1) for edge in (start, end)] for axis in (0, 1)
    )

    def row_sum(row: Tensor) -> Tensor:
        last, first = (
            g.op("GatherND", sums, g.op("Concat", g.op("Unsqueeze", images, [1]), row, n, axis=1))
            for n in (right, left)
        )
        return last - first

    pixels = g.cast(g.op("Max", (right - left) * (bottom - top), 1), "float64")
    return g.cast((row_sum(bottom) - row_sum(top)) / pixels, x.dtype)


@lowers(
    "generate_proposals",
    limits="`nms_thresh` above 0; equal scores keep their given order, which Paddle leaves open",
)
def generate_proposals(
    g: GraphBuilder,
    scores: Tensor,
    deltas: Tensor,
    image_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    has_scale: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """With `has_scale`, as in the op's first version, `min_size` is in unscaled pixels."""
    if nms_thresh <= 0:
        raise Refusal("nms_thresh must be above 0, or the order of its proposals is undefined")
    images, margin = g.size(scores, 0), int(pixel_offset)
    total = g.op("ReduceProd", g.shape(scores, 1))
    scores, deltas = (g.op("Transpose", each, perm=[0, 2, 3, 1]) for each in (scores, deltas))
    top, places = best(g, g.reshape(scores, [images, total]), pre_nms_top_n or -1)
    anchors, variances = (
        g.op("Gather", g.reshape(each, [-1, 4]), places) for each in (anchors, variances)
    )
    rows = places + g.op("Unsqueeze", g.arange(images) * total, [1])
    deltas = variances * g.op("Gather", g.reshape(deltas, [-1, 4]), rows)
    deltas = g.op("Min", deltas, [math.inf, math.inf, _LARGEST_LOG_SCALE, _LARGEST_LOG_SCALE])
    extent = g.op("Gather", image_shape, [[1, 0]], axis=1)
    boxes = clip_boxes(g, decode_boxes(g, anchors, deltas, margin), extent - margin)

    low, high = corners(g, boxes)
    sides = (high - low) / g.op("Gather", image_shape, [[2]], axis=1) if has_scale else high - low
    fits = sides + margin >= max(min_size, 1)
    if pixel_offset:
        fits = fits & (low + (high - low + 1) * 0.5 <= extent)
    live = g.op("Equal", count(g, fits, 2), 2) & (top > -math.inf)
    limit = post_nms_top_n or -1
    kept = suppress(g, boxes, live, threshold=nms_thresh, margin=margin, eta=eta, limit=limit)

    # An image without proposals gets one of zeros.
    is_empty = g.op("Unsqueeze", g.op("Equal", count(g, kept, 1), 0), [1])
    kept = g.op("Concat", kept, is_empty, axis=1)
    table = g.op("Concat", boxes, g.op("Unsqueeze", top, [2]), axis=2)
    table = select(g, g.op("Pad", table, [0, 0, 0, 0, 1, 0]), kept).set_shape([-1, 5])
    proposals, probabilities = g.ops("Split", 2, table, [4, 1], axis=1)
    return proposals, probabilities, g.cast(count(g, kept, 1), "int32")


def _count_by_image(g: GraphBuilder, images: Tensor, image_count: Tensor | int) -> Tensor:
    return g.cast(count_by_image(g, images, image_count), "int32")


@lowers("distribute_fpn_proposals", limits=_ONE_IMAGE)
def distribute_fpn_proposals(
    g: GraphBuilder,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    if not 0 <= max_level - min_level < _MOST_LEVELS:
        raise Refusal(f"its levels run from {min_level} to {max_level}")
    scales = g.op("Sqrt", area(g, boxes, int(pixel_offset))) / refer_scale + 1e-6
    exponents = g.cast(g.op("Log", g.cast(scales, "float64")) / math.log(2), boxes.dtype)
    levels = g.cast(g.op("Floor", exponents + refer_level), "int64")
    levels = g.op("Clip", levels, min_level, max_level)
    images = image_of_each(g, boxes_num, boxes)
    image_count = 1 if boxes_num is None else g.op("Size", boxes_num)
    members = [
        g.op("Gather", g.op("NonZero", g.op("Equal", levels, level)), 0)
        for level in range(min_level, max_level + 1)
    ]
    restore = ascending(g, g.op("Concat", *members, axis=0))
    return (
        [g.op("Gather", boxes, rows) for rows in members],
        [_count_by_image(g, g.op("Gather", images, rows), image_count) for rows in members],
        g.cast(g.op("Unsqueeze", restore, [1]), "int32"),
    )


@lowers("collect_fpn_proposals", limits=f"{_ONE_IMAGE}; equal scores keep their given order")
def collect_fpn_proposals(
    g: GraphBuilder,
    boxes: list[Tensor],
    scores: list[Tensor],
    boxes_num: list[Tensor] | None = None,
    *,
    post_nms_topn: int,
) -> tuple[Tensor, Tensor]:
    given: Sequence[Tensor | None] = boxes_num if boxes_num else [None for _ in boxes]
    pairs = zip(given, boxes, strict=True)
    images = g.op("Concat", *(image_of_each(g, *pair) for pair in pairs), axis=0)
    _, rows = best(g, g.reshape(g.op("Concat", *scores, axis=0), [-1]), post_nms_topn)
    images = g.op("Gather", images, rows)
    rows = g.op("Gather", rows, ascending(g, images))
    counts = _count_by_image(g, images, g.op("Size", boxes_num[0]) if boxes_num else 1)
    return g.op("Gather", g.op("Concat", *boxes, axis=0), rows), counts
