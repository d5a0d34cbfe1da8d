"""LSTM, GRU and simple recurrent layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitserve_engines.compiler.lowering.checks import named
from jitserve_engines.compiler.lowering.float64 import recur
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.graph import GraphBuilder, Tensor


class _Cell(NamedTuple):
    op_type: str
    gates: tuple[int, ...]
    """Where Paddle keeps each of ONNX's gates."""
    activation: str = ""


_CELLS = {
    "LSTM": _Cell("LSTM", (0, 3, 1, 2)),
    "GRU": _Cell("GRU", (1, 0, 2)),
    "RNN_TANH": _Cell("RNN", (0,), "Tanh"),
    "RNN_RELU": _Cell("RNN", (0,), "Relu"),
}


@lowers("rnn", limits="no dropout in training mode", ignore=["input_size", "seed"])
def rnn(
    g: GraphBuilder,
    x: Tensor,
    states: list[Tensor],
    parameters: list[Tensor],
    lengths: Tensor | None = None,
    dropout_state: Tensor | None = None,
    *,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: str = "RNN_TANH",
    is_test: bool = False,
) -> tuple[Tensor, Tensor | None, list[Tensor]]:
    """`x` is `[time, batch, features]`.

    `parameters` has the input and hidden weights of each layer and direction, then their biases.
    """
    if mode not in _CELLS:
        raise Refusal(f"mode '{mode}' is not supported")
    if dropout_prob and num_layers > 1 and not is_test:
        raise Refusal("it is random in training mode; call eval() on the layer before saving it")
    directions = 2 if is_bidirec else 1
    if len(parameters) != 4 * directions * num_layers:
        raise Refusal(f"it has {len(parameters)} parameters, not 4 for each layer and direction")
    if lengths is not None:  # Clipped, so that a huge length cannot wrap around into the range.
        lengths = g.cast(g.op("Clip", g.cast(lengths, "float32"), -1, 2**30), "int32")
    weights, biases = parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
    finals = []
    for first in range(0, directions * num_layers, directions):
        own = slice(2 * first, 2 * (first + directions))
        initial = [
            state if num_layers == 1 else g.op("Slice", state, [first], [first + directions], [0])
            for state in states
        ]
        layer = _looped_layer if x.dtype == "float64" else _layer
        x, *final = layer(g, mode, x, weights[own], biases[own], initial, lengths, hidden_size)
        finals.append(final)
    stacks = zip(*finals, strict=True)
    last = [g.op("Concat", *each, axis=0) if num_layers > 1 else each[0] for each in stacks]
    return x, dropout_state, last


def _layer(
    g: GraphBuilder,
    mode: str,
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    hidden_size: int,
) -> list[Tensor]:
    """The outputs of one layer, then its last states."""
    cell, directions = _CELLS[mode], len(weights) // 2
    options: dict[str, Any] = {"hidden_size": hidden_size}
    if directions == 2:
        options["direction"] = "bidirectional"
    if cell.activation:
        options["activations"] = [cell.activation] * directions
    if cell.op_type == "GRU":
        options["linear_before_reset"] = 1
    if lengths is not None:
        options["expects"] = _expected_lengths(g, lengths)
    rows = np.arange(len(cell.gates) * hidden_size).reshape(-1, hidden_size)[list(cell.gates)]
    inward, recurrent = (_stack(g, weights[n::2], rows.ravel()) for n in (0, 1))
    bias = g.reshape(_stack(g, biases, rows.ravel()), [directions, -1])
    operands = (x, inward, recurrent, bias, lengths, *initial)
    steps, *last = g.ops(cell.op_type, 1 + len(initial), *operands, **options)
    if lengths is not None:  # An empty sequence keeps its initial state, where ONNX gives zeros.
        is_empty = g.op("Unsqueeze", g.op("Equal", lengths, 0), [1])
        last = [g.op("Where", is_empty, *pair) for pair in zip(initial, last, strict=True)]
    if directions == 1:
        return [g.op("Squeeze", steps, [1]), *last]
    sides = g.op("Transpose", steps, perm=[0, 2, 1, 3])
    return [g.op("Reshape", sides, [0, 0, 2 * hidden_size]), *last]


def _looped_layer(
    g: GraphBuilder,
    mode: str,
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    hidden_size: int,
) -> list[Tensor]:
    if lengths is not None:
        fits = (lengths >= 0) & (lengths <= g.cast(g.size(x, 0), "int32"))
        lengths = g.require(lengths, fits, _expected_lengths(g, lengths))
    sides = []
    for side in range(len(weights) // 2):
        own = [*weights[2 * side : 2 * side + 2], *biases[2 * side : 2 * side + 2]]
        states = [g.op("Gather", state, side) for state in initial]
        outputs, *last = recur(g, mode, x, own, states, lengths, is_reverse=side == 1)
        outputs.set_shape([*x.shape[:2], hidden_size])
        sides.append([outputs, *(g.op("Unsqueeze", state, [0]) for state in last)])
    steps, *finals = zip(*sides, strict=True)
    return [g.op("Concat", *steps, axis=2), *(g.op("Concat", *each, axis=0) for each in finals)]


def _expected_lengths(g: GraphBuilder, lengths: Tensor) -> str:
    return f"{named(g, 'one length', lengths)} a sequence, from 0 to the number of steps"


def _stack(g: GraphBuilder, parameters: Sequence[Tensor], rows: Any) -> Tensor:
    """Stack parameters with their rows reordered. Constants stay constants, to be prepacked."""
    arrays = [each.constant[rows] for each in parameters if each.constant is not None]
    if len(arrays) == len(parameters):
        return g.constant(np.stack(arrays))
    return g.op("Concat", *(g.op("Gather", each, rows[None]) for each in parameters), axis=0)


@lowers("gru_unit")
def gru_unit(
    g: GraphBuilder,
    x: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int = 2,
    gate_activation: int = 1,
    origin_mode: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """One step of Paddle 1's GRU: the gates, the state after its reset, and the next state.

    `weight` holds the gates' matrix and then the candidate's, one after the other in memory.
    """
    gate, act = (("Identity", "Sigmoid", "Tanh", "Relu")[n] for n in (gate_activation, activation))
    size = weight.static_size(0)
    matrices = g.ops("Split", 2, g.reshape(weight, [-1]), [2 * size * size, size * size])
    for_gates, for_candidate = (g.reshape(each, [size, -1]) for each in matrices)
    inputs = g.ops("Split", 2, x if bias is None else x + bias, [2 * size, size], axis=1)
    gates = g.op(gate, inputs[0] + hidden @ for_gates)
    update, reset = g.ops("Split", 2, gates, [size, size], axis=1)
    candidate = g.op(act, inputs[1] + (reset * hidden) @ for_candidate)
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    return g.op("Concat", gates, candidate, axis=1), reset * hidden, start + update * (end - start)
