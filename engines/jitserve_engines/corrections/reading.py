"""What several corrections ask of a graph, such as where a value's entries come from and go."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from jitserve_engines.graph.nodes import ORIGIN
from jitserve_engines.graph.reading import attribute, kind_of, made_by, operand
from jitserve_engines.tensors.signature import Array

MOVES = frozenset(
    """
    Cast CastLike DepthToSpace Dropout Expand Flatten Gather GatherElements GatherND Identity Neg
    Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
    """.split()  # noqa: SIM905
)
"""Ops whose results hold entries of their first operand, at the same magnitude."""


def is_from_paddle(node: ir.Node) -> bool:
    return ORIGIN in node.metadata_props


def is_foreign(node: ir.Node) -> bool:
    """Paddle's ops choose their precision when they are lowered."""
    return not is_from_paddle(node)


def unmoved(value: ir.Value) -> ir.Value:
    """The value whose entries `value` holds."""
    while (node := made_by(value, *MOVES)) and (source := operand(node, 0)):
        value = source
    return value


def readers(value: ir.Value) -> Iterator[ir.Node | None]:
    """The nodes that compute with its entries, wherever those were moved. None is an output."""
    if value.is_graph_output():
        yield None
    for node, position in value.uses():
        if kind_of(node) in MOVES and position == 0:
            for result in node.outputs:
                yield from readers(result)
        elif kind_of(node) not in ("Shape", "Size"):
            yield node


def entries_of(value: ir.Value | None) -> Array | None:
    """The numbers that a constant holds, in no certain order, sign or type."""
    if value is None or (value := unmoved(value)).is_graph_input():
        return None
    if filler := made_by(value, "ConstantOfShape"):
        tensor = attribute(filler, "value", ir.tensor([0.0]))
    else:
        tensor = ir.convenience.get_const_tensor(value)
    if tensor is None or tensor.size == 0 or not tensor.dtype.is_floating_point():
        return None
    return np.asarray(tensor.numpy())


def number_of(value: ir.Value | None) -> float | None:
    """The number in a constant whose entries are all equal."""
    entries = entries_of(value)
    if entries is None or entries.flat[-1] != (first := entries.flat[0]):
        return None
    return float(first) if (entries == first).all() else None
