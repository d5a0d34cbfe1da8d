import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, ints

# A kernel, a stride and a padding. With ceil_mode, some leave a last window in the padding alone.
WINDOWS = (
    (2, 2, 0),
    ([3, 2], [2, 3], [1, 0]),
    (2, 2, 1),
    (3, 2, [0, 1, 2, 0]),
    (3, 2, "SAME"),
)


def maxima(x):
    return [F.max_pool2d(x, *w, ceil_mode=ceil) for w in WINDOWS for ceil in (False, True)]


def means(x):
    return [
        F.avg_pool2d(x, *window, ceil_mode=ceil, exclusive=exclusive)
        for window in WINDOWS
        for ceil, exclusive in ((False, False), (True, False), (True, True))
    ]


def adaptive(x):
    sizes = (1, [3, 7], [1, 2], [4, 9])
    return [
        *(F.adaptive_avg_pool2d(x, size) for size in sizes),
        *(F.adaptive_max_pool2d(x, size, return_mask=True) for size in sizes[1::2]),
    ]


def other_ranks(line, volume):
    return [
        F.max_pool1d(line, 3, 2, 1, ceil_mode=True),
        F.max_pool1d(line, 2, return_mask=True),
        F.avg_pool1d(line, 3, 2, 1, exclusive=False),
        F.avg_pool1d(line, 3, 2, "VALID"),
        F.adaptive_avg_pool1d(line, 3),
        F.adaptive_max_pool1d(line, 3, return_mask=True),
        F.max_pool3d(volume, 2, 2, ceil_mode=True),
        F.max_pool3d(volume, 3, 2, 1, return_mask=True),
        F.avg_pool3d(volume, 3, 2, 1),
        F.avg_pool3d(volume, 3, 2, [1, 0, 1], ceil_mode=True, exclusive=False),
        F.adaptive_avg_pool3d(volume, [2, 3, 2]),
        F.adaptive_avg_pool3d(volume, 1),
        F.adaptive_max_pool3d(volume, [2, 1, 3], return_mask=True),
    ]


IMAGE, TIES = floats(2, 2, 6, 7), ints(2, 2, 6, 7, low=0, high=3, dtype="float32")
ANY_SIZE = {"dynamic": (0, 2, 3), "more": ((floats(1, 2, 5, 4),), (floats(1, 2, 3, 9),))}

CASES = {
    "max": case(lambda x: maxima(x), IMAGE),
    "max_any_size": case(lambda x: maxima(x), IMAGE, **ANY_SIZE),
    "mean": case(lambda x: means(x), IMAGE),
    "mean_any_size": case(lambda x: means(x), IMAGE, **ANY_SIZE),
    "adaptive": case(lambda x: adaptive(x), IMAGE, more=((TIES,),)),
    "adaptive_any_size": case(lambda x: adaptive(x), TIES, **ANY_SIZE),
    "adaptive_keeps_an_axis": case(
        lambda x: [F.adaptive_avg_pool2d(x, [None, 2]), F.adaptive_max_pool2d(x, [2, None], True)],
        IMAGE,
        **ANY_SIZE,
    ),
    "adaptive_tensor_size": case(
        lambda x, like: F.adaptive_avg_pool2d(x, [paddle.shape(like)[0]] * 2),
        IMAGE,
        floats(4),
        more=((IMAGE, floats(1)),),
        bad=((IMAGE, floats(0)),),
    ),
    "window_beyond_image": case(
        lambda x: [
            F.max_pool2d(x, 3, 2),
            F.avg_pool2d(x, [3, 2]),
            F.avg_pool2d(x, 3, exclusive=False),
        ],
        floats(1, 2, 2, 5),
        dynamic=(0, 2, 3),
    ),
    "empty_windows": case(
        lambda x: [f(x, 1, [2, 4], ceil_mode=True) for f in (F.avg_pool2d, F.max_pool2d)],
        floats(1, 2, 4, 2),
    ),
    "other_ranks": case(
        lambda line, volume: other_ranks(line, volume),
        floats(2, 2, 7),
        floats(1, 2, 4, 5, 3),
        dynamic=(0, 2),
    ),
    "channels_last": case(
        lambda x, volume: [
            F.max_pool2d(x, 3, 2, [[0, 0], [1, 1], [0, 1], [0, 0]], data_format="NHWC"),
            F.avg_pool2d(x, 2, ceil_mode=True, data_format="NHWC"),
            F.avg_pool2d(x, 2, divisor_override=3, data_format="NHWC"),
            F.adaptive_avg_pool2d(x, [2, 3], data_format="NHWC"),
            F.max_pool3d(volume, 2, data_format="NDHWC"),
            F.adaptive_avg_pool3d(volume, 2, data_format="NDHWC"),
        ],
        floats(2, 5, 7, 2),
        floats(1, 4, 3, 5, 2),
    ),
    "float64": case(
        lambda x: [F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, 1)],
        IMAGE.astype("float64"),
        rtol=1e-12,
        atol=1e-12,
    ),
    "indices": case(
        lambda x: [F.max_pool2d(x, *window, return_mask=True) for window in WINDOWS[1:3]],
        TIES,
        **ANY_SIZE,
    ),
    "indices_ceil_mode": case(
        lambda x: [F.max_pool2d(x, *w, return_mask=True, ceil_mode=True) for w in WINDOWS[1:3]],
        TIES,
        **ANY_SIZE,
    ),
    "unpool": case(
        lambda line, x, volume: [
            F.max_unpool1d(*F.max_pool1d(line, 2, return_mask=True), 2),
            F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[6, 7]),
            F.max_unpool2d(*F.max_pool2d(x, 3, 1, 1, return_mask=True), 3, 1, 1),
            F.max_unpool3d(*F.max_pool3d(volume, 2, return_mask=True), 2),
        ],
        floats(2, 2, 6),
        IMAGE,
        floats(1, 2, 4, 2, 4),
    ),
    "unpool_indices": case(
        lambda x, at: F.max_unpool2d(x, at, 2),
        floats(1, 1, 1, 2),
        np.int32([[[[5, 2]]]]),
        bad=[(floats(1, 1, 1, 2), np.int32([[[[0, at]]]])) for at in (-1, 8)],
    ),
    "lp": case(
        lambda x: [
            F.lp_pool2d(x, 2, 2),
            F.lp_pool2d(x.abs(), 1.5, 3, 2, 1, ceil_mode=True),
            F.lp_pool2d(x, 1, 2, data_format="NHWC"),
            F.lp_pool2d(x, 3, 2),
            F.lp_pool2d(x, float("inf"), 2),
            F.lp_pool1d(x[:, :, 0], 4, 3, 2),
        ],
        IMAGE,
        only="paddle3",
    ),
    "fractional": case(
        lambda x, volume: [
            F.fractional_max_pool2d(x, [3, 5], random_u=0.3, return_mask=True),
            F.fractional_max_pool2d(x, 3, kernel_size=2, random_u=0.8, return_mask=True),
            F.fractional_max_pool3d(volume, [2, 3, 2], random_u=0.6, return_mask=True),
        ],
        IMAGE,
        floats(1, 2, 4, 5, 3),
        dynamic=(0, 2, 3),
        more=((floats(1, 2, 11, 9), floats(1, 2, 7, 8, 3)),),
        only="paddle3",
    ),
    "maxout": case(lambda x: [F.maxout(x, 2), F.maxout(x, 3, axis=-1)], floats(2, 4, 2, 6)),
}
