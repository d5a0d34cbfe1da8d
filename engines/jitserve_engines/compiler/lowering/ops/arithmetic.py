"""Elementwise arithmetic on two or more operands."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from jitserve_engines.compiler.lowering import complex_functions
from jitserve_engines.compiler.lowering.checks import named, source_names
from jitserve_engines.compiler.lowering.elementary import arctan2, is_nan, is_negative, truncate
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.creation import number
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DType


def aligned(g: GraphBuilder, x: Tensor, y: Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
    """Two operands in one dtype, ready to broadcast as in numpy.

    Legacy ops may line the shorter shape up with `axis` of the longer, not with its end.
    """
    if x.dtype != y.dtype:
        dtype = _promoted(x, y)
        x, y = g.cast(x, dtype), g.cast(y, dtype)
    if axis == -1:
        return x, y
    if x.rank < y.rank:
        return _lined_up(g, x, y.rank, axis), y
    return x, _lined_up(g, y, x.rank, axis)


def _promoted(x: Tensor, y: Tensor) -> DType:
    if x.is_float != y.is_float:
        return x.dtype if x.is_float else y.dtype
    if x.is_float and (x.known_shape == ()) != (y.known_shape == ()):
        return y.dtype if x.known_shape == () else x.dtype
    if x.is_float and x.dtype.itemsize == y.dtype.itemsize:
        return np.dtype("float32")
    return np.promote_types(x.dtype, y.dtype)


def _lined_up(g: GraphBuilder, short: Tensor, rank: int, axis: int) -> Tensor:
    if axis < 0:
        axis += rank - short.rank + 1
    missing = rank - axis - short.rank
    if missing == 0 or all(size == 1 for size in short.shape):
        return short
    if missing < 0:  # Trailing ones may overhang.
        return g.op("Squeeze", short, list(range(short.rank + missing, short.rank)))
    return g.op("Unsqueeze", short, list(range(short.rank, short.rank + missing)))


def _as_complex(g: GraphBuilder, x: Tensor | Complex) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, g.full(g.shape(x), 0, x.dtype))


def complex_operands(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, axis: int = -1
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The real and imaginary parts of `x`, then those of `y`."""
    x, y = _as_complex(g, x), _as_complex(g, y)
    (a, c), (b, d) = aligned(g, x.real, y.real, axis), aligned(g, x.imag, y.imag, axis)
    return a, b, c, d


@lowers("add")
def add(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, *, axis: int = -1
) -> Tensor | Complex:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        x, y = aligned(g, x, y, axis)
        return x | y if x.dtype.kind == "b" else x + y
    a, b, c, d = complex_operands(g, x, y, axis)
    return Complex(a + c, b + d)


@lowers("subtract")
def subtract(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, *, axis: int = -1
) -> Tensor | Complex:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return g.op("Sub", *aligned(g, x, y, axis))
    a, b, c, d = complex_operands(g, x, y, axis)
    return Complex(a - c, b - d)


@lowers("multiply")
def multiply(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, *, axis: int = -1
) -> Tensor | Complex:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        x, y = aligned(g, x, y, axis)
        return x & y if x.dtype.kind == "b" else x * y
    a, b, c, d = complex_operands(g, x, y, axis)
    return Complex(a * c - b * d, a * d + b * c)


@lowers("divide")
def divide(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, *, axis: int = -1
) -> Tensor | Complex:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        x, y = aligned(g, x, y, axis)
        return x / y if x.is_float else _integer_quotient(g, x, y)
    a, b, c, d = complex_operands(g, x, y, axis)
    size = g.op("Max", g.op("Abs", c), g.op("Abs", d))  # Keeps the squares in range.
    c, d = c / size, d / size
    norm = (c * c + d * d) * size
    return Complex((a * c + b * d) / norm, (b * c - a * d) / norm)


def _may_be(x: Tensor, value: int) -> bool:
    return x.constant is None or bool((x.constant == value).any())


def may_be_nan(x: Tensor) -> bool:
    return x.is_float and (x.constant is None or bool(np.isnan(x.constant).any()))


def _nonzero(g: GraphBuilder, divisor: Tensor) -> str:
    if not _may_be(divisor, 0):
        return ""
    names = source_names(g, divisor)
    return "integer divisors other than 0" + (f" (computed from {names})" if names else "")


def _without_minus_one(g: GraphBuilder, divisor: Tensor) -> Tensor:
    """Dividing the lowest integer by -1 kills the process, so divide by 1 there."""
    if divisor.dtype.kind != "i" or not _may_be(divisor, -1):
        return divisor
    return g.op("Where", g.op("Equal", divisor, -1), 1, divisor)


