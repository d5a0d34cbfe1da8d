"""Ops that make, copy or convert tensors."""

from collections.abc import Collection
from typing import Any

import ml_dtypes
import numpy as np

from jitserve_engines.compiler.lowering.operands import Complex, IntArray, Value
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import with_batch_size
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray
from jitserve_engines.tensors.signature import DType

_FLOAT32 = np.dtype("float32")
_INT64 = np.dtype("int64")


def number(g: GraphBuilder, value: Any, dtype: DType) -> Tensor:
    """A number of the file as a 0-d constant, converted as C would."""
    if dtype.kind in "iu" and value == 2.0**63:  # The largest int64, after a trip through a double.
        value = 2**63 - 1
    with np.errstate(all="ignore"):
        return g.constant(np.asarray(value).astype(dtype))


@lowers("cast", ignore=["in_dtype"])
def cast(
    g: GraphBuilder, x: Tensor | Complex, *, dtype: DType, truncated: Collection[str] = ()
) -> Tensor | Complex:
    """`truncated` names the 16-bit float types to which it rounds toward zero."""
    if dtype.name in truncated and isinstance(x, Tensor) and x.dtype not in (dtype, bool):
        return _truncated(g, g.cast(x, "float32"), dtype)
    if dtype.kind == "c":
        part = np.empty(0, dtype).real.dtype
        if isinstance(x, Complex):
            return Complex(g.cast(x.real, part), g.cast(x.imag, part))
        return Complex(g.cast(x, part), g.full(g.shape(x), 0, part))
    if isinstance(x, Complex):
        real = g.cast(x.real, dtype)
        return real | g.cast(x.imag, dtype) if dtype.kind == "b" else real
    return g.cast(x, dtype)


def _truncated(g: GraphBuilder, x: Tensor, dtype: DType) -> Tensor:
    """Rounds to the nearest, and steps back where that went outward. A Where would be slower."""
    kind = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    top, size = float(kind.max), g.op("Abs", x)
    nearest = g.cast(g.cast(g.op("Min", size, top), dtype), "float32")
    # Between 0.625 and 1.25 of the gap to the neighbour, which rounds to all of it.
    gap = g.op("Max", nearest * (0.625 * float(kind.eps)), float(kind.smallest_subnormal))
    inward = nearest - gap * g.cast(nearest > size, "float32")
    overflows = size > top if dtype == np.float16 else g.op("IsInf", size)
    return g.cast(inward / g.cast(~overflows, "float32") * g.op("Sign", x), dtype)


@lowers(
    *("assign", "share_data", "memcpy", "memcpy_d2h"),
    ignore=["dst_place_type"],
)
def assign(g: GraphBuilder, x: Tensor | TensorArray | Complex) -> Value:
    return x


@lowers("assign_out")
def assign_out(
    g: GraphBuilder,
    x: Tensor | TensorArray | Complex,
    output: Tensor | TensorArray | Complex | None = None,
) -> Value:
    return x


@lowers("assign_value")
def assign_value(
    g: GraphBuilder,
    output: Tensor | Complex | None = None,
    *,
    shape: list[int],
    dtype: DType,
    values: list[Any],
) -> Tensor | Complex:
    with np.errstate(all="ignore"):
        array = np.asarray(values).astype(dtype).reshape(shape)
    if dtype.kind == "c":
        return Complex(g.constant(array.real), g.constant(array.imag))
    return g.constant(array)


@lowers("full")
def full(
    g: GraphBuilder,
    output: Tensor | Complex | None = None,
    *,
    shape: list[int] | None = None,
    value: Any,
    dtype: DType = _FLOAT32,
) -> Tensor | Complex:
    if shape is None:
        raise Refusal("its shape is missing")
    return full_with_tensor(g, _saved_number(g, value, dtype), g.sizes(shape), dtype=dtype)


def _saved_number(g: GraphBuilder, value: Any, dtype: DType) -> Tensor | Complex:
    if dtype.kind != "c":
        return number(g, value, dtype)
    array = np.asarray(value, dtype)
    return Complex(g.constant(array.real), g.constant(array.imag))


@lowers("full_int_array")
def full_int_array(g: GraphBuilder, *, value: list[int], dtype: DType = _INT64) -> Tensor:
    return g.constant(np.asarray(value, "int64").astype(dtype))


@lowers("full_with_tensor")
def full_with_tensor(
    g: GraphBuilder, value: Tensor | Complex, shape: IntArray, *, dtype: DType = _FLOAT32
) -> Tensor | Complex:
    if isinstance(value, Tensor) and value.constant is not None:
        value = _saved_number(g, value.constant.item(), dtype)
    value = cast(g, value, dtype=dtype)
    if isinstance(value, Complex):
        return Complex(_spread(g, value.real, shape), _spread(g, value.imag, shape))
    return _spread(g, value, shape)


def _spread(g: GraphBuilder, value: Tensor, shape: Tensor) -> Tensor:
    return g.scalar(value) if shape.known_shape == (0,) else g.op("Expand", g.scalar(value), shape)


@lowers("full_like", "fill")
def full_like(
    g: GraphBuilder, x: Tensor | Complex, value: Tensor | Complex, *, dtype: DType | None = None
) -> Tensor | Complex:
    like = x.real if isinstance(x, Complex) else x
    if dtype is None:
        dtype = np.result_type(like.dtype, "complex64") if isinstance(x, Complex) else like.dtype
    return full_with_tensor(g, value, g.shape(like), dtype=dtype)


