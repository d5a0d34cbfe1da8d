"""Comparisons, and operations on truth values and bits."""

import numpy as np

from jitserve_engines.compiler.lowering.elementary import is_nan
from jitserve_engines.compiler.lowering.operands import Complex
from jitserve_engines.compiler.lowering.ops.arithmetic import (
    Binary,
    aligned,
    binary,
    complex_operands,
)
from jitserve_engines.compiler.lowering.ops.reductions import every
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.graph import GraphBuilder, Tensor


def _comparison(op_type: str) -> Binary:
    def compare(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
        if x.dtype.kind == "b" and op_type != "Equal":
            x, y = g.cast(x, "uint8"), g.cast(y, "uint8")
        return g.op(op_type, x, y)

    return compare


def _logical(op_type: str) -> Binary:
    return lambda g, x, y: g.op(op_type, g.cast(x, "bool"), g.cast(y, "bool"))


def _bitwise(op_type: str) -> Binary:
    return lambda g, x, y: g.op(op_type if x.dtype.kind == "b" else f"Bitwise{op_type}", x, y)


_BINARY: dict[str, Binary] = {
    "equal": _comparison("Equal"),
    "not_equal": lambda g, x, y: ~g.op("Equal", x, y),
    "greater_equal": _comparison("GreaterOrEqual"),
    "greater_than": _comparison("Greater"),
    "less_equal": _comparison("LessOrEqual"),
    "less_than": _comparison("Less"),
    "logical_and": _logical("And"),
    "logical_or": _logical("Or"),
    "logical_xor": _logical("Xor"),
    "bitwise_and": _bitwise("And"),
    "bitwise_or": _bitwise("Or"),
    "bitwise_xor": _bitwise("Xor"),
}
for _name, _compute in _BINARY.items():
    lowers(_name)(binary(_compute))


@lowers("logical_not")
def logical_not(g: GraphBuilder, x: Tensor) -> Tensor:
    return ~g.cast(x, "bool")


@lowers("bitwise_not")
def bitwise_not(g: GraphBuilder, x: Tensor) -> Tensor:
    return ~x if x.dtype.kind == "b" else g.op("BitwiseNot", x)


def _shifted(g: GraphBuilder, x: Tensor, count: Tensor, direction: str) -> Tensor:
    """Shifts zeros in. A count that is negative or too large shifts all bits out."""
    bits = 8 * x.dtype.itemsize
    unsigned = g.cast(g.cast(x, f"uint{bits}"), "uint64")
    fits = (count >= 0) & (count < bits)
    steps = g.cast(g.op("Where", fits, count, 0), "uint64")
    shifted = g.cast(g.op("BitShift", unsigned, steps, direction=direction), x.dtype)
    return g.op("Where", fits, shifted, 0)


@lowers("bitwise_left_shift", ignore=["is_arithmetic"])
def bitwise_left_shift(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    return _shifted(g, x, y, "LEFT")


@lowers("bitwise_right_shift")
def bitwise_right_shift(
    g: GraphBuilder, x: Tensor, y: Tensor, *, is_arithmetic: bool = True
) -> Tensor:
    if not is_arithmetic or x.dtype.kind == "u":
        return _shifted(g, x, y, "RIGHT")
    signs = -g.cast(x < 0, x.dtype)
    return g.op("BitwiseXor", _shifted(g, g.op("BitwiseXor", x, signs), y, "RIGHT"), signs)


@lowers("isnan")
def isnan(g: GraphBuilder, x: Tensor) -> Tensor:
    return is_nan(g, x)


@lowers("isinf")
def isinf(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("IsInf", x) if x.is_float else g.full(g.shape(x), False, "bool")


@lowers("isfinite")
def isfinite(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Abs", x) < np.inf if x.is_float else g.full(g.shape(x), True, "bool")


@lowers("isclose")
def isclose(
    g: GraphBuilder, x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool = False
) -> Tensor:
    x, y = aligned(g, x, y)
    dtype = x.dtype if x.is_float else np.dtype("float64")
    x, y = g.cast(x, dtype), g.cast(y, dtype)
    rtol, atol = (g.cast(g.scalar(tolerance), "float64") for tolerance in (rtol, atol))
    allowed = g.cast(atol + rtol * g.cast(g.op("Abs", y), "float64"), dtype)
    distance = g.op("Abs", x - y)
    close = g.op("Equal", x, y) | (distance <= allowed) | (g.op("Abs", distance - allowed) <= 1e-15)
    return close | (is_nan(g, x) & is_nan(g, y)) if equal_nan else close


@lowers("allclose")
def allclose(
    g: GraphBuilder, x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool = False
) -> Tensor:
    return every(g, isclose(g, x, y, rtol, atol, equal_nan=equal_nan))


@lowers("equal_all")
def equal_all(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    if x.rank != y.rank:
        return g.constant(False)
    x, y = aligned(g, x, y)
    same_shape = every(g, g.op("Equal", g.shape(x), g.shape(y)))
    count = g.sizes([g.op("Size", x) * g.cast(same_shape, "int64")])
    x, y = (g.op("Slice", g.reshape(each, [-1]), [0], count) for each in (x, y))
    return same_shape & every(g, g.op("Equal", x, y))


@lowers("where")
def where(
    g: GraphBuilder, condition: Tensor, x: Tensor | Complex, y: Tensor | Complex
) -> Tensor | Complex:
    condition = g.cast(condition, "bool")
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return g.op("Where", condition, *aligned(g, x, y))
    a, b, c, d = complex_operands(g, x, y)
    return Complex(g.op("Where", condition, a, c), g.op("Where", condition, b, d))
