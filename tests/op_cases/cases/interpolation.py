import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, raw_op

GRIDS = ({"align_corners": True}, {"align_mode": 0}, {"align_mode": 1})
IMAGE = floats(1, 2, 4, 6)
# Halving an axis of 2 leaves one element, and scaling one of 3 by 1.25 leaves its size.
ANY_SIZE = {"dynamic": (0, 2, 3), "more": ((floats(2, 2, 2, 3),), (floats(1, 2, 3, 10),))}
TARGETS = (
    *({"size": size} for size in ([8, 12], [3, 7], [1, 5])),
    *({"scale_factor": scale} for scale in (2, 0.5, 1.25, [0.7, 1.3])),
)


def resized(x, mode, grids, targets=TARGETS, **options):
    return [
        F.interpolate(x, mode=mode, **grid, **to, **options) for grid in grids for to in targets
    ]


def images(x):
    return [
        resized(x, "nearest", [{}], (*TARGETS, {"scale_factor": 3})),
        resized(x, "bilinear", GRIDS[:1], TARGETS[2:6]),
        resized(x, "bilinear", GRIDS[1:2]),
        resized(x, "bilinear", GRIDS[2:], TARGETS[2:6]),
        resized(x, "bicubic", GRIDS[:1], TARGETS[4:5]),
        resized(x, "bicubic", GRIDS[1:2], TARGETS[2:6]),
    ]


def legacy(x, name, **attributes):
    method = name.partition("_")[0]
    return raw_op(name, {"X": x}, {"Out": "float32"}, interp_method=method, **attributes)


def by_tensors(x, size, scale):
    return [
        [
            F.interpolate(x, size, mode=mode),
            F.interpolate(x, [size[1], 3], mode=mode),
            F.interpolate(x, paddle.shape(x)[2:] + 1, mode=mode),
            F.interpolate(x, scale_factor=scale, mode=mode),
        ]
        for mode in ("nearest", "bilinear")
    ]


CASES = {
    "images": case(lambda x: images(x), IMAGE),
    "images_any_size": case(lambda x: images(x), IMAGE, **ANY_SIZE),
    # For these pairs of sizes, dividing by the scale would pick other neighbours.
    "nearest_rounding": case(
        lambda x, size: F.interpolate(x, size),
        floats(1, 1, 2, 14),
        np.int32([82, 46]),
        dynamic=[(2, 3), ()],
        more=((floats(1, 1, 26, 6), np.int32([22, 74])),),
    ),
    "other_ranks": case(
        lambda line, volume: [
            resized(line, "linear", GRIDS, [{"size": [1]}, {"size": [8]}], data_format="NCW"),
            resized(line, "linear", GRIDS, [{"scale_factor": 0.3}], data_format="NWC"),
            resized(volume, "trilinear", GRIDS, [{"size": [1, 5, 2]}], data_format="NCDHW"),
            resized(volume, "trilinear", GRIDS, [{"scale_factor": 1.5}], data_format="NDHWC"),
            resized(volume, "nearest", [{}], [{"size": [2, 5, 2]}], data_format="NCDHW"),
            resized(volume, "nearest", [{}], [{"scale_factor": 2}], data_format="NCDHW"),
        ],
        floats(2, 4, 5),
        floats(1, 2, 3, 2, 3),
        dynamic=(0, 2),
    ),
    "layouts_and_dtypes": case(
        lambda x: (
            [
                [
                    resized(x, mode, [{}], TARGETS[1:2], data_format="NHWC"),
                    resized(x.astype("float64"), mode, [{}], TARGETS[1:2]),
                ]
                for mode in ("nearest", "bilinear", "bicubic")
            ]
            + [
                F.interpolate((x * 9).astype("int64"), [3, 7]),
                F.interpolate(x, [3, 4], mode="area"),
            ]
        ),
        IMAGE,
    ),
    "tensor_sizes": case(
        lambda *inputs: by_tensors(*inputs),
        *(IMAGE, np.int32([5, 4]), np.float32([1.5, 0.75])),
        dynamic=[(0, 2, 3), (), ()],
        more=((floats(2, 2, 3, 3), np.int32([1, 7]), np.float32([1.25, 1.25])),),
        bad=(
            (IMAGE, np.int32([0, 4]), np.float32([1, 1])),
            (IMAGE, np.int32([2, 4]), np.float32([-1, 1])),
        ),
    ),
    "antialias": case(
        lambda x: [
            F.interpolate(x, mode=mode, antialias=True, **target)
            for mode in ("bilinear", "bicubic")
            for target in TARGETS[1:5]
        ],
        IMAGE,
        **ANY_SIZE,
        only="paddle3",
    ),
    "first_version": case(
        lambda x: [
            legacy(x, name, **grid, **target)
            for name in ("nearest_interp", "nearest_interp_v2", "bilinear_interp", "bicubic_interp")
            for grid in ({}, {"align_corners": False, "align_mode": 0})
            for target in ({"out_h": 7, "out_w": 3}, {"scale": [1.7] * 2 if "v2" in name else 1.7})
        ],
        IMAGE,
        **ANY_SIZE,
        only="paddle2",
        oracle="saved",
    ),
}
