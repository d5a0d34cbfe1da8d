import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, ints, op_without_kernel

MODES = ("constant", "reflect", "replicate", "circular")
IMAGE = floats(2, 2, 3, 4)


def every_mode(x, pads, *formats):
    return [F.pad(x, pads, mode, 1.5, layout) for mode in MODES for layout in formats]


def pad2d(x, mode, layout):
    """Paddle 1's op, which 2.6 can no longer run."""
    padded = F.pad(x, [2, 1, 1, 0], mode, 0.5, layout)
    if paddle.in_dynamic_mode():
        return padded
    options = {"mode": mode.replace("replicate", "edge"), "pad_value": 0.5, "data_format": layout}
    return op_without_kernel("pad2d", {"X": x}, "Out", padded, paddings=[1, 0, 2, 1], **options)


CASES = {
    "modes": case(
        lambda line, x, volume: [
            every_mode(line, [2, 1], "NCL", "NLC"),
            every_mode(x, [1, 2, 0, 1], "NCHW", "NHWC"),
            every_mode(volume, [1, 0, 1, 2, 0, 1], "NCDHW", "NDHWC"),
        ],
        *(floats(2, 3, 4), IMAGE, floats(1, 2, 3, 3, 2)),
        dynamic="all",
    ),
    "wider_than_the_image": case(
        lambda x: [F.pad(x, [5, 9, 4, 0], mode) for mode in ("replicate", "circular")], IMAGE
    ),
    "reflection_needs_room": case(
        lambda x: F.pad(x, [3, 0, 0, 2], "reflect"),
        IMAGE,
        dynamic="all",
        bad=((floats(1, 1, 3, 3),), (floats(1, 1, 2, 4),)),
    ),
    "cropping": case(lambda x: every_mode(x, [-1, 2, 1, -1], "NCHW"), IMAGE),
    "tensor_paddings": case(
        lambda x, pads: every_mode(x, pads, "NCHW"),
        IMAGE,
        np.int32([1, 2, 0, 1]),
        dynamic=[(0,), ()],
        more=((IMAGE, np.int32([0, 0, 2, 2])),),
    ),
    "every_axis": case(
        lambda x, n: [
            F.pad(x, [0, 0, 1, 0, 0, 2, 1, 1], value=-0.5),
            F.pad(x.astype("float64"), [1, 0, 0, 0, 0, 0, 0, 1], value=float("-inf")),
            F.pad(n, [0, 1, 2, 0], value=7),
            F.pad(n[None, None], [1, 1, 0, 1], "replicate"),
            F.zeropad2d(x, [1, 0, 2, 1]),
        ],
        IMAGE,
        ints(2, 3) * (2**55 + 1),
    ),
    "pad2d": case(
        lambda x: [pad2d(x, mode, layout) for mode in MODES[:3] for layout in ("NCHW", "NHWC")],
        IMAGE,
        only="paddle2",
    ),
}
