"""Moving values between the channels of an image and its other axes."""

from collections.abc import Sequence

import numpy as np

from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.graph.builder import Sizes


def _channels_last(data_format: str) -> bool:
    if data_format not in ("NCHW", "NHWC"):
        raise Refusal(f"data_format '{data_format}' is not supported")
    return data_format == "NHWC"


def _sizes(g: GraphBuilder, x: Tensor) -> list[Tensor]:
    return [g.size(x, axis) for axis in range(4)]


def _regroup(
    g: GraphBuilder, x: Tensor, split: Sizes, order: Sequence[int], joined: Sizes
) -> Tensor:
    return g.reshape(g.op("Transpose", g.reshape(x, split), perm=order), joined)


@lowers("pixel_shuffle")
def pixel_shuffle(
    g: GraphBuilder, x: Tensor, *, upscale_factor: int = 1, data_format: str = "NCHW"
) -> Tensor:
    r = upscale_factor
    if not _channels_last(data_format):
        return g.op("DepthToSpace", x, blocksize=r, mode="CRD")
    n, h, w, c = _sizes(g, x)
    c = c / (r * r)
    return _regroup(g, x, [n, h, w, c, r, r], [0, 1, 4, 2, 5, 3], [n, h * r, w * r, c])


@lowers("pixel_unshuffle")
def pixel_unshuffle(
    g: GraphBuilder, x: Tensor, *, downscale_factor: int = 1, data_format: str = "NCHW"
) -> Tensor:
    r, order = downscale_factor, [0, 1, 3, 5, 2, 4]
    if _channels_last(data_format):
        n, h, w, c = _sizes(g, x)
        return _regroup(g, x, [n, h / r, r, w / r, r, c], order, [n, h / r, w / r, c * (r * r)])
    n, c, h, w = _sizes(g, x)
    return _regroup(g, x, [n, c, h / r, r, w / r, r], order, [n, c * (r * r), h / r, w / r])


@lowers("channel_shuffle")
def channel_shuffle(
    g: GraphBuilder, x: Tensor, *, groups: int, data_format: str = "NCHW"
) -> Tensor:
    sizes = _sizes(g, x)
    if _channels_last(data_format):
        return _regroup(g, x, [*sizes[:3], groups, sizes[3] / groups], [0, 1, 2, 4, 3], sizes)
    split: Sizes = [sizes[0], groups, sizes[1] / groups, *sizes[2:]]
    return _regroup(g, x, split, [0, 2, 1, 3, 4], sizes)


@lowers("shuffle_channel")
def shuffle_channel(g: GraphBuilder, x: Tensor, *, group: int = 1) -> Tensor:
    return channel_shuffle(g, x, groups=group)


@lowers("temporal_shift")
def temporal_shift(
    g: GraphBuilder,
    x: Tensor,
    *,
    seg_num: int,
    shift_ratio: float = 0.25,
    data_format: str = "NCHW",
) -> Tensor:
    axis = 4 if _channels_last(data_format) else 2
    sizes = _sizes(g, x)
    clips = g.reshape(x, [sizes[0] / seg_num, seg_num, *sizes[1:]])
    clips = g.op("Pad", clips, [1, 1], None, g.constant([1]))
    channels = sizes[axis - 1]
    ratios = np.float32(shift_ratio), np.float32(shift_ratio) * 2
    first, second = (g.cast(g.cast(channels, "float32") * ratio, "int64") for ratio in ratios)
    # The channels that come from the frame before, from the frame after, and from this one.
    spans: list[tuple[int, int | Tensor, Tensor]]
    spans = [(0, 0, first), (2, first, second), (1, second, channels)]
    parts = [
        g.op("Slice", clips, g.sizes([frame, start]), g.sizes([frame + seg_num, end]), [1, axis])
        for frame, start, end in spans
    ]
    return g.reshape(g.op("Concat", *parts, axis=axis), sizes)
