"""Measures the most float32 arithmetic that onnxruntime gets from one core of this machine."""

import numpy as np

from jitserve_engines.tools.building import Graph
from jitserve_engines.tools.profiling import Profiler

_CHANNELS = 256
_SIDE = 18
_LAYERS = 3
_RUNS = 25


def peak_rate() -> float:
    """Operations a second. Either kernel may be the faster, depending on the processor."""
    return max(_rate("Conv"), _rate("MatMul"))


def _rate(op: str) -> float:
    """The best of short runs on tensors that stay in the cache, so other programs matter little."""
    is_image = op == "Conv"
    shape = [1, _CHANNELS, _SIDE, _SIDE] if is_image else [_SIDE**2, _CHANNELS]
    weight = np.full((_CHANNELS, _CHANNELS, *[1, 1] * is_image), 1 / _CHANNELS, np.float32)
    graph = Graph()
    x = graph.input("x", "float32", shape)
    for _ in range(_LAYERS):
        x = graph.op("Relu", graph.op(op, x, weight))  # Or the rewrites would merge them.
    graph.output("y", x)
    events = Profiler(op, graph.model()).profile([np.ones(shape, np.float32)], _RUNS).events
    rates = (
        each["args"]["flop"] / max(each["dur"], 1) for each in events if "flop" in each["args"]
    )
    return float(1e6 * max(rates))
