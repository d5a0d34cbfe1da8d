"""Special functions, from their series. All are computed in float64."""

import math
from collections.abc import Callable

import numpy as np

from jitserve_engines.compiler.lowering.elementary import Unary, erf_parts, polynomial
from jitserve_engines.compiler.lowering.ops.unary import as_float
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 12  # Stirling's series is accurate from here on, and recurrences lead there.
_ZETA = (np.euler_gamma, math.pi**2 / 6, 1.2020569031595942, math.pi**4 / 90, 1.03692775514337)
_LGAMMA_ZEROS = {
    zero: [(-1) ** k * (zeta - (zero - 1)) / k for k, zeta in enumerate(_ZETA, 1)]
    for zero in (1, 2)
}
"""The Taylor coefficients of lgamma at its zeros, from the linear one on."""
_BESSEL_SPLIT = 20  # The power series below, and the asymptotic one above.
_HIGHEST_POLYGAMMA = 20


def _in_float64(g: GraphBuilder, x: Tensor, compute: Unary) -> Tensor:
    x = as_float(g, x)
    return g.cast(compute(g, g.cast(x, "float64")), x.dtype)


def _erfinv(g: GraphBuilder, y: Tensor) -> Tensor:
    """Winitzki's estimate, refined by Halley's method."""
    size = g.op("Abs", y)
    log = g.op("Log", (1 - size) * (1 + size))
    middle = log * 0.5 + 2 / (math.pi * 0.147)
    estimate = g.op("Sqrt", g.op("Sqrt", middle * middle - log / 0.147) - middle)
    x = g.op("Where", size < 0.01, size * (math.sqrt(math.pi) / 2), estimate)
    for _ in range(3):
        erf, erfc, growth = erf_parts(g, x)
        error = g.op("Where", size < 0.5, erf - size, (1 - size) - erfc) + growth
        step = error * g.op("Exp", x * x) * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return g.op("Where", size >= 1, np.inf, x) * g.op("Sign", y)


