"""Makes a call fail, with a reason, before a kernel gets operands that it cannot take."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir

from jitserve_engines.corrections.editor import Editor, inferred_types
from jitserve_engines.corrections.facts import Condition, Operands
from jitserve_engines.graph.reading import kind_of, opset_of, stored_tensor

Need: TypeAlias = tuple[Condition, str]
"""What must hold, and the same in words that follow "expected" and come before "for OP"."""
Rule: TypeAlias = Callable[[Operands], Iterable[Need]]

_CHECKS = "jitserve.checks"
_OPSET_OF_CHECKS = 13


def check_needs(
    model: ir.Model, nodes: Sequence[ir.Node], rules: Mapping[str, Sequence[Rule]]
) -> None:
    """Add a check for each need that shapes and constants leave in doubt."""
    editor = Editor("needs")

    def in_doubt(among: Iterable[ir.Node]) -> dict[ir.Node, list[Need]]:
        seen = (Operands(editor, node, opset_of(model)) for node in among)
        return {op.node: needs for op in seen if (needs := _unproved(op, rules[kind_of(op.node)]))}

    doubts = in_doubt(node for node in nodes if kind_of(node) in rules)
    if any(value and value.shape is None for node in doubts for value in node.inputs):
        with inferred_types(model):
            doubts = in_doubt(doubts)
    if doubts and all(node.domain or node.op_type == "Identity" for node in nodes):
        model.opset_imports[""] = _OPSET_OF_CHECKS  # Such a file may name none, or the first.
    for node, needs in doubts.items():
        _check(node, needs, editor)


def _unproved(operands: Operands, rules: Sequence[Rule]) -> list[Need]:
    needs: list[Need] = []
    for rule in rules:
        with contextlib.suppress(LookupError):  # The back end reports a missing operand.
            needs += rule(operands)
    return [(condition, words) for condition, words in needs if not condition.known]


def _check(node: ir.Node, needs: Sequence[Need], editor: Editor) -> None:
    """Pass an operand through a Reshape, which copies nothing, whose shape waits for the checks.

    A Gather is ONNX's only assertion: index 1 is out of range.
    """
    op = editor.op
    given = [(position, value) for position, value in enumerate(node.inputs) if value]
    # A weight must stay next to its op, to be packed.
    position, carrier = min(given, key=lambda pair: stored_tensor(pair[1]) is not None)
    shape = op("Shape", [carrier])
    for condition, words in needs:
        failed = op("Cast", [op("Not", [condition.value])], to=ir.DataType.INT64)
        zero = op("Gather", [editor.constant([0]), failed], f"{words} for {node.op_type}")
        shape = op("Add", [shape, zero])
    checked = op("Reshape", [carrier, shape])
    checked.type, checked.shape = carrier.type, carrier.shape
    node.replace_input_with(position, checked)
    node.meta[_CHECKS] = editor.insert_before(node)


def checks_of(node: ir.Node) -> list[ir.Node]:
    """The nodes that check its needs, in their order. The last passes an operand on."""
    return list(node.meta.get(_CHECKS, ()))


def unchecked_operands(node: ir.Node) -> list[ir.Value]:
    """Its operands as they were before the checks."""
    originals = {last.outputs[0]: last.inputs[0] for last in checks_of(node)[-1:]}
    return [originals.get(value) or value for value in node.inputs if value]
