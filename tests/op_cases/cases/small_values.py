"""Activations and elementary functions over their whole range, with no absolute tolerance."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.op_cases.case import case, floats, layer_case

RTOL = {"float32": 1e-4, "float64": 1e-10}


def sweep(dtype, low=0.0, high=np.inf, signs=(-1, 1)):
    """Magnitudes from the smallest normal number to the largest, and densely from 0.01 to 100."""
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [
            np.geomspace(float(info.tiny) * 256, float(info.max) / 16, 40),
            np.geomspace(1e-8, 100, 41),
            np.arange(3, 24),
            [63, 65, 80, 200, 700, np.pi / 2, np.pi, 3 * np.pi],
            1 + np.array([-1e-2, -1e-4, -1e-6, 1e-6, 1e-4, 1e-2]),
        ]
    )
    sizes = sizes[(sizes >= low) & (sizes <= high)]
    return np.concatenate([sign * sizes for sign in signs]).astype(dtype)


def relative(function, *inputs, build=case, **options):
    dtype = inputs[0].dtype
    tolerances = {"rtol": RTOL[dtype.name], "atol": float(np.finfo(dtype).tiny) * 128}
    return build(function, *inputs, **tolerances | options)


def each(*functions):
    return lambda x: [function(x) for function in functions]


def beside_zero(x):
    return paddle.stack([x, paddle.zeros_like(x)], 1)


def logit_loss(x, label):
    return F.binary_cross_entropy_with_logits(x, paddle.full_like(x, label), reduction="none")


def sweeps(dtype):
    whole, moderate = sweep(dtype), sweep(dtype, high=80)
    return {
        "sigmoids": relative(
            each(F.sigmoid, F.silu, F.swish, lambda x: F.glu(paddle.stack([x, x], 1))), whole
        ),
        "after_sigmoid": relative(
            each(
                lambda x: paddle.log(F.sigmoid(-x.abs())),
                lambda x: F.sigmoid(x) / F.sigmoid(x - 1),
                lambda x: x * F.sigmoid(x * 1.75),
                lambda x: paddle.log(F.sigmoid(-x.abs()) + 2.0**-40),
                lambda x: F.sigmoid(beside_zero(x) * 0.125 - 30).argmax(1)[-20:],
            ),
            moderate,
        ),
        "softplus": relative(
            each(
                F.softplus,
                F.log_sigmoid,
                F.mish,
                lambda x: F.softplus(x, 2, 5),
                lambda x: logit_loss(x, 0),
                lambda x: logit_loss(x, 1),
            ),
            whole,
        ),
        "exponential_units": relative(
            each(F.elu, F.selu, lambda x: F.celu(x, 2.0)),
            # In between, Paddle's answer is the last few bits of exp(x).
            np.concatenate([sweep(dtype, high=1e-17), sweep(dtype, low=0.01)]),
        ),
        "softmax": relative(
            each(
                lambda x: F.softmax(beside_zero(x)),
                lambda x: F.softmax(beside_zero(x).T, 0),
                lambda x: paddle.log(F.softmax(beside_zero(-x.abs())))[:, 0],
                lambda x: F.log_softmax(beside_zero(-x.abs()))[:, 0],
                lambda x: paddle.logsumexp(beside_zero(x.abs()), 1),
            ),
            whole,
        ),
        "odd": relative(
            each(paddle.tanh, paddle.erf, paddle.atan, paddle.asinh, F.softsign, paddle.stanh),
            whole,
        ),
        "growing": relative(each(paddle.exp, paddle.expm1, paddle.sinh, paddle.cosh), whole),
        "waves": relative(each(paddle.sin, paddle.cos, paddle.tan), whole),
        "inverses": relative(each(paddle.asin, paddle.acos, paddle.atanh), sweep(dtype, high=1)),
        "of_positives": relative(
            each(
                *(paddle.log, paddle.log1p, paddle.sqrt, paddle.rsqrt, paddle.reciprocal),
                *(lambda x: paddle.acosh(x + 1), lambda x: x**0.75, lambda x: x**-0.25),
            ),
            sweep(dtype, signs=[1]),
        ),
        "logit": relative(paddle.logit, sweep(dtype, high=0.9999, signs=[1])),
        "special": relative(
            each(paddle.log2, paddle.log10, paddle.lgamma, paddle.i0e, paddle.i1e),
            sweep(dtype, high=1e30, signs=[1]),
        ),
        "erfinv": relative(paddle.erfinv, sweep(dtype, high=0.9999)),
    }


class Head(paddle.nn.Layer):
    """Layers that back ends fuse with the sigmoid after them, far out in its tail."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = paddle.nn.Conv2D(16, 16, 3), paddle.nn.Linear(16, 4)
        self.mix = paddle.nn.Conv2D(16, 2, 1, bias_attr=False)

    def forward(self, x):
        logits = self.conv(x) - 25
        scores = F.sigmoid(self.linear(x.mean([2, 3])) - 25)
        pooled = F.conv2d(F.silu(logits), self.mix.weight.abs())
        return F.sigmoid(logits), pooled, scores / scores.sum(-1, keepdim=True)


class Closed(paddle.nn.Layer):
    """A recurrent layer whose gates close on inputs near -20, and a linear one after it."""

    def __init__(self, is_projected):
        super().__init__()
        self.lstm = paddle.nn.LSTM(3, 4, direction="bidirect")
        self.is_projected = is_projected
        for name, parameter in self.lstm.named_parameters():
            spread = floats(*parameter.shape, low=-0.03, high=0.03, seed=name)
            parameter.set_value(spread + np.float32("weight_ih" in name) / 3)

    def forward(self, x, lengths):
        steps, states = self.lstm(x, sequence_length=lengths)
        return steps @ paddle.ones([8, 2]) if self.is_projected else (steps, *states)


def closed_gates(is_projected):
    x, lengths = floats(2, 4, 3), np.array([4, 2])
    more = ((x - 12, lengths), (x + 2, lengths))
    return relative(
        lambda: Closed(is_projected),
        x - 20,
        lengths,
        build=layer_case,
        random_weights=False,
        more=more,
    )


CASES = {f"{name}_{dtype}": each for dtype in RTOL for name, each in sweeps(dtype).items()} | {
    "fused_sigmoids": relative(Head, floats(2, 16, 4, 4), build=layer_case),
    "closed_gates": closed_gates(is_projected=False),
    "closed_gates_projected": closed_gates(is_projected=True),
    "saturated": relative(
        each(
            lambda x: 1 - F.sigmoid(x),
            lambda x: 1 - paddle.tanh(x) ** 2,
            lambda x: 1 + paddle.erf(x),
            F.gelu,
            lambda x: F.gelu(x, approximate=True),
        ),
        np.concatenate([sweep("float32", high=2), sweep("float32", 18, 1e12)]),
    ),
}
