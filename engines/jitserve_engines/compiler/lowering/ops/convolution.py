"""Convolutions. Paddle saves the 1-D ones as 2-D ones between an unsqueeze and a squeeze."""

from collections.abc import Sequence
from typing import Any

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.float64 import convolve
from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.registry import lowers
from jitserve_engines.compiler.lowering.spatial import (
    from_channels_first,
    to_channels_first,
    window_pads,
)
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC

_UNUSED = ("is_test", "fuse_brelu_threshold")  # Old files have the threshold without the fusion.


@lowers(
    "conv2d",
    "conv3d",
    "depthwise_conv2d",
    limits="an input of dynamic size must, with its padding, cover the kernel",
    ignore=_UNUSED,
)
def conv(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    x = to_channels_first(g, x, data_format)
    strides, dilations, pads = _geometry(
        g, x, weight, strides, dilations, paddings, padding_algorithm
    )
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": max(groups, 1)}
    if x.dtype == "float64":
        out = convolve(g, x, weight, pads, **window)
    elif pads.constant is not None:
        fixed = _covering(x, weight, pads.constant.tolist(), strides, dilations)
        out = g.op("Conv", x, weight, pads=fixed, **window)
    elif all(size >= stride for size, stride in zip(weight.shape[2:], strides, strict=True)):
        out = g.op("Conv", x, weight, auto_pad="SAME_UPPER", **window)
    else:  # Here onnxruntime's own SAME would pad by a negative amount.
        padded = g.op("Pad", x, pads, None, list(range(2, x.rank)))
        padded.set_shape([*x.shape[:2], *[-1] * len(strides)])
        out = g.op("Conv", padded, weight, **window)
    return from_channels_first(g, out, data_format)


@lowers(
    "conv2d_transpose",
    "conv3d_transpose",
    "depthwise_conv2d_transpose",
    ignore=_UNUSED,
)
def conv_transpose(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor,
    sizes: IntArray | None = None,
    *,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """The output's size is an operand in 2-D and an attribute in 3-D."""
    x = to_channels_first(g, x, data_format)
    strides, dilations, pads = _geometry(
        g, x, weight, strides, dilations, paddings, padding_algorithm
    )
    count = len(strides)
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "group": max(groups, 1)}
    before, after = g.op("Slice", pads, [0], [count]), g.op("Slice", pads, [count], [2 * count])
    reach = (g.shape(weight, 2) - 1) * dilations + 1
    least = (g.shape(x, 2) - 1) * strides + reach - before - after
    sizes = g.sizes(output_size) if sizes is None else sizes
    extra = g.sizes(output_padding or [0] * count) if sizes.shape == (0,) else sizes - least
    if pads.constant is not None and extra.constant is not None and x.dtype != "float64":
        fixed = {"pads": pads.constant.tolist(), "output_padding": extra.constant.tolist()}
        out = g.op("ConvTranspose", x, weight, **fixed, **window)
        return from_channels_first(g, out, data_format)
    expects = f"{named(g, 'a size', x)} that the transposed convolution's output_size can come from"
    wanted = g.require(least + extra, (extra >= 0) & (extra < strides), expects)
    if x.dtype == "float64":
        out = convolve(g, x, weight, pads, **window, transposed_to=wanted)
    else:  # Compute the largest output that can be asked for, and cut it.
        out = g.op("ConvTranspose", x, weight, output_padding=[n - 1 for n in strides], **window)
        out = g.op("Slice", out, before, before + wanted, list(range(2, x.rank)))
    if sizes.constant is not None and sizes.constant.size:
        out.set_shape([*out.shape[:2], *sizes.constant])
    return from_channels_first(g, out, data_format)


def _covering(
    x: Tensor, weight: Tensor, pads: list[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    """Paddle still gives one output where the kernel overhangs by less than a stride."""
    before, after = pads[: len(strides)], pads[len(strides) :]
    for n, (size, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        overhang = (kernel - 1) * dilations[n] + 1 - size - before[n] - after[n]
        if size != DYNAMIC and 0 < overhang < strides[n]:
            after[n] += overhang
    return [*before, *after]


def _geometry(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
) -> tuple[list[int], list[int], Tensor]:
    """The strides, dilations and pads that Paddle really uses."""
    ones = [1] * (weight.rank - 2)
    strides, kernel = list(strides or ones), weight.shape[2:]
    if algorithm == "SAME":  # Paddle then drops the dilation.
        dilations, kernel = ones, tuple(map(weight.static_size, range(2, weight.rank)))
    pads = window_pads(g, x, kernel, strides, paddings or [0] * len(ones), algorithm)
    return strides, list(dilations or ones), pads


@lowers("row_conv")
def row_conv(g: GraphBuilder, x: Tensor, weight: Tensor) -> Tensor:
    """Each step of `[batch, time, features]` is a weighted sum of itself and the next ones."""
    ahead, features = weight.static_size(0), weight.static_size(1)
    kernel = g.op("Unsqueeze", g.op("Transpose", weight), [1])
    out = g.op("Conv", to_channels_first(g, x, "NLC"), kernel, group=features, pads=[0, ahead - 1])
    return from_channels_first(g, out, "NLC")
