"""Branches and loops.

Paddle types a variable by what was last assigned to it, and ONNX wants one type on every path.
The difference is mostly values that the Python code has not set yet, or has set to a plain number.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from jitserve_engines.compiler.lowering.checks import require_all
from jitserve_engines.compiler.lowering.operands import Value
from jitserve_engines.compiler.lowering.ops.tensor_arrays import empty_like, is_new
from jitserve_engines.compiler.lowering.registry import Refusal, lowers
from jitserve_engines.formats.program import Variable
from jitserve_engines.graph import GraphBuilder, Tensor, TensorArray
from jitserve_engines.graph.inference import ResultType
from jitserve_engines.tensors.signature import DYNAMIC

_Block: TypeAlias = Callable[..., list[Value]]

# What Paddle stores in a variable that is not set yet, and in a result that is not returned yet.
_UNSET = 1.77113e27
_NOT_RETURNED = 1.77113e279


@lowers("undefined")
def undefined(g: GraphBuilder) -> Tensor:
    return g.constant([_UNSET], "float32")


@lowers("if", limits="a result has one dtype in both branches, and is not complex")
def if_(
    g: GraphBuilder, condition: Tensor, *, blocks: Sequence[_Block], declared: Sequence[Variable]
) -> tuple[Tensor, ...]:
    def adapt(position: int, value: Tensor, other: Tensor) -> Tensor:
        if _is_unset(value) and not _is_unset(other):
            return _stand_in(g, ResultType.of(other))
        if _is_unset(other):
            return value if not _is_unset(value) else _shared_unset(g, value, other)
        if {value.known_shape, other.known_shape} == {(), (1,)} and declared[position].shape:
            value = g.reshape(value, [1])  # Paddle had no 0-d tensors before 2.5.
        return value

    then, otherwise = blocks
    results = g.if_(_flag(g, condition), lambda: _real(then()), lambda: _real(otherwise()), adapt)
    return tuple(results)


@lowers("while", limits="a carried value keeps its dtype, and is not complex")
def while_(
    g: GraphBuilder, condition: Tensor, carried: list[Tensor | TensorArray], *, blocks: Any
) -> tuple[Tensor, ...]:
    def step(*values: Tensor) -> list[Tensor]:
        again, *following = _real(blocks[0](*values))
        return [_flag(g, again), *following]

    def run(going: Tensor, *values: Tensor) -> list[Tensor]:
        return g.while_(going, values, step)

    going = _flag(g, condition)
    if going.constant is not None and not going.constant.item():
        return tuple(carried)
    firsts, later, is_read = _first_values(g, carried, step)
    changes = [_rank(a.known_shape) != _rank(b.shape) for a, b in zip(firsts, later, strict=True)]
    if any(changed and read for changed, read in zip(changes, is_read, strict=True)):
        # As in `total = 0`, then `total += x`. After one step, the body's operands have one rank.
        results = g.if_(going, lambda: run(*step(*firsts)), lambda: firsts)
    else:
        results = run(going, *firsts)
    for result, first, kind, changed in zip(results, firsts, later, changes, strict=True):
        # Paddle, too, takes the shape from the body, though a loop may run no step.
        if changed and kind.shape is not None and result.known_shape is None:
            is_number = first.known_shape in ((), (1,))
            result.set_shape(kind.shape if is_number else [DYNAMIC] * len(kind.shape))
    return tuple(results)


def _first_values(
    g: GraphBuilder, carried: list[Tensor], step: Callable[..., list[Tensor]]
) -> tuple[list[Tensor], list[ResultType], list[bool]]:
    """Give the carried values the dtypes that the body gives them.

    Also returns their types after one step, and whether the body reads them.
    """
    firsts = list(carried)
    unset = [_is_unset(first) for first in firsts]
    while True:
        with g.trial():
            arguments = [
                first if is_unset else g.placeholder(ResultType.of(first))
                for first, is_unset in zip(firsts, unset, strict=True)
            ]
            _, *following = step(*arguments)
            is_read = [bool(each.value.uses()) or each in following for each in arguments]
            learnt = [was and not _is_unset(now) for was, now in zip(unset, following, strict=True)]
        later = [ResultType.of(value) for value in following]
        for n, kind in enumerate(later):
            firsts[n] = _stand_in(g, kind) if learnt[n] else _exactly_as(g, firsts[n], kind)
        # One value may get its type from another, as in `previous = current`.
        unset = [was and not now for was, now in zip(unset, learnt, strict=True)]
        if not any(learnt) or not any(unset):
            return firsts, later, is_read


def _is_unset(value: Tensor) -> bool:
    if isinstance(value, TensorArray):
        return is_new(value) and value.known_shape is None
    if value.constant is None or value.constant.size != 1 or value.dtype.kind != "f":
        return False
    return bool(np.isclose(value.constant.item(), [_UNSET, _NOT_RETURNED], rtol=1e-6).any())


def _shared_unset(g: GraphBuilder, value: Tensor, other: Tensor) -> Tensor:
    """Of two unset values, the one that both branches can give."""
    arrays = [each for each in (value, other) if isinstance(each, TensorArray)]
    return g.empty_array(min(array.dtype.name for array in arrays)) if arrays else undefined(g)


def _stand_in(g: GraphBuilder, kind: ResultType) -> Tensor:
    if kind.is_array:
        return empty_like(g, kind.dtype, kind.shape)
    sizes = [1 if size == DYNAMIC else size for size in kind.shape or ()]
    return g.with_shape(g.full(sizes, 0, kind.dtype), kind.shape)


def _exactly_as(g: GraphBuilder, value: Tensor, kind: ResultType) -> Tensor:
    """A number, such as the 0 that a sum starts from, in the dtype that it has later."""
    if value.dtype == kind.dtype or value.constant is None or kind.is_array:
        return value
    with np.errstate(all="ignore"):
        converted = value.constant.astype(kind.dtype)
    return g.constant(converted) if (converted == value.constant).all() else value


def _rank(shape: tuple[int, ...] | None) -> int | None:
    return None if shape is None else len(shape)


def _flag(g: GraphBuilder, condition: Tensor) -> Tensor:
    return g.cast(condition, "bool")


def _real(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) != len(values):
        raise Refusal("a complex tensor cannot leave its block")
    return tensors


@lowers("assert")
def assert_(g: GraphBuilder, condition: Tensor, x: Tensor) -> Tensor:
    """`x` is only passed on, so that the check has a user: see `formats/assertions.py`."""
    return require_all(g, x, _flag(g, condition), "inputs that pass the function's `assert`")


@lowers("increment")
def increment(g: GraphBuilder, x: Tensor, *, value: float = 1.0) -> Tensor:
    return x + g.constant(value if x.is_float else int(value), x.dtype)


@lowers("is_empty")
def is_empty(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.op("Equal", g.op("Size", x), 0)


@lowers(
    "print",
    limits="prints nothing",
    ignore=(
        *("first_n", "message", "summarize", "print_phase", "is_forward", "print_tensor_name"),
        *("print_tensor_type", "print_tensor_shape", "print_tensor_layout", "print_tensor_lod"),
    ),
)
def print_(g: GraphBuilder, x: Value) -> Value:
    return x
