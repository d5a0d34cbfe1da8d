"""Reads a legacy program into the program form."""

from dataclasses import dataclass
from typing import Any

from jitserve_engines.formats import schema
from jitserve_engines.formats.legacy.decoding import (
    TENSOR,
    VariableName,
    attributes_of,
    declared,
    slots_of,
)
from jitserve_engines.formats.legacy.spelling import LegacyOp, respell
from jitserve_engines.formats.legacy.spellings import all_spellings
from jitserve_engines.formats.pruning import variables_in
from jitserve_engines.formats.scope import MAX_DEPTH, Scope
from jitserve_engines.program import Block, Op, Program, Variable

# Outputs through which training updates an op's own input. Inference leaves that as it is.
_STATE_SLOTS = ("MeanOut", "VarianceOut", "OutScale", "OutState", "OutAccum", "StateOut")
_BRANCHES = ("conditional_block", "conditional_block_infer")


@dataclass(frozen=True)
class _SavedOp:
    """An op of the file. Its variables are the declarations, each of which may be reassigned."""

    name: str
    inputs: dict[str, tuple[Variable, ...]]
    outputs: dict[str, tuple[Variable, ...]]
    attributes: dict[str, Any]
    body: tuple["_SavedOp", ...]
    outer_writes: tuple[Variable, ...]
    """The variables of the surrounding blocks that the body assigns."""


def read_legacy(data: bytes) -> Program:
    """Raises ValueError, or the error of a failed look-up, if the data is not a program."""
    blocks = schema.parse("Program", data).blocks
    if not blocks:
        raise ValueError("it is not a Paddle program")
    parser = _Parser(blocks)
    ops, _ = parser.parse_block(0, {}, 0)
    scope = Scope()
    parameters = {name: scope.assign(var, var) for name, var in parser.parameters.items()}
    feeds = [op.outputs["Out"][0] for op in _by_column(ops, "feed")]
    fetches = [op.inputs["X"][0] for op in _by_column(ops, "fetch")]
    arguments = [scope.assign(feed, feed) for feed in feeds]
    _read_ops(ops, scope)
    body = scope.block(arguments, [_current(scope, fetch) for fetch in fetches])
    names = [tuple(variable.name for variable in group) for group in (feeds, fetches)]
    return Program(names[0], names[1], body, parameters)


def _by_column(ops: tuple[_SavedOp, ...], name: str) -> list[_SavedOp]:
    return sorted((op for op in ops if op.name == name), key=lambda op: op.attributes["col"])


class _Parser:
    """Resolves names to declarations, and block numbers to blocks."""

    def __init__(self, blocks: Any) -> None:
        self._unread = dict(enumerate(blocks))
        self._undeclared: dict[str, Variable] = {}
        self.parameters: dict[str, Variable] = {}
        for var in (var for block in blocks for var in block.vars):
            if var.persistable and var.type.kind == TENSOR:
                self.parameters.setdefault(schema.text(var.name), declared(var))

    def parse_block(
        self, index: int, outer: dict[str, Variable], depth: int
    ) -> tuple[tuple[_SavedOp, ...], tuple[Variable, ...]]:
        """Returns the block's ops, and the variables of other blocks that they assign."""
        if index not in self._unread or depth > MAX_DEPTH:
            raise ValueError(f"block {index} is missing, used twice or nested too deeply")
        block = self._unread.pop(index)
        own = {v.name: v for v in map(declared, block.vars) if v.name not in self.parameters}
        visible = {**outer, **own}
        ops = tuple(self._parse_op(op, visible, depth) for op in block.ops)
        written = (
            variable
            for op in ops
            for variable in (op.outer_writes if op.body else variables_in(op.outputs.values()))
        )
        return ops, tuple(dict.fromkeys(v for v in written if v.name not in own))

    def _parse_op(self, op: Any, visible: dict[str, Variable], depth: int) -> _SavedOp:
        def resolve(name: str) -> Variable:
            found = visible.get(name) or self.parameters.get(name)
            return found or self._undeclared.setdefault(name, Variable(name))

        name, attributes = schema.text(op.name), attributes_of(op)
        inputs = {slot: tuple(map(resolve, names)) for slot, names in slots_of(op.inputs).items()}
        outputs = {slot: tuple(map(resolve, names)) for slot, names in slots_of(op.outputs).items()}
        for slot in _STATE_SLOTS:
            if slot in outputs and outputs[slot][0] in variables_in(inputs.values()):
                del outputs[slot]
        for key, value in attributes.items():
            if isinstance(value, VariableName):
                attributes[key] = resolve(str(value))
            elif value and isinstance(value, list) and isinstance(value[0], VariableName):
                attributes[key] = tuple(resolve(str(item)) for item in value)
        if name in (*_BRANCHES, "while", "pylayer"):
            index = attributes["blocks"][0] if name == "pylayer" else attributes["sub_block"]
            body, writes = self.parse_block(index, visible, depth + 1)
            return _SavedOp(name, inputs, {}, attributes, body, writes)
        return _SavedOp(name, inputs, outputs, attributes, (), ())


