"""Follows each entry of the small integer tensors that shapes are computed with."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from jitserve_engines.compiler.passes.rows.facts import SMALL, Fact, per_row
from jitserve_engines.compiler.passes.rows.sizes import ONE, ZERO, Size, derived, product
from jitserve_engines.compiler.passes.rows.step import Step
from jitserve_engines.tensors.signature import Array


def _wrapped(size: Size) -> Size:
    """The entries may be 32 bits wide, so what overflows those is not known."""
    return size if abs(size.factor) < 2**31 else derived("wrapped", size, object())


def _divide(a: Size, b: Size) -> Size:
    if a.number is not None and b.number:
        return Size(abs(a.factor) // abs(b.factor) * (1 if a.factor * b.factor >= 0 else -1))
    return a.over(b) or derived("/", a, b, least=0 if min(a.least, b.least) >= 0 else -np.inf)


def _remainder(a: Size, b: Size) -> Size:
    if a.over(b) is not None:
        return ZERO
    if min(a.least, b.least) < 0:
        return derived("%", a, b, object())  # The sign depends on an attribute.
    if a.number is not None and b.number:
        return Size(a.factor % b.factor)
    return derived("%", a, b, least=0)


def _is_less(a: Size, b: Size) -> bool | None:
    if a == b or (b.number is not None and a.least >= b.factor):
        return False
    return True if a.number is not None and a.factor < b.least else None


def _less(a: Size, b: Size) -> Size:
    return derived("<", a, b, least=0) if (less := _is_less(a, b)) is None else Size(int(less))


def _equal(a: Size, b: Size) -> Size:
    if a == b:
        return ONE
    return ZERO if _is_less(a, b) or _is_less(b, a) else derived("==", a, b, least=0)


def _not(a: Size) -> Size:
    return _equal(a, ZERO)


def _larger(a: Size, b: Size) -> Size:
    if _is_less(a, b) is False or _is_less(b, a) is False:
        return a if _is_less(a, b) is False else b
    return derived("max", a, b, least=min(max(a.least, b.least), 1))


def _smaller(a: Size, b: Size) -> Size:
    if _is_less(a, b) is False or _is_less(b, a) is False:
        return b if _is_less(a, b) is False else a
    return derived("min", a, b, least=min(a.least, b.least, 1))


def _where(condition: Size, a: Size, b: Size) -> Size:
    if condition.number is not None or a == b:
        return b if condition == ZERO else a
    return derived("where", condition, a, b, least=min(a.least, b.least, 1))


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Abs": lambda a: a if a.least >= 0 else derived("abs", a, least=0),
    "Add": lambda a, b: _wrapped(a + b),
    "And": lambda a, b: a * b,
    "Div": _divide,
    "Equal": _equal,
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: _not(_less(a, b)),
    "Less": _less,
    "LessOrEqual": lambda a, b: _not(_less(b, a)),
    "Max": lambda *parts: functools.reduce(_larger, parts),
    "Min": lambda *parts: functools.reduce(_smaller, parts),
    "Mod": _remainder,
    "Mul": lambda a, b: _wrapped(a * b),
    "Neg": lambda a: _wrapped(ZERO - a),
    "Not": _not,
    "Or": lambda a, b: _not(_not(a) * _not(b)),
    "Sub": lambda a, b: _wrapped(a - b),
    "Where": _where,
    "Xor": lambda a, b: _not(_equal(a, b)),
}

_REDUCTIONS: dict[str, Callable[[list[Size]], Size]] = {
    "ReduceMax": lambda sizes: functools.reduce(_larger, sizes),
    "ReduceMin": lambda sizes: functools.reduce(_smaller, sizes),
    "ReduceProd": lambda sizes: _wrapped(product(sizes)),
    "ReduceSum": lambda sizes: _wrapped(sum(sizes, ZERO)),
}

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE)

_CASTS: dict[int, Callable[[Size], Size]] = {
    ir.DataType.INT64: lambda size: size,
    ir.DataType.INT32: _wrapped,
    ir.DataType.BOOL: lambda size: _not(_not(size)),
}


def compute_entries(step: Step) -> Fact | None:
    """The result with its entries, or None to leave the op to its ordinary rule."""
    operands = step.peek()
    if all(fact.entries is None for fact in operands):
        return None
    if any(fact.axis is not None or fact.trend or fact.is_sequence for fact in operands):
        return None
    if any(fact.holds_floats for fact in operands) or step.attribute("to") in _FLOATS:
        return _as_floats(step)
    entries = _compute(step) if step.kind in (*_ELEMENTWISE, "Concat") else _from_first(step)
    if entries is None or np.size(entries) > SMALL:
        step.start_over()
        return None
    return Fact.of_entries(entries)


def _as_floats(step: Step) -> Fact | None:
    """Paddle's variance divides one count of elements by another, and the rows cancel."""
    x, *others = step.peek()
    if step.kind == "Cast" and step.attribute("to") in _FLOATS and x.counts_rows:
        return replace(step[0], holds_floats=True)
    if step.kind == "Div" and x.entries is not None and (divisors := others[0].entries) is not None:
        sizes = [*x.entries.flat, *divisors.flat]
        if all(size.counts_rows and not per_row(size).counts_rows for size in sizes):
            step.operands()
            return Fact(tuple(map(Size, np.broadcast(x.entries, divisors).shape)))
    return None


