import numpy as np
import paddle
from paddle.vision import ops

from tests.op_cases.case import DIALECT, case, floats, ints, raw_op

SAVED_BY_2 = {"only": "paddle2", "oracle": "saved"}


def boxes(*shape, scale=1.0, seed=0, dtype="float32"):
    low = floats(*shape, 2, low=0, high=0.5, seed=seed, dtype=dtype)
    sides = floats(*shape, 2, low=0.2, high=0.5, seed=seed + 1, dtype=dtype)
    return np.concatenate([low, low + sides], axis=-1) * scale


def odd_boxes(*shape):
    """On a coarse lattice, so that many are equal, touch, have no area or are inside out."""
    return ints(*shape, 4, low=0, high=3, dtype="float32") + np.float32([0, 0, 1, 1])


def scores(*shape, seed=0, dtype="float32"):
    return floats(*shape, low=0, high=1, seed=seed, dtype=dtype)


def tied_scores(*shape):
    return ints(*shape, low=0, high=5, dtype="float32") / 4


NMS = {
    "score_threshold": 0.25,
    "nms_top_k": 9,
    "keep_top_k": 8,
    "nms_threshold": 0.3,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}
NMS_VARIANTS = [
    {},
    {"normalized": False, "background_label": 1, "nms_top_k": -1, "keep_top_k": -1},
    {"nms_eta": 0.8, "nms_threshold": 0.7, "keep_top_k": 20, "background_label": 0},
]


def multiclass_nms3(candidates, confidences, counts=None, **changes):
    attributes = NMS | changes
    if DIALECT == "paddle3":
        return paddle._C_ops.multiclass_nms3(candidates, confidences, counts, *attributes.values())
    inputs = {"BBoxes": candidates, "Scores": confidences}
    inputs |= {} if counts is None else {"RoisNum": counts}
    outputs = {"Out": candidates.dtype, "Index": "int32", "NmsRoisNum": "int32"}
    return raw_op("multiclass_nms3", inputs, outputs, **attributes)


def every_nms(*inputs):
    return [part for changes in NMS_VARIANTS for part in multiclass_nms3(*inputs, **changes)]


def older_nms(candidates, confidences):
    inputs = {"BBoxes": candidates, "Scores": confidences}
    first = raw_op("multiclass_nms", inputs, {"Out": "float32"}, **NMS)
    return first + raw_op("multiclass_nms2", inputs, {"Out": "float32", "Index": "int32"}, **NMS)


def matrix_nms(*inputs):
    gaussian = {"use_gaussian": True, "gaussian_sigma": 1.5, "normalized": False}
    return [
        *ops.matrix_nms(*inputs, 0.2, 0.15, 6, 7, return_index=True),
        *ops.matrix_nms(*inputs, 0.1, 0.3, -1, -1, background_label=-1, **gaussian)[:2],
    ]


def yolo(x, size):
    anchors = [10, 13, 16, 30]
    return [
        *ops.yolo_box(x[:, :14], size, anchors, 2, 0.3, 8),
        *ops.yolo_box(x[:, :14], size, anchors, 2, 0.01, 32, clip_bbox=False, scale_x_y=1.2),
        *ops.yolo_box(x, size, anchors, 2, 0.4, 16, iou_aware=True, iou_aware_factor=0.4),
    ]


def priors(x, image):
    ordered = {"min_max_aspect_ratios_order": True, "steps": [4.0, 5.0], "offset": 0.3}
    return [
        *ops.prior_box(x, image, [2.0]),
        *ops.prior_box(x, image, [2.0, 4.0], [5.0, 9.0], [2.0, 0.5, 3.0], flip=True, clip=True),
        *ops.prior_box(x, image, [3.0], [6.0], [1.0, 2.0], **ordered),
    ]


