"""Resizing.

ONNX's Resize is used where it reads the same positions as Paddle. It divides by a scale where
Paddle multiplies by a ratio, which picks another neighbour now and then, so elsewhere the
positions are computed as Paddle does and gathered, one axis at a time.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import from_axis
from jitserve_engines.compiler.lowering.spatial import from_channels_first, to_channels_first
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.folding import entries_of
from jitserve_engines.tensors.signature import DYNAMIC

_MODES = {"nearest": "nearest", "bicubic": "cubic"}
_MODES |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")
_CUBIC_A = -0.75
_LARGE_ENOUGH = "an image that is large enough to be scaled down"


@dataclass(frozen=True)
class _Resizing:
    mode: str
    grid: str
    """How positions are laid out, by ONNX's name for it."""
    sizes: Tensor
    scales: Tensor | None
    """What the positions follow, if not the sizes."""
    single_at_start: bool
    """Whether an axis that shrinks to one element takes a ratio of 0."""


@lowers(
    "nearest_interp",
    "linear_interp",
    "bilinear_interp",
    "bicubic_interp",
    "trilinear_interp",
    limits="integers only with nearest",
)
def interpolate(
    g: GraphBuilder,
    x: Tensor,
    out_size: IntArray | None = None,
    size_list: IntArray | None = None,
    scale_tensor: Tensor | None = None,
    *,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] | float = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
    recompute_scale: bool = False,
    single_at_start: bool = False,
) -> Tensor:
    """The last two attributes stand for the behaviour of older versions of the ops."""
    if interp_method not in _MODES:
        raise Refusal(f"method '{interp_method}' is not supported")
    mode = _MODES[interp_method]
    if mode != "nearest" and not x.is_float:
        raise Refusal(f"method '{interp_method}' is not supported on {x.dtype.name}")
    x = to_channels_first(g, x, data_format)
    scales = None if size_list is not None else _scales(g, x, scale_tensor, scale)
    sizes = _sizes(g, x, out_size if size_list is None else size_list, scales, out_d, out_h, out_w)
    is_centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    grid = "align_corners" if align_corners else "half_pixel" if is_centred else "asymmetric"
    if recompute_scale or align_corners:
        scales = None
    resizing = _Resizing(mode, grid, sizes, scales, single_at_start or x.rank == 4)
    sized_apart = scales is not None and out_size is not None
    out = None if sized_apart else _resize(g, x, resizing)
    return from_channels_first(g, _gather(g, x, resizing) if out is None else out, data_format)


@lowers(
    "interp_antialias",
    limits="a scale must be an exact float32, not between 1 and 2; no `align_corners`; no float64",
    ignore=["align_mode"],
)
def interp_antialias(
    g: GraphBuilder,
    x: Tensor,
    out_size: IntArray | None = None,
    size_list: IntArray | None = None,
    scale_tensor: Tensor | None = None,
    *,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] = (),
    interp_method: str = "bilinear",
    align_corners: bool = True,
) -> Tensor:
    if align_corners:
        raise Refusal("align_corners is not supported")
    x = to_channels_first(g, x, data_format)
    given, scales = out_size if size_list is None else size_list, _scales(g, x, scale_tensor, scale)
    sizes = _sizes(g, x, given, scales, out_d, out_h, out_w)
    if scales is None:
        target = [None, g.sizes([g.shape(x, 0, 2), sizes])]
    elif scales.constant is not None and scales.dtype == "float32" and given is None:
        if ((scales.constant > 1) & (scales.constant < 2)).any():
            # An axis may then keep its size, and onnxruntime would leave it as it is.
            raise Refusal("a scale between 1 and 2 is not supported; give a size")
        x = g.require(x, sizes > 0, _LARGE_ENOUGH)
        target = [g.op("Concat", [1, 1], scales, axis=0)]
    else:
        raise Refusal("its scale must be a constant that float32 holds exactly; give a size")
    filtering: dict[str, Any] = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    out = g.op("Resize", x, None, *target, mode=_MODES[interp_method], **filtering)
    return from_channels_first(g, out, data_format)


def _scales(
    g: GraphBuilder, x: Tensor, tensor: Tensor | None, listed: Sequence[float] | float
) -> Tensor | None:
    if tensor is None:
        exact = np.ravel(listed).astype("float64")
        if exact.size == 0 or (exact <= 0).any():
            return None
        # Paddle 3.3 saves scales and computes with them in float64, and earlier ones in float32.
        tensor = g.constant(exact, "float32" if (exact.astype("float32") == exact).all() else None)
    return g.op("Expand", g.reshape(tensor, [-1]), [x.rank - 2])


def _sizes(
    g: GraphBuilder, x: Tensor, given: Tensor | None, scales: Tensor | None, *listed: int
) -> Tensor:
    if given is None and scales is None:
        given = g.sizes(listed[2 - x.rank :])
    elif given is None and scales is not None:
        given = g.cast(g.cast(g.shape(x, 2), scales.dtype) * scales, "int64")
        if scales.constant is not None and (scales.constant >= 1).all():
            return given
    assert given is not None
    if given.constant is not None and (given.constant <= 0).any():
        raise Refusal(f"its output size {given.constant.tolist()} is not positive")
    given.set_shape([x.rank - 2])
    return g.require(given, given > 0, "a resized image of at least one pixel in each direction")


