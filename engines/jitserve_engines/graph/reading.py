"""Questions that passes, corrections and back ends ask of a node or a value."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.tensors.signature import DYNAMIC, Array

GUARD_PREFIX = "expects: "


def kind_of(node: ir.Node) -> str:
    """The op's type, with its domain in front unless it is a standard op."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 0)


def is_guard(node: ir.Node) -> bool:
    """Whether the node's name is the message for a caller whose input makes it fail."""
    return (node.name or "").startswith(GUARD_PREFIX)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def attributes_of(node: ir.Node) -> dict[str, Any]:
    return {name: found.value for name, found in node.attributes.items()}


def operand(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def made_by(value: ir.Value | None, *kinds: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and kind_of(node) in kinds else None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.data.values():  # The wrapper's own view is much slower.
        if found.type == ir.AttributeType.GRAPH:
            yield found.as_graph()
        elif found.type == ir.AttributeType.GRAPHS:
            yield from found.as_graphs()


def all_nodes(graph: ir.Graph | ir.Function) -> Iterator[ir.Node]:
    """Each node, and after it those of its subgraphs. It is quicker than `graph.all_nodes()`."""
    for node in graph:
        yield node
        if node.attributes.data:
            for inner in subgraphs(node):
                yield from all_nodes(inner)


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph and all that lie within it."""
    return [model.graph, *(inner for node in all_nodes(model.graph) for inner in subgraphs(node))]


def shape_of(value: ir.Value) -> tuple[int, ...] | None:
    """As a `TensorSpec` has it."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else DYNAMIC for size in value.shape)


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def stored_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """What an initializer or a Constant holds. Callers cannot feed an initializer."""
    if value is None:
        return None
    if (node := value.producer()) is None:
        return value.const_value
    if kind_of(node) != "Constant" or len(node.attributes) != 1:
        return None
    ((name, found),) = node.attributes.items()
    if name == "value":
        return found.as_tensor()
    if name.startswith(("value_int", "value_float")):
        return ir.Tensor(np.array(found.value, "int64" if "int" in name else "float32"))
    return None


def constant_of(value: ir.Value | None, at_most: float = math.inf) -> Array | None:
    """The contents of a constant of up to `at_most` elements. They may be shared: only read."""
    tensor = stored_tensor(value)
    return None if tensor is None or tensor.size > at_most else tensor.numpy()
