"""Replaces the kernels that lose small values."""

import onnx_ir as ir


def correct(model: ir.Model) -> None:
    """Change `model` in place."""
