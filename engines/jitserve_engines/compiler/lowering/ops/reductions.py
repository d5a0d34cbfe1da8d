"""Sums, extremes and norms over axes.

Some versions of Paddle save the axes as an operand (`axes`) and others as an attribute (`axis`).
No axes means all of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.elementary import is_nan
from jitserve_engines.compiler.lowering.operands import Complex, IntArray
from jitserve_engines.compiler.lowering.ops.unary import absolute
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import as_tensor, numbers_in, product, with_axes
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC, DType

Axes: TypeAlias = Sequence[int] | Tensor
Reduction: TypeAlias = Callable[[GraphBuilder, Tensor, Axes, bool], Tensor]

_MOST_AXES = 9  # Of a tensor in Paddle.


def reduce(
    g: GraphBuilder, op_type: str, x: Tensor, axes: Axes = (), keepdim: bool = False
) -> Tensor:
    if x.known_shape == ():
        return g.op(op_type, g.reshape(x, [1]), keepdims=0)
    if isinstance(axes, Tensor):
        return g.op(op_type, x, g.op("Mod", axes, x.rank), keepdims=keepdim)
    if x.known_shape is not None:
        if any(not -x.rank <= axis < x.rank for axis in axes):
            raise Refusal(f"axes {list(axes)} do not exist in {x}")
        axes = sorted({axis % x.rank for axis in axes})
    return g.op(op_type, x, list(axes) or None, keepdims=keepdim)


def count(g: GraphBuilder, x: Tensor, axes: Axes) -> Tensor:
    """How many elements go into each result, as an int64 scalar."""
    if x.known_shape == () or (not isinstance(axes, Tensor) and not axes):
        return g.op("Size", x)
    return g.op("ReduceProd", g.op("Gather", g.shape(x), g.sizes(axes)), keepdims=0)


def total(g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False) -> Tensor:
    """Integers give an int64."""
    if x.is_float:
        return reduce(g, "ReduceSum", x, axes, keepdim)
    if x.dtype != np.int64:
        return reduce(g, "ReduceSum", g.cast(x, "int64"), axes, keepdim)
    # onnxruntime adds integers as float64, so each half must be summed apart.
    high = x / 2**32
    low = reduce(g, "ReduceSum", x - high * 2**32, axes, keepdim)
    return reduce(g, "ReduceSum", high, axes, keepdim) * 2**32 + low


def average(
    g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False, allows_empty: bool = True
) -> Tensor:
    if x.dtype.kind == "b":
        return some(g, x, axes, keepdim)
    if x.is_float and not _may_be_empty(x, axes):  # Of nothing, ReduceMean gives 0 and not NaN.
        return reduce(g, "ReduceMean", x, axes, keepdim)
    size = count(g, x, axes)
    if not allows_empty:
        size = g.require(size, size > 0, _not_empty(g, x, "mean"))
    if not x.is_float:
        return g.cast(total(g, x, axes, keepdim) / g.op("Max", size, 1), x.dtype)
    wide = x if x.dtype.itemsize > 2 else g.cast(x, "float32")
    return g.cast(total(g, wide, axes, keepdim) / g.cast(size, wide.dtype), x.dtype)


def _not_empty(g: GraphBuilder, x: Tensor, what: str) -> str:
    return f"one or more {named(g, 'values', x)} to take the {what} of"


def _may_be_empty(x: Tensor, axes: Axes) -> bool:
    if x.known_shape is None:
        return True
    reduced = x.shape
    if not isinstance(axes, Tensor) and axes:
        reduced = tuple(n for axis, n in enumerate(x.shape) if {axis, axis - x.rank} & set(axes))
    return 0 in reduced or DYNAMIC in reduced


def _extreme(g: GraphBuilder, op_type: str, x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    extreme = reduce(g, op_type, x, axes, keepdim)
    if not x.is_float:
        return extreme
    # onnxruntime may skip a NaN. The sum of magnitudes is NaN only where there is one.
    witness = reduce(g, "ReduceL1", x, axes, keepdim)
    return g.op("Where", is_nan(g, witness), witness, extreme)


def _extreme_of_numbers(
    g: GraphBuilder, op_type: str, x: Tensor, axes: Axes, keepdim: bool
) -> Tensor:
    """Paddle 2 forgets the numbers before a NaN, in an order that its vector code decides."""
    share = reduce(g, "ReduceMean", g.cast(is_nan(g, x), "float32"), axes, keepdim)
    extreme = g.op("Where", share > 0, np.nan, reduce(g, op_type, x, axes, keepdim))
    expects = f"no NaN among the {named(g, 'values', x)} of a maximum or minimum in Paddle 2"
    return g.require(extreme, ~((share > 0) & (share < 1)), expects)


def largest(g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False) -> Tensor:
    return _extreme(g, "ReduceMax", x, axes, keepdim)


def smallest(g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False) -> Tensor:
    return _extreme(g, "ReduceMin", x, axes, keepdim)


def _product(g: GraphBuilder, x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    if x.is_float:
        return reduce(g, "ReduceProd", x, axes, keepdim)
    if len(shape := x.known_shape or ()) == 1 and 0 < shape[0] <= _MOST_AXES:  # Often a shape.
        result = as_tensor(g, product(numbers_in(g, g.cast(x, "int64"))))
        return g.cast(with_axes(g, result, range(keepdim)), x.dtype)
    # onnxruntime multiplies integers as float64, and saturates where Paddle wraps around.
    bits = min(53, x.dtype.itemsize * 8 - 1)
    size = g.op("Abs", reduce(g, "ReduceProd", g.cast(x, "float64"), axes, keepdim))
    expects = f"{named(g, 'integers', x)} whose product is below 2^{bits}"
    return g.require(reduce(g, "ReduceProd", x, axes, keepdim), size < 2.0**bits, expects)


def some(g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False) -> Tensor:
    """A sum, because onnxruntime's ReduceMax fails on no booleans."""
    return reduce(g, "ReduceSum", g.cast(g.cast(x, "bool"), "float32"), axes, keepdim) > 0


