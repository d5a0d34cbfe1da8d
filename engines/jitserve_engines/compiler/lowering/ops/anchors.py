"""Anchor boxes, and the decoding of boxes from a detector's raw output."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.detection.box_counts import image_of_each
from jitserve_engines.compiler.lowering.detection.boxes import corners
from jitserve_engines.compiler.lowering.elementary import apply
from jitserve_engines.compiler.lowering.ops.unary import round_
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType


def _extent(g: GraphBuilder, x: Tensor, dtype: DType) -> Tensor:
    """An image's width and height."""
    return g.cast(g.op("Gather", g.shape(x), [3, 2]), dtype)


def _cells(g: GraphBuilder, x: Tensor) -> Tensor:
    """The column and row of each cell of a feature map, as [height, width, 2]."""
    rows, columns = (g.cast(g.arange(g.size(x, axis)), x.dtype) for axis in (2, 3))
    return g.op("Unsqueeze", rows, [1, 2]) * [0, 1] + g.op("Unsqueeze", columns, [1]) * [1, 0]


def _around(g: GraphBuilder, centres: Tensor, half_sizes: Tensor) -> Tensor:
    return g.op("Concat", centres - half_sizes, centres + half_sizes, axis=-1)


def _twice(g: GraphBuilder, pair: Tensor) -> Tensor:
    return g.op("Concat", pair, pair, axis=-1)


def _with_variances(
    g: GraphBuilder, boxes: Tensor, variances: Sequence[float]
) -> tuple[Tensor, Tensor]:
    return boxes, g.op("Expand", g.constant(variances, boxes.dtype), g.shape(boxes))


def _steps(g: GraphBuilder, x: Tensor, image: Tensor, step_w: float, step_h: float) -> Tensor:
    if step_w and step_h:
        return g.constant([step_w, step_h], x.dtype)
    return _extent(g, image, x.dtype) / _extent(g, x, x.dtype)


