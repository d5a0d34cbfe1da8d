"""What all corrections use to add nodes to a finished model."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from jitserve_engines.graph.reading import GUARD_PREFIX, all_nodes

END = 2**63 - 1
"""The largest int64, for a slice or a count that has no limit."""


class Editor:
    """Collects new nodes, under names that no model uses, and then puts them into a graph."""

    def __init__(self, label: str) -> None:
        self._names: Iterator[str] = (f"jitserve.{label}.{n}" for n in itertools.count())
        self._pending: list[ir.Node] = []

    def op(
        self, op_type: str, inputs: Sequence[ir.Value], expects: str = "", **attributes: Any
    ) -> ir.Value:
        name = self.name()
        node_name = f"{GUARD_PREFIX}{expects} #{10**9 + int(name.rpartition('.')[2])}"
        node = ir.node(op_type, inputs, attributes, name=node_name if expects else name)
        node.outputs[0].name = name
        self._pending.append(node)
        return node.outputs[0]

    def constant(self, value: Any, dtype: ir.DataType = ir.DataType.INT64) -> ir.Value:
        return self.op("Constant", [], value=ir.tensor(np.array(value, dtype.numpy())))

    def name(self) -> str:
        return next(self._names)

    def insert_before(self, node: ir.Node) -> list[ir.Node]:
        assert node.graph is not None
        inserted, self._pending = self._pending, []
        node.graph.insert_before(node, inserted)
        return inserted

    def insert_after(self, node: ir.Node) -> list[ir.Node]:
        assert node.graph is not None
        inserted, self._pending = self._pending, []
        node.graph.insert_after(node, inserted)
        return inserted

    def append(self, graph: ir.Graph) -> None:
        graph.extend(self._pending)
        self._pending = []


def infer_types(model: ir.Model) -> None:
    """Give values their types and shapes, as far as ONNX can tell them."""
    common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)


@contextlib.contextmanager
def inferred_types(model: ir.Model) -> Iterator[None]:
    """The shapes are forgotten afterwards, since onnxruntime would take them as promises."""
    shapes = {value: value.shape for node in all_nodes(model.graph) for value in node.outputs}
    infer_types(model)
    yield
    for value, shape in shapes.items():
        value.shape = shape
