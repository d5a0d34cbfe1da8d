"""The dtypes and shapes that a rewrite may rely on."""

from typing import NamedTuple, TypeAlias

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from jitserve_engines.graph.reading import all_graphs

Shape: TypeAlias = tuple[int | None, ...]


class TensorType(NamedTuple):
    dtype: ir.DataType | None = None
    shape: Shape | None = None


def certain_types(model: ir.Model) -> dict[ir.Value, TensorType]:
    """Exporters leave stale shapes in their files, so only those of the inputs are believed."""
    if model.producer_name == "jitserve":
        return {value: _type_of(value) for graph in all_graphs(model) for value in _values(graph)}
    copy = model.clone()
    for graph in all_graphs(copy):
        for value in _values(graph):
            is_given = value.is_initializer() or (graph is copy.graph and value.is_graph_input())
            if not is_given:
                value.shape = None
    twins = dict(zip(_values(model.graph), _values(copy.graph), strict=True))
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(copy)
    return {value: _type_of(twin) for value, twin in twins.items()}


def _values(graph: ir.Graph) -> list[ir.Value]:
    results = [value for node in graph for value in node.outputs]
    return [*graph.inputs, *graph.initializers.values(), *results]


def _type_of(value: ir.Value) -> TensorType:
    if not isinstance(value.type, ir.TensorType):
        return TensorType()
    if value.shape is None:
        return TensorType(value.dtype)
    sizes = (size if isinstance(size, int) and size >= 0 else None for size in value.shape)
    return TensorType(value.dtype, tuple(sizes))