@lowers("full_batch_size_like")
def full_batch_size_like(
    g: GraphBuilder,
    x: Tensor,
    *,
    shape: list[int],
    value: Any = 0.0,
    dtype: DType = _FLOAT32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Tensor:
    sizes = with_batch_size(g, x, shape, input_dim_idx, output_dim_idx)
    return _spread(g, number(g, value, dtype), sizes)


@lowers("empty", limits="filled with zeros")
def empty(g: GraphBuilder, shape: IntArray, *, dtype: DType = _FLOAT32) -> Tensor | Complex:
    return full_with_tensor(g, g.constant(0), shape, dtype=dtype)


@lowers("empty_like", limits="filled with zeros")
def empty_like(
    g: GraphBuilder, x: Tensor | Complex, *, dtype: DType | None = None
) -> Tensor | Complex:
    return full_like(g, x, g.constant(0), dtype=dtype)


@lowers("arange")
def arange(
    g: GraphBuilder, start: Tensor, end: Tensor, step: Tensor, *, dtype: DType | None = None
) -> Tensor:
    dtype = start.dtype if dtype is None else dtype
    start, end, step = (g.cast(g.scalar(bound), dtype) for bound in (start, end, step))
    if not start.is_float and any(bound.constant is None for bound in (start, end, step)):
        return g.op("Range", start, end, step, expects="a step other than 0 for arange")
    step = g.require(step, ~g.op("Equal", step, 0), "a step other than 0 for arange")
    span = end - start
    quotient = span / step if start.is_float else g.cast(span, "float64") / g.cast(step, "float64")
    count = g.sizes(g.op("Max", g.op("Ceil", quotient), 0))
    return _stepped(g, start, step, count)


@lowers("range_v2")
def inclusive_range(
    g: GraphBuilder, start: Tensor, end: Tensor, step: Tensor, *, dtype: DType = _FLOAT32
) -> Tensor:
    start, end, step = (g.cast(g.scalar(bound), dtype) for bound in (start, end, step))
    step = g.require(step, ~g.op("Equal", step, 0), "a step other than 0 for range")
    quotient = g.cast(end - start, "float64") / g.cast(step, "float64")
    whole = g.op("Floor", g.cast(quotient, dtype) if start.is_float else quotient)
    return _stepped(g, start, step, g.sizes(g.op("Max", whole + 1, 0)))


def _stepped(g: GraphBuilder, start: Tensor, step: Tensor, count: Tensor) -> Tensor:
    """Paddle adds the step over and over, and the rounding errors must add up likewise."""
    steps = g.op("Concat", g.reshape(start, [1]), g.op("Expand", step, count), axis=0)
    steps = g.op("Slice", steps, [0], count)
    if steps.constant is not None:
        return g.constant(np.cumsum(steps.constant, dtype=start.dtype))
    return g.op("CumSum", steps, g.constant(0))


@lowers("linspace")
def linspace(
    g: GraphBuilder, start: Tensor, stop: Tensor, count: Tensor, *, dtype: DType | None = None
) -> Tensor:
    dtype = start.dtype if dtype is None else dtype
    return g.cast(_evenly_spaced(g, start, stop, count, dtype), dtype)


@lowers("logspace")
def logspace(
    g: GraphBuilder,
    start: Tensor,
    stop: Tensor,
    count: Tensor,
    base: Tensor,
    *,
    dtype: DType = _FLOAT32,
) -> Tensor:
    base = g.cast(g.cast(g.scalar(base), dtype), "float64")
    return g.cast(g.op("Pow", base, _evenly_spaced(g, start, stop, count, dtype)), dtype)


def _evenly_spaced(
    g: GraphBuilder, start: Tensor, stop: Tensor, count: Tensor, dtype: DType
) -> Tensor:
    """In float64, and counted from the nearer end, so that both ends are exact."""
    start, stop = (g.cast(g.scalar(end), dtype) for end in (start, stop))
    span = g.cast(stop - start, "float64")
    start, stop = g.cast(start, "float64"), g.cast(stop, "float64")
    count = g.cast(g.scalar(count), "int64")
    steps = g.cast(g.arange(count), "float64")
    last = g.op("Max", g.cast(count - 1, "float64"), 1)
    is_early = steps < g.op("Max", g.cast(count / 2, "float64"), 1)
    step = span / last
    return g.op("Where", is_early, start + step * steps, stop - step * (last - steps))


@lowers("eye")
def eye(
    g: GraphBuilder, rows: Tensor, columns: Tensor | None = None, *, dtype: DType = _FLOAT32
) -> Tensor | Complex:
    rows = g.cast(g.scalar(rows), "int64")
    columns = rows if columns is None else g.cast(g.scalar(columns), "int64")
    columns = g.op("Where", columns < 0, rows, columns)
    diagonal = g.op("Equal", g.op("Unsqueeze", g.arange(rows), [1]), g.arange(columns))
    return cast(g, diagonal, dtype=dtype)


@lowers("tril_indices")
def tril_indices(
    g: GraphBuilder, *, rows: int, cols: int, offset: int = 0, dtype: DType = _INT64
) -> Tensor:
    return g.constant(np.stack(np.tril_indices(rows, offset, cols)), dtype)


@lowers("triu_indices")
def triu_indices(
    g: GraphBuilder, *, row: int, col: int, offset: int = 0, dtype: DType = _INT64
) -> Tensor:
    return g.constant(np.stack(np.triu_indices(row, offset, col)), dtype)
