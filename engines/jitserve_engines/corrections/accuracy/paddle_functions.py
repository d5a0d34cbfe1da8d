"""Activations as Paddle computes them on the CPU, also where that loses digits."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.accuracy.functions import clamp, log_of_sum
from jitserve_engines.corrections.terms import Term

# Paddle's float32 tanh and erf are Eigen's: each is an odd polynomial over an even one.
_TANH_ODD = (
    *(4.89352455891786e-03, 6.37261928875436e-04, 1.48572235717979e-05, 5.12229709037114e-08),
    *(-8.60467152213735e-11, 2.00018790482477e-13, -2.76076847742355e-16),
)
_TANH_EVEN = (4.89352518554385e-03, 2.26843463243900e-03, 1.18534705686654e-04, 1.19825839466702e-6)
_TANH_IS_ONE = 7.90531110763549805
_TANH_IS_X = 0.0004
_ERF_ODD = (
    *(-1.60960333262415e-02, -2.95459980854025e-03, -7.34990630326855e-04, -5.69250639462346e-05),
    *(-2.10102402082508e-06, 2.77068142495902e-08, -2.72614225801306e-10),
)
_ERF_EVEN = (
    *(-1.42647390514189e-02, -7.37332916720468e-03, -1.68282697438203e-03),
    *(-2.13374055278905e-04, -1.45660718464996e-05),
)
_ERF_IS_ONE = 4
_LOWEST_LOGIT = -64


def sigmoid(x: Term) -> Term:
    return ((-x).op("Exp") + 1).op("Reciprocal")


def tanh(x: Term) -> Term:
    x = clamp(x, _TANH_IS_ONE)
    return x.is_below(_TANH_IS_X).choose(x, _ratio(x, _TANH_ODD, _TANH_EVEN))


def erf(x: Term) -> Term:
    return _ratio(clamp(x, _ERF_IS_ONE), _ERF_ODD, _ERF_EVEN)


def _ratio(x: Term, odd: Sequence[float], even: Sequence[float]) -> Term:
    square = x * x
    return x * square.polynomial(odd) / square.polynomial(even)


def softplus(x: Term) -> Term:
    """It is 0 from -17 down, since the 1 is added first."""
    return x.op("Relu") + log_of_sum((-x.op("Abs")).op("Exp") + 1)


def softmax(x: Term, axis: int) -> Term:
    """No logit counts as more than 64 below the largest, so no probability is 0."""
    fast = x.op("Softmax", axis=axis)
    largest = fast.op("ReduceMax", x.editor.constant([axis], ir.DataType.INT64))
    return fast.op("Max", largest * math.exp(_LOWEST_LOGIT))
