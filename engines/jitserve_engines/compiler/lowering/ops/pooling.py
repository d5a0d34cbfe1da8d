"""Pooling. ONNX's own ops are used where they are exact, and `windows.py` elsewhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import permute
from jitserve_engines.compiler.lowering.spatial import (
    from_channels_first,
    to_channels_first,
    window_pads,
)
from jitserve_engines.compiler.lowering.windows import (
    Windows,
    adaptive_windows,
    fractional_windows,
    sliced_max,
    window_argmax,
    window_max,
    window_mean,
    window_sum,
)
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC

_MANY_CHANNELS = 16
_FEW_WINDOWS = 16
_SMALL_PLANE = 1024


@dataclass(frozen=True)
class _Sliding:
    """A window of fixed size that slides over the spatial axes."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Tensor
    ceil_mode: bool = False
    exclusive: bool = True


@lowers(
    "pool2d",
    "pool3d",
    "lp_pool2d",
    limits="a window size computed at run time only if adaptive",
    ignore=["is_test"],
)
def pool(
    g: GraphBuilder,
    x: Tensor,
    sizes: IntArray | None = None,
    *,
    kernel_size: Sequence[int] = (),
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
    norm_type: float = 2.0,
) -> Tensor:
    """The window's size, or the output's if adaptive, is an operand in pool2d."""
    x = to_channels_first(g, x, data_format)
    sizes = g.sizes(kernel_size) if sizes is None else sizes
    if pooling_type == "lp" and norm_type == np.inf:
        pooling_type = "max"
    if pooling_type not in ("max", "avg") and (pooling_type != "lp" or adaptive or global_pooling):
        raise Refusal(f"pooling type '{pooling_type}' is not supported")
    if global_pooling or adaptive:
        out = _adaptive(
            g, x, g.sizes([1] * (x.rank - 2)) if global_pooling else sizes, pooling_type
        )
        return from_channels_first(g, out, data_format)
    if sizes.constant is None:
        raise Refusal("its window size must be a constant, but is computed at run time")
    kernel = sizes.constant.tolist()
    pads = window_pads(g, x, kernel, strides, paddings, padding_algorithm)
    sliding = _Sliding(kernel, strides, pads, ceil_mode, exclusive)
    if pooling_type == "lp":
        total = window_sum(g, g.op("Pow", x, float(norm_type)), _windows(g, x, sliding))
        out = g.op("Pow", total, 1 / norm_type)
    else:
        out = _slide(g, x, sliding, pooling_type)
    return from_channels_first(g, out, data_format)


