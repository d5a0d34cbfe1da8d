import itertools

import numpy as np
import paddle.nn.functional as F
from paddle.vision.ops import deform_conv2d

from tests.op_cases.case import case, floats, ints, raw_op

PADDINGS = ("zeros", "border", "reflection")


def every_mode(x, grid):
    modes = itertools.product(("bilinear", "nearest"), PADDINGS, (True, False))
    return [F.grid_sample(x, grid, *mode) for mode in modes]


def quarters(*shape):
    """Positions of which many lie on a pixel, or half-way between two."""
    return ints(*shape, low=-14, high=15, dtype="float32") / 4


def grids(theta, size):
    return [F.affine_grid(theta, size, align) for align in (True, False)]


def windows(x):
    return [
        F.unfold(x, 2),
        F.unfold(x, [2, 3], strides=[2, 1], paddings=[1, 2], dilations=[1, 2]),
        F.unfold(x, [3, 2], strides=2, paddings=[1, 0, 2, 3]),
    ]


def deformed(x, offset, weight, mask):
    window = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
    groups = {"groups": 2, "deformable_groups": 2}
    return [
        deform_conv2d(x, offset, weight, mask=each, **window, **groups) for each in (None, mask)
    ]


def deformed_inputs(batch, dtype="float32"):
    x, weight = floats(batch, 4, 5, 4, dtype=dtype), floats(6, 2, 3, 2, dtype=dtype)
    return x, floats(batch, 24, 3, 6, dtype=dtype), weight, floats(batch, 12, 3, 6, dtype=dtype)


def shuffles(x):
    return [
        function(x, 2, data_format)
        for function in (F.pixel_shuffle, F.pixel_unshuffle, F.channel_shuffle)
        for data_format in ("NCHW", "NHWC")
    ]


CASES = {
    "grid_sample_2d": case(
        lambda x, grid: every_mode(x, grid),
        floats(2, 2, 4, 5),
        floats(2, 3, 4, 2, low=-3.5, high=3.5),
        dynamic=[(0, 2, 3), (0, 1, 2)],
        more=[
            (floats(1, 2, 5, 4), quarters(1, 8, 8, 2)),
            (floats(1, 2, 1, 1), floats(1, 2, 3, 2)),
            (floats(1, 2, 3, 4), floats(1, 6, 6, 2, low=-1.3, high=1.3)),
        ],
    ),
    "grid_sample_3d": case(
        lambda x, grid: every_mode(x, grid),
        floats(2, 2, 3, 4, 5),
        floats(2, 3, 3, 3, 3, low=-1.4, high=1.4),
        more=[(floats(1, 2, 3, 4, 5), quarters(1, 3, 3, 3, 3))],
    ),
    "grid_sample_float64": case(
        lambda x, grid: every_mode(x, grid),
        floats(1, 2, 4, 5, dtype="float64"),
        floats(1, 3, 4, 2, dtype="float64"),
        rtol=1e-9,
        atol=1e-10,
    ),
    "affine_grid": case(
        lambda flat, solid, size: [
            *grids(flat, [2, 1, 3, 4]),
            *grids(solid, [2, 1, 2, 3, 4]),
            *grids(flat, size),
            F.affine_grid(flat, [2, 1, 1, 3], align_corners=False),
        ],
        floats(2, 2, 3),
        floats(2, 3, 4, dtype="float64"),
        np.int32([2, 1, 5, 2]),
        dynamic=[(0,), (0,), ()],
    ),
    "unfold": case(
        lambda x: windows(x),
        floats(2, 2, 4, 5),
        dynamic=(0, 2, 3),
        more=[(floats(1, 2, 3, 2),)],
        bad=[(floats(1, 2, 1, 5),)],
    ),
    "unfold_static": case(lambda x: windows(x), floats(1, 2, 4, 5, dtype="float64"), dynamic=()),
    "fold": case(
        lambda x, y: [
            F.fold(x, [4, 5], 2),
            F.fold(x, [5, 7], [2, 2], strides=2, paddings=1),
            F.fold(y, [4, 6], [2, 3], strides=[2, 1], paddings=[1, 1], dilations=[1, 2]),
            F.fold(x, [4, 8], 2, strides=2, paddings=[1, 0, 2, 1]),
        ],
        floats(2, 8, 12),
        floats(1, 6, 12, dtype="float64"),
        dynamic=(),
    ),
    "deformable_conv": case(
        lambda *inputs: deformed(*inputs),
        *deformed_inputs(2),
        dynamic=[(0,), (0,), (), (0,)],
        more=[deformed_inputs(1)],
    ),
    "deformable_conv_float64": case(
        lambda *inputs: deformed(*inputs), *deformed_inputs(1, "float64"), dynamic=()
    ),
    "shuffles": case(lambda x: shuffles(x), floats(2, 4, 2, 8), more=[(floats(1, 4, 2, 8),)]),
    "shuffles_float64": case(lambda x: shuffles(x), floats(1, 8, 2, 4, dtype="float64")),
    "shuffle_channel": case(
        lambda x: raw_op("shuffle_channel", {"X": x}, {"Out": "float32"}, group=3),
        floats(2, 6, 2, 1),
        only="paddle2",
        oracle="saved",
    ),
    "temporal_shift": case(
        lambda x: [
            F.temporal_shift(x, 3),
            F.temporal_shift(x, 2, 0.35),
            F.temporal_shift(x, 3, 0.1, data_format="NHWC"),
            F.temporal_shift(x, 1, 0.4, data_format="NHWC"),
        ],
        floats(6, 10, 1, 7),
    ),
}