def _integer_quotient(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    safe = _without_minus_one(g, y)
    quotient = g.op("Div", x, safe, expects=_nonzero(g, y))
    return quotient if safe is y else g.op("Where", g.op("Equal", y, -1), -quotient, quotient)


@lowers("trunc_divide")
def trunc_divide(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    x, y = aligned(g, x, y)
    return truncate(g, x / y) if x.is_float else _integer_quotient(g, x, y)


@lowers("floor_divide")
def floor_divide(
    g: GraphBuilder, x: Tensor, y: Tensor, *, axis: int = -1, toward_zero: bool = False
) -> Tensor:
    x, y = aligned(g, x, y, axis)
    if toward_zero:
        return trunc_divide(g, x, y)
    if not x.is_float:
        quotient = _integer_quotient(g, x, y)
        return quotient - g.cast(_has_other_sign(g, x - quotient * y, y), x.dtype)
    # As in Python: the rounded x / y may be a whole number that the true quotient is just below.
    rest = g.op("Mod", x, y, fmod=1)
    quotient = g.op("Round", (x - rest) / y - g.cast(_has_other_sign(g, rest, y), x.dtype))
    return g.op("Where", g.op("Equal", y, 0), x / y, quotient)


def _has_other_sign(g: GraphBuilder, rest: Tensor, divisor: Tensor) -> Tensor:
    if divisor.constant is not None and (divisor.constant > 0).all():
        return rest < 0
    return g.op("Xor", rest < 0, divisor < 0) & ~g.op("Equal", rest, 0)


@lowers("remainder")
def remainder(
    g: GraphBuilder, x: Tensor, y: Tensor, *, axis: int = -1, toward_zero: bool = False
) -> Tensor:
    """It has the divisor's sign, or the dividend's if the quotient is rounded `toward_zero`."""
    x, y = aligned(g, x, y, axis)
    if toward_zero:  # onnxruntime's fmod of integers goes through float64.
        return g.op("Mod", x, y, fmod=1) if x.is_float else x - _integer_quotient(g, x, y) * y
    if not x.is_float:
        return g.op("Mod", x, _without_minus_one(g, y), expects=_nonzero(g, y))
    rest = g.op("Mod", x, y, fmod=1)
    return g.op("Where", _has_other_sign(g, rest, y), rest + y, rest)


@lowers("elementwise_pow")
def elementwise_pow(
    g: GraphBuilder, x: Tensor | Complex, y: Tensor | Complex, *, axis: int = -1
) -> Tensor | Complex:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        x, y = aligned(g, x, y, axis)
        if x.is_float:
            return g.op("Pow", x, y)
        # Paddle's goes through float64, which shows beyond 2**53.
        return g.cast(g.op("Pow", g.cast(x, "float64"), g.cast(y, "float64")), x.dtype)
    a, b, c, d = complex_operands(g, x, y, axis)
    return complex_functions.power(g, Complex(a, b), Complex(c, d))


@lowers("pow")
def power(
    g: GraphBuilder, x: Tensor | Complex, factor: Tensor | None = None, *, y: float = 1.0
) -> Tensor | Complex:
    if isinstance(x, Complex):
        real, imag = (number(g, part, x.real.dtype) for part in (y.real, y.imag))
        return elementwise_pow(g, x, Complex(real, imag) if factor is None else factor)
    exponent = number(g, y, x.dtype) if factor is None else g.cast(g.scalar(factor), x.dtype)
    if exponent.constant is None or x.is_float or exponent.constant < 1:
        return g.op("Pow", x, exponent)
    result = x  # onnxruntime's Pow goes through float64.
    for bit in f"{exponent.constant.item():b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result


def _skipping_nan(g: GraphBuilder, x: Tensor, y: Tensor, wins: Tensor) -> Tensor:
    return g.op("Where", wins | is_nan(g, y) if x.is_float else wins, x, y)


def _in_order(
    g: GraphBuilder, x: Tensor, y: Tensor, axis: int, more_axes_first: bool
) -> tuple[Tensor, Tensor]:
    """Aligned operands. Older kernels put the one with more axes first, and do not undo that."""
    if more_axes_first and None not in (x.known_shape, y.known_shape) and x.rank < y.rank:
        x, y = y, x
    return aligned(g, x, y, axis)


@lowers("heaviside")
def heaviside(
    g: GraphBuilder, x: Tensor, y: Tensor, *, axis: int = -1, more_axes_first: bool = False
) -> Tensor:
    x, y = _in_order(g, x, y, axis, more_axes_first)
    return g.op("Where", g.op("Equal", x, 0), y, g.cast(x > 0, x.dtype))


def _register_extreme(name: str, op_type: str, never: float) -> None:
    @lowers(name)
    def extreme(
        g: GraphBuilder,
        x: Tensor,
        y: Tensor,
        *,
        axis: int = -1,
        more_axes_first: bool = False,
        nan_wins: bool = True,
    ) -> Tensor:
        """Unless `nan_wins`, NaN in either operand gives the second."""
        x, y = _in_order(g, x, y, axis, more_axes_first)
        if not nan_wins and may_be_nan(x):
            # A Where is several times faster on a condition that rarely holds.
            x = g.op("Where", is_nan(g, x), never, x)
        return g.op(op_type, x, y)


_register_extreme("maximum", "Max", -np.inf)
_register_extreme("minimum", "Min", np.inf)


def _copysign(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind in "bu":
        return g.op("Expand", x, g.shape(y))
    if may_be_nan(y):  # No ONNX op reads the sign of a NaN.
        y = g.require(y, ~is_nan(g, y), f"no NaN among the {named(g, 'signs', y)} for copysign")
    return g.op("Abs", x) * (1 - 2 * g.cast(is_negative(g, y), x.dtype))


def _atan2(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    dtype = x.dtype if x.is_float else np.dtype("float64")
    return arctan2(g, g.cast(x, dtype), g.cast(y, dtype))


def _nextafter(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    """Adds between 0.625 and 1.25 of the gap to the neighbour, which rounds to all of it."""
    kind = np.finfo(x.dtype)
    start, goal = g.cast(x, "float64"), g.cast(y, "float64")
    finite = g.op("Clip", start, float(kind.min), float(kind.max))
    gap = g.op("Abs", finite) * (0.625 * float(kind.eps))
    step = g.op("Max", gap, float(kind.smallest_subnormal)) * g.op("Sign", goal - start)
    moved = g.op("Where", g.op("IsInf", start), finite, start + step)
    moved = g.op("Where", is_nan(g, goal), goal, moved)
    return g.op("Where", g.op("Equal", x, y), y, g.cast(moved, x.dtype))


Binary = Callable[[GraphBuilder, Tensor, Tensor], Tensor]

_BINARY: dict[str, tuple[Binary, str]] = {
    "atan2": (_atan2, ""),
    "copysign": (_copysign, "no NaN in the second operand"),
    "fmax": (lambda g, x, y: _skipping_nan(g, x, y, x > y), ""),
    "fmin": (lambda g, x, y: _skipping_nan(g, x, y, x < y), ""),
    "nextafter": (_nextafter, ""),
}


def binary(compute: Binary) -> Callable[..., Tensor]:
    """The lowering that aligns two operands and passes them to `compute`."""

    def lowering(g: GraphBuilder, x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
        return compute(g, *aligned(g, x, y, axis))

    lowering.__module__ = compute.__module__  # The registry files an op under its module.
    return lowering


for _name, (_compute, _limits) in _BINARY.items():
    lowers(_name, limits=_limits)(binary(_compute))


@lowers("scale")
def scale(
    g: GraphBuilder,
    x: Tensor | Complex,
    factor: Tensor | None = None,
    *,
    bias: float = 0.0,
    bias_after_scale: bool = True,
) -> Tensor | Complex:
    if isinstance(x, Complex):
        real = _scaled(g, x.real, factor, bias, bias_after_scale)
        return Complex(real, _scaled(g, x.imag, factor, 0, True))
    return _scaled(g, x, factor, bias, bias_after_scale)


def _scaled(
    g: GraphBuilder, x: Tensor, factor: Tensor | None, bias: float, bias_after_scale: bool
) -> Tensor:
    shift = number(g, bias, x.dtype)
    if bias and not bias_after_scale:
        x = x + shift
    adds_later = bias and bias_after_scale
    known = None if factor is None or factor.constant is None else factor.constant.item()
    if x.is_float and known is not None and known <= 0 and not adds_later:
        # Paddle adds its bias of 0, which turns -0.0 into 0.0. onnxruntime would drop that Add.
        return x - x if known == 0 else 0 - (x if known == -1 else x * -known)
    if factor is not None and known != 1:
        x = x * g.cast(g.scalar(factor), x.dtype)
    return x + shift if adds_later else x


@lowers("clip", limits="each bound is one number")
def clip(g: GraphBuilder, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    for bound in (low, high):
        if any(size > 1 for size in bound.known_shape or ()):
            raise Refusal(f"a bound must be one number, not {bound}")
    low, high = _bound(g, low, x.dtype), _bound(g, high, x.dtype)
    if low.constant is not None and high.constant is not None and low.constant > high.constant:
        raise Refusal(f"its minimum {low.constant} is above its maximum {high.constant}")
    return g.op("Clip", x, low, high)


def _bound(g: GraphBuilder, bound: Tensor, dtype: DType) -> Tensor:
    if dtype.kind not in "iu" or bound.constant is None:
        return g.cast(g.scalar(bound), dtype)
    fits = np.iinfo(dtype)
    return g.constant(int(min(max(bound.constant.item(), fits.min), fits.max)), dtype)


@lowers("lerp")
def lerp(g: GraphBuilder, x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    return x + g.cast(weight, x.dtype) * (y - x)


@lowers("add_n")
def add_n(g: GraphBuilder, inputs: list[Tensor]) -> Tensor:
    if not inputs:
        raise Refusal("it has no operands")
    total: Tensor = functools.reduce(operator.add, inputs)
    return total
