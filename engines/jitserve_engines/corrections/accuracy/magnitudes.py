"""Estimates from the weights how large a model's values are, and how much its layers amplify."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from jitserve_engines.corrections.reading import MOVES, entries_of, number_of
from jitserve_engines.graph.reading import all_nodes, attribute, kind_of, made_by, operand
from jitserve_engines.tensors.signature import Array

NORMALISATIONS = (
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"),
    *("SimplifiedLayerNormalization", "com.microsoft.SkipLayerNormalization"),
    "com.microsoft.SkipSimplifiedLayerNormalization",
)
_PRODUCTS = ("MatMul", "Gemm", "com.microsoft.FusedMatMul", "com.microsoft.MatMulNBits")


class Linear(NamedTuple):
    """A layer that multiplies its first operand by weights, and may add a bias."""

    gain: float
    """How much it amplifies errors that differ from entry to entry."""
    bias: Array | None
    mixes: bool
    """Whether each result is a sum over channels."""


class Magnitudes:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._linear: dict[ir.Node, Linear | None] = {}
        self._sizes: dict[ir.Value, float] | None = None

    def linear(self, node: ir.Node) -> Linear | None:
        if node not in self._linear:
            self._linear[node] = _as_linear(node)
        return self._linear[node]

    def size(self, value: ir.Value | None) -> float:
        """The magnitude that most entries have whatever the inputs are. 0 if they can be tiny."""
        if self._sizes is None:
            self._sizes = {}
            for node in all_nodes(self._graph):
                if node.outputs and node.inputs:
                    self._sizes[node.outputs[0]] = self._size_of_result(node)
        if value in self._sizes and (size := self._sizes[value]):
            return size
        return typical(entries_of(value))

    def _size_of_result(self, node: ir.Node) -> float:
        kind, first, last = kind_of(node), node.inputs[0], node.inputs[-1]
        if kind in MOVES:
            return self.size(first)
        if kind in ("Add", "Sub"):
            # One number can cancel a saturated gate, as in `1 - sigmoid(x)`.
            return max(self.size(v) if number_of(v) is None else 0 for v in node.inputs)
        if kind in NORMALISATIONS:
            return self.size(operand(node, 2 if "Skip" in kind else 1))
        if (kind == "Div" and made_by(last, "Sqrt")) or (kind == "Mul" and _is_rsqrt(last)):
            return 1  # A normalisation that is spelled out.
        if kind == "Mul":
            return self.size(first) * self.size(last)
        if kind == "Tanh":
            return math.tanh(self.size(first))
        if kind == "MatMul" and made_by(first, "Softmax"):
            return self.size(last)
        if layer := self.linear(node):
            return max(typical(layer.bias), self.size(first) * _least_gain(node))
        return 0


def typical(entries: Array | None) -> float:
    if entries is None:
        return 0
    return float(np.median(np.abs(_sample(entries, 1 << 12).astype("float64"))))


def largest(entries: Array) -> float:
    return float(np.abs(_sample(entries, 1 << 18).astype("float32")).max())


def _sample(entries: Array, count: int) -> Array:
    """About `count` of them, since reading all of a large model's weights would slow its load."""
    return entries.reshape(-1)[:: entries.size // count | 1]


def _is_rsqrt(value: ir.Value | None) -> bool:
    node = made_by(value, "Reciprocal", "Div")
    return node is not None and made_by(node.inputs[-1], "Sqrt") is not None


def _least_gain(node: ir.Node) -> float:
    return typical(entries_of(operand(node, 1)))


def _as_linear(node: ir.Node) -> Linear | None:
    kind, weights = kind_of(node), entries_of(operand(node, 1))
    if kind == "BatchNormalization":
        return _batch_norm(node)
    if kind in ("LSTM", "GRU", "RNN") and weights is not None:
        return Linear(_gain(weights, weights.shape[-1]), None, mixes=True)
    if kind not in (*_PRODUCTS, "Conv", "ConvTranspose"):
        return None
    has_bias = kind in ("Conv", "ConvTranspose") or attribute(node, "beta", 1) == 1
    bias = entries_of(operand(node, 2)) if has_bias and "MatMul" not in kind else None
    scale = abs(attribute(node, "alpha", 1))
    if weights is None or weights.ndim == 0:  # Computed, or quantised.
        return Linear(scale, bias, mixes=True)
    if kind in _PRODUCTS:
        return Linear(scale * _gain(weights, max(weights.shape[-2:])), bias, mixes=True)
    is_depthwise = attribute(node, "group", 1) == len(weights)
    mixes = not is_depthwise or weights[0].shape[:1] > (1,)
    return Linear(_gain(weights, weights[0].size), bias, mixes)


def _gain(weights: Array, terms: int) -> float:
    return max(largest(weights), typical(weights) * math.sqrt(terms))


def _batch_norm(node: ir.Node) -> Linear | None:
    parts = [part for value in node.inputs[1:] if (part := entries_of(value)) is not None]
    if len(parts) != 4 or len({part.shape for part in parts}) > 1 or len(node.outputs) > 1:
        return None
    scale, shift, mean, variance = (part.astype("float64") for part in parts)
    scale = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    bias = shift - mean * scale
    return Linear(largest(scale), bias if np.ptp(bias) else None, mixes=False)