def _compute(step: Step) -> Any:
    facts = step.operands()
    if step.kind == "Where" and facts[1].entries is None and facts[2].entries is None:
        return None  # The choices need not be integers.
    arrays = [entries for fact in facts if (entries := fact.entries_or_unknowns()) is not None]
    if len(arrays) < len(facts):
        return None
    if step.kind == "Concat":
        return np.concatenate(arrays, step.attribute("axis"))
    return np.frompyfunc(_ELEMENTWISE[step.kind], len(arrays), 1)(*arrays)


def _from_first(step: Step) -> Any:
    """Ops whose other operands are plain numbers."""
    x, *others = step.peek()
    known = [fact.entries for fact in others if fact.entries is not None]
    if x.entries is None or len(known) < len(others):
        return None
    if any(size.number is None for entries in known for size in entries.flat):
        return None
    step.optional(0)
    if step.kind == "Cast" and (cast := _CASTS.get(step.attribute("to"))):
        return np.frompyfunc(cast, 1, 1)(x.entries)
    if step.kind in _REDUCTIONS and x.rank == 1 and x.entries.size:
        if step.attribute("noop_with_empty_axes"):
            return None
        total = _REDUCTIONS[step.kind](list(x.entries))
        return np.array([total] if step.attribute("keepdims", 1) else total, dtype=object)
    return _moved(step, x.entries)


def _moved(step: Step, x: Array) -> Any:
    match step.kind:
        case "Gather":
            indices = np.array(step.numbers(1), "int64").reshape(step[1].small_shape() or ())
            return np.take(x, indices, step.attribute("axis", 0))
        case "Reshape" if 0 not in (shape := step.numbers(1) or []):
            return x.reshape(shape)
        case "Expand":
            return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(step.numbers(1) or ())))
        case "Squeeze":
            return np.squeeze(x, tuple(step.numbers(1, "axes") or ()) or None)
        case "Unsqueeze":
            return np.expand_dims(x, tuple(step.numbers(1, "axes") or ()))
        case "Transpose":
            return np.transpose(x, step.attribute("perm"))
        case "Slice":
            starts, ends = step.numbers(1, "starts") or [], step.numbers(2, "ends") or []
            axes = step.numbers(3, "axes") or range(len(starts))
            strides = step.numbers(4) or [1] * len(starts)
            for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
                x = np.take(x, np.array(sliced(x.shape[axis], *bounds), "int64"), axis)
            return x
    return None


def sliced(length: int, start: int, end: int, stride: int) -> range:
    """The indices that ONNX's Slice takes."""
    if stride < 0 and end in (2**31 - 1, 2**63 - 1):
        raise ValueError("back ends disagree on this slice")
    return range(length)[max(start, -length) : end : stride]