def every(g: GraphBuilder, x: Tensor, axes: Axes = (), keepdim: bool = False) -> Tensor:
    return ~some(g, ~g.cast(x, "bool"), axes, keepdim)


def _onnx_reduction(op_type: str) -> Reduction:
    return lambda g, x, axes, keepdim: reduce(g, op_type, x, axes, keepdim)


def _chosen(axes: Axes | None, axis: Sequence[int] | int, reduce_all: bool) -> Axes:
    if reduce_all:
        return ()
    if axes is not None:
        return axes
    return [axis] if isinstance(axis, int) else axis


def _lowering(reduction: Reduction) -> Callable[..., Tensor]:
    def lowering(
        g: GraphBuilder,
        x: Tensor,
        axes: list[int] | IntArray | None = None,
        *,
        axis: Sequence[int] = (),
        keepdim: bool = False,
        keep_dim: bool = False,
        reduce_all: bool = False,
    ) -> Tensor:
        return reduction(g, x, _chosen(axes, axis, reduce_all), keepdim or keep_dim)

    return lowering


_REDUCTIONS: dict[str, tuple[Reduction, str]] = {
    "all": (every, ""),
    "any": (some, ""),
    "frobenius_norm": (_onnx_reduction("ReduceL2"), ""),
    "l1_norm": (_onnx_reduction("ReduceL1"), ""),
    "logsumexp": (_onnx_reduction("ReduceLogSumExp"), ""),
    "mean_all": (average, ""),
    "prod": (_product, "an integer result is below 2**53, and fits its type"),
}
for _name, (_reduction, _limits) in _REDUCTIONS.items():
    lowers(_name, limits=_limits)(_lowering(_reduction))


def _register_extreme(op_type: str, what: str, *names: str) -> None:
    @lowers(*names)
    def extreme(
        g: GraphBuilder,
        x: Tensor,
        axes: list[int] | IntArray | None = None,
        *,
        axis: Sequence[int] = (),
        keepdim: bool = False,
        reduce_all: bool = False,
        nan_wins: bool = True,
    ) -> Tensor:
        over = _chosen(axes, axis, reduce_all)
        compute = _extreme_of_numbers if x.is_float and not nan_wins else _extreme
        if _may_be_empty(x, over):
            x = g.require(x, count(g, x, over) > 0, _not_empty(g, x, what))
        return compute(g, op_type, x, over, keepdim)


