"""Layers with float16 and bfloat16 weights.

Paddle has few kernels for these types on a CPU. Where it lacks them, the expected outputs come from
the same weights in float32, and the tolerance allows for rounding after each op.
"""

import paddle
from paddle import nn

from tests.op_cases.case import floats, ints, layer_case

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}


def build_in(dtype, build):
    layer = build()
    for part in layer.sublayers(include_self=True):
        # Paddle's mixed precision leaves batch norms in float32 too.
        if not isinstance(part, nn.BatchNorm2D):
            for name, parameter in list(part.named_parameters(include_sublayers=False)):
                zeros = nn.initializer.Constant(0)
                setattr(
                    part, name, part.create_parameter(parameter.shape, None, dtype, False, zeros)
                )
    return layer


class Narrow(nn.Layer):
    def __init__(self, build, dtype):
        super().__init__()
        self.narrow, self.build, self.kind = build_in(dtype, build), build, dtype

    def forward(self, x):
        narrow = x if x.dtype == paddle.int64 else x.astype(self.kind)
        y = self.in_float32(narrow) if paddle.in_dynamic_mode() else self.narrow(narrow)
        return y.astype("float32") if self.kind == "bfloat16" else y

    def in_float32(self, x):
        wide = self.build()
        wide.eval()
        for target, source in zip(wide.parameters(), self.narrow.parameters(), strict=True):
            target.set_value(source.astype("float32"))
        return wide(x if x.dtype == paddle.int64 else x.astype("float32")).astype(self.kind)


class Stored(nn.Layer):
    """Only the weights are narrow, so this one must match closely."""

    def __init__(self, dtype):
        super().__init__()
        self.table = build_in(dtype, lambda: nn.Embedding(9, 4))
        self.linear = build_in(dtype, lambda: nn.Linear(4, 3))

    def forward(self, ids):
        weight, bias = (each.astype("float32") for each in self.linear.parameters())
        return self.table(ids).astype("float32") @ weight + bias


def convolutional():
    return nn.Sequential(
        *(nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)),
        *(nn.Conv2D(4, 4, 1, groups=4), nn.Hardswish(), nn.Upsample(scale_factor=2)),
        *(nn.Conv2DTranspose(4, 4, 2), nn.GroupNorm(2, 4), nn.Silu(), nn.MaxPool2D(5)),
        *(nn.Flatten(), nn.Linear(4, 3), nn.Sigmoid()),
    )


def transformer():
    encoder = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu")
    return nn.Sequential(nn.Embedding(9, 8), encoder, nn.Linear(8, 3), nn.Tanh(), nn.Softmax())


def cases_in(dtype):
    ids = ints(2, 3, low=0, high=9)
    images = floats(2, 2, 4, 4, dtype="float16" if dtype == "float16" else "float32")
    loose = {"rtol": TOLERANCES[dtype], "atol": TOLERANCES[dtype]}
    # Without a GPU, Paddle 3 will not save an op in a type that it has no kernel for.
    only = "paddle2" if dtype == "float16" else None
    return {
        f"{dtype}_weights": layer_case(lambda: Stored(dtype), ids),
        f"{dtype}_convolutions": layer_case(
            lambda: Narrow(convolutional, dtype), images, only="paddle2", **loose
        ),
        f"{dtype}_transformer": layer_case(
            lambda: Narrow(transformer, dtype), ids, only=only, **loose
        ),
    }


CASES = cases_in("float16") | cases_in("bfloat16")
