"""Normalisation layers, softmax and dropout."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering import draws
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import from_axis
from jitserve_engines.compiler.lowering.spatial import (
    from_channels_first,
    has_channels_last,
    to_channels_first,
)
from jitserve_engines.graph import GraphBuilder, Tensor

_MOST_POWER_ITERATIONS = 1000  # Each is written out.


def _widened(g: GraphBuilder, x: Tensor) -> Tensor:
    """Paddle normalises half-precision tensors in float32, with parameters of either type."""
    return x if x.dtype == "float64" else g.cast(x, "float32")


def _standardize(
    g: GraphBuilder, x: Tensor, axes: Sequence[int], epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, then the mean and variance with their axes kept."""
    mean = g.op("ReduceMean", x, list(axes))
    centred = x - mean
    variance = g.op("ReduceMean", centred * centred, list(axes))
    return centred / g.op("Sqrt", variance + epsilon), mean, variance


def _scale_channels(
    g: GraphBuilder, x: Tensor, scale: Tensor | None, bias: Tensor | None, axis: int = 1
) -> Tensor:
    if scale is not None:
        x = x * from_axis(g, g.cast(scale, x.dtype), axis, x.rank)
    return x if bias is None else x + from_axis(g, g.cast(bias, x.dtype), axis, x.rank)


def _or_filled(
    g: GraphBuilder, given: Tensor | None, sizes: Tensor, value: float, like: Tensor
) -> Tensor:
    return g.full(sizes, value, like.dtype) if given is None else g.cast(given, like.dtype)


@lowers("batch_norm", "sync_batch_norm", ignore=["momentum"])
def batch_norm(
    g: GraphBuilder,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Tensor, ...]:
    """The running statistics are results too, which a layer that is applied twice reads."""
    wide = to_channels_first(g, _widened(g, x), data_format)
    statistics: tuple[Tensor, ...] = ()
    if use_global_stats or (is_test and not trainable_statistics):
        statistics = (mean, variance)
        scale = _or_filled(g, scale, g.shape(mean), 1, wide)
        bias = _or_filled(g, bias, g.shape(mean), 0, wide)
        moments = (g.cast(each, wide.dtype) for each in statistics)
        out = g.op("BatchNormalization", wide, scale, bias, *moments, epsilon=epsilon)
    else:
        out, _, _ = _standardize(g, wide, [0, *range(2, x.rank)], epsilon)
        out = _scale_channels(g, out, scale, bias)
    return g.cast(from_channels_first(g, out, data_format), x.dtype), *statistics


