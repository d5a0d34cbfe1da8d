"""Measures the most float32 arithmetic that onnxruntime gets from one core of this machine."""

import math
import time

import numpy as np

from jitserve_engines.tools.building import Graph
from jitserve_engines.tools.profiling import Profiler

_CHANNELS = 256
_SIDE = 18
_LAYERS = 3
_RUNS = 8
_SECONDS = 0.3  # A core can be at half speed for a while, if another thread shares it.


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
    profiler, inputs = Profiler(op, graph.model()), [np.ones(shape, np.float32)]
    best, deadline = 0.0, time.monotonic() + _SECONDS
    while True:
        times = profiler.profile(inputs, _RUNS).times
        best = max(best, *(each.operations / (each.seconds or math.inf) for each in times))
        if time.monotonic() > deadline:
            return best