def older_anchors(x, image):
    inputs, outputs = {"Input": x, "Image": image}, {"Boxes": "float32", "Variances": "float32"}
    variances = {"variances": [0.1, 0.1, 0.2, 0.2]}
    lattice = {"densities": [2, 1], "fixed_sizes": [3.0, 7.0], "fixed_ratios": [1.0, 2.0]}
    stepped = {"clip": False, "step_w": 7.0, "step_h": 4.0, "flatten_to_2d": True}
    shapes = {"anchor_sizes": [32.0, 64.0], "aspect_ratios": [0.5, 2.0], "stride": [16.0, 8.0]}
    anchors = {"Anchors": "float32", "Variances": "float32"}
    return [
        *raw_op("density_prior_box", inputs, outputs, **variances, **lattice),
        *raw_op("density_prior_box", inputs, outputs, **variances, **lattice, **stepped),
        *raw_op("anchor_generator", {"Input": x}, anchors, **variances, **shapes),
    ]


def coded(prior, variances, target, deltas):
    return [
        ops.box_coder(prior, variances, target),
        ops.box_coder(prior, [0.1, 0.2, 0.3, 0.4], target, box_normalized=False),
        ops.box_coder(prior, variances, deltas, "decode_center_size", False),
        ops.box_coder(prior, [0.1, 0.2, 0.3, 0.4], deltas, "decode_center_size", axis=1),
    ]


def aligned(x, regions, counts):
    return [
        ops.roi_align(x, regions, counts, (2, 3), 0.5, ratio, align)
        for ratio in (-1, 2)
        for align in (True, False)
    ]


def regions(*counts):
    return floats(len(counts), 8, 5, 6), boxes(sum(counts), scale=18) - 3, np.int32(counts)


def proposals(*inputs):
    variants = [(12, 5, 0.5, 2.0, 1.0, False), (100, 100, 0.7, 4.0, 0.9, True)]
    return [part for each in variants for part in ops.generate_proposals(*inputs, *each, True)]


def proposal_inputs(*sizes):
    heads = scores(len(sizes), 2, 3, 4), floats(len(sizes), 8, 3, 4, low=-1, high=1)
    return *heads, np.float32(sizes), boxes(3, 4, 2, scale=20), scores(3, 4, 2, 4)


def first_faster_rcnn(confidences, deltas, info, anchors, variances, x):
    """These ops hand on the counts of boxes unseen, attached to the boxes."""
    inputs = {"Scores": confidences, "BboxDeltas": deltas, "ImInfo": info}
    inputs |= {"Anchors": anchors, "Variances": variances}
    limits = {"pre_nms_topN": 20, "post_nms_topN": 9, "nms_thresh": 0.6, "min_size": 4.0}
    outputs = {"RpnRois": "float32", "RpnRoiProbs": "float32"}
    found, chances = raw_op("generate_proposals", inputs, outputs, **limits, eta=1.0)
    return [
        found,
        chances,
        *raw_op("box_clip", {"Input": found, "ImInfo": info}, {"Output": "float32"}),
        *raw_op("roi_align", {"X": x, "ROIs": found}, {"Out": "float32"}, spatial_scale=0.25),
    ]


def counted_unseen(confidences, deltas, info, anchors, variances, x):
    found, _, clipped, pooled = first_faster_rcnn(confidences, deltas, info, anchors, variances, x)
    inputs = {"Input": found * 2, "ImInfo": info}
    return [clipped, pooled, *raw_op("box_clip", inputs, {"Output": "float32"})]


def clipped_by_image(found, info):
    if paddle.in_dynamic_mode():  # Paddle must be told that each row is an image's.
        found.get_tensor().set_lod([list(range(len(found) + 1))])
    if DIALECT == "paddle3":
        return paddle._C_ops.box_clip(found, info)
    if paddle.in_dynamic_mode():
        return paddle._legacy_C_ops.box_clip(found, info)
    return raw_op("box_clip", {"Input": found, "ImInfo": info}, {"Output": "float32"})


def levels(found, counts):
    return [
        ops.distribute_fpn_proposals(found, 2, 5, 4, 224, offset, counts)
        for offset in (True, False)
    ]


def collected(first, second, first_scores, second_scores, first_counts, second_counts):
    inputs = {
        "MultiLevelRois": [first, second],
        "MultiLevelScores": [first_scores, second_scores],
        "MultiLevelRoIsNum": [first_counts, second_counts],
    }
    outputs = {"FpnRois": "float32", "RoisNum": "int32"}
    return raw_op("collect_fpn_proposals", inputs, outputs, post_nms_topN=6)