@lowers("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    g: GraphBuilder,
    x: Tensor,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    if global_pooling or adaptive:
        sizes = g.sizes([1] * (x.rank - 2) if global_pooling else kernel_size)
        return _adaptive(g, x, sizes, "max"), window_argmax(g, x, _adaptive_windows(g, x, sizes))
    # Paddle reads one padding an axis here, however many there are.
    pads = window_pads(g, x, kernel_size, strides, paddings[: x.rank - 2], "EXPLICIT")
    sliding = _Sliding(kernel_size, strides, pads, ceil_mode)
    return _slide(g, x, sliding, "max"), window_argmax(g, x, _windows(g, x, sliding))


@lowers(
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    limits="`random_u` must be given",
    ignore=["return_mask"],
)
def fractional_max_pool(
    g: GraphBuilder,
    x: Tensor,
    *,
    output_size: Sequence[int],
    kernel_size: Sequence[int] = (0, 0, 0),
    random_u: float = 0.0,
) -> tuple[Tensor, Tensor]:
    if random_u == 0:
        raise Refusal("it is random unless random_u is given")
    windows = [
        fractional_windows(g, x, 2 + n, count, kernel_size[n], random_u)
        for n, count in enumerate(output_size)
    ]
    return window_max(g, x, windows), window_argmax(g, x, windows)


def _adaptive(g: GraphBuilder, x: Tensor, sizes: Tensor, kind: str) -> Tensor:
    if sizes.constant is not None and sizes.constant.min() > 0:
        pairs = list(zip(x.shape[2:], sizes.constant.tolist(), strict=True))
        if all(count == 1 for _, count in pairs) and x.dtype != "float64":
            return g.op("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
        if all(size != DYNAMIC and size % count == 0 for size, count in pairs):
            kernel = [size // count for size, count in pairs]
            return _slide(g, x, _Sliding(kernel, kernel, g.sizes([0] * 2 * len(kernel))), kind)
    every = _adaptive_windows(g, x, sizes)
    is_large = DYNAMIC not in x.shape[2:] and math.prod(x.shape[2:]) > _SMALL_PLANE
    if kind == "max" and is_large and 1 < every[0].starts.shape[0] <= _FEW_WINDOWS:
        return _over_windows(g, sliced_max(g, x, every[0]), every[1:], kind)
    if kind == "max" or is_large or x.shape[1] < _MANY_CHANNELS:
        return _over_windows(g, x, every, kind)
    # Windows are gathered in runs of adjacent numbers, which small planes would leave short.
    moved = permute(g, x, [0, *range(2, x.rank), 1])
    pooled = _over_windows(g, moved, [replace(each, axis=each.axis - 1) for each in every], kind)
    return permute(g, pooled, [0, x.rank - 1, *range(1, x.rank - 1)])


def _over_windows(g: GraphBuilder, x: Tensor, every: Sequence[Windows], kind: str) -> Tensor:
    for windows in every:
        if windows.starts.shape == (1,):
            x = g.op("ReduceMax" if kind == "max" else "ReduceMean", x, [windows.axis])
        else:
            x = (window_max if kind == "max" else window_mean)(g, x, [windows])
    return x


def _adaptive_windows(g: GraphBuilder, x: Tensor, sizes: Tensor) -> list[Windows]:
    counts = [g.op("Gather", sizes, n) for n in range(x.rank - 2)]
    for n, count in enumerate(counts):
        if count.constant is not None and count.constant == DYNAMIC:  # How None is saved.
            counts[n] = g.size(x, 2 + n)
        else:
            counts[n] = g.require(count, count > 0, "a positive output size for adaptive pooling")
    return [adaptive_windows(g, x, 2 + n, count) for n, count in enumerate(counts)]


def _slide(g: GraphBuilder, x: Tensor, sliding: _Sliding, kind: str) -> Tensor:
    pads = _native_pads(x, sliding, counts_pads=kind == "avg" and not sliding.exclusive)
    if pads is None:
        return (window_max if kind == "max" else window_mean)(g, x, _windows(g, x, sliding))
    window = {"kernel_shape": sliding.kernel, "strides": sliding.strides, "pads": pads}
    if kind == "max":
        return g.op("MaxPool", x, **window)
    return g.op("AveragePool", x, count_include_pad=not sliding.exclusive and any(pads), **window)


def _native_pads(x: Tensor, sliding: _Sliding, counts_pads: bool) -> list[int] | None:
    """The pads with which ONNX's pooling gives Paddle's windows, if there are any."""
    if sliding.pads.constant is None or x.dtype == "float64":
        return None
    before, after = sliding.pads.constant.reshape(2, -1).tolist()
    for n, (size, kernel) in enumerate(zip(x.shape[2:], sliding.kernel, strict=True)):
        # ONNX's own ceil_mode drops a last window that Paddle keeps.
        if sliding.ceil_mode:
            stride, spare = sliding.strides[n], size + before[n] + after[n] - kernel
            after[n] += stride - 1 if size == DYNAMIC else -spare % stride
        if max(before[n], after[n]) >= kernel or (counts_pads and after[n] > before[n]):
            return None
        if size != DYNAMIC and size + before[n] + after[n] < kernel:
            return None
    return [*before, *after]


def _windows(g: GraphBuilder, x: Tensor, sliding: _Sliding) -> list[Windows]:
    made = []
    for n, (kernel, stride) in enumerate(zip(sliding.kernel, sliding.strides, strict=True)):
        size = g.size(x, 2 + n)
        before, after = (g.op("Gather", sliding.pads, at) for at in (n, n + len(sliding.kernel)))
        spare = size + before + after + (stride - 1 if sliding.ceil_mode else 0) - kernel
        starts = g.arange(spare / stride + 1) * stride - before
        windows = Windows(2 + n, starts, starts + kernel, kernel)
        if not sliding.exclusive:  # Paddle counts as much padding after the axis as before it.
            windows = replace(windows, divisors=g.op("Min", windows.ends, size + before) - starts)
        made.append(windows)
    return made


@lowers(
    "unpool",
    "unpool3d",
    ignore=["ksize", "strides", "padding", "paddings", "unpooling_type"],
)
def unpool(
    g: GraphBuilder,
    x: Tensor,
    indices: Tensor,
    sizes: IntArray | None = None,
    *,
    output_size: Sequence[int] = (),
    data_format: str = "NCHW",
) -> Tensor:
    """The output's size is an operand in 2-D and an attribute in 3-D."""
    if data_format not in ("NCHW", "NCDHW"):
        raise Refusal(f"data format '{data_format}' is not supported")
    sizes = g.sizes(output_size) if sizes is None else sizes
    if sizes.constant is not None and (sizes.constant <= 0).any():
        raise Refusal(f"its output size {sizes.constant.tolist()} is not positive")
    area = g.op("ReduceProd", sizes)
    planes = g.sizes([0, 0, g.op("ReduceProd", g.shape(x, 2))])
    values, places = (g.op("Reshape", each, planes) for each in (x, g.cast(indices, "int64")))
    flat = g.op(
        "ScatterElements",
        g.full([g.shape(x, 0, 2), area], 0, x.dtype),
        g.op("Where", places < 0, area, places),
        values,
        axis=2,
        expects="unpooling indices that lie inside the output",
    )
    return g.op("Reshape", flat, g.sizes([0, 0, sizes]))


@lowers("maxout")
def maxout(g: GraphBuilder, x: Tensor, *, groups: int, axis: int = 1) -> Tensor:
    axis %= x.rank
    before, after = g.shape(x, 0, axis), g.shape(x, axis + 1)
    grouped = g.reshape(x, [before, g.size(x, axis) / groups, groups, after])
    return g.op("ReduceMax", grouped, [axis + 1], keepdims=0)
