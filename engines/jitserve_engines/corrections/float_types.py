"""Finds the types of float values, which ONNX files need not state."""

import onnx_ir as ir

from jitserve_engines.corrections.editor import infer_types
from jitserve_engines.graph.reading import all_nodes


def float_types(model: ir.Model, nodes: list[ir.Node]) -> dict[ir.Node, ir.DataType]:
    """The type of each node's first operand, which holds floats."""
    values = {node: value for node in nodes for value in node.inputs[:1] if value}
    inferred: dict[ir.Value, ir.DataType | None] = {}
    if any(value.dtype is None for value in values.values()):
        copy = model.clone()
        twins = list(zip(_results(model), _results(copy), strict=True))
        infer_types(copy)
        inferred = {value: twin.dtype for value, twin in twins}
    return {node: _nearest_type(value, inferred) for node, value in values.items()}


def _results(model: ir.Model) -> list[ir.Value]:
    return [value for node in all_nodes(model.graph) for value in node.outputs]


def _nearest_type(start: ir.Value, inferred: dict[ir.Value, ir.DataType | None]) -> ir.DataType:
    """Inference stops at onnxruntime's own ops, which keep the type of their float operands."""
    pending, seen = [start], {start}
    for value in pending:
        dtype = value.dtype or inferred.get(value)
        if dtype is not None and dtype.is_floating_point():
            return dtype
        if dtype is None and (node := value.producer()):
            fresh = [source for source in node.inputs if source and source not in seen]
            pending += fresh
            seen.update(fresh)
    return ir.DataType.FLOAT