BATCHES = [
    (boxes(1, 20, scale=50), scores(1, 3, 20)),
    (boxes(2, 12), scores(2, 3, 12) * np.float32([0, 1]).reshape(2, 1, 1)),
    (boxes(2, 5), scores(2, 3, 5) * 0),
]
MIXED = np.concatenate([boxes(1, 14, scale=50), odd_boxes(1, 14)]), tied_scores(2, 3, 14)
TIED = [(boxes(2, 12, scale=50), tied_scores(2, 3, 12)), (odd_boxes(3, 14), tied_scores(3, 3, 14))]
BATCH = {"dynamic": [(0, 1), (0, 2)], "oracle": "saved"}
ODD_REGIONS = regions(9)[0], odd_boxes(9) * 2.5, np.int32([9])
# More scores than are taken at once, with a NaN in each class.
SPARSE = boxes(3, 30).repeat(400, 1), np.float32(scores(3, 3, 12000) - 0.999).clip(0) * 1000
SPARSE[1][..., 5000] = np.nan
SIZES = np.float32([[30, 45, 1.5], [25, 12, 2], [50, 50, 0.8]])
SQUARES = np.float32([[0, 0, side, side] for side in (0, 111, 112, 223, 224, 448, 447, 2000)])

CASES = {
    "nms": case(
        lambda found: [ops.nms(found, threshold) for threshold in (0.0, 0.3, 1.0)],
        boxes(20),
        more=[(odd_boxes(30),), (boxes(1),)],
    ),
    "nms_by_score": case(lambda found, s: ops.nms(found, 0.3, s), boxes(20), scores(20)),
    "nms_by_category": case(
        lambda found, s, kinds: ops.nms(found, 0.3, s, kinds, [0, 1, 2], 6),
        boxes(20),
        scores(20),
        ints(20, low=0, high=3),
        dynamic=(),
    ),
    "multiclass_nms3": case(
        lambda *inputs: every_nms(*inputs),
        boxes(4, 12),
        scores(4, 3, 12),
        more=[*BATCHES, *TIED, MIXED],
        bad=[(boxes(2, 6), scores(2, 3, 5))],
        **BATCH,
    ),
    "multiclass_nms3_float64": case(
        lambda *inputs: multiclass_nms3(*inputs),
        boxes(2, 12, dtype="float64"),
        scores(2, 3, 12, dtype="float64"),
        **BATCH,
    ),
    "multiclass_nms3_with_a_box_per_class": case(
        lambda *inputs: every_nms(*inputs),
        boxes(20, 3, scale=50),
        scores(20, 3),
        np.int32([12, 0, 8]),
        more=[
            (odd_boxes(25, 3), tied_scores(25, 3), np.int32([10, 15])),
            (boxes(4, 3), scores(4, 3) * 0, np.int32([4])),
        ],
        bad=[(boxes(4, 3), scores(4, 3), np.int32([5]))],
        oracle="saved",
    ),
    "multiclass_nms_1_and_2": case(
        lambda *inputs: older_nms(*inputs), *TIED[0], more=BATCHES, only="paddle2", **BATCH
    ),
    "matrix_nms": case(
        lambda *inputs: matrix_nms(*inputs),
        boxes(4, 12),
        scores(4, 3, 12),
        more=[*BATCHES, (odd_boxes(2, 14), scores(2, 3, 14))],
        **BATCH,
    ),
    "multiclass_nms3_in_parts": case(lambda *inputs: every_nms(*inputs), *SPARSE, **BATCH),
    "matrix_nms_in_parts": case(
        lambda *inputs: ops.matrix_nms(*inputs, 0.1, 0.01, -1, -1, background_label=-1)[:2],
        boxes(1, 500),
        scores(1, 3, 500),
        more=[(SPARSE[0], np.nan_to_num(SPARSE[1]))],
        **BATCH,
    ),
    "box_clip": case(
        lambda *inputs: clipped_by_image(*inputs),
        boxes(3, 5, scale=50) - 5,
        SIZES,
        dynamic=[(0, 1), (0,)],
        more=[(boxes(1, 2, scale=50), SIZES[1:2])],
        bad=[(boxes(2, 5), SIZES)],
    ),
    "yolo_box": case(
        lambda x, size: yolo(x, size),
        floats(2, 16, 2, 3),
        np.int32([[40, 60], [100, 30]]),
        dynamic=[(0, 2, 3), (0,)],
        more=[(floats(1, 16, 3, 3, low=-9, high=3), np.int32([[50, 50]]))],
        atol=1e-4,
    ),
    "prior_box": case(
        lambda x, image: priors(x, image),
        floats(1, 1, 2, 3),
        floats(1, 1, 9, 12),
        dynamic=(0, 2, 3),
    ),
    "older_anchors": case(
        lambda x, image: older_anchors(x, image),
        floats(1, 1, 2, 3),
        floats(1, 1, 11, 16),
        **SAVED_BY_2,
    ),
    "box_coder": case(
        lambda *inputs: coded(*inputs),
        boxes(3, scale=9),
        scores(3, 4) + 0.1,
        boxes(2, scale=9),
        floats(3, 3, 4),
    ),
    "roi_align": case(
        lambda *inputs: aligned(*inputs),
        *regions(3, 0, 4),
        more=[regions(1), regions(0), (regions(2)[0], boxes(2), np.int32([2]))],
        bad=[
            (*regions(2, 2)[:2], np.int32([4])),
            (*regions(2, 2)[:2], np.int32([5, -1])),
            (regions(2)[0], boxes(2, scale=1e6), np.int32([2])),
        ],
    ),
    "roi_align_without_samples": case(
        lambda *inputs: aligned(*inputs),
        regions(4)[0],
        np.float32([[2, 2, 2, 8], [1, 2, 7, 8], [0, 0, 0, 0], [3, 3, 8, 2]]),
        np.int32([4]),
        bad=[(regions(1)[0], np.float32([[9, 1, 1, 5]]), np.int32([1]))],
    ),
    "roi_pool": case(
        lambda *inputs: ops.roi_pool(*inputs, (2, 3), 0.5),
        *regions(3, 0, 4),
        more=[ODD_REGIONS, regions(0)],
    ),
    # Paddle 2 leaves the counts of boxes out when it saves this op.
    "psroi_pool": case(
        lambda x, found, counts: [ops.psroi_pool(x, found, counts, 2, 0.5), counts + 0],
        *(regions(3, 0, 4) if DIALECT == "paddle3" else regions(7)),
        more=[ODD_REGIONS],
    ),
    "generate_proposals": case(
        lambda *inputs: proposals(*inputs),
        *proposal_inputs((16, 20), (0.5, 0.5), (30, 12)),
        dynamic=[(0,), (0,), (0,), (), ()],
        more=[proposal_inputs((20, 20))],
    ),
    "first_faster_rcnn": case(
        lambda *inputs: first_faster_rcnn(*inputs),
        *proposal_inputs((16, 20, 1.5)),
        floats(1, 2, 4, 5),
        dynamic=(),
        **SAVED_BY_2,
    ),
    "first_faster_rcnn_on_several_images": case(
        lambda *inputs: counted_unseen(*inputs),
        *proposal_inputs((16, 20, 1.5), (9, 7, 0.5), (30, 12, 2)),
        floats(3, 2, 4, 5),
        dynamic=(),
        **SAVED_BY_2,
    ),
    "distribute_fpn_proposals": case(
        lambda *inputs: levels(*inputs),
        boxes(9, scale=700),
        np.int32([4, 5]),
        more=[(SQUARES, np.int32([8]))],
    ),
    "collect_fpn_proposals": case(
        lambda *inputs: collected(*inputs),
        *(boxes(5), boxes(4), scores(5, 1), scores(4, 1), np.int32([2, 3]), np.int32([3, 1])),
        **SAVED_BY_2,
    ),
}
