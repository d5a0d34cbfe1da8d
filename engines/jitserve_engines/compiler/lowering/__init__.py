"""Programs to ONNX graphs. `registry.py` says how an op is added."""

from jitserve_engines.compiler.lowering.lower import lower

__all__ = ["lower"]
