"""Elementary functions that ONNX lacks, or that onnxruntime has for float32 alone."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from jitserve_engines.graph import GraphBuilder, Tensor, TensorLike
from jitserve_engines.tensors.signature import Array

Unary = Callable[[GraphBuilder, Tensor], Tensor]

_ERF_CELLS = 16  # Points per unit in the table of erf's Taylor series.
_ERF_END = 6  # From here on, erf is 1 in float64.


def is_nan(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("IsNaN", x) if x.is_float else g.full(g.shape(x), False, "bool")


def is_negative(g: GraphBuilder, x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return (x < 0) | (1 / x < 0) if x.is_float else x < 0


def truncate(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Where", x > 0, g.op("Floor", x), g.op("Ceil", x))


def polynomial(x: Tensor, coefficients: Iterable[TensorLike]) -> Tensor:
    """The coefficients start with the constant term, and there are at least two."""
    *rest, second, highest = coefficients
    total = x * highest + second
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


def log1p(g: GraphBuilder, x: Tensor) -> Tensor:
    """The quotient corrects for the rounding of 1 + x."""
    rounded = x + 1
    plain = g.op("Log", rounded)
    corrected = g.op("Where", g.op("Equal", rounded, 1), x, plain * (x / (rounded - 1)))
    return g.op("Where", x > 1, plain, corrected)


def expm1(g: GraphBuilder, x: Tensor) -> Tensor:
    grown = g.op("Exp", x)
    return g.op("Where", g.op("Abs", x) < 1, g.op("Tanh", x * 0.5) * (grown + 1), grown - 1)


def hypot(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype != np.float64:
        wide_x, wide_y = g.cast(x, "float64"), g.cast(y, "float64")
        return g.cast(g.op("Sqrt", wide_x * wide_x + wide_y * wide_y), x.dtype)
    size = g.op("Clip", g.op("Max", g.op("Abs", x), g.op("Abs", y)), 1e-300, 1e300)
    x, y = x / size, y / size
    return g.op("Sqrt", x * x + y * y) * size


def _atan(g: GraphBuilder, x: Tensor) -> Tensor:
    """float32's answer, plus the tangent of its error, which is as good as the error itself."""
    x = g.op("Clip", x, -1e30, 1e30)
    rough = g.cast(g.op("Atan", g.cast(x, "float32")), x.dtype)
    sine, cosine = g.op("Sin", rough), g.op("Cos", rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _asinh(g: GraphBuilder, x: Tensor) -> Tensor:
    size = g.op("Abs", x)
    small = log1p(g, size + size * size / (1 + g.op("Sqrt", size * size + 1)))
    return g.op("Sign", x) * g.op("Where", size > 1e9, g.op("Log", size) + math.log(2), small)


def _acosh(g: GraphBuilder, x: Tensor) -> Tensor:
    small = log1p(g, x - 1 + g.op("Sqrt", x - 1) * g.op("Sqrt", x + 1))
    return g.op("Where", x > 1e9, g.op("Log", x) + math.log(2), small)


def _cosh(g: GraphBuilder, x: Tensor) -> Tensor:
    root = g.op("Exp", g.op("Abs", x) * 0.5)  # exp(x) would overflow before cosh(x) does.
    return root * 0.5 * root + 0.5 / root / root


@functools.cache
def _erf_table() -> Array:
    """A column for each point: erfc, erf, then the rest of erf's Taylor coefficients."""
    points = np.arange(_ERF_END * _ERF_CELLS + 1) / _ERF_CELLS
    slope = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    rows = [[math.erfc(point) for point in points], [math.erf(point) for point in points]]
    for n in range(12):
        hermite = np.polynomial.Hermite.basis(n)(points)
        rows.append(slope * hermite * (-1) ** n / math.factorial(n + 1))
    return np.array(rows)


def erf_parts(g: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For float64 x >= 0: erf and erfc at a point nearby, and erf's growth from there to x."""
    x = g.op("Min", x, _ERF_END)
    cell = g.op("Round", g.op("Where", x > 0, x, 0) * _ERF_CELLS)
    index, offset = g.cast(cell, "int64"), x - cell / _ERF_CELLS
    erfc, erf, *slopes = (g.op("Gather", g.constant(row), index) for row in _erf_table())
    return erf, erfc, offset * polynomial(offset, slopes)


def _erf(g: GraphBuilder, x: Tensor) -> Tensor:
    nearby, _, growth = erf_parts(g, g.op("Abs", x))
    return g.op("Sign", x) * (nearby + growth)


_FLOAT64: dict[str, Unary] = {
    "Acos": lambda g, x: 2 * _atan(g, g.op("Sqrt", (1 - x) / (1 + x))),
    "Acosh": _acosh,
    "Asin": lambda g, x: _atan(g, x / g.op("Sqrt", (1 - x) * (1 + x))),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda g, x: (log1p(g, x) - log1p(g, -x)) * 0.5,
    "Cosh": _cosh,
    "Erf": _erf,
    "Sigmoid": lambda g, x: 1 / (1 + g.op("Exp", -x)),
    "Sinh": lambda g, x: g.op("Tanh", x) * _cosh(g, x),
    "Softplus": lambda g, x: g.op("Relu", x) + g.op("Log", 1 + g.op("Exp", -g.op("Abs", x))),
    "Softsign": lambda g, x: x / (1 + g.op("Abs", x)),
    "Tan": lambda g, x: g.op("Sin", x) / g.op("Cos", x),
}


def apply(g: GraphBuilder, op_type: str, x: Tensor) -> Tensor:
    """An ONNX op of one operand, for any float type."""
    if x.dtype == np.float64 and op_type in _FLOAT64:
        return _FLOAT64[op_type](g, x)
    return g.op(op_type, x)


def arctan2(g: GraphBuilder, y: Tensor, x: Tensor) -> Tensor:
    rise, run = g.op("Abs", y), g.op("Abs", x)
    level = g.cast(rise > 0, y.dtype)  # The slope of 0 / 0 and of inf / inf.
    angle = apply(g, "Atan", g.op("Where", g.op("Equal", rise, run), level, rise / run))
    angle = g.op("Where", is_negative(g, x), math.pi - angle, angle)
    return angle * (1 - 2 * g.cast(is_negative(g, y), y.dtype))
