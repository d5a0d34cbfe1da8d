"""Ops that read or write a regular region of a tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.moving import moves
from jitserve_engines.compiler.lowering.operands import Complex, IntArray
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.sizes import (
    END,
    Number,
    along,
    as_shape,
    as_tensor,
    cut,
    flat,
    numbers_in,
    positive_axis,
    size_of,
    sizes_of,
)
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC

_INT32_MAX = 2**31 - 1  # Paddle writes this for a bound that was left out.


class _Range(NamedTuple):
    """A range along one axis, with the bounds that make ONNX's Slice take it."""

    axis: int
    start: Number
    end: Number
    step: Number = 1


def _take(g: GraphBuilder, x: Tensor, ranges: Sequence[_Range]) -> Tensor:
    ranges = [each for each in ranges if each[1:] not in ((0, _INT32_MAX, 1), (0, END, 1))]
    if not ranges:
        return x
    axes, starts, ends, steps = zip(*ranges, strict=True)
    strides = None if all(step == 1 for step in steps) else g.sizes(steps)
    return g.op("Slice", x, g.sizes(starts), g.sizes(ends), list(axes), strides)


def _ranges(g: GraphBuilder, x: Tensor, axes: Sequence[int], *bounds: Tensor) -> list[_Range]:
    if not axes:
        return []
    columns = [
        numbers_in(g, g.op("Reshape", each, [len(axes)]) if DYNAMIC in each.shape else each)
        for each in bounds
    ]
    rows = zip(axes, *columns, strict=True)
    return [_Range(positive_axis(axis, x.rank), *numbers) for axis, *numbers in rows]


def _backwards(g: GraphBuilder, x: Tensor, span: _Range, rules: str) -> _Range:
    """Going backwards, ONNX and each generation of Paddle read the bounds differently.

    "python" is Paddle 3. Under "open", an end of -1 means through the first entry. "clamped" adds
    that any other end before the first entry stops short of it.
    """
    if isinstance(span.step, int) and span.step > 0:
        return span
    start, end, step = (as_tensor(g, number) for number in span[1:])
    first = -g.size(x, span.axis)
    stop = g.op("Where", end >= _INT32_MAX, _INT32_MAX - 1, end)  # onnxruntime reads it as open.
    if rules == "python":
        if not isinstance(span.start, int) or span.start < -1:
            stop = g.op("Where", start < first, 0, stop)
    elif span.end == -1:
        stop = g.constant(-END)
    else:
        if rules == "clamped":
            stop = g.op("Where", (end < first) & (end > -_INT32_MAX), 0, stop)
        stop = g.op("Where", g.op("Equal", end, -1), -END, stop)
    return span._replace(
        end=stop if isinstance(span.step, int) else g.op("Where", step < 0, stop, end)
    )


def _select(g: GraphBuilder, x: Tensor, ranges: Sequence[_Range], dropped: Sequence[int]) -> Tensor:
    """An axis that is dropped is indexed by its start."""
    dropped = [positive_axis(axis, x.rank) for axis in dropped]
    x = _take(g, x, [each for each in ranges if each.axis not in dropped])
    starts = {each.axis: as_tensor(g, each.start) for each in ranges}
    for done, axis in enumerate(sorted(dropped)):
        index = starts.get(axis, g.constant(0))
        x = g.op("Gather", x, index, axis=axis - done, expects=_in_range(g, index, axis))
    return x


def _in_range(g: GraphBuilder, index: Tensor, axis: int) -> str:
    if index.constant is not None:
        return f"a tensor that has an entry {index.constant} on axis {axis}"
    return f"{named(g, 'an index', index)} within the size of axis {axis}"


