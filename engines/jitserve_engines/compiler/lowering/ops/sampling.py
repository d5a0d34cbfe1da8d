"""Reading an image at computed positions."""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.operands import IntArray
from jitserve_engines.compiler.lowering.ops.unary import round_
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.compiler.lowering.sizes import along
from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.tensors.signature import DYNAMIC


@lowers("grid_sample")
def grid_sample(
    g: GraphBuilder,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    ties_to_even: bool = True,
) -> Tensor:
    if mode not in ("bilinear", "nearest"):
        raise Refusal(f"mode '{mode}' is not supported")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise Refusal(f"padding_mode '{padding_mode}' is not supported")
    if mode == "bilinear":
        return g.op("GridSample", x, grid, padding_mode=padding_mode, align_corners=align_corners)
    sizes = g.op("Gather", g.shape(x), list(range(x.rank - 1, 1, -1)))  # Width first, as in `grid`.
    last = g.cast(sizes, grid.dtype) - 1
    position = _pixel_position(g, grid, last, padding_mode, align_corners)
    nearest = round_(g, position, half_away=not ties_to_even)
    if x.rank == 5 and not ties_to_even:
        # In three dimensions, that kernel tests the bounds before it rounds.
        nearest = g.op("Where", (position >= 0) & (position <= last), nearest, -1)
    # A pixel's centre is far from any tie, so ONNX's own rounding no longer matters.
    centres = (nearest * 2 + 1) / (last + 1) - 1
    return g.op("GridSample", x, centres, mode="nearest", align_corners=False)


def _pixel_position(
    g: GraphBuilder, grid: Tensor, last: Tensor, padding_mode: str, align_corners: bool
) -> Tensor:
    margin = 0.0 if align_corners else 0.5
    span = last + 2 * margin
    position = (grid + 1) * (span * 0.5) - margin
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        period = g.op("Max", span * 2, 1)
        distance = g.op("Abs", position + margin)
        phase = distance - g.op("Floor", distance / period) * period
        position = g.op("Min", phase, period - phase) - margin
    return g.op("Min", g.op("Max", position, 0), last)


@lowers("affine_grid")
def affine_grid(
    g: GraphBuilder, theta: Tensor, output_shape: IntArray, *, align_corners: bool = True
) -> Tensor:
    axes = theta.shape[1] if theta.shape[1] != DYNAMIC else output_shape.static_size(0) - 2
    sizes = [g.op("Gather", output_shape, 2 + axis) for axis in range(axes)]
    target = g.sizes([*sizes, 1])
    columns: list[Tensor] = []
    for axis, size in enumerate(sizes):
        steps, count = g.cast(g.arange(size), theta.dtype), g.cast(size, theta.dtype)
        line = steps * 2 / (count - 1) if align_corners else (steps * 2 + 1) / count
        columns.insert(0, g.op("Expand", along(g, line - 1, axis, axes + 1), target))
    points = g.op("Concat", *columns, g.full(target, 1, theta.dtype), axis=-1)
    moved = g.reshape(points, [-1, axes + 1]) @ g.op("Transpose", theta, perm=[0, 2, 1])
    return g.reshape(moved, [g.size(theta, 0), *sizes, axes])


@lowers("deformable_conv", ignore=["im2col_step"])
def deformable_conv(
    g: GraphBuilder,
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    if len(paddings) != 2:
        raise Refusal(f"paddings {list(paddings)} must be one number for each of two axes")
    window = {"strides": strides, "pads": [*paddings] * 2, "dilations": dilations}
    operands = (x, weight, offset, None, mask)
    return g.op("DeformConv", *operands, group=groups, offset_group=deformable_groups, **window)
