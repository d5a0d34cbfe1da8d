"""Layouts and paddings, as convolution, pooling, normalisation and interpolation share them."""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.registry import Refusal
from jitserve_engines.graph import GraphBuilder, Tensor

_CHANNELS_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW", "ANYLAYOUT")
_CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")


def has_channels_last(data_format: str) -> bool:
    if data_format.upper() not in _CHANNELS_FIRST + _CHANNELS_LAST:
        raise Refusal(f"data format '{data_format}' is not supported")
    return data_format.upper() in _CHANNELS_LAST


def to_channels_first(g: GraphBuilder, x: Tensor, data_format: str) -> Tensor:
    if not has_channels_last(data_format) or x.rank < 3:
        return x
    return g.op("Transpose", x, perm=[0, x.rank - 1, *range(1, x.rank - 1)])


def from_channels_first(g: GraphBuilder, x: Tensor, data_format: str) -> Tensor:
    if not has_channels_last(data_format) or x.rank < 3:
        return x
    return g.op("Transpose", x, perm=[0, *range(2, x.rank), 1])


def window_pads(
    g: GraphBuilder,
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> Tensor:
    """The padding before each spatial axis of a channels-first `x`, then that after each."""
    count = len(kernel)
    if algorithm == "VALID":
        return g.sizes([0] * 2 * count)
    if algorithm == "SAME":
        totals = [_same_total(g, x, 2 + n, kernel[n], strides[n]) for n in range(count)]
        return g.sizes([total / 2 for total in totals] + [(total + 1) / 2 for total in totals])
    if algorithm != "EXPLICIT":
        raise Refusal(f"padding algorithm '{algorithm}' is not supported")
    if len(paddings) == count:
        return g.sizes([*paddings, *paddings])
    if len(paddings) != 2 * count:
        raise Refusal(f"paddings {list(paddings)} do not fit {count} spatial axes")
    return g.sizes([*paddings[::2], *paddings[1::2]])


def _same_total(g: GraphBuilder, x: Tensor, axis: int, kernel: int, stride: int) -> Tensor:
    if stride == 1:
        return g.constant(kernel - 1)
    last_step = g.op("Mod", g.size(x, axis) - 1, stride) + 1
    return g.op("Max", kernel - last_step, 0)
