"""Follows the rows from the inputs, through every op, to the outputs. It knows no op's meaning."""

from collections.abc import Sequence

import onnx_ir as ir

from jitserve_engines.compiler.passes.rows import rules
from jitserve_engines.compiler.passes.rows.facts import Fact
from jitserve_engines.compiler.passes.rows.sizes import ROWS, Mixes, Size, unknown
from jitserve_engines.compiler.passes.rows.step import RULES, Step
from jitserve_engines.corrections.seeding import find_draws
from jitserve_engines.graph.nodes import ORIGIN
from jitserve_engines.graph.reading import (
    all_nodes,
    is_used,
    kind_of,
    opset_of,
    stored_tensor,
    subgraphs,
)

_VISITS_PER_OP = 16  # A loop's body is followed until its facts settle, and loops can nest.


class _Verdict(Exception):
    """A finished reason, which enclosing ops pass on as it is."""


def why_rows_mix(model: ir.Model) -> str | None:
    """None means: calls whose inputs are not empty, have one row count within each call, and agree
    in all other sizes can be joined along axis 0, and every output split along axis 0.

    Only the inputs' ranks and fixed sizes are trusted, since calls are checked against them.
    """
    if draws := find_draws(model):
        return f"{_name_of(draws[0])} draws random numbers"
    graph = model.graph
    inputs = [value for value in graph.inputs if value.const_value is None]
    if not inputs:
        return "it has no inputs"
    try:
        proof = _Proof(model)
        proof.facts.update({value: _input_fact(value) for value in inputs})
        for value, fact in zip(graph.outputs, proof.follow(graph, []), strict=True):
            if fact.axis != 0 or fact.shape[0] != ROWS or fact.is_sequence:
                return _why_not_split(value, fact)
    except _Verdict as verdict:
        return str(verdict)
    return None


def _name_of(node: ir.Node) -> str:
    """The op as it was saved, which is the name that its author knows."""
    return node.metadata_props.get(ORIGIN) or kind_of(node)


def _input_fact(value: ir.Value) -> Fact:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        raise _Verdict(f"input '{value.name}' is not a tensor of fixed rank")
    fixed = [size if isinstance(size, int) and size >= 0 else None for size in value.shape]
    if not fixed:
        raise _Verdict(f"input '{value.name}' has no axes")
    if fixed[0] is not None:
        raise _Verdict(f"the first axis of input '{value.name}' is fixed at {fixed[0]}")
    return Fact((ROWS, *(unknown(1) if size is None else Size(size) for size in fixed[1:])), 0)


def _why_not_split(value: ir.Value, fact: Fact) -> str:
    node = value.producer()
    while node and kind_of(node) == "Identity" and (source := node.inputs[0]):
        node = source.producer()
    output = f"output '{value.name}'" + (f", from {_name_of(node)}," if node else "")
    if fact.trend or fact.counts_rows:
        return f"{output} depends on all rows together"
    if fact.axis:
        return f"{output} has the rows on axis {fact.axis}, not first"
    return f"{output} does not have one row for each row of the inputs"


class _Proof:
    def __init__(self, model: ir.Model) -> None:
        self.facts: dict[ir.Value, Fact] = {}
        self._model = model
        self._opset = opset_of(model)
        self._visits_left = _VISITS_PER_OP * sum(1 for _ in all_nodes(model.graph))

    def follow(self, graph: ir.Graph, arguments: Sequence[Fact]) -> list[Fact]:
        self.facts.update(zip(graph.inputs, arguments, strict=False))
        for node in graph:
            if kind_of(node) != "Constant" and any(map(is_used, node.outputs)):
                try:
                    self._visit(node)
                except Mixes as why:
                    raise _Verdict(f"{_name_of(node)} {why}") from None
        return [self._fact(value) for value in graph.outputs]

    def _fact(self, value: ir.Value) -> Fact:
        if value not in self.facts:
            if (tensor := stored_tensor(value)) is None:
                raise _Verdict(f"value '{value.name}' could not be followed")
            self.facts[value] = Fact.of_tensor(tensor)
        return self.facts[value]

    def _visit(self, node: ir.Node) -> None:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise Mixes("lies in loops that are nested too deeply to follow")
        if node.op_identifier() in self._model.functions:
            raise Mixes("has no rule that keeps rows apart")
        operands = [None if value is None else self._fact(value) for value in node.inputs]
        try:
            results = self._apply(Step(node, operands, self._opset, self.follow))
        except Mixes:
            if not _is_shared_anyway(node, [fact for fact in operands if fact is not None]):
                raise
            results = [Fact(None)] * len(node.outputs)
        self.facts.update(zip(node.outputs, results, strict=False))

    def _apply(self, step: Step) -> list[Fact]:
        if step.kind not in RULES:
            raise Mixes("has no rule that keeps rows apart")
        try:
            found = rules.apply(step)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise Mixes("has operands that could not be followed") from None
        step.check_the_rest_is_shared()
        results = [found] if isinstance(found, Fact) else list(found)
        if any(map(is_used, step.node.outputs[len(results) :])):
            raise Mixes("has a further result that depends on all rows")
        return results


def _is_shared_anyway(node: ir.Node, operands: Sequence[Fact]) -> bool:
    """A standard op that sees nothing of the rows gives the same result in every run."""
    is_plain = kind_of(node) == node.op_type != "Dropout" and not any(subgraphs(node))
    return is_plain and all(fact.is_shared and not fact.is_sequence for fact in operands)