def _read_ops(ops: tuple[_SavedOp, ...], scope: Scope) -> None:
    for op in ops:
        if op.name in _BRANCHES:
            _read_branch(op, scope)
        elif op.name == "while":
            _read_while(op, scope)
        elif op.name == "pylayer":  # A custom gradient, around plain forward ops.
            _read_ops(op.body, scope)
        elif op.name == "select_input":
            _read_selection(op, scope)
        elif op.name not in ("feed", "fetch"):
            _read_plain(op, scope)


def _current(scope: Scope, variable: Variable) -> Variable:
    if found := scope.find(variable):
        return found
    if variable.is_array:  # No op creates an array: it starts out empty.
        return scope.placeholder(variable)
    unset = scope.fresh(variable)
    scope.ops.append(Op(f"reading {variable.name}, which nothing sets", (), (unset,)))
    return unset


def _current_or_placeholder(scope: Scope, variable: Variable) -> Variable:
    return scope.find(variable) or scope.placeholder(variable)


def _read_plain(op: _SavedOp, scope: Scope) -> None:
    def current(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(_current(scope, item) for item in value)
        return _current(scope, value) if isinstance(value, Variable) else value

    inputs = {slot: current(variables) for slot, variables in op.inputs.items()}
    if op.name == "write_to_array":
        inputs["Array"] = current(op.outputs["Out"])
    attributes = {key: current(value) for key, value in op.attributes.items()}
    outputs = {slot: tuple(scope.assign(v, v) for v in vs) for slot, vs in op.outputs.items()}
    ops = respell(LegacyOp(op.name, inputs, outputs, attributes), all_spellings().get(op.name))
    scope.ops += ops
    # An output that the spelling leaves out is refused by name, if anything needs it.
    made = {variable for new in ops for variable in variables_in(new.results)}
    for slot, variables in outputs.items():
        if left_out := tuple(variable for variable in variables if variable not in made):
            scope.ops.append(Op(f"{op.name}'s output {slot}", (), left_out))


def _read_branch(op: _SavedOp, scope: Scope) -> None:
    if not op.attributes.get("is_scalar_condition"):
        results = tuple(scope.assign(v, v) for v in op.outer_writes)
        scope.ops.append(Op(f"{op.name} without a scalar condition", (), results))
        return
    condition = _current(scope, op.inputs["Cond"][0])
    taken, skipped = Scope(scope), Scope(scope)
    _read_ops(op.body, taken)
    blocks = tuple(
        inner.block((), [_current_or_placeholder(inner, v) for v in op.outer_writes])
        for inner in (taken, skipped)
    )
    results = tuple(scope.assign(v, v) for v in op.outer_writes)
    scope.ops.append(Op("if", (condition,), results, blocks=blocks))


def _read_selection(op: _SavedOp, scope: Scope) -> None:
    mask = _current(scope, op.inputs["Mask"][0])
    if_false, if_true = (_current_or_placeholder(scope, v) for v in op.inputs["X"])
    (out,) = op.outputs["Out"]
    blocks = (Block((), (), (if_true,)), Block((), (), (if_false,)))
    scope.ops.append(Op("if", (mask,), (scope.assign(out, out),), blocks=blocks))


def _read_while(op: _SavedOp, scope: Scope) -> None:
    (condition,) = op.inputs["Condition"]
    firsts = tuple(_current_or_placeholder(scope, v) for v in op.outer_writes)
    operands = (_current(scope, condition), firsts)
    inner = Scope(scope)
    arguments = [inner.assign(v, v) for v in op.outer_writes]
    _read_ops(op.body, inner)
    body = inner.block(arguments, [_current(inner, v) for v in (condition, *op.outer_writes)])
    results = tuple(scope.assign(v, v) for v in op.outer_writes)
    scope.ops.append(Op("while", operands, results, blocks=(body,)))
