import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import case, floats, layer_case, raw_op

PADDINGS = (0, 1, [1, 2], [1, 0, 2, 1], "SAME", "VALID")


def plain(x, w):
    outputs = [F.conv2d(x, w, padding=p, stride=s) for p in PADDINGS for s in (1, [2, 3])]
    return [
        *outputs,
        F.conv2d(x, w, padding=[[0, 0], [0, 0], [1, 2], [0, 1]], dilation=[2, 1]),
        F.conv2d(x, w, padding="SAME", dilation=2),
        F.conv2d(x, w, padding="SAME", stride=4),
    ]


def transposed(x, w):
    outputs = [F.conv2d_transpose(x, w, padding=p, stride=s) for p in PADDINGS for s in (1, [2, 3])]
    return [
        *outputs,
        F.conv2d_transpose(x, w, stride=2, padding=1, output_padding=1, dilation=2),
        F.conv2d_transpose(x, w, stride=[3, 2], output_padding=[2, 0], groups=2),
        F.conv2d_transpose(x, w, padding="SAME", stride=4, dilation=2),
    ]


IMAGE, OTHER, WEIGHT = floats(2, 2, 6, 7), floats(1, 2, 9, 8), floats(2, 2, 3, 2)
SIZES = {"dynamic": [(0, 2, 3), ()], "more": ((OTHER, WEIGHT),)}

CASES = {
    "conv2d": case(lambda x, w: plain(x, w), IMAGE, WEIGHT, dynamic=[(0,), ()]),
    "conv2d_any_size": case(lambda x, w: plain(x, w), IMAGE, WEIGHT, **SIZES),
    "transposed": case(lambda x, w: transposed(x, w), IMAGE, WEIGHT, dynamic=[(0,), ()]),
    "transposed_any_size": case(lambda x, w: transposed(x, w), IMAGE, WEIGHT, **SIZES),
    "output_size": case(
        lambda x, w: [
            F.conv2d_transpose(x, w, stride=2, output_size=[8, 6]),
            F.conv2d_transpose(x, w, stride=3, padding=1, output_size=[9, 8]),
        ],
        floats(2, 2, 3, 3),
        WEIGHT,
        dynamic=[(0,), ()],
    ),
    "output_size_any_size": case(
        lambda x, w: F.conv2d_transpose(x, w, stride=2, padding=[1, 0], output_size=[6, 7]),
        floats(2, 2, 3, 3),
        WEIGHT,
        dynamic=[(0, 2, 3), ()],
        bad=((IMAGE, WEIGHT),),
    ),
    "output_size_tensor": case(
        lambda x, w, like: F.conv2d_transpose(x, w, stride=2, output_size=paddle.shape(like)),
        floats(2, 2, 3, 3),
        WEIGHT,
        floats(8, 6),
        dynamic=[(0,), (), "all"],
        more=((floats(1, 2, 3, 3), WEIGHT, floats(7, 7)),),
    ),
    "layers_1d": layer_case(
        lambda: nn.Sequential(
            nn.Conv1D(2, 4, 3, padding=2, dilation=2, groups=2),
            nn.Conv1D(4, 4, 3, padding=1, groups=4, padding_mode="reflect"),
            nn.Conv1D(4, 2, 2, padding=[1, 0], stride=2),
            nn.Conv1DTranspose(2, 3, 3, stride=2, padding=1, output_padding=1),
            nn.Conv1D(3, 2, 4, padding="SAME"),
        ),
        floats(2, 2, 9),
        dynamic=(0, 2),
    ),
    "layers_2d": layer_case(
        lambda: nn.Sequential(
            nn.Conv2D(2, 4, 3, padding=1, groups=2, padding_mode="circular"),
            nn.Conv2D(4, 4, 3, padding=1, groups=4, padding_mode="replicate", bias_attr=False),
            nn.Conv2DTranspose(4, 4, 2, stride=2, groups=4),
        ),
        IMAGE,
        dynamic=(0, 2, 3),
    ),
    "layers_3d": layer_case(
        lambda: nn.Sequential(
            nn.Conv3D(2, 4, [2, 3, 1], padding=[1, 0, 1, 1, 0, 1], groups=2, dilation=[1, 2, 1]),
            nn.Conv3D(4, 2, 3, stride=2, padding="SAME"),
            nn.Conv3DTranspose(2, 2, 3, stride=2, padding=1, output_padding=[1, 0, 1]),
        ),
        floats(1, 2, 3, 6, 4),
        dynamic=(0, 2, 3),
    ),
    "channels_last": case(
        lambda x, w, volume, w3: [
            F.conv2d(x, w, padding=[[0, 0], [1, 2], [0, 1], [0, 0]], data_format="NHWC"),
            F.conv2d(x, w[:, :1], padding="SAME", stride=2, groups=2, data_format="NHWC"),
            F.conv2d_transpose(x, w, stride=2, padding=1, data_format="NHWC"),
            F.conv1d(x[:, 0], w[:, :, 0], padding=1, data_format="NLC"),
            F.conv1d_transpose(x[:, 0], w[:, :, 0], stride=2, data_format="NLC"),
            F.conv3d(volume, w3, padding=1, data_format="NDHWC"),
            F.conv3d_transpose(volume, w3, stride=2, output_size=[7, 6, 8], data_format="NDHWC"),
        ],
        floats(2, 5, 4, 2),
        WEIGHT,
        floats(1, 3, 3, 4, 2),
        floats(2, 2, 2, 2, 2),
        dynamic=[(0,), (), (0,), ()],
    ),
    "row_conv": case(
        lambda x, w: raw_op("row_conv", {"X": x, "Filter": w}, {"Out": "float32"}),
        floats(2, 5, 3),
        floats(3, 3),
        dynamic=(),
        only="paddle2",
        oracle="saved",
    ),
    "float64": case(
        lambda x, w: [
            F.conv2d(x, w, padding="SAME", stride=2),
            F.conv2d(x, w[:, :1], padding=[1, 0], dilation=2, groups=2),
            F.conv2d_transpose(x, w, stride=[2, 3], padding=1, output_padding=1, groups=2),
        ],
        IMAGE.astype("float64"),
        WEIGHT.astype("float64"),
        dynamic=[(0, 2, 3), ()],
        rtol=1e-12,
        atol=1e-12,
    ),
    "kernel_beyond_image": case(
        lambda x, w: F.conv2d(x, w, stride=2), floats(2, 2, 2, 5), WEIGHT, dynamic=[(0,), ()]
    ),
}
