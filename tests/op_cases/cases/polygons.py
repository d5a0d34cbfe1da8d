"""NMS over polygons, such as the four corners of rotated boxes."""

import numpy as np

from tests.op_cases.case import bools, case, floats, ints
from tests.op_cases.cases.detection import multiclass_nms3, scores

BATCH = {"dynamic": [(0, 1), (0, 2)], "oracle": "saved"}
ALL = {"nms_top_k": -1, "keep_top_k": -1, "score_threshold": 0.0}


def stars(*shape, corners=4, least=1.0, dtype="float32"):
    """Going either way round. With `least` at 1 they are convex, and with four corners rhombi."""
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False) * (bools(*shape, 1) * 2 - 1)
    points = np.exp(1j * turns) * floats(*shape, corners, low=least, high=1)
    points = points.real * floats(*shape, 1, low=4, high=9) + points.imag * 3j
    points = points * np.exp(1j * floats(*shape, 1, seed=1)) + floats(*shape, 2, high=14) @ [
        [1],
        [1j],
    ]
    return np.stack([points.real, points.imag], -1).reshape(*shape, 2 * corners).astype(dtype)


def scored(polygons):
    images, count, _ = polygons.shape
    return polygons, scores(images, 2, count, dtype=polygons.dtype)


def at_many_thresholds(*inputs):
    """The index of each box that is kept."""
    variants = [{"nms_threshold": threshold} for threshold in (0.0, 0.21)]
    return [multiclass_nms3(*inputs, **ALL, **changes)[1] for changes in variants]


def limited(*inputs):
    return multiclass_nms3(*inputs, nms_eta=0.8, nms_threshold=0.7, normalized=False)


RHOMBI = stars(2, 20)
SAME = np.concatenate([RHOMBI, RHOMBI, np.roll(RHOMBI, 2, axis=2)], axis=1)
# Many of these share corners and edges, cross themselves or have no area.
ON_A_LATTICE = ints(12, 6, 8, low=0, high=4, dtype="float32")
NOTHING = RHOMBI, scores(2, 2, 20) * 0

CASES = {
    "four_corners": case(
        lambda *inputs: at_many_thresholds(*inputs),
        *scored(RHOMBI),
        more=[
            *map(scored, (SAME, ON_A_LATTICE, floats(6, 9, 8), stars(2, 20, least=0.1))),
            scored(stars(1, 300) / 20 + 1000),  # So small and far out that rounding decides.
            NOTHING,
        ],
        bad=[(RHOMBI * np.float32("inf"), scores(2, 2, 20))],
        **BATCH,
    ),
    "four_corners_limited": case(
        lambda *inputs: limited(*inputs), *scored(RHOMBI), more=[scored(SAME), NOTHING], **BATCH
    ),
    "four_corners_float64": case(
        lambda *inputs: multiclass_nms3(*inputs, **ALL),
        *scored(stars(2, 20, dtype="float64") + 1e5),
        only="paddle3",
        **BATCH,
    ),
    **{
        f"{corners}_corners": case(
            lambda *inputs: multiclass_nms3(*inputs, **ALL, nms_threshold=0.15),
            *scored(stars(2, 20, corners=corners, least=0.4)),
            bad=[scored(floats(1, 4, 2 * corners))],
            only=dialect,
            **BATCH,
        )
        for corners, dialect in ((8, "paddle2"), (12, "paddle3"), (16, "paddle2"))
    },
}
