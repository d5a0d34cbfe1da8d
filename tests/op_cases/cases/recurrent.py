import numpy as np
import paddle
from paddle import nn

from tests.op_cases.case import case, floats, layer_case, raw_op


class Recurrent(nn.Layer):
    """Runs each layer, with lengths if they are given."""

    def __init__(self, *layers):
        super().__init__()
        self.each = nn.LayerList(layers)

    def forward(self, x, lengths=None):
        return [layer(x, sequence_length=lengths) for layer in self.each]


class WithStates(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, 2, "bidirect")
        self.gru = nn.GRU(3, 2, 4)
        self.simple = nn.SimpleRNN(3, 2, 2, "bidirect")

    def forward(self, x, h, c, lengths):
        return self.lstm(x, (h, c), lengths), self.gru(x, h, lengths), self.simple(x, c, lengths)


def kinds(**options):
    return Recurrent(
        nn.LSTM(3, 4, **options),
        nn.GRU(3, 4, **options),
        nn.SimpleRNN(3, 4, **options),
        nn.SimpleRNN(3, 4, activation="relu", **options),
    )


def in_float64(build):
    paddle.set_default_dtype("float64")
    try:
        return build()
    finally:
        paddle.set_default_dtype("float32")


def cells():
    return Recurrent(
        nn.RNN(nn.LSTMCell(3, 4)),
        nn.RNN(nn.SimpleRNNCell(3, 4), is_reverse=True),
        nn.BiRNN(nn.GRUCell(3, 2), nn.GRUCell(3, 2)),
    )


X, LENGTHS = floats(3, 5, 3), np.int64([5, 1, 3])
ANY_LENGTH = {"dynamic": (0, 1), "more": ((floats(1, 2, 3),),)}

CASES = {
    "forward": layer_case(kinds, X, **ANY_LENGTH),
    "deep_both_ways": layer_case(
        lambda: kinds(num_layers=2, direction="bidirect", dropout=0.5), X, **ANY_LENGTH
    ),
    "time_major": layer_case(lambda: kinds(num_layers=2, time_major=True), X, **ANY_LENGTH),
    "lengths": layer_case(
        lambda: kinds(num_layers=2, direction="bidirect"),
        X,
        LENGTHS,
        dynamic=(0, 1),
        more=((X, np.int64([2, 2, 3])),),
        bad=((X, np.int64([6, 1, 1])), (X, np.int64([-1, 1, 1])), (X, np.int64([2**32, 1, 1]))),
    ),
    "initial_states": layer_case(
        WithStates,
        *(X, floats(4, 3, 2), floats(4, 3, 2, seed=1), np.int32([4, 0, 5])),
        dynamic=[(0, 1), (1,), (1,), (0,)],
    ),
    "float64": layer_case(
        lambda: in_float64(lambda: kinds(direction="bidirect")),
        X.astype("float64"),
        LENGTHS,
        bad=((X.astype("float64"), LENGTHS + 1),),
        rtol=1e-9,
        atol=1e-9,
    ),
    "applied_twice": layer_case(lambda: Recurrent(*[nn.GRU(3, 4)] * 2), X),
    "gru_unit": case(
        lambda *inputs: [
            raw_op(
                "gru_unit",
                dict(zip(("Input", "HiddenPrev", "Weight", "Bias"), inputs, strict=True)),
                dict.fromkeys(("Gate", "ResetHiddenPrev", "Hidden"), "float32"),
                **options,
            )
            for options in ({}, {"origin_mode": True, "activation": 3})
        ],
        *(floats(3, 6), floats(3, 2), floats(2, 6), floats(1, 6)),
        dynamic=(),
        only="paddle2",
        oracle="saved",
    ),
    "projection": layer_case(lambda: nn.LSTM(3, 4, proj_size=2), X, only="paddle3"),
    "cells": layer_case(lambda: nn.RNN(nn.GRUCell(3, 2), is_reverse=True), X, **ANY_LENGTH),
    "cells_with_lengths": layer_case(cells, X, LENGTHS, dynamic=(0, 1)),
}
