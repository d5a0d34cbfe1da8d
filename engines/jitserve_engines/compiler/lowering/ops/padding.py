"""Padding. Paddle saves 1-D and 2-D padding as pad3d between an unsqueeze and a squeeze."""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.operands import Complex, IntArray
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.spatial import has_channels_last
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge"}


@lowers("pad")
def pad(
    g: GraphBuilder,
    x: Tensor | Complex,
    value: Tensor | None = None,
    *,
    paddings: Sequence[int],
    pad_value: float = 0.0,
) -> Tensor | Complex:
    if isinstance(x, Complex):
        real = _pad(g, x.real, value, paddings, pad_value)
        return Complex(real, _pad(g, x.imag, None, paddings, 0.0))
    return _pad(g, x, value, paddings, pad_value)


def _pad(
    g: GraphBuilder, x: Tensor, value: Tensor | None, paddings: Sequence[int], pad_value: float
) -> Tensor:
    filler = g.cast(g.scalar(g.constant(pad_value, "float64") if value is None else value), x.dtype)
    return g.op("Pad", x, [*paddings[::2], *paddings[1::2]], filler)


@lowers("pad3d")
def pad3d(
    g: GraphBuilder,
    x: Tensor,
    paddings: IntArray,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCDHW",
) -> Tensor:
    """`paddings` has a pair for each spatial axis, the last axis first."""
    first = 1 if has_channels_last(data_format) else 2
    return _pad_axes(g, x, paddings, range(first + 2, first - 1, -1), mode, pad_value)


@lowers("pad2d")
def pad2d(
    g: GraphBuilder,
    x: Tensor,
    paddings: IntArray,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Tensor:
    """Only Paddle 1 and 2 have it. `paddings` is top, bottom, left, right."""
    first = 1 if has_channels_last(data_format) else 2
    return _pad_axes(g, x, paddings, [first, first + 1], mode, pad_value)


def _pad_axes(
    g: GraphBuilder, x: Tensor, pairs: Tensor, axes: Sequence[int], mode: str, value: float
) -> Tensor:
    before = {axis: g.op("Gather", pairs, 2 * n) for n, axis in enumerate(axes)}
    after = {axis: g.op("Gather", pairs, 2 * n + 1) for n, axis in enumerate(axes)}
    if mode == "circular":  # onnxruntime's own "wrap" reads beyond a short axis.
        for axis in axes:
            x = _wrap(g, x, axis, before[axis], after[axis])
        return x
    if mode not in _MODES:
        raise Refusal(f"mode '{mode}' is not supported")
    pads = g.sizes([side.get(axis, 0) for side in (before, after) for axis in range(x.rank)])
    filler, expects = None, ""
    if mode == "constant":
        filler = g.cast(g.constant(value, "float64"), x.dtype)
    elif mode == "reflect":
        expects = "spatial axes that are longer than their reflection padding"
    out = g.op("Pad", x, pads, filler, mode=_MODES[mode], expects=expects)
    if pads.constant is None:
        out.set_shape([DYNAMIC if axis in axes else size for axis, size in enumerate(x.shape)])
    return out


def _wrap(g: GraphBuilder, x: Tensor, axis: int, before: Tensor, after: Tensor) -> Tensor:
    if all(side.constant is not None and side.constant == 0 for side in (before, after)):
        return x
    size = g.size(x, axis)
    expects = "spatial axes that are not empty, for circular padding"
    positions = g.op("Mod", g.arange(size + before + after) - before, g.op("Max", size, 1))
    return g.op("Gather", x, positions, axis=axis, expects=expects)