def _resize(g: GraphBuilder, x: Tensor, resizing: _Resizing) -> Tensor | None:
    """ONNX's own op, or None where its answer could differ."""
    if x.rank == 3:  # With three axes, onnxruntime would blend neighbouring rows, by a weight of 0.
        scales = None if resizing.scales is None else g.op("Concat", [1], resizing.scales, axis=0)
        flat = replace(resizing, sizes=g.sizes([1, resizing.sizes]), scales=scales)
        out = _resize(g, g.op("Unsqueeze", x, [2]), flat)
        return None if out is None else g.op("Squeeze", out, [2])
    factors, grid = _constant_factors(x, resizing), resizing.grid
    if x.dtype == "float64" or (factors is None and resizing.scales is not None):
        return None
    if resizing.mode == "nearest":
        if factors is None or grid != "asymmetric" or any(math.log2(n) % 1 for n in factors):
            return None
    elif grid == "half_pixel" and resizing.single_at_start and _may_be_single(resizing, factors):
        if resizing.mode == "cubic":
            return None
        grid = "pytorch_half_pixel"
    options = {"mode": resizing.mode, "coordinate_transformation_mode": grid}
    if resizing.mode == "nearest":
        options["nearest_mode"] = "floor"
    if factors is not None and min(factors) >= 1:
        return g.op("Resize", x, None, g.constant([1, 1, *factors], "float32"), **options)
    if resizing.scales is not None:
        x = g.require(x, resizing.sizes > 0, _LARGE_ENOUGH)
        return g.op("Resize", x, None, g.constant([1, 1, *(factors or ())], "float32"), **options)
    return g.op("Resize", x, None, None, g.sizes([g.shape(x, 0, 2), resizing.sizes]), **options)


def _constant_factors(x: Tensor, resizing: _Resizing) -> list[float] | None:
    """Scales for ONNX's op that give exactly Paddle's sizes."""
    if resizing.scales is not None:
        given = resizing.scales.constant
        return None if given is None or given.dtype != "float32" else list(given.tolist())
    if resizing.sizes.constant is None or min(x.shape[2:]) <= 0:
        return None
    factors = resizing.sizes.constant / x.shape[2:]
    return None if (factors % 1).any() else list(factors.tolist())


def _may_be_single(resizing: _Resizing, factors: Sequence[float] | None) -> bool:
    if resizing.sizes.constant is not None:
        return 1 in resizing.sizes.constant
    return factors is None or min(factors) < 1


def _gather(g: GraphBuilder, x: Tensor, resizing: _Resizing) -> Tensor:
    ratios, known = _ratios(g, x, resizing), entries_of(resizing.sizes)
    out = g.cast(x, "float32") if x.is_float and x.dtype.itemsize < 4 else x
    for axis in range(x.rank - 1, 1, -1):  # The last axis is the slowest to gather: do it small.
        ratio, count = (g.op("Gather", each, axis - 2) for each in (ratios, resizing.sizes))
        steps = g.cast(g.arange(count), "float32")
        is_centred = resizing.grid == "half_pixel"
        positions = ratio * (steps + 0.5) - 0.5 if is_centred else ratio * steps
        out = _sample(g, out, axis, positions, resizing)
    sizes = [None] * (x.rank - 2) if known is None else known
    return g.cast(out, x.dtype).set_shape([*x.shape[:2], *(size or DYNAMIC for size in sizes)])


def _ratios(g: GraphBuilder, x: Tensor, resizing: _Resizing) -> Tensor:
    """For each spatial axis, the distance in the input between neighbours of the output."""
    before, after = g.cast(g.shape(x, 2), "float32"), g.cast(resizing.sizes, "float32")
    if resizing.grid == "align_corners":
        return (before - 1) / g.op("Max", after - 1, 1)
    if resizing.scales is None:
        ratios = before / after
    else:
        ratios = g.cast(1 / g.cast(resizing.scales, "float64"), "float32")
    if resizing.single_at_start:
        ratios = g.op("Where", after > 1, ratios, 0)
    change = g.op("ReduceMax", g.op("Abs", after - before))
    return g.op("Where", change > 0, ratios, 1)  # An image that keeps its size is copied.


def _sample(
    g: GraphBuilder, x: Tensor, axis: int, positions: Tensor, resizing: _Resizing
) -> Tensor:
    last = g.size(x, axis) - 1

    def read(at: Tensor) -> Tensor:
        return g.op("Gather", x, g.op("Clip", g.cast(at, "int64"), 0, last), axis=axis)

    if resizing.mode == "nearest":
        is_rounded = resizing.grid == "align_corners"
        return read(g.cast(positions, "float64") + 0.5 if is_rounded else positions)
    if resizing.mode == "linear":
        positions = g.op("Max", positions, 0)
    start = g.op("Floor", positions)
    t = from_axis(g, g.cast(positions - start, x.dtype), axis, x.rank)
    if resizing.mode == "linear":
        return read(start) * (1 - t) + read(start + 1) * t
    near = read(start) * _cubic_near(t) + read(start + 1) * _cubic_near(1 - t)
    return near + read(start - 1) * _cubic_far(1 + t) + read(start + 2) * _cubic_far(2 - t)


def _cubic_near(distance: Tensor) -> Tensor:
    return ((_CUBIC_A + 2) * distance - (_CUBIC_A + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor) -> Tensor:
    return _CUBIC_A * (((distance - 5) * distance + 8) * distance - 4)
