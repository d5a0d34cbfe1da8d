"""What a graph proves about its function."""

import onnx_ir as ir

from jitserve_engines.signature import Traits


def analyse(model: ir.Model) -> Traits:
    return Traits()
