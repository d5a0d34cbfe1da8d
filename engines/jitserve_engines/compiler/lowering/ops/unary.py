"""Elementwise functions of one operand."""

import math
from collections.abc import Callable

import numpy as np

from jitserve_engines.compiler.lowering.complex_functions import FUNCTIONS
from jitserve_engines.compiler.lowering.elementary import (
    Unary,
    apply,
    expm1,
    hypot,
    log1p,
    truncate,
)
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor

_ONNX_OPS = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Log"),
    *("Reciprocal", "Sigmoid", "Sin", "Sinh", "Softsign", "Sqrt", "Tan"),
)
_COMPOSED: dict[str, Unary] = {
    "exp": lambda g, x: g.op("Exp", x),
    "expm1": expm1,
    "log1p": log1p,
    "rsqrt": lambda g, x: g.op("Reciprocal", g.op("Sqrt", x)),
}
_WHOLE: dict[str, Unary] = {
    "ceil": lambda g, x: g.op("Ceil", x),
    "floor": lambda g, x: g.op("Floor", x),
    "rint": lambda g, x: g.op("Round", x),
    "trunc": truncate,
}


def as_float(g: GraphBuilder, x: Tensor) -> Tensor:
    return x if x.is_float else g.cast(x, "float32")


def _onnx_op(op_type: str) -> Unary:
    return lambda g, x: apply(g, op_type, x)


def _on_floats(name: str, compute: Unary) -> Callable[..., Tensor | Complex]:
    def on_reals(g: GraphBuilder, x: Tensor) -> Tensor:
        return compute(g, as_float(g, x))

    def on_either(g: GraphBuilder, x: Tensor | Complex) -> Tensor | Complex:
        return FUNCTIONS[name](g, x) if isinstance(x, Complex) else on_reals(g, x)

    return on_either if name in FUNCTIONS else on_reals


def _keeping_integers(compute: Unary) -> Callable[..., Tensor]:
    def lowering(g: GraphBuilder, x: Tensor) -> Tensor:
        return compute(g, x) if x.is_float else x

    return lowering


def _logarithm(base: int) -> Unary:
    """A power of the base gives a whole number exactly, since a floor or ceil often follows."""

    def compute(g: GraphBuilder, x: Tensor) -> Tensor:
        wide = g.cast(x, "float64")
        result = g.op("Log", wide) / math.log(base)
        if x.dtype != np.float64:
            return g.cast(result, x.dtype)
        whole = g.op("Round", result)
        is_power = g.op("Equal", g.op("Pow", g.constant(base, "float64"), whole), x)
        return g.op("Where", is_power, whole, result)

    return compute


def _tanh(g: GraphBuilder, x: Tensor) -> Tensor:
    if x.known_shape != ():
        return apply(g, "Tanh", x)
    # onnxruntime would fuse a GELU that is spelled out around it, into a kernel that needs an axis.
    return g.scalar(apply(g, "Tanh", g.reshape(x, [1])))


_COMPOSED |= {"log2": _logarithm(2), "log10": _logarithm(10), "tanh": _tanh}
for _name, _compute in (_COMPOSED | {op.lower(): _onnx_op(op) for op in _ONNX_OPS}).items():
    lowers(_name)(_on_floats(_name, _compute))
for _name, _compute in _WHOLE.items():
    lowers(_name)(_keeping_integers(_compute))


@lowers("abs")
def absolute(g: GraphBuilder, x: Tensor | Complex) -> Tensor:
    return hypot(g, x.real, x.imag) if isinstance(x, Complex) else g.op("Abs", x)


@lowers("square")
def square(g: GraphBuilder, x: Tensor | Complex) -> Tensor | Complex:
    if isinstance(x, Tensor):
        return x * x
    return Complex(x.real * x.real - x.imag * x.imag, x.real * x.imag * 2)


@lowers("sign")
def sign(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Sign", x)


@lowers("round")
def round_(g: GraphBuilder, x: Tensor, *, decimals: int = 0, half_away: bool = False) -> Tensor:
    """Halves go to the even neighbour, or away from zero."""
    if not x.is_float:
        return x
    if decimals > 0:
        return round_(g, x * 10.0**decimals, half_away=half_away) / 10.0**decimals
    if decimals < 0:
        return round_(g, x / 10.0**-decimals, half_away=half_away) * 10.0**-decimals
    even = g.op("Round", x)
    if not half_away:
        return even
    is_half = g.op("Equal", g.op("Abs", x - even), 0.5)
    return g.op("Where", is_half, x + g.op("Sign", x) * 0.5, even)


@lowers("logit")
def logit(g: GraphBuilder, x: Tensor, *, eps: float = 1e-6) -> Tensor:
    if eps:
        x = g.op("Max", g.op("Min", x, 1 - eps), eps)
    return g.op("Log", x / (1 - x))


@lowers("stanh")
def stanh(g: GraphBuilder, x: Tensor, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    return g.op("Tanh", x * scale_a) * scale_b
