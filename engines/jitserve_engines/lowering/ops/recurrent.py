"""LSTM, GRU and simple recurrent layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitserve_engines.graph import GraphBuilder, Tensor
from jitserve_engines.lowering.registry import Refusal, lowers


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


@lowers("rnn", limits="no float64; no dropout in training mode", ignore=["input_size", "seed"])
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
    if x.dtype == "float64":
        raise Refusal("it cannot be computed on float64")
    cell, directions = _CELLS[mode], 2 if is_bidirec else 1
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
        x, *final = _layer(g, cell, x, weights[own], biases[own], initial, lengths, hidden_size)
        finals.append(final)
    stacks = zip(*finals, strict=True)
    last = [g.op("Concat", *each, axis=0) if num_layers > 1 else each[0] for each in stacks]
    return x, dropout_state, last


def _layer(
    g: GraphBuilder,
    cell: _Cell,
    x: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    initial: Sequence[Tensor],
    lengths: Tensor | None,
    hidden_size: int,
) -> list[Tensor]:
    """The outputs of one layer, then its last states."""
    directions = len(weights) // 2
    options: dict[str, Any] = {"hidden_size": hidden_size}
    if directions == 2:
        options["direction"] = "bidirectional"
    if cell.activation:
        options["activations"] = [cell.activation] * directions
    if cell.op_type == "GRU":
        options["linear_before_reset"] = 1
    if lengths is not None:
        names = ", ".join(f"'{name}'" for name in g.sources(lengths))
        options["expects"] = f"one length a sequence in {names}, from 0 to the number of steps"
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


def _stack(g: GraphBuilder, parameters: Sequence[Tensor], rows: Any) -> Tensor:
    """Stack parameters with their rows reordered. Constants stay constants, to be prepacked."""
    arrays = [each.constant[rows] for each in parameters if each.constant is not None]
    if len(arrays) == len(parameters):
        return g.constant(np.stack(arrays))
    return g.op("Concat", *(g.op("Gather", each, rows[None]) for each in parameters), axis=0)
