"""Builds ONNX graphs whose values know their types, shapes and constants as they are made."""

from jitserve_engines.graph.builder import GraphBuilder
from jitserve_engines.graph.tensor import Tensor, TensorArray, TensorLike

__all__ = ["GraphBuilder", "Tensor", "TensorArray", "TensorLike"]
