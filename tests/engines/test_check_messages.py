"""A failed check names the inputs that led to it, and reads well where there are none."""

import numpy as np
import pytest

from jitserve_engines.compiler.lowering.ops import all_rules
from jitserve_engines.graph import GraphBuilder
from jitserve_engines.graph.reading import is_guard


def ones(g, *shape):
    return g.constant(np.ones(shape, "float32"))


def bincount(g, numbers):
    return all_rules()["bincount"].function(g, numbers)


def conv_transpose(g, numbers):
    x = g.reshape(g.cast(numbers, "float32"), [1, 1, 1, 2])
    return all_rules()["conv2d_transpose"].function(g, x, ones(g, 1, 1, 1, 1), numbers)


def rnn(g, numbers):
    weights = [ones(g, 1, 1), ones(g, 1, 1), ones(g, 1), ones(g, 1)]
    operands = ones(g, 3, 2, 1), [ones(g, 1, 2, 1)], weights, g.cast(numbers, "int32")
    return all_rules()["rnn"].function(g, *operands, mode="RNN_TANH", hidden_size=1)[0]


def messages(op, is_input):
    g = GraphBuilder()
    if is_input:
        numbers = g.input("n", "int64", [2])
    else:
        numbers = g.cast(g.op("RandomNormalLike", ones(g, 2)), "int64")
    g.output("y", op(g, numbers))
    return " ".join(node.name for node in g.model().graph if is_guard(node))


@pytest.mark.parametrize(
    ("op", "words"),
    [
        (bincount, "no negative values{} for bincount"),
        (conv_transpose, "a size{} that the transposed convolution's"),
        (rnn, "one length{} a sequence"),
    ],
)
def test_a_message_names_inputs_only_if_there_are_any(op, words):
    assert words.format(" (from 'n')") in messages(op, is_input=True)
    assert words.format("") in messages(op, is_input=False)
