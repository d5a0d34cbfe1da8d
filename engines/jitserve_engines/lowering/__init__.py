"""Programs to ONNX graphs. `registry.py` says how an op is added."""

from jitserve_engines.lowering.lower import lower

__all__ = ["lower"]
