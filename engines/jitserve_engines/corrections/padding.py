"""onnxruntime's blocked convolutions skip the padding, whose product with infinity is NaN."""

import numpy as np
import onnx_ir as ir

from jitserve_engines.graph.reading import all_nodes, kind_of, operand, stored_tensor


def hindering_optimisers(model: ir.Model) -> tuple[str, ...]:
    convolutions = (node for node in all_nodes(model.graph) if kind_of(node) == "Conv")
    return ("NchwcTransformer",) * any(map(_pads_with_nan, convolutions))


def _pads_with_nan(node: ir.Node) -> bool:
    attributes, weights = node.attributes, stored_tensor(operand(node, 1))
    pads = any(attributes.get_ints("pads", ())) or "SAME" in attributes.get_string("auto_pad", "")
    if not pads or weights is None or weights.dtype != ir.DataType.FLOAT:
        return False
    with np.errstate(all="ignore"):
        return not np.isfinite(weights.numpy().sum())
