"""Anchors, boxes, regions and non-maximum suppression."""

from dataclasses import replace

from jitserve_engines.formats.legacy.spelling import LegacyOp, Spelling, apply_rule
from jitserve_engines.formats.program import Op

_TOP_N = "pre_nms_top_n=pre_nms_topN, post_nms_top_n=post_nms_topN"
_PROPOSALS = "RpnRois, RpnRoiProbs, RpnRoisNum"


def _multiclass_nms(op: LegacyOp) -> list[Op]:
    nms = apply_rule(op, "multiclass_nms3(BBoxes, Scores, RoisNum) -> Out, Index, NmsRoisNum")
    return [replace(nms, attributes={**nms.attributes, "marks_empty": "Index" not in op.outputs})]


def _first_generate_proposals(op: LegacyOp) -> list[Op]:
    operands = "Scores, BboxDeltas, ImInfo, Anchors, Variances"
    made = apply_rule(op, f"generate_proposals({operands}, {_TOP_N}) -> {_PROPOSALS}")
    return [replace(made, attributes={**made.attributes, "has_scale": True})]


SPELLINGS: dict[str, Spelling] = {
    "nms": "nms(Boxes, threshold=iou_threshold) -> KeepBoxesIdxs",
    "multiclass_nms": _multiclass_nms,
    "multiclass_nms2": _multiclass_nms,
    "multiclass_nms3": _multiclass_nms,
    "matrix_nms": "matrix_nms(BBoxes, Scores) -> Out, Index, RoisNum",
    "yolo_box": "yolo_box(X, ImgSize) -> Boxes, Scores",
    "prior_box": "prior_box(Input, Image) -> Boxes, Variances",
    "density_prior_box": "density_prior_box(Input, Image) -> Boxes, Variances",
    "anchor_generator": "anchor_generator(Input) -> Anchors, Variances",
    "box_coder": "box_coder(PriorBox, PriorBoxVar, TargetBox) -> OutputBox",
    "box_clip": "box_clip(Input, ImInfo) -> Output",
    "roi_align": "roi_align(X, ROIs, RoisNum) -> Out",
    "roi_pool": "roi_pool(X, ROIs, RoisNum) -> Out, Argmax",
    "psroi_pool": "psroi_pool(X, ROIs, RoisNum) -> Out",
    "generate_proposals": _first_generate_proposals,
    "generate_proposals_v2": (
        f"generate_proposals(Scores, BboxDeltas, ImShape, Anchors, Variances, {_TOP_N})"
        f" -> {_PROPOSALS}"
    ),
    "distribute_fpn_proposals": (
        "distribute_fpn_proposals(FpnRois, RoisNum)"
        " -> *MultiFpnRois, *MultiLevelRoIsNum, RestoreIndex"
    ),
    "collect_fpn_proposals": (
        "collect_fpn_proposals(*MultiLevelRois, *MultiLevelScores, *MultiLevelRoIsNum,"
        " post_nms_topn=post_nms_topN) -> FpnRois, RoisNum"
    ),
}