def _reflected(g: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive argument, x or 1 - x, and pi * x less its whole half turns."""
    return g.op("Where", x > 0, x, 1 - x), (x - g.op("Round", x)) * math.pi


def _lgamma(g: GraphBuilder, x: Tensor) -> Tensor:
    positive, angle = _reflected(g, x)
    rising = positive
    for step in range(1, _SHIFT):
        rising = rising * (positive + step)
    is_small = positive < _SHIFT
    z = g.op("Where", is_small, positive + _SHIFT, positive)
    series = polynomial(1 / (z * z), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / z
    result = (z - 0.5) * (g.op("Log", z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    result = result - g.op("Where", is_small, g.op("Log", rising), 0)
    for zero, slopes in _LGAMMA_ZEROS.items():  # Around these, the terms above cancel.
        offset = positive - zero
        close = offset * polynomial(offset, slopes)
        result = g.op("Where", g.op("Abs", offset) < 1e-3, close, result)
    mirrored = math.log(math.pi) - g.op("Log", g.op("Abs", g.op("Sin", angle))) - result
    return g.op("Where", g.op("IsInf", x), np.inf, g.op("Where", x > 0, result, mirrored))


def _digamma(g: GraphBuilder, x: Tensor) -> Tensor:
    positive, angle = _reflected(g, x)
    z = positive + _SHIFT
    series = polynomial(1 / (z * z), [0.0, *(b / k for k, b in _BERNOULLI.items())])
    result = g.op("Log", z) - 0.5 / z - series
    for step in range(_SHIFT):
        result = result - 1 / (positive + step)
    mirrored = result - g.op("Cos", angle) / g.op("Sin", angle) * math.pi
    pole = g.op("Where", x < 0, np.nan, -1 / x)
    return g.op("Where", x > 0, result, g.op("Where", g.op("Equal", angle, 0), pole, mirrored))


def _polygamma(g: GraphBuilder, x: Tensor, n: int) -> Tensor:
    def inverse_power(base: Tensor, exponent: int) -> Tensor:
        return g.op("Pow", base, g.constant(-exponent, "float64"))

    positive, angle = _reflected(g, x)
    z = positive + (_SHIFT + n)
    terms = [b * math.perm(k + n - 1, n - 1) for k, b in _BERNOULLI.items()]
    series = polynomial(1 / (z * z), [float(math.factorial(n - 1)), *terms])
    size = inverse_power(z, n) * (series + math.factorial(n) / 2 / z)
    for step in range(_SHIFT + n):
        size = size + inverse_power(positive + step, n + 1) * float(math.factorial(n))
    # The n-th derivative of the cotangent is a polynomial in the cotangent.
    derivative = np.polynomial.Polynomial([0, 1])
    for _ in range(n):
        derivative = derivative.deriv() * np.polynomial.Polynomial([-1, 0, -1])
    cotangent = g.op("Cos", angle) / g.op("Sin", angle)
    mirrored = -size - polynomial(cotangent, map(float, derivative.coef.real)) * math.pi ** (n + 1)
    return g.op("Where", x > 0, size * (-1) ** (n + 1), mirrored)


def _bessel(order: int, scaled: bool) -> Unary:
    """The modified Bessel function of the first kind, times exp(-|x|) if it is `scaled`."""
    near = [100**k / (math.factorial(k) * math.factorial(k + order)) for k in range(38)]
    far = [1.0]
    for k in range(1, 20):
        far.append(far[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))

    def compute(g: GraphBuilder, x: Tensor) -> Tensor:
        size = g.op("Abs", x)
        small = polynomial(x * x / 400, near)  # Scaled: onnxruntime drops an added 1e-50.
        large = polynomial(1 / size, far) / g.op("Sqrt", size) / math.sqrt(2 * math.pi)
        if order:
            small, large = small * x * 0.5, large * g.op("Sign", x)
        if scaled:
            return g.op("Where", size < _BESSEL_SPLIT, small * g.op("Exp", -size), large)
        return g.op("Where", size < _BESSEL_SPLIT, small, large * g.op("Exp", size))

    return compute


def _lowering(compute: Unary) -> Callable[..., Tensor]:
    def lowering(g: GraphBuilder, x: Tensor) -> Tensor:
        return _in_float64(g, x, compute)

    return lowering


_FUNCTIONS: dict[str, Unary] = {
    "gammaln": _lgamma,
    "i0": _bessel(0, scaled=False),
    "i0e": _bessel(0, scaled=True),
    "i1": _bessel(1, scaled=False),
    "i1e": _bessel(1, scaled=True),
}
for _name, _compute in _FUNCTIONS.items():
    lowers(_name)(_lowering(_compute))

lgamma = lowers("lgamma")(_lowering(_lgamma))


@lowers("digamma")
def digamma(g: GraphBuilder, x: Tensor, *, nan_at_zero: bool = False) -> Tensor:
    """At 0 it is NaN before Paddle 3.1, and infinite since."""
    result = _in_float64(g, x, _digamma)
    return g.op("Where", g.op("Equal", x, 0), np.nan, result) if nan_at_zero else result


@lowers("erfinv")
def erfinv(g: GraphBuilder, x: Tensor) -> Tensor:
    """Paddle takes the normal quantile of `x / 2 + 0.5`, and that sum loses a small `x`."""
    return _in_float64(g, as_float(g, x) * 0.5 + 0.5, lambda g, p: _erfinv(g, (p - 0.5) * 2))


@lowers("polygamma", limits=f"`n` up to {_HIGHEST_POLYGAMMA}")
def polygamma(g: GraphBuilder, x: Tensor, *, n: int) -> Tensor:
    if not 0 <= n <= _HIGHEST_POLYGAMMA:
        raise Refusal(f"n is {n}, not between 0 and {_HIGHEST_POLYGAMMA}")
    return _in_float64(g, x, (lambda g, x: _polygamma(g, x, n)) if n else _digamma)


@lowers("gammaincc", limits="the first operand is below 1e8")
def gammaincc(g: GraphBuilder, a: Tensor, x: Tensor) -> Tensor:
    """A power series where x < a + 1, and a continued fraction elsewhere."""
    dtype = a.dtype
    a, x = g.cast(a, "float64"), g.cast(x, "float64")
    is_near, is_infinite = x < a + 1, g.op("IsInf", x)
    weight = g.op("Exp", a * g.op("Log", x) - x - _lgamma(g, a))
    # Both need about sqrt(a) terms at worst. They are summed from the last term backwards.
    largest = g.op("ReduceMax", g.op("Where", (a > 0) & (a < 1e8), a, 1), keepdims=0)
    terms = g.op("Ceil", g.op("Sqrt", g.op("Max", largest, 1)) * 10) + 100

    def body(step: Tensor, series: Tensor, fraction: Tensor) -> list[Tensor]:
        k = terms - g.cast(step, "float64")
        return [(series + 1) * x / (a + k), k * (a - k) / (x - a + k * 2 + 1 + fraction)]

    zeros = g.full(g.shape(a + x), 0, "float64")
    series, fraction = g.loop(terms, [zeros, zeros], body)
    result = g.op("Where", is_near, 1 - weight * (series + 1) / a, weight / (x - a + 1 + fraction))
    result = g.op("Where", is_infinite, 0, result)
    return g.cast(g.require(result, ~(a >= 1e8), "gammaincc's x to be below 1e8"), dtype)
