"""Makes random ops draw from the call's seed."""

import onnx_ir as ir


def seed_draws(model: ir.Model) -> None:
    """Change `model` in place."""