@lowers("prior_box")
def prior_box(
    g: GraphBuilder,
    x: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for position, small in enumerate(min_sizes):
        shapes = [(small * math.sqrt(ratio), small / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(small * max_sizes[position])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        sizes += shapes
    centres = (g.op("Unsqueeze", _cells(g, x), [2]) + offset) * _steps(g, x, image, step_w, step_h)
    boxes = _around(g, centres, g.constant(np.array(sizes) / 2, x.dtype))
    boxes = boxes / _twice(g, _extent(g, image, x.dtype))
    return _with_variances(g, g.op("Clip", boxes, 0, 1) if clip else boxes, variances)


@lowers("density_prior_box")
def density_prior_box(
    g: GraphBuilder,
    x: Tensor,
    image: Tensor,
    *,
    variances: Sequence[float],
    densities: Sequence[int],
    fixed_sizes: Sequence[float],
    fixed_ratios: Sequence[float],
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    # Each size and ratio has a square lattice of boxes in every cell.
    table = np.array(
        [
            (density, column, row, size * math.sqrt(ratio), size / math.sqrt(ratio))
            for size, density in zip(fixed_sizes, densities, strict=True)
            for ratio in fixed_ratios
            for row, column in itertools.product(range(density), repeat=2)
        ]
    )
    steps = _steps(g, x, image, step_w, step_h)
    cell = g.op("Floor", g.op("ReduceSum", steps) * 0.5)
    shifts = g.op("Floor", cell / table[:, :1]) * (table[:, 1:3] + 0.5) - cell * 0.5
    centres = (g.op("Unsqueeze", _cells(g, x), [2]) + offset) * steps + shifts
    boxes = _around(g, centres, g.constant(table[:, 3:] / 2, x.dtype))
    boxes = boxes / _twice(g, _extent(g, image, x.dtype))
    low, high = corners(g, boxes)
    boxes = g.op("Concat", g.op("Max", low, 0), g.op("Min", high, 1), axis=-1)
    boxes = g.op("Clip", boxes, 0, 1) if clip else boxes
    return _with_variances(g, g.reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances)


@lowers("anchor_generator")
def anchor_generator(
    g: GraphBuilder,
    x: Tensor,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    steps, sizes = np.array(stride), []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(steps.prod() / ratio) + 0.5)
        height = math.floor(np.float32(width) * np.float32(ratio) + 0.5)
        sizes += [size / steps * (width, height) for size in anchor_sizes]
    centres = g.op("Unsqueeze", _cells(g, x), [2]) * steps + offset * (steps - 1)
    anchors = _around(g, centres, g.constant((np.array(sizes) - 1) / 2, x.dtype))
    return _with_variances(g, anchors, variances)


def decode_boxes(g: GraphBuilder, anchors: Tensor, deltas: Tensor, margin: int) -> Tensor:
    """`deltas` holds shifts in units of the anchor's size, then logarithms of scales."""
    low, high = corners(g, anchors)
    shifts, scales = corners(g, deltas)
    sizes = high - low + margin
    boxes = _around(g, shifts * sizes + (low + sizes * 0.5), g.op("Exp", scales) * sizes * 0.5)
    return boxes - [0, 0, margin, margin] if margin else boxes


@lowers("box_coder")
def box_coder(
    g: GraphBuilder,
    priors: Tensor,
    prior_variances: Tensor | None,
    target: Tensor,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    margin = 0 if box_normalized else 1
    variances = prior_variances
    if variances is None:
        variances = g.constant([variance or [1] * 4], priors.dtype)
    if code_type == "decode_center_size":
        priors, variances = (g.op("Unsqueeze", each, [axis]) for each in (priors, variances))
        return decode_boxes(g, priors, variances * target, margin)
    if code_type != "encode_center_size":
        raise Refusal(f"code_type '{code_type}' is not supported")
    low, high = corners(g, priors)
    target_low, target_high = corners(g, g.op("Unsqueeze", target, [1]))
    sizes = high - low + margin
    shifts = ((target_low + target_high) * 0.5 - (low + sizes * 0.5)) / sizes
    scales = g.op("Log", g.op("Abs", (target_high - target_low + margin) / sizes))
    return g.op("Concat", shifts, scales, axis=-1) / variances


def clip_boxes(g: GraphBuilder, boxes: Tensor, last: Tensor) -> Tensor:
    """`last` holds the largest x and y."""
    return g.op("Max", g.op("Min", boxes, _twice(g, last)), 0)


@lowers(
    "box_clip",
    limits="for several images, boxes are [images, ..., 4] or come from an op that counts them",
)
def box_clip(
    g: GraphBuilder, boxes: Tensor, image_info: Tensor, counts: Tensor | None = None
) -> Tensor:
    """`counts` is no operand of Paddle's: see `formats/legacy/box_counts.py`."""
    sides, scales = (g.op("Gather", image_info, columns, axis=1) for columns in ([1, 0], [2]))
    last, images = round_(g, sides / scales, half_away=True) - 1, g.size(image_info, 0)
    if counts is None:
        fits = g.op("Equal", images, 1)
        if boxes.rank > 2:
            fits = fits | g.op("Equal", images, g.size(boxes, 0))
        last = g.require(last, fits, "one image, or boxes as [images, ..., 4]")
    else:
        last = g.require(last, g.op("Equal", images, g.op("Size", counts)), "a size for each image")
        last = g.op("Gather", last, image_of_each(g, counts, boxes))
    per_row = g.op("ReduceProd", g.shape(boxes, 1)) / 4
    rows = g.reshape(boxes, [g.size(boxes, 0), per_row, 4])
    return g.reshape(clip_boxes(g, rows, g.op("Unsqueeze", last, [1])), g.shape(boxes))


@lowers("yolo_box")
def yolo_box(
    g: GraphBuilder,
    x: Tensor,
    image_size: Tensor,
    *,
    anchors: Sequence[int],
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    kinds, images, cells = len(anchors) // 2, g.size(x, 0), g.size(x, 2) * g.size(x, 3)
    raw = g.op("Slice", x, [kinds], [kinds * (class_num + 6)], [1]) if iou_aware else x
    raw = g.op(
        "Transpose", g.reshape(raw, [images, kinds, class_num + 5, cells]), perm=[0, 1, 3, 2]
    )
    shifts, scales, confidence, classes = g.ops("Split", 4, raw, [2, 2, 1, class_num], axis=3)
    confidence = _sigmoid(g, confidence)
    if iou_aware:
        iou = _sigmoid(g, g.reshape(g.op("Slice", x, [0], [kinds], [1]), g.shape(confidence)))
        weighted = g.op("Pow", confidence, 1 - iou_aware_factor)
        confidence = weighted * g.op("Pow", iou, iou_aware_factor)
    extent = g.cast(
        g.reshape(g.op("Gather", image_size, [1, 0], axis=1), [images, 1, 1, 2]), x.dtype
    )
    grid = _extent(g, x, x.dtype)
    centres = g.reshape(_cells(g, x), [cells, 2]) + apply(g, "Sigmoid", shifts) * scale_x_y
    centres = (centres - 0.5 * (scale_x_y - 1)) * extent / grid
    sizes = g.op("Exp", scales) * np.reshape(anchors, (kinds, 1, 2)) * extent
    half_sizes = sizes / (grid * (2 * downsample_ratio))
    low, high = centres - half_sizes, centres + half_sizes
    if clip_bbox:
        low, high = g.op("Max", low, 0), g.op("Min", high, extent - 1)
    is_weak = confidence < conf_thresh
    boxes = g.op("Where", is_weak, 0, g.op("Concat", low, high, axis=3))
    scores = g.op("Where", is_weak, 0, confidence) * apply(g, "Sigmoid", classes)
    count = cells * kinds
    return g.reshape(boxes, [images, count, 4]), g.reshape(scores, [images, count, class_num])


def _sigmoid(g: GraphBuilder, x: Tensor) -> Tensor:
    """onnxruntime's is only absolutely accurate, which a fractional power of it would show."""
    return 1 / (g.op("Exp", -x) + 1)
