"""What a reduction takes from the heap: tables of offsets.

It treats neighbouring axes as one group if all are reduced or all are kept. Each of the two kinds
has a table, with an entry for each place in all of its groups but the last.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.corrections.facts import Operands
from jitserve_engines.corrections.heap.amounts import INDEX_BYTES, Amount, Amounts, is_covered
from jitserve_engines.graph.reading import attribute, constant_of, operand

_SUFFIXES = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
KINDS = ("ArgMax", "ArgMin", *(f"Reduce{suffix}" for suffix in _SUFFIXES))


def may_need(node: ir.Node) -> bool:
    if (data := operand(node, 0)) is None or (axes := _axes(node)) is None:
        return data is not None
    if data.shape is None:
        return sorted(axes) not in (list(range(len(axes))), list(range(-len(axes), 0)))
    return any(_tables(axes, len(data.shape)))


def offsets(op: Operands, amounts: Amounts) -> Amount:
    data, axes, need = op[0], _axes(op.node), amounts.of(0)
    if not may_need(op.node):
        return need
    if axes is None:  # It also copies them, twice.
        return (amounts.of(data.size) + amounts.of(op[1].size) * 2) * INDEX_BYTES
    if (rank := data.rank.known) is None:
        only = data.length(axes[0]) if len(axes) == 1 else 1
        return amounts.of(data.size) / amounts.of(only) * INDEX_BYTES
    for table in filter(None, _tables(axes, rank)):
        others = (data.length(axis).known or 1 for axis in range(rank) if axis not in table)
        if not is_covered(INDEX_BYTES, 4 * math.prod(others)):
            lengths = (amounts.of(data.length(axis)) for axis in table)
            need += functools.reduce(operator.mul, lengths) * INDEX_BYTES
    return need


def _axes(node: ir.Node) -> list[int] | None:
    """None if a call gives them."""
    if node.op_type.startswith("Arg"):
        return [attribute(node, "axis", 0)]
    if (given := operand(node, 1)) is None:
        return list(attribute(node, "axes", ()))
    known = constant_of(given)
    return None if known is None else [int(axis) for axis in known.flat]


def _tables(axes: Sequence[int], rank: int) -> list[list[int]]:
    """The axes of each."""
    reduced = {axis + rank * (axis < 0) for axis in axes}
    groups = [list(group) for _, group in itertools.groupby(range(rank), reduced.__contains__)]
    return [[axis for group in groups[kind::2][:-1] for axis in group] for kind in range(2)]
