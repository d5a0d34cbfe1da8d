"""Rewrites a graph into one that gives the same answers sooner."""

import onnx_ir as ir


def rewrite(model: ir.Model) -> None:
    """Change `model` in place. No rewrites are registered yet."""
