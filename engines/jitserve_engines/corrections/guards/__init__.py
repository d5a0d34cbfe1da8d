"""Graph edits that keep any input from ending the process or from reading unwritten memory.

Each answers a fault of onnxruntime 1.32 that `python -m tests.extremes` finds without it.
"""

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor
from jitserve_engines.corrections.guards import (
    attributes,
    division,
    empty_operands,
    joins,
    negative_sizes,
)
from jitserve_engines.corrections.guards.needs import check_needs
from jitserve_engines.corrections.guards.rules import RECURRENT, RULES
from jitserve_engines.errors import UnsupportedError
from jitserve_engines.graph.reading import all_nodes, kind_of, opset_of

_PADS_AS_OPERAND = 11


def protect(name: str, model: ir.Model) -> None:
    """Change `model` in place. Raises `UnsupportedError` for what no call would survive."""
    nodes = list(all_nodes(model.graph))
    problems = [problem for node in nodes for problem in attributes.problems_of(node)]
    if problems := problems or negative_sizes.problems_of(model, nodes):
        raise UnsupportedError({name: problems})
    editor = Editor("guard")
    division.guard_divisions(model, nodes, editor)
    joins.guard_joins(model, nodes, editor)
    for node in nodes:
        if kind_of(node) in RECURRENT and opset_of(model) >= _PADS_AS_OPERAND:
            empty_operands.allow_no_rows(node, editor)
    check_needs(model, nodes, RULES)
    for value in (each for node in all_nodes(model.graph) for each in node.outputs):
        if value.type is None:  # ONNX cannot store a shape alone, and its library would warn.
            value.shape = None


def answer_empty_einsums(model: ir.Model) -> bool:
    """Answer what `protect` refuses, in a branch that would hinder other devices than the CPU.

    False if there is no such op.
    """
    einsums = list(filter(empty_operands.is_checked_einsum, all_nodes(model.graph)))
    editor = Editor("empty")
    for node in einsums:
        empty_operands.answer_empty_einsum(node, editor)
    return bool(einsums)