@lowers("layer_norm", ignore=["is_test"])
def layer_norm(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Tensor:
    wide, axis = _widened(g, x), begin_norm_axis % x.rank
    sizes = g.shape(x, axis)
    scale = _shaped(g, _or_filled(g, scale, sizes, 1, wide), x, axis)
    bias = None if bias is None else _shaped(g, g.cast(bias, wide.dtype), x, axis)
    out = g.op("LayerNormalization", wide, scale, bias, axis=axis, epsilon=epsilon)
    return g.cast(out, x.dtype)


def _shaped(g: GraphBuilder, parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """Paddle stores flat the parameters of a norm over several axes."""
    is_shaped = parameter.rank == x.rank - axis
    return parameter if is_shaped else g.reshape(parameter, g.shape(x, axis))


@lowers("rms_norm", limits="no residual, bias or quantised result")
def rms_norm(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor | None = None,
    *,
    normalized_shape: Sequence[int] = (),
    begin_norm_axis: int = -1,
    epsilon: float = 1e-5,
    quant_scale: float = -1.0,
) -> Tensor:
    """Paddle 3.3 gives the normalised shape, and earlier versions the axis where it begins."""
    if quant_scale > 0:
        raise Refusal("a quantised result is not supported")
    wide, axis = _widened(g, x), (-len(normalized_shape) or begin_norm_axis) % x.rank
    power = g.op("ReduceMean", wide * wide, list(range(axis, x.rank)))
    out = wide / g.op("Sqrt", power + epsilon)
    if scale is not None:
        out = out * _shaped(g, g.cast(scale, wide.dtype), x, axis)
    return g.cast(out, x.dtype)


@lowers("instance_norm")
def instance_norm(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    if x.rank == 2:
        column = instance_norm(g, g.op("Unsqueeze", x, [2]), scale, bias, epsilon=epsilon)
        return g.op("Squeeze", column, [2])
    wide = _widened(g, x)
    if wide.dtype == "float64":
        return _scale_channels(g, _standardize(g, x, range(2, x.rank), epsilon)[0], scale, bias)
    scale = _or_filled(g, scale, g.shape(x, 1, 2), 1, wide)
    bias = _or_filled(g, bias, g.shape(x, 1, 2), 0, wide)
    return g.cast(g.op("InstanceNormalization", wide, scale, bias, epsilon=epsilon), x.dtype)


@lowers("group_norm")
def group_norm(
    g: GraphBuilder,
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    wide = to_channels_first(g, _widened(g, x), data_format)
    members = g.op("ReduceProd", g.shape(wide, 1)) / groups
    grouped = g.op("Reshape", wide, g.sizes([0, groups, members]))
    standard = instance_norm(g, grouped, epsilon=epsilon)
    out = g.op("Reshape", standard, g.sizes([0, g.shape(wide, 1)])).set_shape(wide.shape)
    out = _scale_channels(g, out, scale, bias)
    return g.cast(from_channels_first(g, out, data_format), x.dtype)


@lowers("affine_channel")
def affine_channel(
    g: GraphBuilder, x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str = "AnyLayout"
) -> Tensor:
    # Unlike other ops, this one takes "AnyLayout" to mean that the channels come last.
    is_last = data_layout == "AnyLayout" or has_channels_last(data_layout)
    return _scale_channels(g, x, scale, bias, x.rank - 1 if is_last else 1)


@lowers(
    "data_norm",
    limits="no `slot_dim`, scale or shift",
    ignore=["epsilon", "summary_decay_rate", "data_layout", "sync_stats", "is_test"],
)
def data_norm(
    g: GraphBuilder,
    x: Tensor,
    count: Tensor,
    total: Tensor,
    square_total: Tensor,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> Tensor:
    if slot_dim > 0 or enable_scale_and_shift:
        raise Refusal("it supports neither slot_dim nor enable_scale_and_shift")
    return (x - total / count) * g.op("Sqrt", count / square_total)


@lowers("lrn", limits="no float64", ignore=["is_test"])
def lrn(
    g: GraphBuilder,
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "AnyLayout",
) -> Tensor:
    if n % 2 == 0 or alpha <= 0 or beta <= 0:
        raise Refusal(f"n must be odd, and alpha and beta positive, not {n}, {alpha} and {beta}")
    x = to_channels_first(g, x, data_format)
    out = g.op("LRN", x, size=n, bias=k, alpha=alpha * n, beta=beta)  # ONNX divides alpha by n.
    return from_channels_first(g, out, data_format)


@lowers("norm", ignore=["is_test"])
def norm(g: GraphBuilder, x: Tensor, *, axis: int, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    length = g.op("Sqrt", g.op("ReduceSum", x * x, [axis % x.rank]) + epsilon)
    return x / length, length


@lowers("spectral_norm")
def spectral_norm(
    g: GraphBuilder,
    weight: Tensor,
    u: Tensor,
    v: Tensor,
    *,
    dim: int = 0,
    power_iters: int = 1,
    eps: float = 1e-12,
) -> Tensor:
    def unit(column: Tensor) -> Tensor:
        return column / (g.op("Sqrt", g.op("ReduceSum", column * column)) + eps)

    if power_iters > _MOST_POWER_ITERATIONS:
        raise Refusal(f"it has {power_iters} power iterations, above {_MOST_POWER_ITERATIONS}")
    order = [dim, *(axis for axis in range(weight.rank) if axis != dim)]
    matrix = g.op("Flatten", g.op("Transpose", weight, perm=order), axis=1)
    u, v = g.reshape(u, [-1, 1]), g.reshape(v, [-1, 1])
    for _ in range(power_iters):
        v = unit(g.op("Transpose", matrix) @ u)
        u = unit(matrix @ v)
    return weight / g.op("ReduceSum", u * (matrix @ v), keepdims=0)


@lowers("softmax", ignore=["is_test", "data_format"])
def softmax(g: GraphBuilder, x: Tensor, *, axis: int = -1) -> Tensor:
    return g.constant(1, x.dtype) if x.known_shape == () else g.op("Softmax", x, axis=axis)


@lowers("log_softmax")
def log_softmax(g: GraphBuilder, x: Tensor, *, axis: int = -1) -> Tensor:
    if x.known_shape == ():
        return g.constant(0, x.dtype)
    # Paddle counts no logit as more than 64 below the largest, which shows where some are masked.
    shifted = x - g.op("ReduceMax", x, [axis])
    return g.op("LogSoftmax", g.op("Max", shifted, -64), axis=axis)


@lowers("dropout", limits="in training mode, no `axis` or seed tensor")
def dropout(
    g: GraphBuilder,
    x: Tensor,
    seed_tensor: Tensor | None = None,
    rate: float | None = None,
    *,
    p: float = 0.5,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
    axis: Sequence[int] = (),
) -> Tensor:
    """The probability is an attribute in some versions of Paddle and an operand in others."""
    rate = p if rate is None else rate
    if mode not in ("upscale_in_train", "downgrade_in_infer", "downscale_in_infer"):
        raise Refusal(f"mode '{mode}' is not supported")
    if not is_test and rate != 0:
        if seed_tensor is not None or axis:
            raise Refusal("in training mode, it cannot take a seed tensor or an axis")
        return draws.dropped(g, x, rate, mode == "upscale_in_train", seed if fix_seed else 0)
    return x if mode == "upscale_in_train" or rate == 0 else x * float(1 - np.float32(rate))
