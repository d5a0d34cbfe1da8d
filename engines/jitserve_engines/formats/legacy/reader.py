"""Reads a legacy program into the program form."""

from functools import partial
from typing import Any

from jitserve_engines.formats import schema
from jitserve_engines.formats.legacy.box_counts import pass_box_counts
from jitserve_engines.formats.legacy.item_assignments import mend_item_assignments
from jitserve_engines.formats.legacy.parsing import BRANCHES, Parser, SavedBlock, SavedOp
from jitserve_engines.formats.legacy.recurrent import read_recurrent
from jitserve_engines.formats.legacy.spelling import LegacyOp, respell
from jitserve_engines.formats.legacy.spellings import all_spellings
from jitserve_engines.formats.program import Block, Op, Program, Variable, variables_in
from jitserve_engines.formats.scope import Scope


def read_legacy(data: bytes) -> Program:
    """Raises ValueError, or the error of a failed look-up, if the data is not a program."""
    blocks = schema.parse("Program", data).blocks
    if not blocks:
        raise ValueError("it is not a Paddle program")
    parser, scope = Parser(blocks), Scope()
    main, problem = mend_item_assignments(parser.parse())
    parameters = {name: scope.assign(var, var) for name, var in parser.parameters.items()}
    feeds = [op.outputs["Out"][0] for op in _by_column(main, "feed")]
    fetches = [op.inputs["X"][0] for op in _by_column(main, "fetch")]
    arguments = [scope.assign(feed, feed) for feed in feeds]
    _read_block(main, scope)
    if problem:
        scope.refuse([scope.assign(fetch, fetch) for fetch in fetches], problem)
    scope.refuse_state({parser.parameters[name]: saved for name, saved in parameters.items()})
    body = scope.block(arguments, [scope.current(fetch) for fetch in fetches])
    names = tuple(v.name for v in feeds), tuple(v.name for v in fetches)
    return Program(*names, pass_box_counts(body), parameters)


def _by_column(block: SavedBlock, name: str) -> list[SavedOp]:
    return sorted((op for op in block.ops if op.name == name), key=lambda op: op.attributes["col"])


def _read_block(block: SavedBlock, scope: Scope) -> None:
    for op in block.ops:
        if op.name in BRANCHES:
            _read_branch(op, scope)
        elif op.name == "select_input":
            _read_selection(op, scope)
        elif op.name == "while":
            _read_while(op, scope)
        elif op.name == "recurrent":
            read_recurrent(op, scope, partial(_read_block, op.body))
        elif op.name == "pylayer":  # A custom gradient, around plain forward ops.
            _read_block(op.body, scope)
        elif op.name not in ("feed", "fetch"):
            _read_plain(op, scope)


def _current_or_placeholder(scope: Scope, variable: Variable) -> Variable:
    return scope.find(variable) or scope.placeholder(variable)


def _read_plain(op: SavedOp, scope: Scope) -> None:
    def current(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(scope.current, value))
        return scope.current(value) if isinstance(value, Variable) else value

    name = op.name
    inputs = {slot: current(variables) for slot, variables in op.inputs.items()}
    if name == "write_to_array":
        inputs["Array"] = current(op.outputs["Out"])
    elif name == "slice" and inputs["Input"][0].is_array:
        name = "slice_array" if op.outputs["Out"][0].is_array else "slice_array_dense"
    attributes = {key: current(value) for key, value in op.attributes.items()}
    outputs = {slot: tuple(scope.assign(v, v) for v in vs) for slot, vs in op.outputs.items()}
    ops = respell(LegacyOp(name, inputs, outputs, attributes), all_spellings().get(name))
    scope.ops += ops
    made = {variable for new in ops for variable in variables_in(new.results)}
    for slot, variables in outputs.items():
        if left_out := [variable for variable in variables if variable not in made]:
            is_known = name in all_spellings() or bool(made)
            scope.refuse(left_out, f"op '{name}' has no lowering" + f" for its {slot}" * is_known)


def _read_branch(op: SavedOp, scope: Scope) -> None:
    """A branch has no `else`: Paddle writes that as a second branch, then selects."""
    written = op.body.outer_writes
    if not op.attributes.get("is_scalar_condition"):
        results = tuple(scope.assign(v, v) for v in written)
        scope.refuse(results, f"op '{op.name}': its condition must be a scalar")
        return
    condition = scope.current(op.inputs["Cond"][0])
    taken, skipped = Scope(scope), Scope(scope)
    _read_block(op.body, taken)
    blocks = tuple(
        inner.block((), [_current_or_placeholder(inner, v) for v in written])
        for inner in (taken, skipped)
    )
    results = tuple(scope.assign(v, v) for v in written)
    scope.ops.append(Op("if", (condition,), results, blocks=blocks))


def _read_selection(op: SavedOp, scope: Scope) -> None:
    mask = scope.current(op.inputs["Mask"][0])
    if_false, if_true = (_current_or_placeholder(scope, v) for v in op.inputs["X"])
    (out,) = op.outputs["Out"]
    if if_true is if_false:
        scope.values[out] = if_true
        return
    blocks = (Block((), (), (if_true,)), Block((), (), (if_false,)))
    scope.ops.append(Op("if", (mask,), (scope.assign(out, out),), blocks=blocks))


def _read_while(op: SavedOp, scope: Scope) -> None:
    (condition,), written = op.inputs["Condition"], op.body.outer_writes
    firsts = tuple(_current_or_placeholder(scope, v) for v in written)
    operands = (scope.current(condition), firsts)
    inner = Scope(scope, is_loop=True)
    arguments = [inner.assign(v, v) for v in written]
    _read_block(op.body, inner)
    body = inner.block(arguments, [inner.current(v) for v in (condition, *written)])
    results = tuple(scope.assign(v, v) for v in written)
    scope.ops.append(Op("while", operands, results, blocks=(body,)))
