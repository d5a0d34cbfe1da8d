"""Convolutions. Paddle saves the 1-D ones as 2-D ones between an unsqueeze and a squeeze."""

from collections.abc import Sequence

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.lowering.operands import IntArray
from jitserve_engines.lowering.registry import lowers
from jitserve_engines.lowering.spatial import (
    from_channels_first,
    to_channels_first,
    window_pads,
)

_LIMITS = "no float64"
_UNUSED = ("is_test", "fuse_brelu_threshold")  # Old files have the threshold without the fusion.


@lowers("conv2d", "conv3d", "depthwise_conv2d", limits=_LIMITS, ignore=_UNUSED)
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
    window = {"strides": strides, "dilations": dilations, "group": max(groups, 1)}
    if pads.constant is not None:
        out = g.op("Conv", x, weight, pads=pads.constant.tolist(), **window)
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
    limits=_LIMITS,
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
    window = {"strides": strides, "dilations": dilations, "group": max(groups, 1)}
    before, after = g.op("Slice", pads, [0], [count]), g.op("Slice", pads, [count], [2 * count])
    reach = (g.shape(weight, 2) - 1) * dilations + 1
    least = (g.shape(x, 2) - 1) * strides + reach - before - after
    sizes = g.sizes(output_size) if sizes is None else sizes
    extra = g.sizes(output_padding or [0] * count) if sizes.shape == (0,) else sizes - least
    if pads.constant is not None and extra.constant is not None:
        fixed = {"pads": pads.constant.tolist(), "output_padding": extra.constant.tolist()}
        out = g.op("ConvTranspose", x, weight, **fixed, **window)
        return from_channels_first(g, out, data_format)
    # Compute the largest output that can be asked for, and cut it.
    largest = g.op("ConvTranspose", x, weight, output_padding=[n - 1 for n in strides], **window)
    fits = (extra >= 0) & (extra < strides)
    names = ", ".join(f"'{name}'" for name in g.sources(x))
    expects = f"a size of {names} that the transposed convolution's output_size can come from"
    ends = g.require(before + least + extra, fits, expects)
    out = g.op("Slice", largest, before, ends, list(range(2, x.rank)))
    if sizes.constant is not None and sizes.constant.size:
        out.set_shape([*largest.shape[:2], *sizes.constant])
    return from_channels_first(g, out, data_format)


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