_register_extreme("ReduceMax", "maximum", "max", "amax")
_register_extreme("ReduceMin", "minimum", "min", "amin")


@lowers("mean")
def mean(
    g: GraphBuilder,
    x: Tensor | Complex,
    axes: list[int] | IntArray | None = None,
    *,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    reduce_all: bool = False,
    allows_empty: bool = True,
) -> Tensor | Complex:
    def of(part: Tensor) -> Tensor:
        return average(g, part, _chosen(axes, axis, reduce_all), keepdim, allows_empty)

    return Complex(of(x.real), of(x.imag)) if isinstance(x, Complex) else of(x)


def _sum_dtype(x: Tensor) -> DType:
    return np.dtype("int64") if x.dtype.name in ("bool", "int32") else x.dtype


@lowers("sum")
def sum_(
    g: GraphBuilder,
    x: Tensor | Complex,
    axes: list[int] | IntArray | None = None,
    *,
    dtype: DType | None = None,
    keepdim: bool = False,
    reduce_all: bool = False,
) -> Tensor | Complex:
    over = _chosen(axes, (), reduce_all)
    if isinstance(x, Complex):
        return Complex(total(g, x.real, over, keepdim), total(g, x.imag, over, keepdim))
    if dtype is None:
        dtype = _sum_dtype(x)
    is_widening = dtype == np.int64 and not x.is_float
    return g.cast(total(g, x if is_widening else g.cast(x, dtype), over, keepdim), dtype)


@lowers("nansum")
def nansum(
    g: GraphBuilder,
    x: Tensor,
    axes: list[int] | IntArray | None = None,
    *,
    axis: Sequence[int] = (),
    dtype: DType | None = None,
    keepdim: bool = False,
) -> Tensor | Complex:
    numbers = g.op("Where", is_nan(g, x), 0, x) if x.is_float else x
    return sum_(g, numbers, list(axis) if axes is None else axes, dtype=dtype, keepdim=keepdim)


@lowers("reduce_as")
def reduce_as(g: GraphBuilder, x: Tensor, target: Tensor) -> Tensor:
    extra = x.rank - target.rank
    ones = [extra + axis for axis in range(target.rank) if target.static_size(axis) == 1]
    axes = [*range(extra), *ones]
    dtype = _sum_dtype(x)
    return g.cast(g.reshape(total(g, x, axes) if axes else x, g.shape(target)), dtype)


def vector_norm(g: GraphBuilder, x: Tensor, order: float, axes: Axes, keepdim: bool) -> Tensor:
    if order in (1, 2):
        return reduce(g, f"ReduceL{int(order)}", x, axes, keepdim)
    if order == 0:
        return total(g, g.cast(g.cast(x, "bool"), x.dtype), axes, keepdim)
    size = g.op("Abs", x)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(g, size, axes, keepdim)
    powers = total(g, g.op("Pow", size, g.constant(order, x.dtype)), axes, keepdim)
    return g.op("Pow", powers, g.constant(1 / order, x.dtype))


@lowers("p_norm", ignore=["epsilon"])
def p_norm(
    g: GraphBuilder,
    x: Tensor | Complex,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    x = absolute(g, x) if isinstance(x, Complex) else x
    return vector_norm(g, x, porder, [] if asvector else [axis], keepdim)


@lowers("dist")
def dist(g: GraphBuilder, x: Tensor, y: Tensor, *, p: float = 2.0) -> Tensor:
    return vector_norm(g, x - y, p, [], False)


@lowers("squared_l2_norm")
def squared_l2_norm(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.reshape(reduce(g, "ReduceSumSquare", x), [1])


@lowers("clip_by_norm")
def clip_by_norm(g: GraphBuilder, x: Tensor, *, max_norm: float) -> Tensor:
    length = reduce(g, "ReduceL2", x)
    return x * g.op("Where", length > max_norm, max_norm / length, 1)


@lowers("renorm")
def renorm(g: GraphBuilder, x: Tensor, *, p: float, axis: int, max_norm: float) -> Tensor:
    others = [each for each in range(x.rank) if each != axis % x.rank]
    length = vector_norm(g, x, p, others, True) if others else g.op("Abs", x)
    return x * g.op("Where", length > max_norm, max_norm / length, 1)