@moves("slice", ignore=["infer_flags"])
def slice_(
    g: GraphBuilder,
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> Tensor:
    return _select(g, x, _ranges(g, x, axes, starts, ends), decrease_axis)


@moves("strided_slice", ignore=["infer_flags"])
def strided_slice(
    g: GraphBuilder,
    x: Tensor,
    starts: IntArray,
    ends: IntArray,
    strides: IntArray,
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
    backwards: str = "python",
) -> Tensor:
    ranges = _ranges(g, x, axes, starts, ends, strides)
    return _select(g, x, [_backwards(g, x, each, backwards) for each in ranges], decrease_axis)


@moves("flip")
def flip(g: GraphBuilder, x: Tensor, *, axis: Sequence[int] = ()) -> Tensor:
    axes = sorted({positive_axis(each, x.rank) for each in axis}) if x.rank else []
    return _take(g, x, [_Range(each, -1, -END, -1) for each in axes]).set_shape(x.shape)


@moves("reverse")
def reverse(g: GraphBuilder, x: Tensor, axis: list[int]) -> Tensor:
    return flip(g, x, axis=axis)


@moves("roll")
def roll(g: GraphBuilder, x: Tensor, shifts: IntArray, *, axis: Sequence[int] = ()) -> Tensor:
    rolled = x if axis else flat(g, x)
    for each, shift in zip(axis or [0], numbers_in(g, shifts), strict=True):
        size = g.size(rolled, each)
        split = size - g.op("Mod", as_tensor(g, shift), g.op("Where", size > 0, size, 1))
        parts = cut(g, rolled, each, split), cut(g, rolled, each, 0, split)
        rolled = g.op("Concat", *parts, axis=each).set_shape(rolled.shape)
    return rolled if axis else g.reshape(rolled, g.shape(x))


@lowers("crop")
def crop(g: GraphBuilder, x: Tensor, shape: IntArray, offsets: IntArray) -> Tensor:
    """A size of -1 reaches to the end."""
    starts = offsets if offsets.shape != (0,) else g.sizes([0] * x.rank)
    ends = g.op("Where", shape < 0, g.shape(x), starts + shape)
    fits = (starts >= 0) & (starts <= ends) & (ends <= g.shape(x))
    starts = g.require(starts, fits, f"{named(g, 'a tensor', x)} that holds the region to crop")
    result = g.op("Slice", x, starts, ends, list(range(x.rank)))
    pairs = zip(result.shape, as_shape(numbers_in(g, shape)), strict=True)
    return result.set_shape([max(pair) for pair in pairs])


@lowers("set_value", ignore=["dtype"])
def set_value(
    g: GraphBuilder,
    x: Tensor | Complex,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    *,
    values: Sequence[Any],
    shape: Sequence[int] = (),
    axes: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    backwards: str = "python",
) -> Tensor | Complex:
    def assign(part: Tensor, contents: Any) -> Tensor:
        return set_value_with_tensor(
            *(g, part, g.constant(contents.astype(part.dtype)), starts, ends, steps),
            axes=axes,
            decrease_axes=decrease_axes,
            none_axes=none_axes,
            backwards=backwards,
        )

    array = np.asarray(values).reshape(shape if len(values) != 1 else ())
    if isinstance(x, Complex):
        return Complex(assign(x.real, array.real), assign(x.imag, array.imag))
    return assign(x, array)


@moves("set_value_with_tensor", data=("x", "values"))
def set_value_with_tensor(
    g: GraphBuilder,
    x: Tensor,
    values: Tensor,
    starts: IntArray,
    ends: IntArray,
    steps: IntArray,
    *,
    axes: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    backwards: str = "python",
) -> Tensor:
    if steps.shape == (0,):
        steps = g.sizes([1] * len(axes))
    ranges = [
        _one_entry(g, each) if each.axis in decrease_axes else _backwards(g, x, each, backwards)
        for each in _ranges(g, x, axes, starts, ends, steps)
    ]
    regions = [x]
    for each in ranges:
        regions.append(_take(g, regions[-1], [each]))
    result = _fill(g, regions.pop(), g.cast(values, x.dtype), decrease_axes, none_axes)
    for region, each in zip(reversed(regions), reversed(ranges), strict=True):
        result = _replace(g, region, each, result)
    return result


def _one_entry(g: GraphBuilder, span: _Range) -> _Range:
    if isinstance(span.start, int):
        return _Range(span.axis, span.start, span.start + 1 or END)
    end = g.op("Where", g.op("Equal", span.start, -1), END, span.start + 1)
    return _Range(span.axis, span.start, end)


def _fill(
    g: GraphBuilder, region: Tensor, values: Tensor, dropped: Sequence[int], added: Sequence[int]
) -> Tensor:
    """Broadcast `values` over the region as the index shows it, and give it the region's shape."""
    sizes = sizes_of(g, region)
    shown: list[Number] = []
    for axis in range(region.rank + 1):
        shown += [1] * sum(min(each, region.rank) == axis for each in added)
        shown += [] if axis in dropped else sizes[axis : axis + 1]
    expects = "an index within range, and values that broadcast to the region that it assigns"
    filled = g.op("Expand", values, g.sizes(shown), expects=expects)
    is_certain = DYNAMIC not in region.shape or (not dropped and not added and not values.rank)
    if is_certain and filled.shape == region.shape:
        return filled
    # This fails if the values are larger than the region, or a dropped axis is empty.
    return g.op("Reshape", filled, g.shape(region), allowzero=1, expects=expects).set_shape(
        region.shape
    )


def _replace(g: GraphBuilder, x: Tensor, span: _Range, new: Tensor) -> Tensor:
    axis = span.axis
    if span.step != 1:
        positions = _take(g, g.arange(size_of(g, x, axis)), [span._replace(axis=0)])
        indices = g.op("Expand", along(g, positions, axis, x.rank), g.shape(new))
        return g.op("ScatterElements", x, indices, new, axis=axis)
    before = cut(g, x, axis, 0, span.start)
    after = cut(g, x, axis, size_of(g, before, axis) + size_of(g, new, axis))
    parts = [before] * (before.shape[axis] != 0) + [new] + [after] * (after.shape[axis] != 0)
    return g.op("Concat", *parts, axis=axis).set_shape(x.shape)
