"""Convolution and recurrence from simpler ops, because onnxruntime has neither for float64."""

from collections.abc import Sequence

from jitserve_engines.compiler.lowering.sizes import from_axis
from jitserve_engines.graph import GraphBuilder, Tensor


def convolve(
    g: GraphBuilder,
    x: Tensor,
    weight: Tensor,
    pads: Tensor,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    group: int,
    transposed_to: Tensor | None = None,
) -> Tensor:
    """Gather what each output reads through each kernel position, and sum the products.

    `transposed_to` makes it a transposed convolution with that output size.
    """
    count, counts = len(strides), []
    patches = g.op("Reshape", x, g.sizes([0, group, g.size(x, 1) / group, g.shape(x, 2)]))
    for n, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        size, kernel = g.size(x, 2 + n), g.size(weight, 2 + n)
        before, after = g.op("Gather", pads, n), g.op("Gather", pads, count + n)
        offsets = g.arange(kernel) * dilation - before
        if transposed_to is None:
            counts.append((size + before + after - (kernel - 1) * dilation - 1) / stride + 1)
            sources = g.op("Unsqueeze", g.arange(counts[n]), [1]) * stride + offsets
        else:
            counts.append(g.op("Gather", transposed_to, n))
            spread = g.op("Unsqueeze", g.arange(counts[n]), [1]) - offsets
            sources = g.op(
                "Where", g.op("Equal", g.op("Mod", spread, stride), 0), spread / stride, -1
            )
        is_inside, axis = (sources >= 0) & (sources < size), 3 + 2 * n
        patches = g.op("Gather", patches, g.op("Where", is_inside, sources, 0), axis=axis)
        patches = g.op("Where", from_axis(g, is_inside, axis, patches.rank), patches, 0)
    outer, inner = "xyz"[:count], "ijk"[:count]
    paired = "".join(map("".join, zip(outer, inner, strict=True)))
    channels = "mc" if transposed_to is None else "cm"
    grouped = g.reshape(weight, [group, g.size(weight, 0) / group, g.shape(weight, 1)])
    out = g.op("Einsum", patches, grouped, equation=f"ngc{paired},g{channels}{inner}->ngm{outer}")
    made = g.size(weight, 0) if transposed_to is None else g.size(weight, 1) * group
    return g.op("Reshape", out, g.sizes([0, made, *counts]))


def recur(
    g: GraphBuilder,
    mode: str,
    x: Tensor,
    parameters: Sequence[Tensor],
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    is_reverse: bool,
) -> list[Tensor]:
    """One direction of one layer: its outputs, then its last states.

    `parameters` are the input and hidden weights, then their biases, as Paddle stores them.
    """
    inward, recurrent, inward_bias, recurrent_bias = parameters
    driven, count = x @ g.op("Transpose", inward) + inward_bias, g.size(x, 0)
    recurrent = g.op("Transpose", recurrent)

    def advance(step: Tensor, *states: Tensor) -> list[Tensor]:
        time = count - 1 - step if is_reverse else step
        fed_back = states[0] @ recurrent + recurrent_bias
        fresh = _step(g, mode, g.op("Gather", driven, time), fed_back, states)
        if lengths is None:
            return [*fresh, fresh[0]]
        is_live = g.op("Unsqueeze", time < g.cast(lengths, "int64"), [1])
        kept = [g.op("Where", is_live, *pair) for pair in zip(fresh, states, strict=True)]
        return [*kept, g.op("Where", is_live, fresh[0], 0)]

    *last, outputs = g.loop(count, initial, advance)
    return [g.op("Gather", outputs, count - 1 - g.arange(count)) if is_reverse else outputs, *last]


def _step(
    g: GraphBuilder, mode: str, driven: Tensor, fed_back: Tensor, states: Sequence[Tensor]
) -> list[Tensor]:
    def gates(x: Tensor, count: int) -> list[Tensor]:
        return g.ops("Split", count, x, axis=1, num_outputs=count)

    total = driven + fed_back
    if mode == "LSTM":
        write, keep, _, show = gates(g.op("Sigmoid", total), 4)
        memory = keep * states[1] + write * g.op("Tanh", gates(total, 4)[2])
        return [show * g.op("Tanh", memory), memory]
    if mode == "GRU":
        reset, keep, _ = gates(g.op("Sigmoid", total), 3)
        candidate = g.op("Tanh", gates(driven, 3)[2] + reset * gates(fed_back, 3)[2])
        return [keep * states[0] + (1 - keep) * candidate]
    return [g.op("Relu" if mode == "RNN_RELU" else "Tanh", total)]
