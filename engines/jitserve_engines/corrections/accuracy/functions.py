"""Activations as ONNX defines them, from kernels that keep small values on every back end."""

import math

from jitserve_engines.corrections.terms import Term

_ERF_SERIES = [2 / math.sqrt(math.pi) * c for c in (1, -1 / 3, 1 / 10, -1 / 42, 1 / 216)]
# Half of pi in three parts. Small multiples of the first two are exact in float64.
_QUARTER_TURN = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def negative_part(x: Term) -> Term:
    return -(-x).op("Relu")


def clamp(x: Term, limit: float) -> Term:
    """Exact between the limits. Clip's operands depend on the opset."""
    return x.op("Min", limit).op("Max", -limit)


def log_of_sum(total: Term) -> Term:
    """OpenVINO would fuse `log(1 + exp(x))` into its Softplus, which is 8e-6 off."""
    return total.op("Abs").op("Log")


def sigmoid(x: Term) -> Term:
    """Neither exponential can overflow, so the tail goes on through the subnormal numbers."""
    rising, falling = negative_part(x).op("Exp"), (-x.op("Relu")).op("Exp")
    return rising / (rising + falling)


def tanh(x: Term) -> Term:
    """Rounded correctly near 1 and -1. The fast kernel is some units off there, and passes them."""
    size = x.op("Abs")
    rest = (size * -2).op("Exp")
    is_positive = x.op("Greater", 0).op("Cast", to=x.dtype)
    far = (1 - rest * 2 / (rest + 1)) * (is_positive * 2 - 1)
    return x.is_below(1).choose(x.op("Tanh"), far)


def erf(x: Term) -> Term:
    """OpenVINO's is 4e-7 off, even at 0."""
    near = clamp(x, 1)
    return x.is_below(0.25).choose(near * (near * near).polynomial(_ERF_SERIES), x.op("Erf"))


def expm1(x: Term) -> Term:
    return (x * 0.5).op("Tanh") * (x.op("Exp") + 1)


def softplus(x: Term) -> Term:
    small = (-x.op("Abs")).op("Exp")
    rounded = small + 1
    lost = small - (rounded.op("Abs") - 1)  # Abs keeps OpenVINO from cancelling the two ones.
    return x.op("Relu") + (log_of_sum(rounded) + lost / rounded)


def wave(x: Term, quarter_turns: int) -> Term:
    """The float64 sine, that many quarter turns on.

    Below 15, onnxruntime's takes pi to be the nearest float64, so it is wrong near its zeros.
    """
    half_turns = _rounded(x * (1 / math.pi) + quarter_turns / 2)
    steps, rest = half_turns * 2 - quarter_turns, x
    for part in _QUARTER_TURN:
        rest = rest - steps * part
    is_odd = (half_turns - _rounded(half_turns * 0.5) * 2).op("Abs")
    is_near = x.is_below(16)
    near = (rest * is_near).op("Sin") * (1 - is_odd * 2)
    return is_near.choose(near, x.op("Cos" if quarter_turns else "Sin"))


def _rounded(x: Term) -> Term:
    """Round needs opset 11."""
    return (x + 0.5).op("Floor")
