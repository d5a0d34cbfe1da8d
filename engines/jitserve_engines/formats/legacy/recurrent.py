"""Writes `recurrent` as a `while`. Before Paddle 2.5, that op stepped a cell along axis 0.

Its block names a step's slice of each input, and of each output, like the whole tensor.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jitserve_engines.formats.legacy.parsing import SavedOp
from jitserve_engines.formats.program import Literal, Op, Operand, Variable
from jitserve_engines.formats.scope import Scope

_INDEX = Variable("step", np.dtype("int64"), ())
_FLAG = Variable("going", np.dtype("bool"), ())
_SIZES = Variable("sizes", np.dtype("int64"))


def read_recurrent(op: SavedOp, scope: Scope, read_body: Callable[[Scope], None]) -> None:
    def inner_name(name: str) -> Variable:
        return (op.body.visible or {})[name]

    outputs = op.outputs["outputs"]
    if op.attributes.get("reverse") or op.body.outer_writes:
        problem = "op 'recurrent': it may neither run in reverse nor assign outer variables"
        return scope.refuse(
            [scope.assign(v, v) for v in (*outputs, *op.body.outer_writes)], problem
        )
    sequences = {inner_name(v.name): scope.current(v) for v in op.inputs["inputs"]}
    before = [inner_name(name) for name in op.attributes.get("ex_states", ())]
    after = [inner_name(name) for name in op.attributes.get("states", ())]
    lists = [Variable(v.name, v.dtype, is_array=True) for v in outputs]

    zero = _add(scope, _INDEX, "assign", Literal(0))
    sizes = _add(scope, _SIZES, "shape64", scope.current(op.inputs["inputs"][0]))
    steps = _row(scope, _INDEX, sizes, zero)
    going = _add(scope, _FLAG, "less_than", zero, steps)
    states = [scope.current(v) for v in op.inputs.get("initial_states", ())]
    firsts = (zero, *states, *map(scope.placeholder, lists))

    inner = Scope(scope, is_loop=True)
    step, previous = inner.fresh(_INDEX), [inner.assign(v, v) for v in before]
    so_far = [inner.fresh(v) for v in lists]
    for variable, sequence in sequences.items():
        inner.values[variable] = _row(inner, variable, sequence, step)
    read_body(inner)
    grown = [
        _add(inner, items, "array_write", items, inner.current(inner_name(output.name)), step)
        for items, output in zip(so_far, outputs, strict=True)
    ]
    following = _add(inner, _INDEX, "increment", step)
    again = _add(inner, _FLAG, "less_than", following, steps)
    yielded = [again, following, *map(inner.current, after), *grown]
    body = inner.block([step, *previous, *so_far], yielded)

    results = tuple(map(scope.fresh, body.arguments))
    scope.ops.append(Op("while", (going, firsts), results, blocks=(body,)))
    for output, items in zip(outputs, results[1 + len(before) :], strict=True):
        scope.values[output] = _add(scope, output, "array_to_tensor", items, use_stack=True)
    return None


def _row(scope: Scope, like: Variable, x: Variable, index: Variable) -> Variable:
    return _add(scope, like, "gather", x, index, Literal(0))


def _add(
    scope: Scope, like: Variable, name: str, *operands: Operand, **attributes: Any
) -> Variable:
    result = scope.fresh(like)
    scope.ops.append(Op(name, operands, (result,), attributes, saved_as="recurrent"))
    return result
