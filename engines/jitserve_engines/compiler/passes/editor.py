"""Changes a model node by node, and keeps it valid and free of leftovers after each change."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.certain_types import Shape, TensorType, certain_types
from jitserve_engines.graph.reading import (
    all_graphs,
    all_nodes,
    is_guard,
    is_used,
    kind_of,
    made_by,
    opset_of,
    subgraphs,
)
from jitserve_engines.tensors.signature import Array


class Editor:
    """Build a replacement with `op`, then put it in with `replace`."""

    def __init__(self, model: ir.Model) -> None:
        self.opset = opset_of(model)
        self.replacements = 0
        self.kept: set[ir.Node] = set()
        """Nodes that later rewrites pass over."""
        self._model = model
        self._types = certain_types(model)
        self._names = _fresh_names(model)
        self._nodes: list[ir.Node] = []
        self._constants: list[ir.Value] = []

    def shape(self, value: ir.Value | None) -> Shape | None:
        return self._type(value).shape

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        return self._type(value).dtype

    def _type(self, value: ir.Value | None) -> TensorType:
        return self._types.get(value, TensorType()) if value else TensorType()

    def constant(self, array: Array) -> ir.Value:
        name = next(self._names)
        tensor = ir.Tensor(np.asarray(array, order="C"), name=name)
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
        self._types[value] = TensorType(tensor.dtype, array.shape)
        self._constants.append(value)
        return value

    def op(self, op_type: str, *operands: ir.Value | Array | None, **attributes: Any) -> ir.Value:
        inputs = [self.constant(x) if isinstance(x, np.ndarray) else x for x in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = ir.node(op_type, inputs, attributes, name=f"{op_type} {next(self._names)}")
        node.outputs[0].name = next(self._names)
        self._nodes.append(node)
        return node.outputs[0]

    def like(self, node: ir.Node, *operands: ir.Value | Array | None) -> ir.Value:
        """The same op with the same attributes, on other operands."""
        attributes: Mapping[str, Any] = node.attributes
        result = self.op(node.op_type, *operands, **attributes)
        self._nodes[-1].metadata_props.update(node.metadata_props)
        return result

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """`new` must be computable where `old` is computed, and have its shape and type."""
        producer = old.producer()
        assert producer is not None and producer.graph is not None
        if old.is_graph_output() and new.producer() not in self._nodes:
            new = self.op("Identity", new)
        if new.producer() in self._nodes:
            new.name, new.type, new.shape = old.name, old.type, old.shape
            new.metadata_props.update(old.metadata_props)
            self._types[new] = self._type(old)
        for constant in self._constants:
            producer.graph.register_initializer(constant)
            self._model.ir_version = max(self._model.ir_version, 4)  # Before, they were inputs.
        for node in self._nodes:
            node.metadata_props.update(node.metadata_props or producer.metadata_props)
        producer.graph.insert_before(producer, self._nodes)
        self._nodes, self._constants = [], []
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        _remove_if_unused(old)
        self.replacements += 1

    def move_before(self, node: ir.Node, owner: ir.Node) -> None:
        """Take `node` out of a subgraph of `owner`, with the initializers that it has there."""
        inner, outer = node.graph, owner.graph
        assert inner is not None and outer is not None
        for weight in [x for x in node.inputs if x is not None and x.graph is inner]:
            del inner.initializers[str(weight.name)]
            weight.name = next(self._names)
            outer.register_initializer(weight)
        inner.remove(node)
        node.name, node.outputs[0].name = f"{node.op_type} {next(self._names)}", next(self._names)
        outer.insert_before(owner, node)
        self.replacements += 1

    def discard(self) -> None:
        """Forget a replacement that was begun."""
        for node in self._nodes:
            node.resize_inputs(0)
        self._nodes, self._constants = [], []


def sole_user(value: ir.Value, *kinds: str) -> ir.Node | None:
    """The only node that reads `value`, if it is one of `kinds` and may be rewritten."""
    uses = list(itertools.islice(value.uses(), 2))
    if len(uses) != 1 or value.is_graph_output():
        return None
    user = uses[0].node
    is_free = user.graph is value.graph and not is_guard(user)
    return user if is_free and (not kinds or kind_of(user) in kinds) else None


def free_producer(value: ir.Value | None, *kinds: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of `kinds` and may be rewritten."""
    node = made_by(value, *kinds)
    return node if node and not is_guard(node) else None


def _remove_if_unused(value: ir.Value) -> None:
    pending = [value]
    while pending:
        value = pending.pop()
        if is_used(value) or (graph := value.graph) is None:
            continue
        if (node := value.producer()) is None:
            if value.is_initializer() and isinstance(graph, ir.Graph):
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[str(value.name)]
        elif not any(map(is_used, node.outputs)) and not any(subgraphs(node)):
            pending += [source for source in node.inputs if source is not None]
            graph.remove(node, safe=True)


def _fresh_names(model: ir.Model) -> Iterator[str]:
    values: Sequence[ir.Value] = [
        *(value for node in all_nodes(model.graph) for value in node.outputs),
        *(value for graph in all_graphs(model) for value in graph.inputs),
        *(value for graph in all_graphs(model) for value in graph.initializers.values()),
    ]
    taken = {value.name for value in values}
    taken |= {(node.name or "").rpartition(" ")[2] for node in all_nodes(model.graph)}
    return (name for n in itertools.count() if (name := f"rewritten#{n}") not in taken)
