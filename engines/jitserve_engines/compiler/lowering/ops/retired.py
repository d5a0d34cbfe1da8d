"""Ops of Paddle 1 that today's API composes from others."""

import numpy as np

from jitserve_engines.compiler.lowering.detection.boxes import coordinates, shared_sides
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor


@lowers("cos_sim")
def cos_sim(g: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    """One cosine a row, as a column. `y` may be one row for all."""
    x, y = (g.op("Flatten", each, axis=1) for each in (x, y))
    lengths = g.op("ReduceL2", x, [1]) * g.op("ReduceL2", y, [1])
    return g.op("ReduceSum", x * y, [1]) / lengths


@lowers("iou_similarity")
def iou_similarity(g: GraphBuilder, x: Tensor, y: Tensor, *, box_normalized: bool = True) -> Tensor:
    """Intersection over union for every pair. Unlike NMS, it gives 0 for two empty boxes."""
    margin = int(not box_normalized)
    a, b = coordinates(g, g.op("Unsqueeze", x, [1])), coordinates(g, y)
    width, height = (g.op("Max", side + margin, 0) for side in shared_sides(g, a, b))
    first, second = ((box[2] - box[0] + margin) * (box[3] - box[1] + margin) for box in (a, b))
    return width * height / (first + second - width * height + 1e-10)


@lowers("add_position_encoding", limits="padded sequences")
def add_position_encoding(
    g: GraphBuilder, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    if x.rank != 3 or x.static_size(2) % 2:
        raise Refusal(f"it needs [batch, time, an even number of features], not {x}")
    periods = 10000.0 ** np.linspace(0, 1, x.shape[2] // 2) if x.shape[2] > 2 else [10000.0]
    angles = g.op("Unsqueeze", g.cast(g.arange(g.size(x, 1)), "float64"), [1]) / periods
    waves = g.op("Concat", g.op("Sin", angles), g.op("Cos", angles), axis=1)
    return x * alpha + g.cast(waves * beta, x.dtype)


@lowers("pad_constant_like")
def pad_constant_like(g: GraphBuilder, x: Tensor, y: Tensor, *, pad_value: float = 0.0) -> Tensor:
    """`y`, padded at its ends to the shape of `x`."""
    missing = g.shape(x) - g.shape(y)
    missing = g.require(missing, missing >= 0, "a tensor no larger than the one it is padded to")
    return g.op("Pad", y, g.sizes([*[0] * y.rank, missing]), pad_value).set_shape(x.shape)


@lowers("tile_as")
def tile_as(g: GraphBuilder, x: Tensor, target: Tensor) -> Tensor:
    """The first `expand_as` repeats whole axes, where the second only broadcasts."""
    times = g.shape(target) / g.op("Max", g.shape(x), 1)
    fits = g.op("Equal", times * g.shape(x), g.shape(target))
    times = g.require(times, fits, "sizes that divide those of the tensor they are expanded to")
    return g.op("Tile", x, times).set_shape(target.shape)


@lowers("lstm_unit")
def lstm_unit(
    g: GraphBuilder, x: Tensor, cell: Tensor, *, forget_bias: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The next cell and hidden states, from the four gates before their activations."""
    admit, forget, emit, candidate = g.ops("Split", 4, x, axis=1, num_outputs=4)
    kept = g.op("Sigmoid", forget + forget_bias) * cell
    cell = kept + g.op("Sigmoid", admit) * g.op("Tanh", candidate)
    return cell, g.op("Sigmoid", emit) * g.op("Tanh", cell)
