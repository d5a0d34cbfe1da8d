import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from tests.op_cases.case import case, floats, layer_case, op_without_kernel, raw_op


class Each(nn.Layer):
    """Applies every layer to the input."""

    def __init__(self, *layers):
        super().__init__()
        self.each = nn.LayerList(layers)

    def forward(self, x):
        return [layer(x) for layer in self.each]


class Synchronized(nn.BatchNorm2D):
    """Only Paddle for GPUs has this op, whose slots are those of batch_norm."""

    def forward(self, x):
        out = nn.BatchNorm2D.forward(self, x)
        if not paddle.in_dynamic_mode():
            out.block.ops[-1].desc.set_type("sync_batch_norm")
        return out


def twice(layer):
    return nn.Sequential(layer, layer)


def image_norms():
    bare = {"weight_attr": False, "bias_attr": False}
    return Each(
        nn.BatchNorm2D(4, epsilon=1e-3),
        nn.BatchNorm2D(4, **bare),
        nn.BatchNorm2D(5, data_format="NHWC"),
        nn.BatchNorm(4),
        twice(nn.BatchNorm2D(4)),
        nn.LayerNorm(5, epsilon=1e-3),
        nn.LayerNorm([3, 5]),
        nn.LayerNorm([4, 3, 5], **bare),
        nn.LayerNorm(5, weight_attr=False),
        nn.GroupNorm(2, 4, epsilon=0.1),
        nn.GroupNorm(4, 4, **bare),
        nn.GroupNorm(1, 5, data_format="NHWC"),
        nn.InstanceNorm2D(4, epsilon=1e-3),
        nn.InstanceNorm2D(4, **bare),
    )


def rms(x, weight):
    if paddle.in_dynamic_mode():
        return x * paddle.rsqrt((x * x).mean([2, 3], keepdim=True) + 0.1) * weight.reshape([3, 5])
    inputs = {"x": x, "norm_weight": weight}
    return op_without_kernel(
        "rms_norm", inputs, "out", x, epsilon=0.1, begin_norm_axis=2, quant_scale=-1.0
    )


def legacy_norms(x, scale, bias):
    out, channel = {"Out": "float32"}, {"X": x, "Scale": scale, "Bias": bias}
    lrn = {"Out": "float32", "MidOut": "float32"}
    return [
        raw_op("affine_channel", channel, out, data_layout="NCHW"),
        raw_op("affine_channel", channel, out, data_layout="NHWC"),
        raw_op("affine_channel", channel, out),
        raw_op("lrn", {"X": x}, lrn, n=3, k=1.5, alpha=0.3, beta=0.6)[0],
        raw_op("lrn", {"X": x}, lrn, alpha=0.3, data_format="NHWC")[0],
        raw_op("norm", {"X": x}, {"Out": "float32", "Norm": "float32"}, axis=-3, epsilon=0.1)[0],
    ]


IMAGE = floats(2, 4, 3, 5)
MASKED = np.float32([[0, -1e4, 3, -np.inf], [80, 90, -20, 89], [-1e9] * 4])

CASES = {
    "image": layer_case(image_norms, IMAGE, more=((floats(1, 4, 3, 5),),)),
    "float64": layer_case(
        lambda: image_norms().to(dtype="float64"), IMAGE.astype("float64"), rtol=1e-6, atol=1e-7
    ),
    "local_response": case(
        lambda x: [
            F.local_response_norm(x, 3, alpha=0.5),
            F.local_response_norm(x, 4, alpha=0.5, k=2.0, data_format="NHWC"),
        ],
        IMAGE,
    ),
    "any_size": layer_case(
        lambda: Each(nn.BatchNorm3D(4), nn.GroupNorm(2, 4), nn.InstanceNorm3D(4)),
        floats(2, 4, 2, 3, 2),
        dynamic=(0, 2, 3, 4),
        more=((floats(1, 4, 1, 2, 3),),),
    ),
    "rows": layer_case(
        lambda: Each(nn.BatchNorm1D(6), nn.LayerNorm(6), nn.GroupNorm(2, 6), nn.InstanceNorm1D(6)),
        floats(3, 6),
    ),
    "sequences": layer_case(
        lambda: Each(nn.BatchNorm1D(4), nn.BatchNorm1D(3, data_format="NLC"), nn.InstanceNorm1D(4)),
        floats(2, 4, 3),
    ),
    "batch_statistics": layer_case(lambda: nn.BatchNorm2D(4, use_global_stats=False), IMAGE),
    "synchronized": layer_case(lambda: twice(Synchronized(4)), IMAGE, only="paddle2"),
    "weight_norms": layer_case(
        lambda: Each(
            nn.SpectralNorm([2, 4, 3, 5], dim=1, power_iters=2),
            nn.utils.weight_norm(nn.Conv2D(4, 2, 1)),
            nn.utils.spectral_norm(nn.Conv2D(4, 2, 1)),
        ),
        IMAGE,
        dynamic=(),
    ),
    "rms": case(lambda x, w: rms(x, w), IMAGE, floats(15), dynamic=[(0,), ()], only="paddle2"),
    "normalize": case(lambda x: [F.normalize(x), F.normalize(x, p=1, axis=-1)], IMAGE),
    "legacy": case(
        lambda *inputs: legacy_norms(*inputs),
        *(floats(2, 4, 3, 4), floats(4), floats(4, seed=1)),
        dynamic=[(0,), (), ()],
        only="paddle2",
        oracle="saved",
    ),
    "data_norm": case(
        lambda *inputs: raw_op(
            "data_norm",
            dict(zip(("X", "BatchSize", "BatchSum", "BatchSquareSum"), inputs, strict=True)),
            dict.fromkeys(("Y", "Means", "Scales"), "float32"),
        )[0],
        *(floats(3, 4), floats(4, low=1), floats(4, seed=1), floats(4, low=1, seed=2)),
        dynamic=(),
        only="paddle2",
        oracle="saved",
    ),
    "softmax": case(
        lambda x, masked, one: [
            [
                [f(x, axis) for axis in (0, 1, -2)],
                f(x, dtype="float64"),
                f(masked),
                f(masked, 0),
                f(one),
            ]
            for f in (F.softmax, F.log_softmax)
        ],
        *(IMAGE, MASKED, floats()),
        dynamic="all",
    ),
    "dropout": case(
        lambda x: [
            F.dropout(x, 0.3, training=False),
            F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
            F.dropout(x, 0.3, axis=1, training=False, mode="downscale_in_infer"),
            F.dropout2d(x, training=False) + F.alpha_dropout(x, training=False),
        ],
        IMAGE,
    ),
    # Saving turns dropout off, even where the layer asks for it.
    "dropout_in_training": case(lambda x: F.dropout(x, 0.3), IMAGE, oracle="saved"),
}
